"""Lines and rows of text files, gzipped or not."""

import csv
import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

Row = tuple[int, list[str]]  # a line number, from 1, and its cells

# Two names and then a weight, whose decimal comma or attribute dictionary is no separator.
_SPACED_EDGE = re.compile(r"[^\s,;]+ +[^\s,;]+ +([-+]?\d+,\d+$|\{)")


def open_text(path: Path) -> TextIO:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig")  # type: ignore[return-value]


def extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _blank_comments(file: TextIO, skip: int) -> Iterator[str]:
    """Ignored lines stay, as empty ones, so that line numbers hold."""
    in_table = False
    for number, line in enumerate(file, 1):
        start = line.lstrip()[:2]
        if number > skip and not start.startswith(("#", "%")):
            in_table = in_table or bool(start)
            yield line
        elif in_table and start[1:].isalnum():
            raise ValueError(
                f"{file.name}, line {number}: {line.strip()!r} could be a comment or a row. "
                f"Put a space after the {start[0]} for a comment, or the name in double quotes for a row."
            )
        else:
            yield ""


def _separator(path: Path, skip: int) -> str:
    with open_text(path) as file:
        first = next((line.strip(" \n") for line in _blank_comments(file, skip) if line.strip()), "")
    if _SPACED_EDGE.match(first):
        return " "
    unquoted = re.sub(r'"[^"]*"', "", first)
    return next((mark for mark in "\t;,|" if mark in unquoted), " " if " " in unquoted else ",")


def rows(path: Path, separator: str | None = None, skip: int = 0) -> Iterator[Row]:
    """The rows that are neither empty nor comments, with their cells stripped, after the first `skip` lines."""
    separator = separator or _separator(path, skip)
    with open_text(path) as file:
        lines = _blank_comments(file, skip)
        if separator == " ":
            lines = (line.strip().replace("\t", " ") for line in lines)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                yield reader.line_num, stripped
