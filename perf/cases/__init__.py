"""Every benchmark, defined once for asv and the GPU check."""

from perf.cases import features, gist_attention, layers, subgraph_attention

CASES = {**features.CASES, **subgraph_attention.CASES, **gist_attention.CASES, **layers.CASES}
