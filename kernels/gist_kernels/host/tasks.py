"""`for task in claimed(queue)`: how a kernel's threads share out the tasks of a `threads.run`."""

from typing import Any

from numba import types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model


class _Claims(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Claims", types.int64)


@register_model(_Claims)
class _ClaimsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _Claims) -> None:
        super().__init__(manager, numba_type, manager.lookup(types.CPointer(types.int64)).get_value_type())


@intrinsic
def claimed(typing_context: Any, queue: Any) -> Any:
    """Iterate over the tasks that no other thread has taken. `queue` is [next task, number of tasks]."""

    def emit(context: Any, builder: Any, called: Any, values: Any) -> Any:
        return context.make_array(queue)(context, builder, values[0]).data

    return _Claims()(queue), emit


@lower_builtin("iternext", _Claims)
@iternext_impl(RefType.UNTRACKED)
def _claim(context: Any, builder: Any, called: Any, values: Any, result: Any) -> None:
    one = context.get_constant(types.int64, 1)
    task = builder.atomic_rmw("add", values[0], one, "monotonic")
    result.set_valid(builder.icmp_signed("<", task, builder.load(builder.gep(values[0], [one]))))
    result.yield_(task)
