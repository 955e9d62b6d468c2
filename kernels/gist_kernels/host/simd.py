"""The vector operations that kernels are written in. Lane counts must be compile-time constants."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from gist_kernels.host.lanes import INT32, Buffer, Lanes, call, macro
from gist_kernels.sizes import next_power_of_two


def _masked(name: str, array: Buffer, offset: Any, vector: Lanes, used: Any) -> Any:
    """A masked load or store of the first `used` lanes."""
    pointer = array.builder.bitcast(array.address(offset, used, vector.count), vector.value.type.as_pointer())
    mask = (vector.constant(list(range(next_power_of_two(vector.count))), types.int32) < used).value
    alignment = INT32(array.dtype.bitwidth // 8)
    name = f"llvm.masked.{name}.{vector.suffix}.p0"
    if "load" in name:
        return call(array.builder, name, vector.value.type, [pointer, alignment, mask, vector.value])
    return call(array.builder, name, ir.VoidType(), [vector.value, pointer, alignment, mask])


@macro
def load_first(array: Buffer, offset: Any, count: int, used: Any) -> Lanes:
    """`count` lanes, of which those from `used` on are zero and touch no memory."""
    zeros = array.zero.splat(count)
    return zeros.holding(_masked("load", array, offset, zeros, used))


@macro
def load(array: Buffer, offset: Any, count: int) -> Lanes:
    whole = array.zero.splat(next_power_of_two(count))
    if count != whole.count:
        return load_first(array, offset, count, count)
    pointer = array.builder.bitcast(array.address(offset, count), whole.value.type.as_pointer())
    return whole.holding(array.builder.load(pointer, align=array.dtype.bitwidth // 8))


@macro
def entry(array: Buffer, at: Lanes) -> Lanes:
    """array[at], without Numba's check for a negative index."""
    return load(array, at, 1).lane(0)


@macro
def store_first(array: Buffer, offset: Any, values: Lanes, used: Any) -> None:
    """Store the first `used` lanes, converted to the array's type."""
    _masked("store", array, offset, values.to(array.dtype), used)


