"""Layers for GIST attention."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gist_triton.graphs import Graphs
from gist_triton.nn.embedding import FeatureEmbedding, mlp
from gist_triton.ops.features import gist_columns
from gist_triton.ops.gist_attention import gist_attention
from gist_triton.ops.gist_table import gist_table


def compressed(features: Tensor, like: Tensor) -> Tensor:
    """Counts span orders of magnitude, and estimates can be negative."""
    return features.clamp(min=0).log1p().to(like.dtype)


class GISTEncoder(nn.Module):
    """The pair vectors e = φ_S(GIST features) + φ_y(edge), as a table and an index.

    Args:
        dim: the width of e.
        k: hops; 0 leaves the GIST features out, for ablations.
        edge_categories: for integer edge features, the number of values of each column.
        edge_dim: for continuous edge features, their width.
        options: `method`, `num_hashes`, `precision` and `seed`, as for `gist`.
    """

    def __init__(
        self, dim: int, k: int = 3, *, edge_categories: int | Sequence[int] = (), edge_dim: int = 0, **options: Any
    ) -> None:
        super().__init__()
        if unknown := set(options) - {"method", "num_hashes", "precision", "seed"}:
            raise TypeError(f"there is no option {unknown.pop()!r}")
        self.k, self.options, self.gist_width = k, options, len(gist_columns(k or 1))
        self.structure = mlp(self.gist_width, dim, dim) if k else None
        self.relation = nn.Embedding(3, dim)  # no edge, the same node, an edge
        self.edge = FeatureEmbedding("edge", dim, edge_categories, edge_dim)

    def forward(self, graphs: Graphs, edge_attr: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """e [U, dim] and index [P]. `edge_attr` is [E] or [E, F], for the edges listed in `graphs`."""
        table, index = self.table(graphs, edge_attr)
        return self.embed(table), index

    def table(self, graphs: Graphs, edge_attr: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The half of `forward` without parameters. U depends on the data, so it stays outside compiled graphs."""
        self.edge.check(edge_attr)
        if edge_attr is None:
            edge_attr = torch.empty((graphs.num_listed_edges, 0), device=graphs.device)
        dtype = torch.promote_types(self.relation.weight.dtype, torch.float32)
        return gist_table(graphs, self.k or 1, edge_attr=edge_attr, dtype=dtype, **self.options)

    def embed(self, table: Tensor) -> Tensor:
        """[U, dim] from the rows that `table` gave."""
        features, same, joined, edge = table.split([self.gist_width, 1, 1, self.edge.columns], 1)
        weight = self.relation.weight
        flags, vectors = [1 - same - joined, same, joined], [weight]
        # One narrow product adds the embeddings, where each lookup would be a pass over e and over its gradient.
        narrow = 0 < sum(embedding.num_embeddings for embedding in self.edge.categories) <= weight.shape[1]
        for column, embedding in enumerate(self.edge.categories if narrow else ()):
            flags.append(nn.functional.one_hot(edge[:, column].long(), embedding.num_embeddings) * joined)
            vectors.append(embedding.weight)
        e = torch.cat(flags, 1).to(weight.dtype) @ torch.cat(vectors)
        if self.edge.columns and not narrow:
            e = e.addcmul(joined.to(e.dtype), self.edge(edge))
        return e if self.structure is None else e.add_(self.structure(compressed(features, weight)))


class GISTAttention(nn.Module):
    """The paper's Definition 4.1 with several heads, whose results one linear map joins.

    w_b is the bias of q and k, and w_e is the half of `output` that takes the summed pair values.
    """

    def __init__(self, dim: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        if heads < 1 or dim % heads:
            raise ValueError(f"dim must be a multiple of heads, not {dim} with {heads} heads")
        self.heads, self.dropout = heads, dropout
        self.qkv = nn.Linear(dim, 3 * dim)
        self.output = nn.Linear(2 * dim, dim)

    def forward(self, x: Tensor, e: Tensor, graphs: Graphs, index: Tensor | None = None) -> Tensor:
        """[N, dim] from x [N, dim] and e, which is [P, dim], or [U, dim] with `index` [P]."""
        q, k, v = self.qkv(x).unflatten(1, (3, self.heads, -1)).unbind(1)
        dropout_p = self.dropout if self.training else 0.0
        sums = gist_attention(q, k, v, e.unflatten(1, (self.heads, -1)), graphs, index=index, dropout_p=dropout_p)
        return self.output(torch.cat(sums, 1).flatten(1))
