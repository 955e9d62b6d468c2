"""All-pairs counts on a GPU: popcounts for small graphs, tensor cores for large ones."""

import numpy as np
import torch
from torch import Tensor

from gist_kernels.device.blocks import block_programs, graphs_of
from gist_kernels.device.launch import has_int8_dot, launch
from gist_kernels.device.spread import grow_balls
from gist_kernels.exact.gpu_popcount import build_sets, count_pairs
from gist_kernels.exact.gpu_product import expand, multiply
from gist_kernels.packed import Columns, Packed, Partition, Span
from gist_kernels.sizes import ceil_div, next_power_of_two

# From this many nodes a graph's popcounts take longer than the launches that a product needs.
LARGE = 1024
# One program walks all of a graph's arcs to build a word of its bitsets, so many arcs repay a product sooner.
_LARGE_IF_DENSE, _DENSE_DEGREE = 256, 64
_BUILD = {"NODES": 128, "ARCS": 4, "num_warps": 4}
_COUNT = {"NODES": 8, "VALUES": 128, "num_warps": 4}
_COUNT_SPLIT = 8
_EXPAND_VALUES = 2048
_PRODUCT_ROWS, _PRODUCT_BYTES, _PRODUCT_GROUP = 128, 128, 16


def working_bytes(pairs: int, max_nodes: int, k: int) -> int:
    return pairs * (2 * k + 1) // 8 + max_nodes**2 * (2 * next_power_of_two(k + 1) + 1)


class AllPairs:
    """Every node's shells or balls, one bit for each node of its graph."""

    def __init__(self, graphs: Packed, host: Partition, columns: Columns) -> None:
        self._graphs, self._host, self._columns = graphs, host, columns
        k, shells = columns
        self._constants = {"K": k, "SHELLS": shells, "SLOTS": 2 * k + 1 if shells else k}
        self._large: tuple[int, Tensor] | None = None
        sizes = np.diff(host.node_ptr.numpy())
        dense = graphs.neighbour.shape[0] > _DENSE_DEGREE * host.batch.shape[0]
        self._large_from = min(LARGE, _LARGE_IF_DENSE) if dense else LARGE
        if sizes.min() < self._large_from:
            nodes, pairs = len(host.batch), int(host.pair_ptr.numpy()[-1])
            self._sets = graphs.neighbour.new_empty((pairs // 32 + nodes) * self._constants["SLOTS"])
            launch(
                build_sets,
                (block_programs(len(sizes), nodes, 32),),
                self._sets,
                *graphs[:5],
                len(sizes),
                self._large_from,
                **self._constants,
                **_BUILD,
            )

    def count(self, span: Span, out: Tensor) -> None:
        """Fill `out` [rows, C] with a span of all pairs."""
        first_graph, node_ptr = graphs_of(self._host, span)
        sizes, width = np.diff(node_ptr), self._columns.width
        if sizes.min() < self._large_from:
            programs = block_programs(len(sizes), int(node_ptr[-1] - node_ptr[0]), _COUNT["NODES"])
            split = min(_COUNT_SPLIT, ceil_div(int(sizes.mean() * width), 2 * _COUNT["VALUES"]) or 1)
            launch(
                count_pairs,
                (programs, split),
                out,
                self._sets,
                *self._graphs[:3],
                first_graph,
                len(sizes),
                *span[:3],
                self._large_from,
                WIDTH=width,
                **self._constants,
                **_COUNT,
            )
        for position in np.flatnonzero(sizes >= self._large_from):
            first, n = int(node_ptr[position]), int(sizes[position])
            start, stop = max(span.start - first, 0), min(span.stop - first, n)
            row = int(self._host.pair_ptr[first_graph + position]) + start * n - span.first_row
            members = self._members(first, n)
            tile = _PRODUCT_ROWS // members.shape[1]
            groups = ceil_div(ceil_div(stop, tile) - start // tile, _PRODUCT_GROUP)
            launch(
                multiply,
                (groups * _PRODUCT_GROUP * ceil_div(n, tile),),
                out[row:],
                members,
                n,
                members.shape[2],
                start,
                stop,
                K=self._columns.k,
                WIDTH=width,
                SLOTS=members.shape[1],
                NODES=tile,
                DEPTH=_PRODUCT_BYTES // members.itemsize,
                GROUP=_PRODUCT_GROUP,
                num_warps=8,
                num_stages=3,
            )

    def _members(self, first: int, n: int) -> Tensor:
        """[n, slots, depth] for the graph that starts at node `first`; the latest is kept for the next span."""
        if self._large is None or self._large[0] != first:
            (k, shells), device, self._large = self._columns, self._graphs.batch.device, None
            balls = grow_balls(self._graphs, first, n, torch.arange(n, device=device), k)
            slots, depth = next_power_of_two(k + shells), _PRODUCT_BYTES * ceil_div(n, _PRODUCT_BYTES)
            dtype = torch.int8 if has_int8_dot() else torch.float16
            members = torch.empty((n, slots, depth), dtype=dtype, device=device)
            blocks = ceil_div(depth, _EXPAND_VALUES // slots)
            launch(
                expand,
                (n * blocks,),
                members,
                balls,
                n,
                balls.shape[2],
                depth,
                blocks,
                K=k,
                SHELLS=shells,
                SLOTS=slots,
                DEPTH=_EXPAND_VALUES // slots,
            )
            self._large = first, members
        return self._large[1]
