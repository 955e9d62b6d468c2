"""The work of one epoch."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gist_kernels.host.buffers import Array
from gist_kernels.packed import moved
from gist_triton.training.dataset import GraphSet
from gist_triton.training.metrics import evaluate, summed_loss
from gist_triton.training.optimiser import Optimiser, rate_factor
from gist_triton.training.predictor import Predictor
from gist_triton.training.team import Team

_BATCH_NORM_ROWS = 2
_CALIBRATION_BATCHES = 32


class Trainer:
    """`labels` is [graphs, targets], and `parts` gives the graphs of each part of the split."""

    def __init__(
        self, predictor: Predictor, data: GraphSet, labels: Array, parts: dict[str, Array], team: Team
    ) -> None:
        self.predictor, self.settings, self.team = predictor, predictor.settings, team
        self.data, self.labels, self.parts = predictor.coded(data), labels, parts
        self.model = team.wrap(predictor.model.to(team.device))
        self.optimiser = Optimiser(predictor.model, self.settings, team.device)
        self.norms = [module for module in self.model.modules() if isinstance(module, nn.BatchNorm1d)]
        self.known = int(np.isfinite(labels[parts["train"]]).sum())
        offset, scale = np.array(predictor.offset), np.array(predictor.scale)
        # Standardised before the cast, so that float32 keeps targets whose spread is far below their size.
        binary = self.settings.task == "classification"
        self.goals = torch.from_numpy(labels if binary else (labels - offset) / scale).float()
        self.shift = torch.tensor(offset * binary, dtype=torch.float32, device=team.device)

    def step(self, chosen: Array, factor: float) -> Tensor:
        """Learn from the `chosen` graphs at this factor of the rate. Returns their summed loss."""
        assert self.settings.batch_size
        with self.optimiser.autocast:
            outputs = self.model(*self.data.inputs(chosen, self.team.device))
        goals = moved(self.goals[torch.from_numpy(chosen)], self.team.device)
        loss = summed_loss(outputs.float() + self.shift, goals, self.settings.task)
        # A fixed divisor gives a label the same weight in a short batch as in a full one.
        self.optimiser.step(loss * (len(self.parts["train"]) / self.known / self.settings.batch_size), factor)
        return loss.detach()

    def epoch(self, history: Sequence[dict[str, Any]], advance: Callable[[float], object]) -> dict[str, Any]:
        """Train the epoch after `history`, and return its row. `advance` hears each step's share of it."""
        settings, done, start = self.settings, len(history), time.perf_counter()
        assert settings.epochs and settings.metric
        # Seeded by epoch, so that a resumed run repeats an unbroken one.
        random = np.random.default_rng([settings.seed, done])
        torch.manual_seed(int(random.integers(2**62)) + self.team.rank)
        order = random.permutation(self.parts["train"])
        batches = self.team.even_share(self.predictor.batches(self.data, order, _BATCH_NORM_ROWS))
        frozen = done >= max(1, settings.epochs * (1 - settings.frozen_share))
        self.model.train()
        earlier, total = [row["validation_loss"] for row in history], torch.zeros((), device=self.team.device)
        for norm in self.norms:
            norm.train(not frozen)
        for at, chosen in enumerate(batches):
            factor = rate_factor(settings.schedule, (done + (at + 0.5) / len(batches)) / settings.epochs, earlier)
            total += self.step(chosen, factor)
            advance(1 / len(batches))
        if not frozen:
            self._calibrate(batches[:_CALIBRATION_BATCHES])
        self.team.share_buffers(self.predictor.model)
        loss, scores = self.score("validation", [settings.metric])
        return {
            "epoch": done + 1,
            "train_loss": float(self.team.total(np.array([total.item()]))[0]) / self.known,
            "validation_loss": loss,
            f"validation_{settings.metric}": scores[settings.metric],
            "learning_rate": settings.learning_rate * factor,
            "seconds": time.perf_counter() - start,
        }

    @torch.no_grad()
    def _calibrate(self, batches: list[Array]) -> None:
        """Measure BatchNorm's statistics afresh. Running ones lag the weights, and sum pooling magnifies the lag."""
        self.model.eval()  # without dropout, as in prediction
        for norm in self.norms:
            norm.train().reset_running_stats()
            norm.momentum = None
        for chosen in batches:
            self.predictor.model(*self.data.inputs(chosen, self.team.device))
        for norm in self.norms:
            norm.momentum = 0.0  # with None, each step would wait for a GPU to read the count

    def score(self, part: str, metrics: Sequence[str]) -> tuple[float, dict[str, Any]]:
        """A part's mean loss, and what `evaluate` says of it."""
        predictor, rows = self.predictor, self.parts[part]
        batches = predictor.batches(self.data, rows)[self.team.rank :: self.team.size]
        scores, labels = self.team.total(predictor.scores(self.data, batches)[rows]), self.labels[rows]
        if not np.isfinite(scores).all():
            raise ValueError("training diverged; lower the learning rate, or use float32 precision")
        units = np.array(predictor.scale)
        loss = summed_loss(torch.from_numpy(scores / units), torch.from_numpy(labels / units), self.settings.task)
        return float(loss / max(np.isfinite(labels).sum(), 1)), evaluate(scores, labels, predictor.targets, metrics)
