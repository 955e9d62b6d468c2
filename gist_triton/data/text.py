"""Lines and rows of text files, gzipped or not."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from gist_triton.limits import MAX_FILE_BYTES, whole_number

Row = tuple[int, list[str]]  # a line number, from 1, and its cells

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
# Two names and then a weight, whose decimal comma or attribute dictionary is no separator.
_SPACED_EDGE = re.compile(r"[^\s,;]+ +[^\s,;]+ +([-+]?\d+,\d+$|\{)")


def is_number(cell: str) -> bool:
    """With a decimal point or comma."""
    return _NUMBER.fullmatch(cell) is not None


def open_text(path: Path) -> TextIO:
    whole_number(f"the size in bytes of {path}", path.stat().st_size, 0, MAX_FILE_BYTES)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig")  # type: ignore[return-value]


def extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the readers' errors into ones that name the file and the cause."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8; if gzipped, name it .gz.") from error
    except csv.Error as error:
        raise ValueError(f"{path} cannot be read as a table ({error}); look for an unclosed quote") from error
    except (gzip.BadGzipFile, EOFError, zlib.error, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _blank_comments(file: TextIO, skip: int, comments_below: bool = True) -> Iterator[str]:
    """Ignored lines stay, as empty ones, so that line numbers hold."""
    in_table = False
    for number, line in enumerate(file, 1):
        start = line.lstrip()[:2]
        # A header may well call its first column "#".
        is_comment = start.startswith(("#", "%")) and (comments_below or not (in_table or start[1:] in ",;\t"))
        if number > skip and not is_comment:
            in_table = in_table or bool(start)
            yield line
        elif in_table and start[1:].isalnum():
            raise ValueError(
                f"{file.name}, line {number}: {line.strip()!r} could be a comment or a row. "
                f"Put a space after the {start[0]} for a comment, or the name in double quotes for a row."
            )
        else:
            yield ""


def find_separator(path: Path, skip: int, comments_below: bool = True) -> str:
    with open_text(path) as file:
        first = next((line.strip(" \n") for line in _blank_comments(file, skip, comments_below) if line.strip()), "")
    if _SPACED_EDGE.match(first):
        return " "
    unquoted = re.sub(r'"[^"]*"', "", first)
    return next((mark for mark in "\t;,|" if mark in unquoted), " " if " " in unquoted else ",")


def _holds_a_row(cells: list[str], separator: str, width: int) -> bool:
    return any(part and part.count(separator) >= width - 1 for cell in cells for part in cell.split("\n")[1:])


def rows(path: Path, separator: str | None = None, skip: int = 0, comments_below: bool = True) -> Iterator[Row]:
    """The rows that are neither empty nor comments, with their cells stripped, after the first `skip` lines.

    Without `comments_below`, only lines above the first row can be comments.
    """
    separator = separator or find_separator(path, skip, comments_below)
    with open_text(path) as file:
        lines = _blank_comments(file, skip, comments_below)
        if separator == " ":
            lines = (line.strip().replace("\t", " ") for line in lines)
        reader, line, width = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1, 0
        for cells in reader:
            # A quoted cell may span lines, but after a stray quote those lines are whole rows.
            if reader.line_num > line and (separator == " " or _holds_a_row(cells, separator, width or len(cells))):
                raise ValueError(f"{path}, line {line}: a quote opens here and takes in the rows below; close it")
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                width = width or len(cells)
                yield line, stripped
            line = reader.line_num + 1
