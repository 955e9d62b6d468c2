"""Registering an attention op and its backward with torch.

The ops are opaque to the compiler, since `triton_op` fails opcheck under the interpreter, and use
`define` and `impl`, which cost a third of what `custom_op` does for each call.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("gist_triton", "FRAGMENT")
_PLAIN = frozenset([Tensor, torch.nn.Parameter, type(None)])

Outputs = tuple[Tensor, ...]
MaybeTensors = tuple[Tensor | None, ...]


def define(name: str, schema: str, compute: Callable[..., Any], fake: Callable[..., Any], *tags: torch.Tag) -> Any:
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    _LIBRARY.impl(name, compute, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gist_triton::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.gist_triton, name).default


def unobserved(tensors: tuple[Any, ...]) -> bool:
    """Whether no tracer, tensor subclass or profiler is there to see an op, so that a dispatch would only cost time."""
    watched = torch._C._len_torch_dispatch_stack() or torch.autograd._profiler_enabled()
    return not watched and _PLAIN.issuperset(map(type, tensors))


def refuse_second_derivative() -> None:
    """For a backward to call. `once_differentiable` can leave terms out without an error."""
    if torch.is_grad_enabled():
        raise RuntimeError("the fused ops have no second derivative, so create_graph=True cannot work")


def define_attention(
    name: str,
    parameters: list[str],
    results: int,
    differentiable: int,
    allocate: Callable[..., Outputs],
    forward: Callable[..., None],
    allocate_gradients: Callable[..., MaybeTensors],
    backward: Callable[..., None],
    keeps_results: Callable[[tuple[Any, ...]], bool] = lambda inputs: True,
) -> Callable[..., Outputs]:
    """Define an op, and give the function to call it by. It returns `results` tensors, and then its log-totals.

    `parameters` are schema entries, tensors first; the first `differentiable` get gradients.
    `allocate(*inputs)` gives the outputs and `allocate_gradients(*inputs)` the gradients, which
    `forward(inputs, outputs)` and `backward(inputs, incoming, outputs, gradients)` fill. An absent input's gradient
    is None, and so are the results in backward's `outputs` unless `keeps_results(inputs)`.
    """
    tensors = sum(parameter.startswith("Tensor") for parameter in parameters)
    saved = [f"Tensor grad{at}" for at in range(results)] + [f"Tensor? out{at}" for at in range(results + 1)]

    def schema(entries: list[str], returned: int) -> str:
        return f"({', '.join(entries)}) -> ({', '.join(['Tensor'] * returned)})"

    def run_forward(*inputs: Any) -> Outputs:
        outputs = allocate(*inputs)
        if outputs[0].numel():
            forward(inputs, outputs)
        return outputs

    def fake_backward(*arguments: Any) -> MaybeTensors:
        return allocate_gradients(*arguments[len(saved) :])

    def run_backward(*arguments: Any) -> MaybeTensors:
        gradients = fake_backward(*arguments)
        if not arguments[0].numel():
            return tuple(None if gradient is None else gradient.zero_() for gradient in gradients)
        outputs = [None if output is None else output.contiguous() for output in arguments[results : len(saved)]]
        backward(arguments[len(saved) :], arguments[:results], outputs, gradients)
        return gradients

    def without_none(run: Callable[..., MaybeTensors]) -> Callable[..., Outputs]:
        return lambda *arguments: tuple(arguments[0].new_empty(0) if own is None else own for own in run(*arguments))

    op = define(name, schema(parameters, results + 1), run_forward, allocate)
    backward_schema = schema(saved + parameters, differentiable)
    backward_op = define(f"{name}_backward", backward_schema, without_none(run_backward), without_none(fake_backward))

    # Written out, because `register_autograd` spends about 100 microseconds a call on this many arguments.
    # Autograd looks at each argument, so those without gradients travel as one.
    class Differentiable(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, direct: bool, fixed: tuple[Any, ...], *varied: Tensor | None) -> Outputs:
            inputs = varied + fixed
            if direct:
                outputs = run_forward(*inputs)
            else:
                with torch._C._AutoDispatchBelowAutograd():
                    outputs = op(*inputs)
            kept = outputs if keeps_results(inputs) else (*[None] * results, outputs[-1])
            ctx.save_for_backward(*kept, *inputs[:tensors])
            ctx.direct, ctx.scalars = direct, inputs[tensors:]
            ctx.mark_non_differentiable(outputs[-1])
            ctx.set_materialize_grads(False)
            return outputs

        @staticmethod
        def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
            refuse_second_derivative()
            if all(grad is None for grad in incoming):
                return (None,) * (2 + differentiable)
            kept = ctx.saved_tensors
            grads = [torch.zeros_like(kept[at]) if incoming[at] is None else incoming[at] for at in range(results)]
            run = run_backward if ctx.direct and unobserved((*grads, kept[results])) else backward_op
            gradients = zip(run(*grads, *kept, *ctx.scalars), ctx.needs_input_grad[2:], strict=True)
            # Autograd casts each gradient to its input's dtype.
            return None, None, *[grad if needed else None for grad, needed in gradients]

    def differentiated(*inputs: Any) -> Outputs:
        return Differentiable.apply(unobserved(inputs[:tensors]), inputs[differentiable:], *inputs[:differentiable])

    _LIBRARY.impl(name, differentiated, "Autograd")

    def call(*inputs: Any) -> Outputs:
        if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
            return op(*inputs)
        return differentiated(*inputs)

    return call
