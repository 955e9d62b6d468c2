"""A Transformer over a bag of subgraphs."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from gist_triton.bag import PATTERNS, Bag
from gist_triton.graphs import Graphs
from gist_triton.limits import require_memory
from gist_triton.models.common import GraphModel, pooled
from gist_triton.nn.dense import NormedMLP, Pending, SplitLinear, computed, is_hooked
from gist_triton.nn.embedding import FeatureEmbedding, mlp
from gist_triton.nn.subgraph import PointAggregation
from gist_triton.ops.attention_inputs import autocast
from gist_triton.ops.encodings import laplacian_encoding, random_walk_encoding, root_distances
from gist_triton.ops.point import POINTS, point_rows
from gist_triton.ops.subgraph_attention import subgraph_attention

MAX_DISTANCE, INFERENCE_DRAWS = 5, 5
# About this many tensors of rows × dim exist at once, and a block keeps as many for backward.
_ROW_COPIES = 6
# From here on, computing a block's branches again costs little more than the fresh memory to keep them.
_RECOMPUTED_ROWS = 2**15


def distance_marks(bag: Bag) -> Tensor:
    """[R]: each row's capped distance from its root, or one more where it is unreachable."""
    hops = root_distances(bag)
    return hops.clamp(max=MAX_DISTANCE).masked_fill(hops < 0, MAX_DISTANCE + 1)


class _Block(nn.Module):
    """GATv2 attentions and point aggregations side by side, then an MLP."""

    def __init__(
        self, dim: int, branches: Sequence[str], heads: int, head_dim: int, edges: bool, dropout: float
    ) -> None:
        super().__init__()
        self.patterns, self.head_shape = [name for name in branches if name in PATTERNS], (heads, head_dim)
        width = heads * head_dim
        self.points = nn.ModuleList(PointAggregation(name) for name in branches if name in POINTS)
        # One product gives each attention's queries and keys, and the narrow rows that each point moves.
        self.project = SplitLinear(dim, 2 * len(self.patterns) + len(self.points), width)
        self.att = nn.ParameterList(nn.init.xavier_uniform_(torch.empty(heads, head_dim)) for _ in self.patterns)
        self.bond_maps = nn.ModuleDict(
            {name: nn.Linear(dim, width, bias=False) for name in self.patterns if edges and name.startswith("L")}
        )
        self.join = NormedMLP(len(branches) * width, dim, dropout)

    def forward(
        self, x: Tensor | Pending, bag: Bag, bonds: Tensor | None, sources: list[Tensor], hooked: bool
    ) -> Tensor | Pending:
        branches, rows = partial(self._branches, x, bag, bonds, sources), x.rows if isinstance(x, Pending) else x
        if not hooked and torch.is_grad_enabled() and self.join.fuses([rows]) and len(rows) >= _RECOMPUTED_ROWS:
            return self.join.recomputing(branches, self)
        return self.join(branches(), hooked)

    def _branches(self, x: Tensor | Pending, bag: Bag, bonds: Tensor | None, sources: list[Tensor]) -> list[Tensor]:
        pieces, parts = (piece.unflatten(1, self.head_shape) for piece in self.project(x)), []
        for pattern, att in zip(self.patterns, self.att, strict=True):
            q, k = next(pieces), next(pieces)
            terms = self.bond_maps[pattern](bonds).unflatten(1, self.head_shape) if pattern in self.bond_maps else None
            parts.append(subgraph_attention(q, k, k, bag, pattern, att=att, edge_attr=terms))
        parts += [point(next(pieces), bag, rows) for point, rows in zip(self.points, sources, strict=True)]
        return [part.flatten(1) for part in parts]


