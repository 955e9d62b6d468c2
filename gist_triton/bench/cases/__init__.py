"""Every benchmark. CASES are the workloads that the kernels were tuned on, and SWEEP holds others."""

from gist_triton.bench.cases import features, gist_attention, layers, steps, subgraph_attention, supporting
from gist_triton.bench.cases.sweep import SWEEP

_FAMILIES = (features, subgraph_attention, gist_attention, layers, steps, supporting)
CASES = {name: case for family in _FAMILIES for name, case in family.CASES.items()}

__all__ = ["CASES", "SWEEP"]
