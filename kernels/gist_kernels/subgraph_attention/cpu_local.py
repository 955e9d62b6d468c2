"""Attention through a neighbour list on the CPU.

A vector holds several heads of one row, and where heads are narrow, the same row of several copies:
they follow the same arcs. Backward walks the list for dq and its transpose for dk and dv, so each
row has one writer.
"""

from collections.abc import Callable, Iterator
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
)
from gist_kernels.host.buffers import Array, empty
from gist_kernels.host.jit import Kernel, kernel
from gist_kernels.host.simd import add_to, counting, exp, filled, load, maximum, repeat, run_sums, tile, where
from gist_kernels.host.slots import prefetch_slots, read_slots, slot_sums, write_slots
from gist_kernels.host.tasks import claimed
from gist_kernels.sizes import ceil_div, next_power_of_two
from gist_kernels.subgraph_attention.problem import Gradients, Problem

# A task takes every copy of its items, so it alone writes the gradient of their arcs' terms.
_ITEMS_PER_TASK = 32
_LANES, _MAX_SLOTS = 128, 4
# An arc's work is one long chain, which leaves the CPU no room to run ahead to the next rows by itself.
_STEPS_AHEAD = 4


@numba.njit(forceinline=True)
def _rows(task: int, row_ptr: Array, item_ptr: Array, across: bool, slots: int) -> Iterator[tuple]:
    """A task's rows in memory order, `slots` copies at a time, as (item, base, step, (copy step, copies)).

    Item j of the first of those copies is row base + j * step.
    """
    begin = task * _ITEMS_PER_TASK
    stop = min(begin + _ITEMS_PER_TASK, item_ptr[-1])
    graph = np.searchsorted(item_ptr, begin, side="right") - 1
    while begin < stop:
        first, length = item_ptr[graph], item_ptr[graph + 1] - item_ptr[graph]
        end, copies = min(stop, first + length), (row_ptr[graph + 1] - row_ptr[graph]) // max(length, 1)
        step, copy_step = (copies, 1) if across else (1, length)
        origin, blocks = row_ptr[graph] - first * step, (copies + slots - 1) // slots
        for outer in range(end - begin if across else blocks):
            for inner in range(blocks if across else end - begin):
                item, copy = (outer, inner * slots) if across else (inner, outer * slots)
                yield begin + item, origin + copy * copy_step, step, (copy_step, min(slots, copies - copy))
        begin, graph = end, graph + 1


