"""Launching Triton kernels, and the names that their signatures use."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

Pointer = Value = tl.tensor
Bundle = tl.tuple


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Launch on the device of the first argument, which need not be the current one.

    Without `maxnreg`, NVIDIA's assembler sometimes spills to reach a round number of registers.
    """
    if 0 in grid:
        return
    with torch.cuda.device(arguments[0].device.index if arguments[0].is_cuda else -1):
        if "maxnreg" in constants and _nvidia_architecture() is None:
            del constants["maxnreg"]
        kernel[grid](*arguments, **constants, enable_fp_fusion=True)


@cache
def _nvidia_architecture() -> int | None:
    if triton.knobs.runtime.interpret:
        return None
    target = triton.runtime.driver.active.get_current_target()
    return target.arch if target.backend == "cuda" else None


def has_int8_dot() -> bool:
    return (_nvidia_architecture() or 80) >= 80
