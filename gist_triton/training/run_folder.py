"""A run on disk: JSON and safetensors, so that loading executes nothing.

Work in progress stays in `unfinished/`, and `run.json` arrives last, so a folder that has one is whole.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from gist_triton.data.files import check_destination, publish, replacing
from gist_triton.data.predictions import write_table
from gist_triton.devices import choose_device
from gist_triton.extras import require
from gist_triton.training.curve import draw_curve
from gist_triton.training.predictor import Predictor

FORMAT_VERSION = 1
FILES = ("run.json", "weights.safetensors", "metrics.csv", "learning-curve.png", "split.csv")
_CHECKPOINT = "checkpoint.safetensors"

Tensors = dict[str, Tensor]


@dataclass
class Checkpoint:
    """All that a run needs to go on from the end of an epoch."""

    identity: dict[str, Any]  # the settings and a digest of the data
    history: list[dict[str, Any]] = field(default_factory=list)
    tensors: dict[str, Tensors] = field(default_factory=dict)  # "model", "optimiser" and "best"


@contextmanager
def _damage_explained(path: Path, way_out: str) -> Iterator[None]:
    damage = require("safetensors", "train").SafetensorError
    try:
        yield
    except (damage, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged or cut short ({error!r}). {way_out}") from error


def _check_version(path: Path, fields: dict[str, Any]) -> None:
    if fields["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {fields['format_version']}, but this gist-triton reads up to {FORMAT_VERSION}; "
            "upgrade it"
        )


class RunFolder:
    def __init__(self, folder: Path, overwrite: bool) -> None:
        self.folder, self.overwrite, self.drafts = folder, overwrite, folder / "unfinished"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        locks = require("filelock", "train")
        check_destination(self.folder, FILES, self.overwrite)
        self.drafts.mkdir(parents=True, exist_ok=True)
        try:
            lock = locks.FileLock(self.drafts / "lock").acquire(blocking=False)
        except locks.Timeout as error:
            raise FileExistsError(f"another process is training in {self.folder}") from error
        with lock:
            yield
        for name in (_CHECKPOINT, "lock"):
            (self.drafts / name).unlink(missing_ok=True)
        with suppress(OSError):  # it holds something that is not ours
            self.drafts.rmdir()

    def resume(self, identity: dict[str, Any]) -> Checkpoint:
        """The last checkpoint of this very run, or else an empty one."""
        path, identity = self.drafts / _CHECKPOINT, json.loads(json.dumps(identity))
        if not path.exists():
            return Checkpoint(identity)
        way_out = "Pass --overwrite to start again."
        try:
            with _damage_explained(path, way_out), require("safetensors", "train").safe_open(path, "pt") as file:
                _check_version(path, saved := json.loads(file.metadata()["run"]))
                if changed := [name for name in identity if saved["identity"].get(name) != identity[name]]:
                    raise FileExistsError(
                        f"{self.folder} has an unfinished run that differs in: {', '.join(changed)}. "
                        f"Repeat its command to resume it. {way_out}"
                    )
                checkpoint = Checkpoint(identity, saved["history"])
                for key in file.keys():  # noqa: SIM118
                    group, name = key.split("/")
                    checkpoint.tensors.setdefault(group, {})[name] = file.get_tensor(key).clone()
        except (ValueError, FileExistsError):
            if not self.overwrite:
                raise
            return Checkpoint(identity)
        return checkpoint

    def save(self, checkpoint: Checkpoint, draw: bool) -> None:
        history = checkpoint.history
        tensors = {f"{group}/{name}": own[name] for group, own in checkpoint.tensors.items() for name in own}
        fields = {"format_version": FORMAT_VERSION, "identity": checkpoint.identity, "history": history}
        with replacing(self.drafts / _CHECKPOINT) as draft:
            draft.write_bytes(require("safetensors.torch", "train").save(tensors, {"run": json.dumps(fields)}))
        rows = [["" if value is None else value for value in row.values()] for row in history]
        write_table(self.drafts / "metrics.csv", [history[0], *rows])
        if draw:
            draw_curve(history, checkpoint.identity["metric"], self.drafts / "learning-curve.png")

    def finish(self, checkpoint: Checkpoint, fields: dict[str, Any], split: list[tuple[object, str]]) -> None:
        self.save(checkpoint, draw=True)
        weights = require("safetensors.torch", "train").save(checkpoint.tensors["best"])
        (self.drafts / "weights.safetensors").write_bytes(weights)
        write_table(self.drafts / "split.csv", [("id", "split"), *split])
        fields = {"format_version": FORMAT_VERSION, **fields, "weights_sha256": hashlib.sha256(weights).hexdigest()}
        (self.drafts / "run.json").write_text(json.dumps(fields, indent=1, allow_nan=False) + "\n", "utf-8")
        publish(self.drafts, self.folder, FILES)


def load(folder: str | PathLike[str], device: str | None = None) -> Predictor:
    """The best epoch of a finished run, on the named device or else the best one present."""
    path, weights_path = Path(folder, FILES[0]), Path(folder, FILES[1])
    if not path.exists():
        unfinished = Path(folder, "unfinished", _CHECKPOINT).exists()
        cause = "is unfinished; repeat its train command to resume it" if unfinished else "has no run.json"
        raise FileNotFoundError(f"the run folder {folder} {cause}")
    with _damage_explained(path, "Restore it from a copy, or train again."):
        _check_version(path, fields := json.loads(path.read_text("utf-8")))
        if hashlib.sha256(weights := weights_path.read_bytes()).hexdigest() != fields["weights_sha256"]:
            raise ValueError(f"{weights_path} is damaged, cut short or from another run. Restore it from a copy.")
        predictor = Predictor.from_json(fields["predictor"])
        predictor.model.load_state_dict(require("safetensors.torch", "train").load(weights))
    predictor.model.to(choose_device(device)).eval()
    return predictor
