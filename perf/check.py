"""The GPU check: tests, compute-sanitizer and every benchmark, within a time limit and past any failure.

Run it from the repository's root as `make gpu-check`, or `PYTHONPATH=kernels python -m perf.check`.
"""

import argparse
import gc
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from gist_triton.bench.cases import CASES, SWEEP
from gist_triton.bench.compare import compare, describe, warm
from gist_triton.bench.report import machine_line, table
from gist_triton.bench.workloads import data_folder

ROOT = Path(__file__).parents[1]
_TEST_SHARE = 0.4
# Most of a GPU benchmark's time is compiling its baselines, so several cases compile at once.
_MAX_WORKERS, _GPU_BYTES_PER_WORKER = 14, 5e9
_EVERY_CASE = {**CASES, **SWEEP}


def _kill(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def _tidily(function: Callable[..., Any], *arguments: Any) -> Any:
    """Leave the card's memory to the other workers."""
    result = function(*arguments)
    gc.collect()
    torch.cuda.empty_cache()
    return result


class Worker:
    """A process that is replaced after any failure, since one CUDA fault spoils every later call."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.pool: ProcessPoolExecutor | None = None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if time.monotonic() > self.deadline:
            return {"error": "out of time"}
        if self.pool is None:
            self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self.pid = self.pool.submit(os.getpid).result()
        try:
            return self.pool.submit(_tidily, function, *arguments).result(self.deadline - time.monotonic())
        except Exception as error:
            self.close()
            return {"error": repr(error)[:500]}

    def close(self) -> None:
        if self.pool is not None:
            _kill(self.pid)
            self.pool.shutdown()
            self.pool = None


def _command(command: list[str], deadline: float, **environment: str) -> dict[str, Any]:
    if shutil.which(command[0]) is None:
        return {"status": "skipped", "output": f"{command[0]} is not installed"}
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            output = process.communicate(timeout=max(deadline - time.monotonic(), 0))[0]
            status = "passed" if process.returncode == 0 else "failed"
        except subprocess.TimeoutExpired:
            _kill(process.pid)
            output, status = process.communicate()[0], "out of time"
    return {"status": status, "output": output[-6000:]}


def _test_commands(on_gpu: bool, small: bool) -> dict[str, list[str]]:
    """The tests are mostly compilation, so they are dealt out to many processes."""
    files = [path for path in sorted((ROOT / "tests").rglob("test_*.py")) if re.search(r"\(device\b", path.read_text())]
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *map(str, files)]
    pytest += ["--backend", "gpu", "--huge"] if on_gpu else ["--backend", "numba"]
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"] if on_gpu else []
    groups = {"small cases": ([*sanitizer, *pytest, "-m", "sanitize"], 4), "tests": (pytest, 0 if small else 9)}
    commands = {}
    for name, (command, most) in groups.items():
        shards = most if on_gpu else min(most, 1)
        commands.update({f"{name} {at + 1}": [*command, "--shard", str(at), str(shards)] for at in range(shards)})
    return commands


def _run_tests(options: argparse.Namespace, deadline: float) -> dict[str, Any]:
    commands = _test_commands(options.device == "cuda", options.small)
    with ThreadPoolExecutor(len(commands)) as pool:
        runs = {}
        for name, command in commands.items():
            # Torch's allocator hides overruns inside its large blocks from the sanitizer.
            uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if "sanitize" in command else {}
            runs[name] = pool.submit(_command, command, deadline, OMP_NUM_THREADS="2", **uncached)
    return {name: run.result() for name, run in runs.items()}


def _worker_count(device: str) -> int:
    if device == "cpu" or not torch.cuda.is_available():
        return 1
    by_memory = int(torch.cuda.get_device_properties().total_memory / _GPU_BYTES_PER_WORKER)
    return max(1, min(_MAX_WORKERS, psutil.cpu_count() or 1, by_memory))


def _measure(names: list[str], workers: list[Worker], options: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """In rounds: the workers compile a case each, side by side, and then time them in turn while the rest sleep."""
    device, small, baselines, warmed = options.device, options.small, options.baselines, len(workers) > 1
    budget = 0 if small else 0.1 if device == "cuda" else 0.3
    for start in range(0, len(names), len(workers)):
        turns = list(zip(names[start:], workers, strict=False))
        with ThreadPoolExecutor(len(turns)) as pool:
            for name, worker in turns if warmed else ():
                pool.submit(worker.call, warm, _EVERY_CASE[name], device, small, baselines)
        for name, worker in turns:
            print(f"measuring {name}", file=sys.stderr, flush=True)
            case = worker.call(compare, _EVERY_CASE[name], device, small, budget, baselines, warmed)
            if any("error" in baseline for baseline in case.get("baselines", {}).values()):
                worker.close()
            yield name, case


def _save(results: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="tiny sizes, which only show that everything runs")
    parser.add_argument("--only", default="", metavar="REGEX", help="the benchmarks to run")
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--sweep", action="store_true", help="the sweep's cases in place of the usual ones")
    parser.add_argument("--baselines", default="", metavar="REGEX", help="the baselines to run")
    parser.add_argument("--no-baselines", action="store_const", const=None, dest="baselines")
    parser.add_argument("--update", action="store_true", help="on the same machine, keep the cases left out")
    parser.add_argument("--minutes", type=float, default=7.5)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check/results.json"))
    options = parser.parse_args()
    start, limit = time.monotonic(), 60 * options.minutes
    names = [name for name in (SWEEP if options.sweep else CASES) if re.search(options.only, name)]
    results: dict[str, Any] = {"data": "real" if data_folder() and not options.small else "synthetic", "cases": {}}
    if options.update:
        earlier = json.loads(options.output.read_text())
        if earlier["data"] != results["data"]:
            parser.error(f"{options.output} is from {earlier['data']} data, and this run has {results['data']}")
        results["cases"] = earlier["cases"]
    results["tests"] = {} if options.no_tests else _run_tests(options, start + _TEST_SHARE * limit)
    _save(results, options.output)
    workers = [Worker(start + limit) for _ in range(_worker_count(options.device))]
    if len(workers) > 1:
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or each worker would start a pool of its own
    results["machine"] = workers[0].call(describe, options.device, options.small)
    for name, case in _measure(names, workers, options):
        results["cases"][name] = case
        _save(results, options.output)
    for worker in workers:
        worker.close()
    print(f"{machine_line(results['machine'])}; {results['data']} data\n")
    print(table({name: results["cases"][name] for name in names}), end="\n\n")
    print("\n".join(f"{name}: {test['status']}" for name, test in results["tests"].items()))
    failed = any(test["status"] not in ("passed", "skipped") for test in results["tests"].values())
    sys.exit(failed or any("error" in case for case in results["cases"].values()))


if __name__ == "__main__":
    main()
