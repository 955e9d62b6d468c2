"""Parsing SMILES. Nodes are the atoms that RDKit keeps, in the order written."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gist_triton.data.molecule_table import read_molecule_table
from gist_triton.data.source import Source, TableOptions
from gist_triton.extras import require


def with_progress(smiles: Iterable[str]) -> Iterable[str]:
    return tqdm(smiles, "reading", unit=" molecules", leave=False, disable=None)


def bonds_of(molecule: Any) -> list[Any]:
    """`GetBonds` is several times slower."""
    return list(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())))


def parse(smiles: str) -> Any:
    """An RDKit molecule, or the reason why there is none."""
    chem = require("rdkit.Chem", "chem")
    if not smiles:
        return "empty SMILES"
    # RDKit would read what follows a space as a name, and stop at some other characters, without complaint.
    if not (smiles.isascii() and smiles.isprintable()) or " " in smiles.split(" |")[0]:
        return "invalid SMILES syntax"
    with chem.rdBase.BlockLogs():
        if (molecule := chem.MolFromSmiles(smiles)) is not None:
            return molecule
        unchecked = chem.MolFromSmiles(smiles, sanitize=False)
        problems = [] if unchecked is None else chem.DetectChemistryProblems(unchecked)
    return problems[0].Message() if problems else "invalid SMILES syntax"


def read_smiles(path: Path, options: TableOptions) -> Source:
    source, table = Source(), read_molecule_table(path, options)
    for line, molecule in zip(table.lines, map(parse, with_progress(table.smiles)), strict=True):
        if isinstance(molecule, str):
            source.skip(line, molecule)
        else:
            ends = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in bonds_of(molecule)]
            source.add(ends, molecule.GetNumAtoms(), line)
    return source
