"""Attention through a neighbour list on the CPU. A vector holds several heads of one row.

Backward walks the list for dq and its transpose for dk and dv, so each row has one writer.
"""

from collections.abc import Iterator
from functools import cache

import numba
import numpy as np
import torch
from torch import Tensor

from gist_kernels.host import threads
from gist_kernels.host.attention import (
    LOWEST,
    dropout_arguments,
    dropped,
    heads_per_vector,
    log_total,
    memory,
    read,
    softmax_step,
    write,
)
from gist_kernels.host.buffers import Array, empty
from gist_kernels.host.jit import Kernel, kernel
from gist_kernels.host.simd import add_to, counting, exp, filled, load, maximum, repeat, run_sums, store, where
from gist_kernels.host.tasks import claimed
from gist_kernels.sizes import ceil_div
from gist_kernels.subgraph_attention.problem import Gradients, Problem

# A task takes every copy of its items, so it alone writes the gradient of their arcs' terms.
_ITEMS_PER_TASK = 32


@numba.njit(forceinline=True)
def _rows(task: int, row_ptr: Array, item_ptr: Array, across: bool) -> Iterator[tuple[int, int, int]]:
    """A task's rows in memory order, as (item, base, step): item j of the same copy is row base + j * step."""
    begin = task * _ITEMS_PER_TASK
    stop = min(begin + _ITEMS_PER_TASK, item_ptr[-1])
    graph = np.searchsorted(item_ptr, begin, side="right") - 1
    while begin < stop:
        first, length = item_ptr[graph], item_ptr[graph + 1] - item_ptr[graph]
        end, copies = min(stop, first + length), (row_ptr[graph + 1] - row_ptr[graph]) // max(length, 1)
        step, copy_step = (copies, 1) if across else (1, length)
        origin = row_ptr[graph] - first * step
        for outer in range(end - begin if across else copies):
            for inner in range(copies if across else end - begin):
                yield begin + (outer if across else inner), origin + (inner if across else outer) * copy_step, step
        begin, graph = end, graph + 1


@cache
def _kernels(
    dtype: torch.dtype,
    group: int,
    width: int,
    value_width: int,
    additive: bool,
    has_terms: bool,
    shared: bool,
    drops: bool,
) -> tuple[Kernel, Kernel, Kernel]:
    variant = (dtype, group, width, value_width, additive, has_terms, shared, drops)
    lanes, value_lanes = group * width, group * value_width

    @kernel(*variant)
    def attend(
        queue: Array,
        row_ptr: Array,
        item_ptr: Array,
        across: bool,
        ptr: Array,
        source: Array,
        q: Array,
        k: Array,
        v: Array,
        terms: Array,
        strides: tuple[int, int, int, int],
        att: Array,
        heads: int,
        factor: float,
        dropout: tuple,
        out: Array,
        log_totals: Array,
    ) -> None:
        q_stride, k_stride, v_stride, term_stride = strides
        for task in claimed(queue):
            for item, base, step in _rows(task, row_ptr, item_ptr, across):
                i = base + item * step
                for head in range(0, heads, group):
                    query = read(q, i * q_stride + head * width, lanes)
                    highest, total = filled(att, LOWEST, group), filled(att, 0.0, group)
                    summed = filled(att, 0.0, value_lanes)
                    for arc in range(ptr[item], ptr[item + 1]):
                        j = base + source[np.uint64(arc)] * step
                        key = read(k, j * k_stride + head * width, lanes)
                        value = key if shared else read(v, j * v_stride + head * value_width, value_lanes)
                        if has_terms:
                            key = key + read(terms, arc * term_stride + head * width, lanes)
                        if additive:
                            both = query + key
                            products = where(both > 0.0, both, both * factor) * load(att, head * width, lanes)
                        else:
                            products = query * factor * key
                        highest, decay, weight = softmax_step(highest, run_sums(products, group))
                        total = total * decay + weight
                        if drops:
                            weight = dropped(weight, dropout, i, counting(att, head, 1, group), arc)
                        summed = summed * repeat(decay, value_width) + repeat(weight, value_width) * value
                    total = maximum(filled(att, 1.0, group), total)  # a row without arcs gives zeros
                    write(out, (i * heads + head) * value_width, summed * repeat(1.0 / total, value_width))
                    store(log_totals, i * heads + head, log_total(highest, total))

    def gradient_kernel(by_key: bool) -> Kernel:
        @kernel(*variant, by_key)
        def differentiate(
            queue: Array,
            row_ptr: Array,
            item_ptr: Array,
            across: bool,
            ptr: Array,
            other: Array,
            q: Array,
            k: Array,
            v: Array,
            terms: Array,
            strides: tuple[int, int, int, int],
            att: Array,
            heads: int,
            factor: float,
            dropout: tuple,
            reverse_arc: Array,
            grad: Array,
            grad_stride: int,
            out: Array,
            log_totals: Array,
            means: Array,
            d_own: Array,
            d_v: Array,
            d_att: Array,
            d_terms: Array,
        ) -> None:
            """`d_own` is dk when `by_key`, and otherwise dq. `means` is grad · out, which the dq pass writes."""
            q_stride, k_stride, v_stride, term_stride = strides
            for task in claimed(queue):
                for item, base, step in _rows(task, row_ptr, item_ptr, across):
                    own = base + item * step
                    for head in range(0, heads, group):
                        at, value_at = head * width, head * value_width
                        if not by_key:
                            result = read(out, own * heads * value_width + value_at, value_lanes)
                            weighted = result * read(grad, own * grad_stride + value_at, value_lanes)
                            store(means, own * heads + head, run_sums(weighted, group))
                        own_sum, att_sum = filled(att, 0.0, lanes), filled(att, 0.0, lanes)
                        value_sum = filled(att, 0.0, value_lanes)
                        for place in range(ptr[item], ptr[item + 1]):
                            far = base + other[np.uint64(place)] * step
                            i, j = (far, own) if by_key else (own, far)
                            arc = reverse_arc[np.uint64(place)] if by_key else place
                            query, key = read(q, i * q_stride + at, lanes), read(k, j * k_stride + at, lanes)
                            value = key if shared else read(v, j * v_stride + value_at, value_lanes)
                            if has_terms:
                                key = key + read(terms, arc * term_stride + at, lanes)
                            if additive:
                                both = query + key
                                leaky = where(both > 0.0, both, both * factor)
                                products = leaky * load(att, at, lanes)
                            else:
                                products = query * factor * key
                            weight = exp(run_sums(products, group) - load(log_totals, i * heads + head, group))
                            kept = dropped(weight, dropout, i, counting(att, head, 1, group), arc) if drops else weight
                            incoming = read(grad, i * grad_stride + value_at, value_lanes)
                            mean = load(means, i * heads + head, group)
                            d_score = repeat(kept * run_sums(incoming * value, group) - weight * mean, width)
                            if additive:
                                d_key = where(both > 0.0, d_score, d_score * factor) * load(att, at, lanes)
                                d_query = d_key
                                att_sum = att_sum + d_score * leaky
                            else:
                                d_key, d_query = d_score * factor * query, d_score * factor * key
                            if by_key:
                                own_sum = own_sum + d_key
                                value_sum = value_sum + repeat(kept, value_width) * incoming
                            else:
                                own_sum = own_sum + d_query
                                if has_terms:
                                    add_to(d_terms, arc * heads * width + at, d_key)
                        if not by_key:
                            if additive:
                                add_to(d_att, task * heads * width + at, att_sum)
                        elif shared:
                            own_sum = own_sum + value_sum
                        else:
                            write(d_v, own * heads * value_width + value_at, value_sum)
                        write(d_own, own * heads * width + at, own_sum)

        return differentiate

    return attend, gradient_kernel(False), gradient_kernel(True)


