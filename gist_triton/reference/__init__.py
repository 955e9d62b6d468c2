"""Every op in plain NumPy, for one graph at a time: slow, and short enough to check by eye."""

from gist_triton.reference.attention import (
    gist_attention,
    subgraph_attention,
    subgraph_attention_weights,
    subgraph_mask,
)
from gist_triton.reference.features import adjacency, distances, gist, intersections
from gist_triton.reference.sketches import cardinality, sketch_gist, sketch_intersections, sketches

__all__ = [
    "adjacency",
    "cardinality",
    "distances",
    "gist",
    "gist_attention",
    "intersections",
    "sketch_gist",
    "sketch_intersections",
    "sketches",
    "subgraph_attention",
    "subgraph_attention_weights",
    "subgraph_mask",
]
