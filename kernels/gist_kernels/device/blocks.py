"""Giving each program one block of one segment of a ragged array, without a table from the host."""

import numpy as np
import triton
import triton.language as tl

from gist_kernels.device.launch import Pointer, Value
from gist_kernels.packed import Partition, Span
from gist_kernels.sizes import ceil_div


def block_programs(segments: int, items: int, block: int) -> int:
    return segments + ceil_div(items, block)


@triton.jit
def locate(
    program: Value, ptr: Pointer, owner: Pointer, first_segment: Value, segments: Value, BLOCK: tl.constexpr
) -> tuple[Value, Value, Value, Value]:
    """The program's segment, the segment's first item, its length, and where in it the block starts.

    Each segment has a program for its first block. Each other program looks at every BLOCK-th item,
    and takes the next block to start in that item's segment. A program left without a block gets a
    start at or past the length. `ptr` holds the segments' offsets, and `owner` each item's segment.
    """
    is_first = program < segments
    item = tl.load(ptr + first_segment) + (program - segments).to(tl.int64) * BLOCK
    segment = tl.where(is_first, first_segment + program, tl.load(owner + item, mask=program >= segments))
    first = tl.load(ptr + segment).to(tl.int64)
    length = (tl.load(ptr + segment + 1) - first).to(tl.int32)
    start = tl.cdiv(item - first, BLOCK).to(tl.int32) * BLOCK
    return segment, first, length, tl.where(is_first, 0, tl.where(start == 0, length, start))


def graphs_of(host: Partition, span: Span) -> tuple[int, np.ndarray]:
    """The first graph that a span of all pairs touches, and the node offsets of all that it touches."""
    batch = host.batch.numpy()
    first, last = int(batch[span.start]), int(batch[span.stop - 1])
    return first, host.node_ptr.numpy()[first : last + 2]
