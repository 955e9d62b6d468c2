"""Write the GIST features of a file's graphs to a folder."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from gist_triton.cli import options
from gist_triton.data.edge_list import read_pairs
from gist_triton.data.feature_folder import FILES, write_features
from gist_triton.data.files import check_destination
from gist_triton.data.read import READERS, read_graphs
from gist_triton.devices import choose_device
from gist_triton.ops.features import gist_blocks, gist_columns

_BATCH_NODES = 50_000
_BLOCK_BYTES = 16 << 20
# A listed pair takes far longer than its bytes do, so this keeps the progress bar moving.
_LISTED_BLOCK_ROWS = 1 << 14
_DTYPES = ["float32", "float16", "float64", "uint8", "int8", "int16", "int32", "int64"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="an edge list, Matrix Market, graph6/sparse6 or SMILES file")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("-k", type=int, default=3, help="hops, from 1 to 8 (default 3)")
    parser.add_argument("--method", choices=["exact", "sketch"], default="exact")
    parser.add_argument("--pairs", type=Path, metavar="FILE", help="only the pairs listed here")
    parser.add_argument("--dtype", choices=_DTYPES, default="float32")
    options.add_device(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace features already in DIR")
    sketch = parser.add_argument_group("sketches")
    sketch.add_argument("--num-hashes", type=int, default=128)
    sketch.add_argument("--precision", type=int, default=8)
    sketch.add_argument("--seed", type=int, default=0)
    options.add_table(parser).add_argument("--format", choices=READERS)


def run(arguments: argparse.Namespace) -> None:
    columns, device = gist_columns(arguments.k), choose_device(arguments.device)
    check_destination(arguments.output, FILES, arguments.overwrite)
    source = read_graphs(arguments.input, arguments.format, options.table(arguments))
    options.report_skipped(source.skipped)
    pairs = read_pairs(arguments.pairs, source) if arguments.pairs else None
    pair_ptr = np.cumsum([0, *([n * n for n in source.sizes] if pairs is None else [pairs.shape[1]])])
    shape, dtype = (int(pair_ptr[-1]), len(columns)), np.dtype(arguments.dtype)
    names = ["k", "method", *(["num_hashes", "precision", "seed"] if arguments.method == "sketch" else [])]
    chosen = {name: getattr(arguments, name) for name in names}

    def blocks() -> Iterator[np.ndarray]:
        block_rows = _BLOCK_BYTES // (len(columns) * dtype.itemsize) if pairs is None else _LISTED_BLOCK_ROWS
        with tqdm(total=shape[0], unit=" pairs", unit_scale=True) as progress:
            for graphs in source.batches(_BATCH_NODES) if pairs is None else [source.graphs()]:
                for block in gist_blocks(
                    graphs.to(device), pairs=pairs, dtype=getattr(torch, dtype.name), block_rows=block_rows, **chosen
                ):
                    yield block.cpu().numpy()
                    progress.update(len(block))

    meta = {
        "input": arguments.input.name,
        "options": {**chosen, "dtype": dtype.name, "pairs": arguments.pairs and arguments.pairs.name},
        "columns": columns,
        "num_nodes": source.sizes,
        "node_ids": source.node_ids,
        "rows": source.rows,
        "lines": source.lines,
        "skipped": source.skipped,
    }
    arrays = {"pair_ptr": pair_ptr} if pairs is None else {"pair_ptr": pair_ptr, "pairs": pairs}
    write_features(arguments.output, blocks(), shape, dtype, arrays, meta)
    note = f"; {len(source.skipped):,} rows were skipped, and meta.json lists them" if source.skipped else ""
    print(f"wrote {shape[0]:,} pairs of {len(source.sizes):,} graphs to {arguments.output}{note}")
