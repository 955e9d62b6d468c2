"""Sketches that are built once and queried many times."""

from typing import Any

import torch
from torch import Tensor

from gist_kernels.packed import Columns, Span
from gist_kernels.sketch.layout import allocate
from gist_triton.eager import eager
from gist_triton.graphs import Graphs, check_graphs
from gist_triton.limits import MAX_HASHES, MAX_K, MAX_PRECISION, MIN_PRECISION, require_memory, whole_number
from gist_triton.ops.backend import kernels
from gist_triton.ops.pair_rows import Fill, PairRows


class Sketches:
    """A MinHash and a HyperLogLog sketch of each node's ball at each hop up to `k`.

    They take N · k · (4 · `num_hashes` + 2^`precision`) bytes, and a pair then costs the same
    whatever the graph's size. Hashes depend only on `seed` and a node's number in its own graph.
    """

    @eager
    def __init__(self, graphs: Graphs, k: int = 3, *, num_hashes: int = 128, precision: int = 8, seed: int = 0) -> None:
        check_graphs(graphs)
        self.graphs = graphs
        self.k = whole_number("k", k, 1, MAX_K)
        self.num_hashes = whole_number("num_hashes", num_hashes, 1, MAX_HASHES)
        self.precision = whole_number("precision", precision, MIN_PRECISION, MAX_PRECISION)
        self.seed = whole_number("seed", seed, 0, 2**64 - 1)
        nodes, device = graphs.num_nodes, graphs.device
        require_memory(
            nodes * self.k * (4 * self.num_hashes + 2**self.precision),
            device,
            f"{nodes:,} nodes' sketches",
            "Lower k, num_hashes or precision.",
        )
        self._sketch = allocate(nodes, self.k, self.num_hashes, self.precision, self.seed, device)
        if nodes:
            kernels("sketch", device).build(graphs.packed, self._sketch)

    @property
    def minima(self) -> Tensor:
        """A copy of the MinHash minima, [N, k, num_hashes] int32."""
        return self._sketch.minima[:, :, : self.num_hashes].clone()

    @property
    def registers(self) -> Tensor:
        """A copy of the HyperLogLog registers, [N, k, 2^precision] uint8."""
        return self._sketch.registers.clone()

    def intersections(
        self, pairs: Any = None, *, dtype: torch.dtype = torch.float32, out: Tensor | None = None
    ) -> Tensor:
        """Estimates of `gist_triton.intersections`, [Q, k, k] for `pairs` [2, Q] or [P, k, k] for all."""
        return self._query(False, pairs, dtype, out)

    def gist(self, pairs: Any = None, *, dtype: torch.dtype = torch.float32, out: Tensor | None = None) -> Tensor:
        """Estimates of `gist_triton.gist`, [Q, k² + 2k] for `pairs` [2, Q] or [P, k² + 2k] for all."""
        return self._query(True, pairs, dtype, out)

    @eager
    def _query(self, shells: bool, pairs: Any, dtype: torch.dtype, out: Tensor | None) -> Tensor:
        rows = PairRows(self.graphs, Columns(self.k, shells), pairs, dtype, exact=False)
        return rows.whole(self._estimator(rows), rows.allocate(out))

    def _estimator(self, rows: PairRows) -> Fill:
        graphs, launchers = self.graphs, kernels("sketch", self.graphs.device)

        def fill(span: Span, out: Tensor) -> None:
            if rows.pairs is not None:
                launchers.estimate_listed(graphs.packed, self._sketch, rows.listed(span), rows.columns, out)
            else:
                launchers.estimate_all(graphs.packed, graphs.partition, self._sketch, rows.columns, span, out)

        return fill
