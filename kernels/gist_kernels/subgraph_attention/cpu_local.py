"""Attention through a neighbour list on the CPU.

A vector holds several heads of one row, and where heads are narrow, the same row of several copies:
they follow the same arcs. Each row has one writer. Where a task can take whole graphs, backward is one
pass; otherwise it walks the list for dq, and its transpose for dk and dv.
"""

from collections.abc import Callable
from functools import cache, lru_cache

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
from gist_kernels.host.buffers import Array
from gist_kernels.host.jit import Kernel, kernel
from gist_kernels.host.simd import add_to, counting, exp, filled, load, maximum, repeat, run_sums, tile, where
from gist_kernels.host.slots import add_to_slots, prefetch_slots, read_slots, slot_sums, write_slots
from gist_kernels.host.tasks import claimed
from gist_kernels.sizes import ceil_div, next_power_of_two
from gist_kernels.subgraph_attention.cpu_walk import advance, clear, rows_at, start
from gist_kernels.subgraph_attention.problem import Gradients, Problem

# Where there are terms, a task takes every copy of its items, so it alone writes the gradient of their arcs' terms.
_ITEMS_PER_TASK = 32
_LANES, _SCORES = 128, 16
# A graph of this many rows, or of this share of the batch, is not worth dividing among threads.
_SMALL_ROWS, _SMALL_SHARE, _FEW_COPIES = 4096, 1 / 32, 4
# An arc's work is one long chain, which leaves the CPU no room to run ahead to the next rows by itself.
_STEPS_AHEAD = 4


@numba.njit(forceinline=True)
def _items(task: int, item_ptr: Array) -> tuple[int, int]:
    return task * _ITEMS_PER_TASK, min((task + 1) * _ITEMS_PER_TASK, item_ptr[-1])


