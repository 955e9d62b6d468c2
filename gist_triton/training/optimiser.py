"""One optimiser step, and the rate that it takes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gist_triton.training.settings import Settings

_WARM_UP_SHARE, _PATIENCE, _MAX_GRADIENT_NORM = 0.05, 20, 1.0


def rate_factor(schedule: str, progress: float, validation_losses: Sequence[float]) -> float:
    """At `progress`, from 0 to 1. It follows from the history alone, so a resumed run needs no more state."""
    if schedule == "linear":
        return min(progress / _WARM_UP_SHARE, (1 - progress) / (1 - _WARM_UP_SHARE))
    factor, lowest, waited = 1.0, float("inf"), 0
    for loss in validation_losses:
        lowest, waited = (loss, 0) if loss < lowest else (lowest, waited + 1)
        if waited > _PATIENCE:
            factor, waited = factor / 2, 0
    return factor


class Optimiser:
    def __init__(self, model: nn.Module, settings: Settings, device: torch.device) -> None:
        self.parameters, self.rate = list(model.parameters()), settings.learning_rate
        matrices = [
            layer.weight
            for name, layer in model.named_modules()
            if settings.optimizer == "muon" and name.startswith("blocks.") and isinstance(layer, nn.Linear)
        ]
        rest = [parameter for parameter in self.parameters if not any(parameter is other for other in matrices)]
        shared: dict[str, Any] = {"lr": self.rate, "weight_decay": settings.weight_decay}
        self.optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(rest, fused=True, **shared)]
        if matrices:
            self.optimisers.append(torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **shared))
        mixed = settings.precision == "mixed" or (settings.precision is None and device.type == "cuda")
        half = mixed and device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        self.autocast = torch.autocast(device.type, torch.float16 if half else torch.bfloat16, enabled=mixed)
        self.scaler = torch.amp.GradScaler(device.type, enabled=half)

    def step(self, loss: Tensor, factor: float) -> None:
        self.scaler.scale(loss).backward()
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.rate * factor
            self.scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(self.parameters, _MAX_GRADIENT_NORM, foreach=True)
        for optimiser in self.optimisers:
            self.scaler.step(optimiser)
            optimiser.zero_grad()
        self.scaler.update()

    def state_dict(self) -> dict[str, Tensor]:
        """The loss scale of float16 is left out, as it finds its level again within a few steps."""
        return {
            f"{at}.{parameter}.{name}": tensor
            for at, optimiser in enumerate(self.optimisers)
            for parameter, state in optimiser.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        states = [optimiser.state_dict() for optimiser in self.optimisers]
        for key, tensor in tensors.items():
            at, parameter, name = key.split(".")
            states[int(at)]["state"].setdefault(int(parameter), {})[name] = tensor
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(state)
