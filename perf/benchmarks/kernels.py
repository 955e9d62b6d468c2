"""What each Triton kernel needs of an H100, at its most demanding shape. This compiles, and needs no GPU."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from .common import unit

# Appended, so that the commit under test comes before the working tree.
_GATE = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); from perf.compile_gate import main; main()"
Rows = list[dict[str, Any]]


def _names() -> list[str]:
    if importlib.util.find_spec("triton") is None:
        return ["none"]
    from gist_triton.bench.entry_points import entry_points

    return sorted(entry_points())


class Kernels:
    params, param_names, timeout = _names(), ["kernel"], 900

    def setup_cache(self) -> Rows:
        command = [sys.executable, "-P", "-c", _GATE, "sm_90"]
        done = subprocess.run(command, env={**os.environ, "TRITON_INTERPRET": "0"}, stdout=subprocess.PIPE, text=True)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def setup(self, rows: Rows, kernel: str) -> None:
        if kernel == "none":
            raise NotImplementedError("no Triton")

    @unit("registers")
    def track_registers(self, rows: Rows, kernel: str) -> int:
        return max(row["registers"] for row in rows if row["kernel"] == kernel)

    @unit("bytes")
    def track_shared_memory(self, rows: Rows, kernel: str) -> int:
        return max(row["shared"] for row in rows if row["kernel"] == kernel)
