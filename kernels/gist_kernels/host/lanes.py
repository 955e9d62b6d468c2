"""Explicit SIMD for Numba, whose own vectoriser leaves short rows and reductions scalar.

A `Lanes` is a vector of any length in registers; LLVM maps it onto whatever the CPU has. A function
marked `@macro` can be called from a kernel. It runs once, at compile time, and its operations on
`Lanes` emit instructions in place. Its literal arguments arrive as plain Python values.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from gist_kernels.sizes import next_power_of_two

INT32 = ir.IntType(32)
_SCRATCH = "scratch"


def _llvm_type(dtype: Any, count: int | None) -> Any:
    element = cpu_target.target_context.get_value_type(dtype)
    # LLVM takes a vector of any other length apart whenever it crosses a branch, so spare lanes fill it up.
    return element if count is None else ir.VectorType(element, next_power_of_two(count))


class LanesType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: LanesType) -> None:
        super().__init__(manager, numba_type, _llvm_type(numba_type.dtype, numba_type.count))


def _arithmetic(on_floats: str, on_signed: str, on_unsigned: str = "", flip: bool = False) -> Any:
    def method(self: Lanes, other: Any) -> Lanes:
        left, right = self.matched(other)
        if flip:
            left, right = right, left
        if left.is_float:
            # Fused multiply-add is the only liberty taken, so NaN and infinity behave as usual.
            return left.holding(getattr(left.builder, on_floats)(left.value, right.value, flags=["contract"]))
        name = on_signed if left.is_signed else on_unsigned or on_signed
        return left.holding(getattr(left.builder, name)(left.value, right.value))

    return method


def _comparison(symbol: str) -> Any:
    def method(self: Lanes, other: Any) -> Lanes:
        left, right = self.matched(other)
        name = "fcmp_ordered" if left.is_float else "icmp_signed" if left.is_signed else "icmp_unsigned"
        return left.holding(getattr(left.builder, name)(symbol, left.value, right.value), types.boolean)

    return method


class Lanes:
    """A vector, or a scalar, in the function being compiled. Scalars take the type of a vector they meet."""

    def __init__(self, builder: Any, value: Any, dtype: Any, count: Any = None) -> None:
        self.builder, self.value, self.dtype, self.count = builder, value, dtype, count
        self.is_float = isinstance(dtype, types.Float)
        self.is_signed = getattr(dtype, "signed", False)

    def holding(self, value: Any, dtype: Any = None) -> Lanes:
        return Lanes(self.builder, value, dtype or self.dtype, self.count)

    def constant(self, values: Any, dtype: Any = None) -> Lanes:
        """A scalar from a number, or a vector from a list."""
        count = len(values) if isinstance(values, list) else None
        if count:
            values = values + values[-1:] * (next_power_of_two(count) - count)
        dtype = dtype or self.dtype
        return Lanes(self.builder, ir.Constant(_llvm_type(dtype, count), values), dtype, count)

    def like(self, other: Any) -> Lanes:
        """`other` with this value's type and length."""
        other = other.to(self.dtype) if isinstance(other, Lanes) else self.constant(other)
        return other.splat(self.count) if self.count and not other.count else other

    def matched(self, other: Any) -> tuple[Lanes, Lanes]:
        if isinstance(other, Lanes) and other.count and not self.count:
            return other.like(self), other
        return self, self.like(other)

    def splat(self, count: int) -> Lanes:
        blank = ir.Constant(_llvm_type(self.dtype, 1), None)
        return Lanes(self.builder, self.builder.insert_element(blank, self.value, INT32(0)), self.dtype, 1).pick(
            [0] * count
        )

    def pick(self, indices: Iterable[int], other: Lanes | None = None) -> Lanes:
        """The listed lanes of this vector followed by `other`, or by zeros."""
        spare = self.value.type.count - self.count
        places = [at + spare * (at >= self.count) for at in indices]
        chosen = self.constant(places, types.int32)
        if places == list(range(len(places))):  # the spare lanes stay where they are, at no cost
            chosen.value = self.constant(list(range(chosen.value.type.count)), types.int32).value
        second = other.value if other else ir.Constant(self.value.type, None)
        return chosen.holding(self.builder.shuffle_vector(self.value, second, chosen.value), self.dtype)

    def lane(self, index: int) -> Lanes:
        return Lanes(self.builder, self.builder.extract_element(self.value, INT32(index)), self.dtype)

    def to(self, dtype: Any) -> Lanes:
        if dtype == self.dtype:
            return self
        before, after = getattr(self.dtype, "bitwidth", 1), dtype.bitwidth
        if isinstance(dtype, types.Float):
            from_integer = "sitofp" if self.is_signed else "uitofp"
            name = ("fpext" if after > before else "fptrunc") if self.is_float else from_integer
        elif self.is_float:
            name = "fptosi"
        else:
            name = "trunc" if after < before else "sext" if self.is_signed else "zext"
        return self.holding(getattr(self.builder, name)(self.value, _llvm_type(dtype, self.count)), dtype)

    def view(self, dtype: Any) -> Lanes:
        """The same bits, read as another type."""
        count = self.count and self.count * self.dtype.bitwidth // dtype.bitwidth
        return Lanes(self.builder, self.builder.bitcast(self.value, _llvm_type(dtype, count)), dtype, count)

    def intrinsic(self, name: str, *arguments: Any) -> Lanes:
        """An LLVM intrinsic that maps this type to itself."""
        values = [self.value, *arguments]
        return self.holding(call(self.builder, f"{name}.{self.suffix}", self.value.type, values))

    @property
    def suffix(self) -> str:
        element = f"{'f' if self.is_float else 'i'}{self.dtype.bitwidth}"
        return f"v{self.value.type.count}{element}" if self.count else element

    def __neg__(self) -> Lanes:
        return self.holding(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __invert__(self) -> Lanes:
        return self ^ -1

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __and__ = __rand__ = _arithmetic("", "and_")
    __or__ = __ror__ = _arithmetic("", "or_")
    __xor__ = __rxor__ = _arithmetic("", "xor")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", flip=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", flip=True)
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __gt__, __ge__, __eq__ = _comparison("<"), _comparison(">"), _comparison(">="), _comparison("==")


