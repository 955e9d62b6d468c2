"""What the Numba attention kernels share: rows in any float type, softmax and dropout."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numba import types
from torch import Tensor

from gist_kernels.dropout import STEP, threshold_and_gain
from gist_kernels.host.buffers import Array
from gist_kernels.host.lanes import Buffer, Lanes, macro
from gist_kernels.host.simd import load, load_first, mix, store, store_first, where
from gist_kernels.sizes import next_power_of_two

# Numba has no half types, so their bits travel as these.
_STORAGE = {torch.bfloat16: torch.int16, torch.float16: torch.uint16}
# Where a running maximum starts. It is finite so that a score of -inf gives a weight of 0, not NaN.
LOWEST = -3e38
_FEW_VALUES = 1 << 15


def memory(tensor: Tensor) -> Array:
    """The flat memory that a tensor spans."""
    if not tensor.is_contiguous():
        span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        tensor = tensor.as_strided((span,), (1,))
    if tensor.dtype in _STORAGE:
        tensor = tensor.view(_STORAGE[tensor.dtype])
    return tensor.numpy(force=True).ravel()


def cleared(tensor: Tensor) -> Array:
    """A contiguous tensor's memory, set to zero. NumPy starts sooner, and torch has threads."""
    array = memory(tensor)
    if len(array) < _FEW_VALUES:
        array.fill(0)
    else:
        tensor.zero_()
    return array


def add_parts(parts: Array, total: Array) -> None:
    """Sum the tasks' parts [tasks, C] into `total` [C]."""
    total[:] = parts[0] if len(parts) == 1 else parts.sum(0, np.float64)


def dropout_arguments(seed: Tensor | None, dropout_p: float) -> tuple[int, int, int, float]:
    if seed is None:
        return 0, 0, 0, 1.0
    first, second = seed.tolist()
    return first, second, *threshold_and_gain(dropout_p)


@cache
def heads_per_vector(heads: int, width: int, lanes: int) -> int:
    """The most heads that fit in `lanes` and divide `heads`, so that narrow heads fill the registers."""
    most = max(1, lanes // next_power_of_two(width))
    return max(count for count in range(1, min(heads, most) + 1) if heads % count == 0)


def _widened(stored: Lanes) -> Lanes:
    if stored.is_float:
        return stored
    if stored.dtype == types.int16:
        return (stored.to(types.uint32) << 16).view(types.float32)
    bits = stored.to(types.uint32)
    # Rebiasing by a product handles subnormals too; infinities and NaN get their exponent back.
    magnitude = ((bits & 0x7FFF) << 13).view(types.float32) * 2.0**112
    special = where(magnitude >= 65536.0, magnitude.view(types.uint32) | 0x7F800000, magnitude.view(types.uint32))
    return (special | ((bits & 0x8000) << 16)).view(types.float32)


def _narrowed(values: Lanes, dtype: Any) -> Lanes:
    """Rounded to nearest, ties to even."""
    if isinstance(dtype, types.Float):
        return values
    bits = values.view(types.uint32)
    size = bits & 0x7FFFFFFF
    if dtype == types.int16:
        return where(size > 0x7F800000, 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
    normal = (size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13
    subnormal = (size.view(types.float32) + 0.5).view(types.uint32) - (126 << 23)
    finite = where(size < (113 << 23), subnormal, where(size >= (143 << 23), 0x7C00, normal))
    return where(size > 0x7F800000, 0x7E00, finite) | ((bits >> 16) & 0x8000)


@macro
def read(array: Buffer, offset: Any, count: int) -> Lanes:
    """Floats in the accumulation type."""
    return _widened(load(array, offset, count))


@macro
def read_first(array: Buffer, offset: Any, count: int, used: Any) -> Lanes:
    return _widened(load_first(array, offset, count, used))


@macro
def write(array: Buffer, offset: Any, values: Lanes) -> None:
    store(array, offset, _narrowed(values, array.dtype))


@macro
def write_first(array: Buffer, offset: Any, values: Lanes, used: Any) -> None:
    store_first(array, offset, _narrowed(values, array.dtype), used)


@macro
def log_total(highest: Lanes, total: Lanes) -> Lanes:
    """highest + ln(total), for a total of at least 1. LLVM's own logarithm is a call for each lane."""
    single = total.dtype == types.float32
    integer, mantissa = (types.int32, 23) if single else (types.int64, 52)
    power = (total.view(integer) - total.like(0.5**0.5).view(integer)) >> mantissa
    rest = (total.view(integer) - (power << mantissa)).view(total.dtype)
    ratio = (rest - 1.0) / (rest + 1.0)
    series = total.like(0.0)
    for term in reversed(range(5 if single else 11)):
        series = series * (ratio * ratio) + 2 / (2 * term + 1)
    return highest + (power.to(total.dtype) * float(np.log(2)) + series * ratio) + total * 0.0


@macro
def dropped(weights: Lanes, dropout: tuple, row: Any, head: Any, position: Any) -> Lanes:
    """`weights` after dropout. Each of `row`, `head` and `position` is a scalar, or has a value for each lane."""
    first_seed, second_seed, threshold, gain = dropout
    stream = mix(mix(row ^ first_seed) + head)
    bits = mix(stream ^ (position * STEP + second_seed))
    return where((bits >> 8) >= threshold, weights * gain, 0.0)
