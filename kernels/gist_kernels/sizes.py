"""Integer helpers for tiles and ragged arrays."""

import numpy as np


def offsets(lengths: np.ndarray) -> np.ndarray:
    """[n + 1] running totals of `lengths` [n], from zero."""
    ptr = np.zeros(len(lengths) + 1, lengths.dtype)
    lengths.cumsum(out=ptr[1:])
    return ptr


def next_power_of_two(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


def ceil_div(value: int, divisor: int) -> int:
    return (value + divisor - 1) // divisor
