"""Launching attention through a neighbour list on the CPU."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from gist_kernels.host import threads
from gist_kernels.host.attention import add_parts, dropout_arguments, memory
from gist_kernels.host.buffers import Array
from gist_kernels.sizes import ceil_div
from gist_kernels.subgraph_attention.cpu_batch import as_bag_if_batched
from gist_kernels.subgraph_attention.cpu_local_kernels import ITEMS_PER_TASK, stages
from gist_kernels.subgraph_attention.cpu_walk import FEW_COPIES
from gist_kernels.subgraph_attention.problem import Gradients, Problem

# A graph of this many rows, or of this share of the batch, is not worth dividing among threads.
_SMALL_ROWS, _SMALL_SHARE = 4096, 1 / 32


def _runner(problem: Problem, log_totals: Array) -> Callable[..., None]:
    """`run(stage, ...)`, where `stage` names one of `stages`."""
    q, k, v, att, terms, seed, axis, arcs, factor, dropout_p = problem
    assert arcs is not None
    values = problem.values
    (_, heads, width), value_width = q.shape, values.shape[2]
    flags = att is not None, terms is not None, v is None, seed is not None
    strides = q.stride(0), k.stride(0), values.stride(0), heads * width if terms is None else terms.stride(0)
    packed = strides == (heads * width, heads * width, heads * value_width, heads * width)
    kernels = stages(q.dtype, heads, width, value_width, *flags, packed)
    keys, lines = memory(k), axis and (axis.row_ptr.numpy(), axis.item_ptr.numpy(), axis.across)
    inputs = (
        memory(q),
        keys,
        keys if v is None else memory(v),
        keys if terms is None else memory(terms),
        strides,
        log_totals if att is None else memory(att),
        factor,
        dropout_arguments(seed, dropout_p),
    )

    def run(stage: str, *arguments: object) -> None:
        ptr, other = map(Tensor.numpy, arcs[3:5] if stage == "by key" else arcs[:2])
        items = len(ptr) - 1
        layout = lines or (whole := np.array([0, items]), whole, False)
        visits = int(layout[0][-1]) * (1 + len(other) / max(items, 1))
        cost = visits * (8 + heads * (width + value_width) / 8)
        threads.run(kernels[stage], ceil_div(items, ITEMS_PER_TASK), cost, *layout, ptr, other, *inputs, *arguments)

    return run


def forward(problem: Problem, out: Tensor, log_totals: Tensor) -> None:
    logs = memory(log_totals)
    _runner(problem, logs)("forward", memory(out), logs)


def _takes_one_pass(problem: Problem) -> bool:
    """It sums in place, so not in half precision. The choice ignores the threads, so that the bits do too."""
    if problem.axis is None or problem.q.itemsize < 4:
        return False
    rows = problem.q.shape[0]
    if rows <= _SMALL_ROWS:
        return True
    # The most that a task may be unable to share: a graph, or without terms a few of its copies.
    ptr, copies = (problem.axis.item_ptr, FEW_COPIES) if problem.terms is None else (problem.axis.row_ptr, 1)
    return copies * int(ptr.diff().max()) <= max(_SMALL_ROWS, _SMALL_SHARE * rows)


def backward(problem: Problem, grad: Tensor, log_totals: Tensor, into: Gradients) -> None:
    problem = as_bag_if_batched(problem)
    assert problem.arcs is not None
    logs, d_k = memory(log_totals), memory(into.k)
    run, d_att = _runner(problem, logs), logs[:0] if into.att is None else memory(into.att)
    att_parts = np.zeros((ceil_div(problem.arcs.ptr.shape[0] - 1, ITEMS_PER_TASK), len(d_att)), d_att.dtype)
    one_pass = _takes_one_pass(problem)
    means = logs[:0] if one_pass else np.empty_like(logs)
    saved = problem.arcs.reverse_arc.numpy(), memory(grad), grad.stride(0), logs, means
    d_v, d_terms = d_k[:0] if into.v is None else memory(into.v), logs[:0] if into.terms is None else memory(into.terms)
    gradients = memory(into.q), d_k, d_v, att_parts.ravel(), d_terms
    for stage in ["one pass"] if one_pass else ["by query", "by key"]:
        run(stage, *saved, *gradients)
    add_parts(att_parts, d_att)
