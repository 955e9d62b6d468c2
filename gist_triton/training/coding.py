"""How raw features become a model's inputs, as learned from the training graphs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gist_kernels.host.buffers import Array

UNSEEN = 0


@dataclass(frozen=True)
class Coding:
    """Integer columns are numbered from 1 by the values seen, and continuous ones are standardised."""

    values: list[list[int]] = field(default_factory=list)
    mean: list[float] = field(default_factory=list)
    spread: list[float] = field(default_factory=list)

    @classmethod
    def fit(cls, features: Array | None) -> "Coding":
        """From [rows, F]."""
        if features is None:
            return cls()
        if features.dtype.kind != "f":
            return cls([np.unique(column.astype(np.int64)).tolist() for column in features.T])
        rows = features if len(features) else np.zeros((1, features.shape[1]))
        spread = rows.std(0, dtype=np.float64)
        return cls([], rows.mean(0, dtype=np.float64).tolist(), np.where(np.ptp(rows, axis=0) > 0, spread, 1).tolist())

    def model_options(self, kind: str) -> dict[str, Any]:
        return {f"{kind}_categories": [len(seen) + 1 for seen in self.values], f"{kind}_dim": len(self.mean)}

    def apply(self, name: str, features: Array | None, rows: int) -> Array | None:
        width = len(self.values) + len(self.mean)
        if rows == 0:
            return np.zeros((0, width), np.int32 if self.values else np.float32) if width else None
        if (found := 0 if features is None else features.shape[1]) != width:
            raise ValueError(f"{name} has {found} columns, but the model was trained with {width}")
        if features is None or width == 0:
            return None
        if self.mean:
            if not np.isfinite(features).all():
                raise ValueError(f"{name} holds NaN or an infinite value")
            return ((features - self.mean) / self.spread).astype(np.float32)
        if features.dtype.kind == "f":
            raise ValueError(f"{name} holds floats, but the model was trained with integer categories")
        codes = [
            np.where(np.isin(column, seen), np.searchsorted(seen, column) + 1, UNSEEN)
            for column, seen in zip(features.T, self.values, strict=True)
        ]
        return np.stack(codes, 1, dtype=np.int32)
