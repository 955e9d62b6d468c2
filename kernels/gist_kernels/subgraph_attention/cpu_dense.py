"""Attention within dense groups on the CPU, one head of one group at a time, in register tiles.

GATv2's score is computed as att · k + Σ (1 - slope) att · max(q, -k), two instructions a dimension.
That leaves out slope · att · q, which is the same for all of a query's keys.
"""

from functools import cache

import numba
import numpy as np
import torch
from torch import Tensor

from gist_kernels.host import threads
from gist_kernels.host.attention import LOWEST, add_parts, dropout_arguments, dropped, log_total, memory
from gist_kernels.host.buffers import Array, empty, scratch
from gist_kernels.host.jit import Kernel, kernel
from gist_kernels.host.simd import (
    add_to,
    broadcasts,
    counting,
    exp,
    filled,
    fold_max,
    fold_sum,
    load,
    load_first,
    maximum,
    repeat,
    run_sums,
    store,
    tile,
    where,
)
from gist_kernels.host.tasks import claimed
from gist_kernels.sizes import ceil_div
from gist_kernels.subgraph_attention.cpu_tiles import (
    BLOCK,
    DIMS,
    LANES,
    TILE,
    VECTORS,
    gather,
    padded_width,
    place,
    scatter,
    transposed,
)
from gist_kernels.subgraph_attention.problem import Gradients, Problem

# Fixed, so that the sum of the tasks' parts of d_att does not depend on the number of threads.
_MAX_TASKS, _SOFTMAXES_PER_TASK = 256, 128
_PART_BLOCK = DIMS * VECTORS


@numba.njit(forceinline=True)
def _group(unit: int, unit_ptr: Array, row_ptr: Array, item_ptr: Array, across: bool, heads: int) -> tuple:
    """A unit's head, its first row, the step between its rows, and their number."""
    graph = np.searchsorted(unit_ptr, unit, side="right") - 1
    copy, head = divmod(unit - unit_ptr[graph], heads)
    length = item_ptr[graph + 1] - item_ptr[graph]
    if across:
        return head, row_ptr[graph] + copy, (row_ptr[graph + 1] - row_ptr[graph]) // length, length
    return head, row_ptr[graph] + copy * length, 1, length


@numba.njit(forceinline=True)
def _key_biases(keys: Array, length: int, att: Array, at: int, width: int, additive: bool, biases: Array) -> None:
    """att · k from the negated keys, and -inf for the padding, which so gets no weight."""
    for row in range(0, length, LANES):
        products = filled(keys, 0.0, BLOCK)
        for dim in range(0, width if additive else 0, DIMS):
            weights = tile(load_first(att, at + dim, DIMS, width - dim), LANES)
            products -= load(keys, place(row, dim, padded_width(width)), BLOCK) * weights
        store(biases, row, where(counting(att, row, 1, LANES) < length, run_sums(products, LANES), -np.inf))