@cache
def _kernels(
    dtype: torch.dtype,
    slots: int,
    group: int,
    width: int,
    value_width: int,
    in_bag: bool,
    additive: bool,
    has_terms: bool,
    shared: bool,
    drops: bool,
) -> tuple[Kernel, Kernel, Kernel]:
    variant = (dtype, slots, group, width, value_width, in_bag, additive, has_terms, shared, drops)
    lanes, value_lanes, scores = group * width, group * value_width, slots * group
    all_lanes, all_value_lanes = slots * lanes, slots * value_lanes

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
        out_stride = heads * value_width
        for task in claimed(queue):
            for item, base, step, copies in _rows(task, row_ptr, item_ptr, across, slots):
                i, ahead = base + item * step, slots * (copies[0] if in_bag and not across else _STEPS_AHEAD)
                for head in range(0, heads, group):
                    at, value_at = head * width, head * value_width
                    prefetch_slots(q, i + ahead, q_stride, at, copies, slots, lanes)
                    prefetch_slots(out, i + ahead, out_stride, value_at, copies, slots, value_lanes)
                    prefetch_slots(log_totals, i + ahead, heads, head, copies, slots, group)
                    query = read_slots(q, i, q_stride, at, copies, slots, lanes)
                    highest, total = filled(att, LOWEST, scores), filled(att, 0.0, scores)
                    summed = filled(att, 0.0, all_value_lanes)
                    for arc in range(ptr[item], ptr[item + 1]):
                        j = base + source[np.uint64(arc)] * step
                        soon = j + ahead if in_bag else source[np.uint64(min(arc + ahead, len(source) - 1))]
                        prefetch_slots(k, soon, k_stride, at, copies, slots, lanes)
                        if not shared:
                            prefetch_slots(v, soon, v_stride, value_at, copies, slots, value_lanes)
                        key = read_slots(k, j, k_stride, at, copies, slots, lanes)
                        value = key if shared else read_slots(v, j, v_stride, value_at, copies, slots, value_lanes)
                        if has_terms:
                            key = key + tile(read(terms, arc * term_stride + at, lanes), slots)
                        if additive:
                            both = query + key
                            products = where(both > 0.0, both, both * factor) * tile(load(att, at, lanes), slots)
                        else:
                            products = query * factor * key
                        highest, decay, weight = softmax_step(highest, run_sums(products, scores))
                        total = total * decay + weight
                        if drops:
                            rows = repeat(counting(att, i, copies[0], slots), group)
                            weight = dropped(weight, dropout, rows, tile(counting(att, head, 1, group), slots), arc)
                        summed = summed * repeat(decay, value_width) + repeat(weight, value_width) * value
                    total = maximum(filled(att, 1.0, scores), total)  # a row without arcs gives zeros
                    write_slots(out, i, out_stride, value_at, copies, slots, summed * repeat(1.0 / total, value_width))
                    write_slots(log_totals, i, heads, head, copies, slots, log_total(highest, total))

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
            own_stride, out_stride = heads * width, heads * value_width
            for task in claimed(queue):
                for item, base, step, copies in _rows(task, row_ptr, item_ptr, across, slots):
                    own, ahead = base + item * step, slots * (copies[0] if in_bag and not across else _STEPS_AHEAD)
                    real = repeat(counting(att, 0, 1, slots), group) < copies[1]
                    for head in range(0, heads, group):
                        at, value_at = head * width, head * value_width
                        prefetch_slots(d_own, own + ahead, own_stride, at, copies, slots, lanes)
                        prefetch_slots(log_totals, own + ahead, heads, head, copies, slots, group)
                        prefetch_slots(means, own + ahead, heads, head, copies, slots, group)
                        if not by_key:
                            prefetch_slots(out, own + ahead, out_stride, value_at, copies, slots, value_lanes)
                            weighted = read_slots(out, own, out_stride, value_at, copies, slots, value_lanes)
                            weighted *= read_slots(grad, own, grad_stride, value_at, copies, slots, value_lanes)
                            write_slots(means, own, heads, head, copies, slots, run_sums(weighted, scores))
                        elif not shared:
                            prefetch_slots(d_v, own + ahead, out_stride, value_at, copies, slots, value_lanes)
                        own_sum, att_sum = filled(att, 0.0, all_lanes), filled(att, 0.0, all_lanes)
                        value_sum = filled(att, 0.0, all_value_lanes)
                        for place in range(ptr[item], ptr[item + 1]):
                            far = base + other[np.uint64(place)] * step
                            soon = far + ahead if in_bag else other[np.uint64(min(place + ahead, len(other) - 1))]
                            i, j = (far, own) if by_key else (own, far)
                            i_soon, j_soon = (soon, own + ahead) if by_key else (own + ahead, soon)
                            arc = reverse_arc[np.uint64(place)] if by_key else place
                            if by_key or place == ptr[item]:
                                prefetch_slots(q, i_soon, q_stride, at, copies, slots, lanes)
                                prefetch_slots(grad, i_soon, grad_stride, value_at, copies, slots, value_lanes)
                            if not by_key or place == ptr[item]:
                                prefetch_slots(k, j_soon, k_stride, at, copies, slots, lanes)
                                if not shared:
                                    prefetch_slots(v, j_soon, v_stride, value_at, copies, slots, value_lanes)
                            query = read_slots(q, i, q_stride, at, copies, slots, lanes)
                            key = read_slots(k, j, k_stride, at, copies, slots, lanes)
                            value = key if shared else read_slots(v, j, v_stride, value_at, copies, slots, value_lanes)
                            if has_terms:
                                key = key + tile(read(terms, arc * term_stride + at, lanes), slots)
                            if additive:
                                both, weights = query + key, tile(load(att, at, lanes), slots)
                                leaky = where(both > 0.0, both, both * factor)
                                products = leaky * weights
                            else:
                                products = query * factor * key
                            log = read_slots(log_totals, i, heads, head, copies, slots, group)
                            kept = weight = where(real, exp(run_sums(products, scores) - log), 0.0)
                            if drops:
                                rows = repeat(counting(att, i, copies[0], slots), group)
                                kept = dropped(weight, dropout, rows, tile(counting(att, head, 1, group), slots), arc)
                            incoming = read_slots(grad, i, grad_stride, value_at, copies, slots, value_lanes)
                            mean = read_slots(means, i, heads, head, copies, slots, group)
                            d_score = repeat(kept * run_sums(incoming * value, scores) - weight * mean, width)
                            if additive:
                                d_key = d_query = where(both > 0.0, d_score, d_score * factor) * weights
                                att_sum = att_sum + d_score * leaky
                            else:
                                d_key, d_query = d_score * factor * query, d_score * factor * key
                            if by_key:
                                own_sum = own_sum + d_key
                                value_sum = value_sum + repeat(kept, value_width) * incoming
                            else:
                                own_sum = own_sum + d_query
                                if has_terms:
                                    add_to(d_terms, arc * own_stride + at, slot_sums(d_key, slots))
                        if not by_key:
                            if additive:
                                add_to(d_att, task * own_stride + at, slot_sums(att_sum, slots))
                        elif shared:
                            own_sum = own_sum + value_sum
                        else:
                            write_slots(d_v, own, out_stride, value_at, copies, slots, value_sum)
                        write_slots(d_own, own, own_stride, at, copies, slots, own_sum)

        return differentiate

    return attend, gradient_kernel(False), gradient_kernel(True)


