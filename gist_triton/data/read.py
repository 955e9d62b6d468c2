"""Reading graphs from a file of any supported format."""

import io
from pathlib import Path

import networkx as nx
import numpy as np
import scipy.io
from networkx.readwrite.graph6 import data_to_n

from gist_triton.data import text
from gist_triton.data.edge_list import read_edge_list
from gist_triton.data.molecule_table import smiles_columns
from gist_triton.data.smiles import read_smiles
from gist_triton.data.source import Source, TableOptions
from gist_triton.limits import MAX_EDGES, MAX_GRAPH6_NODES, MAX_NODES, whole_number


def read_matrix_market(path: Path, options: TableOptions) -> Source:
    with text.open_text(path) as file:
        content = file.read().strip() + "\n"
    rows, columns, entries = scipy.io.mminfo(io.StringIO(content))[:3]
    if rows != columns:
        raise ValueError(f"{path}: an adjacency matrix must be square, not {rows} by {columns}")
    whole_number(f"the number of nodes in {path}", rows, 0, MAX_NODES)
    # The reader allocates what the header promises.
    whole_number(f"the number of entries in {path}", entries, 0, min(MAX_EDGES, len(content)))
    source = Source(first_node=1)
    source.add(np.transpose(scipy.io.mmread(io.StringIO(content), spmatrix=False).nonzero()), rows, 1)
    return source


def read_graph6(path: Path, options: TableOptions) -> Source:
    source = Source()
    with text.open_text(path) as file:
        for number, line in enumerate(file, 1):
            code = line.strip().removeprefix(">>graph6<<").removeprefix(">>sparse6<<").encode()
            if not code:
                continue
            try:
                digits = [byte - 63 for byte in code.removeprefix(b":")]
                if not all(0 <= digit < 64 for digit in digits):
                    raise ValueError("it has characters outside ? to ~")
                whole_number("the number of nodes", data_to_n(digits)[0], 0, MAX_GRAPH6_NODES)
                graph = (nx.from_sparse6_bytes if code.startswith(b":") else nx.from_graph6_bytes)(code)
            except (nx.NetworkXError, ValueError, IndexError) as error:
                raise ValueError(f"{path}, line {number} is not graph6 or sparse6: {error}") from error
            source.add(list(graph.edges()), len(graph), number)
    return source


READERS = {"edges": read_edge_list, "mtx": read_matrix_market, "graph6": read_graph6, "smiles": read_smiles}
_EXTENSIONS = {".g6": "graph6", ".s6": "graph6", ".graph6": "graph6", ".sparse6": "graph6", ".smi": "smiles"}


def format_of(path: Path, options: TableOptions) -> str:
    if text.extension(path) in _EXTENSIONS:
        return _EXTENSIONS[text.extension(path)]
    with text.open_text(path) as file:
        if text.extension(path) == ".mtx" or file.read(14).lower() == "%%matrixmarket":
            return "mtx"
    _, first = next(text.rows(path, options.separator, options.skip_lines, comments_below=False), (0, []))
    return "smiles" if options.smiles_column or smiles_columns(first) else "edges"


def read_graphs(path: Path, file_format: str | None = None, options: TableOptions | None = None) -> Source:
    options = options or TableOptions()
    with text.explained(path):
        source = READERS[file_format or format_of(path, options)](path, options)
    if not source.sizes:
        reason = "; on line {line}: {reason}".format(**source.skipped[0]) if source.skipped else ""
        raise ValueError(f"{path} has no graphs{reason}")
    return source