class Subgraphormer(GraphModel):
    """Each node of each subgraph is marked with its distance from the root, and updated by several branches.

    Args:
        outputs: values for each graph.
        node_categories, edge_categories: for integer features, the number of values of each column.
        node_dim, edge_dim: for continuous features, their width. Edges enter the local attentions' scores.
        branches: any of the attentions Gs, Gv, Ls, Lv and G, and the point aggregations sv, vs, ss and vv.
        walk_steps, eigenvectors: the widths of the random-walk and Laplacian encodings. Eigenvectors
            are not unique, so with them the result can depend on the numbering of the nodes.
        share: the share of roots to sample. Below 1, evaluation averages five seeded draws.
        max_rows: a batch whose bag would be larger has its roots sampled to about this many rows.
    """

    def __init__(
        self,
        outputs: int,
        *,
        node_categories: int | Sequence[int] = (),
        node_dim: int = 0,
        edge_categories: int | Sequence[int] = (),
        edge_dim: int = 0,
        dim: int = 96,
        blocks: int = 6,
        heads: int = 4,
        head_dim: int = 8,
        branches: Sequence[str] = ("Ls", "Lv", "vv"),
        walk_steps: int = 0,
        eigenvectors: int = 0,
        share: float = 1.0,
        max_rows: float = math.inf,
        residual: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(dim, node_categories, node_dim)
        if not branches or len(set(branches)) < len(branches) or not set(branches) <= {*PATTERNS, *POINTS}:
            raise ValueError(f"branches must be distinct, and among {', '.join(PATTERNS + POINTS)}; not {branches!r}")
        self.edge_embedding = FeatureEmbedding("edge", dim, edge_categories, edge_dim)
        edges = self.edge_embedding.columns > 0
        if edges and not {"Ls", "Lv"} & set(branches):
            raise ValueError("edge features need a local branch, Ls or Lv")
        self.walk_steps, self.eigenvectors, self.share, self.residual = walk_steps, eigenvectors, share, residual
        self.max_rows, self.point_kinds = max_rows, [name for name in branches if name in POINTS]
        self.marks = nn.Embedding(MAX_DISTANCE + 2, dim)
        self.encoders = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, dim), nn.LeakyReLU(), nn.Linear(dim, dim))
            for width in (walk_steps, eigenvectors)
            if width
        )
        self.join_encodings = mlp((1 + len(self.encoders)) * dim, dim, dim) if self.encoders else None
        self.blocks = nn.ModuleList(_Block(dim, branches, heads, head_dim, edges, dropout) for _ in range(blocks))
        self.head = mlp(dim, dim, outputs)

    def run(self, x: Tensor, graphs: Graphs, edge_attr: Tensor | None, nodes: bool) -> Tensor:
        self.edge_embedding.check(edge_attr)
        bonds = self.edge_embedding(edge_attr) if self.edge_embedding.columns else None
        encodings = [random_walk_encoding(graphs, self.walk_steps)] if self.walk_steps else []
        if self.eigenvectors:
            vectors = laplacian_encoding(graphs, self.eigenvectors)
            if self.training:
                signs = 2 * torch.randint(2, (graphs.num_graphs, self.eigenvectors), device=graphs.device) - 1
                vectors = vectors * signs[graphs.batch]
            encodings.append(vectors)
        share = min(self.share, self.max_rows / max(graphs.num_pairs, 1))
        if share == 1:
            bags = [Bag(graphs)]
        elif self.training:
            bags = [Bag.sample(graphs, share)]
        else:
            bags = [Bag.seeded_sample(graphs, share, seed) for seed in range(INFERENCE_DRAWS)]
        return torch.stack([self._on_bag(x, bag, bonds, encodings, nodes) for bag in bags]).mean(0)

    def _on_bag(self, x: Tensor, bag: Bag, bonds: Tensor | None, encodings: list[Tensor], nodes: bool) -> Tensor:
        size = bag.num_rows * x.shape[1] * x.itemsize * _ROW_COPIES * (1 + len(self.blocks) * torch.is_grad_enabled())
        require_memory(
            size, bag.device, f"A bag of {bag.num_rows:,} rows", "Set max_rows or share, or batch fewer graphs."
        )
        (subgraph, node), graphs = bag.coordinates(), bag.graphs
        x = x.index_select(0, node) + self.marks(distance_marks(bag))
        if self.join_encodings is not None:
            root = bag.roots[subgraph]
            pairs = (torch.cat([encoding[root], encoding[node]], 1).to(x.dtype) for encoding in encodings)
            encoded = (encoder(pair) for encoder, pair in zip(self.encoders, pairs, strict=True))
            x = x + self.join_encodings(torch.cat([x, *encoded], 1))
        x, sources = autocast(x), [point_rows(bag, kind) for kind in self.point_kinds]
        hooked = is_hooked(self.blocks)
        for block in self.blocks:
            update = block(x, bag, bonds, sources, hooked)
            x = x + computed(update) if self.residual else update
        x = computed(x)
        if nodes:
            return pooled(x, node, graphs.num_nodes, mean=True)
        by_subgraph = self.head(pooled(x, subgraph, bag.num_roots))
        return pooled(by_subgraph, graphs.batch[bag.roots], graphs.num_graphs, mean=True)
