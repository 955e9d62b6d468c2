"""Listed-pair counts on a GPU: thousands of searches sweep the edges together, one bit each."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gist_kernels.device.bits import cell_of
from gist_kernels.device.launch import Pointer, Value, launch
from gist_kernels.device.spread import grow_balls, load_set
from gist_kernels.packed import Columns, Packed
from gist_kernels.sizes import ceil_div, next_power_of_two

_BALL_BYTES = 512 << 20
_MAX_PAIRS = 1 << 16
# One byte counts a pair's nodes, four pairs to a register.
_NODES_PER_PROGRAM = 255
_TILE = 512


@triton.jit(do_not_specialize=["nodes", "pairs", "side_words", "blocks"])
def _tally(
    balls: Pointer,
    counts: Pointer,
    nodes: Value,
    words: Value,
    pairs: Value,
    side_words: Value,
    blocks: Value,
    K: tl.constexpr,
    SHELLS: tl.constexpr,
    WIDTH: tl.constexpr,
    NODES: tl.constexpr,
    WORDS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    lane = tl.arange(0, TILE)
    column, word = lane // WORDS, tl.program_id(0) % blocks * WORDS + lane % WORDS
    a, b = cell_of(column, K)
    live = (column < WIDTH) & (word < side_words)
    plane = nodes.to(tl.int64) * words
    shift = tl.arange(0, 8)[:, None]
    tallies = tl.zeros((8, TILE), tl.int32)
    first = tl.program_id(0) // blocks * NODES
    for node in range(first, first + tl.minimum(NODES, nodes - first)):
        row = balls + tl.cast(node, tl.int64) * words + word
        both = load_set(row, plane, a, live, K, SHELLS) & load_set(row + side_words, plane, b, live, K, SHELLS)
        tallies += (both[None, :] >> shift) & 0x01010101
    for byte in range(4):
        pair = word[None, :] * 32 + byte * 8 + shift
        found = (tallies >> (8 * byte)) & 255
        wanted = live[None, :] & (pair < pairs) & (found > 0)
        tl.atomic_add(counts + pair * WIDTH + column[None, :], found, mask=wanted, sem="relaxed")


def count(graphs: Packed, pairs: Tensor, columns: Columns, out: Tensor) -> None:
    """Fill `out` [Q, C] for `pairs` [2, Q]."""
    k, nodes = columns.k, len(graphs.batch)
    step = min(_MAX_PAIRS, 256 * max(1, _BALL_BYTES // (64 * (k + 1) * nodes)))
    tile_words = _TILE // max(16, next_power_of_two(columns.width))
    for block, rows in zip(pairs.split(step, dim=1), out.split(step), strict=True):
        sources = torch.nn.functional.pad(block, (0, -len(rows) % 32), value=-1)
        balls = grow_balls(graphs, 0, nodes, sources.flatten(), k)
        counts = torch.zeros_like(rows, dtype=torch.int32)
        side_words = sources.shape[1] // 32
        blocks = ceil_div(side_words, tile_words)
        launch(
            _tally,
            (blocks * ceil_div(nodes, _NODES_PER_PROGRAM),),
            balls,
            counts,
            nodes,
            balls.shape[2],
            len(rows),
            side_words,
            blocks,
            K=k,
            SHELLS=columns.shells,
            WIDTH=columns.width,
            NODES=_NODES_PER_PROGRAM,
            WORDS=tile_words,
            TILE=_TILE,
            num_warps=8,
        )
        rows.copy_(counts)
