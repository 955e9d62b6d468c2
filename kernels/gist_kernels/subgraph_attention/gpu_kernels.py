"""The Triton kernels for all five masks. Backward runs by query, then by key, so each row has one writer.

Triton lays a result out as the latest load that feeds it. Small loads therefore come before full
tiles, which keeps the tiles from passing through shared memory.

Each step's rows are fetched a step ahead. Left beside their use, the assembler sends them one after
another through the same registers, and waits for each in turn.
"""

import triton
import triton.language as tl

from gist_kernels.device.attention import (
    LOWEST,
    add_rows,
    dropped,
    exp,
    head_lanes,
    head_sums,
    lane_count,
    load_rows,
    merge_slots,
    one_row,
    slot_sums,
    softmax_step,
    store_rows,
)
from gist_kernels.device.launch import Bundle, Pointer, Value
from gist_kernels.subgraph_attention.gpu_walk import ARCS, HUBS, ROWS, far_rows, own_rows, plan


@triton.jit
def _scores(query: Value, key: Value, att: Value, factor: Value, ADDITIVE: tl.constexpr) -> Value:
    if ADDITIVE:
        both = query + key
        return head_sums(tl.where(both > 0, both, both * factor) * att)
    else:
        return head_sums(query * key) * factor


@triton.jit
def _fetch(
    sources: Bundle,
    line: Bundle,
    live: Value,
    at: Value,
    end: Value,
    head: Value,
    WALK: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
) -> tuple:
    """What step `at` reads: far keys and values, or given `log_totals`, far queries and their gradients."""
    rows, stride, values, value_stride, terms, term_stride, other, reverse_arc, log_totals, means = sources
    far, joined, arc = far_rows(line, live, other, at, end, WALK, SLOTS)
    listed = arc < end
    if reverse_arc is not None:
        arc = tl.load(reverse_arc + arc, mask=listed, other=0).to(tl.int64)
    term = 0.0 if terms is None else load_rows(terms, term_stride, arc, listed, head, HEADS, WIDTH)
    log_total = 0.0 if log_totals is None else load_rows(log_totals, HEADS, far, joined, head, HEADS, 1)
    mean = 0.0 if log_totals is None else load_rows(means, HEADS, far, joined, head, HEADS, 1)
    row = load_rows(rows, stride, far, joined, head, HEADS, WIDTH)
    value = row if values is None else load_rows(values, value_stride, far, joined, head, HEADS, VALUE_WIDTH)
    return far, arc, term, log_total, mean, row, value


