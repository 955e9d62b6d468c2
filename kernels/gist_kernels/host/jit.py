"""Compiling Numba kernels, with a cache on disk."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

Kernel = Callable[..., Any]


@cache
def _shared_source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def kernel(*variant: object) -> Callable[[Kernel], Kernel]:
    """Compile a function on its first call, to run without the GIL.

    `variant` must determine the constants that the function closes over and its argument types.
    Each variant gets cache files of its own, because two processes that add different variants to
    one Numba index can overwrite each other's code. The name also covers this folder's macros and
    bounds checking, neither of which Numba's cache notices.
    """

    def compile_lazily(function: Kernel) -> Kernel:
        identity = repr((variant, _shared_source_digest(), numba.config.BOUNDSCHECK))
        function.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        return numba.njit(function, nogil=True, cache=True, error_model="numpy")

    return compile_lazily
