"""Writing a feature folder. `meta.json` arrives last, so a folder that has one is whole."""

import json
import math
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gist_triton.data.files import publish

FORMAT_VERSION = 1
FILES = ("meta.json", "features.npy", "pair_ptr.npy", "pairs.npy")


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
        publish(partial, folder, FILES)
