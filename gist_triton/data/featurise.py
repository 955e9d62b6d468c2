"""Molecules as graphs with categorical features. Run folders name their featuriser, so none may ever change."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gist_triton.data.graph import Graph
from gist_triton.data.smiles import bonds_of, parse
from gist_triton.extras import require
from gist_triton.limits import MAX_ATOMS

Features = tuple[list[Any], list[Any]]  # a row for each atom, and one for each bond
_HANDEDNESS = {"R": 1, "S": 2}


def _standard(molecule: Any, bonds: list[Any]) -> Features:
    rings = molecule.GetRingInfo()
    atoms = [
        (
            atom.GetAtomicNum(),
            atom.GetDegree(),
            atom.GetFormalCharge(),
            atom.GetTotalNumHs(),
            int(atom.GetHybridization()),
            atom.GetIsAromatic(),
            min(rings.MinAtomRingSize(at), 9),
            _HANDEDNESS.get(atom.GetProp("_CIPCode"), 0) if atom.HasProp("_CIPCode") else 0,
        )
        for at, atom in enumerate(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())))
    ]
    return atoms, [(int(bond.GetBondType()), bond.GetIsConjugated(), bond.IsInRing()) for bond in bonds]


def _zinc(molecule: Any, bonds: list[Any]) -> Features:
    """The benchmark's one category for an atom, and one for a bond: no ring or aromaticity flags."""
    require("rdkit.Chem", "chem").Kekulize(molecule, clearAromaticFlags=True)
    atoms = [
        (10_000 * atom.GetAtomicNum() + 100 * atom.GetNumExplicitHs() + atom.GetFormalCharge(),)
        for atom in map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
    ]
    return atoms, [(int(bond.GetBondType()),) for bond in bonds]


# With the number of columns that each gives for a bond.
FEATURISERS: dict[str, tuple[Callable[[Any, list[Any]], Features], int]] = {
    "standard": (_standard, 3),
    "zinc": (_zinc, 1),
}


def canonical(smiles: str) -> Any:
    """The molecule with its atoms and bonds in RDKit's own order, however it was spelled; or why there is none."""
    chem, molecule = require("rdkit.Chem", "chem"), parse(smiles)
    if isinstance(molecule, str):
        return molecule
    if not 0 < molecule.GetNumAtoms() <= MAX_ATOMS:
        return f"{molecule.GetNumAtoms():,} atoms; a molecule must have from 1 to {MAX_ATOMS:,}"
    if ":" in smiles:  # atom maps are spelling too
        for atom in molecule.GetAtoms():
            atom.SetAtomMapNum(0)
        molecule = parse(chem.MolToSmiles(molecule))
    return molecule if isinstance(molecule, str) else parse(chem.MolToSmiles(molecule))


def featurise(molecule: Any, featuriser: str = "standard") -> Graph:
    describe, bond_columns = FEATURISERS[featuriser]
    bonds = bonds_of(molecule)
    atom_rows, bond_rows = describe(molecule, bonds)
    ends = np.array([(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in bonds], np.int32).reshape(-1, 2).T
    bond_features = np.array(bond_rows, np.int32).reshape(-1, bond_columns)
    return Graph(ends, len(atom_rows), np.array(atom_rows, np.int32), bond_features)


def scaffold(molecule: Any) -> str:
    """The Bemis-Murcko scaffold, without stereochemistry; empty for a molecule without rings."""
    chem = require("rdkit.Chem", "chem")
    return chem.MolToSmiles(chem.MurckoDecompose(molecule), isomericSmiles=False)
