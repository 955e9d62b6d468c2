"""The layouts that kernels read and write."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy to a GPU need not wait for its queue, since the driver takes unpinned memory before it returns."""
    return tensor.to(device, non_blocking=device.type == "cuda")


class Partition(NamedTuple):
    """How a batch's nodes and pairs divide among its graphs."""

    node_ptr: Tensor  # [G + 1] int64
    pair_ptr: Tensor  # [G + 1] int64
    batch: Tensor  # [N] int64, each node's graph


class Packed(NamedTuple):
    """A `Partition`, then the simple undirected graphs on it. An arc is one direction of an edge."""

    node_ptr: Tensor
    pair_ptr: Tensor
    batch: Tensor
    arc_ptr: Tensor  # [N + 1] int64
    neighbour: Tensor  # [A] int32, in batch numbering
    edge: Tensor  # [A] int32, the listed edge that serves the arc from the neighbour to the node

    def to(self, device: torch.device) -> "Packed":
        return Packed(*(moved(tensor, device) for tensor in self))

    def arc_ends(self) -> np.ndarray:
        """[2, A] int64, each arc's source and target. The tensors must be on the CPU."""
        return np.stack([self.neighbour.numpy(), np.arange(len(self.batch)).repeat(np.diff(self.arc_ptr.numpy()))])


class Columns(NamedTuple):
    """The columns of a pair's row: intersections of k balls, or of k shells and what lies beyond them."""

    k: int
    shells: bool

    @property
    def width(self) -> int:
        return self.k * (self.k + 2 * self.shells)

    @property
    def cells(self) -> list[tuple[int, int]]:
        """For each column, which set of u meets which set of v. Set k holds the nodes beyond k hops."""
        hops = range(self.k)
        inner = [(a, b) for a in hops for b in hops]
        return inner + [(a, self.k) for a in hops] + [(self.k, b) for b in hops] if self.shells else inner


class Span(NamedTuple):
    """The listed pairs, or the nodes u of all pairs (u, v), from `start` to `stop`, and their rows."""

    start: int
    stop: int
    first_row: int
    last_row: int
