"""Linear layers over many narrow rows.

On an x86 CPU in float32, each is one pass over the rows, and a BatchNorm and ReLU wait to be applied by the next layer.
Anywhere else they are the torch modules that they derive from.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils.checkpoint import checkpoint

from gist_triton.ops.backend import kernels, uses_triton
from gist_triton.ops.registration import refuse_second_derivative, unobserved

# A larger weight leaves the cache, which a BLAS plans for and our kernel does not.
_MAX_WEIGHTS = 2**16
_MIN_ROWS = 256
# With no BatchNorm to take in, the kernel repays its fixed cost later, and only with full vectors.
_MIN_PLAIN_OUTPUTS, _MIN_PLAIN_WIDTH = 2**17, 16
# Narrower layers are joined into one product of torch's, which reads x once.
_MIN_NARROW_ROWS = 4096
_IS_X86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
# Without these instructions, torch's products are slower than converting to float32 and back.
_HALF_INSTRUCTIONS = {torch.bfloat16: "avx512_bf16", torch.float16: "avx512_fp16"}


class Pending(NamedTuple):
    """relu((rows - norm[0]) * norm[1] + norm[2]), not yet computed."""

    rows: Tensor  # [R, C]
    norm: Tensor  # [3, C]


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, norm: Tensor | None, weight: Tensor, bias: Tensor, outs: int, measured: bool, *x: Tensor
    ) -> tuple[Tensor, ...]:
        z, moments = kernels("dense", weight.device).forward(x, norm, weight, bias, outs, measured)
        ctx.save_for_backward(norm, weight, moments, *x, *(z if measured else ()))
        ctx.parts = len(x)
        return moments, *z

    @staticmethod
    def backward(ctx: Any, d_moments: Tensor, *grads: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative()
        norm, weight, moments, *saved = ctx.saved_tensors
        x, z = saved[: ctx.parts], saved[ctx.parts :]
        launch = kernels("dense", weight.device).backward
        measured = (z, moments, d_moments) if z else None
        wants_norm, learns, _, _, _, *wants_x = ctx.needs_input_grad
        d_x, d_norm, d_weight, d_bias = launch(x, norm, weight, learns, wants_norm or any(wants_x), grads, measured)
        return d_norm, d_weight, d_bias, None, None, *d_x


def _layer(
    x: Pending | Sequence[Tensor], weight: Tensor, bias: Tensor | None = None, outs: int = 1, measured: bool = False
) -> tuple[Tensor, ...]:
    """The moments [2, N] of the result, and then its `outs` parts."""
    parts, norm = ([x.rows], x.norm) if isinstance(x, Pending) else (x, None)
    (size, width), bias = weight.shape, weight.new_zeros(weight.shape[0]) if bias is None else bias
    fits = {part.shape for part in parts} == {(parts[0].shape[0], width / len(parts))} and bias.shape == (size,)
    if not fits or size % outs or (norm is not None and norm.shape != (3, width)):
        raise ValueError(f"a weight of {size}×{width} does not fit its layer's inputs, bias or BatchNorm")
    return _Layer.apply(norm, weight, bias, outs, measured, *parts)


def _fuses(parts: Sequence[Tensor], *weights: Tensor) -> bool:
    if not _IS_X86 or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    plain = all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in (*parts, *weights))
    sized = parts[0].shape[0] >= _MIN_ROWS and all(weight.numel() <= _MAX_WEIGHTS for weight in weights)
    return plain and sized and not uses_triton(parts[0].device)


def is_hooked(model: nn.Module) -> bool:
    """Whether a hook, as for pruning, needs each module to be called, and on plain tensors."""
    return bool(nn.modules.module._has_any_global_hook()) or any(
        own._forward_hooks or own._forward_pre_hooks or own._backward_hooks or own._backward_pre_hooks
        for own in model.modules()
    )


def is_bare(linear: Any, plain: Any) -> bool:
    """Whether a layer does no more than its weights say, where `plain` is the type of a linear layer."""
    return type(linear) is plain and not is_hooked(linear)


def computed(x: Tensor | Pending) -> Tensor:
    """A product with the identity is quicker than torch's several passes over the rows."""
    return _layer(x, torch.eye(x.rows.shape[1], out=x.rows.new_empty(0)))[1] if isinstance(x, Pending) else x


def widens(x: Tensor) -> bool:
    """Whether a product with x [R, K] is quicker in float32."""
    if not _IS_X86 or not x.is_cpu or x.dtype not in _HALF_INSTRUCTIONS or torch.compiler.is_compiling():
        return False
    emulated = not torch.cpu.get_capabilities()[_HALF_INSTRUCTIONS[x.dtype]]
    return emulated and x.shape[0] >= _MIN_ROWS and not torch.is_autocast_enabled("cpu")


