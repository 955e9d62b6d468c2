"""Launching Triton kernels, and the names that their signatures use."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

Pointer = Value = tl.tensor
Bundle = tl.tuple

# Triton takes longer to find a compiled kernel again than most of ours take to run.
_COMPILED: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}


def specialisation(arguments: tuple[Any, ...]) -> tuple[list[Any], list[Any]]:
    """All that Triton compiles into a kernel for an NVIDIA card, and the arguments with tensors as addresses."""
    facts: list[Any] = []
    plain = []
    for argument in arguments:
        kind = type(argument)
        if kind is int:
            facts.append(-1 if argument == 1 else (argument & 15 == 0) + 2 * (not -(2**31) <= argument < 2**31))
        elif argument is None or kind is float:
            facts.append(kind)
        else:
            facts.append(argument.dtype)
            facts.append(argument.get_device())
            argument = argument.data_ptr()
            facts.append(argument & 15 == 0)
        plain.append(argument)
    return facts, plain


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Launch on the device of the first argument, which need not be the current one.

    `arguments` are tensors, Python ints and floats, or None. Without `maxnreg`, NVIDIA's assembler
    sometimes spills to reach a round number of registers.
    """
    if 0 in grid:
        return
    with torch.cuda.device(arguments[0].get_device()):
        constants.setdefault("enable_fp_fusion", True)  # Triton 3.10 changes the default, and 3.9 warns of it
        if _nvidia_architecture() is None:
            constants.pop("maxnreg", None)
            kernel[grid](*arguments, **constants)
            return
        facts, plain = specialisation(arguments)
        key = (kernel.fn, *facts, *constants, *constants.values())
        if known := _COMPILED.get(key):
            known[0][(*grid, 1, 1)[:3]](*plain, *known[1])
        elif compiled := kernel[grid](*arguments, **constants):
            _COMPILED[key] = compiled, [constants[name] for name in kernel.arg_names[len(arguments) :]]


@cache
def _nvidia_architecture() -> int | None:
    if triton.knobs.runtime.interpret:
        return None
    target = triton.runtime.driver.active.get_current_target()
    return target.arch if target.backend == "cuda" else None


def has_int8_dot() -> bool:
    return (_nvidia_architecture() or 80) >= 80
