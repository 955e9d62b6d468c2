"""Compiling Numba kernels, with a cache on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import torch
from numba.core.caching import FunctionCache

Kernel = Callable[..., Any]
# Register tiles are smaller without it.
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


class _OptionalCache(FunctionCache):
    """With `cache=True`, a full disk would fail the call that compiled."""

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


@cache
def _source_digest(folder: Path) -> str:
    sources = sorted(folder.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def kernel(*variant: object) -> Callable[[Kernel], Kernel]:
    """Compile a function on its first call, to run without the GIL.

    `variant` must determine the constants that the function closes over and its argument types.
    Each variant gets cache files of its own, because two processes that add different variants to
    one Numba index can overwrite each other's code. The name also covers bounds checking, and the
    folders that a kernel takes helpers and constants from, since Numba watches only the kernel's own file.
    """

    def compile_lazily(function: Kernel) -> Kernel:
        folders = *Path(__file__).parents[:2], Path(function.__code__.co_filename).parent
        identity = repr((variant, *map(_source_digest, folders), numba.config.BOUNDSCHECK))
        function.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        compiled = numba.njit(function, nogil=True, error_model="numpy")
        with suppress(RuntimeError):  # Numba found no folder that it can write to
            compiled._cache = _OptionalCache(function)
        return compiled

    return compile_lazily
