"""All-pairs counts on the CPU. The lanes of a vector are the columns of a few neighbouring pairs.

A graph's bitsets are laid out [word, node, slot]. Slots 0 to k-1 hold the shells, or the balls, and
slot k the whole k-hop ball. Words in which u's ball is empty are skipped, so a sparse graph costs
little more than writing its result.
"""

from functools import cache

import numpy as np
import torch
from numba import types
from torch import Tensor

from gist_kernels.host import threads
from gist_kernels.host.buffers import Array, flat, scratch
from gist_kernels.host.jit import Kernel, kernel
from gist_kernels.host.lanes import Lanes, macro
from gist_kernels.host.simd import add_to, filled, first_lanes, load, popcount, store, store_first, where
from gist_kernels.host.tasks import claimed
from gist_kernels.packed import Columns, Packed, Partition, Span
from gist_kernels.sizes import ceil_div, next_power_of_two, offsets

_NODES_PER_TASK = 64
# A task meets this many v at a time, so that their bitsets stay in the L2 cache.
_V_BLOCK = 256
_WORDS_PER_TASK = 8


@macro
def _u_columns(slots: Lanes, k: int, shells: bool, pairs: int) -> Lanes:
    return slots.pick([a for a, _ in Columns(k, shells).cells] * pairs)


@macro
def _v_columns(slots: Lanes, k: int, shells: bool, pairs: int) -> Lanes:
    stride = slots.count // pairs
    return slots.pick(pair * stride + b for pair in range(pairs) for _, b in Columns(k, shells).cells)


@macro
def _features(counts: Lanes, u_sizes: Lanes, v_sizes: Lanes, k: int, shells: bool, pairs: int) -> Lanes:
    """A T column holds the shell's meeting with the other node's ball so far; T is the rest of the shell."""
    counts = counts.view(types.int32)
    if not shells:
        return counts
    cells = Columns(k, shells).cells * pairs
    of_u = counts.constant([b == k for _, b in cells], types.boolean)
    is_rest = counts.constant([k in cell for cell in cells], types.boolean)
    sizes = where(of_u, u_sizes, _v_columns(v_sizes, k, shells, pairs))
    return where(is_rest, sizes - counts, counts)


