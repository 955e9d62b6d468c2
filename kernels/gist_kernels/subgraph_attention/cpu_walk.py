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
def _enter(graph: int, begin: int, stop: int, row_ptr: Array, item_ptr: Array, across: bool) -> Walk:
    """The first rows from `graph` on. If there are none, its item is `stop`."""
    while begin < stop:
        first, length = item_ptr[graph], item_ptr[graph + 1] - item_ptr[graph]
        end, copies = min(stop, first + length), (row_ptr[graph + 1] - row_ptr[graph]) // max(length, 1)
        if copies:
            step, copy_step = (copies, 1) if across else (1, length)
            return Walk(begin, 0, graph, begin, end, copies, row_ptr[graph] - first * step, step, copy_step)
        begin, graph = end, graph + 1
    return Walk(stop, 0, 0, 0, 0, 0, 0, 0, 0)


@numba.njit(forceinline=True)
def start(begin: int, stop: int, row_ptr: Array, item_ptr: Array, across: bool) -> Walk:
    return _enter(np.searchsorted(item_ptr, begin, side="right") - 1, begin, stop, row_ptr, item_ptr, across)


@numba.njit(forceinline=True, _nrt=False)
def advance(walk: Walk, stop: int, row_ptr: Array, item_ptr: Array, across: bool, slots: int) -> Walk:
    item, copy, graph, begin, end, copies, origin, step, copy_step = walk
    if across:
        item, copy = (item, copy + slots) if copy + slots < copies else (item + 1, 0)
    else:
        item, copy = (item + 1, copy) if item + 1 < end else (begin, copy + slots)
    if item < end and copy < copies:
        return Walk(item, copy, graph, begin, end, copies, origin, step, copy_step)
    return _enter(graph + 1, end, stop, row_ptr, item_ptr, across)


@numba.njit(forceinline=True)
def rows_at(walk: Walk, slots: int) -> tuple:
    """(item, base, step, (copy step, copies)), where item j of the first of those copies is row base + j * step."""
    base = walk.origin + walk.copy * walk.copy_step
    return walk.item, base, walk.step, (walk.copy_step, min(slots, walk.copies - walk.copy))