@numba.njit(forceinline=True)
def _lookahead(in_bag: bool, across: bool, step: int, copy_step: int, slots: int) -> tuple[int, bool]:
    """How many rows ahead to prefetch, and whether that brings the neighbours too, as other rows' own."""
    near = in_bag and (step * copy_step) ** 2 <= _SMALL_ROWS
    if in_bag and not across:
        return slots * copy_step, near
    return 2 * step if near else slots * _STEPS_AHEAD, near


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
    packed: bool,
) -> dict[str, Kernel]:
    """`packed` says that a vector holds every head and no row has gaps, which makes the strides constants."""
    variant = (dtype, slots, group, width, value_width, in_bag, additive, has_terms, shared, drops, packed)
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
        if packed:
            heads, q_stride, k_stride, v_stride, term_stride = group, lanes, lanes, value_lanes, lanes
        out_stride = heads * value_width
        for task in claimed(queue):
            begin, stop = _items(task, item_ptr)
            run = stop, across, slots, False
            walk = start(begin, run, row_ptr, item_ptr)
            while walk.copies:
                item, base, step, copies = rows_at(walk, slots)
                walk = advance(walk, run, row_ptr, item_ptr)
                i, (ahead, near) = base + item * step, _lookahead(in_bag, across, step, copies[0], slots)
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
                        if not near or j == i:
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

    def gradient_kernel(by_key: bool, one_pass: bool) -> Kernel:
        @kernel(*variant, by_key, one_pass)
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
            d_q: Array,
            d_k: Array,
            d_v: Array,
            d_att: Array,
            d_terms: Array,
        ) -> None:
            """`means` is grad · out, which the pass by query leaves for the pass by key."""
            q_stride, k_stride, v_stride, term_stride = strides
            if packed:
                heads, q_stride, k_stride, v_stride, term_stride = group, lanes, lanes, value_lanes, lanes
            d_own = d_k if by_key else d_q
            own_stride, out_stride = heads * width, heads * value_width
            for task in claimed(queue):
                begin, stop = _items(task, item_ptr)
                if one_pass and has_terms:  # the graphs that start among these items
                    first, last = np.searchsorted(item_ptr, begin), np.searchsorted(item_ptr, stop)
                    begin, stop = item_ptr[first], item_ptr[last]
                run = stop, across, slots, one_pass
                walk = start(begin, run, row_ptr, item_ptr)
                if one_pass:
                    clear(d_k, own_stride, walk, run, row_ptr, item_ptr)
                    clear(d_v, out_stride, walk, run, row_ptr, item_ptr)
                while walk.copies:
                    item, base, step, copies = rows_at(walk, slots)
                    walk = advance(walk, run, row_ptr, item_ptr)
                    own, (ahead, near) = base + item * step, _lookahead(in_bag, across, step, copies[0], slots)
                    real = repeat(counting(att, 0, 1, slots), group) < copies[1]
                    for head in range(0, heads, group):
                        at, value_at = head * width, head * value_width
                        prefetch_slots(d_own, own + ahead, own_stride, at, copies, slots, lanes)
                        prefetch_slots(log_totals, own + ahead, heads, head, copies, slots, group)
                        if not one_pass:
                            prefetch_slots(means, own + ahead, heads, head, copies, slots, group)
                        if by_key:
                            prefetch_slots(k, own + ahead, k_stride, at, copies, slots, lanes)
                            if not shared:
                                prefetch_slots(v, own + ahead, v_stride, value_at, copies, slots, value_lanes)
                                prefetch_slots(d_v, own + ahead, out_stride, value_at, copies, slots, value_lanes)
                        else:
                            prefetch_slots(q, own + ahead, q_stride, at, copies, slots, lanes)
                            prefetch_slots(grad, own + ahead, grad_stride, value_at, copies, slots, value_lanes)
                            prefetch_slots(out, own + ahead, out_stride, value_at, copies, slots, value_lanes)
                            incoming = read_slots(grad, own, grad_stride, value_at, copies, slots, value_lanes)
                            result = read_slots(out, own, out_stride, value_at, copies, slots, value_lanes)
                            mean = run_sums(result * incoming, scores)
                            log = read_slots(log_totals, own, heads, head, copies, slots, group)
                            query = read_slots(q, own, q_stride, at, copies, slots, lanes)
                            if not one_pass:
                                write_slots(means, own, heads, head, copies, slots, mean)
                        own_sum, att_sum = filled(att, 0.0, all_lanes), filled(att, 0.0, lanes)
                        value_sum = filled(att, 0.0, all_value_lanes)
                        for place in range(ptr[item], ptr[item + 1]):
                            far = base + other[np.uint64(place)] * step
                            i, j = (far, own) if by_key else (own, far)
                            arc = reverse_arc[np.uint64(place)] if by_key else place
                            if not near or far == own:
                                soon = far + ahead if in_bag else other[np.uint64(min(place + ahead, len(other) - 1))]
                                if by_key:
                                    prefetch_slots(q, soon, q_stride, at, copies, slots, lanes)
                                    prefetch_slots(grad, soon, grad_stride, value_at, copies, slots, value_lanes)
                                else:
                                    prefetch_slots(k, soon, k_stride, at, copies, slots, lanes)
                                    if not shared:
                                        prefetch_slots(v, soon, v_stride, value_at, copies, slots, value_lanes)
                            if by_key:
                                query = read_slots(q, i, q_stride, at, copies, slots, lanes)
                                incoming = read_slots(grad, i, grad_stride, value_at, copies, slots, value_lanes)
                                log = read_slots(log_totals, i, heads, head, copies, slots, group)
                                mean = read_slots(means, i, heads, head, copies, slots, group)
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
                            kept = weight = where(real, exp(run_sums(products, scores) - log), 0.0)
                            if drops:
                                rows = repeat(counting(att, i, copies[0], slots), group)
                                kept = dropped(weight, dropout, rows, tile(counting(att, head, 1, group), slots), arc)
                            d_score = repeat(kept * run_sums(incoming * value, scores) - weight * mean, width)
                            if additive:
                                d_key = d_query = where(both > 0.0, d_score, d_score * factor) * weights
                                att_sum = att_sum + slot_sums(d_score * leaky, slots)
                            else:
                                d_key, d_query = d_score * factor * query, d_score * factor * key
                            d_value = repeat(kept, value_width) * incoming
                            if one_pass and shared:
                                add_to_slots(d_k, j, own_stride, at, copies, slots, d_key + d_value)
                            elif one_pass:
                                add_to_slots(d_k, j, own_stride, at, copies, slots, d_key)
                                add_to_slots(d_v, j, out_stride, value_at, copies, slots, d_value)
                            if by_key:
                                own_sum, value_sum = own_sum + d_key, value_sum + d_value
                            else:
                                own_sum = own_sum + d_query
                                if has_terms:
                                    add_to(d_terms, arc * own_stride + at, slot_sums(d_key, slots))
                        if not by_key:
                            if additive:
                                add_to(d_att, task * own_stride + at, att_sum)
                        elif shared:
                            own_sum = own_sum + value_sum
                        else:
                            write_slots(d_v, own, out_stride, value_at, copies, slots, value_sum)
                        write_slots(d_own, own, own_stride, at, copies, slots, own_sum)

        return differentiate

    passes = {"by query": (False, False), "by key": (True, False), "one pass": (False, True)}
    return {"forward": attend, **{name: gradient_kernel(*flags) for name, flags in passes.items()}}