@triton.jit(do_not_specialize=["graphs", "threshold"])
def attend(
    q: Pointer,
    k: Pointer,
    v: Pointer,
    terms: Pointer,
    att: Pointer,
    q_stride: Value,
    k_stride: Value,
    v_stride: Value,
    term_stride: Value,
    row_ptr: Pointer,
    item_ptr: Pointer,
    owner: Pointer,
    graphs: Value,
    ptr: Pointer,
    other: Pointer,
    hubs: Pointer,
    factor: Value,
    seed: Pointer,
    threshold: Value,
    gain: Value,
    out: Pointer,
    log_totals: Pointer,
    WALK: tl.constexpr,
    ACROSS: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    place, first_tile, last_tile, begin, end = plan(row_ptr, item_ptr, owner, graphs, ptr, hubs, WALK, SLOTS)
    head, always = head_lanes(tl.program_id(1), GROUP), one_row(0) == 0
    weights = 0.0 if att is None else load_rows(att, 0, one_row(0), always, head, HEADS, WIDTH)
    sources = (k, k_stride, v, v_stride, terms, term_stride, other, None, None, None)
    STEP: tl.constexpr = SLOTS if WALK >= ARCS else 1
    for start in range(first_tile, last_tile, tl.num_programs(2) * SLOTS):
        i, live, line = own_rows(place, start, WALK, ACROSS, SLOTS)
        query = load_rows(q, q_stride, i, live, head, HEADS, WIDTH)
        highest, total = tl.full((SLOTS, GROUP, 1), LOWEST, tl.float32), tl.zeros((SLOTS, GROUP, 1), tl.float32)
        summed = tl.zeros((SLOTS, GROUP, lane_count(VALUE_WIDTH)), tl.float32)
        ahead = _fetch(sources, line, live, begin, end, head, WALK, HEADS, WIDTH, VALUE_WIDTH, SLOTS)
        for at in range(begin, end, STEP):
            _far, arc, term, _log_total, _mean, key, value = ahead
            ahead = _fetch(sources, line, live, at + STEP, end, head, WALK, HEADS, WIDTH, VALUE_WIDTH, SLOTS)
            joined = far_rows(line, live, other, at, end, WALK, SLOTS)[1]
            if terms is not None:
                key += term
            highest, decay, weight = softmax_step(
                highest, _scores(query, key, weights, factor, att is not None), joined
            )
            total = tl.fma(total, decay, weight)
            weight = dropped(weight, seed, threshold, gain, i, head, arc)
            summed = tl.fma(weight, value, summed * decay)
        if WALK >= ARCS:
            highest, total, shares = merge_slots(highest, total)
            summed = slot_sums(summed * shares)
        total = tl.where(total == 0, 1.0, total)  # a row without arcs gives zeros
        store_rows(out, i, live, head, summed * (1 / total), HEADS, VALUE_WIDTH)
        store_rows(log_totals, i, live, head, highest + tl.log(total), HEADS, 1)


@triton.jit(do_not_specialize=["graphs", "threshold", "arcs"])
def differentiate(
    q: Pointer,
    k: Pointer,
    v: Pointer,
    terms: Pointer,
    att: Pointer,
    q_stride: Value,
    k_stride: Value,
    v_stride: Value,
    term_stride: Value,
    row_ptr: Pointer,
    item_ptr: Pointer,
    owner: Pointer,
    graphs: Value,
    ptr: Pointer,
    other: Pointer,
    hubs: Pointer,
    factor: Value,
    seed: Pointer,
    threshold: Value,
    gain: Value,
    reverse_arc: Pointer,
    arcs: Value,
    grad: Pointer,
    grad_stride: Value,
    out: Pointer,
    log_totals: Pointer,
    means: Pointer,
    d_own: Pointer,
    d_v: Pointer,
    d_att: Pointer,
    d_terms: Pointer,
    BY_KEY: tl.constexpr,
    WALK: tl.constexpr,
    ACROSS: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """`d_own` is dk when BY_KEY, and otherwise dq. `means` is grad · out, which the pass by query writes.

    `d_att` has a row for each program, and `d_terms` a set of rows for each program on axis 2.
    """
    place, first_tile, last_tile, begin, end = plan(row_ptr, item_ptr, owner, graphs, ptr, hubs, WALK, SLOTS)
    head, always = head_lanes(tl.program_id(1), GROUP), one_row(0) == 0
    weights = 0.0 if att is None else load_rows(att, 0, one_row(0), always, head, HEADS, WIDTH)
    att_sum = tl.zeros((SLOTS, GROUP, lane_count(WIDTH)), tl.float32)
    if BY_KEY:
        sources = (q, q_stride, grad, grad_stride, terms, term_stride, other, reverse_arc, log_totals, means)
    else:
        sources = (k, k_stride, v, v_stride, terms, term_stride, other, None, None, None)
    STEP: tl.constexpr = SLOTS if WALK >= ARCS else 1
    for start in range(first_tile, last_tile, tl.num_programs(2) * SLOTS):
        own, live, line = own_rows(place, start, WALK, ACROSS, SLOTS)
        if BY_KEY:
            own_key = load_rows(k, k_stride, own, live, head, HEADS, WIDTH)
            own_value = own_key if v is None else load_rows(v, v_stride, own, live, head, HEADS, VALUE_WIDTH)
        else:
            query = load_rows(q, q_stride, own, live, head, HEADS, WIDTH)
            incoming = load_rows(grad, grad_stride, own, live, head, HEADS, VALUE_WIDTH)
            log_total = load_rows(log_totals, HEADS, own, live, head, HEADS, 1)
            mean = head_sums(incoming * load_rows(out, HEADS * VALUE_WIDTH, own, live, head, HEADS, VALUE_WIDTH))
            store_rows(means, own, live, head, mean, HEADS, 1)
        own_sum = tl.zeros((SLOTS, GROUP, lane_count(WIDTH)), tl.float32)
        value_sum = tl.zeros((SLOTS, GROUP, lane_count(VALUE_WIDTH)), tl.float32)
        ahead = _fetch(sources, line, live, begin, end, head, WALK, HEADS, WIDTH, VALUE_WIDTH, SLOTS)
        for at in range(begin, end, STEP):
            if BY_KEY:
                far, arc, term, log_total, mean, query, incoming = ahead
                key, value = own_key, own_value
                if WALK == ROWS:
                    arc = (own - line[0]) // line[1]
            else:
                far, arc, term, _log_total, _mean, key, value = ahead
            ahead = _fetch(sources, line, live, at + STEP, end, head, WALK, HEADS, WIDTH, VALUE_WIDTH, SLOTS)
            joined = far_rows(line, live, other, at, end, WALK, SLOTS)[1]
            if terms is not None:
                key += term
            weight = exp(tl.where(joined, _scores(query, key, weights, factor, att is not None) - log_total, LOWEST))
            kept = dropped(weight, seed, threshold, gain, far if BY_KEY else own, head, arc)
            d_score = kept * head_sums(incoming * value) - weight * mean
            if att is None:
                d_product, partner = d_score * factor, query if BY_KEY else key
                d_key = d_product * query
            else:
                both = query + key
                d_product, partner = tl.where(both > 0, d_score, d_score * factor), weights
                d_key = d_product * weights
                att_sum = tl.fma(d_product, both, att_sum)
            own_sum = tl.fma(d_product, partner, own_sum)
            value_sum = tl.fma(kept, incoming, value_sum)
            if terms is not None and not BY_KEY:
                if WALK >= ARCS:
                    store_rows(d_terms, arc, arc < end, head, d_key, HEADS, WIDTH)
                else:
                    # Only this program adds to the row, and always from the same threads, so the order is fixed.
                    add_rows(
                        d_terms,
                        tl.program_id(2).to(tl.int64) * arcs + arc,
                        always,
                        head,
                        slot_sums(d_key),
                        HEADS,
                        WIDTH,
                    )
        if WALK >= ARCS:
            own_sum, value_sum = slot_sums(own_sum), slot_sums(value_sum)
        if BY_KEY:
            if v is None:
                own_sum += value_sum
            else:
                store_rows(d_v, own, live, head, value_sum, HEADS, VALUE_WIDTH)
        store_rows(d_own, own, live, head, own_sum, HEADS, WIDTH)
    if att is not None and not BY_KEY:
        part = place[0] if WALK == HUBS else tl.program_id(2).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
        # A hub's part replaces the zeros that the launch before wrote for it.
        written = one_row(last_tile) > 0 if WALK == HUBS else always
        store_rows(d_att, one_row(part), written, head, slot_sums(att_sum), HEADS, WIDTH)
