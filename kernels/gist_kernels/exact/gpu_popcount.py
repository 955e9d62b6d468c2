"""All pairs of small graphs, by popcounts, in two launches for a whole batch.

A graph's bitsets are laid out [word, node, slot]: k balls, then for GIST features k shells and the
nodes beyond them.
"""

import triton
import triton.language as tl

from gist_kernels.device.bits import cell_of, popcount
from gist_kernels.device.blocks import locate
from gist_kernels.device.launch import Pointer, Value
from gist_kernels.device.spread import union


@triton.jit
def _graph_sets(sets: Pointer, pair_start: Value, first: Value, SLOTS: tl.constexpr) -> Pointer:
    """n ⌈n / 32⌉ is at most ⌊n² / 32⌋ + n, so the offsets at hand leave room for every graph."""
    return sets + (pair_start // 32 + first) * SLOTS


@triton.jit
def _own_bit(node: Value, word_start: Value) -> Value:
    return tl.where((node >= word_start) & (node < word_start + 32), 1 << (node & 31), 0)


@triton.jit(do_not_specialize=["graphs"])
def build_sets(
    sets: Pointer,
    node_ptr: Pointer,
    pair_ptr: Pointer,
    batch: Pointer,
    arc_ptr: Pointer,
    neighbour: Pointer,
    graphs: Value,
    large: Value,
    K: tl.constexpr,
    SHELLS: tl.constexpr,
    SLOTS: tl.constexpr,
    NODES: tl.constexpr,
    ARCS: tl.constexpr,
) -> None:
    """A program owns one word of every node of a graph, so that hops need only its own barrier."""
    graph, first, n, word_start = locate(tl.program_id(0), node_ptr, batch, 0, graphs, 32)
    if (word_start < n) & (n < large):
        plane = _graph_sets(sets, tl.load(pair_ptr + graph), first, SLOTS) + word_start // 32 * n * SLOTS
        for hop in range(K):
            for block in range(0, n, NODES):
                u = block + tl.arange(0, NODES)
                live = u < n
                begin = tl.load(arc_ptr + first + u, mask=live, other=0)
                degree = (tl.load(arc_ptr + first + u + 1, mask=live, other=0) - begin).to(tl.int32)
                inner = tl.load(plane + u * SLOTS + hop - 1, mask=live & (hop > 0), other=0)
                ball = inner | _own_bit(u, word_start)
                for step in range(0, tl.max(degree), ARCS):
                    arc = step + tl.arange(0, ARCS)[None, :]
                    joined = arc < degree[:, None]
                    v = (tl.load(neighbour + begin[:, None] + arc, mask=joined) - first).to(tl.int32)
                    bits = tl.load(plane + v * SLOTS + hop - 1, mask=joined & (hop > 0), other=0)
                    ball |= union(tl.where(joined, bits | _own_bit(v, word_start), 0), 1)
                tl.store(plane + u * SLOTS + hop, ball, mask=live)
                if SHELLS:
                    tl.store(plane + u * SLOTS + K + hop, ball ^ inner, mask=live)
                    tl.store(plane + u * SLOTS + 2 * K, ~ball, mask=live & (hop == K - 1))
            tl.debug_barrier()


@triton.jit(
    do_not_specialize=["first_graph", "graphs", "start", "stop", "first_row"],
    do_not_specialize_on_alignment=["out"],
)
def count_pairs(
    out: Pointer,
    sets: Pointer,
    node_ptr: Pointer,
    pair_ptr: Pointer,
    batch: Pointer,
    first_graph: Value,
    graphs: Value,
    start: Value,
    stop: Value,
    first_row: Value,
    large: Value,
    K: tl.constexpr,
    SHELLS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    NODES: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    """A tile is NODES nodes u by VALUES consecutive outputs of each, so that stores are contiguous."""
    graph, first, n, block = locate(tl.program_id(0), node_ptr, batch, first_graph, graphs, NODES)
    if (block < n) & (n < large):
        pair_start = tl.load(pair_ptr + graph)
        planes = _graph_sets(sets, pair_start, first, SLOTS) + K * SHELLS
        u = block + tl.arange(0, NODES)[:, None]
        wanted = (u < n) & (first + u >= start) & (first + u < stop)
        rows = out + (pair_start - first_row) * WIDTH
        for offset in range(tl.program_id(1) * VALUES, n * WIDTH, tl.num_programs(1) * VALUES):
            value = offset + tl.arange(0, VALUES)
            a, b = cell_of(value % WIDTH, K)
            of_u = tl.minimum(u, n - 1) * SLOTS + a[None, :]
            of_v = tl.minimum(value // WIDTH, n - 1) * SLOTS + b
            counts = tl.zeros((NODES, VALUES), tl.int32)
            for word in range(tl.cdiv(n, 32)):
                plane = planes + word * n * SLOTS
                counts += popcount(tl.load(plane + of_v[None, :]) & tl.load(plane + of_u))
            mask = wanted & (value < n * WIDTH)[None, :]
            tl.store(rows + u * n * WIDTH + value[None, :], counts.to(tl.float32), mask=mask)
