"""Edge lists, and lists of pairs. Node names are text: 007 is not 7, and NA is a node."""

import itertools
import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gist_triton.data import text
from gist_triton.data.source import Source, TableOptions

_INTEGER = re.compile(r"-?\d+")
_HEADERS = [
    ("source", "target"),
    ("src", "dst"),
    ("from", "to"),
    ("node1", "node2"),
    ("id1", "id2"),
    ("fromnodeid", "tonodeid"),
]


def _named_columns(cells: list[str]) -> tuple[int, int] | None:
    words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    return next(((words.index(u), words.index(v)) for u, v in _HEADERS if u in words and v in words), None)


def _width(cells: list[str]) -> int:
    """networkx writes an edge's attributes as a dictionary, which may hold any number of separators."""
    return 3 if len(cells) > 2 and cells[2].startswith("{") else len(cells)


def _heads_a_weight(first: list[str], second: list[str]) -> bool:
    return any(
        above[:1].isalpha() and text.is_number(below) for above, below in zip(first[2:], second[2:], strict=False)
    )


def _maybe_header(path: Path, line: int, cells: list[str], evidence: str) -> ValueError:
    return ValueError(
        f"{path}, line {line}: {cells} looks like a header, as {evidence}. "
        "Pass --header or --skip-lines to skip that row, or --no-header if it is an edge."
    )


def _ends(path: Path, options: TableOptions) -> Iterator[tuple[int, str, str]]:
    """Each row's line and its two nodes."""
    rows = text.rows(path, options.separator, options.skip_lines)
    first = next(rows, None)
    if first is None:
        return
    named = None if options.header is False else _named_columns(first[1])
    (u, v), width = named or (0, 1), _width(first[1])
    second = list(itertools.islice(rows, 1))
    if not named and options.header is None and second and _heads_a_weight(first[1], second[0][1]):
        raise _maybe_header(path, first[0], first[1], "a number lies below one of its words")
    rows = itertools.chain(second, rows)
    for line, cells in rows if named or options.header else itertools.chain([first], rows):
        if len(cells) == 1 < width:  # some tab-separated files have a few rows with spaces
            cells = cells[0].split()
        if len(cells) != width and _width(cells) != width:
            raise ValueError(
                f"{path}: line {line} has {len(cells)} columns, but line {first[0]} has {width}. "
                "Remove any title or footer, or use --skip-lines or --separator."
            )
        if width < 2 or not cells[u] or not cells[v]:
            raise ValueError(
                f"{path}, line {line}: expected two nodes, found {cells}. "
                "Use --skip-lines for a title, --separator, or --format if this is no edge list."
            )
        yield line, cells[u], cells[v]


def read_edge_list(path: Path, options: TableOptions) -> Source:
    """Nodes are numbered by value if all are integers, and otherwise as they first appear."""
    number: dict[str, int] = {}
    ends, first_line = array("i"), 0
    for line, u, v in _ends(path, options):
        first_line = first_line or line
        ends.extend((number.setdefault(u, len(number)), number.setdefault(v, len(number))))
    names, edges = list(number), np.asarray(ends)
    if not names:
        raise ValueError(f"{path} has no edges")
    numeric = [bool(_INTEGER.fullmatch(name)) for name in names]
    top = int(edges[1]) + 1  # the first row's nodes
    if options.header is None and len(names) > top and all(numeric[top:]) and not any(numeric[:top]):
        raise _maybe_header(path, first_line, names[:top], "all other nodes are numbers")
    if all(numeric):
        order = sorted(range(len(names)), key=lambda node: (int(names[node]), names[node]))
        names, edges = [names[node] for node in order], np.argsort(order)[edges]
    source = Source(node_ids=names)
    source.add(edges, len(names), first_line)
    return source


def read_pairs(path: Path, source: Source) -> np.ndarray:
    """[2, Q] in batch numbering. A row is `u v`, or `graph u v` where the input holds several graphs."""
    if len(source.sizes) > 1:
        rows = ((line, cells) for line, cells in text.rows(path) if cells[0].lower() != "graph")
    else:
        rows = ((line, ["0", u, v]) for line, u, v in _ends(path, TableOptions()))
    number = {name: node for node, name in enumerate(source.node_ids or [])}
    starts, ends = np.cumsum([0, *source.sizes]).tolist(), array("q")
    for line, cells in rows:
        if len(cells) < 3 or not cells[0].isdecimal() or int(cells[0]) >= len(source.sizes):
            raise ValueError(f"{path}, line {line}: expected `graph u v`, with a graph below {len(source.sizes)}")
        graph = int(cells[0])
        for name in cells[1:3]:
            unnamed = not number and name.isdecimal()
            node = int(name) - source.first_node if unnamed else number.get(name, -1)
            if not 0 <= node < source.sizes[graph]:
                raise ValueError(
                    f"{path}, line {line}: the graph has no node {name!r}. Name nodes as the input does; "
                    "a header row must be `source target`."
                )
            ends.append(starts[graph] + node)
    return np.asarray(ends).reshape(-1, 2).T
