"""Embedding node or edge features."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class FeatureEmbedding(nn.Module):
    """[rows, dim] from integer columns with `categories` values each, or from `width` continuous ones.

    `kind`, "node" or "edge", names the options in errors.
    """

    def __init__(self, kind: str, dim: int, categories: int | Sequence[int], width: int) -> None:
        super().__init__()
        counts = [categories] if isinstance(categories, int) else list(categories)
        if counts and width:
            raise ValueError(f"give {kind}_categories or {kind}_dim, not both")
        self.kind, self.columns = kind, width or len(counts)
        self.categories: Any = nn.ModuleList(nn.Embedding(count, dim) for count in counts)
        self.continuous = mlp(width, dim, dim) if width else None

    def check(self, features: Tensor | None) -> None:
        kind, columns = self.kind, 0 if features is None else features.shape[1:].numel()
        if columns != self.columns:
            raise ValueError(
                f"expected {self.columns} {kind} features, not {columns}; set {kind}_categories or {kind}_dim"
            )
        if features is not None and self.categories and features.is_floating_point():
            raise TypeError(f"categorical {kind} features must be integers, not {features.dtype}")

    def forward(self, features: Tensor) -> Tensor:
        features = features.reshape(features.shape[0], self.columns)
        if self.continuous is not None:
            return self.continuous(features.to(next(self.parameters()).dtype))
        first, *rest = (embedding(features[:, at].long()) for at, embedding in enumerate(self.categories))
        return sum(rest, first)
