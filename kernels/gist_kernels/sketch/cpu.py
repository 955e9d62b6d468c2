"""Sketches on the CPU. The lanes of a vector are the minima, or the registers, of one sketch."""

import math
from functools import cache

import numpy as np
from llvmlite import ir
from numba import types
from torch import Tensor

from gist_kernels.host import threads
from gist_kernels.host.buffers import Array, flat
from gist_kernels.host.jit import Kernel, kernel
from gist_kernels.host.lanes import Lanes, macro
from gist_kernels.host.simd import (
    count_true,
    filled,
    fold_sum,
    load,
    maximum,
    minimum,
    mix,
    prefetch,
    store,
    total,
)
from gist_kernels.host.tasks import claimed
from gist_kernels.packed import Columns, Packed, Partition, Span
from gist_kernels.sizes import ceil_div
from gist_kernels.sketch.layout import FIRST_MINIMUM_KEY, Sketch, numerator

_NODES_PER_TASK = 64
_PAIRS_PER_TASK = 256
_TILE = 16
# Sketches are fetched this many arcs, or pairs, before they are needed.
_ARCS_AHEAD = 6
_PAIRS_AHEAD = 2


def _chunks(hashes: int, registers: int) -> tuple[int, int]:
    """How many minima, and registers, are held in vector registers at a time."""
    return math.gcd(hashes, 128), min(registers, 256)


@macro
def _hashes(scrambled: Lanes, keys: Lanes) -> Lanes:
    return mix(keys ^ scrambled).view(types.int32)


@macro
def _rank(bits: Lanes) -> Lanes:
    return bits.intrinsic("llvm.ctlz", ir.IntType(1)(0)) + 1


@macro
def _inverse_powers(ranks: Lanes) -> Lanes:
    """Σ 2^-r, by moving each byte 127 - r into a float's exponent."""
    words = (ranks ^ 127).view(types.uint32)
    exponents = (words << 23, words << 15, words << 7, words >> 1)
    powers = [(bits & 0x7F800000).view(types.float32) for bits in exponents]
    return total(fold_sum((powers[0] + powers[1]) + (powers[2] + powers[3]), 4))


