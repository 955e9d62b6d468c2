"""A Transformer whose attention is GIST attention."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from gist_triton.graphs import Graphs
from gist_triton.models.common import GraphModel, pooled
from gist_triton.nn.embedding import mlp
from gist_triton.nn.gist import GISTAttention, GISTEncoder


class _Block(nn.Module):
    def __init__(self, dim: int, heads: int, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        self.attention, self.attention_norm = GISTAttention(dim, heads, attention_dropout), nn.BatchNorm1d(dim)
        self.feed_forward, self.feed_forward_norm = mlp(dim, 2 * dim, dim), nn.BatchNorm1d(dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, e: Tensor, graphs: Graphs, index: Tensor) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x, e, graphs, index)))
        return self.feed_forward_norm(x + self.dropout(self.feed_forward(x)))


class GISTTransformer(GraphModel):
    """Blocks of GIST attention that all read one table of pair vectors.

    Args:
        outputs: values for each graph.
        node_categories, edge_categories: for integer features, the number of values of each column.
        node_dim, edge_dim: for continuous features, their width.
        k: hops; 0 leaves the GIST features out, for ablations.
        pooling: "sum" or "mean", over a graph's nodes.
        options: `method`, `num_hashes`, `precision` and `seed`, as for `gist`.
    """

    def __init__(
        self,
        outputs: int,
        *,
        node_categories: int | Sequence[int] = (),
        node_dim: int = 0,
        edge_categories: int | Sequence[int] = (),
        edge_dim: int = 0,
        dim: int = 64,
        blocks: int = 6,
        heads: int = 8,
        k: int = 3,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        pooling: str = "sum",
        **options: Any,
    ) -> None:
        super().__init__(dim, node_categories, node_dim)
        if pooling not in ("sum", "mean"):
            raise ValueError(f'pooling must be "sum" or "mean", not {pooling!r}')
        self.pooling = pooling
        self.encoder = GISTEncoder(dim, k, edge_categories=edge_categories, edge_dim=edge_dim, **options)
        self.own_structure = nn.Linear(dim, dim)
        self.blocks = nn.ModuleList(_Block(dim, heads, dropout, attention_dropout) for _ in range(blocks))
        self.head = mlp(dim, dim, outputs)

    def run(self, x: Tensor, graphs: Graphs, edge_attr: Tensor | None, nodes: bool) -> Tensor:
        e, index = self.encoder(graphs, edge_attr)
        x = x + self.own_structure(e.index_select(0, index[graphs.diagonal]))
        for block in self.blocks:
            x = block(x, e, graphs, index)
        return x if nodes else self.head(pooled(x, graphs.batch, graphs.num_graphs, self.pooling == "mean"))
