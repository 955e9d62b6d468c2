"""Subgraph attention on a GPU: choosing the walk and its grid."""

from typing import Any

import torch
from torch import Tensor

from gist_kernels.device.attention import tiling
from gist_kernels.device.blocks import block_programs
from gist_kernels.device.launch import launch
from gist_kernels.dropout import threshold_and_gain
from gist_kernels.sizes import ceil_div
from gist_kernels.subgraph_attention.gpu_kernels import attend, differentiate
from gist_kernels.subgraph_attention.gpu_walk import ARCS, COPIES, HUBS, ROWS
from gist_kernels.subgraph_attention.problem import Gradients, Problem

_WARPS = {ROWS.value: 2, COPIES.value: 2, ARCS.value: 1, HUBS.value: 8}
# With fewer items than this, their copies are split among several programs to fill the card.
_ENOUGH_PROGRAMS = 4096

Launch = tuple[tuple[int, int, int], tuple[Any, ...], dict[str, Any]]


def _launches(problem: Problem, by_key: bool) -> list[Launch]:
    """For each launch of one pass: its grid, the arguments that both kernels start with, and its constants."""
    q, k, v, att, terms, seed, axis, arcs, factor, dropout_p = problem
    lists: tuple[Any, ...] = (None,) * 3 if arcs is None else arcs[3:6] if by_key else arcs[:3]
    graphs = 0 if axis is None else len(axis.row_ptr) - 1
    arguments = (
        q,
        k,
        v,
        terms,
        att,
        *(0 if tensor is None else tensor.stride(0) for tensor in (q, k, v, terms)),
        *((None,) * 3 if axis is None else axis[:3]),
        graphs,
        *lists,
        factor,
        seed,
        *threshold_and_gain(dropout_p),
    )
    launches = []
    for walk in (ARCS, HUBS) if axis is None else (ROWS if arcs is None else COPIES,):
        head_programs, constants = tiling(q, problem.values, _WARPS[walk.value])
        split = 1
        if walk is ROWS:
            programs = block_programs(graphs, len(q), constants["SLOTS"])
        else:
            programs = len(lists[2]) if walk is HUBS else len(lists[0]) - 1
        if walk is COPIES:
            split = min(ceil_div(_ENOUGH_PROGRAMS, programs), ceil_div(len(q), programs * constants["SLOTS"]))
        constants.update(WALK=walk.value, ACROSS=axis is not None and axis.across)
        launches.append(((programs, head_programs, split), arguments, constants))
    return launches


def forward(problem: Problem, out: Tensor, log_totals: Tensor) -> None:
    """As `cpu.forward`."""
    for grid, arguments, constants in _launches(problem, by_key=False):
        launch(attend, grid, *arguments, out, log_totals, **constants)


def backward(problem: Problem, grad: Tensor, out: Tensor, log_totals: Tensor, into: Gradients) -> None:
    """As `cpu.backward`."""
    by_query = _launches(problem, by_key=False)
    programs, _, split = by_query[0][0]
    att_parts = into.att.new_empty((split * programs, *into.att.shape))
    term_parts = into.terms if split == 1 else into.terms.new_zeros((split, *into.terms.shape))
    reverse_arc = None if problem.arcs is None else problem.arcs.reverse_arc
    saved = reverse_arc, len(into.terms), grad, grad.stride(0), out, log_totals, torch.empty_like(log_totals)
    for by_key, launches in ((False, by_query), (True, _launches(problem, by_key=True))):
        for grid, arguments, constants in launches:
            outputs = into.k if by_key else into.q, into.v, att_parts, term_parts
            launch(differentiate, grid, *arguments, *saved, *outputs, BY_KEY=by_key, **constants)
    torch.sum(att_parts, 0, out=into.att)
    if split > 1:
        torch.sum(term_parts, 0, out=into.terms)
