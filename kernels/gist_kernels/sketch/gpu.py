"""Sketches on a GPU: one launch for each hop, then one from sketches to finished features."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gist_kernels.device.bits import cell_of, column_of, mix, popcount
from gist_kernels.device.blocks import block_programs, graphs_of, locate
from gist_kernels.device.launch import Bundle, Pointer, Value, launch
from gist_kernels.device.spread import ARCS_PER_STEP, neighbours
from gist_kernels.packed import Columns, Packed, Partition, Span
from gist_kernels.sizes import ceil_div, next_power_of_two
from gist_kernels.sketch.layout import FIRST_MINIMUM_KEY, Sketch, numerator

_FIRST_MINIMUM_KEY = tl.constexpr(FIRST_MINIMUM_KEY)
# A tile is _SIDE² pairs, which compare _WORDS words of their sketches at a time.
_SIDE, _WORDS = 8, 16
_MAX_SPLIT = 64


@triton.jit
def _larger_bytes(first: Value, second: Value) -> Value:
    """The maximum of each of a word's four registers, which are below 128."""
    sign = ((first | -0x7F7F7F80) - second) & -0x7F7F7F80  # 0x80808080
    keep = sign - ((sign >> 7) & 0x01010101)
    return (first & keep) | (second & ~keep)


@triton.jit
def _tally_bytes(words: Value) -> tuple[Value, Value]:
    """For each word: Σ 2^-r, by moving each 127 - r into a float's exponent, and its empty registers."""
    flipped = words ^ 0x7F7F7F7F
    powers = ((flipped >> 1) & 0x7F800000).to(tl.float32, bitcast=True)
    for byte in tl.static_range(3):
        powers += ((flipped << (23 - 8 * byte)) & 0x7F800000).to(tl.float32, bitcast=True)
    return powers, popcount((flipped + 0x01010101) & -0x7F7F7F80)


@triton.jit
def _hashed_registers(scrambled: Value, keys: Pointer, word: Value, REGISTERS: tl.constexpr) -> Value:
    """[nodes, words]: each node's own sketch."""
    register = (mix(scrambled ^ tl.load(keys + 1).to(tl.uint32)) & (REGISTERS - 1)).to(tl.int32)
    bits = mix(scrambled ^ tl.load(keys + 2).to(tl.uint32))
    for step in tl.static_range(5):
        bits |= bits >> (1 << step)
    rank = 33 - popcount(bits)
    return tl.where(register >> 2 == word, rank << (8 * (register & 3)), 0)


