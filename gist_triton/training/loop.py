"""A whole run: from graphs to a finished run folder."""

import time
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from gist_kernels.host.buffers import Array
from gist_triton.extras import require
from gist_triton.training.dataset import GraphSet, labels_of
from gist_triton.training.metrics import METRICS
from gist_triton.training.predictor import Predictor
from gist_triton.training.run_folder import Checkpoint, RunFolder
from gist_triton.training.settings import Settings
from gist_triton.training.splits import PARTS, completed_split
from gist_triton.training.team import joined
from gist_triton.training.trainer import Trainer

_SECONDS_BETWEEN_PICTURES = 30
_BAR = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"


def _is_binary(labels: Array, names: list[str], parts: dict[str, Array], task: str | None) -> bool:
    if len(names) != labels.shape[1] or len(set(names)) < len(names):
        raise ValueError(f"y has {labels.shape[1]} values, so targets needs that many distinct names; not {names}")
    known = ~np.isnan(labels)
    if unlabelled := [names[at] for at in np.flatnonzero(~known[parts["train"]].any(0))]:
        raise ValueError(f"these targets have no label in the training part: {unlabelled}")
    if not known[parts["validation"]].any():
        raise ValueError("the validation part has no labels")
    binary = (np.isin(labels, (0, 1)) | ~known).all(0)
    if not binary.all() and (task == "classification" or (task is None and binary.any())):
        raise ValueError(
            f"target {names[binary.argmin()]!r} has labels other than 0 and 1, so it cannot be classified. "
            "Train on it separately, or pass --task regression to regress every target."
        )
    return bool(binary.all())


def _best_epoch(history: list[dict[str, Any]], metric: str) -> int:
    """MAE goes by the loss, which weighs targets of any unit alike. So do ties, and a metric that is undefined."""

    def badness(row: dict[str, Any]) -> tuple[float, float]:
        return 0 if metric == "mae" else -(row[f"validation_{metric}"] or 0), row["validation_loss"]

    return min(history, key=badness)["epoch"]


def _run_epochs(trainer: Trainer, checkpoint: Checkpoint, folder: RunFolder, quiet: bool) -> None:
    model, history, tensors = trainer.predictor.model, checkpoint.history, checkpoint.tensors
    epochs, metric, drawn = checkpoint.identity["epochs"], checkpoint.identity["metric"], -np.inf
    if history:
        model.load_state_dict(tensors["model"])
        trainer.optimiser.load_state_dict(tensors["optimiser"])
        if not quiet:
            print(f"resuming after epoch {len(history)}")
    with tqdm(total=epochs + 1e-6, initial=len(history), bar_format=_BAR, leave=False, disable=quiet or None) as bar:
        while len(history) < epochs:
            history.append(row := trainer.epoch(history, bar.update))
            tensors.update(model=model.state_dict(), optimiser=trainer.optimiser.state_dict())
            if _best_epoch(history, metric) == len(history):
                tensors["best"] = {name: tensor.clone() for name, tensor in tensors["model"].items()}
            if trainer.team.leads:
                due = time.monotonic() > drawn + _SECONDS_BETWEEN_PICTURES
                folder.save(checkpoint, draw=due)
                drawn = time.monotonic() if due else drawn
            if not quiet:
                score = row[f"validation_{metric}"]
                with bar.external_write_mode():
                    print(
                        f"epoch {len(history)}/{epochs}: loss {row['train_loss']:.4f}, validation {metric} "
                        f"{'undefined' if score is None else format(score, '.4f')}, "
                        f"{bar.format_interval(row['seconds'] * (epochs - len(history)))} left",
                        flush=True,
                    )


def train(
    graphs: Sequence[Any],
    folder: str | PathLike[str],
    settings: Settings | None = None,
    *,
    targets: Sequence[str] | None = None,
    split: Sequence[str] | None = None,
    groups: Sequence[Hashable] | None = None,
    device: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    featuriser: str | None = None,
    ids: Sequence[object] | None = None,
    notes: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Train a model, or resume an unfinished run, and return the scores of its best validation epoch.

    Args:
        graphs: PyG `Data` objects, or `Graph`s, each with a `y`.
        targets: a name for each value of `y`.
        split: "train", "validation" or "test" for each graph. By default a seeded 80/10/10 split.
        groups: for that split, a key for each graph; graphs with equal keys stay in one part.
        overwrite: replace a finished run, or a different unfinished one.
        featuriser: the name of what made the graphs, if they are molecules.
        ids, notes: what split.csv calls each graph, and any JSON to keep in run.json.
    """
    for module in ("sklearn", "safetensors", "matplotlib"):
        require(module, "train")
    graphs, settings = list(graphs), settings or Settings()
    for name, given in {"groups": groups, "ids": ids}.items():
        if given is not None and len(given) != len(graphs):
            raise ValueError(f"{name} has {len(given)} entries for {len(graphs)} graphs")
    split = completed_split(split, range(len(graphs)) if groups is None else groups, settings.seed)
    parts = {part: np.flatnonzero(np.array(split) == part) for part in PARTS}
    data, labels = GraphSet.pack(graphs), labels_of(graphs)
    names = [f"y{at}" for at in range(labels.shape[1])] if targets is None else list(targets)
    settings = settings.completed(len(parts["train"]), _is_binary(labels, names, parts, settings.task))
    identity = {**asdict(settings), "targets": names, "data": data.digest(labels, np.array(split))}
    run = RunFolder(Path(folder), overwrite)
    with joined(device) as team, torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        predictor = Predictor.untrained(settings, names, data, labels, parts["train"], featuriser)
        trainer, quiet = Trainer(predictor, data, labels, parts, team), quiet or not team.leads
        size = sum(parameter.numel() for parameter in predictor.model.parameters())
        with run.claimed() if team.leads else nullcontext():
            checkpoint = team.leaders(run.resume(identity) if team.leads else Checkpoint(identity))
            if checkpoint.identity["data"] != identity["data"]:
                raise ValueError("the processes of this run were given different data")
            if not quiet:
                sizes = ", ".join(f"{len(rows):,} {part}" for part, rows in parts.items())
                print(f"{settings.task} of {len(names):,} target(s) on {team.device}: {sizes}; {size:,} parameters")
            _run_epochs(trainer, checkpoint, run, quiet)
            predictor.model.load_state_dict(checkpoint.tensors["best"])
            result = {
                "best_epoch": _best_epoch(checkpoint.history, identity["metric"]),
                "parameters": size,
                "seconds": sum(row["seconds"] for row in checkpoint.history),
                **{part: trainer.score(part, METRICS[identity["task"]])[1] for part in PARTS[1:]},
            }
            if team.leads:
                about = {"version": version("gist-triton"), "processes": team.size, "notes": notes or {}}
                rows = list(zip(range(len(graphs)) if ids is None else ids, split, strict=True))
                run.finish(checkpoint, {"predictor": predictor.to_json(), "result": result, **about}, rows)
    return result
