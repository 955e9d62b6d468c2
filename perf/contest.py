"""One piece of work, done by us and by its baselines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

Call = Callable[[], Any]


@dataclass
class Contest:
    """Every call returns the same tensors. Baselines are built on demand, as some hold a lot of memory."""

    ours: Call
    baselines: dict[str, Callable[[], Call]] = field(default_factory=dict)
    least_bytes: int = 0  # each input read once and each output written once
    prepared: Call | None = None  # ours again, given the `Graphs` that `ours` builds on the host


# Takes the device, and whether to shrink the work to a size that only shows that the code runs.
Case = Callable[[torch.device, bool], Contest]


def forward_backward(function: Callable[..., Any], inputs: Sequence[Tensor], incoming: Sequence[Tensor]) -> Call:
    """A call that gives the outputs of `function(*inputs)` and then the inputs' gradients."""

    def call() -> tuple[Tensor, ...]:
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return *outputs, *torch.autograd.grad(outputs, inputs, incoming)

    return call
