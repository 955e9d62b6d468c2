"""The layer in one pass over the rows for each direction.

A block of rows is normalised into cache and multiplied there. Inputs and outputs come as equally wide parts, so
that nothing is concatenated. In cache, each part is padded with zeros to whole vectors.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from gist_kernels.host import threads
from gist_kernels.host.buffers import CACHE_LINE_LANES, Array, empty, flat, scratch, unwritten
from gist_kernels.host.jit import HAS_AVX512, Kernel, kernel
from gist_kernels.host.lanes import Buffer, Lanes, macro
from gist_kernels.host.simd import (
    add_to,
    broadcasts,
    filled,
    load,
    load_first,
    maximum,
    prefetch,
    store,
    store_first,
    tile,
    where,
)
from gist_kernels.host.tasks import claimed
from gist_kernels.sizes import ceil_div

# A tile of the product fills half of the vector registers.
_ROWS, _COLUMNS = (8, 32) if HAS_AVX512 else (4, 16)
_TILE, _BLOCK, _TASKS_PER_THREAD = _ROWS * _COLUMNS, 64, 4
_NONE = np.empty(0, np.float32)


@numba.njit(forceinline=True)
def _product(left: Array, start: int, row_step: int, step: int, right: Array, at: int, stride: int, depth: int) -> Any:
    """A tile of left @ right, where left[row, i] is at start + row * row_step + i * step."""
    total = filled(left, 0.0, _TILE)
    for i in range(depth):
        total += broadcasts(left, start + i * step, row_step, _ROWS, _COLUMNS) * tile(
            load(right, at + i * stride, _COLUMNS), _ROWS
        )
    return total


@numba.njit(forceinline=True)
def _used(width: int, column: int) -> int:
    """The real lanes of a part's vector. A constant where it can be, which spares the mask."""
    return _COLUMNS if width % _COLUMNS == 0 else width - column


@macro
def _centred(values: Lanes, table: Buffer, at: Lanes) -> Lanes:
    return values - load(table, at, _COLUMNS)


@macro
def _affine(values: Lanes, table: Buffer, at: Lanes, size: int) -> Lanes:
    """`table` is three rows of `size`: a centre, a scale and a shift."""
    return _centred(values, table, at) * load(table, size + at, _COLUMNS) + load(table, 2 * size + at, _COLUMNS)


@numba.extending.register_jitable(forceinline=True)
def _padded_width(width: int) -> int:
    return (width + _COLUMNS - 1) // _COLUMNS * _COLUMNS


@numba.extending.register_jitable(forceinline=True)
def _pitch(size: int) -> int:
    """The distance between a block's rows: an odd number of cache lines, so that a column uses all the cache's sets."""
    return size | CACHE_LINE_LANES


@numba.njit(forceinline=True)
def _activate(x: tuple, width: int, first: int, rows: int, normed: bool, norm: Array, block: Array) -> None:
    step = _padded_width(width)
    for part, source in enumerate(x):
        for row in range(rows):
            for column in range(0, width, _COLUMNS):
                at, size = part * step + column, len(x) * step
                values = load_first(source, (first + row) * width + column, _COLUMNS, _used(width, column))
                if normed:
                    values = maximum(filled(norm, 0.0, _COLUMNS), _affine(values, norm, at, size))
                store(block, row * _pitch(size) + at, values)


