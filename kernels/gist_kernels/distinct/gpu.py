"""Rows are grouped by a 64-bit hash and then compared in full; a collision brings new hash keys."""

import itertools

import torch
import triton
import triton.language as tl
from torch import Tensor

from gist_kernels.device.launch import Pointer, Value, launch
from gist_kernels.sizes import ceil_div, next_power_of_two

_TILE = 2048


@triton.jit
def _scramble(values: Value) -> Value:
    """SplitMix64's finaliser."""
    bits = values.to(tl.uint64)
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return (bits ^ (bits >> 31)).to(tl.int64)


@triton.jit
def _load(rows: Pointer, tags: Pointer, row: Value, live: Value, WIDTH: tl.constexpr, COLUMNS: tl.constexpr) -> Value:
    """[rows, COLUMNS] int64, with the tag after the last column."""
    column = tl.arange(0, COLUMNS)[None, :]
    values = tl.load(rows + row[:, None] * WIDTH + column, mask=live[:, None] & (column < WIDTH), other=0).to(tl.int64)
    if tags is not None:
        values = tl.where(column == WIDTH, tl.load(tags + row, mask=live, other=0).to(tl.int64)[:, None], values)
    return values


@triton.jit(do_not_specialize=["count", "attempt"])
def _hash_rows(
    rows: Pointer,
    tags: Pointer,
    count: Value,
    attempt: Value,
    hashes: Pointer,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    keys = _scramble(attempt * COLUMNS + tl.arange(0, COLUMNS) + 1)[None, :]
    mixed = _scramble(_load(rows, tags, row, row < count, WIDTH, COLUMNS) + keys)
    tl.store(hashes + row, tl.sum(mixed, 1), mask=row < count)


@triton.jit(do_not_specialize=["count"])
def _find_collisions(
    rows: Pointer,
    tags: Pointer,
    count: Value,
    leaders: Pointer,
    collided: Pointer,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = row < count
    leader = tl.load(leaders + row, mask=live, other=0)
    differs = _load(rows, tags, row, live, WIDTH, COLUMNS) != _load(rows, tags, leader, live, WIDTH, COLUMNS)
    tl.store(collided, 1, mask=tl.max(differs.to(tl.int32)) > 0)


def _leaders(hashes: Tensor) -> Tensor:
    """[P]: for each row, the first row with its hash."""
    ordered, order = hashes.sort(stable=True)
    return order[torch.searchsorted(ordered, hashes)]


def distinct(rows: Tensor, tags: Tensor | None) -> tuple[Tensor, Tensor]:
    """As `cpu.distinct`."""
    count, width = rows.shape
    columns = next_power_of_two(width + 1)
    tile = {"WIDTH": width, "COLUMNS": columns, "ROWS": max(1, _TILE // columns)}
    grid, hashes = (ceil_div(count, tile["ROWS"]),), rows.new_empty(count, dtype=torch.int64)
    for attempt in itertools.count():
        launch(_hash_rows, grid, rows, tags, count, attempt, hashes, **tile)
        leaders, collided = _leaders(hashes), rows.new_zeros(1, dtype=torch.int32)
        launch(_find_collisions, grid, rows, tags, count, leaders, collided, **tile)
        if not collided.item():
            break
    leads = leaders == torch.arange(count, device=rows.device)
    return leads.nonzero().squeeze(1), leads.cumsum(0).sub_(1)[leaders]
