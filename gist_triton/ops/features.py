"""GIST features: how the k-hop neighbourhoods of two nodes overlap."""

from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor

from gist_kernels.packed import Columns
from gist_triton.eager import eager
from gist_triton.graphs import Graphs, check_graphs
from gist_triton.limits import MAX_K, require_memory, whole_number
from gist_triton.ops.backend import kernels
from gist_triton.ops.pair_rows import BLOCK_ROWS, Fill, PairRows
from gist_triton.ops.sketches import Sketches

Method = Literal["exact", "sketch"]


def _rows(graphs: Graphs, k: int, shells: bool, pairs: Any, method: Method, dtype: torch.dtype) -> PairRows:
    check_graphs(graphs)
    if method not in ("exact", "sketch"):
        raise ValueError(f'method must be "exact" or "sketch", not {method!r}')
    return PairRows(graphs, Columns(whole_number("k", k, 1, MAX_K), shells), pairs, dtype, method == "exact")


def _filler(rows: PairRows, num_hashes: int, precision: int, seed: int) -> Fill:
    graphs, columns = rows.graphs, rows.columns
    if not rows.exact:
        return Sketches(graphs, columns.k, num_hashes=num_hashes, precision=precision, seed=seed)._estimator(rows)
    if rows.pairs is not None or rows.rows == 0:
        search = kernels("search", graphs.device)
        return lambda span, out: search.count(graphs.packed, rows.listed(span), columns, out)
    exact = kernels("exact", graphs.device)
    require_memory(
        exact.working_bytes(graphs.num_pairs, graphs.max_nodes, columns.k),
        graphs.device,
        f"Counting {rows.rows:,} pairs",
        'List only the pairs you need with pairs=, or use method="sketch".',
    )
    return exact.AllPairs(graphs.packed, graphs.partition, columns).count


@eager
def intersections(
    graphs: Graphs,
    k: int = 3,
    *,
    pairs: Any = None,
    method: Method = "exact",
    num_hashes: int = 128,
    precision: int = 8,
    seed: int = 0,
    dtype: torch.dtype = torch.float32,
    out: Tensor | None = None,
) -> Tensor:
    """[P, k, k]: at [a - 1, b - 1], the nodes within a hops of u and b hops of v. Options are as for `gist`."""
    rows = _rows(graphs, k, False, pairs, method, dtype)
    out = rows.allocate(out)
    return rows.whole(_filler(rows, num_hashes, precision, seed), out)


@eager
def gist(
    graphs: Graphs,
    k: int = 3,
    *,
    pairs: Any = None,
    method: Method = "exact",
    num_hashes: int = 128,
    precision: int = 8,
    seed: int = 0,
    dtype: torch.dtype = torch.float32,
    out: Tensor | None = None,
) -> Tensor:
    """[P, k² + 2k]: each pair's GIST features, in the order of `gist_columns(k)`.

    Args:
        graphs: the batch, whose device the result is on.
        k: hops, from 1 to 8.
        pairs: [2, Q] in batch numbering, for one row for each listed pair in place of all P.
        method: "exact" counts, or "sketch" estimates with `num_hashes`, `precision` and `seed`
            as in `Sketches`.
        dtype: a floating or integer type. An exact count that it cannot hold exactly is an error.
        out: a contiguous tensor of the result's shape and dtype to write into.
    """
    rows = _rows(graphs, k, True, pairs, method, dtype)
    out = rows.allocate(out)
    return rows.whole(_filler(rows, num_hashes, precision, seed), out)


def gist_blocks(
    graphs: Graphs,
    k: int = 3,
    *,
    pairs: Any = None,
    method: Method = "exact",
    num_hashes: int = 128,
    precision: int = 8,
    seed: int = 0,
    dtype: torch.dtype = torch.float32,
    block_rows: int = BLOCK_ROWS,
) -> Iterator[Tensor]:
    """The rows of `gist` in order, about `block_rows` at a time, for results larger than memory."""
    rows = _rows(graphs, k, True, pairs, method, dtype)
    block_rows = whole_number("block_rows", block_rows, 1, 2**62)
    return rows.blocks(_filler(rows, num_hashes, precision, seed), block_rows)


def gist_columns(k: int = 3) -> list[str]:
    """The names of the columns of `gist`: I_1_1 to I_k_k, then T_u_1 to T_u_k, then T_v_1 to T_v_k."""
    cells = Columns(whole_number("k", k, 1, MAX_K), shells=True).cells
    return [f"T_u_{a + 1}" if b == k else f"T_v_{b + 1}" if a == k else f"I_{a + 1}_{b + 1}" for a, b in cells]


def intersection_columns(k: int = 3) -> list[str]:
    """The names of the columns of `intersections(...).flatten(1)`: B_1_1 to B_k_k."""
    return [f"B_{a + 1}_{b + 1}" for a, b in Columns(whole_number("k", k, 1, MAX_K), shells=False).cells]
