"""Predict a trained run's targets for a table of molecules."""

import argparse
from itertools import islice
from pathlib import Path

import numpy as np
from tqdm import tqdm

from gist_triton.cli import options
from gist_triton.data.featurise import FEATURISERS, canonical, featurise
from gist_triton.data.files import check_destination
from gist_triton.data.molecule_table import read_molecule_table
from gist_triton.data.predictions import write_predictions
from gist_triton.training import load

_ROWS_AT_ONCE = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a folder that train made")
    parser.add_argument("input", type=Path, help="a table with a SMILES column, or a .smi file")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="CSV")
    parser.add_argument("--overwrite", action="store_true", help="replace CSV if it exists")
    options.add_device(parser)
    options.add_table(parser)


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output
    check_destination(output.parent, [output.name], arguments.overwrite)
    predictor = load(arguments.folder, arguments.device)
    if predictor.featuriser is None or predictor.featuriser not in FEATURISERS:
        raise ValueError(f"{arguments.folder} was not trained on SMILES; use gist_triton.training.load from Python")
    table = read_molecule_table(arguments.input, options.table(arguments))
    output.parent.mkdir(parents=True, exist_ok=True)
    values, reasons = np.zeros((len(table.rows), len(predictor.targets))), [""] * len(table.rows)
    molecules = enumerate(map(canonical, tqdm(table.smiles, unit=" molecules", leave=False, disable=None)))
    for _ in range(0, len(table.rows), _ROWS_AT_ONCE):
        graphs = {}
        for row, molecule in islice(molecules, _ROWS_AT_ONCE):
            if isinstance(molecule, str):
                reasons[row] = molecule
            else:
                graphs[row] = featurise(molecule, predictor.featuriser)
        values[list(graphs)] = predictor.predict(list(graphs.values()))
    write_predictions(output, table, predictor.targets, values, reasons)
    failed = sum(map(bool, reasons))
    note = f"; {failed:,} have no prediction, and the last column says why" if failed else ""
    print(f"wrote {len(reasons):,} rows to {output}{note}")