@triton.jit(do_not_specialize=["hop", "num_hashes"])
def _spread(
    minima: Pointer,
    ranks: Pointer,
    sizes: Pointer,
    keys: Pointer,
    corrections: Pointer,
    node_ptr: Pointer,
    batch: Pointer,
    arc_ptr: Pointer,
    neighbour: Pointer,
    hop: Value,
    num_hashes: Value,
    FIRST: tl.constexpr,
    K: tl.constexpr,
    HASHES: tl.constexpr,
    REGISTERS: tl.constexpr,
    SCALE: tl.constexpr,
    HASH_CHUNK: tl.constexpr,
    WORD_CHUNK: tl.constexpr,
    ARCS: tl.constexpr,
) -> None:
    """One node's sketches at one hop. The first hop hashes its neighbours instead of reading them."""
    node = tl.program_id(0).to(tl.int64)
    row, begin, end = node * K + hop, tl.load(arc_ptr + node), tl.load(arc_ptr + node + 1)
    first, scramble = tl.load(node_ptr + tl.load(batch + node)), tl.load(keys)
    # Each walk runs one lane past the neighbours, where `neighbours` supplies the node itself.
    for at in range(0, HASHES, HASH_CHUNK):
        lane = at + tl.arange(0, HASH_CHUNK)
        least = tl.full((ARCS, HASH_CHUNK), 2**31 - 1, tl.int32)
        for arc in range(begin, end + 1, ARCS):
            source = neighbours(neighbour, node, arc, end, ARCS)[:, None]
            if FIRST:
                lane_keys = tl.load(keys + _FIRST_MINIMUM_KEY + lane).to(tl.uint32)
                found = mix(mix((source - first) ^ scramble) ^ lane_keys[None, :]).to(tl.int32)
            else:
                found = tl.load(minima + (source * K + hop - 1) * HASHES + lane[None, :])
            least = tl.minimum(least, found)
        tl.store(minima + row * HASHES + lane, tl.where(lane < num_hashes, tl.min(least, 0), 0))
    powers, unused = tl.zeros((WORD_CHUNK,), tl.float32), tl.zeros((WORD_CHUNK,), tl.int32)
    for at in range(0, REGISTERS // 4, WORD_CHUNK):
        word = at + tl.arange(0, WORD_CHUNK)
        most = tl.zeros((ARCS, WORD_CHUNK), tl.int32)
        for arc in range(begin, end + 1, ARCS):
            source = neighbours(neighbour, node, arc, end, ARCS)[:, None]
            if FIRST:
                words = _hashed_registers(mix((source - first) ^ scramble), keys, word[None, :], REGISTERS)
            else:
                words = tl.load(ranks + (source * K + hop - 1) * (REGISTERS // 4) + word[None, :])
            most = _larger_bytes(most, words)
        merged = tl.zeros((WORD_CHUNK,), tl.int32)
        for byte in tl.static_range(4):
            merged |= tl.max(most & (0x7F << (8 * byte)), 0)
        tl.store(ranks + row * (REGISTERS // 4) + word, merged)
        word_powers, word_unused = _tally_bytes(merged)
        powers, unused = powers + word_powers, unused + word_unused
    tl.store(sizes + row, SCALE / (tl.sum(powers) + tl.load(corrections + tl.sum(unused))))


@triton.jit
def _weight(cell: Value, ball: Value, SHELLS: tl.constexpr) -> Value:
    """How a ball counts towards a set: a shell is its ball less the one inside."""
    return tl.where(cell == ball, 1.0, tl.where((cell == ball + 1) & SHELLS, -1.0, 0.0))


@triton.jit
def _features(
    sketch: Bundle,
    u: Value,
    v: Value,
    column: Value,
    K: tl.constexpr,
    SHELLS: tl.constexpr,
    HASHES: tl.constexpr,
    REGISTERS: tl.constexpr,
    SCALE: tl.constexpr,
    WORDS: tl.constexpr,
) -> Value:
    """[pairs, columns] for nodes `u` and `v` [pairs] int64."""
    minima, ranks, sizes, corrections, num_hashes = sketch
    PAIRS: tl.constexpr = u.shape[0]
    RANK_WORDS: tl.constexpr = min(WORDS, REGISTERS // 4)
    cell_a, cell_b = cell_of(column[None, :], K)
    features = tl.zeros((PAIRS, column.shape[0]), tl.float32)
    for cell in range(K * K):
        a, b = cell // K, cell % K
        left, right = (u * K + a)[:, None], (v * K + b)[:, None]
        equal = tl.zeros((PAIRS, WORDS), tl.int32)
        for at in range(0, HASHES, WORDS):
            lane = at + tl.arange(0, WORDS)[None, :]
            equal += (tl.load(minima + left * HASHES + lane) == tl.load(minima + right * HASHES + lane)).to(tl.int32)
        shared = tl.sum(equal, 1) + num_hashes - HASHES
        if tl.max(shared) > 0:  # most tiles of a sparse graph share nothing
            powers, unused = tl.zeros((PAIRS, RANK_WORDS), tl.float32), tl.zeros((PAIRS, RANK_WORDS), tl.int32)
            for at in range(0, REGISTERS // 4, RANK_WORDS):
                word = at + tl.arange(0, RANK_WORDS)[None, :]
                ours = tl.load(ranks + left * (REGISTERS // 4) + word)
                theirs = tl.load(ranks + right * (REGISTERS // 4) + word)
                word_powers, word_unused = _tally_bytes(_larger_bytes(ours, theirs))
                powers, unused = powers + word_powers, unused + word_unused
            merged = SCALE / (tl.sum(powers, 1) + tl.load(corrections + tl.sum(unused, 1)))
            common = shared.to(tl.float32) / num_hashes * merged
            features += common[:, None] * (_weight(cell_a, a, SHELLS) * _weight(cell_b, b, SHELLS))
    if SHELLS:
        # Ball K is the whole graph, which meets a ball in all of that ball.
        for hop in range(K):
            features += tl.load(sizes + u * K + hop)[:, None] * tl.where(cell_b == K, _weight(cell_a, hop, True), 0)
            features += tl.load(sizes + v * K + hop)[:, None] * tl.where(cell_a == K, _weight(cell_b, hop, True), 0)
    return features


@triton.jit(do_not_specialize=["num_hashes", "count"], do_not_specialize_on_alignment=["out"])
def _listed_pairs(
    out: Pointer,
    minima: Pointer,
    ranks: Pointer,
    sizes: Pointer,
    corrections: Pointer,
    num_hashes: Value,
    pairs: Pointer,
    count: Value,
    K: tl.constexpr,
    SHELLS: tl.constexpr,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    HASHES: tl.constexpr,
    REGISTERS: tl.constexpr,
    SCALE: tl.constexpr,
    SIDE: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * (SIDE * SIDE) + tl.arange(0, SIDE * SIDE)
    u = tl.load(pairs + row, mask=row < count, other=0)
    v = tl.load(pairs + count + row, mask=row < count, other=0)
    sketch, column = (minima, ranks, sizes, corrections, num_hashes), tl.arange(0, COLUMNS)
    features = _features(sketch, u, v, column, K, SHELLS, HASHES, REGISTERS, SCALE, WORDS)
    mask = (row < count)[:, None] & (column < WIDTH)[None, :]
    tl.store(out + row[:, None] * WIDTH + column[None, :], features, mask=mask)


@triton.jit(
    do_not_specialize=["num_hashes", "first_graph", "graphs", "start", "stop", "first_row"],
    do_not_specialize_on_alignment=["out"],
)
def _all_pairs(
    out: Pointer,
    minima: Pointer,
    ranks: Pointer,
    sizes: Pointer,
    corrections: Pointer,
    num_hashes: Value,
    node_ptr: Pointer,
    pair_ptr: Pointer,
    batch: Pointer,
    first_graph: Value,
    graphs: Value,
    start: Value,
    stop: Value,
    first_row: Value,
    K: tl.constexpr,
    SHELLS: tl.constexpr,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    HASHES: tl.constexpr,
    REGISTERS: tl.constexpr,
    SCALE: tl.constexpr,
    SIDE: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    graph, first, n, block = locate(tl.program_id(0), node_ptr, batch, first_graph, graphs, SIDE)
    if (block < n) & (first + block + SIDE > start) & (first + block < stop):
        sketch, column = (minima, ranks, sizes, corrections, num_hashes), tl.arange(0, COLUMNS)
        origin = tl.load(pair_ptr + graph) - first_row
        mirrored = (first >= start) & (first + n <= stop)  # then one estimate serves (u, v) and (v, u)
        lane = tl.arange(0, SIDE * SIDE)
        u = (block + lane // SIDE).to(tl.int64)
        for v_block in range(tl.where(mirrored, block, 0) + tl.program_id(1) * SIDE, n, tl.num_programs(1) * SIDE):
            v = (v_block + lane % SIDE).to(tl.int64)
            u_node, v_node = first + tl.minimum(u, n - 1), first + tl.minimum(v, n - 1)
            features = _features(sketch, u_node, v_node, column, K, SHELLS, HASHES, REGISTERS, SCALE, WORDS)
            wanted = (u < n) & (v < n) & (u_node >= start) & (u_node < stop)
            mask = wanted[:, None] & (column < WIDTH)[None, :]
            tl.store(out + (origin + u * n + v)[:, None] * WIDTH + column[None, :], features, mask=mask)
            if mirrored & (v_block != block):
                a, b = cell_of(column, K)
                tl.store(out + (origin + v * n + u)[:, None] * WIDTH + column_of(b, a, K)[None, :], features, mask=mask)


def _shape(sketch: Sketch) -> dict[str, float]:
    (_, k, hashes), registers = sketch.minima.shape, sketch.registers.shape[2]
    return {"K": k, "HASHES": hashes, "REGISTERS": registers, "SCALE": numerator(registers)}


def _arrays(sketch: Sketch) -> tuple[Tensor, Tensor, Tensor]:
    return sketch.minima, sketch.registers.view(torch.int32), sketch.sizes


def build(graphs: Packed, sketch: Sketch) -> None:
    nodes, k, hashes = sketch.minima.shape
    for hop in range(k):
        launch(
            _spread,
            (nodes,),
            *_arrays(sketch),
            sketch.keys,
            sketch.corrections,
            graphs.node_ptr,
            graphs.batch,
            graphs.arc_ptr,
            graphs.neighbour,
            hop,
            sketch.num_hashes,
            FIRST=hop == 0,
            **_shape(sketch),
            HASH_CHUNK=math.gcd(hashes, 128),
            WORD_CHUNK=min(sketch.registers.shape[2] // 4, 64),
            ARCS=ARCS_PER_STEP,
            num_warps=1,
        )


def _estimate(
    kernel: object, grid: tuple[int, ...], sketch: Sketch, columns: Columns, out: Tensor, *pairs: object
) -> None:
    padded = next_power_of_two(columns.width)
    launch(
        kernel,
        grid,
        out,
        *_arrays(sketch),
        sketch.corrections,
        sketch.num_hashes,
        *pairs,
        **_shape(sketch),
        SHELLS=columns.shells,
        WIDTH=columns.width,
        COLUMNS=padded,
        SIDE=_SIDE,
        WORDS=_WORDS,
        **({"num_warps": 4} if padded <= 32 else {"num_warps": 8, "maxnreg": 255}),
    )


def estimate_listed(graphs: Packed, sketch: Sketch, pairs: Tensor, columns: Columns, out: Tensor) -> None:
    """Fill `out` [Q, C] float32 for `pairs` [2, Q]."""
    _estimate(_listed_pairs, (ceil_div(len(out), _SIDE**2),), sketch, columns, out, pairs, len(out))


def estimate_all(graphs: Packed, host: Partition, sketch: Sketch, columns: Columns, span: Span, out: Tensor) -> None:
    """Fill `out` [rows, C] float32 with a span of all pairs."""
    first_graph, node_ptr = graphs_of(host, span)
    count = len(node_ptr) - 1
    programs = block_programs(count, int(node_ptr[-1] - node_ptr[0]), _SIDE)
    split = min(_MAX_SPLIT, ceil_div(len(out) // (span.stop - span.start), 4 * _SIDE))
    _estimate(_all_pairs, (programs, split), sketch, columns, out, *graphs[:3], first_graph, count, *span[:3])
