"""Triton and Numba kernels for graph transformers."""

from gist_triton import reference
from gist_triton.graphs import Graphs
from gist_triton.ops.features import gist, gist_blocks, gist_columns, intersection_columns, intersections
from gist_triton.ops.sketches import Sketches

__all__ = [
    "Graphs",
    "Sketches",
    "gist",
    "gist_blocks",
    "gist_columns",
    "intersection_columns",
    "intersections",
    "reference",
]