@cache
def _spread_kernel(k: int, hashes: int, registers: int) -> Kernel:
    hash_chunk, register_chunk = _chunks(hashes, registers)
    scale = numerator(registers)

    @kernel(k, hashes, registers)
    def spread(
        queue: Array,
        hop: int,
        node_ptr: Array,
        batch: Array,
        arc_ptr: Array,
        neighbour: Array,
        keys: Array,
        num_hashes: int,
        corrections: Array,
        minima: Array,
        ranks: Array,
        sizes: Array,
    ) -> None:
        for task in claimed(queue):
            for node in range(task * _NODES_PER_TASK, min((task + 1) * _NODES_PER_TASK, len(batch))):
                row, begin, end = node * k + hop, arc_ptr[node], arc_ptr[node + 1]
                if hop == 0:
                    # Hashing a neighbour again is cheaper than fetching its hashes from memory.
                    first = node_ptr[batch[node]]
                    for at in range(0, hashes, hash_chunk):
                        lane_keys = load(keys, FIRST_MINIMUM_KEY + at, hash_chunk)
                        least = _hashes(mix((node - first) ^ keys[0]), lane_keys)
                        for arc in range(begin, end):
                            least = minimum(least, _hashes(mix((neighbour[arc] - first) ^ keys[0]), lane_keys))
                        store(minima, row * hashes + at, least)
                    minima[row * hashes + num_hashes : (row + 1) * hashes] = 0
                    for at in range(0, registers, register_chunk):
                        store(ranks, row * registers + at, filled(ranks, 0, register_chunk))
                    for arc in range(begin, end + 1):
                        scrambled = mix(((neighbour[arc] if arc < end else node) - first) ^ keys[0])
                        at = row * registers + (mix(scrambled ^ keys[1]) & (registers - 1))
                        ranks[at] = max(ranks[at], _rank(mix(scrambled ^ keys[2])))
                else:
                    for chunk in range(max(hashes // hash_chunk, registers // register_chunk)):
                        # Both sketches advance in one walk; the shorter one repeats its last chunk.
                        at = min(chunk * hash_chunk, hashes - hash_chunk)
                        rank_at = min(chunk * register_chunk, registers - register_chunk)
                        least = load(minima, (row - 1) * hashes + at, hash_chunk)
                        most = load(ranks, (row - 1) * registers + rank_at, register_chunk)
                        for arc in range(begin, end):
                            soon = neighbour[min(arc + _ARCS_AHEAD, len(neighbour) - 1)] * k + hop - 1
                            prefetch(minima, soon * hashes + at, hash_chunk)
                            prefetch(ranks, soon * registers + rank_at, register_chunk)
                            source = neighbour[arc] * k + hop - 1
                            least = minimum(least, load(minima, source * hashes + at, hash_chunk))
                            most = maximum(most, load(ranks, source * registers + rank_at, register_chunk))
                        store(minima, row * hashes + at, least)
                        store(ranks, row * registers + rank_at, most)
                powers, unused = np.float32(0), 0
                for at in range(0, registers, register_chunk):
                    most = load(ranks, row * registers + at, register_chunk)
                    powers += _inverse_powers(most)
                    unused += count_true(most == 0)
                sizes[row] = np.float32(scale) / (powers + corrections[unused])

    return spread


@cache
def _pair_kernel(k: int, shells: bool, hashes: int, registers: int) -> Kernel:
    hash_chunk, register_chunk = _chunks(hashes, registers)
    width, scale = Columns(k, shells).width, numerator(registers)
    edge, ahead_hashes, ahead_registers = k + 2, min(k * hashes, 1024), min(k * registers, 2048)

    @kernel(k, shells, hashes, registers)
    def estimate_pairs(
        queue: Array,
        pairs: Array,
        listed: bool,
        node_ptr: Array,
        pair_ptr: Array,
        batch: Array,
        start: int,
        stop: int,
        first_row: int,
        minima: Array,
        ranks: Array,
        sizes: Array,
        corrections: Array,
        num_hashes: int,
        out: Array,
    ) -> None:
        # Ball intersections, framed by the empty ball before them and the whole graph after them.
        meet = np.zeros(edge * edge, np.float32)
        factor = np.float32(scale / num_hashes)

        def estimate(u: int, v: int) -> None:
            for a in range(k):
                for b in range(k):
                    left, right, equal = u * k + a, v * k + b, num_hashes - hashes
                    for at in range(0, hashes, hash_chunk):
                        ours = load(minima, left * hashes + at, hash_chunk)
                        equal += count_true(ours == load(minima, right * hashes + at, hash_chunk))
                    common = np.float32(0)
                    if equal > 0:
                        powers, unused = np.float32(0), 0
                        for at in range(0, registers, register_chunk):
                            merged = maximum(
                                load(ranks, left * registers + at, register_chunk),
                                load(ranks, right * registers + at, register_chunk),
                            )
                            powers += _inverse_powers(merged)
                            unused += count_true(merged == 0)
                        common = np.float32(equal) * factor / (powers + corrections[np.uint64(unused)])
                    meet[(a + 1) * edge + b + 1] = common
                meet[(a + 1) * edge + k + 1], meet[(k + 1) * edge + a + 1] = sizes[u * k + a], sizes[v * k + a]

        def cell(at: int, a_step: int, b_step: int) -> float:
            if not shells:
                return meet[at + a_step + b_step]
            return (meet[at + a_step + b_step] + meet[at]) - (meet[at + a_step] + meet[at + b_step])

        def write(row: int, a_step: int, b_step: int) -> None:
            """Exchanging the steps writes the pair (v, u)."""
            for a in range(k):
                for b in range(k):
                    out[np.uint64(row * width + a * k + b)] = cell(a * a_step + b * b_step, a_step, b_step)
                if shells:
                    out[np.uint64(row * width + k * k + a)] = cell(a * a_step + k * b_step, a_step, b_step)
                    out[np.uint64(row * width + k * k + k + a)] = cell(k * a_step + a * b_step, a_step, b_step)

        for task in claimed(queue):
            if listed:
                for row in range(task * _PAIRS_PER_TASK, min((task + 1) * _PAIRS_PER_TASK, pairs.shape[1])):
                    for side in range(2):
                        soon = pairs[side, min(row + _PAIRS_AHEAD, pairs.shape[1] - 1)] * k
                        prefetch(minima, soon * hashes, ahead_hashes)
                        prefetch(ranks, soon * registers, ahead_registers)
                    estimate(pairs[0, row], pairs[1, row])
                    write(row, edge, 1)
                continue
            begin = start + task * _TILE
            task_end = min(begin + _TILE, stop)
            while begin < task_end:
                graph = batch[begin]
                first, last = node_ptr[graph], node_ptr[graph + 1]
                n, end = last - first, min(task_end, last)
                origin = pair_ptr[graph] - first_row - first * n - first
                for v in range(first, last):
                    mirrored = start <= v < stop  # then one estimate serves both (u, v) and (v, u)
                    for u in range(begin, min(end, v + 1) if mirrored else end):
                        estimate(u, v)
                        write(origin + u * n + v, edge, 1)
                        if mirrored:
                            write(origin + v * n + u, 1, edge)
                begin = end

    return estimate_pairs


def build(graphs: Packed, sketch: Sketch) -> None:
    nodes, k, hashes = sketch.minima.shape
    spread = _spread_kernel(k, hashes, sketch.registers.shape[2])
    for hop in range(k):
        threads.run(
            spread,
            ceil_div(nodes, _NODES_PER_TASK),
            (3 * nodes + len(graphs.neighbour)) * hashes / 5,
            hop,
            graphs.node_ptr.numpy(),
            graphs.batch.numpy(),
            graphs.arc_ptr.numpy(),
            graphs.neighbour.numpy(),
            sketch.keys.numpy(),
            sketch.num_hashes,
            sketch.corrections.numpy(),
            flat(sketch.minima),
            flat(sketch.registers),
            flat(sketch.sizes),
        )


def _launch(
    graphs: Packed,
    sketch: Sketch,
    columns: Columns,
    tasks: int,
    pairs: Array,
    span: tuple[int, int, int],
    out: Tensor,
) -> None:
    threads.run(
        _pair_kernel(*columns, sketch.minima.shape[2], sketch.registers.shape[2]),
        tasks,
        4 * out.numel(),
        pairs,
        pairs.size > 0,
        graphs.node_ptr.numpy(),
        graphs.pair_ptr.numpy(),
        graphs.batch.numpy(),
        *span,
        flat(sketch.minima),
        flat(sketch.registers),
        flat(sketch.sizes),
        sketch.corrections.numpy(),
        sketch.num_hashes,
        flat(out),
    )


def estimate_listed(graphs: Packed, sketch: Sketch, pairs: Tensor, columns: Columns, out: Tensor) -> None:
    """Fill `out` [Q, C] float32 for `pairs` [2, Q]."""
    _launch(graphs, sketch, columns, ceil_div(len(out), _PAIRS_PER_TASK), pairs.numpy(), (0, 0, 0), out)


def estimate_all(graphs: Packed, host: Partition, sketch: Sketch, columns: Columns, span: Span, out: Tensor) -> None:
    """Fill `out` [rows, C] float32 with a span of all pairs."""
    no_pairs = np.empty((2, 0), np.int64)
    _launch(graphs, sketch, columns, ceil_div(span.stop - span.start, _TILE), no_pairs, span[:3], out)
