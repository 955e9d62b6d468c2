"""What the Triton attention kernels share. A tile is [slots, heads, width]; each slot has its own row."""

import math
from functools import cache
from typing import NamedTuple

import triton
import triton.language as tl

from gist_kernels.device.bits import mix
from gist_kernels.device.launch import Pointer, Value
from gist_kernels.dropout import STEP
from gist_kernels.sizes import ceil_div, next_power_of_two

_STEP = tl.constexpr(STEP)
# Where a running maximum starts. It is finite so that a score of -inf gives a weight of 0, not NaN.
LOWEST = tl.constexpr(-3e38)
_LOG2_E = tl.constexpr(math.log2(math.e))
_MAX_REGISTERS = 168


class Tile(NamedTuple):
    warps: int
    values: int  # for each thread
    row_lanes: int = 128  # a program takes as many of a row's heads as fit in these


@cache
def tiling(heads: int, width: int, value_width: int, tile: Tile) -> tuple[int, dict[str, int]]:
    """How many programs share a row's heads, and the launch's constants."""
    lanes = next_power_of_two(max(width, value_width))
    group = min(next_power_of_two(heads), max(1, tile.row_lanes // lanes))
    slots = tile.warps * min(32, max(1, 32 * tile.values // (group * lanes)))
    constants = {"HEADS": heads, "WIDTH": width, "VALUE_WIDTH": value_width, "GROUP": group, "SLOTS": slots}
    # Backward must round each score as forward did, or large scores leave gradients that should cancel.
    # The compiler would fuse different products in each, so the kernels say where they want an `fma`.
    options = {"num_warps": tile.warps, "maxnreg": min(_MAX_REGISTERS, 2048 // tile.warps), "enable_fp_fusion": False}
    return ceil_div(heads, group), {**constants, **options}


@triton.jit
def head_lanes(first: Value, GROUP: tl.constexpr) -> Value:
    return first * GROUP + tl.arange(0, GROUP)[None, :, None]


@triton.constexpr_function
def lane_count(width: int) -> int:
    return 1 << (width - 1).bit_length()


@triton.jit
def row_addresses(
    base: Pointer, stride: Value, row: Value, live: Value, head: Value, HEADS: tl.constexpr, WIDTH: tl.constexpr
) -> tuple[Value, Value]:
    """Pointers and a mask, from `row` (int64) and `live`, both [slots, 1, 1], and `head` [1, heads, 1]."""
    dim = tl.arange(0, lane_count(WIDTH))[None, None, :]
    return base + row * stride + (head * WIDTH + dim), live & (head < HEADS) & (dim < WIDTH)


@triton.jit
def load_rows(
    base: Pointer, stride: Value, row: Value, live: Value, head: Value, HEADS: tl.constexpr, WIDTH: tl.constexpr
) -> Value:
    pointers, mask = row_addresses(base, stride, row, live, head, HEADS, WIDTH)
    return tl.load(pointers, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def store_rows(
    base: Pointer, row: Value, live: Value, head: Value, values: Value, HEADS: tl.constexpr, WIDTH: tl.constexpr
) -> None:
    pointers, mask = row_addresses(base, HEADS * WIDTH, row, live, head, HEADS, WIDTH)
    tl.store(pointers, values, mask=mask)


@triton.jit
def add_rows(
    base: Pointer, row: Value, live: Value, head: Value, values: Value, HEADS: tl.constexpr, WIDTH: tl.constexpr
) -> None:
    pointers, mask = row_addresses(base, HEADS * WIDTH, row, live, head, HEADS, WIDTH)
    tl.atomic_add(pointers, values, mask=mask, sem="relaxed")


@triton.jit
def one_row(row: Value) -> Value:
    return tl.zeros((1, 1, 1), tl.int64) + row


@triton.jit
def head_sums(values: Value) -> Value:
    return tl.sum(values, 2, keep_dims=True)


@triton.jit
def slot_sums(values: Value) -> Value:
    return tl.sum(values, 0, keep_dims=True)


@triton.jit
def exp(values: Value) -> Value:
    """Unlike `tl.exp`, this spends nothing on subnormal results."""
    return tl.exp2(values * _LOG2_E)


@triton.jit
def softmax_step(highest: Value, scores: Value, live: Value) -> tuple[Value, Value, Value]:
    """The new running maximum, the factor for what is summed so far, and the new weight: one of the two is 1."""
    scores = tl.where(live, scores, float("-inf"))
    rises = scores > highest
    smaller = exp(-tl.abs(scores - highest))
    return tl.where(rises, scores, highest), tl.where(rises, smaller, 1.0), tl.where(rises, 1.0, smaller)


@triton.jit
def merge_slots(highest: Value, total: Value) -> tuple[Value, Value, Value]:
    """Join the slots' softmaxes into one: its maximum, its total, and the factor for each slot's sums."""
    overall = tl.max(highest, 0, keep_dims=True)
    decay = exp(highest - overall)
    return overall, slot_sums(total * decay), decay


@triton.jit
def dropped(
    weights: Value, seed: Pointer, threshold: Value, gain: Value, row: Value, head: Value, position: Value
) -> Value:
    """`weights` after dropout, as `gist_kernels.dropout` defines it; unchanged without a seed."""
    if seed is not None:
        stream = mix(mix(row.to(tl.int32) ^ tl.load(seed)).to(tl.int32) + head).to(tl.int32)
        bits = mix(stream ^ (position.to(tl.int64) * _STEP + tl.load(seed + 1)).to(tl.int32))
        weights = tl.where((bits >> 8).to(tl.int32) >= threshold, weights * gain, 0.0)
    return weights
