"""The Triton kernels of GIST attention. A program owns one node, or one table row, and its slots are pairs."""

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
from gist_kernels.device.blocks import locate
from gist_kernels.device.launch import Bundle, Pointer, Value


@triton.jit
def _graph_of(node: Value, node_ptr: Pointer, pair_ptr: Pointer, batch: Pointer) -> tuple[Value, Value, Value]:
    """The first node, the size and the first pair of a node's graph."""
    graph = tl.load(batch + node)
    first = tl.load(node_ptr + graph)
    return first, tl.load(node_ptr + graph + 1) - first, tl.load(pair_ptr + graph)


@triton.jit
def _table_rows(index: Pointer, table_rows: Value, pair: Value, live: Value) -> tuple[Value, Value]:
    """Each pair's row of e, and whether it is there to be read."""
    if index is None:
        return pair, live
    else:
        row = tl.load(index + pair, mask=live, other=0).to(tl.int64)
        return row, live & (row >= 0) & (row < table_rows)


@triton.jit
def _pair_gradient(
    z: Value,
    value: Value,
    upstream: Bundle,
    live: Value,
    scale: Value,
    seed: Pointer,
    threshold: Value,
    gain: Value,
    u: Value,
    head: Value,
    position: Value,
) -> tuple[Value, Value]:
    """The gradient of z, and the weight after dropout."""
    incoming, pair_incoming, log_total, mean = upstream
    weight = exp(tl.where(live, head_sums(z) * scale - log_total, LOWEST))
    kept = dropped(weight, seed, threshold, gain, u, head, position)
    d_weight = head_sums(incoming * value) + head_sums(pair_incoming * z)
    return tl.fma(kept, pair_incoming, (kept * d_weight - weight * mean) * scale), kept


@triton.jit
def _upstream(
    saved: Bundle,
    u: Value,
    live: Value,
    head: Value,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
) -> tuple:
    grad, pair_grad, log_totals, means = saved
    return (
        load_rows(grad, HEADS * VALUE_WIDTH, u, live, head, HEADS, VALUE_WIDTH),
        load_rows(pair_grad, HEADS * WIDTH, u, live, head, HEADS, WIDTH),
        load_rows(log_totals, HEADS, u, live, head, HEADS, 1),
        load_rows(means, HEADS, u, live, head, HEADS, 1),
    )


