"""What both models share: their inputs and their pooling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gist_triton.graphs import Graphs
from gist_triton.nn.embedding import FeatureEmbedding


def pooled(rows: Tensor, group: Tensor, groups: int, mean: bool = False) -> Tensor:
    """[groups, C] from `rows` [R, C] and each row's `group` [R]. Sums are kept in at least float32."""
    rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
    sums = rows.new_zeros((groups, rows.shape[1])).index_add(0, group, rows)
    if not mean:
        return sums
    return sums / rows.new_zeros((groups, 1)).index_add(0, group, torch.ones_like(rows[:, :1])).clamp(min=1)


class GraphModel(nn.Module):
    """Called with a PyG `Data` or `Batch`, or with x [N, ...], `edge_index` or a `Graphs`, `edge_attr` and `batch`.

    It returns [G, outputs], or with `nodes=True` the node embeddings [N, dim].
    """

    def __init__(self, dim: int, node_categories: int | Sequence[int], node_dim: int) -> None:
        super().__init__()
        self.node_embedding = FeatureEmbedding("node", dim, node_categories, node_dim)
        self.blank = None if self.node_embedding.columns else nn.Parameter(torch.randn(dim))

    def forward(
        self,
        x: Any,
        edge_index: Any = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        nodes: bool = False,
    ) -> Tensor:
        if edge_index is None:
            if x is None or isinstance(x, Tensor):
                raise TypeError("pass a PyG batch, or both x and edge_index")
            x, graphs, edge_attr = x.x, Graphs.from_pyg(x), x.edge_attr
        else:
            graphs = (
                edge_index
                if isinstance(edge_index, Graphs)
                else Graphs(edge_index, None if x is None else len(x), batch)
            )
        self.node_embedding.check(x)
        if x is not None and len(x) != graphs.num_nodes:
            raise ValueError(f"x has {len(x)} rows, but the graphs have {graphs.num_nodes} nodes")
        embedded = self.node_embedding(x) if self.blank is None else self.blank.expand(graphs.num_nodes, -1)
        return self.run(embedded, graphs, edge_attr, nodes)

    def run(self, x: Tensor, graphs: Graphs, edge_attr: Tensor | None, nodes: bool) -> Tensor:
        """The model proper, from embedded nodes [N, dim]."""
        raise NotImplementedError
