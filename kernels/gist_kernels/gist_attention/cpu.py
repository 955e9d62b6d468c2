"""GIST attention on the CPU. A vector holds several heads of one pair.

Backward is one pass. Each thread takes a fixed run of queries and sums into a table of its own, and
the tables are added in order, so busy rows cost nothing extra and the result is reproducible. Where
a table is too large to repay copying, the threads divide the heads instead.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from gist_kernels.gist_attention.problem import Problem
from gist_kernels.host import threads
from gist_kernels.host.attention import (
    LOWEST,
    cleared,
    dropout_arguments,
    dropped,
    heads_per_vector,
    log_total,
    memory,
    read,
    write,
)
from gist_kernels.host.buffers import CACHE_LINE_LANES, Array, empty
from gist_kernels.host.jit import Kernel, kernel
from gist_kernels.host.simd import (
    add_to,
    count_true,
    counting,
    exp,
    filled,
    load,
    maximum,
    prefetch,
    repeat,
    run_sums,
    store,
)
from gist_kernels.host.tasks import claimed
from gist_kernels.sizes import ceil_div

_NODES_PER_TASK = 16
_PAIRS_AHEAD = 6
# Forward rescales its sums only when a score passes their reference by this much, which seldom happens.
_HEADROOM = 8.0
_TABLE_COPY_BYTES = 64 << 20
# Where a row of the table has fewer pairs than this for each copy, dividing the heads costs less.
_USES_PER_COPY = 8
# Graphs within this share of a thread's pairs stay whole, so that their keys' gradients are summed in place.
_SMALL_SHARE = 1 / 8
# Backward holds six vectors of this many lanes in registers.
_LANES = 64
_DIVIDED_LANES = 32


@cache
def _kernels(
    dtype: torch.dtype, index_dtype: torch.dtype | None, group: int, width: int, value_width: int, drops: bool
) -> tuple[Kernel, Kernel]:
    variant = (dtype, index_dtype, group, width, value_width, drops)
    lanes, value_lanes, indexed = group * width, group * value_width, index_dtype is not None

    @kernel(*variant)
    def attend(
        queue: Array,
        node_ptr: Array,
        pair_ptr: Array,
        batch: Array,
        q: Array,
        k: Array,
        v: Array,
        e: Array,
        index: Array,
        strides: tuple[int, int, int, int],
        heads: int,
        scale: float,
        dropout: tuple,
        values: Array,
        pair_values: Array,
        log_totals: Array,
    ) -> None:
        q_stride, k_stride, v_stride, e_stride = strides
        for task in claimed(queue):
            for u in range(task * _NODES_PER_TASK, min((task + 1) * _NODES_PER_TASK, len(batch))):
                first, last = node_ptr[batch[u]], node_ptr[batch[u] + 1]
                origin = pair_ptr[batch[u]] + (u - first) * (last - first) - first
                for head in range(0, heads, group):
                    at, value_at = head * width, head * value_width
                    query = read(q, u * q_stride + at, lanes)
                    reference, total = filled(log_totals, LOWEST, group), filled(log_totals, 0.0, group)
                    summed, pair_summed = filled(log_totals, 0.0, value_lanes), filled(log_totals, 0.0, lanes)
                    for w in range(first, last):
                        row = origin + w
                        if indexed:
                            prefetch(
                                e, index[np.uint64(min(row + _PAIRS_AHEAD, len(index) - 1))] * e_stride + at, lanes
                            )
                            row = index[np.uint64(row)]
                        z = (query + read(k, w * k_stride + at, lanes)) * read(e, row * e_stride + at, lanes)
                        score = run_sums(z, group) * scale
                        if count_true(score - reference > _HEADROOM):
                            decay = exp(reference - maximum(score, reference))
                            reference, total = maximum(score, reference), total * decay
                            summed *= repeat(decay, value_width)
                            pair_summed *= repeat(decay, width)
                        weight = exp(score - reference)
                        total += weight
                        if drops:
                            weight = dropped(weight, dropout, u, counting(q, head, 1, group), w - first)
                        value = read(v, w * v_stride + value_at, value_lanes)
                        summed += repeat(weight, value_width) * value
                        pair_summed += repeat(weight, width) * z
                    write(values, u * heads * value_width + value_at, summed * repeat(1.0 / total, value_width))
                    write(pair_values, u * heads * width + at, pair_summed * repeat(1.0 / total, width))
                    store(log_totals, u * heads + head, log_total(reference, total))

    @kernel(*variant)
    def differentiate(
        queue: Array,
        node_ptr: Array,
        pair_ptr: Array,
        batch: Array,
        q: Array,
        k: Array,
        v: Array,
        e: Array,
        index: Array,
        strides: tuple[int, int, int, int],
        heads: int,
        scale: float,
        dropout: tuple,
        cuts: Array,
        longest: int,
        grad: Array,
        pair_grad: Array,
        values: Array,
        pair_values: Array,
        log_totals: Array,
        d_q: Array,
        key_sums: Array,
        value_sums: Array,
        d_e: Array,
        table_copies: Array,
    ) -> None:
        """The sums have a row for each node, then `longest` rows for each part that starts inside a graph."""
        q_stride, k_stride, v_stride, e_stride = strides
        for task in claimed(queue):
            part, head = task // (heads // group), task % (heads // group) * group
            at, value_at = head * width, head * value_width
            if indexed:
                table = table_copies[(part - 1) * len(d_e) : part * len(d_e)] if part else d_e
            for u in range(cuts[part], cuts[part + 1]):
                first, last = node_ptr[batch[u]], node_ptr[batch[u] + 1]
                origin = pair_ptr[batch[u]] + (u - first) * (last - first) - first
                shift = len(batch) + (part - 1) * longest - first if first < cuts[part] else 0
                own, value_own = u * heads * width + at, u * heads * value_width + value_at
                query, log = read(q, u * q_stride + at, lanes), load(log_totals, u * heads + head, group)
                incoming, pair_incoming = read(grad, value_own, value_lanes), read(pair_grad, own, lanes)
                mean = run_sums(incoming * read(values, value_own, value_lanes), group)
                mean += run_sums(pair_incoming * read(pair_values, own, lanes), group)
                query_sum = filled(log_totals, 0.0, lanes)
                for w in range(first, last):
                    row = origin + w
                    if indexed:
                        soon = index[np.uint64(min(row + _PAIRS_AHEAD, len(index) - 1))]
                        prefetch(e, soon * e_stride + at, lanes)
                        prefetch(table, soon * heads * width + at, lanes)
                        row = index[np.uint64(row)]
                    both, pair = query + read(k, w * k_stride + at, lanes), read(e, row * e_stride + at, lanes)
                    z = both * pair
                    weight = exp(run_sums(z, group) * scale - log)
                    kept = dropped(weight, dropout, u, counting(q, head, 1, group), w - first) if drops else weight
                    products = incoming * read(v, w * v_stride + value_at, value_lanes)
                    if width == value_width:
                        d_weight = run_sums(products + pair_incoming * z, group)
                    else:
                        d_weight = run_sums(products, group) + run_sums(pair_incoming * z, group)
                    d_z = repeat((kept * d_weight - weight * mean) * scale, width) + repeat(kept, width) * pair_incoming
                    query_sum += d_z * pair
                    add_to(key_sums, (shift + w) * heads * width + at, d_z * pair)
                    add_to(
                        value_sums, (shift + w) * heads * value_width + value_at, repeat(kept, value_width) * incoming
                    )
                    if indexed:
                        add_to(table, row * heads * width + at, d_z * both)
                    else:
                        write(d_e, row * heads * width + at, d_z * both)
                write(d_q, own, query_sum)

    return attend, differentiate


@cache
def _range_check(index_dtype: torch.dtype) -> Kernel:
    """A kernel starts sooner than a NumPy reduction, which shows on a tiny graph."""

    @kernel(index_dtype)
    def all_below(rows: Array, limit: int) -> bool:
        highest = np.uint64(0)
        for at in range(len(rows)):
            highest = max(highest, np.uint64(rows[at]))  # negative values wrap
        return bool(highest < np.uint64(limit))

    return all_below


def _checked_rows(index: Tensor, e: Tensor) -> Array:
    """`index` [P] as an array, if it names rows of `e` [U, H, D]."""
    rows = index.numpy()
    if not _range_check(index.dtype)(rows, e.shape[0]):
        raise IndexError(f"index runs from {rows.min()} to {rows.max()}, out of range for the {len(e)} rows of e")
    return rows


class _Launch:
    """What both passes start with."""

    def __init__(self, problem: Problem) -> None:
        q, k, v, e, index, seed, node_ptr, pair_ptr, batch, scale, dropout_p = problem
        (self.nodes, self.heads, self.width), self.value_width = q.shape, v.shape[2]
        self.node_ptr, self.pair_ptr = node_ptr.numpy(), pair_ptr.numpy()
        self.pairs = int(self.pair_ptr[-1])
        self.cost = self.pairs * (7 + self.heads * (self.width + self.value_width) / 4)
        rows = self.pair_ptr if index is None else _checked_rows(index, e)
        self._types, self._drops = (q.dtype, None if index is None else index.dtype), seed is not None
        self._inputs = (
            self.node_ptr,
            self.pair_ptr,
            batch.numpy(),
            *map(memory, (q, k, v, e)),
            rows,
            (q.stride(0), k.stride(0), v.stride(0), e.stride(0)),
            self.heads,
            scale,
            dropout_arguments(seed, dropout_p),
        )

    def group(self, lanes: int) -> int:
        return heads_per_vector(self.heads, max(self.width, self.value_width), lanes)

    def run(self, stage: int, group: int, tasks: int, *arguments: object) -> None:
        own = _kernels(*self._types, group, self.width, self.value_width, self._drops)[stage]
        threads.run(own, tasks, self.cost, *self._inputs, *arguments)


def forward(problem: Problem, outputs: tuple[Tensor, ...]) -> None:
    """Fill the two results, [N, H, Dv] and [N, H, D], and the log-totals [N, H]."""
    launch = _Launch(problem)
    launch.run(0, launch.group(_LANES), ceil_div(launch.nodes, _NODES_PER_TASK), *map(memory, outputs))


def _cut(launch: _Launch, parts: int) -> tuple[Array, int]:
    """The nodes [parts + 1] that divide the pairs evenly, and the longest graph; or 0 if no graph is divided."""
    shares, longest = np.arange(parts + 1) * launch.pairs // parts, int(np.diff(launch.node_ptr).max())
    if longest**2 * parts <= _SMALL_SHARE * launch.pairs:
        return launch.node_ptr[launch.pair_ptr.searchsorted(shares)], 0
    return np.interp(shares, launch.pair_ptr, launch.node_ptr).round().astype(np.int64), longest


def backward(
    problem: Problem, incoming: tuple[Tensor, ...], outputs: tuple[Tensor, ...], gradients: tuple[Tensor, ...]
) -> None:
    """Fill the gradients of q, k, v and e; a table's is in the accumulation type. All arguments are contiguous."""
    (d_q, d_k, d_v, d_e), launch = gradients, _Launch(problem)
    nodes, node_ptr, indexed, summed = launch.nodes, launch.node_ptr, problem.index is not None, outputs[2].dtype
    parts = workers = threads.count_for(launch.cost)
    if indexed and workers > 1:
        uses, groups = launch.pairs // d_e.shape[0], launch.heads // launch.group(_DIVIDED_LANES)
        # The fewest parts that give each thread as many groups of heads, or more if copies are cheap.
        worthwhile = min(uses, workers // math.gcd(workers, groups)) if uses < _USES_PER_COPY * workers else workers
        parts = max(1, min(worthwhile, 1 + _TABLE_COPY_BYTES // d_e.nbytes))
    most = _LANES if parts == workers else _DIVIDED_LANES
    group = launch.group(max(CACHE_LINE_LANES, min(most, launch.heads * launch.width * parts // workers)))
    cuts, longest = (np.array([0, nodes]), 0) if parts == 1 else _cut(launch, parts)
    in_place = longest == 0 and d_k.dtype == summed
    sums = [
        like if in_place else empty((nodes + (parts - 1) * longest, *like.shape[1:]), summed) for like in (d_k, d_v)
    ]
    key_sums, value_sums = map(cleared, sums)
    copies = empty((parts - 1, *d_e.shape), summed) if indexed and parts > 1 else None
    tables = cleared(d_e) if indexed else memory(d_e), key_sums[:0] if copies is None else cleared(copies)
    arrays = *map(memory, (*incoming, *outputs, d_q)), key_sums, value_sums, *tables
    launch.run(1, group, parts * (launch.heads // group), cuts, longest, *arrays)
    for copy in () if copies is None else copies:
        d_e += copy
    for total, gradient in () if in_place else zip(sums, (d_k, d_v), strict=True):
        for part in range(1, parts if longest else 0):
            graph = node_ptr.searchsorted(cuts[part], side="right") - 1
            first, last = node_ptr[graph], node_ptr[min(graph + 1, len(node_ptr) - 1)]
            total[first:last] += total[nodes + (part - 1) * longest :][: last - first]
        gradient.copy_(total[:nodes])
