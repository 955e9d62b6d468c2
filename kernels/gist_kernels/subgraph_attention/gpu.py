"""Subgraph attention on a GPU: choosing the walk and its grid."""

from typing import Any

import torch
from torch import Tensor

from gist_kernels.adjacency.arcs import Arcs
from gist_kernels.device.attention import Tile, tiling
from gist_kernels.device.blocks import block_programs
from gist_kernels.device.launch import launch
from gist_kernels.dropout import threshold_and_gain
from gist_kernels.sizes import ceil_div
from gist_kernels.subgraph_attention.gpu_kernels import attend, differentiate
from gist_kernels.subgraph_attention.gpu_walk import ARCS, COPIES, HUBS, ROWS
from gist_kernels.subgraph_attention.problem import Gradients, Problem

# For each walk, the tiles of forward and of backward.
_TILES = {
    ROWS.value: (Tile(2, 8), Tile(2, 4)),
    COPIES.value: (Tile(2, 4), Tile(2, 4)),
    ARCS.value: (Tile(1, 4), Tile(1, 4)),
    HUBS.value: (Tile(16, 4, 1), Tile(16, 4, 1)),
}
# With fewer items than this, their copies are split among several programs to fill the card.
_ENOUGH_PROGRAMS = 4096
_NO_ARCS: tuple[Any, ...] = (None,) * len(Arcs._fields)

Launch = tuple[tuple[int, int, int], dict[str, Any]]


def _arguments(problem: Problem, lists: tuple[Any, ...]) -> tuple[Any, ...]:
    """What both kernels start with. `lists` is one direction of the arcs."""
    q, k, v, att, terms, seed, axis, _, factor, dropout_p = problem
    strides = q.stride(0), k.stride(0), 0 if v is None else v.stride(0), 0 if terms is None else terms.stride(0)
    lines = (None, None, None, 0) if axis is None else (*axis[:3], axis.row_ptr.shape[0] - 1)
    return q, k, v, terms, att, *strides, *lines, *lists, factor, seed, *threshold_and_gain(dropout_p)


def _launches(problem: Problem, lists: tuple[Any, ...], backward: bool) -> list[Launch]:
    """The grid and the constants of each launch of one pass."""
    (rows, heads, width), axis, (ptr, _, hubs) = problem.q.shape, problem.axis, lists
    walks = (ROWS,) if ptr is None else (ARCS, HUBS) if hubs.shape[0] else (ARCS if axis is None else COPIES,)
    launches = []
    for walk in walks:
        head_programs, tile = tiling(heads, width, problem.values.shape[2], _TILES[walk.value][backward])
        split = 1
        if axis is not None and walk is ROWS:
            programs = block_programs(axis.row_ptr.shape[0] - 1, rows, tile["SLOTS"])
        else:
            programs = hubs.shape[0] if walk is HUBS else ptr.shape[0] - 1
        if walk is COPIES:
            split = min(ceil_div(_ENOUGH_PROGRAMS, programs), ceil_div(rows, programs * tile["SLOTS"]))
        constants = {"WALK": walk.value, "ACROSS": axis is not None and axis.across, **tile}
        launches.append(((programs, head_programs, split), constants))
    return launches


def forward(problem: Problem, out: Tensor, log_totals: Tensor) -> None:
    """As `cpu.forward`."""
    lists = (problem.arcs or _NO_ARCS)[:3]
    for grid, constants in _launches(problem, lists, backward=False):
        launch(attend, grid, *_arguments(problem, lists), out, log_totals, **constants)


def backward(problem: Problem, grad: Tensor, out: Tensor, log_totals: Tensor, into: Gradients) -> None:
    """As `cpu.backward`."""
    arcs = problem.arcs or _NO_ARCS
    by_query, by_key = _launches(problem, arcs[:3], backward=True), _launches(problem, arcs[3:6], backward=True)
    programs, _, split = by_query[0][0]
    att_parts = None if into.att is None else into.att.new_empty((split * programs, *into.att.shape))
    term_parts, term_rows = into.terms, 0 if into.terms is None else into.terms.shape[0]
    if into.terms is not None and split > 1:
        term_parts = into.terms.new_zeros((split, *into.terms.shape))
    saved = arcs[6], term_rows, grad, grad.stride(0), out, log_totals, torch.empty_like(log_totals)
    for launches, lists, d_own in ((by_query, arcs[:3], into.q), (by_key, arcs[3:6], into.k)):
        arguments = *_arguments(problem, lists), *saved, d_own, into.v, att_parts, term_parts
        for grid, constants in launches:
            launch(differentiate, grid, *arguments, BY_KEY=launches is by_key, **constants)
    if att_parts is not None:
        torch.sum(att_parts, 0, out=into.att)
    if term_parts is not None and split > 1:
        torch.sum(term_parts, 0, out=into.terms)