def _runner(problem: Problem, log_totals: Tensor) -> Callable[..., None]:
    """`run(stage, ...)`, where stage 0 is forward, 1 the pass by query and 2 the pass by key."""
    q, k, v, att, terms, seed, axis, arcs, factor, dropout_p = problem
    assert arcs is not None
    (_, heads, width), value_width = q.shape, problem.values.shape[2]
    group = heads_per_vector(heads, max(width, value_width), _LANES)
    room = _LANES // (next_power_of_two(group) * next_power_of_two(max(width, value_width)))
    slots = 1 if axis is None else max(1, min(room, _MAX_SLOTS))
    flags = axis is not None, att is not None, terms is not None, v is None, seed is not None
    stages = _kernels(q.dtype, slots, group, width, value_width, *flags)
    keys, lines = memory(k), axis and (axis.row_ptr.numpy(), axis.item_ptr.numpy(), axis.across)
    inputs = (
        memory(q),
        keys,
        *(keys if tensor is None else memory(tensor) for tensor in (v, terms)),
        (q.stride(0), k.stride(0), problem.values.stride(0), 0 if terms is None else terms.stride(0)),
        memory(log_totals if att is None else att),
        heads,
        factor,
        dropout_arguments(seed, dropout_p),
    )

    def run(stage: int, *arguments: object) -> None:
        ptr, other = (tensor.numpy() for tensor in (arcs[3:5] if stage == 2 else arcs[:2]))
        items = len(ptr) - 1
        layout = lines or (whole := np.array([0, items]), whole, False)
        visits = int(layout[0][-1]) * (1 + len(other) / max(items, 1))
        cost = visits * (4 + heads * (width + value_width) / 16)
        threads.run(stages[stage], ceil_div(items, _ITEMS_PER_TASK), cost, *layout, ptr, other, *inputs, *arguments)

    return run


def forward(problem: Problem, out: Tensor, log_totals: Tensor) -> None:
    _runner(problem, log_totals)(0, memory(out), memory(log_totals))


def backward(problem: Problem, grad: Tensor, out: Tensor, log_totals: Tensor, into: Gradients) -> None:
    assert problem.arcs is not None
    run, logs, d_att = _runner(problem, log_totals), memory(log_totals), memory(into.att)
    att_parts = np.zeros((ceil_div(problem.arcs.ptr.shape[0] - 1, _ITEMS_PER_TASK), len(d_att)), d_att.dtype)
    means = memory(empty(log_totals.shape, log_totals.dtype))
    saved = problem.arcs.reverse_arc.numpy(), memory(grad), grad.stride(0), memory(out), logs, means
    others = memory(into.v), att_parts.ravel(), memory(into.terms)
    run(1, *saved, memory(into.q), *others)
    run(2, *saved, memory(into.k), *others)
    torch.sum(torch.from_numpy(att_parts), 0, out=into.att.view(-1))
