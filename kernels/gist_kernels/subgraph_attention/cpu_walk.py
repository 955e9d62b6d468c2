"""Going through the rows of a run of items in memory order, several copies at a time.

A generator would be shorter, but Numba calls it for each row and counts references with atomics inside it.
"""

from typing import NamedTuple

import numba
import numpy as np

from gist_kernels.host.buffers import Array


class Walk(NamedTuple):
    item: int
    copy: int
    graph: int
    begin: int  # of the run's items in this graph
    end: int
    copies: int
    origin: int  # item j of copy c is row origin + j * step + c * copy_step
    step: int
    copy_step: int


@numba.njit(forceinline=True, _nrt=False)
def _enter(graph: int, begin: int, run: tuple, row_ptr: Array, item_ptr: Array) -> Walk:
    """The first rows from `graph` on. If there are none, it has no copies."""
    stop, across, slots, whole_copies = run
    while begin < stop:
        first, length = item_ptr[graph], item_ptr[graph + 1] - item_ptr[graph]
        end, copies = min(stop, first + length), (row_ptr[graph + 1] - row_ptr[graph]) // max(length, 1)
        step, copy_step = (copies, 1) if across else (1, length)
        origin = row_ptr[graph] - first * step
        if whole_copies and copies:
            blocks = (copies + slots - 1) // slots
            low, high = (begin - first) * blocks // length * slots, (end - first) * blocks // length * slots
            origin, copies = origin + low * copy_step, min(high, copies) - low
            begin, end = first, first + length
        if copies:
            return Walk(begin, 0, graph, begin, end, copies, origin, step, copy_step)
        begin, graph = end, graph + 1
    return Walk(0, 0, 0, 0, 0, 0, 0, 0, 0)


@numba.njit(forceinline=True)
def start(begin: int, run: tuple, row_ptr: Array, item_ptr: Array) -> Walk:
    """`run` is (the item to stop at, across, slots, whole copies).

    With whole copies, a run that holds a share of a graph's items takes that share of its copies, with all their items.
    """
    return _enter(np.searchsorted(item_ptr, begin, side="right") - 1, begin, run, row_ptr, item_ptr)


@numba.njit(forceinline=True, _nrt=False)
def advance(walk: Walk, run: tuple, row_ptr: Array, item_ptr: Array) -> Walk:
    (item, copy, graph, begin, end, copies, origin, step, copy_step), (_, across, slots, _) = walk, run
    if across:
        item, copy = (item, copy + slots) if copy + slots < copies else (item + 1, 0)
    else:
        item, copy = (item + 1, copy) if item + 1 < end else (begin, copy + slots)
    if item < end and copy < copies:
        return Walk(item, copy, graph, begin, end, copies, origin, step, copy_step)
    return _enter(graph + 1, end, run, row_ptr, item_ptr)


@numba.njit(forceinline=True)
def clear(array: Array, stride: int, walk: Walk, run: tuple, row_ptr: Array, item_ptr: Array) -> None:
    """Zero the rows that lie ahead of a walk of whole copies, from its start."""
    while walk.copies:
        items, first = walk.end - walk.begin, walk.origin + walk.begin * walk.step
        pieces, rows = (items, walk.copies) if run[1] else (1, items * walk.copies)
        for row in range(first, first + pieces * walk.step, walk.step):
            array[row * stride : (row + rows) * stride] = 0
        walk = _enter(walk.graph + 1, walk.end, run, row_ptr, item_ptr)


@numba.njit(forceinline=True)
def rows_at(walk: Walk, slots: int) -> tuple:
    """(item, base, step, (copy step, copies)), where item j of the first of those copies is row base + j * step."""
    base = walk.origin + walk.copy * walk.copy_step
    return walk.item, base, walk.step, (walk.copy_step, min(slots, walk.copies - walk.copy))
