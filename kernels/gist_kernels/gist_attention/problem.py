"""The arguments that both back ends take."""

from typing import NamedTuple

from torch import Tensor


class Problem(NamedTuple):
    q: Tensor  # [N, H, D]; these four may have any row stride
    k: Tensor  # [N, H, D]
    v: Tensor  # [N, H, Dv]
    e: Tensor  # [P, H, D], or [U, H, D] with `index`
    index: Tensor | None  # type: ignore[assignment]  # [P] int32 or int64, not yet checked against U
    seed: Tensor | None  # [2] int32; None without dropout
    node_ptr: Tensor  # [G + 1] int64
    pair_ptr: Tensor  # [G + 1] int64
    batch: Tensor  # [N] int64
    scale: float
    dropout_p: float
