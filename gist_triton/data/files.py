"""Replacing results so that a kill or a full disk leaves the earlier ones whole."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def check_destination(folder: Path, names: Sequence[str], overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file; choose another output folder")
    if not overwrite and (taken := [name for name in names if (folder / name).exists()]):
        raise FileExistsError(f"{folder} already has {taken[0]}; choose another name or pass --overwrite")


def _flush(path: Path) -> None:
    with open(path, "ab") as file:
        os.fsync(file)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which then takes the place of `path` in one step."""
    with tempfile.TemporaryDirectory(prefix="partial-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        _flush(draft)
        draft.replace(path)


def publish(drafts: Path, folder: Path, names: Sequence[str]) -> None:
    """Move a set of files into `folder`. The first name marks a whole set, so it goes first and arrives last."""
    written = [name for name in names if (drafts / name).exists()]
    for name in written:
        _flush(drafts / name)
    for name in names:
        (folder / name).unlink(missing_ok=True)
    for name in reversed(written):
        (drafts / name).replace(folder / name)
