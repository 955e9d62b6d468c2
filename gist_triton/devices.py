"""Choosing a device."""

import torch


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else the best one present."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name not in ["cpu", *(f"cuda{index}" for at in range(torch.cuda.device_count()) for index in ("", f":{at}"))]:
        raise ValueError(f"there is no device {name!r}; this machine has a cpu and {torch.cuda.device_count()} GPUs")
    return torch.device(name)
