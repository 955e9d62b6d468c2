"""Writing a table of predictions."""

import csv
import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from gist_triton.data.files import replacing
from gist_triton.data.molecule_table import MoleculeTable
from gist_triton.data.text import is_number


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, but not one that starts with an apostrophe."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_number(cell) else cell


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with replacing(path) as draft, opener(draft, "wt", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([_as_text(str(cell)) for cell in row] for row in rows)


def _unlike(name: str, taken: Sequence[str], suffix: str) -> str:
    lowered = {other.lower() for other in taken}
    while name.lower() in lowered:
        name += suffix
    return name


def write_predictions(
    path: Path, table: MoleculeTable, targets: list[str], values: np.ndarray, reasons: list[str]
) -> None:
    """The input's columns, then `values` [rows, targets], then each row's reason for having none."""
    added = [*targets, _unlike("error", targets, "_")]
    replaced = {name.lower() for name in added}
    copied = [
        _unlike(name, added + table.header, "_input") if name.lower() in replaced else name for name in table.header
    ]
    rows = (
        [*cells, *("" if reason else f"{value:.6g}" for value in row), reason]
        for cells, row, reason in zip(table.rows, values, reasons, strict=True)
    )
    write_table(path, (row for part in ([copied + added], rows) for row in part))
