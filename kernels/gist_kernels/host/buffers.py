"""CPU memory for kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from numpy.typing import NDArray

Array = NDArray[Any]

CACHE_LINE_LANES = 16  # of float32
# From this size NumPy asks for huge pages, which makes first writes several times faster than torch's.
_HUGE_PAGE_BYTES = 4 << 20


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device | str = "cpu") -> torch.Tensor:
    """Like `torch.empty`."""
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE_PAGE_BYTES or torch.device(device).type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    memory = np.empty(size + 64, dtype=np.uint8)
    start = -memory.ctypes.data % 64
    return torch.from_numpy(memory[start : start + size].view(f"i{dtype.itemsize}").reshape(shape)).view(dtype)


def flat(tensor: torch.Tensor) -> Array:
    """A contiguous tensor's memory."""
    return tensor.numpy().reshape(-1)


@register_jitable
def unwritten(count: int, dtype: Any) -> Array:
    """An array that starts on a cache line, for use inside a kernel."""
    memory = np.empty(count + 64, dtype)
    start = (-np.int64(memory.ctypes.data) & 63) // memory.itemsize
    return memory[start : start + count]


@register_jitable
def scratch(count: int, dtype: Any) -> Array:
    """The same, filled with zeros."""
    memory = unwritten(count, dtype)
    memory[:] = 0
    return memory
