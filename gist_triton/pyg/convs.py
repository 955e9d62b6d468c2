"""PyG's GAT layers on the fused kernel. They add no state, so a layer can change class in place."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import GATConv, GATv2Conv, Linear

from gist_kernels.adjacency.arcs import Arcs
from gist_triton.limits import MAX_HEAD_WIDTH
from gist_triton.nn.dense import is_bare, projections, widens
from gist_triton.nn.gat import arc_features, attend_and_combine
from gist_triton.ops.attention_inputs import supports
from gist_triton.ops.sorted_arcs import sorted_arcs

_STAGES = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = tuple(f"_{stage}_forward_{when}hooks" for stage in _STAGES for when in ("pre_", ""))
_MIN_SPARED_VALUES = 2**17

Features = Tensor | tuple[Tensor, Tensor | None]


def layer_obstacle(layer: Any) -> str | None:
    """Why the kernel can serve no call of this layer, if so."""
    if layer.out_channels > MAX_HEAD_WIDTH:
        return f"its heads are wider than {MAX_HEAD_WIDTH}"
    if layer.aggr not in ("add", "sum"):
        return "it does not sum its messages"
    if layer.flow != "source_to_target":
        return "its flow is target_to_source"
    return None


def _call_obstacle(layer: Any, source: Tensor, edge_index: Any, wants_weights: bool | None) -> str | None:
    if wants_weights is not None:
        return "return_attention_weights was given"
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        return "edge_index is a sparse matrix"
    if layer.explain or any(getattr(layer, hooks) for hooks in _HOOKS):
        return "an explainer or a message-passing hook is attached"
    if source.dim() != 2 or not supports(source):
        return "there is no kernel for the input's shape, dtype or device"
    return layer_obstacle(layer)


def _arcs(layer: Any, edge_index: Tensor, sources: Tensor, targets: int) -> Arcs:
    if edge_index.device != sources.device:
        raise ValueError(f"edge_index is on {edge_index.device} but x is on {sources.device}; move them to one device")
    plain = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
    return sorted_arcs(plain, sources.shape[0], targets, layer.add_self_loops)


def _edge_terms(layer: Any, edge_index: Tensor, edge_attr: Tensor, arcs: Arcs) -> Tensor:
    """[A, H, C]"""
    features = arc_features(edge_attr, edge_index.shape[1], arcs, layer.fill_value if layer.add_self_loops else 0.0)
    return layer.lin_edge(features).view(-1, layer.heads, layer.out_channels)


def _heads(layer: Any, x: Tensor, *linears: Any) -> list[Tensor]:
    """[N, H, C] from x [N, F], for each linear layer."""
    heads, width = layer.heads, layer.out_channels
    return [rows.view(-1, heads, width) for rows in projections(x, linears, heads * width, Linear)]


def _head_products(x: Tensor, *atts: Tensor, weight: Tensor | None = None) -> tuple[Tensor, ...]:
    """For each att [1, H, C], its product [N, H, 1] with the heads of x [N, H, C], in one pass over x.

    With `weight` [H · C, F], x is the [N, F] that it projects to those heads.
    """
    heads, stacked = atts[0].shape[1], torch.cat(atts).permute(1, 2, 0)
    blocks = stacked[..., None] * torch.eye(heads, dtype=stacked.dtype, device=x.device)[:, None, None]
    matrix = blocks.flatten(2).flatten(0, 1)
    rows, matrix = x.flatten(1), matrix if weight is None else weight.T @ matrix
    products = (rows.float() @ matrix.float()).to(x.dtype) if widens(rows) else rows @ matrix
    return products[:, :, None].split(heads, 1)


def _scores_from_input(x: Tensor, linear: Any) -> bool:
    """Whether x [N, F] is so much narrower than its projection that reading it instead repays one more product."""
    if torch.compiler.is_compiling() or not x.is_cpu or not is_bare(linear, Linear) or linear.bias is not None:
        return False
    return x.shape[0] * (linear.out_channels - x.shape[1]) >= _MIN_SPARED_VALUES


class FusedGATv2Conv(GATv2Conv):
    """`GATv2Conv`, with its arguments and parameters. A call that the kernel cannot serve goes to PyG's code."""

    last_fallback: str | None = None

    def forward(
        self,
        x: Features,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target = (x, x) if isinstance(x, Tensor) else x
        obstacle = _call_obstacle(self, source, edge_index, return_attention_weights)
        if obstacle or target is None or (edge_attr is not None and self.lin_edge is None):
            self.last_fallback = obstacle or "the arguments do not fit the layer"
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        residual = None if self.res is None else self.res(target)
        if target is not source:
            (k,), (q,) = _heads(self, source, self.lin_l), _heads(self, target, self.lin_r)
        elif self.share_weights:
            k = q = _heads(self, source, self.lin_l)[0]
        else:
            k, q = _heads(self, source, self.lin_l, self.lin_r)
        arcs = _arcs(self, edge_index, k, q.shape[0])
        terms = None if edge_attr is None else _edge_terms(self, edge_index, edge_attr, arcs)
        return attend_and_combine(self, q, k, k, self.att.squeeze(0), terms, None, arcs, residual)


class FusedGATConv(GATConv):
    """`GATConv`, with its arguments and parameters. A call that the kernel cannot serve goes to PyG's code."""

    last_fallback: str | None = None

    def forward(
        self,
        x: Features,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target = (x, x) if isinstance(x, Tensor) else x
        obstacle = _call_obstacle(self, source, edge_index, return_attention_weights)
        targets = target.shape[0] if target is not None else source.shape[0] if size is None else size[1]
        if obstacle or targets is None or (size is not None and tuple(size) != (source.shape[0], targets)):
            self.last_fallback = obstacle or "size does not match the features"
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        residual = None if self.res is None or target is None else self.res(target)
        source_map, target_map = (self.lin_src, self.lin_dst) if self.lin is None else (self.lin, self.lin)
        (v,) = _heads(self, source, source_map)
        if target is source and _scores_from_input(source, self.lin):
            k, q = _head_products(source, self.att_src, self.att_dst, weight=self.lin.weight)
        elif target is source and self.lin is not None:
            k, q = _head_products(v, self.att_src, self.att_dst)
        else:
            (k,) = _head_products(v, self.att_src)
            if target is None:
                q = k.new_zeros((targets, self.heads, 1))
            else:
                (q,) = _head_products(_heads(self, target, target_map)[0], self.att_dst)
        arcs, terms = _arcs(self, edge_index, v, targets), None
        if edge_attr is not None and self.lin_edge is not None:
            (terms,) = _head_products(_edge_terms(self, edge_index, edge_attr, arcs), self.att_edge)
        # GAT is GATv2 with scores one wide and att = 1.
        return attend_and_combine(self, q, k, v, self.att_src.new_ones((self.heads, 1)), terms, None, arcs, residual)
