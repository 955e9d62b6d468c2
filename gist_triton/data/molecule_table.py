"""Tables with a SMILES column. Every cell stays text."""

from dataclasses import dataclass
from pathlib import Path

import torch

from gist_triton.data import text
from gist_triton.data.source import TableOptions
from gist_triton.data.text import Row
from gist_triton.limits import require_memory

_BYTES_HELD_PER_BYTE = 10


def columns_named(header: list[str], name: str) -> list[int]:
    """Letter case counts only where it tells two columns apart."""
    exact = [at for at, cell in enumerate(header) if cell == name.strip()]
    return exact or [at for at, cell in enumerate(header) if cell.lower() == name.strip().lower()]


def smiles_columns(header: list[str]) -> list[int]:
    return [at for at, cell in enumerate(header) if "smiles" in cell.lower()] or columns_named(header, "mol")


@dataclass(frozen=True)
class MoleculeTable:
    path: Path
    separator: str
    header: list[str]
    smiles_column: int
    lines: list[int]  # each row's, from 1
    rows: list[list[str]]  # as wide as the header

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    @property
    def smiles(self) -> list[str]:
        return self.cells(self.smiles_column)


def _smiles_column(path: Path, line: int, header: list[str], wanted: str | None) -> int:
    found = smiles_columns(header) if wanted is None else columns_named(header, wanted)
    if len(found) != 1:
        raise ValueError(
            f"{path}, line {line}: {'several' if found else 'no'} SMILES columns among "
            f"{[header[at] for at in found] or header[:12]}. "
            "Name one with --smiles-column, or pass --skip-lines if a title comes first."
        )
    return found[0]


def _smi_rows(path: Path, options: TableOptions) -> tuple[list[Row], bool]:
    """The rows of a .smi file, and whether the first is a header. The last column, a name, may hold spaces."""
    with text.open_text(path) as file:
        lines = [(line, content.strip()) for line, content in enumerate(file, 1) if line > options.skip_lines]
    lines = [(line, content) for line, content in lines if content and not content.startswith(("#", "%"))]

    def cells(content: str, most: int) -> list[str]:
        separator = "\t" if "\t" in content else None
        return [cell.strip() for cell in content.split(options.separator or separator, most - 1)]

    first = cells(lines[0][1], 0) if lines else [""]
    has_header = first[0].lower() == "smiles" if options.header is None else options.header
    return [(line, cells(content, len(first) if has_header else 2)) for line, content in lines], has_header


def read_molecule_table(path: Path, options: TableOptions) -> MoleculeTable:
    require_memory(_BYTES_HELD_PER_BYTE * path.stat().st_size, torch.device("cpu"), str(path), "Split the file.")
    with text.explained(path):
        separator = options.separator or text.find_separator(path, options.skip_lines, comments_below=False)
        if text.extension(path) == ".smi":
            rows, has_header = _smi_rows(path, options)
        else:
            rows = list(text.rows(path, separator, options.skip_lines, comments_below=False))
            has_header = options.header is not False
    if not rows:
        raise ValueError(f"{path} is empty")
    if has_header:
        header_line, header = rows.pop(0)
        column = _smiles_column(path, header_line, header, options.smiles_column)
    else:
        header, column = ["smiles", *(f"column_{at + 1}" for at in range(1, max(len(row[1]) for row in rows)))], 0
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise ValueError(
                f"{path}: line {line} has {len(cells)} columns, but the header has {len(header)}. "
                "Quote cells that hold the separator, or use --skip-lines or --separator."
            )
        cells[:] = (cells + [""] * len(header))[: len(header)]
    return MoleculeTable(path, separator, header, column, [line for line, _ in rows], [cells for _, cells in rows])
