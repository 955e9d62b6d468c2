"""Vectors that hold the same piece of several rows.

`copies` is (the step between the rows, how many of them exist). Spare slots repeat the last real row.
"""

from typing import Any

from gist_kernels.host.attention import read, write
from gist_kernels.host.lanes import Buffer, Lanes, macro
from gist_kernels.host.simd import joined, minimum, prefetch


def _offsets(row: Lanes, stride: Any, at: Any, copies: tuple, slots: int) -> list[Lanes]:
    step, real = copies
    first = row * stride + at
    return [first + minimum(real - 1, slot) * step * stride if slot else first for slot in range(slots)]


def _parts(values: Lanes, slots: int) -> list[Lanes]:
    lanes = values.count // slots
    return [values.pick(range(slot * lanes, (slot + 1) * lanes)) for slot in range(slots)]


@macro
def read_slots(array: Buffer, row: Lanes, stride: Any, at: Any, copies: tuple, slots: int, lanes: int) -> Lanes:
    return joined([read(array, offset, lanes) for offset in _offsets(row, stride, at, copies, slots)])


@macro
def prefetch_slots(array: Buffer, row: Lanes, stride: Any, at: Any, copies: tuple, slots: int, lanes: int) -> None:
    for offset in _offsets(row, stride, at, copies, slots):
        prefetch(array, offset, lanes)


@macro
def write_slots(array: Buffer, row: Lanes, stride: Any, at: Any, copies: tuple, slots: int, values: Lanes) -> None:
    """Spare slots go first, so that the real one overwrites them."""
    for offset, part in reversed(
        list(zip(_offsets(row, stride, at, copies, slots), _parts(values, slots), strict=True))
    ):
        write(array, offset, part)


@macro
def add_to_slots(array: Buffer, row: Lanes, stride: Any, at: Any, copies: tuple, slots: int, values: Lanes) -> None:
    before = read_slots(array, row, stride, at, copies, slots, values.count // slots)
    write_slots(array, row, stride, at, copies, slots, before + values)


@macro
def slot_sums(values: Lanes, slots: int) -> Lanes:
    first, *rest = _parts(values, slots)
    return sum(rest, first)
