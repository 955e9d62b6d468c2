"""Spreading rows along edges: minima and maxima for sketches, unions for bitsets."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gist_kernels.device.launch import Pointer, Value, launch
from gist_kernels.packed import Packed
from gist_kernels.sizes import ceil_div, next_power_of_two

ARCS_PER_STEP = 8


@triton.jit
def _either(first: Value, second: Value) -> Value:
    return first | second


@triton.jit
def union(bits: Value, AXIS: tl.constexpr) -> Value:
    return tl.reduce(bits, AXIS, _either)


@triton.jit
def neighbours(neighbour: Pointer, node: Value, arc: Value, end: Value, ARCS: tl.constexpr) -> Value:
    """[ARCS] int64. Spare lanes repeat the node, which changes no minimum, maximum or union."""
    arcs = arc + tl.arange(0, ARCS)
    return tl.load(neighbour + arcs, mask=arcs < end, other=node).to(tl.int64)


@triton.jit(do_not_specialize=["count"])
def _seed(balls: Pointer, sources: Pointer, count: Value, words: Value, BLOCK: tl.constexpr) -> None:
    bit = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    node = tl.load(sources + bit, mask=bit < count, other=-1)
    tl.atomic_or(balls + node * words + (bit >> 5), 1 << (bit & 31), mask=node >= 0, sem="relaxed")


@triton.jit(do_not_specialize=["first", "blocks"], do_not_specialize_on_alignment=["arc_ptr"])
def _grow(
    inner: Pointer,
    outer: Pointer,
    arc_ptr: Pointer,
    neighbour: Pointer,
    first: Value,
    words: Value,
    blocks: Value,
    ARCS: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    row = (tl.program_id(0) // blocks).to(tl.int64)
    word = tl.program_id(0) % blocks * WORDS + tl.arange(0, WORDS)
    live = word < words
    bits = tl.zeros((ARCS, WORDS), tl.int32)
    end = tl.load(arc_ptr + first + row + 1)
    for arc in range(tl.load(arc_ptr + first + row), end, ARCS):
        rows = neighbours(neighbour, first + row, arc, end, ARCS) - first
        bits |= tl.load(inner + rows[:, None] * words + word[None, :], mask=live[None, :], other=0)
    own = tl.load(inner + row * words + word, mask=live)
    tl.store(outer + row * words + word, own | union(bits, 0), mask=live)


def ball_words(sources: int) -> int:
    """Rows are padded to 16 words, which lets their loads be 16 bytes wide."""
    return 16 * ceil_div(sources, 512)


def grow_balls(graphs: Packed, first: int, nodes: int, sources: Tensor, k: int) -> Tensor:
    """[k + 1, nodes, words] int32: bit s of row [hop, w] says that w is within `hop` of `sources[s]`.

    Rows and `sources` [S] count from node `first`; a negative source reaches nothing.
    """
    words = ball_words(len(sources))
    balls = torch.empty((k + 1, nodes, words), dtype=torch.int32, device=sources.device)
    launch(_seed, (ceil_div(len(sources), 256),), balls[0].zero_(), sources, len(sources), words, BLOCK=256)
    width = min(128, next_power_of_two(words))
    blocks = ceil_div(words, width)
    for hop in range(k):
        launch(
            _grow,
            (nodes * blocks,),
            balls[hop],
            balls[hop + 1],
            graphs.arc_ptr,
            graphs.neighbour,
            first,
            words,
            blocks,
            ARCS=ARCS_PER_STEP,
            WORDS=width,
            num_warps=1,
        )
    return balls


@triton.jit
def load_set(balls: Pointer, plane: Value, index: Value, mask: Value, K: tl.constexpr, SHELLS: tl.constexpr) -> Value:
    """Set `index` of `Columns.cells`, from words of `grow_balls` at hop 0; `plane` is one hop's size."""
    bits = tl.load(balls + (index + 1).to(tl.int64) * plane, mask=mask & (index < K), other=-1)
    if SHELLS:
        bits ^= tl.load(balls + index.to(tl.int64) * plane, mask=mask & (index > 0) & (index <= K), other=0)
    return bits
