"""All-pairs counts on the CPU. The lanes of a vector are 32 nodes v.

Each node u divides its graph into k shells and the rest. Tallying the hops of a part's members gives one row of a
(k + 1)² table for every v at once. The largest part is never visited, since its row is what the others leave, so
sparse and dense graphs both cost little more than writing their results.
"""

from functools import cache
from itertools import accumulate

import numba
import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from gist_kernels.exact.cpu_hops import PANEL, TALLIED_AT_ONCE, no_counts, search, tallied
from gist_kernels.host import threads
from gist_kernels.host.buffers import Array, flat, scratch, unwritten
from gist_kernels.host.jit import Kernel, kernel
from gist_kernels.host.lanes import Buffer, Lanes, macro
from gist_kernels.host.simd import columns_of, entry, load, mask_bits, store
from gist_kernels.host.tasks import claimed
from gist_kernels.packed import Columns, Packed, Partition, Span
from gist_kernels.sizes import ceil_div

_NODES_PER_TASK = 64
_COPIED = 16


@macro
def _loaded(array: Buffer, offset: Lanes, k: int) -> tuple[Lanes, ...]:
    return tuple(load(array, offset + shell * PANEL, PANEL) for shell in range(k))


@macro
def _plus(first: tuple[Lanes, ...], second: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    return tuple(left + right for left, right in zip(first, second, strict=True))


@macro
def _minus(first: tuple[Lanes, ...], second: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    return tuple(left - right for left, right in zip(first, second, strict=True))


@macro
def _store_row(table: Buffer, part: Lanes, counts: tuple[Lanes, ...], size: Lanes, shells: bool) -> None:
    """For balls, a row holds running sums. For shells, it ends with the members that lie in no shell of v."""
    sums = list(accumulate(counts))
    for column, cell in enumerate((*counts, sums[-1].like(size) - sums[-1]) if shells else sums):
        store(table, (part * (len(counts) + 1) + column) * PANEL, cell)


@macro
def _lay_out(table: Buffer, rows: Buffer, k: int, shells: bool) -> None:
    """Turn the table into the rows of 32 pairs. A store may run on into the next row, which is written later."""
    columns, run = Columns(k, shells), 128 // table.dtype.bitwidth
    cells = [load(table, (a * (k + 1) + b) * PANEL, PANEL) for a, b in columns.cells]
    for at in range(k, 0 if shells else columns.width):
        cells[at] = cells[at] + cells[at - k]
    for start in reversed(range(0, columns.width, run)):
        for pair, piece in enumerate(columns_of((cells + cells[-1:] * run)[start : start + run])):
            store(rows, pair * columns.width + start, piece)


@numba.njit(forceinline=True)
def _widen(rows: Array, count: int, out: Array, start: int) -> None:
    """The last vector overlaps the one before, because masked stores are slow on some CPUs."""
    if count < _COPIED:
        for at in range(count):
            out[np.uint64(start + at)] = rows[at]
        return
    for at in range(0, count - _COPIED, _COPIED):
        store(out, start + at, load(rows, at, _COPIED))
    store(out, start + count - _COPIED, load(rows, count - _COPIED, _COPIED))


@cache
def _kernel(k: int, shells: bool, count_type: np.dtype, dtype: torch.dtype) -> Kernel:
    width, parts = Columns(k, shells).width, k + 1

    @kernel(k, shells, count_type, dtype)
    def count_pairs(
        queue: Array,
        node_ptr: Array,
        pair_ptr: Array,
        batch: Array,
        panel_ptr: Array,
        row_ptr: Array,
        entries: Array,
        sizes: Array,
        max_nodes: int,
        start: int,
        stop: int,
        first_row: int,
        out: Array,
    ) -> None:
        table, rows = scratch(parts * parts * PANEL, count_type), scratch((width + 1) * PANEL, count_type)
        members = unwritten(_NODES_PER_TASK * max_nodes, count_type)
        # For each u of a task: its parts' sizes, and which is the largest. The others' members follow one another.
        about = np.empty((_NODES_PER_TASK, parts + 1), np.int64)
        for task in claimed(queue):
            begin = start + task * _NODES_PER_TASK
            task_end = min(begin + _NODES_PER_TASK, stop)
            while begin < task_end:
                graph = batch[begin]
                first, n = node_ptr[graph], node_ptr[graph + 1] - node_ptr[graph]
                end, panels, listed = min(task_end, first + n), (n + PANEL - 1) // PANEL, np.uint64(0)
                matrix, first_panel = row_ptr[graph] * PANEL, panel_ptr[graph]
                for own in range(end - begin):
                    u, beyond, largest, most = begin - first + own, n, 0, 0
                    for part in range(parts):
                        place = ((first_panel + u // PANEL) * k + part) * PANEL + u % PANEL
                        size = entry(sizes, place) if part < k else beyond
                        about[own, part], beyond = size, beyond - size
                        largest, most = part if size > most else largest, max(size, most)
                    about[own, parts] = largest
                    for other in range(k):
                        part = other + (other >= largest)
                        for panel in range(panels):
                            inside = load(entries, matrix + (panel * n + u) * PANEL, PANEL) == part
                            bits = mask_bits(inside) & ((1 << min(n - panel * PANEL, PANEL)) - 1)
                            while bits:
                                members[listed] = panel * PANEL + trailing_zeros(bits)
                                bits, listed = bits & (bits - 1), listed + np.uint64(1)
                for panel in range(panels):
                    origin, used = matrix + panel * n * PANEL, min(PANEL, n - panel * PANEL)
                    member = 0
                    for own in range(end - begin):
                        rest, largest = _loaded(sizes, (first_panel + panel) * k * PANEL, k), about[own, parts]
                        for other in range(k):
                            part = other + (other >= largest)
                            size, total = about[own, np.uint64(part)], no_counts(table, k)
                            last = member + size
                            while member < last:
                                counts, until = no_counts(entries, k), min(member + TALLIED_AT_ONCE, last)
                                for at in range(member, until):
                                    counts = tallied(counts, load(entries, origin + entry(members, at) * PANEL, PANEL))
                                total, member = _plus(total, counts), until
                            _store_row(table, part, total, size, shells)
                            rest = _minus(rest, total)
                        _store_row(table, largest, rest, about[own, np.uint64(largest)], shells)
                        _lay_out(table, rows, k, shells)
                        row = pair_ptr[graph] - first_row + (begin - first + own) * n + panel * PANEL
                        _widen(rows, used * width, out, row * width)
                begin = end

    return count_pairs


def working_bytes(pairs: int, max_nodes: int, k: int) -> int:
    return pairs


class AllPairs:
    """How far apart the nodes of each graph are, up to k hops."""

    def __init__(self, graphs: Packed, host: Partition, columns: Columns) -> None:
        node_ptr = host.node_ptr.numpy()
        self._graphs, self._columns, self._max_nodes = graphs, columns, int((node_ptr[1:] - node_ptr[:-1]).max())
        self._hops = search(graphs, columns.k, self._max_nodes)

    def count(self, span: Span, out: Tensor) -> None:
        """Fill `out` [rows, C] with a span of all pairs."""
        own = _kernel(*self._columns, self._hops.sizes.dtype, out.dtype)
        partition, tasks = map(Tensor.numpy, self._graphs[:3]), ceil_div(span.stop - span.start, _NODES_PER_TASK)
        threads.run(own, tasks, out.numel() / 4, *partition, *self._hops, self._max_nodes, *span[:3], flat(out))
