"""Dividing graphs into training, validation and test parts."""

from collections.abc import Hashable, Sequence

import numpy as np

PARTS = ("train", "validation", "test")
_SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_HELD_OUT_SHARE = 0.1


def part_named(name: object) -> str:
    if (part := _SPELLINGS.get(str(name).strip().lower())) is None:
        raise ValueError(f"a split must be train, validation (or val, valid) or test; not {name!r}")
    return part


def grouped_split(groups: Sequence[Hashable], seed: int = 0, held_out: Sequence[str] = PARTS[1:]) -> list[str]:
    """A part for each graph, with a tenth in each of `held_out`. Graphs of one group stay together.

    Groups are dealt in a seeded order. One that would fill over half of a held-out part goes to training.
    """
    members: dict[Hashable, list[int]] = {}
    for at, group in enumerate(groups):
        members.setdefault(group, []).append(at)
    wanted, parts = max(1, round(_HELD_OUT_SHARE * len(groups))), ["train"] * len(groups)
    room, listed = dict.fromkeys(held_out, wanted), list(members.values())
    for chosen in np.random.default_rng(seed).permutation(len(listed)):
        size, part = len(listed[chosen]), max(room, key=room.__getitem__)
        if size <= min(room[part], max(1, wanted // 2)):
            room[part] -= size
            for at in listed[chosen]:
                parts[at] = part
    return parts


def completed_split(split: Sequence[object] | None, groups: Sequence[Hashable], seed: int) -> list[str]:
    """The given split, with a validation part taken from training if it has none; or else a grouped split."""
    if split is None:
        parts = grouped_split(groups, seed)
    elif len(split) != len(groups):
        raise ValueError(f"split has {len(split)} entries for {len(groups)} graphs")
    elif "validation" not in (parts := list(map(part_named, split))):
        training = [at for at, part in enumerate(parts) if part == "train"]
        for at, part in zip(training, grouped_split([groups[at] for at in training], seed, PARTS[1:2]), strict=True):
            parts[at] = part
    if parts.count("train") < 2 or "validation" not in parts:
        raise ValueError(
            f"the split leaves {parts.count('train')} graphs for training and {parts.count('validation')} for "
            "validation. Give more data or a split of your own; if scaffolds are few, pass --split random."
        )
    return parts
