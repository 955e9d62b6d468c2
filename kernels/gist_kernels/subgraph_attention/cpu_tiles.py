"""One head of one group of rows, copied into cache as blocks of 16 rows by 8 dimensions.

A tile of scores is a few vectors of 16 lanes. One operand supplies the lanes, from blocks turned to
[dimension, row]; the other supplies one broadcast value for each vector, from blocks as they are.
"""

import numba

from gist_kernels.host.attention import read_first, write_first
from gist_kernels.host.buffers import Array
from gist_kernels.host.jit import HAS_AVX512
from gist_kernels.host.lanes import Lanes, macro
from gist_kernels.host.simd import load, store

LANES, DIMS = 16, 8
VECTORS = 8 if HAS_AVX512 else 4
BLOCK = LANES * DIMS
TILE = LANES * VECTORS


@macro
def transposed(values: Lanes, rows: int) -> Lanes:
    """[rows, columns] → [columns, rows], by interleaving halves: each round is one shuffle a register."""
    half = values.count // 2
    for _ in range(rows.bit_length() - 1):
        values = values.pick(lane // 2 + lane % 2 * half for lane in range(values.count))
    return values


@numba.extending.register_jitable(forceinline=True)
def padded_width(width: int) -> int:
    return (width + DIMS - 1) // DIMS * DIMS


@numba.njit(forceinline=True)
def place(row: int, dim: int, wide: int) -> int:
    """Where a value lies in blocks that are not turned; `wide` is the padded width."""
    return (row >> 4) * LANES * wide + (dim >> 3) * BLOCK + (row & 15) * DIMS + (dim & 7)


@numba.njit(forceinline=True)
def gather(array: Array, first: int, step: int, rows: int, width: int, factor: float, blocks: Array) -> None:
    """Copy `factor` times the rows at first, first + step, ... and pad them with zeros."""
    wide = padded_width(width)
    for dim in range(0, width, DIMS):
        for row in range((rows + LANES - 1) // LANES * LANES):
            values = read_first(array, first + min(row, rows - 1) * step + dim, DIMS, width - dim if row < rows else 0)
            store(blocks, place(row, dim, wide), values * factor)


@numba.njit(forceinline=True)
def scatter(blocks: Array, rows: int, width: int, array: Array, first: int, step: int) -> None:
    wide = padded_width(width)
    for dim in range(0, width, DIMS):
        for row in range(rows):
            write_first(array, first + row * step + dim, load(blocks, place(row, dim, wide), DIMS), width - dim)
