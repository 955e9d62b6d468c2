"""Validating the index tensors that users pass in."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gist_kernels.adjacency.cpu import first_stray
from gist_kernels.adjacency.gpu_pack import BYTES_PER_EDGE
from gist_kernels.host.buffers import Array
from gist_triton.limits import has_room

# Fewer columns are quicker to fetch and go through on the host than to launch kernels for.
_MANY_COLUMNS = 1 << 15


def stays_on_gpu(ends: Any) -> bool:
    """Whether `ends` is a long [2, E] list of integers on a GPU that has room to work on it."""
    if not (isinstance(ends, Tensor) and ends.is_cuda and ends.dtype in (torch.int32, torch.int64)):
        return False
    is_long = ends.dim() == 2 and ends.shape[0] == 2 and ends.shape[1] >= _MANY_COLUMNS
    return is_long and has_room(BYTES_PER_EDGE * ends.shape[1], ends.device)


def plain_ends(ends: Tensor) -> Tensor:
    """A contiguous int64 copy, of no subclass such as PyG's `EdgeIndex`."""
    return torch.empty(ends.shape, dtype=torch.int64, device=ends.device).copy_(ends)


def integers(name: str, values: Any, shape: str) -> Array:
    """A tensor, array or list of integers as a contiguous int64 array. `shape` is like "[N]" or "[2, E]"."""
    array = values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)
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
