"""Transforms and fused layers for PyTorch Geometric."""

from gist_triton.extras import require

require("torch_geometric", "pyg")

from gist_triton.pyg.convs import FusedGATConv, FusedGATv2Conv  # noqa: E402
from gist_triton.pyg.swap import accelerate, acceleration_report  # noqa: E402
from gist_triton.pyg.transforms import AddGIST, AddLinkGIST  # noqa: E402

__all__ = ["AddGIST", "AddLinkGIST", "FusedGATConv", "FusedGATv2Conv", "accelerate", "acceleration_report"]
