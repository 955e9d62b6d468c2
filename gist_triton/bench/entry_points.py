"""Finding the Triton kernels that are launched, which unlike their helpers have no caller among the kernels."""

import importlib
import pkgutil
from typing import Any

from triton.runtime.jit import KernelInterface

import gist_kernels


def name_of(kernel: Any) -> str:
    return f"{kernel.fn.__module__.removeprefix('gist_kernels.')}.{kernel.fn.__name__}"


def entry_points() -> set[str]:
    modules = [module.name for module in pkgutil.walk_packages(gist_kernels.__path__, "gist_kernels.")]
    values = [value for name in modules for value in vars(importlib.import_module(name)).values()]
    kernels: list[Any] = [value for value in values if isinstance(value, KernelInterface)]
    mentioned = {name for kernel in kernels for name in kernel.fn.__code__.co_names}
    return {name_of(kernel) for kernel in kernels if kernel.fn.__name__ not in mentioned}
