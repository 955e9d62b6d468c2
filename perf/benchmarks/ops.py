"""Our side of every case of the GPU check, and the sketch's error."""

import gc
import re
from collections.abc import Callable
from typing import Any

import torch
from numba.core.registry import cpu_target

import gist_triton as gt
from gist_triton.bench import workloads
from gist_triton.bench.cases import CASES
from gist_triton.bench.contest import Mode

from .common import DEVICES, SMALL, _Timed, _TimedAndWeighed, unit

_DIFFERENTIABLE = r"(L.|G.?|gist-attention|gat.*|other-.*(Attention|Encoder|Bias|Aggregation))-"

# asv forks for each benchmark. Each child would start Numba, and search all that was imported for garbage.
cpu_target.target_context.refresh()
gc.freeze()


class Whole(_TimedAndWeighed):
    """Forward, and backward where there is one."""

    params = [list(CASES), DEVICES]

    def build(self, case: str, mode: Mode) -> Callable[[], Any]:
        return CASES[case](mode).ours


class Forward(_Timed):
    params = [[name for name in CASES if re.match(_DIFFERENTIABLE, name)], DEVICES]

    def build(self, case: str, mode: Mode) -> Callable[[], Any]:
        return CASES[case](mode._replace(training=False)).ours


class SketchError:
    params, param_names = ["zinc128", "cora"], ["graphs"]

    @unit("mean error / mean count")
    def track_error(self, graphs: str) -> float:
        packed = workloads.load(graphs, Mode(torch.device("cpu"), SMALL)).graphs()
        exact = gt.gist(packed)
        return float(gt.gist(packed, method="sketch").sub_(exact).abs_().mean() / exact.mean())
