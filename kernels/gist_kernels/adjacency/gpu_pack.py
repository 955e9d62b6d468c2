"""Packing a long edge list where it lies, in torch alone."""

import torch
from torch import Tensor

from gist_kernels.packed import Packed, Partition

BYTES_PER_EDGE = 128


def has_stray(ends: Tensor, batch: Tensor) -> bool:
    """Whether a column of `ends` [2, E] leaves the nodes or joins two graphs."""
    if not batch.shape[0]:
        return True
    inside = ends.clamp(0, batch.shape[0] - 1)
    return not (torch.equal(inside, ends) and torch.equal(*batch[inside]))


def pack(ends: Tensor, partition: Partition) -> Packed:
    """As `cpu.pack`, but each node's neighbours come in order. `ends` [2, E] is int64, with no stray."""
    nodes, edges = partition.batch.shape[0], ends.shape[1]
    # Listed directions go first, so that dropping repeats keeps them in preference to reversals.
    keys = torch.add(ends, ends.flip(0), alpha=nodes).masked_fill_(ends[0] == ends[1], -1).view(-1)
    keys, order = keys.sort(stable=True)
    kept = keys.diff(prepend=keys.new_full((1,), -1)).nonzero().view(-1)
    keys = keys[kept]
    arc_ptr = torch.searchsorted(keys, nodes * torch.arange(nodes + 1, device=ends.device))
    return Packed(*partition, arc_ptr, (keys % nodes).int(), (order[kept] % edges).int())
