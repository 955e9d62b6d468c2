"""Bit tricks, and the columns of a feature row."""

import triton
import triton.language as tl

from gist_kernels.device.launch import Value


@triton.jit
def popcount(words: Value) -> Value:
    """Written out so that it interprets; it compiles to one instruction."""
    bits = words.to(tl.uint32)
    bits = bits - ((bits >> 1) & 0x55555555)
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return ((((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def mix(values: Value) -> Value:
    """MurmurHash3's finaliser, a permutation of the 32-bit integers."""
    bits = values.to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


@triton.jit
def cell_of(column: Value, K: tl.constexpr) -> tuple[Value, Value]:
    """`Columns.cells`, for a tensor of columns."""
    rest = column - K * K
    a = tl.where(rest < 0, column // K, tl.minimum(rest, K))
    return a, tl.where(rest < 0, column % K, tl.where(rest < K, K, tl.minimum(rest - K, K)))


@triton.jit
def column_of(a: Value, b: Value, K: tl.constexpr) -> Value:
    return tl.where(a == K, K * K + K + b, tl.where(b == K, K * K + a, a * K + b))
