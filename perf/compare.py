"""Measuring one case beside its baselines."""

import gc
import warnings
from importlib.metadata import version
from typing import Any

import torch

from perf import measure
from perf.cases import CASES
from perf.contest import Call


def _figures(call: Call, device: torch.device, budget: float) -> dict[str, float]:
    return {"ms": 1e3 * measure.seconds(call, device, budget), "peak_mb": measure.peak_bytes(call, device) / 1e6}


def compare(
    name: str, device_name: str, small: bool, budget: float, baselines: bool = True, memory_share: float = 1.0
) -> dict[str, Any]:
    """A baseline that fails, for want of memory say, is recorded and the rest go on."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.compiler.reset()
    device = torch.device(device_name)
    if device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(memory_share)
    contest = CASES[name](device, small)
    result: dict[str, Any] = {**_figures(contest.ours, device, budget), "baselines": {}}
    returned = contest.ours()
    result["result_mb"] = sum(x.nbytes for x in (returned if isinstance(returned, tuple) else [returned])) / 1e6
    del returned
    if contest.prepared is not None:
        result["prepared_ms"] = 1e3 * measure.seconds(contest.prepared, device, budget)
    if contest.least_bytes:
        result["gb_per_s"] = contest.least_bytes / result.get("prepared_ms", result["ms"]) / 1e6
    for label, build in contest.baselines.items() if baselines else ():
        try:
            gc.collect()
            torch.cuda.empty_cache()
            result["baselines"][label] = _figures(build(), device, budget)
        except Exception as error:
            result["baselines"][label] = {"error": repr(error)[:300]}
    return result


def describe(device_name: str, small: bool) -> dict[str, Any]:
    device = torch.device(device_name)
    with open("/proc/cpuinfo") as lines:
        cpu = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), "unknown")
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "threads": torch.get_num_threads(),
        "versions": {name: version(name) for name in ("torch", "triton", "numba", "torch-geometric")},
        "copy_gb_per_s": measure.copy_bandwidth(device, 1 << (24 if small else 30)) / 1e9,
    }
