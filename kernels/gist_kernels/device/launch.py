"""Launching Triton kernels, and the names that their signatures use."""

from typing import Any

import torch
import triton
import triton.language as tl

Pointer = Value = tl.tensor
Bundle = tl.tuple


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Launch on the device of the first argument, which need not be the current one."""
    if 0 in grid:
        return
    with torch.cuda.device(arguments[0].device.index if arguments[0].is_cuda else -1):
        kernel[grid](*arguments, **constants, enable_fp_fusion=True)


def has_int8_dot() -> bool:
    if triton.knobs.runtime.interpret:
        return True
    target = triton.runtime.driver.active.get_current_target()
    return target.backend != "cuda" or target.arch >= 80
