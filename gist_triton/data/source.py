"""The graphs of one input file."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gist_triton.graphs import Graphs


@dataclass(frozen=True)
class TableOptions:
    """How to read a table; what is None is worked out from the file."""

    separator: str | None = None
    skip_lines: int = 0
    header: bool | None = None
    smiles_column: str | None = None


@dataclass
class Source:
    edges: list[np.ndarray] = field(default_factory=list)  # [2, E] for each graph, in its own numbering
    sizes: list[int] = field(default_factory=list)
    node_ids: list[str] | None = None  # the names of an edge list's nodes
    first_node: int = 0  # what the file calls node 0, where it has no names
    rows: list[int] = field(default_factory=list)  # each graph's record in the file, from 0
    lines: list[int] = field(default_factory=list)  # and its line, from 1
    skipped: list[dict[str, object]] = field(default_factory=list)

    def add(self, edges: object, nodes: int, line: int) -> None:
        """`edges` is a sequence of (u, v)."""
        self.rows.append(len(self.rows) + len(self.skipped))
        self.edges.append(np.array(edges, dtype=np.int32).reshape(-1, 2).T)
        self.sizes.append(nodes)
        self.lines.append(line)

    def skip(self, line: int, reason: str) -> None:
        self.skipped.append({"row": len(self.rows) + len(self.skipped), "line": line, "reason": reason})

    def graphs(self, start: int = 0, stop: int | None = None) -> Graphs:
        ptr = np.cumsum([0, *self.sizes[start:stop]])
        shifted = [edges + first for edges, first in zip(self.edges[start:stop], ptr, strict=False)]
        return Graphs(np.hstack(shifted), ptr=ptr)

    def batches(self, nodes: int) -> Iterator[Graphs]:
        """All the graphs in order, about `nodes` nodes at a time."""
        cuts = np.flatnonzero(np.diff(np.cumsum(self.sizes) // nodes, prepend=-1)).tolist()
        for start, stop in zip(cuts, [*cuts[1:], None], strict=True):
            yield self.graphs(start, stop)
