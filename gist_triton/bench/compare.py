"""Measuring one case beside its baselines."""

import gc
import platform
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch

from gist_triton.bench import measure
from gist_triton.bench.contest import Call, Case, Contest, Mode


@cache
def _copy_gb_per_s(device: torch.device, small: bool) -> float:
    return measure.copy_bandwidth(device, 1 << (24 if small else 29)) / 1e9


def _measured(contest: Contest, device: torch.device, budget: float) -> dict[str, Any]:
    """A call slower than `budget` is timed once and let go, since it may hold much memory. The rest take turns."""
    quick: list[tuple[Call, dict[str, Any], str]] = []

    def enter(call: Call, figures: dict[str, Any], key: str = "ms") -> dict[str, Any]:
        figures[key] = 1e3 * measure.seconds(call, device, 0)
        if key == "ms":
            figures["peak_mb"] = measure.peak_bytes(call, device) / 1e6
        if figures[key] < 1e3 * budget:
            quick.append((call, figures, key))
        return figures

    result = enter(contest.ours, {})
    result["baselines"] = {}
    for key, call in (("prepared_ms", contest.prepared), ("floor_ms", contest.floor)):
        if call is not None:
            enter(call, result, key)
    for label, build in contest.baselines.items():
        try:
            gc.collect()
            torch.cuda.empty_cache()
            result["baselines"][label] = enter(build(), {})
        except Exception as error:
            result["baselines"][label] = {"error": repr(error)[:300]}
    times = measure.in_turns([call for call, _, _ in quick], device, budget)
    for (_, figures, key), time in zip(quick, times, strict=True):
        figures[key] = 1e3 * time
    return result


def _set_up(case: Case, device: torch.device, small: bool, baselines: str | None) -> Contest:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    contest = case(Mode(device, small))
    wanted = [label for label in contest.baselines if baselines is not None and re.search(baselines, label)]
    return replace(contest, baselines={label: contest.baselines[label] for label in wanted})


def warm(case: Case, device_name: str, small: bool, baselines: str | None) -> None:
    """Compile what `compare` will run next in this process."""
    torch.compiler.reset()
    contest = _set_up(case, torch.device(device_name), small, baselines)
    contest.ours()
    for label, build in contest.baselines.items():
        if re.match("compiled|Flex", label):
            with suppress(Exception):  # `compare` tries again, and records it
                build()()


def compare(
    case: Case, device_name: str, small: bool, budget: float, baselines: str | None = "", warmed: bool = False
) -> dict[str, Any]:
    """`baselines` is a regular expression for the ones to run, or None for none.

    A baseline that fails, for want of memory say, is recorded and the rest go on.
    """
    if not warmed:
        torch.compiler.reset()
    device = torch.device(device_name)
    contest, threads = _set_up(case, device, small, baselines), torch.get_num_threads()
    torch.set_num_threads(contest.threads or threads)
    result = _measured(contest, device, budget)
    if contest.least_bytes:
        result["gb_per_s"] = contest.least_bytes / result.get("prepared_ms", result["ms"]) / 1e6
        result["bandwidth_share"] = result["gb_per_s"] / _copy_gb_per_s(device, small)
    torch.set_num_threads(threads)
    return result


def describe(device_name: str, small: bool) -> dict[str, Any]:
    device = torch.device(device_name)
    about = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    cpu = next(iter(re.findall(r"model name\s*: (.*)", about)), platform.machine())
    names = ("torch", "triton", "numba", "torch-geometric")
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "threads": torch.get_num_threads(),
        "versions": {name: found.version for name in names for found in distributions(name=name)},
        "copy_gb_per_s": _copy_gb_per_s(device, small),
    }