@macro
def store(array: Buffer, offset: Any, values: Lanes) -> None:
    if values.count != next_power_of_two(values.count):
        store_first(array, offset, values, values.count)
        return
    converted = values.to(array.dtype).value
    pointer = array.builder.bitcast(array.address(offset, values.count), converted.type.as_pointer())
    array.builder.store(converted, pointer, align=array.dtype.bitwidth // 8)


@macro
def add_to(array: Buffer, offset: Any, values: Lanes) -> None:
    store(array, offset, load(array, offset, values.count) + values)


@macro
def prefetch(array: Buffer, offset: Any, count: int) -> None:
    for step in range(0, count, 512 // array.dtype.bitwidth):
        pointer = array.builder.bitcast(array.address(offset + step, 0), ir.IntType(8).as_pointer())
        call(array.builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, INT32(0), INT32(3), INT32(1)])


@macro
def filled(array: Buffer, value: Any, count: int) -> Lanes:
    """`count` copies of `value`, in the array's type."""
    return array.zero.splat(count).like(value)


@macro
def counting(array: Buffer, start: Any, step: Any, count: int) -> Lanes:
    """start, start + step, ... as uint32. `array` is any array, and only says where to emit."""
    return array.zero.constant(list(range(count)), types.uint32) * step + start


def joined(parts: list[Lanes]) -> Lanes:
    """A power-of-two number of equally long vectors, end to end."""
    while len(parts) > 1:
        parts = [low.pick(range(2 * low.count), high) for low, high in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def columns_of(rows: list[Lanes]) -> list[Lanes]:
    """A vector for each lane of `rows`.

    With as many rows as 128 bits have lanes, no shuffle crosses 128 bits, as transposing one long vector would.
    """
    run, half, count = len(rows), len(rows) // 2, rows[0].count
    low = [lane // run * run + lane % run // 2 + lane % 2 * count for lane in range(count)]
    for _ in range(half.bit_length()):
        rows = [rows[at].pick([lane + up for lane in low], rows[at + half]) for at in range(half) for up in (0, half)]
    return [row.pick(range(start, start + run)) for start in range(0, count, run) for row in rows]


@macro
def broadcasts(array: Buffer, offset: Any, step: Any, vectors: int, lanes: int) -> Lanes:
    """`vectors` vectors of `lanes` lanes, filled with the values at offset, offset + step, ..."""
    return joined([load(array, offset + vector * step, 1).pick([0] * lanes) for vector in range(vectors)])


@macro
def tile(values: Lanes, times: int) -> Lanes:
    """abc → abcabc"""
    return values.pick(list(range(values.count)) * times)


@macro
def repeat(values: Lanes, times: int) -> Lanes:
    """abc → aabbcc"""
    return values.pick(lane // times for lane in range(values.count * times))


@macro
def where(condition: Lanes, chosen: Any, otherwise: Any) -> Lanes:
    model = next(value for value in (chosen, otherwise) if getattr(value, "count", None) == condition.count)
    values = (model.like(chosen).value, model.like(otherwise).value)
    return model.holding(model.builder.select(condition.value, *values))


@macro
def maximum(first: Lanes, second: Any) -> Lanes:
    """A NaN in `second` is passed on."""
    return where(first > second, first, second)


@macro
def minimum(first: Lanes, second: Any) -> Lanes:
    return where(first < second, first, second)


@macro
def popcount(values: Lanes) -> Lanes:
    return values.intrinsic("llvm.ctpop")


@macro
def mask_bits(mask: Lanes) -> Lanes:
    """An int64 with a bit for each lane. The mask must have a power-of-two number of lanes, up to 64."""
    bits = mask.builder.bitcast(mask.value, ir.IntType(mask.count))
    return Lanes(mask.builder, mask.builder.zext(bits, ir.IntType(64)), types.int64)


@macro
def count_true(mask: Lanes) -> Lanes:
    width = min(next_power_of_two(mask.count), 64)  # lanes picked past the end are false
    first, *rest = (popcount(mask_bits(mask.pick(range(at, at + width)))) for at in range(0, mask.count, width))
    return sum(rest, first)


def _fold(values: Lanes, count: int, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    while values.count > count:
        half = values.count // 2
        values = combine(values.pick(range(half)), values.pick(range(half, values.count)))
    return values


@macro
def fold_sum(values: Lanes, count: int) -> Lanes:
    """The sum of a power-of-two number of consecutive vectors of `count` lanes."""
    return _fold(values, count, lambda first, second: first + second)


@macro
def fold_max(values: Lanes, count: int) -> Lanes:
    return _fold(values, count, maximum)


@macro
def total(values: Lanes) -> Lanes:
    return fold_sum(values, 1).lane(0)


@macro
def run_sums(values: Lanes, runs: int) -> Lanes:
    """The sum of each of `runs` equal runs of neighbouring lanes."""
    length = values.count // runs
    wide = next_power_of_two(length)
    places = [divmod(lane, wide) for lane in range(next_power_of_two(runs) * wide)]
    values = values.pick(r * length + i if r < runs and i < length else values.count for r, i in places)
    while wide > 1:
        # Adding each run's halves moves whole blocks of lanes, which is cheaper than pairing neighbours.
        half = wide // 2
        lower = [lane // half * wide + lane % half for lane in range(values.count // 2)]
        values, wide = values.pick(lower) + values.pick(lane + half for lane in lower), half
    return values.pick(range(runs))


@macro
def exp(values: Lanes) -> Lanes:
    """e^x to an ulp or two, for x up to 80; exactly 0 below -80, which keeps slow subnormals out."""
    single = values.dtype == types.float32
    mantissa, integer, degree = (23, types.int32, 6) if single else (52, types.int64, 13)
    # Adding this constant rounds to an integer, and leaves the integer in the low bits.
    rounder = 1.5 * 2.0**mantissa + (127 if single else 1023)
    shifted = values * (1 / math.log(2)) + rounder
    power = shifted - rounder
    rest = values - power * 0.693359375 + power * 2.1219444005469058277e-4
    series = values.like(1 / math.factorial(degree))
    for term in reversed(range(degree)):
        series = series * rest + 1 / math.factorial(term)
    return where(values < -80.0, 0.0, series * (shifted.view(integer) << mantissa).view(values.dtype))


@macro
def mix(values: Lanes) -> Lanes:
    """MurmurHash3's finaliser, a permutation of the 32-bit integers."""
    bits = values.to(types.uint32)
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)
