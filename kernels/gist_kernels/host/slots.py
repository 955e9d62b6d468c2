"""Vectors that hold the same piece of several rows, whose numbers are `rows[first : first + slots]`."""

from typing import Any

from gist_kernels.host.attention import read
from gist_kernels.host.lanes import Buffer, Lanes, macro
from gist_kernels.host.simd import entry, joined, prefetch


@macro
def read_slots(array: Buffer, rows: Buffer, first: Lanes, slots: int, stride: Any, at: Any, lanes: int) -> Lanes:
    return joined([read(array, entry(rows, first + slot) * stride + at, lanes) for slot in range(slots)])


@macro
def prefetch_slots(array: Buffer, rows: Buffer, first: Lanes, slots: int, stride: Any, lanes: int) -> None:
    for slot in range(slots):
        prefetch(array, entry(rows, first + slot) * stride, lanes)
