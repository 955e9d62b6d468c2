"""GIST features as an attention bias for torch's own Transformers."""

from typing import Any

import torch
from torch import Tensor, nn

from gist_triton.graphs import Graphs
from gist_triton.nn.embedding import mlp
from gist_triton.nn.gist import compressed
from gist_triton.ops.features import gist_columns
from gist_triton.ops.gist_table import gist_table


class GISTBias(nn.Module):
    """A learned bias for each head and pair, with the padding of `Graphs.to_dense` masked.

    Pass an `nn.TransformerEncoder` that takes it through `without_fast_path`.

    Args:
        flat: give [G · heads, n, n], for `nn.MultiheadAttention` and `nn.TransformerEncoder`, in
            place of [G, heads, n, n], for `scaled_dot_product_attention`.
        options: `method`, `num_hashes`, `precision` and `seed`, as for `gist`.
    """

    def __init__(self, heads: int, k: int = 3, *, hidden: int = 32, flat: bool = False, **options: Any) -> None:
        super().__init__()
        self.k, self.flat, self.options = k, flat, options
        self.structure = mlp(len(gist_columns(k)), hidden, heads)

    def forward(self, graphs: Graphs, features: Tensor | None = None) -> Tensor:
        """`features` [P, k² + 2k], such as `data.gist`, are computed if not given."""
        weight = next(self.parameters())
        if features is None:
            table, index = gist_table(graphs, self.k, **self.options)
            by_pair = self.structure(compressed(table, weight)).index_select(0, index)
        else:
            by_pair = self.structure(compressed(features, weight))
        dense, real = graphs.to_dense(by_pair, -torch.inf, kind="pair")
        # A padding row attends to everything, since a row with every key masked would be NaN.
        bias = dense.masked_fill(~real[:, :, :1, None], 0).permute(0, 3, 1, 2).contiguous()
        return bias.flatten(0, 1) if self.flat else bias


def _keep_plain_path(module: nn.Module, inputs: tuple[Any, ...]) -> None:
    """Torch leaves its fast path for any layer that has a hook."""


def without_fast_path[Model: nn.Module](model: Model) -> Model:
    """Make a model's `nn.TransformerEncoderLayer`s honour a float mask under `eval()` and `no_grad()`.

    Their fast path reads it as a boolean one, and gives NaN. The model is changed in place and returned.
    """
    for module in model.modules():
        if (
            isinstance(module, nn.TransformerEncoderLayer)
            and _keep_plain_path not in module._forward_pre_hooks.values()
        ):
            module.register_forward_pre_hook(_keep_plain_path)
    return model