@cache
def _kernels(dtype: torch.dtype, additive: bool, drops: bool) -> tuple[Kernel, Kernel]:
    @kernel(TILE, dtype, additive, drops)
    def attend(
        queue: Array,
        cuts: Array,
        unit_ptr: Array,
        row_ptr: Array,
        item_ptr: Array,
        across: bool,
        longest: int,
        q: Array,
        k: Array,
        v: Array,
        strides: tuple[int, int, int],
        att: Array,
        shape: tuple[int, int, int],
        factor: float,
        dropout: tuple,
        out: Array,
        log_totals: Array,
    ) -> None:
        """The lanes are queries, so no sum crosses lanes."""
        (heads, width, value_width), (q_stride, k_stride, v_stride) = shape, strides
        wide, value_wide = padded_width(width), padded_width(value_width)
        keys, values = scratch(longest * wide, att.dtype), scratch(longest * value_wide, att.dtype)
        queries, summed = scratch(LANES * wide, att.dtype), scratch(LANES * value_wide, att.dtype)
        biases, gains = scratch(longest + LANES, att.dtype), (att * (1 - factor)).astype(att.dtype)
        for task in claimed(queue):
            for unit in range(cuts[task], cuts[task + 1]):
                head, first, step, length = _group(unit, unit_ptr, row_ptr, item_ptr, across, heads)
                at, value_at = head * width, head * value_width
                gather(k, first * k_stride + at, step * k_stride, length, width, -1.0 if additive else 1.0, keys)
                gather(v, first * v_stride + value_at, step * v_stride, length, value_width, 1.0, values)
                _key_biases(keys, length, att, at, width, additive, biases)
                for i in range(0, length, LANES):
                    row, rows = first + i * step, min(LANES, length - i)
                    gather(q, row * q_stride + at, step * q_stride, rows, width, 1.0 if additive else factor, queries)
                    for block in range(0, LANES * wide, BLOCK):
                        store(queries, block, transposed(load(queries, block, BLOCK), LANES))
                    for block in range(0, LANES * value_wide, BLOCK):
                        store(summed, block, filled(att, 0.0, BLOCK))
                    highest, total = filled(att, LOWEST, LANES), filled(att, 0.0, LANES)
                    for j in range(0, length, VECTORS):
                        scores = broadcasts(biases, j, 1, VECTORS, LANES)
                        for dim in range(width):
                            key = broadcasts(keys, place(j, dim, wide), DIMS, VECTORS, LANES)
                            query = tile(load(queries, dim * LANES, LANES), VECTORS)
                            scores += maximum(key, query) * gains[np.uint64(at + dim)] if additive else key * query
                        before, highest = highest, maximum(fold_max(scores, LANES), highest)
                        decay, weights = exp(before - highest), exp(scores - tile(highest, VECTORS))
                        total = total * decay + fold_sum(weights, LANES)
                        if drops:
                            row_lanes = tile(counting(att, row, step, LANES), VECTORS)
                            weights = dropped(
                                weights, dropout, row_lanes, head, repeat(counting(att, j, 1, VECTORS), LANES)
                            )
                        for dim in range(value_width):
                            added = fold_sum(
                                weights * broadcasts(values, place(j, dim, value_wide), DIMS, VECTORS, LANES), LANES
                            )
                            store(summed, dim * LANES, load(summed, dim * LANES, LANES) * decay + added)
                    for block in range(0, LANES * value_wide, BLOCK):
                        store(summed, block, transposed(load(summed, block, BLOCK) * tile(1.0 / total, DIMS), DIMS))
                    scatter(
                        summed, rows, value_width, out, row * heads * value_width + value_at, step * heads * value_width
                    )
                    store(biases, longest, log_total(highest, total))
                    for lane in range(rows):
                        log_totals[(row + lane * step) * heads + head] = biases[longest + lane]

    @kernel(TILE, dtype, additive, drops)
    def differentiate(
        queue: Array,
        cuts: Array,
        unit_ptr: Array,
        row_ptr: Array,
        item_ptr: Array,
        across: bool,
        longest: int,
        q: Array,
        k: Array,
        v: Array,
        strides: tuple[int, int, int],
        att: Array,
        shape: tuple[int, int, int],
        factor: float,
        dropout: tuple,
        grad: Array,
        grad_stride: int,
        out: Array,
        log_totals: Array,
        d_q: Array,
        d_k: Array,
        d_v: Array,
        d_att: Array,
    ) -> None:
        """The lanes are keys; only dq crosses them, once for each query. Sums for GATv2 leave out att until the end."""
        (heads, width, value_width), (q_stride, k_stride, v_stride) = shape, strides
        wide, value_wide = padded_width(width), padded_width(value_width)
        keys, values = scratch(longest * wide, att.dtype), scratch(longest * value_wide, att.dtype)
        key_sums, value_sums = scratch(longest * wide, att.dtype), scratch(longest * value_wide, att.dtype)
        queries, query_sums = scratch(LANES * wide, att.dtype), scratch(TILE * wide, att.dtype)
        incoming, results = scratch(LANES * value_wide, att.dtype), scratch(LANES * value_wide, att.dtype)
        biases, gains = scratch(longest, att.dtype), (att * (1 - factor)).astype(att.dtype)
        means, logs, att_sums = scratch(LANES, att.dtype), scratch(LANES, att.dtype), scratch(wide, att.dtype)
        for task in claimed(queue):
            for unit in range(cuts[task], cuts[task + 1]):
                head, first, step, length = _group(unit, unit_ptr, row_ptr, item_ptr, across, heads)
                at, value_at, padded = head * width, head * value_width, (length + LANES - 1) // LANES * LANES
                gather(k, first * k_stride + at, step * k_stride, length, width, -1.0 if additive else 1.0, keys)
                gather(v, first * v_stride + value_at, step * v_stride, length, value_width, 1.0, values)
                _key_biases(keys, length, att, at, width, additive, biases)
                for block in range(0, padded * wide, BLOCK):
                    store(keys, block, transposed(load(keys, block, BLOCK), LANES))
                for block in range(0, padded * value_wide, BLOCK):
                    store(values, block, transposed(load(values, block, BLOCK), LANES))
                for start in range(0, length, LANES):
                    row, rows = first + start * step, min(LANES, length - start)
                    gather(q, row * q_stride + at, step * q_stride, rows, width, 1.0 if additive else factor, queries)
                    gather(grad, row * grad_stride + value_at, step * grad_stride, rows, value_width, 1.0, incoming)
                    gather(
                        out,
                        row * heads * value_width + value_at,
                        step * heads * value_width,
                        rows,
                        value_width,
                        1.0,
                        results,
                    )
                    products = filled(att, 0.0, BLOCK)
                    for block in range(0, LANES * value_wide, BLOCK):
                        products += load(incoming, block, BLOCK) * load(results, block, BLOCK)
                    store(means, 0, run_sums(products, LANES))
                    for lane in range(LANES):
                        logs[lane] = log_totals[(row + lane * step) * heads + head] if lane < rows else np.inf
                    for i in range(0, rows, VECTORS):
                        for j in range(0, length, LANES):
                            scores = tile(load(biases, j, LANES), VECTORS)
                            for dim in range(width):
                                key = tile(load(keys, j * wide + dim * LANES, LANES), VECTORS)
                                query = broadcasts(queries, place(i, dim, wide), DIMS, VECTORS, LANES)
                                scores += maximum(key, query) * gains[np.uint64(at + dim)] if additive else key * query
                            kept = weights = exp(scores - broadcasts(logs, i, 1, VECTORS, LANES))
                            if drops:
                                row_lanes = repeat(counting(att, row + i * step, step, VECTORS), LANES)
                                kept = dropped(
                                    weights, dropout, row_lanes, head, tile(counting(att, j, 1, LANES), VECTORS)
                                )
                            d_weights = filled(att, 0.0, TILE)
                            for dim in range(value_width):
                                upstream = broadcasts(incoming, place(i, dim, value_wide), DIMS, VECTORS, LANES)
                                d_weights += upstream * tile(load(values, j * value_wide + dim * LANES, LANES), VECTORS)
                                add_to(value_sums, j * value_wide + dim * LANES, fold_sum(kept * upstream, LANES))
                            d_scores = kept * d_weights - weights * broadcasts(means, i, 1, VECTORS, LANES)
                            for dim in range(width):
                                key = tile(load(keys, j * wide + dim * LANES, LANES), VECTORS)
                                query = broadcasts(queries, place(i, dim, wide), DIMS, VECTORS, LANES)
                                if additive:
                                    d_key = d_query = where(query > key, d_scores, d_scores * factor)
                                else:
                                    d_key, d_query = d_scores * query, d_scores * key
                                add_to(key_sums, j * wide + dim * LANES, fold_sum(d_key, LANES))
                                add_to(query_sums, dim * TILE, d_query)
                        for dim in range(0, width, DIMS):
                            for lane in range(DIMS):
                                sums = run_sums(load(query_sums, (dim + lane) * TILE, TILE), VECTORS)
                                store(query_sums, (dim + lane) * TILE, filled(att, 0.0, TILE))
                                store(results, lane * VECTORS, sums)
                            sums, here = transposed(load(results, 0, _PART_BLOCK), DIMS), place(i, dim, wide)
                            if additive:
                                add_to(att_sums, dim, fold_sum(sums * load(queries, here, _PART_BLOCK), DIMS))
                                store(queries, here, sums * tile(load_first(att, at + dim, DIMS, width - dim), VECTORS))
                            else:
                                store(queries, here, sums * factor)
                    scatter(queries, rows, width, d_q, row * heads * width + at, step * heads * width)
                for block in range(0, padded * wide, BLOCK):
                    key_block, dim = load(key_sums, block, BLOCK), block // LANES % wide
                    store(key_sums, block, filled(att, 0.0, BLOCK))
                    if additive:
                        add_to(att_sums, dim, -run_sums(key_block * load(keys, block, BLOCK), DIMS))
                        key_block = key_block * repeat(load_first(att, at + dim, DIMS, width - dim), LANES)
                    store(keys, block, transposed(key_block, DIMS))
                for block in range(0, padded * value_wide, BLOCK):
                    store(values, block, transposed(load(value_sums, block, BLOCK), DIMS))
                    store(value_sums, block, filled(att, 0.0, BLOCK))
                scatter(keys, length, width, d_k, first * heads * width + at, step * heads * width)
                scatter(
                    values, length, value_width, d_v, first * heads * value_width + value_at, step * heads * value_width
                )
                for dim in range(width if additive else 0):
                    d_att[task * heads * width + at + dim] += att_sums[dim]
                    att_sums[dim] = 0

    return attend, differentiate


