"""The Numba kernels for attention through a neighbour list.

A chunk of arcs goes through three short loops: scores, exponentials, and each row's sums. One loop would make each arc
a chain too long for the CPU to overlap with the next. Each row has one writer. Where a task can take whole graphs,
backward is one pass; otherwise it walks the list for dq, and its transpose for dk and dv.
"""

from functools import cache

import numba
import numpy as np
import torch
from numba import types

from gist_kernels.host.attention import LOWEST, dropped, heads_per_vector, log_total, read, write
from gist_kernels.host.buffers import Array, unwritten
from gist_kernels.host.jit import HAS_AVX512, Kernel, kernel
from gist_kernels.host.lanes import Buffer, Lanes, macro
from gist_kernels.host.simd import (
    add_to,
    broadcasts,
    counting,
    entry,
    exp,
    filled,
    load,
    maximum,
    prefetch,
    repeat,
    run_sums,
    store,
    tile,
    where,
)
from gist_kernels.host.slots import prefetch_slots, read_slots
from gist_kernels.host.tasks import claimed
from gist_kernels.sizes import next_power_of_two
from gist_kernels.subgraph_attention.cpu_walk import CHUNK, MOST_SLOTS, SPARE, clear, empty_chunk, fill, lead, start

# Where there are terms, a task takes every copy of its items, so it alone writes the gradient of their arcs' terms.
ITEMS_PER_TASK = 32
# The lanes of a vector of products, and of a row's sums, several of which must stay in registers.
_SCORED, _SUMMED = (128, 64) if HAS_AVX512 else (64, 32)
_FLAT, _AHEAD = 32, 16
# Further along a row, the CPU prefetches by itself.
_PREFETCHED = 256


@numba.njit(forceinline=True)
def _items(task: int, item_ptr: Array) -> tuple[int, int]:
    return task * ITEMS_PER_TASK, min((task + 1) * ITEMS_PER_TASK, item_ptr[-1])


@macro
def _scores(
    operands: tuple, arc: Lanes, at: Lanes, slots: int, heads: int, width: int, additive: bool, has_terms: bool
) -> Lanes:
    """The scores of `heads` heads of `slots` arcs. Backward must round them as forward did.

    `operands` is (array, each arc's row of it, stride) for q, k and the terms, and then att and the factor.
    """
    *sources, att, factor = operands
    query, key, *term = (
        read_slots(array, rows, arc, slots, stride, at, heads * width)
        for array, rows, stride in sources[: 2 + has_terms]
    )
    key = sum(term, key)
    if not additive:
        return run_sums(query * factor * key, slots * heads)
    both = query + key
    negative = both.view(types.int32 if both.dtype == types.float32 else types.int64) < 0
    leaky = both * where(negative, both.like(factor), 1.0)
    return run_sums(leaky * tile(load(att, at, heads * width), slots), slots * heads)


@macro
def _for_each_lane(array: Buffer, offset: Lanes, heads: int, width: int) -> Lanes:
    """A value for each head, repeated across its width. A broadcast from memory costs less than a shuffle."""
    if width >= 8 and heads * width == next_power_of_two(heads * width):
        return broadcasts(array, offset, 1, heads, width)
    return repeat(load(array, offset, heads), width)


