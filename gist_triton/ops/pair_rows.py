"""Turning a feature kernel into a result: listed or all pairs, whole or in blocks, in any dtype."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from gist_kernels.adjacency.gpu_pack import has_stray
from gist_kernels.host.buffers import empty
from gist_kernels.packed import Columns, Span, moved
from gist_triton.graphs import Graphs
from gist_triton.indices import check_ends, integers, plain_ends, stays_on_gpu
from gist_triton.limits import require_memory

# Up to these values, each dtype holds every count exactly.
EXACT_UP_TO = {
    torch.float32: 2**24,
    torch.float64: 2**53,
    torch.float16: 2**11,
    torch.bfloat16: 2**8,
    torch.uint8: 2**8 - 1,
    torch.int8: 2**7 - 1,
    torch.int16: 2**15 - 1,
    torch.int32: 2**31 - 1,
    torch.int64: 2**63 - 1,
}
BLOCK_ROWS = 1 << 20


Fill = Callable[[Span, Tensor], None]


def _checked_pairs(graphs: Graphs, pairs: Any) -> Tensor:
    """A copy, [2, Q] int64 on the graphs' device."""
    if stays_on_gpu(pairs) and pairs.device == graphs.device:
        there = plain_ends(pairs)
        if not has_stray(there, graphs.packed.batch):
            return there
    ends = integers("pairs", pairs, "[2, Q]").copy()
    check_ends("pairs", ends, graphs.partition.batch.numpy())
    return moved(torch.from_numpy(ends), graphs.device)


class PairRows:
    """The rows of one result. Everything is checked here, before a kernel runs."""

    def __init__(self, graphs: Graphs, columns: Columns, pairs: Any, dtype: torch.dtype, exact: bool) -> None:
        if dtype not in EXACT_UP_TO:
            raise TypeError(f"dtype must be one of {', '.join(map(str, EXACT_UP_TO))}; not {dtype!r}")
        self.graphs, self.columns, self.dtype, self.exact = graphs, columns, dtype, exact
        self.pairs, self.rows = None, graphs.num_pairs
        if pairs is not None:
            self.pairs = _checked_pairs(graphs, pairs)
            self.rows = self.pairs.shape[1]
        self.row_shape = (columns.width,) if columns.shells else (columns.k, columns.k)
        # Kernels write the dtypes that they have, when no value can overflow. The rest are checked.
        has_dtype = graphs.device.type != "cpu" or dtype not in (torch.float16, torch.bfloat16)
        fits = has_dtype and graphs.max_nodes <= EXACT_UP_TO[dtype]
        self._kernel_dtype = (dtype if fits else torch.int32) if exact else torch.float32

    def listed(self, span: Span) -> Tensor:
        assert self.pairs is not None
        return self.pairs[:, span.start : span.stop].contiguous()

    def allocate(self, out: Tensor | None) -> Tensor:
        shape, device = (self.rows, *self.row_shape), self.graphs.device
        if out is None:
            require_memory(
                self.rows * self.columns.width * self.dtype.itemsize,
                device,
                f"{self.rows:,} pairs' features",
                "List only the pairs you need with pairs=, choose a narrower dtype, "
                "or stream them with gist_blocks or `gist-triton features`.",
            )
            return empty(shape, self.dtype, device)
        if (out.shape, out.dtype, out.device) != (shape, self.dtype, device) or not out.is_contiguous():
            raise ValueError(
                f"out must be a contiguous {self.dtype} tensor of shape {list(shape)} on {device}, "
                f"not {out.dtype} {list(out.shape)} on {out.device}"
            )
        if out.requires_grad:
            raise ValueError("out must not require a gradient; features have none")
        torch.autograd.graph.increment_version(out)
        return out

    def whole(self, fill: Fill, out: Tensor) -> Tensor:
        direct = self._kernel_dtype == self.dtype
        for span in self._spans(self.rows if direct else BLOCK_ROWS):
            self._write(fill, span, out if direct else out[span.first_row : span.last_row])
        return out

    def blocks(self, fill: Fill, block_rows: int) -> Iterator[Tensor]:
        for span in self._spans(block_rows):
            block = empty((span.last_row - span.first_row, *self.row_shape), self.dtype, self.graphs.device)
            self._write(fill, span, block)
            yield block

    def _spans(self, block_rows: int) -> Iterator[Span]:
        """Spans of at most `block_rows` rows, or of one node where it has more pairs than that."""
        start = row = 0
        while row < self.rows:
            stop = end = min(row + block_rows, self.rows)
            if self.pairs is None:
                stop, end = self._whole_nodes_until(end)
                if stop == start:
                    stop, end = self._whole_nodes_until(row, more=1)
            yield Span(start, stop, row, end)
            start, row = stop, end

    def _whole_nodes_until(self, row: int, more: int = 0) -> tuple[int, int]:
        """The number of nodes whose pairs all come before `row`, plus `more`, and where their pairs end."""
        if row == self.rows:
            return self.graphs.num_nodes, row
        node_ptr, pair_ptr = self.graphs.partition.node_ptr.numpy(), self.graphs.partition.pair_ptr.numpy()
        graph = pair_ptr.searchsorted(row, side="right") - 1
        n = node_ptr[graph + 1] - node_ptr[graph]
        nodes = (row - pair_ptr[graph]) // n + more
        return int(node_ptr[graph] + nodes), int(pair_ptr[graph] + nodes * n)

    def _write(self, fill: Fill, span: Span, out: Tensor) -> None:
        if self._kernel_dtype == self.dtype:
            fill(span, out)
            return
        values = empty(out.shape, self._kernel_dtype, out.device)
        fill(span, values)
        if not self.exact and not self.dtype.is_floating_point:
            values.round_()
        out.copy_(values)
        if self.exact and self.graphs.max_nodes <= EXACT_UP_TO[self.dtype]:
            return
        may_round = not self.exact and self.dtype.is_floating_point
        lost = ~out.isfinite() if may_round else out.to(values.dtype) != values
        if lost.any():
            what = f"the count {values[lost][0]} exactly" if self.exact else f"the estimate {values[lost][0]:.0f}"
            raise ValueError(f"{self.dtype} cannot hold {what}; choose a wider dtype, such as torch.int32")
