"""A model with all that turns raw graphs into predictions in the targets' units."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from gist_kernels.host.buffers import Array
from gist_triton.nn.embedding import FeatureEmbedding
from gist_triton.training.coding import UNSEEN, Coding
from gist_triton.training.dataset import GraphSet
from gist_triton.training.settings import MODELS, Settings


def _scaling(labels: Array, classification: bool) -> tuple[Array, Array]:
    """An output of 0 stands for the mean, or for the log-odds of the training labels."""
    if classification:
        return np.log(((labels == 1).sum(0) + 1) / ((labels == 0).sum(0) + 1)), np.ones(labels.shape[1])
    spread = np.nanstd(labels, 0)
    return np.nanmean(labels, 0), np.where(spread > 0, spread, 1)


@dataclass
class Predictor:
    """`model` is a plain torch module. A prediction, or its logit, is `offset + scale · output`."""

    settings: Settings
    targets: list[str]
    offset: list[float]
    scale: list[float]
    node_coding: Coding
    edge_coding: Coding
    featuriser: str | None = None  # for a model of molecules

    def __post_init__(self) -> None:
        inputs = {**self.node_coding.model_options("node"), **self.edge_coding.model_options("edge")}
        try:
            self.model = MODELS[self.settings.model](len(self.targets), **inputs, **self.settings.options)
        except (TypeError, RuntimeError) as error:
            raise ValueError(f"the options {self.settings.options} do not suit this model: {error}") from error
        # Training never reaches these rows, so a value that it did not see adds nothing.
        for module in self.model.modules():
            for embedding in module.categories if isinstance(module, FeatureEmbedding) else ():
                embedding.weight.data[UNSEEN] = 0

    @classmethod
    def untrained(
        cls, settings: Settings, targets: list[str], data: GraphSet, labels: Array, rows: Array, featuriser: str | None
    ) -> "Predictor":
        """Codings and scaling come from the training `rows` alone."""
        offset, scale = _scaling(labels[rows], settings.task == "classification")
        node_coding, edge_coding = map(Coding.fit, data.features(rows))
        return cls(settings, targets, offset.tolist(), scale.tolist(), node_coding, edge_coding, featuriser)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Predictor":
        codings = {name: Coding(**fields[name]) for name in ("node_coding", "edge_coding")}
        return cls(**{**fields, **codings, "settings": Settings(**fields["settings"])})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def coded(self, data: GraphSet) -> GraphSet:
        x = self.node_coding.apply("x", data.x, data.node_ptr[-1])
        return replace(data, x=x, edge_attr=self.edge_coding.apply("edge_attr", data.edge_attr, data.edge_ptr[-1]))

    def batches(self, data: GraphSet, order: Array, least_nodes: int = 0) -> list[Array]:
        assert self.settings.batch_size and self.settings.batch_pairs
        return data.batches(order, self.settings.batch_size, self.settings.batch_pairs, least_nodes)

    @torch.no_grad()
    def scores(self, coded: GraphSet, batches: Iterable[Array]) -> Array:
        """[graphs, targets]: values or logits for the graphs in `batches`, and zeros for the rest."""
        self.model.eval()
        scores = np.zeros((len(coded), len(self.targets)))
        for chosen in batches:
            scores[chosen] = self.model(*coded.inputs(chosen, self.device)).cpu().numpy() * self.scale + self.offset
        return scores

    def predict(self, graphs: Sequence[Any]) -> Array:
        """[graphs, targets]: values, or the probabilities of class 1."""
        coded = self.coded(GraphSet.pack(list(graphs)))
        scores = self.scores(coded, self.batches(coded, np.arange(len(coded))))
        return torch.from_numpy(scores).sigmoid().numpy() if self.settings.task == "classification" else scores
