"""Losses and scores over labels with gaps."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, l1_loss

from gist_kernels.host.buffers import Array
from gist_triton.extras import require

METRICS = {"regression": ["mae"], "classification": ["roc_auc", "average_precision"]}
_FUNCTIONS = {"mae": "mean_absolute_error", "roc_auc": "roc_auc_score", "average_precision": "average_precision_score"}


def summed_loss(scores: Tensor, labels: Tensor, task: str | None) -> Tensor:
    """Over the labels [graphs, targets] that are not NaN."""
    loss = binary_cross_entropy_with_logits if task == "classification" else l1_loss
    return loss(scores, labels.nan_to_num(), reduction="none").masked_fill(labels.isnan(), 0).sum()


def evaluate(scores: Array, labels: Array, targets: Sequence[str], metrics: Sequence[str]) -> dict[str, Any]:
    """Each metric's mean over targets, each target's own, and the targets left out for want of labels or classes."""
    library = require("sklearn.metrics", "train")
    each: dict[str, dict[str, float]] = {}
    for name, predicted, actual in zip(targets, scores.T, labels.T, strict=True):
        known = ~np.isnan(actual)
        if len(np.unique(actual[known])) >= (1 if "mae" in metrics else 2):
            functions = {metric: getattr(library, _FUNCTIONS[metric]) for metric in metrics}
            each[name] = {metric: float(score(actual[known], predicted[known])) for metric, score in functions.items()}
    means = {metric: fmean(own[metric] for own in each.values()) if each else None for metric in metrics}
    return {**means, "targets": each, "left_out": [name for name in targets if name not in each]}
