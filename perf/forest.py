"""A random forest on Morgan fingerprints, on the split of a finished run."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from scipy.sparse import csr_matrix
from sklearn.ensemble import RandomForestClassifier

from gist_triton.data import labels
from gist_triton.data.molecule_table import read_molecule_table
from gist_triton.data.smiles import parse
from gist_triton.data.source import TableOptions
from gist_triton.training.metrics import METRICS, evaluate

TREES, RADIUS, BITS = 200, 2, 2048


def forest_scores(path: Path, run: Path, targets: list[str], seed: int) -> dict[str, Any]:
    """One forest for each target, fitted on the training part and scored on the test part."""
    table, generator = read_molecule_table(path, TableOptions()), GetMorganGenerator(radius=RADIUS, fpSize=BITS)
    with open(run / "split.csv") as file:
        part_of_line = {int(row["id"]): row["split"] for row in csv.DictReader(file)}
    train, test = (
        [row for row, line in enumerate(table.lines) if part_of_line.get(line) == part] for part in ("train", "test")
    )
    smiles = table.smiles
    seen, unseen = (
        csr_matrix(np.stack([generator.GetCountFingerprintAsNumPy(parse(smiles[row])) for row in rows]))
        for rows in (train, test)
    )
    y = np.stack([labels.numbers(table, at, (), False) for at in labels.target_columns(table, targets)], 1)
    scores = []
    for column in y[train].T:
        known = ~np.isnan(column)
        forest = RandomForestClassifier(TREES, random_state=seed).fit(seen[known], column[known])
        scores.append(forest.predict_proba(unseen)[:, -1])
    return evaluate(np.stack(scores, 1), y[test], targets, METRICS["classification"])
