"""Time and peak memory of a call, on the CPU or a GPU."""

import ctypes
import gc
import platform
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

_TURNS = 7


def finish(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _timed(call: Callable[[], object], device: torch.device) -> float:
    finish(device)
    start = time.perf_counter()
    call()
    finish(device)
    return time.perf_counter() - start


def seconds(call: Callable[[], object], device: torch.device, budget: float = 1.0) -> float:
    """The median wall time of calls made for about `budget` seconds, after a first one that may compile."""
    times: list[float] = []
    while len(times) < 2 or (sum(times[1:]) < budget and len(times) < 500) or (len(times) < 6 and times[-1] < budget):
        times.append(_timed(call, device))
    return statistics.median(times[1:])


def in_turns(calls: Sequence[Callable[[], object]], device: torch.device, budget: float) -> list[float]:
    """Each warm call's median time over about `budget` seconds. Turns give all the same machine load and heap."""

    def turn(call: Callable[[], object]) -> float:
        times = [_timed(call, device)]
        while sum(times) < budget / _TURNS and len(times) < 100:
            times.append(_timed(call, device))
        return statistics.median(times)

    rounds = [[turn(call) for call in calls] for _ in range(_TURNS)]
    return [statistics.median(own) for own in zip(*rounds, strict=True)]


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def peak_bytes(call: Callable[[], object], device: torch.device) -> float:
    """The most memory in use during a call, beyond what was in use before it. The CPU's is NaN without glibc."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    if platform.libc_ver()[0] != "glibc":
        return float("nan")
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the resident high-water mark
    before = _status("VmRSS")
    result = call()
    peak = max(_status("VmHWM"), _status("VmRSS"))
    del result
    return peak - before


def copy_bandwidth(device: torch.device, size: int) -> float:
    """Bytes read and written per second by a copy of `size` bytes."""
    source = torch.rand(size // 4, device=device)
    target = torch.empty_like(source)
    return 2 * size / seconds(lambda: target.copy_(source), device, 0.2)