@cache
def stages(
    dtype: torch.dtype,
    heads: int,
    width: int,
    value_width: int,
    additive: bool,
    has_terms: bool,
    shared: bool,
    drops: bool,
    packed: bool,
) -> dict[str, Kernel]:
    """`packed` says that no row has gaps, which makes the strides constants.

    A vector holds `scored` heads of `slots` arcs while scoring, `summed` heads while summing, and otherwise one value
    for each of `compared` heads.
    """
    variant = (_SCORED, dtype, heads, width, value_width, additive, has_terms, shared, drops, packed)
    widest, row_lanes, value_row_lanes = max(width, value_width), heads * width, heads * value_width
    scored, summed, compared = (
        heads_per_vector(heads, *own) for own in ((widest, _SCORED), (widest, _SUMMED), (1, _FLAT))
    )
    room = _SCORED // (next_power_of_two(heads) * next_power_of_two(widest))
    slots = max(1, min(room, MOST_SLOTS))
    scores, scored_value_lanes = slots * scored, scored * value_width
    lanes, value_lanes = summed * width, summed * value_width
    fetched, value_fetched = min(row_lanes, _PREFETCHED), min(value_row_lanes, _PREFETCHED)
    packed_strides = row_lanes, row_lanes, value_row_lanes, row_lanes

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
        factor: float,
        dropout: tuple,
        out: Array,
        log_totals: Array,
    ) -> None:
        q_stride, k_stride, v_stride, term_stride = packed_strides if packed else strides
        chunk = empty_chunk(ptr)
        operands = (q, chunk.own, q_stride), (k, chunk.far, k_stride), (terms, chunk.place, term_stride), att, factor
        weights = unwritten(len(chunk.own) * heads, att.dtype)
        maxima, totals = unwritten((CHUNK + SPARE) * heads, att.dtype), unwritten((CHUNK + SPARE) * heads, att.dtype)
        for task in claimed(queue):
            begin, stop = _items(task, item_ptr)
            run = stop, across, False
            walk = start(begin, run, row_ptr, item_ptr)
            while walk.copies:
                walk, rows, arcs = fill(chunk, walk, run, row_ptr, item_ptr, ptr, source)
                for arc in range(0, arcs, slots):
                    prefetch_slots(k, chunk.far, arc + _AHEAD, slots, k_stride, fetched)
                    if not shared:
                        prefetch_slots(v, chunk.far, arc, slots, v_stride, value_fetched)
                    for head in range(0, heads, scored):
                        score = _scores(operands, arc, head * width, slots, scored, width, additive, has_terms)
                        store(weights, arc * heads + head, score)
                for row in range(rows):
                    first, last = entry(chunk.ptr, row) * heads, entry(chunk.ptr, row + 1) * heads
                    prefetch_slots(out, chunk.rows, row, 1, value_row_lanes, value_fetched)
                    for head in range(0, heads, compared):
                        highest = filled(att, LOWEST, compared)
                        for at in range(first + head, last, heads):
                            highest = maximum(load(weights, at, compared), highest)
                        for at in range(first + head, last, heads):
                            store(weights, at, load(weights, at, compared) - highest)
                        store(maxima, row * heads + head, highest)
                for at in range(0, arcs * heads, _FLAT):
                    store(weights, at, exp(load(weights, at, _FLAT)))
                for row in range(rows):
                    i, first, last = entry(chunk.rows, row), entry(chunk.ptr, row), entry(chunk.ptr, row + 1)
                    prefetch(q, (i + rows) * q_stride, fetched)
                    for head in range(0, heads, summed):
                        total, result = filled(att, 0.0, summed), filled(att, 0.0, value_lanes)
                        for arc in range(first, last):
                            weight = load(weights, arc * heads + head, summed)
                            total = total + weight
                            if drops:
                                numbers, place = counting(att, head, 1, summed), entry(chunk.place, arc)
                                store(weights, arc * heads + head, dropped(weight, dropout, i, numbers, place))
                            value = read_slots(v, chunk.far, arc, 1, v_stride, head * value_width, value_lanes)
                            result = result + _for_each_lane(weights, arc * heads + head, summed, value_width) * value
                        total = maximum(filled(att, 1.0, summed), total)  # a row without arcs gives zeros
                        write(out, i * value_row_lanes + head * value_width, result * repeat(1.0 / total, value_width))
                        store(totals, row * heads + head, total)
                for at in range(0, rows * heads, _FLAT):
                    store(totals, at, log_total(load(maxima, at, _FLAT), load(totals, at, _FLAT)))
                for row in range(rows):
                    for head in range(0, heads, compared):
                        logs = load(totals, row * heads + head, compared)
                        store(log_totals, entry(chunk.rows, row) * heads + head, logs)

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
            factor: float,
            dropout: tuple,
            reverse_arc: Array,
            grad: Array,
            grad_stride: int,
            log_totals: Array,
            means: Array,
            d_q: Array,
            d_k: Array,
            d_v: Array,
            d_att: Array,
            d_terms: Array,
        ) -> None:
            """`means` is each row's weighted mean of grad · v, which the pass by query leaves for the pass by key."""
            q_stride, k_stride, v_stride, term_stride = packed_strides if packed else strides
            chunk, d_own = empty_chunk(ptr), d_k if by_key else d_q
            queries, keys = (chunk.far, chunk.own) if by_key else (chunk.own, chunk.far)
            operands = (q, queries, q_stride), (k, keys, k_stride), (terms, chunk.place, term_stride), att, factor
            size = len(chunk.own) * heads
            weights, d_scores = unwritten(size, att.dtype), unwritten(size, att.dtype)
            kept = unwritten(size, att.dtype) if drops else weights
            for task in claimed(queue):
                begin, stop = _items(task, item_ptr)
                if one_pass and has_terms:  # the graphs that start among these items
                    begin, stop = item_ptr[np.searchsorted(item_ptr, begin)], item_ptr[np.searchsorted(item_ptr, stop)]
                run = stop, across, one_pass
                walk = start(begin, run, row_ptr, item_ptr)
                if one_pass:
                    clear(d_k, row_lanes, walk, run, row_ptr, item_ptr)
                    clear(d_v, value_row_lanes, walk, run, row_ptr, item_ptr)
                while walk.copies:
                    walk, rows, arcs = fill(chunk, walk, run, row_ptr, item_ptr, ptr, other)
                    for arc in range(arcs if by_key and (has_terms or drops) else 0):
                        chunk.place[arc] = entry(reverse_arc, entry(chunk.place, arc))
                    for arc in range(0, arcs, slots):
                        if by_key:
                            prefetch_slots(q, queries, arc + _AHEAD, slots, q_stride, fetched)
                            prefetch_slots(grad, queries, arc + _AHEAD, slots, grad_stride, value_fetched)
                        else:
                            prefetch_slots(k, keys, arc + _AHEAD, slots, k_stride, fetched)
                            if not shared:
                                prefetch_slots(v, keys, arc + _AHEAD, slots, v_stride, value_fetched)
                        for head in range(0, heads, scored):
                            value_at = head * value_width
                            score = _scores(operands, arc, head * width, slots, scored, width, additive, has_terms)
                            log = read_slots(log_totals, queries, arc, slots, heads, head, scored)
                            store(weights, arc * heads + head, score - log)
                            incoming = read_slots(grad, queries, arc, slots, grad_stride, value_at, scored_value_lanes)
                            value = read_slots(v, keys, arc, slots, v_stride, value_at, scored_value_lanes)
                            d_weight = run_sums(incoming * value, scores)
                            if drops:
                                i = repeat(load(queries, arc, slots), scored)
                                place = repeat(load(chunk.place, arc, slots), scored)
                                numbers = tile(counting(att, head, 1, scored), slots)
                                gate = dropped(filled(att, 1.0, scores), dropout, i, numbers, place)
                                store(kept, arc * heads + head, gate)
                                d_weight = d_weight * gate
                            if by_key:
                                d_weight = d_weight - read_slots(means, queries, arc, slots, heads, head, scored)
                            store(d_scores, arc * heads + head, d_weight)
                    for at in range(0, arcs * heads, _FLAT):
                        weight = exp(load(weights, at, _FLAT))
                        store(weights, at, weight)
                        if by_key:
                            store(d_scores, at, load(d_scores, at, _FLAT) * weight)
                        if drops:
                            store(kept, at, load(kept, at, _FLAT) * weight)
                    for row in range(0 if by_key else rows):
                        first, last = entry(chunk.ptr, row) * heads, entry(chunk.ptr, row + 1) * heads
                        for head in range(0, heads, compared):
                            total = mean = filled(att, 0.0, compared)
                            for at in range(first + head, last, heads):
                                weight = load(weights, at, compared)
                                total, mean = total + weight, mean + weight * load(d_scores, at, compared)
                            # The total is 1 but for the rounding of its logarithm, or 0 in a row without arcs.
                            mean = mean / maximum(filled(att, 2.0**-60, compared), total)
                            for at in range(first + head, last, heads):
                                store(d_scores, at, (load(d_scores, at, compared) - mean) * load(weights, at, compared))
                            if not one_pass:
                                store(means, entry(chunk.rows, row) * heads + head, mean)
                    soon, later = lead(walk, across, _AHEAD), lead(walk, across, rows)
                    for row in range(rows):
                        own, first, last = entry(chunk.rows, row), entry(chunk.ptr, row), entry(chunk.ptr, row + 1)
                        prefetch(d_own, (own + soon) * row_lanes, fetched)
                        if by_key:
                            prefetch(k, (own + later) * k_stride, fetched)
                        else:
                            prefetch(q, (own + later) * q_stride, fetched)
                            prefetch(grad, (own + later) * grad_stride, value_fetched)
                        for head in range(0, heads, summed):
                            at, value_at = head * width, head * value_width
                            own_sum = att_sum = filled(att, 0.0, lanes)
                            value_sum = filled(att, 0.0, value_lanes)
                            scale = load(att, at, lanes) if additive else filled(att, factor, lanes)
                            for arc in range(first, last):
                                far, place = entry(chunk.far, arc), entry(chunk.place, arc)
                                i, j = (far, own) if by_key else (own, far)
                                query, key = read(q, i * q_stride + at, lanes), read(k, j * k_stride + at, lanes)
                                if has_terms:
                                    key = key + read(terms, place * term_stride + at, lanes)
                                d_score = _for_each_lane(d_scores, arc * heads + head, summed, width)
                                if additive:
                                    both = query + key
                                    d_key = d_query = where(both > 0.0, d_score, d_score * factor)
                                    att_sum = att_sum + d_query * both
                                else:
                                    d_key, d_query = d_score * query, d_score * key
                                incoming = read(grad, i * grad_stride + value_at, value_lanes)
                                d_value = _for_each_lane(kept, arc * heads + head, summed, value_width) * incoming
                                if one_pass and shared:
                                    add_to(d_k, j * row_lanes + at, d_key * scale + d_value)
                                elif one_pass:
                                    add_to(d_k, j * row_lanes + at, d_key * scale)
                                    add_to(d_v, j * value_row_lanes + value_at, d_value)
                                if by_key:
                                    own_sum, value_sum = own_sum + d_key, value_sum + d_value
                                else:
                                    own_sum = own_sum + d_query
                                    if has_terms:
                                        add_to(d_terms, place * row_lanes + at, d_key * scale)
                            own_sum = own_sum * scale
                            if not by_key:
                                if additive:
                                    add_to(d_att, task * row_lanes + at, att_sum)
                            elif shared:
                                own_sum = own_sum + value_sum
                            else:
                                write(d_v, own * value_row_lanes + value_at, value_sum)
                            write(d_own, own * row_lanes + at, own_sum)

        return differentiate

    passes = {"by query": (False, False), "by key": (True, False), "one pass": (False, True)}
    return {"forward": attend, **{name: gradient_kernel(*flags) for name, flags in passes.items()}}
