"""The GIST paper's Algorithm 1 in vectorised torch, in blocks that suit the device's cache."""

from collections.abc import Callable

import torch
from torch import Tensor

import gist_triton as gt
from gist_kernels.sketch.layout import numerator
from gist_triton.bench.workloads import Workload


def _cardinality(registers: Tensor, corrections: Tensor) -> Tensor:
    powers = registers.float().neg_().exp2_().sum(-1)
    return numerator(registers.shape[-1]) / (powers + corrections[(registers == 0).sum(-1, dtype=torch.int32)])


def estimate(minima: Tensor, registers: Tensor, sizes: Tensor, corrections: Tensor, u: Tensor, v: Tensor) -> Tensor:
    share = (minima[u, :, None] == minima[v, None, :]).sum(-1, dtype=torch.int16) / minima.shape[-1]
    balls = share * _cardinality(torch.maximum(registers[u, :, None], registers[v, None, :]), corrections)
    inner = torch.nn.functional.pad(balls, (1, 0, 1, 0)).diff(dim=1).diff(dim=2)
    return torch.cat([inner.flatten(1), sizes[u] - inner.sum(2), sizes[v] - inner.sum(1)], 1)


def algorithm_1(workload: Workload, pairs: Tensor, k: int, compiled: bool) -> Callable[[], Tensor]:
    """The nodes' own hashes are taken from our sketches beforehand, so the baseline is not charged for them."""
    alone = gt.Sketches(gt.Graphs(workload.edge_index[:, :0], ptr=workload.ptr), 1)
    own, corrections = (alone.minima[:, 0], alone.registers[:, 0]), alone._sketch.corrections
    estimator = torch.compile(estimate, dynamic=True) if compiled else estimate
    arc_block, pair_block = (1 << 22, 1 << 17) if pairs.is_cuda else (1 << 13, 1 << 13 if compiled else 1 << 9)

    def spread(sketch: Tensor, reduce: str) -> Tensor:
        hops = sketch.new_empty((k, *sketch.shape))
        for outer in hops:
            outer.copy_(sketch)
            for source, target in workload.edge_index.split(arc_block, dim=1):
                outer.index_reduce_(0, target, sketch.index_select(0, source), reduce)
            sketch = outer
        return hops.transpose(0, 1)

    def run() -> Tensor:
        minima, registers = spread(own[0], "amin"), spread(own[1], "amax")
        sizes = torch.cat([_cardinality(block, corrections) for block in registers.split(pair_block)])
        shells = torch.nn.functional.pad(sizes, (1, 0)).diff(dim=1)
        blocks = pairs.split(pair_block, dim=1)
        return torch.cat([estimator(minima, registers, shells, corrections, *block) for block in blocks])

    return run
