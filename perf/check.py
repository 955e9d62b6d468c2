"""The GPU check: tests, compute-sanitizer and every benchmark, within a time limit and past any failure.

Run it from the repository's root as `make gpu-check`, or `PYTHONPATH=kernels python -m perf.check`.
"""

import argparse
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from gist_triton.bench.cases import CASES, SWEEP
from gist_triton.bench.compare import compare, describe
from gist_triton.bench.report import machine_line, table
from gist_triton.bench.workloads import data_folder

ROOT = Path(__file__).parents[1]
# Tests and compilation share this part of the time, side by side. Timing then has the machine to itself.
_PARALLEL_SHARE = 0.5
_WARMERS, _WARMER_MEMORY = 4, 0.15
_EVERY_CASE = {**CASES, **SWEEP}


def _kill(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


class Worker:
    """A process that is replaced after any failure, since one CUDA fault spoils every later call."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.pool: ProcessPoolExecutor | None = None

    def call(self, function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
        if time.monotonic() > self.deadline:
            return {"error": "out of time"}
        if self.pool is None:
            self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self.pid = self.pool.submit(os.getpid).result()
        try:
            return self.pool.submit(function, *arguments).result(self.deadline - time.monotonic())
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


def _warm(names: list[str], deadline: float, options: argparse.Namespace) -> None:
    """Fill the compilers' caches, within a share of the card's memory that leaves room for the tests."""
    worker = Worker(deadline)
    for name in names:
        worker.call(compare, _EVERY_CASE[name], "cuda", options.small, 0, options.baselines, _WARMER_MEMORY)
    worker.close()


def _run_tests(names: list[str], options: argparse.Namespace, deadline: float) -> dict[str, Any]:
    on_gpu = options.device == "cuda"
    commands = _test_commands(on_gpu, options.small)
    with ThreadPoolExecutor(len(commands) + _WARMERS) as pool:
        for start in range(_WARMERS if on_gpu else 0):
            pool.submit(_warm, names[start::_WARMERS], deadline, options)
        runs = {}
        for name, command in commands.items():
            # Torch's allocator hides overruns inside its large blocks from the sanitizer.
            uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if "sanitize" in command else {}
            runs[name] = pool.submit(_command, command, deadline, OMP_NUM_THREADS="2", **uncached)
    return {name: run.result() for name, run in runs.items()}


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
    results["tests"] = {} if options.no_tests else _run_tests(names, options, start + _PARALLEL_SHARE * limit)
    worker = Worker(start + limit)
    results["machine"] = worker.call(describe, options.device, options.small)
    budget = 0 if options.small else 0.1 if options.device == "cuda" else 0.3
    for name in names:
        _save(results, options.output)
        print(f"measuring {name}", file=sys.stderr, flush=True)
        case = worker.call(compare, _EVERY_CASE[name], options.device, options.small, budget, options.baselines)
        results["cases"][name] = case
        if any("error" in baseline for baseline in case.get("baselines", {}).values()):
            worker.close()
    _save(results, options.output)
    worker.close()
    print(f"{machine_line(results['machine'])}; {results['data']} data\n")
    print(table({name: results["cases"][name] for name in names}), end="\n\n")
    print("\n".join(f"{name}: {test['status']}" for name, test in results["tests"].items()))
    failed = any(test["status"] not in ("passed", "skipped") for test in results["tests"].values())
    sys.exit(failed or any("error" in case for case in results["cases"].values()))


if __name__ == "__main__":
    main()