@triton.jit(do_not_specialize=["table_rows", "threshold"])
def attend(
    q: Pointer,
    k: Pointer,
    v: Pointer,
    e: Pointer,
    q_stride: Value,
    k_stride: Value,
    v_stride: Value,
    e_stride: Value,
    index: Pointer,
    table_rows: Value,
    node_ptr: Pointer,
    pair_ptr: Pointer,
    batch: Pointer,
    scale: Value,
    seed: Pointer,
    threshold: Value,
    gain: Value,
    values: Pointer,
    pair_values: Pointer,
    log_totals: Pointer,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    first, n, first_pair = _graph_of(tl.program_id(0), node_ptr, pair_ptr, batch)
    u, head, always = one_row(tl.program_id(0)), head_lanes(tl.program_id(1), GROUP), one_row(0) == 0
    query = load_rows(q, q_stride, u, always, head, HEADS, WIDTH)
    highest, total = tl.full((SLOTS, GROUP, 1), LOWEST, tl.float32), tl.zeros((SLOTS, GROUP, 1), tl.float32)
    summed = tl.zeros((SLOTS, GROUP, lane_count(VALUE_WIDTH)), tl.float32)
    pair_summed = tl.zeros((SLOTS, GROUP, lane_count(WIDTH)), tl.float32)
    for start in range(0, n.to(tl.int32), SLOTS):
        w = start + tl.arange(0, SLOTS)[:, None, None]
        live = w < n
        row, readable = _table_rows(index, table_rows, first_pair + (u - first) * n + w, live)
        both = query + load_rows(k, k_stride, first + w, live, head, HEADS, WIDTH)
        z = both * load_rows(e, e_stride, row, readable, head, HEADS, WIDTH)
        # An index out of range is not read, and makes its query's results NaN.
        highest, decay, weight = softmax_step(highest, tl.where(readable, head_sums(z) * scale, float("nan")), live)
        total = tl.fma(total, decay, weight)
        weight = dropped(weight, seed, threshold, gain, u, head, w)
        summed = tl.fma(weight, load_rows(v, v_stride, first + w, live, head, HEADS, VALUE_WIDTH), summed * decay)
        pair_summed = tl.fma(weight, z, pair_summed * decay)
    highest, total, shares = merge_slots(highest, total)
    store_rows(values, u, always, head, slot_sums(summed * shares) / total, HEADS, VALUE_WIDTH)
    store_rows(pair_values, u, always, head, slot_sums(pair_summed * shares) / total, HEADS, WIDTH)
    store_rows(log_totals, u, always, head, highest + tl.log(total), HEADS, 1)


@triton.jit(do_not_specialize=["table_rows", "threshold", "copies"])
def differentiate(
    q: Pointer,
    k: Pointer,
    v: Pointer,
    e: Pointer,
    q_stride: Value,
    k_stride: Value,
    v_stride: Value,
    e_stride: Value,
    index: Pointer,
    table_rows: Value,
    node_ptr: Pointer,
    pair_ptr: Pointer,
    batch: Pointer,
    scale: Value,
    seed: Pointer,
    threshold: Value,
    gain: Value,
    grad: Pointer,
    pair_grad: Pointer,
    log_totals: Pointer,
    means: Pointer,
    values: Pointer,
    pair_values: Pointer,
    d_own: Pointer,
    d_v: Pointer,
    d_e: Pointer,
    copies: Value,
    pair_query: Pointer,
    BY_KEY: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """By key, this writes dk to `d_own`, and dv. By query it writes dq, `means`, and one of two things.

    Either it adds e's gradient to one of the `copies` tables in `d_e`, or it notes each pair's query
    in `pair_query` for `sum_table`.
    """
    first, n, first_pair = _graph_of(tl.program_id(0), node_ptr, pair_ptr, batch)
    own, head, always = one_row(tl.program_id(0)), head_lanes(tl.program_id(1), GROUP), one_row(0) == 0
    saved = (grad, pair_grad, log_totals, means)
    if BY_KEY:
        own_row = load_rows(k, k_stride, own, always, head, HEADS, WIDTH)
        value = load_rows(v, v_stride, own, always, head, HEADS, VALUE_WIDTH)
    else:
        own_row = load_rows(q, q_stride, own, always, head, HEADS, WIDTH)
        incoming, pair_incoming, log_total, _ = _upstream(
            (grad, pair_grad, log_totals, log_totals), own, always, head, HEADS, WIDTH, VALUE_WIDTH
        )
        mean = head_sums(incoming * load_rows(values, HEADS * VALUE_WIDTH, own, always, head, HEADS, VALUE_WIDTH))
        mean += head_sums(pair_incoming * load_rows(pair_values, HEADS * WIDTH, own, always, head, HEADS, WIDTH))
        store_rows(means, own, always, head, mean, HEADS, 1)
    own_sum = tl.zeros((SLOTS, GROUP, lane_count(WIDTH)), tl.float32)
    value_sum = tl.zeros((SLOTS, GROUP, lane_count(VALUE_WIDTH)), tl.float32)
    for start in range(0, n.to(tl.int32), SLOTS):
        far = first + start + tl.arange(0, SLOTS)[:, None, None]
        live = far < first + n
        if BY_KEY:
            u, w = far, own
            both = own_row + load_rows(q, q_stride, far, live, head, HEADS, WIDTH)
            upstream = _upstream(saved, far, live, head, HEADS, WIDTH, VALUE_WIDTH)
        else:
            u, w = own, far
            both = own_row + load_rows(k, k_stride, far, live, head, HEADS, WIDTH)
            value = load_rows(v, v_stride, far, live, head, HEADS, VALUE_WIDTH)
            upstream = (incoming, pair_incoming, log_total, mean)
        pair = first_pair + (u - first) * n + w - first
        row, readable = _table_rows(index, table_rows, pair, live)
        vector = load_rows(e, e_stride, row, readable, head, HEADS, WIDTH)
        d_z, kept = _pair_gradient(
            both * vector, value, upstream, live, scale, seed, threshold, gain, u, head, w - first
        )
        own_sum = tl.fma(d_z, vector, own_sum)
        if BY_KEY:
            value_sum = tl.fma(kept, upstream[0], value_sum)
        elif index is None:
            store_rows(d_e, row, live, head, d_z * both, HEADS, WIDTH)
        elif pair_query is None:
            copy = (tl.program_id(0) % copies).to(tl.int64)
            add_rows(d_e, copy * table_rows + row, readable, head, d_z * both, HEADS, WIDTH)
        else:
            tl.store(pair_query + pair, tl.program_id(0), mask=live & (one_row(tl.program_id(1)) == 0))
    store_rows(d_own, own, always, head, slot_sums(own_sum), HEADS, WIDTH)
    if BY_KEY:
        store_rows(d_v, own, always, head, slot_sums(value_sum), HEADS, VALUE_WIDTH)


@triton.jit(do_not_specialize=["table_rows", "threshold"])
def sum_table(
    q: Pointer,
    k: Pointer,
    v: Pointer,
    e: Pointer,
    q_stride: Value,
    k_stride: Value,
    v_stride: Value,
    e_stride: Value,
    sorted_index: Pointer,
    table_rows: Value,
    node_ptr: Pointer,
    pair_ptr: Pointer,
    batch: Pointer,
    scale: Value,
    seed: Pointer,
    threshold: Value,
    gain: Value,
    grad: Pointer,
    pair_grad: Pointer,
    log_totals: Pointer,
    means: Pointer,
    order: Pointer,
    order_ptr: Pointer,
    pair_query: Pointer,
    d_e: Pointer,
    overflow: Pointer,
    CHUNK: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """Sum up to CHUNK of one table row's pairs. A row's first chunk goes to `d_e`, and the others to `overflow`."""
    program, head, always = tl.program_id(0), head_lanes(tl.program_id(1), GROUP), one_row(0) == 0
    row, begin, count, chunk = locate(program, order_ptr, sorted_index, 0, table_rows, CHUNK)
    vector = load_rows(e, e_stride, one_row(row), always, head, HEADS, WIDTH)
    summed = tl.zeros((SLOTS, GROUP, lane_count(WIDTH)), tl.float32)
    for start in range(chunk, tl.minimum(chunk + CHUNK, count), SLOTS):
        place = start + tl.arange(0, SLOTS)[:, None, None]
        live = place < count
        pair = tl.load(order + begin + place, mask=live, other=0)
        u = tl.load(pair_query + pair).to(tl.int64)
        first, n, first_pair = _graph_of(u, node_ptr, pair_ptr, batch)
        w = pair - first_pair - (u - first) * n
        both = load_rows(q, q_stride, u, live, head, HEADS, WIDTH)
        both += load_rows(k, k_stride, first + w, live, head, HEADS, WIDTH)
        value = load_rows(v, v_stride, first + w, live, head, HEADS, VALUE_WIDTH)
        upstream = _upstream((grad, pair_grad, log_totals, means), u, live, head, HEADS, WIDTH, VALUE_WIDTH)
        summed += (
            _pair_gradient(both * vector, value, upstream, live, scale, seed, threshold, gain, u, head, w)[0] * both
        )
    total = slot_sums(summed)
    store_rows(d_e, one_row(row), one_row(program) < table_rows, head, total, HEADS, WIDTH)
    store_rows(overflow, one_row(program - table_rows), one_row(program) >= table_rows, head, total, HEADS, WIDTH)
