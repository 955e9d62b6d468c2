"""Packing an edge list into neighbour lists, by counting sort."""

import numpy as np
import torch

from gist_kernels.host.buffers import Array
from gist_kernels.host.jit import kernel
from gist_kernels.packed import Packed


@kernel()
def first_stray(ends: Array, batch: Array) -> int:
    """The first column of `ends` [2, E] that leaves the nodes or joins two graphs, or -1."""
    nodes = len(batch)
    single = nodes > 0 and batch[0] == batch[-1]
    for column in range(ends.shape[1]):
        u, v = ends[0, column], ends[1, column]
        if u < 0 or v < 0 or u >= nodes or v >= nodes or (not single and batch[u] != batch[v]):
            return column
    return -1


@kernel()
def _fill(ends: Array, arc_ptr: Array, arcs: Array, neighbour: Array, edge: Array) -> int:
    nodes = len(arc_ptr) - 1
    cursor = np.zeros(nodes + 1, np.int32)
    for column in range(ends.shape[1]):
        if ends[0, column] != ends[1, column]:
            cursor[ends[0, column] + 1] += 1
            cursor[ends[1, column] + 1] += 1
    for node in range(nodes):
        cursor[node + 1] += cursor[node]
    # Listed directions go first, so that dropping repeats keeps them in preference to reversals.
    for side in range(2):
        for column in range(ends.shape[1]):
            source, target = ends[side, column], ends[1 - side, column]
            if source != target:
                arcs[cursor[target]] = source << 32 | column
                cursor[target] += 1
    last_seen_by = np.full(nodes, -1, np.int32)
    start = kept = arc_ptr[0] = 0
    for node in range(nodes):
        for arc in range(start, cursor[node]):
            source = arcs[arc] >> 32
            neighbour[kept], edge[kept] = source, arcs[arc] & 0xFFFFFFFF
            kept += last_seen_by[source] != node
            last_seen_by[source] = node
        start, arc_ptr[node + 1] = cursor[node], kept
    return kept


def pack(ends: Array, node_ptr: Array, batch: Array) -> Packed:
    """`ends` [2, E], `node_ptr` [G + 1] and `batch` [N] are contiguous int64; the last two are kept."""
    listed = 2 * ends.shape[1]
    arc_ptr = np.empty(len(batch) + 1, np.int64)
    neighbour, edge = np.empty(listed, np.int32), np.empty(listed, np.int32)
    kept = _fill(ends, arc_ptr, np.empty(listed, np.int64), neighbour, edge)
    pair_ptr = np.zeros_like(node_ptr)
    np.cumsum((node_ptr[1:] - node_ptr[:-1]) ** 2, out=pair_ptr[1:])
    return Packed(*map(torch.from_numpy, (node_ptr, pair_ptr, batch, arc_ptr, neighbour[:kept], edge[:kept])))