@kernel()
def _divide(row_ptr: Array, item_ptr: Array, heads: int, tasks: int) -> tuple[Array, Array, float, int]:
    """Cut the units, each one head of one group, into tasks of like cost.

    Returns the cuts, each graph's first unit, the whole cost and the longest group.
    """
    graphs, longest = len(row_ptr) - 1, 0
    cuts, unit_ptr, cost_ptr = np.zeros(tasks + 1, np.int64), np.zeros(graphs + 1, np.int64), np.zeros(graphs + 1)
    for graph in range(graphs):
        length = item_ptr[graph + 1] - item_ptr[graph]
        units, longest = (row_ptr[graph + 1] - row_ptr[graph]) // max(length, 1) * heads, max(longest, length)
        unit_ptr[graph + 1] = unit_ptr[graph] + units
        cost_ptr[graph + 1] = cost_ptr[graph] + units * (length + 16.0) ** 2
    graph = 0
    for task in range(1, tasks):
        goal = cost_ptr[-1] * task / tasks
        while cost_ptr[graph + 1] < goal:
            graph += 1
        share = (goal - cost_ptr[graph]) / (cost_ptr[graph + 1] - cost_ptr[graph])
        cuts[task] = unit_ptr[graph] + round(share * (unit_ptr[graph + 1] - unit_ptr[graph]))
    cuts[-1] = unit_ptr[-1]
    return cuts, unit_ptr, cost_ptr[-1], longest


