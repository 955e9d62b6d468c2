"""Writing a feature folder. `meta.json` arrives last, so a folder that has one is whole."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 1
_FILES = ("meta.json", "features.npy", "pair_ptr.npy", "pairs.npy")


def check_destination(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file; choose another output folder")
    if not overwrite and (taken := [name for name in _FILES if (folder / name).exists()]):
        raise FileExistsError(f"{folder} already has {taken[0]}; choose another folder or pass --overwrite")


def write_features(
    folder: Path,
    blocks: Iterable[np.ndarray],
    shape: tuple[int, int],
    dtype: np.dtype,
    arrays: dict[str, np.ndarray],
    meta: dict[str, Any],
) -> None:
    """Stream `blocks` into features.npy. Earlier results stay until the new ones are all on disk."""
    folder.mkdir(parents=True, exist_ok=True)
    needed, free = math.prod(shape) * dtype.itemsize, shutil.disk_usage(folder).free
    if needed > free:
        raise OSError(
            f"{shape[0]:,} pairs need {needed / 1e9:,.1f} GB, but {folder} has {free / 1e9:,.1f} GB free. "
            "List the pairs that you need with --pairs, or choose a smaller -k or --dtype."
        )
    with tempfile.TemporaryDirectory(prefix="partial-", dir=folder) as name:
        partial = Path(name)
        with open(partial / "features.npy", "wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
            for block in blocks:
                file.write(block.data)
        for array_name, array in arrays.items():
            np.save(partial / array_name, array)
        (partial / "meta.json").write_text(json.dumps({"format_version": FORMAT_VERSION, **meta}), "utf-8")
        for path in partial.iterdir():
            with open(path, "ab") as file:
                os.fsync(file)
        for file_name in _FILES:
            (folder / file_name).unlink(missing_ok=True)
        for file_name in reversed(_FILES):
            if (partial / file_name).exists():
                (partial / file_name).replace(folder / file_name)
