"""The stated limits, and the checks that refuse a job before anything is allocated for it."""

import operator
from contextlib import suppress
from pathlib import Path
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
MAX_FILE_BYTES = 16 * 10**9
# The G mask scores every row of a graph's bag against every other: 10¹² scores a head at this size.
MAX_G_ROWS = 2**20
MAX_HASHES = 4096
MAX_HEAD_WIDTH = 128
MIN_PRECISION, MAX_PRECISION = 4, 16

# Asking the system takes longer than small jobs do.
_ALWAYS_FITS = 256 << 20
_CGROUPS = "/sys/fs/cgroup"


def whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if not lowest <= number <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest:,}, not {number:,}")
    return number


def _cgroup_caps() -> list[int]:
    """Containers and job schedulers kill a process at these, however much the machine has free."""
    caps = []
    for entry in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, group = entry.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        for level in (Path(group), *Path(group).parents) if name else ():
            with suppress(OSError, ValueError):  # the level has no such file, or it reads "max"
                caps.append(int(Path(f"{_CGROUPS}/{controller}{level}/{name}").read_text()))
    return caps


def _free_host_memory() -> int:
    free = [psutil.virtual_memory().available]
    if psutil.LINUX:
        process = psutil.Process()
        used, address_space = process.memory_info(), process.rlimit(psutil.RLIMIT_AS)[0]
        free += [] if address_space == psutil.RLIM_INFINITY else [address_space - used.vms]
        with suppress(OSError):
            free += [cap - (used.rss - used.shared) for cap in _cgroup_caps()]
    return max(min(free), 0)


def _free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return _free_host_memory()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def has_room(size: float, device: torch.device) -> bool:
    return size < _ALWAYS_FITS or size <= _free_memory(device)


def require_memory(size: float, device: torch.device, what: str, way_out: str) -> None:
    """Raise `MemoryError` unless `size` bytes are free on the device."""
    if not has_room(size, device):
        free = _free_memory(device)
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, but {device} has {free / 1e9:,.1f} GB free. {way_out}"
        )
