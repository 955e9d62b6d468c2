"""What several commands share."""

import argparse
import sys
from collections.abc import Mapping, Sequence

from gist_triton.data.source import TableOptions

_SEPARATORS = {"comma": ",", "tab": "\t", "semicolon": ";", "space": " "}
_SKIPPED_SHOWN = 5


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_table(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    reading = parser.add_argument_group("reading the input (worked out from the file by default)")
    reading.add_argument("--separator", choices=_SEPARATORS)
    reading.add_argument("--skip-lines", type=int, default=0, metavar="N", help="lines above the table")
    reading.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the first row is a header")
    reading.add_argument("--smiles-column", metavar="NAME")
    return reading


def table(arguments: argparse.Namespace) -> TableOptions:
    separator = _SEPARATORS.get(arguments.separator)
    return TableOptions(separator, arguments.skip_lines, arguments.header, arguments.smiles_column)


def report_skipped(skipped: Sequence[Mapping[str, object]]) -> None:
    for row in skipped[:_SKIPPED_SHOWN]:
        print("skipped line {line}: {reason}".format(**row), file=sys.stderr)
    if len(skipped) > _SKIPPED_SHOWN:
        print(f"and {len(skipped) - _SKIPPED_SHOWN:,} more rows", file=sys.stderr)
