"""A directed neighbour list and its transpose."""

from typing import NamedTuple

from torch import Tensor

# On a GPU, a row with more arcs than this gets a program of many warps.
HUB_DEGREE = 512


class Arcs(NamedTuple):
    """Arcs may repeat, and rows may be empty. Entries past the last offset belong to no row."""

    ptr: Tensor  # [targets + 1] int64
    source: Tensor  # [A] int32, grouped by target
    hubs: Tensor  # int64: each hub's row plus one, in any order, then any zeros; only for a GPU's plain graphs
    reverse_ptr: Tensor  # [sources + 1] int64
    reverse_target: Tensor  # [A] int32, grouped by source
    reverse_hubs: Tensor
    reverse_arc: Tensor  # [A] int32, each reversed arc's place in `source`
    origin: Tensor  # [A] int32, each arc's column in the edge list; E + i for the loop added to node i
