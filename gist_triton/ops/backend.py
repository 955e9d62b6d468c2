"""Choosing Numba or Triton from the device."""

import importlib
import importlib.util
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType

import torch

_triton_on_cpu = False


@contextmanager
def triton_on_cpu() -> Iterator[None]:
    """Send CPU tensors to the Triton launchers, for the interpreter and the compile gate."""
    global _triton_on_cpu
    before, _triton_on_cpu = _triton_on_cpu, True
    try:
        yield
    finally:
        _triton_on_cpu = before


@cache
def _is_gpu(device: torch.device) -> bool:
    """Cached, since `device.type` takes microseconds."""
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"there are no kernels for {device}; move the inputs to the CPU or a CUDA or ROCm GPU")
    return device.type == "cuda"


def uses_triton(device: torch.device) -> bool:
    return _is_gpu(device) or _triton_on_cpu


@cache
def _find_writable_cache() -> tempfile.TemporaryDirectory[str] | None:
    """Triton cannot compile without one. The folder that this returns lasts as long as the process."""
    settings = importlib.import_module("triton").knobs.cache
    try:
        os.makedirs(settings.dir, exist_ok=True)
        tempfile.TemporaryFile(dir=settings.dir).close()
    except OSError:
        folder = tempfile.TemporaryDirectory()
        settings.dir = folder.name
        return folder
    return None


@cache
def _module(op: str, triton: bool) -> ModuleType:
    if triton and importlib.util.find_spec("triton") is None:
        raise ImportError("GPU tensors need Triton: install triton, or move the inputs to the CPU")
    if triton:
        _find_writable_cache()
    return importlib.import_module(f"gist_kernels.{op}.{'gpu' if triton else 'cpu'}")


def kernels(op: str, device: torch.device) -> ModuleType:
    """The launchers of `gist_kernels.<op>` for tensors on this device."""
    return _module(op, uses_triton(device))
