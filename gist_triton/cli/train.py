"""Train a model on a table of molecules."""

import argparse
import json
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from gist_triton.cli import options
from gist_triton.data import labels
from gist_triton.data.featurise import FEATURISERS, canonical, featurise, scaffold
from gist_triton.data.files import check_destination
from gist_triton.data.molecule_table import MoleculeTable, read_molecule_table
from gist_triton.data.smiles import with_progress
from gist_triton.training import PRESETS, Settings, train
from gist_triton.training.run_folder import FILES
from gist_triton.training.settings import CHOICES
from gist_triton.training.splits import part_named
from gist_triton.training.team import is_leader


def _model_option(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    with suppress(json.JSONDecodeError):
        return name, json.loads({"True": "true", "False": "false"}.get(value, value))
    return name, value.split(",") if name == "branches" else value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a table with a SMILES column and the targets")
    parser.add_argument(
        "--target", action="append", required=True, metavar="COLUMN", help="a name, or a pattern such as 'NR-*'"
    )
    parser.add_argument("--model", choices=CHOICES["model"], default="gist")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RUN")
    parser.add_argument("--overwrite", action="store_true", help="replace a finished or different run in RUN")
    parser.add_argument("--preset", choices=PRESETS)
    parser.add_argument("--split", choices=["scaffold", "random"], help="(default: the split column, or scaffold)")
    parser.add_argument("--featuriser", choices=FEATURISERS, help="(default: zinc with a preset, or standard)")
    options.add_device(parser)
    tuning = parser.add_argument_group("settings (by default the preset's, or chosen from the data)")
    for name in ("epochs", "batch-size", "batch-pairs", "seed"):
        tuning.add_argument(f"--{name}", type=int, metavar="N")
    for name in ("learning-rate", "weight-decay", "frozen-share"):
        tuning.add_argument(f"--{name}", type=float, metavar="X")
    for name in ("task", "metric", "optimizer", "schedule", "precision"):
        tuning.add_argument(f"--{name}", choices=CHOICES[name])
    tuning.add_argument(
        "--set", action="append", default=[], type=_model_option, metavar="NAME=VALUE", help="a model option, as dim=48"
    )
    reading = options.add_table(parser)
    reading.add_argument("--missing", action="append", default=[], metavar="TEXT", help="a cell that means no label")
    reading.add_argument("--decimal-comma", action="store_true", help="read 1,234 as 1.234")


def _settings(arguments: argparse.Namespace) -> Settings:
    start = PRESETS[arguments.preset][arguments.model] if arguments.preset else Settings()
    given = {field.name: getattr(arguments, field.name, None) for field in fields(Settings)}
    given["options"] = {**start.options, **dict(arguments.set)}
    return replace(start, **{name: value for name, value in given.items() if value is not None})


def _listed_split(table: MoleculeTable) -> list[str] | None:
    cells = labels.split_cells(table)
    for line, cell in zip(table.lines, cells or (), strict=False):
        try:
            part_named(cell)
        except ValueError as error:
            raise ValueError(f"{table.path}, line {line}: {error}. Pass --split to ignore that column.") from error
    return cells


def _report(result: dict[str, Any], folder: Path) -> None:
    print(f"best epoch: {result['best_epoch']}")
    for part in ("validation", "test"):
        scores = result[part]
        if means := [f"{name} {value:.4f}" for name, value in scores.items() if isinstance(value, float)]:
            print(f"{part}: {', '.join(means)}")
        if scores["left_out"]:
            print(f"{part} leaves out, for having one class or no labels: {', '.join(scores['left_out'])}")
    print(f"saved the run to {folder}")


def run(arguments: argparse.Namespace) -> None:
    settings, featuriser = _settings(arguments), arguments.featuriser or ("zinc" if arguments.preset else "standard")
    if is_leader():
        check_destination(arguments.output, FILES, arguments.overwrite)
    table = read_molecule_table(arguments.input, options.table(arguments))
    columns = labels.target_columns(table, arguments.target)
    y = np.stack([labels.numbers(table, at, arguments.missing, arguments.decimal_comma) for at in columns], 1)
    split = None if arguments.split else _listed_split(table)
    by_scaffold = arguments.split != "random" and "validation" not in map(part_named, split or ())
    graphs, groups, kept, skipped = [], [], [], []
    for row, molecule in enumerate(map(canonical, with_progress(table.smiles))):
        if isinstance(molecule, str):
            skipped.append({"line": table.lines[row], "reason": molecule})
        else:
            groups.append(scaffold(molecule) if by_scaffold else row)
            graphs.append(featurise(molecule, featuriser)._replace(y=y[row]))
            kept.append(row)
    if is_leader():
        options.report_skipped(skipped)
    result = train(
        graphs,
        arguments.output,
        settings,
        targets=[table.header[at] for at in columns],
        split=split and [split[row] for row in kept],
        groups=groups,
        device=arguments.device,
        overwrite=arguments.overwrite,
        featuriser=featuriser,
        ids=[table.lines[row] for row in kept],
        notes={"input": arguments.input.name, "skipped": skipped},
    )
    if is_leader():
        _report(result, arguments.output)
