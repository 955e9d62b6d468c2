"""Triton and Numba kernels for graph transformers."""

import importlib
from typing import Any

from gist_triton import models, nn, reference
from gist_triton.bag import Bag
from gist_triton.graphs import Graphs
from gist_triton.ops.features import gist, gist_blocks, gist_columns, intersection_columns, intersections
from gist_triton.ops.gist_attention import gist_attention
from gist_triton.ops.gist_table import gist_table
from gist_triton.ops.links import link_gist
from gist_triton.ops.point import point_aggregate
from gist_triton.ops.sketches import Sketches
from gist_triton.ops.subgraph_attention import subgraph_attention, subgraph_attention_weights

__all__ = [
    "Bag",
    "Graphs",
    "Sketches",
    "gist",
    "gist_attention",
    "gist_blocks",
    "gist_columns",
    "gist_table",
    "intersection_columns",
    "intersections",
    "link_gist",
    "models",
    "nn",
    "point_aggregate",
    "reference",
    "subgraph_attention",
    "subgraph_attention_weights",
]


def __getattr__(name: str) -> Any:
    """These need PyG, which is an extra and slow to import."""
    if name not in ("pyg", "accelerate", "acceleration_report"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    pyg = importlib.import_module("gist_triton.pyg")
    return pyg if name == "pyg" else getattr(pyg, name)
