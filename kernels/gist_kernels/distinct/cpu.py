"""A hash table of rows. A hash only chooses where to look: rows are compared in full."""

from functools import cache

import numpy as np
import torch
from numba import types
from torch import Tensor

from gist_kernels.host.buffers import Array, empty, flat
from gist_kernels.host.jit import Kernel, kernel
from gist_kernels.host.lanes import Lanes, macro
from gist_kernels.host.simd import count_true, counting, load_first, mix, total
from gist_kernels.sizes import next_power_of_two

_FIRST_SLOTS = 1 << 14


@macro
def _hash_part(values: Lanes, lane_keys: Lanes) -> Lanes:
    words = (values ^ (values >> 32) if values.dtype.bitwidth == 64 else values).to(types.uint32)
    scaled = (words ^ (words >> 15)) * lane_keys
    return total(scaled ^ (scaled >> 15))


@cache
def _kernel(dtype: torch.dtype, width: int, tagged: bool) -> Kernel:
    chunk = min(next_power_of_two(width), 64)

    @kernel(dtype, width, tagged)
    def number_rows(rows: Array, tags: Array, first: Array, index: Array) -> int:
        def hash_of(row: int) -> np.int64:
            bits = np.int64(tags[row] if tagged else 0)
            for at in range(0, width, chunk):
                lane_keys = mix(counting(rows, at + 1, 1, chunk)) | 1
                bits += _hash_part(load_first(rows, row * width + at, chunk, width - at), lane_keys)
            return np.int64(mix(bits))

        def same(row: int, other: int) -> bool:
            equal = not tagged or tags[row] == tags[other]
            for at in range(0, width, chunk):
                values = load_first(rows, row * width + at, chunk, width - at)
                equal &= count_true(values == load_first(rows, other * width + at, chunk, width - at)) == chunk
            return equal

        # A slot holds the first row with some value, whose number is already in `index`.
        slots, found, row = np.full(_FIRST_SLOTS, -1, np.int64), 0, 0
        while row < len(index):
            last = len(slots) - 1
            while row < len(index) and 4 * found < last:
                slot = hash_of(row) & last
                while slots[slot] >= 0 and not same(row, slots[slot]):
                    slot = (slot + 1) & last
                if slots[slot] < 0:
                    slots[slot], first[found], index[row] = row, row, found
                    found += 1
                else:
                    index[row] = index[slots[slot]]
                row += 1
            if row < len(index):
                slots = np.full(len(slots) * (8 if found < 1 << 18 else 2), -1, np.int64)
                last = len(slots) - 1
                for other in first[:found]:
                    slot = hash_of(other) & last
                    while slots[slot] >= 0:
                        slot = (slot + 1) & last
                    slots[slot] = other
        return found

    return number_rows


def distinct(rows: Tensor, tags: Tensor | None) -> tuple[Tensor, Tensor]:
    """Each distinct row's first place [U], and each row's number among them [P]; both int64.

    `rows` [P, C] is contiguous and holds integers. `tags` [P] int32 is one more column.
    """
    first, index = empty(rows.shape[:1], torch.int64), empty(rows.shape[:1], torch.int64)
    number_rows = _kernel(rows.dtype, rows.shape[1], tags is not None)
    found = number_rows(flat(rows), flat(index if tags is None else tags), flat(first), flat(index))
    return first[:found], index
