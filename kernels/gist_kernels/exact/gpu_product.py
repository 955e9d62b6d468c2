"""All pairs of one large graph, as a tensor-core product of its 0/1 membership matrix with itself.

Row (u, a) of that matrix is set a of `Columns.cells`, so every feature is an entry of the product.
"""

import triton
import triton.language as tl

from gist_kernels.device.bits import column_of
from gist_kernels.device.launch import Pointer, Value
from gist_kernels.device.spread import load_set


@triton.jit(do_not_specialize=["n", "blocks"])
def expand(
    members: Pointer,
    balls: Pointer,
    n: Value,
    words: Value,
    depth: Value,
    blocks: Value,
    K: tl.constexpr,
    SHELLS: tl.constexpr,
    SLOTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Fill `members` [n, SLOTS, depth] from `balls` [k + 1, n, words]."""
    u = (tl.program_id(0) // blocks).to(tl.int64)
    node = tl.program_id(0) % blocks * DEPTH + tl.arange(0, DEPTH)[None, :]
    slot = tl.arange(0, SLOTS)[:, None]
    bits = load_set(balls + u * words + (node >> 5), n.to(tl.int64) * words, slot, node < depth, K, SHELLS)
    tl.store(members + (u * SLOTS + slot) * depth + node, (bits >> (node & 31)) & 1, mask=node < depth)


@triton.jit
def _store_tile(
    out: Pointer,
    counts: Value,
    u_first: Value,
    v_first: Value,
    n: Value,
    start: Value,
    stop: Value,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    NODES: tl.constexpr,
) -> None:
    """`counts` is [u, v, a, b]. Flattened so, a warp writes neighbouring addresses."""
    lane = tl.arange(0, NODES * NODES * SLOTS * SLOTS)
    u, v = lane // (NODES * SLOTS * SLOTS), lane // (SLOTS * SLOTS) % NODES
    a, b = lane // SLOTS % SLOTS, lane % SLOTS
    column = column_of(a, b, K)
    wanted = (a <= K) & (b <= K) & (column < WIDTH)
    wanted &= (u >= start - u_first) & (u < stop - u_first) & (v < n - v_first)
    corner = out + ((u_first - start).to(tl.int64) * n + v_first) * WIDTH
    values = tl.reshape(counts, (NODES * NODES * SLOTS * SLOTS,)).to(tl.float32)
    tl.store(corner + ((u * n + v) * WIDTH + column), values, mask=wanted)


@triton.jit(do_not_specialize=["n", "start", "stop"], do_not_specialize_on_alignment=["out"])
def multiply(
    out: Pointer,
    members: Pointer,
    n: Value,
    depth: Value,
    start: Value,
    stop: Value,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    NODES: tl.constexpr,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """Fill `out` with the pairs of nodes `start` to `stop`."""
    # GROUP tile rows advance together, so that programs in flight share their operands in L2.
    program, v_tiles = tl.program_id(0), tl.cdiv(n, NODES)
    u_first = (start // NODES + program // (GROUP * v_tiles) * GROUP + program % GROUP) * NODES
    v_first = program // GROUP % v_tiles * NODES
    mirrored = stop - start == n  # then one product serves both (u, v) and (v, u)
    if (u_first < stop) & ((v_first >= u_first) | (stop - start != n)):
        row, inner = tl.arange(0, NODES * SLOTS), tl.arange(0, DEPTH)
        u_rows = tl.minimum(u_first * SLOTS + row, n * SLOTS - 1).to(tl.int64)
        v_rows = tl.minimum(v_first * SLOTS + row, n * SLOTS - 1).to(tl.int64)
        left = members + u_rows[:, None] * depth + inner[None, :]
        right = members + v_rows[None, :] * depth + inner[:, None]
        TOTAL: tl.constexpr = tl.int32 if members.dtype.element_ty == tl.int8 else tl.float32
        counts = tl.zeros((NODES * SLOTS, NODES * SLOTS), TOTAL)
        for at in range(0, depth, DEPTH):
            counts = tl.dot(tl.load(left + at), tl.load(right + at), counts, out_dtype=TOTAL)
        cells = tl.reshape(counts, (NODES, SLOTS, NODES, SLOTS))
        _store_tile(out, tl.permute(cells, (0, 2, 1, 3)), u_first, v_first, n, start, stop, K, WIDTH, SLOTS, NODES)
        if mirrored & (v_first != u_first):
            flipped = tl.permute(cells, (2, 0, 3, 1))
            _store_tile(out, flipped, v_first, u_first, n, start, stop, K, WIDTH, SLOTS, NODES)
