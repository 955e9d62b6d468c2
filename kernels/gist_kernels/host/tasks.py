"""`for task in claimed(queue)`: how a kernel's threads share out the tasks of a `threads.run`.

Each thread has a share of neighbouring tasks, and then helps with the others' shares. Threads that took alternate tasks
would wait for each other's page faults, and prefetch each other's rows.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

from gist_kernels.host.buffers import Array


def task_queue(tasks: int, threads: int) -> Array:
    """[threads that have arrived, threads], then each share's next task and its end."""
    return np.array([0, threads, *[(at + end) * tasks // threads for at in range(threads) for end in (0, 1)]], np.int64)


class _Claims(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Claims", types.int64)


@register_model(_Claims)
class _ClaimsModel(models.StructModel):
    def __init__(self, manager: Any, numba_type: _Claims) -> None:
        pointer = types.CPointer(types.int64)
        super().__init__(manager, numba_type, [("queue", pointer), ("home", types.int64), ("emptied", pointer)])


@intrinsic
def claimed(typing_context: Any, queue: Any) -> Any:
    """Iterate over the tasks that no other thread has taken."""

    def emit(context: Any, builder: Any, called: Any, values: Any) -> Any:
        claims = context.make_helper(builder, called.return_type)
        claims.queue = context.make_array(queue)(context, builder, values[0]).data
        claims.home = builder.atomic_rmw("add", claims.queue, context.get_constant(types.int64, 1), "monotonic")
        claims.emptied = cgutils.alloca_once_value(builder, context.get_constant(types.int64, 0))
        return claims._getvalue()

    return _Claims()(queue), emit


@lower_builtin("iternext", _Claims)
@iternext_impl(RefType.UNTRACKED)
def _claim(context: Any, builder: Any, called: Any, values: Any, result: Any) -> None:
    claims = context.make_helper(builder, called.args[0], values[0])
    one, two = (context.get_constant(types.int64, number) for number in (1, 2))
    threads = builder.load(builder.gep(claims.queue, [one]))
    result.set_exhausted()
    with cgutils.for_range(builder, threads, builder.load(claims.emptied)) as loop:
        builder.store(loop.index, claims.emptied)
        share = builder.urem(builder.add(claims.home, loop.index), threads)
        cursor = builder.gep(claims.queue, [builder.mul(builder.add(share, one), two)])
        task = builder.atomic_rmw("add", cursor, one, "monotonic")
        with builder.if_then(builder.icmp_signed("<", task, builder.load(builder.gep(cursor, [one])))):
            result.set_valid()
            result.yield_(task)
            loop.do_break()
