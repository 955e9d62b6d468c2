"""A whole training step of each default model with AdamW. Ours loads its batch and computes its structure."""

import copy
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gist_triton.bench import workloads
from gist_triton.bench.baselines.models import FORWARDS
from gist_triton.bench.contest import Call, Case, Contest, Mode
from gist_triton.training.dataset import GraphSet
from gist_triton.training.metrics import summed_loss
from gist_triton.training.optimiser import Optimiser
from gist_triton.training.predictor import Predictor
from gist_triton.training.settings import Settings
from gist_triton.training.team import Team
from gist_triton.training.trainer import Trainer

_ATOM_TYPES, _RATE_FACTOR = 21, 0.01


def _stored(work: workloads.Workload) -> GraphSet:
    ptr, ends = work.ptr.cpu().numpy(), work.edge_index.cpu().numpy()
    graph = ptr.searchsorted(ends[0], side="right") - 1
    atoms, bonds = np.arange(ptr[-1]) % _ATOM_TYPES, work.bond_types().cpu().numpy()
    return GraphSet(ptr, graph.searchsorted(np.arange(len(ptr))), ends - ptr[graph], atoms[:, None], bonds[:, None])


def step(model: str, graphs: str, mode: Mode) -> Contest:
    work = workloads.load(graphs, mode)
    data = _stored(work)
    rows, labels = np.arange(len(data)), np.random.default_rng(0).normal(size=(len(data), 1))
    settings = Settings(model, optimizer="adamw", batch_size=len(data), batch_pairs=2**40, precision="float32")
    predictor = Predictor.untrained(settings.completed(len(data), False), ["y"], data, labels, rows, None)
    trainer = Trainer(predictor, data, labels, {"train": rows}, Team(mode.device))
    untrained = copy.deepcopy(predictor.model)

    def baseline(compiled: bool) -> Call:
        weights, (atoms, _, bonds) = copy.deepcopy(untrained), trainer.data.inputs(rows, mode.device)
        assert atoms is not None and bonds is not None
        forward, goals = FORWARDS[model](weights, work, atoms, bonds), trainer.goals.to(mode.device)
        forward, optimiser = torch.compile(forward) if compiled else forward, Optimiser(weights, settings, mode.device)

        def call() -> tuple[Tensor]:
            loss = summed_loss(forward(), goals, "regression")
            optimiser.step(loss / len(rows), _RATE_FACTOR)
            return (loss.detach(),)

        return call

    baselines = {"eager torch": partial(baseline, False), "compiled torch": partial(baseline, True)}
    return Contest(lambda: (trainer.step(rows, _RATE_FACTOR),), {**baselines})


CASES: dict[str, Case] = {
    f"step-{model}-{name}": partial(step, model, name)
    for model, names in {"gist": ("zinc32", "zinc128", "peptides16"), "subgraphormer": ("zinc32", "zinc128")}.items()
    for name in names
}
