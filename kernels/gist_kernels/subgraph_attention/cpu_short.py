"""Short dense groups as neighbour lists, since the dense kernel pads each group to 16 rows."""

import numpy as np
import torch

from gist_kernels.adjacency.arcs import Arcs
from gist_kernels.host.buffers import Array
from gist_kernels.host.jit import kernel
from gist_kernels.subgraph_attention.problem import Problem

# The two kernels tie near 14 keys a row. With fewer rows than this, the list would not repay compiling its kernel.
_MOST_MEAN_KEYS, _MIN_ROWS = 10, 512
_MAX_ARCS = 2**31 - 1


@kernel()
def _mean_keys(row_ptr: Array, item_ptr: Array) -> float:
    keys = 0.0
    for graph in range(len(row_ptr) - 1):
        keys += float(row_ptr[graph + 1] - row_ptr[graph]) * (item_ptr[graph + 1] - item_ptr[graph])
    return keys / row_ptr[-1]


@kernel()
def _all_pairs(row_ptr: Array, item_ptr: Array) -> tuple[Array, Array, Array]:
    """The `ptr`, `source` and `reverse_arc` that join all the items of each graph that has rows."""
    ptr = np.zeros(item_ptr[-1] + 1, np.int64)
    for graph in range(len(row_ptr) - 1):
        first, last = item_ptr[graph], item_ptr[graph + 1]
        for item in range(first, last):
            ptr[item + 1] = ptr[item] + (last - first if row_ptr[graph + 1] > row_ptr[graph] else 0)
    source, reverse_arc = np.empty(ptr[-1], np.int32), np.empty(ptr[-1], np.int32)
    for graph in range(len(row_ptr) - 1):
        first = item_ptr[graph]
        for item in range(first, item_ptr[graph + 1]):
            for arc in range(ptr[item], ptr[item + 1]):
                source[arc] = other = first + arc - ptr[item]
                reverse_arc[arc] = ptr[other] + item - first
    return ptr, source, reverse_arc


def listed_if_short(problem: Problem) -> Problem:
    """The same attention, with a neighbour list if that is quicker."""
    axis, rows = problem.axis, problem.q.shape[0]
    if axis is None or problem.arcs is not None or not _MIN_ROWS <= rows <= _MAX_ARCS // _MOST_MEAN_KEYS:
        return problem
    lines = axis.row_ptr.numpy(), axis.item_ptr.numpy()
    if _mean_keys(*lines) > _MOST_MEAN_KEYS:
        return problem
    ptr, source, reverse_arc = map(torch.from_numpy, _all_pairs(*lines))
    unused = ptr[:0]
    return problem._replace(arcs=Arcs(ptr, source, unused, ptr, source, unused, reverse_arc, unused))