@cache
def _kernels(ins: int, in_width: int, outs: int, out_width: int, normed: bool, measured: bool) -> tuple[Kernel, Kernel]:
    variant = (_TILE, ins, in_width, outs, out_width, normed, measured)
    in_step, out_step = _padded_width(in_width), _padded_width(out_width)
    in_size, out_size = ins * in_step, outs * out_step
    in_pitch, out_pitch = _pitch(in_size), _pitch(out_size)

    @kernel(*variant)
    def multiply(
        queue: Array, cuts: Array, x: tuple, norm: Array, turned: Array, bias: Array, z: tuple, moments: Array
    ) -> None:
        block, result = scratch(_BLOCK * in_pitch, np.float32), scratch(_TILE, np.float32)
        for task in claimed(queue):
            for first in range(cuts[task], cuts[task + 1], _BLOCK):
                rows = min(_BLOCK, cuts[task + 1] - first)
                _activate(x, in_width, first, rows, normed, norm, block)
                for at in range(0, out_size, _COLUMNS):
                    target, column = z[at // out_step], at % out_step
                    total = squares = filled(moments, 0.0, _COLUMNS)
                    for top in range(0, rows, _ROWS):
                        product = _product(block, top * in_pitch, in_pitch, 1, turned, at * in_size, _COLUMNS, in_size)
                        store(result, 0, product)
                        for row in range(top, min(top + _ROWS, rows)):
                            values = load(result, (row - top) * _COLUMNS, _COLUMNS) + load(bias, at, _COLUMNS)
                            place = (first + row) * out_width + column
                            store_first(target, place, values, _used(out_width, column))
                            prefetch(target, place + _BLOCK * out_width, _COLUMNS)
                            if at < in_size:
                                ahead = (first + _BLOCK + row) * in_width + at % in_step
                                prefetch(x[at // in_step], ahead, _COLUMNS)
                            if measured:
                                double = filled(moments, 0.0, _COLUMNS) + values
                                total, squares = total + double, squares + double * double
                    if measured:
                        add_to(moments, 2 * task * out_size + at, total)
                        add_to(moments, (2 * task + 1) * out_size + at, squares)

    @kernel(*variant)
    def differentiate(
        queue: Array,
        cuts: Array,
        x: tuple,
        norm: Array,
        weight: Array,
        z: tuple,
        grads: tuple,
        through_moments: Array,
        d_x: tuple,
        learns: bool,
        passes_on: bool,
        d_weight: Array,
        d_bias: Array,
        d_norm: Array,
    ) -> None:
        block, d_z = scratch(_BLOCK * in_pitch, np.float32), scratch(_BLOCK * out_pitch, np.float32)
        result = scratch(_TILE, np.float32)
        for task in claimed(queue):
            for first in range(cuts[task], cuts[task + 1], _BLOCK):
                rows = min(_BLOCK, cuts[task + 1] - first)
                _activate(x, in_width, first, rows, normed, norm, block)
                for at in range(0, out_size, _COLUMNS):
                    grad, saved, column = grads[at // out_step], z[at // out_step], at % out_step
                    total = filled(block, 0.0, _COLUMNS)
                    for row in range(rows):
                        place = (first + row) * out_width + column
                        values = load_first(grad, place, _COLUMNS, _used(out_width, column))
                        if measured:
                            own = load_first(saved, place, _COLUMNS, _used(out_width, column))
                            values += _affine(own, through_moments, at, out_size)
                        store(d_z, row * out_pitch + at, values)
                        total += values
                    add_to(d_bias, task * out_size + at, total)
                for at in range(0, in_size, _COLUMNS):
                    source, target, column = x[at // in_step], d_x[at // in_step], at % in_step
                    for top in range(0, out_size if learns else 0, _ROWS):
                        place = ((task * in_size + at) * out_size) + top * _COLUMNS
                        add_to(d_weight, place, _product(d_z, top, 1, out_pitch, block, at, in_pitch, rows))
                    d_scale = d_shift = filled(block, 0.0, _COLUMNS)
                    for top in range(0, rows if passes_on else 0, _ROWS):
                        product = _product(
                            d_z, top * out_pitch, out_pitch, 1, weight, at * out_size, _COLUMNS, out_size
                        )
                        store(result, 0, product)
                        for row in range(top, min(top + _ROWS, rows)):
                            values = load(result, (row - top) * _COLUMNS, _COLUMNS)
                            place = (first + row) * in_width + column
                            if normed:
                                values = where(load(block, row * in_pitch + at, _COLUMNS) > 0.0, values, 0.0)
                                own = load_first(source, place, _COLUMNS, _used(in_width, column))
                                d_scale, d_shift = d_scale + values * _centred(own, norm, at), d_shift + values
                                values *= load(norm, in_size + at, _COLUMNS)
                            store_first(target, place, values, _used(in_width, column))
                            prefetch(target, place + _BLOCK * in_width, _COLUMNS)
                            prefetch(source, place + _BLOCK * in_width, _COLUMNS)
                            for soon in range(at, out_size, in_size):
                                ahead = (first + _BLOCK + row) * out_width + soon % out_step
                                prefetch(grads[soon // out_step], ahead, _COLUMNS)
                                if measured:
                                    prefetch(z[soon // out_step], ahead, _COLUMNS)
                    if normed:
                        add_to(d_norm, 2 * task * in_size + at, d_scale)
                        add_to(d_norm, (2 * task + 1) * in_size + at, d_shift)

    return multiply, differentiate


def _padded(values: Array, parts: int) -> Array:
    """[..., parts · width], with each part padded to whole vectors."""
    rows, width = values.shape[:-1], values.shape[-1] // parts
    if width % _COLUMNS == 0:
        return values
    padded = np.zeros((*rows, parts, _padded_width(width)), values.dtype)
    padded[..., :width] = values.reshape(*rows, parts, width)
    return padded.reshape(*rows, -1)


def _panels(matrix: Array) -> Array:
    """[rows, columns] as strips one vector wide, each contiguous, from the start of a cache line."""
    strips = matrix.reshape(len(matrix), -1, _COLUMNS).swapaxes(0, 1)
    panels = unwritten(matrix.size, np.float32)
    panels.reshape(strips.shape)[:] = strips
    return panels


def _trimmed(values: Array, parts: int, width: int) -> Array:
    rows = values.shape[:-1]
    return values if width % _COLUMNS == 0 else values.reshape(*rows, parts, -1)[..., :width].reshape(*rows, -1)


def _arrays(parts: Sequence[Tensor]) -> tuple[Array, ...]:
    return tuple(flat(part.contiguous()) for part in parts)


def _run(stage: int, x: Sequence[Tensor], norm: Tensor | None, outs: int, size: int, measured: bool) -> Any:
    """The number of tasks, and a function that runs them."""
    (rows, in_width), cost = x[0].shape, (1 + stage) * x[0].numel() * len(x) * size / 35
    tasks = min(_TASKS_PER_THREAD * threads.count_for(cost), ceil_div(rows, _BLOCK))
    own = _kernels(len(x), in_width, outs, size // outs, norm is not None, measured)[stage]
    table = _NONE if norm is None else _padded(norm.numpy(), len(x)).ravel()
    inputs = np.arange(tasks + 1) * rows // tasks, _arrays(x), table
    return tasks, lambda *arguments: threads.run(own, tasks, cost, *inputs, *arguments)


def forward(
    x: Sequence[Tensor], norm: Tensor | None, weight: Tensor, bias: Tensor, outs: int, measured: bool
) -> tuple[list[Tensor], Tensor]:
    """`outs` parts of z = relu((x - norm[0]) * norm[1] + norm[2]) @ weight.T + bias, and its mean and variance [2, N].

    The parts of x are [R, K / parts] in float32, with R > 0; `norm` is [3, K], or None to use x as it is; `weight` is
    [N, K]. The moments are zero unless `measured`. Autograd must be off.
    """
    rows, size = x[0].shape[0], weight.shape[0]
    tasks, run = _run(0, x, norm, outs, size, measured)
    turned = _padded(_padded(weight.numpy(), len(x)).T, outs)
    z = [empty((rows, size // outs), torch.float32) for _ in range(outs)]
    sums, moments = np.zeros((tasks * measured, 2, turned.shape[1])), np.zeros((2, size), np.float32)
    run(_panels(turned), _padded(bias.numpy(), outs).ravel(), _arrays(z), sums.ravel())
    if measured:
        with np.errstate(all="ignore"):
            mean, square = _trimmed(sums.sum(0), outs, size // outs) / rows
            moments[:] = mean, np.maximum(square - mean * mean, 0)
    return z, torch.from_numpy(moments)


@np.errstate(all="ignore")
def backward(
    x: Sequence[Tensor],
    norm: Tensor | None,
    weight: Tensor,
    learns: bool,
    passes_on: bool,
    grads: Sequence[Tensor],
    measured: tuple[Sequence[Tensor], Tensor, Tensor] | None,
) -> tuple[Sequence[Tensor | None], Tensor | None, Tensor, Tensor]:
    """The gradients of x and norm if the layer `passes_on`, of the weight if it `learns`, and of the bias.

    `measured` is z, its moments and their gradient, if forward measured them.
    """
    (rows, in_width), ins, outs, width = x[0].shape, len(x), len(grads), grads[0].shape[1]
    tasks, run = _run(1, x, norm, outs, weight.shape[0], measured is not None)
    z = incoming = _arrays(grads)
    through_moments = _NONE
    if measured is not None:
        mean, (d_mean, d_variance) = measured[1].numpy()[0], measured[2].numpy() / rows
        z, through_moments = _arrays(measured[0]), _padded(np.array([mean, 2 * d_variance, d_mean]), outs).ravel()
    whole = _padded(_padded(weight.numpy().T, outs).T, ins)
    d_x = [empty((rows * passes_on, in_width), torch.float32) for _ in x]
    out_size, in_size = whole.shape
    # The weight's parts are large enough for torch's threads to help.
    panels = weight.new_zeros((tasks, in_size // _COLUMNS, out_size, _COLUMNS))
    biases, norms = np.zeros((tasks, out_size), np.float32), np.zeros((tasks, 2, in_size), np.float32)
    sums = flat(panels), biases.ravel(), norms.ravel()
    run(_panels(whole), z, incoming, through_moments, _arrays(d_x), learns, passes_on, *sums)
    d_weight = panels.sum(0).numpy().swapaxes(0, 1).reshape(out_size, in_size)
    d_weight = _trimmed(_trimmed(d_weight, ins, in_width).T, outs, width).T
    d_bias, d_norm = _trimmed(biases.sum(0), outs, width), None
    if norm is not None and passes_on:
        d_scale, d_shift = _trimmed(norms.sum(0), ins, in_width)
        d_norm = torch.from_numpy(np.array([-d_shift * norm.numpy()[1], d_scale, d_shift]))
    return d_x if passes_on else [None] * ins, d_norm, torch.from_numpy(d_weight), torch.from_numpy(d_bias)
