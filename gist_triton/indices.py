"""Validating the index tensors that users pass in."""

from typing import Any

import numpy as np
import torch

from gist_kernels.adjacency.cpu import first_stray
from gist_kernels.host.buffers import Array


def integers(name: str, values: Any, shape: str) -> Array:
    """A tensor, array or list of integers as a contiguous int64 array. `shape` is like "[N]" or "[2, E]"."""
    array = values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}; convert it with .long()")
    two_rows = shape.startswith("[2,")
    if array.ndim != 1 + two_rows or (two_rows and len(array) != 2):
        hint = "; transpose it" if two_rows and array.shape[1:] == (2,) else ""
        raise ValueError(f"{name} must have shape {shape}, not {list(array.shape)}{hint}")
    return np.require(array, np.int64, ["C", "W"])


def check_ends(name: str, ends: Array, batch: Array) -> None:
    """Each column of `ends` [2, E] must join two nodes of one graph; `batch` [N] gives each node's graph."""
    column = first_stray(ends, batch)
    if column < 0:
        return
    u, v = ends[:, column]
    if min(u, v) < 0 or max(u, v) >= len(batch):
        raise ValueError(
            f"{name}[:, {column}] is ({u}, {v}), out of range for {len(batch)} nodes. "
            "Number the nodes from 0, and give Graphs a num_nodes, batch or ptr that covers them all."
        )
    raise ValueError(
        f"{name}[:, {column}] is ({u}, {v}), which joins graph {batch[u]} to graph {batch[v]}. "
        "Use batch numbering: add each graph's node offset to its own node numbers."
    )


def check_sorted(name: str, values: Array, way_out: str, strictly: bool = False) -> None:
    wrong = values[1:] <= values[:-1] if strictly else values[1:] < values[:-1]
    if wrong.any():
        at = int(wrong.argmax())
        order = "sorted, without repeats" if strictly else "sorted"
        raise ValueError(
            f"{name} must be {order}, but {name}[{at}] is {values[at]} and the next is {values[at + 1]}. {way_out}"
        )