@lru_cache(256)
def _stages(
    dtype: torch.dtype, heads: int, width: int, value_width: int, strides: tuple[int, ...], in_bag: bool, *flags: bool
) -> dict[str, Kernel]:
    """The `_kernels` whose vectors suit these rows."""
    group = heads_per_vector(heads, max(width, value_width), _LANES)
    room = _LANES // (next_power_of_two(group) * next_power_of_two(max(width, value_width)))
    slots = max(1, min(room, max(4, _SCORES // next_power_of_two(group)))) if in_bag else 1
    packed = group == heads and strides == tuple(heads * own for own in (width, width, value_width, width))
    return _kernels(dtype, slots, group, width, value_width, in_bag, *flags, packed)


def _runner(problem: Problem, log_totals: Tensor) -> Callable[..., None]:
    """`run(stage, ...)`, where `stage` names one of `_kernels`."""
    q, k, v, att, terms, seed, axis, arcs, factor, dropout_p = problem
    assert arcs is not None
    values = problem.values
    (_, heads, width), value_width = q.shape, values.shape[2]
    flags = axis is not None, att is not None, terms is not None, v is None, seed is not None
    strides = q.stride(0), k.stride(0), values.stride(0), heads * width if terms is None else terms.stride(0)
    stages = _stages(q.dtype, heads, width, value_width, strides, *flags)
    keys, lines = memory(k), axis and (axis.row_ptr.numpy(), axis.item_ptr.numpy(), axis.across)
    inputs = (
        memory(q),
        keys,
        keys if v is None else memory(v),
        keys if terms is None else memory(terms),
        strides,
        memory(log_totals if att is None else att),
        heads,
        factor,
        dropout_arguments(seed, dropout_p),
    )

    def run(stage: str, *arguments: object) -> None:
        ptr, other = map(Tensor.numpy, arcs[3:5] if stage == "by key" else arcs[:2])
        items = len(ptr) - 1
        layout = lines or (whole := np.array([0, items]), whole, False)
        visits = int(layout[0][-1]) * (1 + len(other) / max(items, 1))
        cost = visits * (4 + heads * (width + value_width) / 16)
        threads.run(stages[stage], ceil_div(items, _ITEMS_PER_TASK), cost, *layout, ptr, other, *inputs, *arguments)

    return run


def forward(problem: Problem, out: Tensor, log_totals: Tensor) -> None:
    _runner(problem, log_totals)("forward", memory(out), memory(log_totals))


def _takes_one_pass(problem: Problem) -> bool:
    """It sums in place, so not in half precision. The choice ignores the threads, so that the bits do too."""
    if problem.axis is None or problem.q.itemsize < 4:
        return False
    rows = problem.q.shape[0]
    if rows <= _SMALL_ROWS:
        return True
    # The most that a task may be unable to share: a graph, or without terms a few of its copies.
    ptr, copies = (problem.axis.item_ptr, _FEW_COPIES) if problem.terms is None else (problem.axis.row_ptr, 1)
    return copies * int(ptr.diff().max()) <= max(_SMALL_ROWS, _SMALL_SHARE * rows)


def backward(problem: Problem, grad: Tensor, out: Tensor, log_totals: Tensor, into: Gradients) -> None:
    assert problem.arcs is not None
    run, logs, d_att = _runner(problem, log_totals), memory(log_totals), memory(into.att)
    att_parts = np.zeros((ceil_div(problem.arcs.ptr.shape[0] - 1, _ITEMS_PER_TASK), len(d_att)), d_att.dtype)
    one_pass = _takes_one_pass(problem)
    means = logs[:0] if one_pass else np.empty_like(logs)
    saved = problem.arcs.reverse_arc.numpy(), memory(grad), grad.stride(0), memory(out), logs, means
    gradients = *map(memory, into[:3]), att_parts.ravel(), memory(into.terms)
    for stage in ["one pass"] if one_pass else ["by query", "by key"]:
        run(stage, *saved, *gradients)
    d_att[:] = att_parts[0] if len(att_parts) == 1 else att_parts.sum(0, np.float64)
