"""Listing the arcs of a run of items in memory order, a chunk at a time.

A generator would be shorter, but Numba calls it for each row and counts references with atomics inside it.
"""

from typing import NamedTuple

import numba
import numpy as np

from gist_kernels.host.buffers import Array

# A chunk ends with the row that brings it to this many arcs, or rows.
CHUNK = 192
# Loops over a chunk may run this far past its end, and can follow the first few of those arcs.
SPARE, MOST_SLOTS = 32, 4
# Tasks share a graph's copies in blocks, so that they seldom write to one cache line.
FEW_COPIES = 4
# Across, a block of few copies is many short pieces of memory, so the whole bag has only about this many.
_BLOCKS_ACROSS = 64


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


class Chunk(NamedTuple):
    rows: Array
    ptr: Array  # each row's first arc in the chunk
    own: Array  # for each arc: its row,
    far: Array  # the row at its other end,
    place: Array  # and its place in the neighbour list


@numba.njit(forceinline=True, _nrt=False)
def _enter(graph: int, begin: int, run: tuple, row_ptr: Array, item_ptr: Array) -> Walk:
    """The first rows from `graph` on. If there are none, it has no copies."""
    stop, across, whole_copies = run
    while begin < stop:
        first, length = item_ptr[graph], item_ptr[graph + 1] - item_ptr[graph]
        end, copies = min(stop, first + length), (row_ptr[graph + 1] - row_ptr[graph]) // max(length, 1)
        step, copy_step = (copies, 1) if across else (1, length)
        origin = row_ptr[graph] - first * step
        if whole_copies and copies:
            block = max(FEW_COPIES, row_ptr[-1] // (_BLOCKS_ACROSS * length) if across else 0)
            blocks = (copies + block - 1) // block
            low, high = (begin - first) * blocks // length * block, (end - first) * blocks // length * block
            origin, copies = origin + low * copy_step, min(high, copies) - low
            begin, end = first, first + length
        if copies:
            return Walk(begin, 0, graph, begin, end, copies, origin, step, copy_step)
        begin, graph = end, graph + 1
    return Walk(0, 0, 0, 0, 0, 0, 0, 0, 0)


@numba.njit(forceinline=True)
def start(begin: int, run: tuple, row_ptr: Array, item_ptr: Array) -> Walk:
    """`run` is (the item to stop at, across, whole copies).

    With whole copies, a run that holds a share of a graph's items takes that share of its copies, with all their items.
    """
    return _enter(np.searchsorted(item_ptr, begin, side="right") - 1, begin, run, row_ptr, item_ptr)


@numba.njit(forceinline=True, _nrt=False)
def _advance(walk: Walk, run: tuple, row_ptr: Array, item_ptr: Array) -> Walk:
    item, copy, graph, begin, end, copies, origin, step, copy_step = walk
    if run[1]:
        item, copy = (item, copy + 1) if copy + 1 < copies else (item + 1, 0)
    else:
        item, copy = (item + 1, copy) if item + 1 < end else (begin, copy + 1)
    if item < end and copy < copies:
        return Walk(item, copy, graph, begin, end, copies, origin, step, copy_step)
    return _enter(graph + 1, end, run, row_ptr, item_ptr)


@numba.njit(forceinline=True)
def lead(walk: Walk, across: bool, rows: int) -> int:
    """How far along in memory the walk will be after about this many rows."""
    return (rows + walk.copies - 1) // walk.copies * walk.step if across and walk.copies else rows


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
def empty_chunk(ptr: Array) -> Chunk:
    """With room for the longest row of a neighbour list, which only the thread that meets that row will touch."""
    longest = 0
    for item in range(len(ptr) - 1):
        longest = max(longest, ptr[np.uint64(item + 1)] - ptr[np.uint64(item)])
    rows, arcs = np.zeros((2, CHUNK + 1), np.int64), np.empty((3, CHUNK + SPARE + longest), np.int64)
    return Chunk(rows[0], rows[1], arcs[0], arcs[1], arcs[2])


@numba.njit(_nrt=False)
def fill(chunk: Chunk, walk: Walk, run: tuple, row_ptr: Array, item_ptr: Array, ptr: Array, other: Array) -> tuple:
    """The walk after the next chunk, and the chunk's numbers of rows and arcs."""
    rows = arcs = np.uint64(0)
    while walk.copies and rows < CHUNK and arcs < CHUNK:
        base = walk.origin + walk.copy * walk.copy_step
        chunk.rows[rows] = row = base + walk.item * walk.step
        for place in range(ptr[np.uint64(walk.item)], ptr[np.uint64(walk.item + 1)]):
            chunk.own[arcs], chunk.far[arcs], chunk.place[arcs] = row, base + other[np.uint64(place)] * walk.step, place
            arcs += np.uint64(1)
        rows += np.uint64(1)
        chunk.ptr[rows] = arcs
        walk = _advance(walk, run, row_ptr, item_ptr)
    for spare in range(arcs, arcs + np.uint64(MOST_SLOTS)):
        chunk.own[spare] = chunk.far[spare] = chunk.place[spare] = 0
    return walk, np.int64(rows), np.int64(arcs)