def projections(x: Tensor, linears: Sequence[Any], width: int, plain: Any) -> Sequence[Tensor]:
    """[R, width] from x [R, K] for each of `linears`; in one pass if each `is_bare`."""
    narrow, widened = width < _MIN_PLAIN_WIDTH, widens(x)
    if torch.compiler.is_compiling():
        worthwhile = False
    elif widened:
        worthwhile = True
    elif narrow:
        worthwhile = len(linears) > 1 and x.shape[0] >= _MIN_NARROW_ROWS
    else:
        worthwhile = x.shape[0] * len(linears) * width >= _MIN_PLAIN_OUTPUTS and _fuses([x])
    if worthwhile and all(is_bare(own, plain) for own in linears):
        weight = torch.cat([own.weight for own in linears])
        bias = torch.cat([weight.new_zeros(width) if own.bias is None else own.bias for own in linears])
        if widened and weight.dtype == x.dtype:
            return nn.functional.linear(x.float(), weight.float(), bias.float()).to(x.dtype).split(width, 1)
        if narrow:
            return nn.functional.linear(x, weight, bias).split(width, 1)
        if _fuses([x], weight) and unobserved((x, weight)):
            return _layer([x], weight, bias, len(linears))[1:]
    return [own(x) for own in linears]


class SplitLinear(nn.Linear):
    """A linear layer whose result comes as `parts` tensors of [R, width]."""

    def __init__(self, inputs: int, parts: int, width: int) -> None:
        super().__init__(inputs, parts * width)
        self.parts = parts

    def forward(self, x: Tensor | Pending) -> Sequence[Tensor]:  # type: ignore[override]
        if _fuses([x.rows if isinstance(x, Pending) else x], self.weight):
            return _layer(x if isinstance(x, Pending) else [x], self.weight, self.bias, self.parts)[1:]
        return super().forward(computed(x)).unflatten(1, (self.parts, -1)).unbind(1)


def _normed(norm: Any, moments: Tensor, z: Tensor) -> Pending:
    mean, variance = moments if norm.training else (norm.running_mean, norm.running_var)
    if norm.training:
        norm.num_batches_tracked += 1
        share = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.detach(), share)
        norm.running_var.lerp_(variance.detach() * (len(z) / (len(z) - 1)), share)
    return Pending(z, torch.stack([mean, norm.weight * (variance + norm.eps).rsqrt(), norm.bias]))


class NormedMLP(nn.Sequential):
    """Linear, BatchNorm and ReLU twice, and then dropout, on equally wide parts [R, width] set side by side."""

    def __init__(self, inputs: int, dim: int, dropout: float) -> None:
        layers = ((nn.Linear(width, dim, bias=False), nn.BatchNorm1d(dim), nn.ReLU(True)) for width in (inputs, dim))
        super().__init__(*(module for layer in layers for module in layer), nn.Dropout(dropout))
        self._built: list[Any] = list(self)

    def forward(self, parts: Sequence[Tensor], hooked: bool) -> Tensor | Pending:  # type: ignore[override]
        """`hooked` is `is_hooked` of the modules that the result passes through, this one among them."""
        if hooked or not self.fuses(parts):
            return super().forward(torch.cat(list(parts), 1))
        linear, norm = self._built[:2]
        return self._after_first(*_layer(parts, linear.weight, linear.bias, measured=norm.training))

    def fuses(self, parts: Sequence[Tensor]) -> bool:
        modules: list[Any] = list(self)
        as_built = modules == self._built and modules[1].track_running_stats and modules[4].track_running_stats
        return as_built and _fuses(parts, modules[0].weight, modules[3].weight)

    def recomputing(self, parts: Callable[[], Sequence[Tensor]], owner: nn.Module) -> Tensor | Pending:
        """A fused `forward` whose backward calls `parts`, a function of `owner`'s weights, again, to save memory."""
        weights: dict[str, Tensor] = dict(owner.named_parameters())
        linear, measured = self._built[0], self._built[1].training

        def first(weight: Tensor, bias: Tensor | None, *_: Tensor) -> tuple[Tensor, ...]:
            with _reparametrize_module(owner, weights):  # `functional_call` has put others back by then
                return _layer(parts(), weight, bias, measured=measured)

        return self._after_first(*checkpoint(first, linear.weight, linear.bias, *weights.values(), use_reentrant=False))

    def _after_first(self, moments: Tensor, z: Tensor) -> Tensor | Pending:
        _, norm, _, linear, last_norm, _, dropout = self._built
        hidden = _layer(_normed(norm, moments, z), linear.weight, linear.bias, measured=last_norm.training)
        result = _normed(last_norm, *hidden)
        return dropout(computed(result)) if dropout.training and dropout.p else result