def _tasks(log_totals: Array) -> int:
    return min(_MAX_TASKS, ceil_div(len(log_totals), _SOFTMAXES_PER_TASK))


def _run(problem: Problem, stage: int, log_totals: Array, *arguments: object) -> None:
    q, k, v, axis, tasks = problem.q, problem.k, problem.values, problem.axis, _tasks(log_totals)
    assert axis is not None
    row_ptr, item_ptr, shape = axis.row_ptr.numpy(), axis.item_ptr.numpy(), (*q.shape[1:], v.shape[2])
    cuts, unit_ptr, cost, longest = _divide(row_ptr, item_ptr, shape[0], tasks)
    threads.run(
        _kernels(q.dtype, problem.att is not None, problem.seed is not None)[stage],
        tasks,
        cost * (1 + stage) * (padded_width(shape[1]) + padded_width(shape[2]) + 8) / 25,
        cuts,
        unit_ptr,
        row_ptr,
        item_ptr,
        axis.across,
        LANES * ceil_div(longest, LANES),
        memory(q),
        memory(k),
        memory(v),
        (q.stride(0), k.stride(0), v.stride(0)),
        log_totals[:0] if problem.att is None else memory(problem.att),
        shape,
        problem.factor,
        dropout_arguments(problem.seed, problem.dropout_p),
        *arguments,
    )


def forward(problem: Problem, out: Tensor, log_totals: Tensor) -> None:
    logs = memory(log_totals)
    _run(problem, 0, logs, memory(out), logs)


def backward(problem: Problem, grad: Tensor, out: Tensor, log_totals: Tensor, into: Gradients) -> None:
    logs = memory(log_totals)
    d_att = logs[:0] if into.att is None else memory(into.att)
    att_parts = np.zeros((_tasks(logs), len(d_att)), d_att.dtype)
    d_v = empty(out.shape, out.dtype) if into.v is None else into.v
    gradients = *map(memory, (into.q, into.k, d_v)), att_parts.ravel()
    _run(problem, 1, logs, memory(grad), grad.stride(0), memory(out), logs, *gradients)
    add_parts(att_parts, d_att)
    if problem.v is None:
        into.k.add_(d_v)