class Buffer:
    """A flat, contiguous array in the function being compiled."""

    def __init__(self, context: Any, builder: Any, array_type: Any, value: Any) -> None:
        self.context, self.builder, self.dtype = context, builder, array_type.dtype
        self.array = context.make_array(array_type)(context, builder, value)
        self.zero = Lanes(builder, ir.Constant(_llvm_type(self.dtype, None), None), self.dtype)

    def address(self, offset: Any, count: Any, most: int = 2**31) -> Any:
        """A pointer to `count` elements, or `most` if fewer. NUMBA_BOUNDSCHECK=1 checks both ends."""
        first = self.zero.constant(0, types.int64) + offset
        if self.context.enable_boundscheck and self.builder.function.name != _SCRATCH:
            count = first.like(count).intrinsic("llvm.smin", first.like(most).value)
            with self.builder.if_then((count > 0).value):
                for index in (first, first + count - 1):
                    size = self.array.nitems
                    cgutils.do_boundscheck(self.context, self.builder, index.value, size)
                    with self.builder.if_then((index < 0).value):
                        cgutils.do_boundscheck(self.context, self.builder, size, size)
        return self.builder.gep(self.array.data, [first.value])


def call(builder: Any, name: str, result_type: Any, values: list[Any]) -> Any:
    function_type = ir.FunctionType(result_type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


def _argument(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    if isinstance(numba_type, types.Literal):
        return numba_type.literal_value
    if isinstance(numba_type, types.Array):
        return Buffer(context, builder, numba_type, value)
    if isinstance(numba_type, types.BaseTuple):
        members = zip(numba_type, cgutils.unpack_tuple(builder, value), strict=True)
        return tuple(_argument(context, builder, *member) for member in members)
    if isinstance(numba_type, LanesType):
        return Lanes(builder, value, numba_type.dtype, numba_type.count)
    return Lanes(builder, value, numba_type)


def _type_of(result: Any) -> Any:
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.Tuple([_type_of(member) for member in result])
    return LanesType(result.dtype, result.count) if result.count else result.dtype


def _emit(function: Callable[..., Any], context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return function(*(_argument(context, builder, *pair) for pair in zip(kinds, values, strict=True)))


def _result_type(function: Callable[..., Any], kinds: Any) -> Any:
    """Found by emitting the function into a module that is thrown away."""
    context = cpu_target.target_context
    parameters = ir.FunctionType(ir.VoidType(), [context.get_value_type(kind) for kind in kinds])
    scratch = ir.Function(ir.Module(), parameters, _SCRATCH)
    builder = ir.IRBuilder(scratch.append_basic_block())
    return _type_of(_emit(function, context, builder, kinds, scratch.args))


def _register(key: Any, function: Callable[..., Any], patterns: list[Any], needs_lanes: bool) -> None:
    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, kinds: Any, keywords: Any) -> Any:
            if needs_lanes and not any(isinstance(kind, LanesType) for kind in kinds):
                return None
            return signature(_result_type(function, kinds), *kinds)

    def lower(context: Any, builder: Any, called: Any, values: Any) -> Any:
        result = _emit(function, context, builder, called.args, values)
        if isinstance(result, tuple):
            return context.make_tuple(builder, called.return_type, [member.value for member in result])
        return context.get_dummy_value() if result is None else result.value

    Template.key = key
    infer_global(key, types.Function(Template))
    for pattern in patterns:
        lower_builtin(key, *pattern)(lower)


def macro(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call `function`, with positional arguments. Other macros call it as plain Python."""
    _register(function, function, [(types.VarArg(types.Any),)], needs_lanes=False)
    return function


_OPERANDS = [(LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)]
for _name in ("add", "sub", "mul", "truediv", "and_", "or_", "xor", "lshift", "rshift"):
    for _key in (_name, "i" + _name.rstrip("_")):
        _register(getattr(operator, _key), getattr(operator, _name), _OPERANDS, needs_lanes=True)
for _function in (operator.lt, operator.gt, operator.ge, operator.eq):
    _register(_function, _function, _OPERANDS, needs_lanes=True)
for _unary in (operator.neg, operator.invert):
    _register(_unary, _unary, [(LanesType,)], needs_lanes=True)
