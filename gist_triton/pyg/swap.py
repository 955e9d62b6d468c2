"""Swapping a model's GAT layers for fused ones."""

from typing import Any

from torch import nn
from torch_geometric.nn import GATConv, GATv2Conv

from gist_triton.pyg.convs import FusedGATConv, FusedGATv2Conv, layer_obstacle

_FUSED: dict[Any, Any] = {GATv2Conv: FusedGATv2Conv, GATConv: FusedGATConv}


def accelerate[Model: nn.Module](model: Model) -> Model:
    """Make each `GATv2Conv` and `GATConv` in a model use the fused kernel, and return the model.

    Layers change class in place, so parameters, hooks, optimisers and checkpoints carry on.
    `acceleration_report` says what was swapped.
    """
    for module in model.modules():
        if type(module) in _FUSED and layer_obstacle(module) is None:
            module.__class__ = _FUSED[type(module)]
    return model


def _status(layer: Any) -> str:
    if isinstance(layer, (FusedGATv2Conv, FusedGATConv)):
        return "fused" if layer.last_fallback is None else f"fused, but a call went to PyG: {layer.last_fallback}"
    if type(layer) not in _FUSED:
        return f"not swapped: {type(layer).__name__} is a subclass, which may compute something else"
    return f"not swapped: {layer_obstacle(layer) or 'accelerate has not been called'}"


def acceleration_report(model: nn.Module) -> dict[str, str]:
    """For each GAT layer, by name: "fused", or what keeps it or its calls on PyG's code."""
    return {name: _status(module) for name, module in model.named_modules() if isinstance(module, tuple(_FUSED))}