@cache
def _kernels(k: int, shells: bool) -> tuple[Kernel, Kernel]:
    slots = next_power_of_two(k + 1)

    @kernel(k, shells)
    def spread(
        queue: Array,
        node_ptr: Array,
        word_ptr: Array,
        set_ptr: Array,
        arc_ptr: Array,
        neighbour: Array,
        max_nodes: int,
        sets: Array,
    ) -> None:
        """One word is 32 breadth-first searches, which advance together."""
        inner, ball = np.empty(max_nodes, np.uint32), np.empty(max_nodes, np.uint32)
        for task in claimed(queue):
            graph = np.searchsorted(word_ptr, task * _WORDS_PER_TASK, side="right") - 1
            for number in range(task * _WORDS_PER_TASK, min((task + 1) * _WORDS_PER_TASK, word_ptr[-1])):
                while number >= word_ptr[graph + 1]:
                    graph += 1
                first, word = node_ptr[graph], number - word_ptr[graph]
                n = node_ptr[graph + 1] - first
                plane = set_ptr[graph] + word * n
                ball[:n] = 0
                for u in range(32 * word, min(32 * word + 32, n)):
                    ball[u] = 1 << (u & 31)
                for hop in range(k):
                    for u in range(n):
                        inner[u] = ball[u]
                    for u in range(n):
                        if inner[u]:
                            for arc in range(arc_ptr[first + u], arc_ptr[first + u + 1]):
                                ball[np.uint64(neighbour[np.uint64(arc)] - first)] |= inner[u]
                    for u in range(n):
                        at = np.uint64((plane + u) * slots)
                        sets[at + np.uint64(hop)] = ball[u] ^ inner[u] if shells and hop > 0 else ball[u]
                        sets[at + np.uint64(k)] = ball[u]

    @kernel(k, shells)
    def measure(node_ptr: Array, set_ptr: Array, sets: Array, sizes: Array) -> None:
        for graph in range(len(node_ptr) - 1):
            first, n = node_ptr[graph], node_ptr[graph + 1] - node_ptr[graph]
            for word in range((n + 31) // 32):
                for u in range(n):
                    bits = load(sets, (set_ptr[graph] + word * n + u) * slots, slots)
                    add_to(sizes, (first + u) * slots, popcount(bits))

    return spread, measure


@cache
def _pair_kernel(k: int, shells: bool, dtype: torch.dtype) -> Kernel:
    slots, width = next_power_of_two(k + 1), Columns(k, shells).width
    step = min(8, max(1, next_power_of_two(64 // width + 1) // 2))
    step_slots, lanes = step * slots, step * width
    stride = next_power_of_two(lanes)

    @kernel(k, shells, dtype)
    def count_pairs(
        queue: Array,
        node_ptr: Array,
        pair_ptr: Array,
        batch: Array,
        set_ptr: Array,
        sets: Array,
        sizes: Array,
        max_words: int,
        start: int,
        stop: int,
        first_row: int,
        out: Array,
    ) -> None:
        u_words, planes = scratch(max_words * stride, np.uint32), np.empty(max_words, np.int64)
        for task in claimed(queue):
            begin = start + task * _NODES_PER_TASK
            task_end = min(begin + _NODES_PER_TASK, stop)
            while begin < task_end:
                graph = batch[begin]
                first, n = node_ptr[graph], node_ptr[graph + 1] - node_ptr[graph]
                end = min(task_end, first + n)
                for v_start in range(0, n, _V_BLOCK):
                    v_stop = min(v_start + _V_BLOCK, n)
                    for u in range(begin - first, end - first):
                        used = 0
                        for word in range((n + 31) // 32):
                            plane = set_ptr[graph] + word * n
                            bits = load(sets, (plane + u) * slots, slots)
                            store(u_words, used * stride, _u_columns(bits, k, shells, step))
                            planes[used] = plane
                            used += sets[(plane + u) * slots + k] != 0
                        u_sizes = _u_columns(load(sizes, (first + u) * slots, slots), k, shells, step)
                        row = pair_ptr[graph] - first_row + u * n
                        for v in range(v_start, v_stop, step):
                            counts = filled(sets, 0, lanes)
                            for i in range(used):
                                v_bits = load(sets, (planes[np.uint64(i)] + v) * slots, step_slots)
                                u_bits = first_lanes(load(u_words, i * stride, stride), lanes)
                                counts += popcount(u_bits & _v_columns(v_bits, k, shells, step))
                            v_sizes = load(sizes, (first + v) * slots, step_slots)
                            features = _features(counts, u_sizes, v_sizes, k, shells, step)
                            if v + step <= v_stop:
                                store(out, (row + v) * width, features)
                            else:
                                store_first(out, (row + v) * width, features, (v_stop - v) * width)
                begin = end

    return count_pairs


def working_bytes(pairs: int, max_nodes: int, k: int) -> int:
    return pairs * next_power_of_two(k + 1) // 8


class Bitsets:
    """Every node's shells or balls, one bit for each node of its graph."""

    def __init__(self, graphs: Packed, host: Partition, columns: Columns) -> None:
        self._graphs, self._columns = graphs, columns
        node_ptr = host.node_ptr.numpy()
        nodes = node_ptr[1:] - node_ptr[:-1]
        words = (nodes + 31) // 32
        word_ptr, self._set_ptr = offsets(words), offsets(nodes * words)
        max_nodes = int(nodes.max())
        self._max_words = ceil_div(max_nodes, 32)
        # The pair kernel reads up to 8 nodes at once, and discards those past a graph's end.
        slots = next_power_of_two(columns.k + 1)
        self._sets = np.zeros((self._set_ptr[-1] + 8) * slots, np.uint32)
        self._sizes = np.zeros((node_ptr[-1] + 8) * slots, np.int32)
        spread, measure = _kernels(*columns)
        threads.run(
            spread,
            ceil_div(int(word_ptr[-1]), _WORDS_PER_TASK),
            4 * columns.k * int(self._set_ptr[-1]),
            node_ptr,
            word_ptr,
            self._set_ptr,
            graphs.arc_ptr.numpy(),
            graphs.neighbour.numpy(),
            max_nodes,
            self._sets,
        )
        measure(node_ptr, self._set_ptr, self._sets, self._sizes)

    def count(self, span: Span, out: Tensor) -> None:
        """Fill `out` [rows, C] with a span of all pairs."""
        graphs, (start, stop, first_row, _) = self._graphs, span
        threads.run(
            _pair_kernel(*self._columns, out.dtype),
            ceil_div(stop - start, _NODES_PER_TASK),
            out.numel() / 6,
            graphs.node_ptr.numpy(),
            graphs.pair_ptr.numpy(),
            graphs.batch.numpy(),
            self._set_ptr,
            self._sets,
            self._sizes,
            self._max_words,
            start,
            stop,
            first_row,
            flat(out),
        )
