"""What both back ends keep for a sketch, and the constants of its hashes and estimator."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gist_kernels.host.buffers import empty
from gist_kernels.packed import moved
from gist_kernels.sizes import ceil_div

# Hash keys 0 to 2 scramble the node, choose its register and choose its rank. One for each minimum follows.
FIRST_MINIMUM_KEY = 3


class Sketch(NamedTuple):
    minima: Tensor  # [N, k, num_hashes rounded up to 16] int32; the spare lanes are 0
    registers: Tensor  # [N, k, 2^precision] uint8
    sizes: Tensor  # [N, k] float32, the estimated size of each ball
    keys: Tensor  # [FIRST_MINIMUM_KEY + padded num_hashes] int32
    corrections: Tensor  # [2^precision + 1] float32, see `_corrections`
    num_hashes: int


def numerator(registers: int) -> float:
    """A cardinality is this over (Σ 2^-r + corrections[number of empty registers])."""
    return registers * registers / (2 * math.log(2))


@cache
def _corrections(registers: int) -> np.ndarray:
    """m σ(C₀/m) − C₀ for each C₀: Ertl's term, less what empty registers add to a plain Σ 2^-r."""
    power = np.arange(registers + 1) / registers
    series = np.zeros_like(power)
    for j in range(32):
        power = power * power
        series += power * 2.0**j
    return (registers * series).astype(np.float32)


def allocate(nodes: int, k: int, num_hashes: int, precision: int, seed: int, device: torch.device) -> Sketch:
    lanes = 16 * ceil_div(num_hashes, 16)
    keys = np.random.SeedSequence(seed).generate_state(FIRST_MINIMUM_KEY + lanes).view(np.int32)
    return Sketch(
        empty((nodes, k, lanes), torch.int32, device),
        empty((nodes, k, 1 << precision), torch.uint8, device),
        empty((nodes, k), torch.float32, device),
        moved(torch.from_numpy(keys), device),
        moved(torch.from_numpy(_corrections(1 << precision)), device),
        num_hashes,
    )
