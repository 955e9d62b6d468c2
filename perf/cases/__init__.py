"""Every benchmark, defined once for asv and the GPU check."""

from perf.cases import features

CASES = {**features.CASES}
