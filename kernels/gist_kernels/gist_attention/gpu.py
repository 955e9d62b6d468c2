"""GIST attention on a GPU.

A few table rows can take most of the gradient. By default, programs add to different copies of the
table, which spreads those atomics out. For reproducible bits, pairs are sorted by row instead, and
each row is summed in chunks of a fixed size.
"""

from typing import Any

import torch
from torch import Tensor

from gist_kernels.device.attention import Tile, tiling
from gist_kernels.device.blocks import block_programs
from gist_kernels.device.launch import launch
from gist_kernels.dropout import threshold_and_gain
from gist_kernels.gist_attention.gpu_kernels import attend, differentiate, sum_table
from gist_kernels.gist_attention.problem import Problem

_TILE = Tile(1, 8)
# The copies together should stay in L2, and cost little to clear and add beside the pairs' own work.
_TABLE_COPY_BYTES, _PAIRS_PER_COPIED_ROW, _MAX_COPIES = 16 << 20, 4, 64
_CHUNK = 256


def _launch(kernel: Any, programs: int, problem: Problem, *arguments: Any, **constants: Any) -> None:
    q, k, v, e, index, seed, node_ptr, pair_ptr, batch, scale, dropout_p = problem
    head_programs, tile = tiling(q.shape[1], q.shape[2], v.shape[2], _TILE)
    launch(
        kernel,
        (programs, head_programs),
        q,
        k,
        v,
        e,
        q.stride(0),
        k.stride(0),
        v.stride(0),
        e.stride(0),
        index,
        0 if index is None else e.shape[0],
        node_ptr,
        pair_ptr,
        batch,
        scale,
        seed,
        *threshold_and_gain(dropout_p),
        *arguments,
        **constants,
        **tile,
    )


def forward(problem: Problem, outputs: tuple[Tensor, ...]) -> None:
    """As `cpu.forward`."""
    _launch(attend, len(problem.q), problem, *outputs)


def backward(
    problem: Problem, incoming: tuple[Tensor, ...], outputs: tuple[Tensor, ...], gradients: tuple[Tensor, ...]
) -> None:
    """As `cpu.backward`."""
    (values, pair_values, log_totals), (d_q, d_k, d_v, d_e), index = outputs, gradients, problem.index
    saved = (*incoming, log_totals, torch.empty_like(log_totals))
    tables, copies, pair_query = d_e, 1, None
    if index is not None and torch.are_deterministic_algorithms_enabled():
        sorted_index, order = index.clamp(0, len(d_e) - 1).int().sort(stable=True)
        pair_query = torch.empty_like(sorted_index)
    elif index is not None:
        worthwhile = len(index) // (_PAIRS_PER_COPIED_ROW * len(d_e))
        copies = max(1, min(_MAX_COPIES, worthwhile, _TABLE_COPY_BYTES // d_e.nbytes))
        tables = d_e.zero_() if copies == 1 else d_e.new_zeros((copies, *d_e.shape))
    for by_key, d_own in ((False, d_q), (True, d_k)):
        arguments = *saved, values, pair_values, d_own, d_v, tables, copies, None if by_key else pair_query
        _launch(differentiate, len(d_q), problem, *arguments, BY_KEY=by_key)
    if copies > 1:
        torch.sum(tables, 0, out=d_e)
    if pair_query is not None:
        order_ptr = torch.searchsorted(sorted_index, torch.arange(len(d_e) + 1, dtype=torch.int32, device=d_e.device))
        programs = block_programs(len(d_e), len(order), _CHUNK)
        overflow = d_e.new_empty((programs - len(d_e), *d_e.shape[1:]))
        arguments = *saved, order, order_ptr, pair_query, d_e, overflow
        _launch(sum_table, programs, problem._replace(index=sorted_index), *arguments, CHUNK=_CHUNK)
        d_e.index_add_(0, sorted_index[::_CHUNK], overflow)
