"""Tables with a SMILES column. Every cell stays text."""

from dataclasses import dataclass
from pathlib import Path

from gist_triton.data import text
from gist_triton.data.source import TableOptions
from gist_triton.data.text import Row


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


def _bare_list(path: Path, options: TableOptions) -> list[Row]:
    """A SMILES on each line, then perhaps a name, in which nothing is quoted."""
    rows: list[Row] = []
    with text.open_text(path) as file:
        for line, content in enumerate(file, 1):
            if line > options.skip_lines and content.strip() and not content.lstrip().startswith(("#", "%")):
                rows.append((line, content.strip().split(options.separator, 1)))
    return rows


def read_molecule_table(path: Path, options: TableOptions) -> MoleculeTable:
    with text.explained(path):
        bare = text.extension(path) == ".smi" or options.header is False
        separator = options.separator or text.find_separator(path, options.skip_lines, comments_below=False)
        rows = _bare_list(path, options) if text.extension(path) == ".smi" else []
        if rows and options.header is not False and (options.header or rows[0][1][0].lower() == "smiles"):
            bare, rows = False, []
        rows = rows or list(text.rows(path, separator, options.skip_lines, comments_below=bare))
    if not rows:
        raise ValueError(f"{path} is empty")
    if bare:
        width = max(len(cells) for _, cells in rows)
        header, column = ["smiles", "name", *(f"column_{at + 1}" for at in range(2, width))][:width], 0
    else:
        header_line, header = rows.pop(0)
        column = _smiles_column(path, header_line, header, options.smiles_column)
    for line, cells in rows:
        if text.extension(path) == ".smi" and header[-1].lower() == "name" and len(cells) > len(header):
            cells[len(header) - 1 :] = [separator.join(cells[len(header) - 1 :])]
        if any(cells[len(header) :]):
            raise ValueError(
                f"{path}: line {line} has {len(cells)} columns, but the header has {len(header)}. "
                "Quote cells that hold the separator, or use --skip-lines or --separator."
            )
        cells[:] = (cells + [""] * len(header))[: len(header)]
    return MoleculeTable(path, separator, header, column, [line for line, _ in rows], [cells for _, cells in rows])
