"""One piece of work, done by us and by its baselines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

Call = Callable[[], Any]


class Mode(NamedTuple):
    """The conditions of a case."""

    device: torch.device
    small: bool = False  # shrink the work to a size that only shows that the code runs
    training: bool = True  # forward and backward, or else forward alone
    dtype: torch.dtype = torch.float32  # of an attention's tensors

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=self.dtype)

    def passes(self, function: Callable[..., Any], inputs: Sequence[Tensor], incoming: Sequence[Tensor]) -> Call:
        """A call that gives the outputs of `function(*inputs)`, and in training the inputs' gradients."""

        def call() -> tuple[Tensor, ...]:
            with torch.set_grad_enabled(self.training):
                outputs = function(*inputs)
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            return (*outputs, *torch.autograd.grad(outputs, inputs, incoming)) if self.training else outputs

        return call


@dataclass
class Contest:
    """Every call returns the same tensors. Baselines are built on demand, as some hold a lot of memory."""

    ours: Call
    baselines: dict[str, Callable[[], Call]] = field(default_factory=dict)
    least_bytes: int = 0  # each input read once and each output written once
    floor: Call | None = None  # the same traffic and fresh results, with next to no arithmetic
    prepared: Call | None = None  # ours again, given the `Graphs` that `ours` builds on the host
    threads: int | None = None  # for both sides; by default torch's


Case = Callable[[Mode], Contest]
