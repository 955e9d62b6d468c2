"""Layers over a bag of subgraphs."""

from typing import Any

import torch
from torch import Tensor, nn

from gist_triton.bag import Bag, check_pattern
from gist_triton.limits import MAX_HEAD_WIDTH, whole_number
from gist_triton.nn.gat import arc_features, attend_and_combine
from gist_triton.ops.attention_inputs import checked_qkv
from gist_triton.ops.point import check_point, point_rows, take_points


class SubgraphAttention(nn.Module):
    """PyG's `GATv2Conv` on the product graph of one mask, without building that graph.

    Arguments and `state_dict` keys are that layer's. Every mask includes the row itself, whose edge
    features under "Ls" and "Lv" are `fill_value`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        pattern: str,
        heads: int = 1,
        *,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
    ) -> None:
        super().__init__()
        check_pattern(pattern)
        if edge_dim is not None and pattern.startswith("G"):
            raise ValueError(f'edge_dim is for the local masks "Ls" and "Lv", not for {pattern!r}')
        self.pattern, self.heads, self.concat = pattern, heads, concat
        self.negative_slope, self.dropout = negative_slope, dropout
        if isinstance(fill_value, Tensor):
            self.register_buffer("fill_value", fill_value, persistent=False)  # so that it follows .to(device)
        self.fill_value = fill_value
        width = heads * whole_number("out_channels", out_channels, 1, MAX_HEAD_WIDTH)
        outputs = width if concat else out_channels
        self.lin_l = nn.Linear(in_channels, width, bias)
        self.lin_r = self.lin_l if share_weights else nn.Linear(in_channels, width, bias)
        self.lin_edge = None if edge_dim is None else nn.Linear(edge_dim, width, bias=False)
        self.res = nn.Linear(in_channels, outputs, bias=False) if residual else None
        self.att = nn.Parameter(torch.empty(1, heads, out_channels))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        for weight in (self.att[0], *(linear.weight for linear in self.children() if isinstance(linear, nn.Linear))):
            nn.init.xavier_uniform_(weight)

    @classmethod
    def from_gatv2(cls, conv: Any, pattern: str) -> "SubgraphAttention":
        """A layer with a copy of a `GATv2Conv`'s options and weights."""
        if any(nn.parameter.is_lazy(parameter) for parameter in conv.parameters()):
            raise ValueError("this GATv2Conv is lazily sized; call it once first")
        if conv.aggr not in ("add", "sum"):
            raise ValueError(f"only a GATv2Conv that sums its messages can be copied, not aggr={conv.aggr!r}")
        copied = ("concat", "negative_slope", "dropout", "fill_value", "share_weights", "residual")
        layer = cls(
            conv.lin_l.weight.shape[1],
            conv.out_channels,
            pattern,
            conv.heads,
            bias=conv.bias is not None,
            edge_dim=None if conv.lin_edge is None else conv.lin_edge.weight.shape[1],
            **{name: getattr(conv, name) for name in copied},
        )
        layer.to(conv.att).load_state_dict(conv.state_dict())
        return layer.train(conv.training)

    def forward(self, x: Tensor, bag: Bag, edge_attr: Tensor | None = None) -> Tensor:
        """[R, heads · out_channels] from x [R, in_channels] and the graphs' `edge_attr` [E, edge_dim]."""
        axis, arcs = bag.layout(self.pattern)
        k = self.lin_l(x).unflatten(-1, (self.heads, -1))
        q = k if self.lin_r is self.lin_l else self.lin_r(x).unflatten(-1, (self.heads, -1))
        q, k, v = checked_qkv(q, k, k, "R", bag._row_graph)
        terms = None
        if edge_attr is not None:
            if self.lin_edge is None or arcs is None:
                raise ValueError("this layer has no edge_dim, so it takes no edge_attr")
            features = arc_features(edge_attr, bag.graphs.num_listed_edges, arcs, self.fill_value)
            terms = self.lin_edge(features).unflatten(1, (self.heads, -1))
        return attend_and_combine(
            self, q, k, v, self.att.squeeze(0), terms, axis, arcs, None if self.res is None else self.res(x)
        )

    def extra_repr(self) -> str:
        return f"pattern={self.pattern!r}, heads={self.heads}"


class PointAggregation(nn.Module):
    """(1 + ε) x + `point_aggregate(x, bag, kind)`, with ε learned: the Subgraphormer paper's equation 4."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        check_point(kind)
        self.kind, self.eps = kind, nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, bag: Bag, rows: Tensor | None = None) -> Tensor:
        """[R, C] from x [R, C]. `rows` is `point_rows(bag, kind)`, where the caller has it already."""
        return (1 + self.eps) * x + take_points(x, bag, point_rows(bag, self.kind) if rows is None else rows)

    def extra_repr(self) -> str:
        return repr(self.kind)
