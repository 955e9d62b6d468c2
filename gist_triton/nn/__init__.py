"""Layers on the fused ops."""

from gist_triton.nn.bias import GISTBias, without_fast_path
from gist_triton.nn.gist import GISTAttention, GISTEncoder
from gist_triton.nn.subgraph import PointAggregation, SubgraphAttention

__all__ = ["GISTAttention", "GISTBias", "GISTEncoder", "PointAggregation", "SubgraphAttention", "without_fast_path"]
