"""Running a serial Numba kernel on torch's threads.

Numba's own parallel layers abort after a fork or under concurrent callers. Where torch uses GNU
OpenMP we borrow its team: those threads spin for milliseconds after each torch op, and would take
the cores from threads of our own. That team does not survive a fork, so a child, like a platform
without it, uses a plain pool.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from gist_kernels.host.jit import Kernel
from gist_kernels.host.tasks import task_queue

# Threads take turns with the GIL to enter a kernel, so each delays the call by about this many nanoseconds.
_START_COST = 28_000
_TeamFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

_start_team: Any = None
_pool = ThreadPoolExecutor(os.cpu_count())


def use_openmp_team() -> None:
    """In a forked child, this is safe only if the parent had run nothing in parallel."""
    global _start_team
    _start_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def _leave_parent_threads() -> None:
    global _start_team, _pool
    _start_team, _pool = None, ThreadPoolExecutor(os.cpu_count())


use_openmp_team()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_parent_threads)


def _on_threads(work: Callable[[Any], None], threads: int) -> None:
    if _start_team:
        _start_team(_TeamFunction(work), None, threads, 0)
        return
    helpers = [_pool.submit(work, None) for _ in range(threads - 1)]
    work(None)
    for helper in helpers:
        if not helper.cancel():
            helper.result()


def count_for(nanoseconds: float) -> int:
    """How many threads this much work repays: work / n + n · start is least at this root."""
    return max(1, min(torch.get_num_threads(), int((nanoseconds / _START_COST) ** 0.5)))


def run(kernel: Kernel, tasks: int, nanoseconds: float, *arguments: Any) -> None:
    """Call `kernel(queue, *arguments)` on each thread; it takes task numbers from `claimed(queue)`.

    `nanoseconds` is a rough cost of all the tasks on one core.
    """
    threads = min(count_for(nanoseconds), tasks) if tasks > 1 else 1
    queue = task_queue(tasks, threads)
    if threads == 1:
        kernel(queue, *arguments)
        return
    errors: list[BaseException] = []

    def work(_: Any) -> None:
        try:
            kernel(queue, *arguments)
        except BaseException as error:  # ctypes would print it and carry on
            errors.append(error)

    _on_threads(work, threads)
    if errors:
        raise errors[0]
