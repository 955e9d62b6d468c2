"""The target and split columns of a table of molecules."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import numpy as np

from gist_triton.data.molecule_table import MoleculeTable, columns_named
from gist_triton.data.text import is_number

_WORDS = {**dict.fromkeys(["", "na", "n/a", "#n/a", "nan", "null"], np.nan), "true": 1.0, "false": 0.0}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def _the_column(table: MoleculeTable, name: str) -> int | None:
    found = columns_named(table.header, name)
    if len(found) > 1:
        raise ValueError(f"{table.path} has {len(found)} columns called {name!r}; rename all but one")
    return found[0] if found else None


def split_cells(table: MoleculeTable) -> list[str] | None:
    column = _the_column(table, "split")
    return None if column is None else table.cells(column)


def target_columns(table: MoleculeTable, wanted: Sequence[str]) -> list[int]:
    """Each of `wanted` is a column's name, or else a pattern such as `NR-*`."""
    others = {table.smiles_column, *columns_named(table.header, "split")}
    free, chosen = [name for at, name in enumerate(table.header) if name and at not in others], []
    for pattern in wanted:
        names = [pattern] if columns_named(free, pattern) else []
        names = names or [name for name in free if fnmatchcase(name.lower(), pattern.strip().lower())]
        if not names:
            raise ValueError(f"{table.path} has no target column {pattern!r}; it has {free[:30]}")
        chosen += [_the_column(table, name) for name in names]
    return [column for column in dict.fromkeys(chosen) if column is not None]


def numbers(table: MoleculeTable, column: int, missing: Collection[str], decimal_comma: bool) -> np.ndarray:
    """[rows] float64, with NaN for a cell that is empty or reads like one of `missing`."""
    cells, where = table.cells(column), f"column {table.header[column]!r}"
    words = {**_WORDS, **{word.strip().lower(): np.nan for word in missing}}
    written = [cell for cell in dict.fromkeys(cells) if cell.lower() not in words]

    def refuse(cell: str, problem: str) -> ValueError:
        return ValueError(f"{table.path}, line {table.lines[cells.index(cell)]}: {cell!r} in {where} {problem}")

    values = {}
    for cell in written:
        values[cell] = float(cell.replace(",", ".")) if is_number(cell) else np.inf
        if not np.isfinite(values[cell]):
            raise refuse(cell, "is not a number. Correct it, or pass --missing TEXT to treat such cells as empty.")
    if commas := [cell for cell in written if "," in cell]:
        if any("." in cell for cell in written):
            raise refuse(commas[0], "has a comma, but other cells have a point. Remove any thousands separators.")
        if not decimal_comma and table.separator != ";" and all(map(_THOUSANDS.fullmatch, commas)):
            raise refuse(commas[0], "is ambiguous. Pass --decimal-comma, or remove the thousands separators.")
    return np.array([values[cell] if cell in values else words[cell.lower()] for cell in cells])
