"""Finding the separate graphs in a plain neighbour list, as a PyG batch has, so that backward can be one pass."""

import numpy as np
import torch

from gist_kernels.host.buffers import Array
from gist_kernels.host.jit import kernel
from gist_kernels.subgraph_attention.problem import Axis, Problem

# One thread takes a whole run, so none may have more arcs than both this many and this share.
_FEW_ARCS, _SMALL_SHARE = 2048, 1 / 32
# Shorter runs are joined, since entering one costs about as much as a row.
_MIN_ROWS = 16


@kernel()
def _closed_runs(ptr: Array, source: Array, reverse_ptr: Array, target: Array, most_arcs: int) -> Array:
    """The offsets of runs of rows that no arc leaves; or none, as soon as a run is sure to be too large."""
    rows = len(ptr) - 1
    cuts, runs, reach = np.empty(rows // _MIN_ROWS + 2, np.int64), 0, 0
    cuts[0] = 0
    for row in range(rows):
        reach = max(reach, row)
        for arc in range(ptr[np.uint64(row)], ptr[np.uint64(row + 1)]):
            reach = max(reach, source[np.uint64(arc)])
        for arc in range(reverse_ptr[np.uint64(row)], reverse_ptr[np.uint64(row + 1)]):
            reach = max(reach, target[np.uint64(arc)])
        if ptr[reach + 1] - ptr[cuts[runs]] > most_arcs:
            return cuts[:0]
        if reach == row and (row + 1 - cuts[runs] >= _MIN_ROWS or row + 1 == rows):
            runs += 1
            cuts[runs] = row + 1
    return cuts[: runs + 1]


def as_bag_if_batched(problem: Problem) -> Problem:
    """The same attention. A plain graph of small runs becomes a bag with one copy of each."""
    arcs = problem.arcs
    if problem.axis is not None or arcs is None or problem.q.shape[0] != problem.k.shape[0]:
        return problem
    lists = arcs.ptr.numpy(), arcs.source.numpy(), arcs.reverse_ptr.numpy(), arcs.reverse_target.numpy()
    cuts = _closed_runs(*lists, max(_FEW_ARCS, int(_SMALL_SHARE * len(lists[1]))))
    if len(cuts) == 0:
        return problem
    ptr = torch.from_numpy(cuts)
    return problem._replace(axis=Axis(ptr, ptr, ptr[:0], False))
