"""What a training run can be told, with its defaults and presets."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from gist_triton.limits import whole_number
from gist_triton.models import GISTTransformer, Subgraphormer

MODELS = {"gist": GISTTransformer, "subgraphormer": Subgraphormer}
CHOICES = {
    "model": tuple(MODELS),
    "task": ("regression", "classification"),
    "metric": ("mae", "roc_auc", "average_precision"),
    "optimizer": ("muon", "adamw"),
    "schedule": ("linear", "plateau"),
    "precision": ("mixed", "float32"),
}
# A pair costs GIST a few hundred bytes at most, and Subgraphormer about 20 kB.
_BATCH_PAIRS = {"gist": 1_000_000, "subgraphormer": 150_000}


@dataclass(frozen=True)
class Settings:
    """What is None is chosen from the data and the device."""

    model: str = "gist"
    options: dict[str, Any] = field(default_factory=dict)  # the model's own, such as {"dim": 48}
    task: str | None = None
    metric: str | None = None  # what picks the best epoch
    epochs: int | None = None
    batch_size: int | None = None  # graphs, in each process
    batch_pairs: int | None = None  # Σ n² of a batch; a larger graph is a batch by itself
    optimizer: str = "muon"  # Muon for the blocks' matrices and AdamW for the rest, or AdamW for all
    learning_rate: float = 2e-3
    weight_decay: float = 0.05
    schedule: str = "linear"  # a short warm-up and a straight fall to zero, or halving on a plateau
    frozen_share: float = 0.0  # of the epochs, at the end, in which BatchNorm keeps its statistics
    precision: str | None = None  # by default mixed on a GPU
    seed: int = 0

    def __post_init__(self) -> None:
        for name, allowed in CHOICES.items():
            if getattr(self, name) not in (*allowed, *[None] * (name in ("task", "metric", "precision"))):
                raise ValueError(f"{name} must be one of {', '.join(allowed)}; not {getattr(self, name)!r}")
        for name in ("epochs", "batch_size", "batch_pairs"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), 1, 2**40)
        whole_number("seed", self.seed, 0, 2**32 - 1)
        if not (0 < self.learning_rate < math.inf and 0 <= self.weight_decay < math.inf and 0 <= self.frozen_share < 1):
            raise ValueError("learning_rate must be above 0, weight_decay at least 0, and frozen_share in [0, 1)")

    def completed(self, graphs: int, binary: bool) -> "Settings":
        """With defaults for this many training graphs, whose labels are all 0 or 1 if `binary`."""
        task = self.task or ("classification" if binary else "regression")
        metric = self.metric or ("mae" if task == "regression" else "roc_auc")
        if (metric == "mae") != (task == "regression"):
            raise ValueError(f"the metric {metric} does not suit {task}")
        # A batch past max_rows would be sampled, and its graphs would then depend on each other.
        pairs = int(min(self.batch_pairs or _BATCH_PAIRS[self.model], self.options.get("max_rows", math.inf)))
        # Labels of 0 and 1 say little, so a classifier starts to overfit sooner.
        passes = (100 if task == "regression" else 30) * (1000 / graphs) ** 0.3
        return replace(
            self,
            options={"max_rows": pairs, **self.options} if self.model == "subgraphormer" else self.options,
            task=task,
            metric=metric,
            epochs=self.epochs or min(max(round(passes), 8), 100),
            batch_size=self.batch_size or (32 if graphs < 20_000 else 64),
            batch_pairs=pairs,
        )


# For each preset, each model's settings. The GIST paper gives only the ranges that it searched.
PRESETS = {
    "zinc-paper": {
        "gist": Settings("gist", epochs=200, batch_size=32, optimizer="adamw", weight_decay=1e-5),
        "subgraphormer": Settings(
            "subgraphormer",
            epochs=400,
            batch_size=128,
            optimizer="adamw",
            learning_rate=5e-4,
            weight_decay=0.0,
            schedule="plateau",
        ),
    },
    "zinc-cpu": {
        "gist": Settings("gist", {"k": 4}, epochs=100, learning_rate=3e-3, frozen_share=0.2),
        "subgraphormer": Settings(
            "subgraphormer",
            {"dim": 48, "blocks": 5, "residual": True},
            epochs=32,
            batch_size=24,
            learning_rate=3e-3,
            frozen_share=0.25,
        ),
    },
}
