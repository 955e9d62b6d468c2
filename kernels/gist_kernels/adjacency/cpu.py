"""Packing an edge list into neighbour lists, by counting sort."""

import numpy as np
import torch

from gist_kernels.adjacency.arcs import Arcs
from gist_kernels.host.buffers import Array
from gist_kernels.host.jit import kernel
from gist_kernels.host.simd import prefetch
from gist_kernels.packed import Packed, Partition

# Scattered writes wait for each other, unless their places are fetched this many columns before.
_AHEAD = 16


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
    # Unsigned indices spare Numba's check for negative ones, which is most of the work here.
    nodes, ends = len(arc_ptr) - 1, ends.view(np.uint64)
    cursor = np.zeros(nodes + 1, np.uint32)
    degrees = cursor[1:]
    for column in range(ends.shape[1]):
        u, v = ends[0, column], ends[1, column]
        degrees[u] += u != v
        degrees[v] += u != v
    for node in range(nodes):
        cursor[node + 1] += cursor[node]
    # Listed directions go first, so that dropping repeats keeps them in preference to reversals.
    for side in range(2):
        for column in range(ends.shape[1]):
            source, target = ends[side, column], ends[1 - side, column]
            soon = np.uint64(min(column + _AHEAD, ends.shape[1] - 1))
            prefetch(arcs, cursor[ends[1 - side, soon]], 1)
            if source != target:
                arcs[cursor[target]] = source << np.uint64(32) | np.uint64(column)
                cursor[target] += 1
    last_seen_by = np.full(nodes, -1, np.int32)
    last = kept = np.uint64(0)
    arc_ptr[0] = 0
    for node in range(nodes):
        first, last = last, np.uint64(cursor[node])
        for arc in range(first, last):
            source = arcs[arc] >> np.uint64(32)
            if last_seen_by[source] != node:
                neighbour[kept], edge[kept], last_seen_by[source] = source, np.uint32(arcs[arc]), node
                kept += np.uint64(1)
        arc_ptr[node + 1] = kept
    return int(kept)


def pack(ends: Array, partition: Partition) -> Packed:
    """`ends` [2, E] is contiguous int64, with no stray."""
    listed = 2 * ends.shape[1]
    arc_ptr = np.empty(partition.batch.shape[0] + 1, np.int64)
    neighbour, edge = np.empty(listed, np.int32), np.empty(listed, np.int32)
    kept = _fill(ends, arc_ptr, np.empty(listed, np.uint64), neighbour, edge)
    return Packed(*partition, *map(torch.from_numpy, (arc_ptr, neighbour[:kept], edge[:kept])))


@kernel()
def _sort_arcs(
    ends: Array,
    loops: int,
    ptr: Array,
    source: Array,
    reverse_ptr: Array,
    reverse_target: Array,
    reverse_arc: Array,
    origin: Array,
) -> None:
    # Counts go two places along, so that advancing the cursors leaves the finished offsets behind.
    ends, edges = ends.view(np.uint64), np.uint64(ends.shape[1])
    degrees, reverse_degrees, cursor, reverse_cursor = ptr[2:], reverse_ptr[2:], ptr[1:], reverse_ptr[1:]
    degrees[: max(loops, 0)] = reverse_degrees[: max(loops, 0)] = 1
    for column in range(edges):
        u, v = ends[0, column], ends[1, column]
        if u >= np.uint64(len(reverse_degrees)) or v >= np.uint64(len(degrees)):  # negative values have wrapped
            raise IndexError
        if loops < 0 or u != v:
            degrees[v] += 1
            reverse_degrees[u] += 1
    for counts in (ptr, reverse_ptr):
        total = 0
        for at in range(len(counts)):
            total = counts[at] = total + counts[at]
    for column in range(edges + np.uint64(max(loops, 0))):
        u, v = (ends[0, column], ends[1, column]) if column < edges else (column - edges, column - edges)
        if loops < 0 or u != v or column >= edges:
            arc, reverse = np.uint64(cursor[v]), np.uint64(reverse_cursor[u])
            cursor[v] += 1
            reverse_cursor[u] += 1
            source[arc], origin[arc] = u, column
            reverse_target[reverse], reverse_arc[reverse] = v, arc


def sort_arcs(ends: torch.Tensor, sources: int, targets: int, self_loops: bool) -> Arcs:
    """The arcs `ends` [2, E] int64, or an IndexError. `self_loops` replaces its loops by one for each node."""
    loops = min(sources, targets) if self_loops else -1
    ptr, reverse_ptr = np.zeros(targets + 2, np.int64), np.zeros(sources + 2, np.int64)
    source, target, arc, origin = np.zeros((4, ends.shape[1] + max(loops, 0)), np.int32)
    _sort_arcs(ends.contiguous().numpy(), loops, ptr, source, reverse_ptr, target, arc, origin)
    hubs, reverse_hubs = np.empty(0, np.int64), np.empty(0, np.int64)
    return Arcs(*map(torch.from_numpy, (ptr[:-1], source, hubs, reverse_ptr[:-1], target, reverse_hubs, arc, origin)))
