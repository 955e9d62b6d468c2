"""Each graph's matrix of hops on the CPU, a byte for each pair, in panels of 32 columns.

Entry (w, v) is the shell of v that holds w, from 0, or k if none does. The matrix is symmetric. A panel is laid
out [w, v], and its columns past the graph's end hold k.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from gist_kernels.host import threads
from gist_kernels.host.buffers import Array
from gist_kernels.host.jit import Kernel, kernel
from gist_kernels.host.lanes import Buffer, Lanes, macro
from gist_kernels.host.simd import add_to, count_true, filled, load, minimum, store
from gist_kernels.host.tasks import claimed
from gist_kernels.packed import Packed
from gist_kernels.sizes import ceil_div, offsets

PANEL = 32
# As many as a byte can count.
TALLIED_AT_ONCE = 255
_ROWS_PER_TASK = 1024


class Hops(NamedTuple):
    panel_ptr: Array  # [G + 1], each graph's first panel
    row_ptr: Array  # [G + 1], each graph's first row of 32 entries
    entries: Array  # uint8
    sizes: Array  # [panel, k, 32], the size of each shell of each v, in the narrowest type that holds any count


@macro
def no_counts(array: Buffer, k: int) -> tuple[Lanes, ...]:
    return (filled(array, 0, PANEL),) * k


@macro
def tallied(counts: tuple[Lanes, ...], entries: Lanes) -> tuple[Lanes, ...]:
    """`counts` has a vector for each shell."""
    return tuple(count + (entries == shell) for shell, count in enumerate(counts))


@macro
def add_counts(array: Buffer, offset: Lanes, counts: tuple[Lanes, ...]) -> None:
    for shell, count in enumerate(counts):
        add_to(array, offset + shell * PANEL, count)


@cache
def _kernel(k: int, count_type: type) -> Kernel:
    @kernel(k, count_type)
    def spread(
        queue: Array,
        node_ptr: Array,
        arc_ptr: Array,
        neighbour: Array,
        panel_ptr: Array,
        row_ptr: Array,
        entries: Array,
        sizes: Array,
    ) -> None:
        """A task takes the panels that start among its rows. A panel's 32 searches advance together."""
        for task in claimed(queue):
            row, stop = task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, row_ptr[-1])
            graph = np.searchsorted(row_ptr, row, side="right") - 1
            while row < stop:
                while row >= row_ptr[graph + 1]:
                    graph += 1
                first, n = node_ptr[graph], node_ptr[graph + 1] - node_ptr[graph]
                panel = (row - row_ptr[graph] + n - 1) // n
                row = row_ptr[graph] + panel * n
                if row >= min(stop, row_ptr[graph + 1]):
                    continue
                origin = (row - first) * PANEL
                for w in range(first, first + n):
                    store(entries, origin + w * PANEL, filled(entries, k, PANEL))
                for lane in range(min(PANEL, n - panel * PANEL)):
                    v = first + panel * PANEL + lane
                    entries[np.uint64(origin + v * PANEL + lane)] = 0
                    for arc in range(arc_ptr[v], arc_ptr[v + 1]):
                        entries[np.uint64(origin + neighbour[np.uint64(arc)] * PANEL + lane)] = 0
                # An entry is never too low, so a sweep may read what it has written.
                for shell in range(1, k):
                    for w in range(first, first + n):
                        nearest = own = load(entries, origin + w * PANEL, PANEL)
                        if count_true(own > shell):
                            for arc in range(arc_ptr[np.uint64(w)], arc_ptr[np.uint64(w + 1)]):
                                beside = load(entries, origin + neighbour[np.uint64(arc)] * PANEL, PANEL)
                                nearest = minimum(nearest, beside)
                            store(entries, origin + w * PANEL, minimum(own, nearest + 1))
                for start in range(row, row + n, TALLIED_AT_ONCE):
                    counts = no_counts(entries, k)
                    for at in range(start, min(start + TALLIED_AT_ONCE, row + n)):
                        counts = tallied(counts, load(entries, at * PANEL, PANEL))
                    add_counts(sizes, (panel_ptr[graph] + panel) * k * PANEL, counts)
                row += n

    return spread


def count_type(max_nodes: int) -> type:
    return np.uint8 if max_nodes < 2**8 else np.uint16 if max_nodes < 2**16 else np.int32


def search(graphs: Packed, k: int, max_nodes: int) -> Hops:
    node_ptr, counted = graphs.node_ptr.numpy(), count_type(max_nodes)
    nodes = node_ptr[1:] - node_ptr[:-1]
    panels = (nodes + (PANEL - 1)) // PANEL
    panel_ptr, row_ptr = offsets(panels), offsets(nodes * panels)
    rows = int(row_ptr[-1])
    hops = Hops(panel_ptr, row_ptr, np.empty(rows * PANEL, np.uint8), np.zeros(panel_ptr[-1] * k * PANEL, counted))
    lists = node_ptr, graphs.arc_ptr.numpy(), graphs.neighbour.numpy()
    threads.run(_kernel(k, counted), ceil_div(rows, _ROWS_PER_TASK), 9 * k * rows, *lists, *hops)
    return hops
