"""The processes of one run: several under torchrun, and otherwise one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as distributed
from torch import nn

from gist_kernels.host.buffers import Array
from gist_kernels.sizes import ceil_div
from gist_triton.devices import choose_device


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader touches the run folder, so the machines need no shared disk."""
        return self.rank == 0

    def wrap(self, model: nn.Module) -> nn.Module:
        return model if self.size == 1 else nn.parallel.DistributedDataParallel(model)

    def even_share[Item](self, items: list[Item]) -> list[Item]:
        """As many as every other process gets, since each step waits for all. A few repeat to make it so."""
        return [
            items[at % len(items)] for at in range(self.rank, ceil_div(len(items), self.size) * self.size, self.size)
        ]

    def total(self, values: Array) -> Array:
        if self.size == 1:
            return values
        tensor = torch.from_numpy(values).to(self.device)
        distributed.all_reduce(tensor)
        return tensor.cpu().numpy()

    def leaders[Item](self, value: Item) -> Item:
        """The leader's `value`."""
        box: list[Any] = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, device=self.device)
        return box[0]

    def share_buffers(self, model: nn.Module) -> None:
        for buffer in model.buffers() if self.size > 1 else ():
            distributed.broadcast(buffer, 0)


def is_leader() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def joined(device_name: str | None) -> Iterator[Team]:
    device, ours = choose_device(device_name), not (distributed.is_available() and distributed.is_initialized())
    if ours and int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Team(device)
        return
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
        torch.cuda.set_device(device)
    if ours:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        if ours:
            distributed.destroy_process_group()
