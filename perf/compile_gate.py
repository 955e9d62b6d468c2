"""Compile every Triton kernel for GPUs that are not here, as its launcher really specialises it.

    python -m perf.compile_gate TARGET [--only REGEX] [--dump DIR]

The public ops run on CPU tensors with each launch turned into a compilation. One line is printed
for each kernel; the exit status is 1 if any breaks a limit or was never launched.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from gist_kernels.sizes import ceil_div
from gist_triton.bench.entry_points import entry_points, name_of
from gist_triton.ops.backend import triton_on_cpu
from perf.launches import LAUNCHES

TARGETS = {
    "sm_75": GPUTarget("cuda", 75, 32),
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}
TUNED = ("sm_80", "sm_90")
# The most that one program may have: 99 KB on the smallest Ampere and Ada cards.
SHARED_LIMIT = {"sm_75": 64 * 1024, "sm_80": 99 * 1024, "sm_90": 99 * 1024, "gfx942": 64 * 1024}


class AbsentGPU:
    def __init__(self, target: GPUTarget) -> None:
        self.get_current_target = lambda: target
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device=None: 0


class NeverRun:
    """Stands in for a compiled kernel, which `launch` keeps and calls by itself from then on."""

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        return lambda *arguments: None


def registers_and_stack(compiled: Any) -> list[int]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return [int(re.findall(rf"{name}:(\d+)", usage)[0]) for name in ("REG", "STACK")]


def traffic(compiled: Any, registers: int) -> dict[str, Any]:
    """The global loads and stores in the PTX by their bits, and the warps that fit on one of an H100's SMs."""
    counts: dict[str, Counter[int]] = {"ld": Counter(), "st": Counter()}
    for kind, lanes, bits in re.findall(r"\b(ld|st)\.global[\w.:]*?(?:\.v(\d))?\.[bfsu](\d+)\s", compiled.asm["ptx"]):
        counts[kind][int(lanes or 1) * int(bits)] += 1
    for size in re.findall(r"cp\.async\.c[ag]\.shared\.global[^,]*,[^,]*, (\w+)", compiled.asm["ptx"]):
        counts["ld"][8 * int(size, 0)] += 1
    warps = compiled.metadata.num_warps
    by_registers = 65536 // (32 * warps * ceil_div(registers, 8) * 8)
    programs = min(32, 64 // warps, by_registers, 228 * 1024 // (compiled.metadata.shared + 1024))
    return {"resident_warps": programs * warps, "loads": counts["ld"], "stores": counts["st"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--only", default="", metavar="REGEX", help="the launches to run")
    parser.add_argument("--dump", type=Path, help="write each kernel's IR and PTX here")
    options = parser.parse_args()
    triton.runtime.driver.set_active(AbsentGPU(TARGETS[options.target]))
    run, seen, launched, faults = JITFunction.run, set(), set(), []

    def compile_only(function: JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> NeverRun:
        compiled = run(function, *args, grid=grid, warmup=True, **kwargs)
        launched.add(name_of(function))
        if compiled.hash in seen:
            return NeverRun()
        seen.add(compiled.hash)
        row = {"launch": name, "kernel": name_of(function), "shared": compiled.metadata.shared}
        if options.target in TUNED:
            row["registers"], row["stack"] = registers_and_stack(compiled)
            row.update(traffic(compiled, row["registers"]))
        if row.get("stack") or row["shared"] > SHARED_LIMIT[options.target]:
            faults.append(f"spills or has too much shared memory: {row}")
        print(json.dumps(row), flush=True)
        if options.dump:
            options.dump.mkdir(parents=True, exist_ok=True)
            for stage in {"ttgir", "ptx"} & set(compiled.asm):
                (options.dump / f"{name}.{compiled.name}.{len(seen)}.{stage}").write_text(compiled.asm[stage])
        return NeverRun()

    JITFunction.run = compile_only
    with triton_on_cpu():
        for name, call in LAUNCHES.items():
            if re.search(options.only, name):
                call()
    if not options.only:
        faults += [f"never launched: {name}" for name in sorted(entry_points() - launched)]
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
