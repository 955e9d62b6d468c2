"""The stated limits, and the checks that refuse a job before anything is allocated for it."""

import operator
from typing import Any

import psutil
import torch

MAX_K = 8
MAX_NODES = 2**31 - 1
MAX_EDGES = 2**30 - 1
# networkx, which reads graph6 and sparse6, keeps a dictionary for each node.
MAX_GRAPH6_NODES = 10_000_000
# For `train` and `predict`, whose work grows with the square of a molecule's size.
MAX_ATOMS = 5000
MAX_HASHES = 4096
MAX_HEAD_WIDTH = 128
MIN_PRECISION, MAX_PRECISION = 4, 16

# Asking the system takes longer than small jobs do.
_ALWAYS_FITS = 256 << 20


def whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if not lowest <= number <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest:,}, not {number:,}")
    return number


def require_memory(size: float, device: torch.device, what: str, way_out: str) -> None:
    """Raise `MemoryError` unless `size` bytes are free on the device."""
    if size < _ALWAYS_FITS:
        return
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
    else:
        free = psutil.virtual_memory().available
    if size > free:
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, but {device} has {free / 1e9:,.1f} GB free. {way_out}"
        )
