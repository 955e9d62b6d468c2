"""The arguments that both back ends take."""

from typing import NamedTuple

from torch import Tensor

from gist_kernels.adjacency.arcs import Arcs


class Axis(NamedTuple):
    """Each graph's rows are copies of a line of items, and attention stays within one copy.

    With L items and C copies, item i of copy c is row `c * L + i` of its graph, or `i * C + c` if
    `across`. Items are nodes for Gs and Ls, roots for Gv and Lv, and all the rows for G.
    """

    row_ptr: Tensor  # [G + 1] int64
    item_ptr: Tensor  # [G + 1] int64
    owner: Tensor  # the graph of each item, with a neighbour list; otherwise of each row
    across: bool


class Problem(NamedTuple):
    """Without `arcs` every item attends to every item. Without `axis` the items are the rows themselves."""

    q: Tensor  # [R, H, D]; any row stride
    k: Tensor  # [R', H, D]; R' is R unless `axis` is None
    v: Tensor | None  # [R', H, Dv]; None when k is the value too
    att: Tensor | None  # [H, D] in the accumulation type; None for dot-product scores
    terms: Tensor | None  # [A, H, D], added to k on each arc
    seed: Tensor | None  # [2] int32; None without dropout
    axis: Axis | None
    arcs: Arcs | None
    factor: float  # LeakyReLU's negative slope with `att`; otherwise the scale
    dropout_p: float

    @property
    def values(self) -> Tensor:
        return self.k if self.v is None else self.v


class Gradients(NamedTuple):
    """Contiguous outputs; one whose input is None is None. `terms` starts at zero."""

    q: Tensor
    k: Tensor
    v: Tensor | None
    att: Tensor | None
    terms: Tensor | None  # in the accumulation type
