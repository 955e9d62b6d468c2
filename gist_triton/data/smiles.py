"""Tables of molecules. Nodes are the atoms that RDKit keeps, in the order of the SMILES."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gist_triton.data import text
from gist_triton.data.source import Source, TableOptions
from gist_triton.extras import require


def smiles_columns(header: list[str]) -> list[int]:
    names = [cell.lower() for cell in header]
    return [at for at, name in enumerate(names) if "smiles" in name] or [
        at for at, name in enumerate(names) if name == "mol"
    ]


def _column(path: Path, line: int, header: list[str], wanted: str | None) -> int:
    found = smiles_columns(header)
    if wanted is not None:
        found = [at for at, cell in enumerate(header) if cell.lower() == wanted.strip().lower()]
    if len(found) != 1:
        raise ValueError(
            f"{path}, line {line}: {'several' if found else 'no'} SMILES columns among "
            f"{[header[at] for at in found] or header[:12]}. "
            "Name one with --smiles-column, or pass --skip-lines if a title comes first."
        )
    return found[0]


def _smiles(path: Path, options: TableOptions) -> Iterator[tuple[int, str]]:
    bare = text.extension(path) == ".smi"
    column, width = 0, None
    for row, (line, cells) in enumerate(
        text.rows(path, options.separator or (" " if bare else None), options.skip_lines)
    ):
        has_header = options.header if options.header is not None else not bare or cells[0].lower() == "smiles"
        if row == 0 and has_header:
            column, width = _column(path, line, cells, options.smiles_column), None if bare else len(cells)
        elif width and any(cells[width:]):
            raise ValueError(
                f"{path}: line {line} has {len(cells)} columns, but the header has {width}. "
                "Quote cells that hold the separator, or use --skip-lines or --separator."
            )
        else:
            yield line, cells[column] if column < len(cells) else ""


def parse(smiles: str) -> Any:
    """An RDKit molecule, or the reason why there is none."""
    chem = require("rdkit.Chem", "chem")
    if not smiles:
        return "empty SMILES"
    # RDKit would read what follows a space as a name, and stop at some other characters, without complaint.
    if not smiles.isascii() or " " in smiles.split(" |")[0]:
        return "invalid SMILES syntax"
    with chem.rdBase.BlockLogs():
        if (molecule := chem.MolFromSmiles(smiles)) is not None:
            return molecule
        unchecked = chem.MolFromSmiles(smiles, sanitize=False)
        problems = [] if unchecked is None else chem.DetectChemistryProblems(unchecked)
    return problems[0].Message() if problems else "invalid SMILES syntax"


def read_smiles(path: Path, options: TableOptions) -> Source:
    source = Source()
    for line, smiles in tqdm(_smiles(path, options), "reading", unit=" molecules", leave=False, disable=None):
        molecule = parse(smiles)
        if isinstance(molecule, str):
            source.skip(line, molecule)
        else:
            bonds = map(molecule.GetBondWithIdx, range(molecule.GetNumBonds()))
            source.add([(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in bonds], molecule.GetNumAtoms(), line)
    return source
