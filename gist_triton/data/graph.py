"""One graph with its features."""

from typing import Any, NamedTuple


class Graph(NamedTuple):
    """The fields of a PyG `Data` that training reads, for use without PyG. Each is an array or a tensor."""

    edge_index: Any  # [2, E]
    num_nodes: int
    x: Any = None  # [n] or [n, F]; integers are categories
    edge_attr: Any = None  # [E] or [E, F]
    y: Any = None  # one value for each target; NaN for a missing label