def _run(problem: Problem, stage: int, log_totals: Tensor, *arguments: object) -> None:
    """Stage 0 is forward, 1 the pass by query and 2 the pass by key."""
    q, k, v, arcs = problem.q, problem.k, problem.values, problem.arcs
    assert arcs is not None
    ptr, other = (arcs.reverse_ptr, arcs.reverse_target) if stage == 2 else (arcs.ptr, arcs.source)
    (_, heads, width), value_width, items = q.shape, v.shape[2], len(ptr) - 1
    if problem.axis is None:
        axis = np.array([0, items]), np.array([0, items]), False
    else:
        axis = problem.axis.row_ptr.numpy(), problem.axis.item_ptr.numpy(), problem.axis.across
    terms, att = q if problem.terms is None else problem.terms, log_totals if problem.att is None else problem.att
    chosen = _kernels(
        q.dtype,
        heads_per_vector(heads, max(width, value_width)),
        width,
        value_width,
        problem.att is not None,
        problem.terms is not None,
        problem.v is None,
        problem.seed is not None,
    )[stage]
    visits = axis[0][-1] * (1 + len(other) / max(items, 1))
    threads.run(
        chosen,
        ceil_div(items, _ITEMS_PER_TASK),
        visits * (4 + heads * (width + value_width) / 16),
        *axis,
        ptr.numpy(),
        other.numpy(),
        memory(q),
        memory(k),
        memory(v),
        memory(terms),
        (q.stride(0), k.stride(0), v.stride(0), terms.stride(0)),
        memory(att),
        heads,
        problem.factor,
        dropout_arguments(problem.seed, problem.dropout_p),
        *arguments,
    )


def forward(problem: Problem, out: Tensor, log_totals: Tensor) -> None:
    _run(problem, 0, log_totals, memory(out), memory(log_totals))


def backward(problem: Problem, grad: Tensor, out: Tensor, log_totals: Tensor, into: Gradients) -> None:
    assert problem.arcs is not None
    att_parts = into.att.new_zeros((ceil_div(len(problem.arcs.ptr) - 1, _ITEMS_PER_TASK), *into.att.shape))
    means = empty(log_totals.shape, log_totals.dtype)
    saved = problem.arcs.reverse_arc.numpy(), memory(grad), grad.stride(0), *map(memory, (out, log_totals, means))
    for stage, d_own in ((1, into.q), (2, into.k)):
        _run(problem, stage, log_totals, *saved, *map(memory, (d_own, into.v, att_parts, into.terms)))
    torch.sum(att_parts, 0, out=into.att)
