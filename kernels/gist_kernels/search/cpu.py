"""Listed-pair counts on the CPU: 64 pairs search at once, one bit each, and touch only what they reach."""

from functools import cache
from itertools import pairwise

import numpy as np
import torch
from llvmlite import ir
from numba import types
from torch import Tensor

from gist_kernels.host import threads
from gist_kernels.host.buffers import Array, flat, scratch
from gist_kernels.host.jit import Kernel, kernel
from gist_kernels.host.lanes import Buffer, Lanes, macro
from gist_kernels.host.simd import add_to, filled, load, store, where
from gist_kernels.host.tasks import claimed
from gist_kernels.packed import Columns, Packed
from gist_kernels.sizes import ceil_div

_PAIRS = 64


@macro
def _tally(tallies: Buffer, balls: Lanes, k: int, shells: bool) -> None:
    """Add one node to each pair's columns. `balls` [k, 2] says which pairs' u and v reach it."""
    sets = []
    for side in range(2):
        ball = [balls.lane(2 * hop + side) for hop in range(k)]
        rings = [ball[0], *(outer ^ inner for inner, outer in pairwise(ball)), ~ball[-1]]
        sets.append(rings if shells else ball)
    for column, (a, b) in enumerate(Columns(k, shells).cells):
        bits = sets[0][a] & sets[1][b]
        mask = Lanes(
            bits.builder, bits.builder.bitcast(bits.value, ir.VectorType(ir.IntType(1), _PAIRS)), types.boolean, _PAIRS
        )
        before = load(tallies, column * _PAIRS, _PAIRS)
        store(tallies, column * _PAIRS, where(mask, before + 1, before))


@cache
def _kernel(k: int, shells: bool, dtype: torch.dtype) -> Kernel:
    width, words = Columns(k, shells).width, 2 * k

    @kernel(k, shells, dtype)
    def search(queue: Array, arc_ptr: Array, neighbour: Array, pairs: Array, out: Array) -> None:
        nodes = len(arc_ptr) - 1
        # `reached` is written at random, so it is kept apart from the larger record of each hop.
        reached, balls = scratch(2 * nodes, np.uint64), scratch(nodes * words, np.uint64)
        touched, fresh = np.empty(nodes + 1, np.uint32), np.empty(2 * nodes, np.uint64)
        tallies, counts = scratch(width * _PAIRS, np.uint8), scratch(width * _PAIRS, np.int32)
        for task in claimed(queue):
            first = task * _PAIRS
            size, used = min(_PAIRS, pairs.shape[1] - first), 0
            for side in range(2):
                for pair in range(size):
                    node = pairs[side, first + pair]
                    touched[used] = node
                    used += _is_empty(load(reached, 2 * node, 2))
                    reached[2 * node + side] |= np.uint64(1) << np.uint64(pair)
            for hop in range(k):
                for i in range(used):
                    bits = load(reached, 2 * touched[i], 2)
                    store(fresh, 2 * i, bits ^ load(balls, i * words + 2 * hop - 4, 2) if hop > 1 else bits)
                for i in range(used):
                    bits = load(fresh, 2 * i, 2)
                    if not _is_empty(bits):
                        for arc in range(arc_ptr[touched[i]], arc_ptr[touched[i] + 1]):
                            node = neighbour[np.uint64(arc)]
                            before = load(reached, 2 * node, 2)
                            store(reached, 2 * node, before | bits)
                            touched[np.uint64(used)] = node
                            used += _is_empty(before)
                for i in range(used):
                    store(balls, i * words + 2 * hop, load(reached, 2 * touched[i], 2))
            counts[:] = 0
            for start in range(0, used, 255):  # a byte holds 255
                for i in range(start, min(start + 255, used)):
                    _tally(tallies, load(balls, i * words, words), k, shells)
                    store(reached, 2 * touched[i], filled(reached, 0, 2))
                for column in range(width):
                    add_to(counts, column * _PAIRS, load(tallies, column * _PAIRS, _PAIRS))
                tallies[:] = 0
            balls[: used * words] = 0
            for pair in range(size):
                for column in range(width):
                    out[(first + pair) * width + column] = counts[column * _PAIRS + pair]

    return search


@macro
def _is_empty(sides: Lanes) -> Lanes:
    return (sides.lane(0) | sides.lane(1)) == 0


def count(graphs: Packed, pairs: Tensor, columns: Columns, out: Tensor) -> None:
    """Fill `out` [Q, C] for `pairs` [2, Q]."""
    threads.run(
        _kernel(*columns, out.dtype),
        ceil_div(len(out), _PAIRS),
        1000 * len(out),
        graphs.arc_ptr.numpy(),
        graphs.neighbour.numpy(),
        pairs.numpy(),
        flat(out),
    )
