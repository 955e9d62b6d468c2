"""Subgraph attention on full bags: forward and backward, 4 heads, float32."""

from collections.abc import Callable
from functools import partial

import torch

import gist_triton as gt
from perf import workloads
from perf.baselines import attention
from perf.contest import Call, Case, Contest, forward_backward

HEADS = 4
# Eager PyG keeps about eight tensors of edges × heads × width. Global masks take the graphs that fit.
_BASELINE_VALUES = {"cpu": 2**28, "cuda": 2**30}


def _what_fits(work: workloads.Workload, pattern: str, width: int) -> workloads.Workload:
    room, kept = _BASELINE_VALUES[work.ptr.device.type] // (HEADS * width), []
    for n in work.ptr.diff().tolist():
        edges = n ** (4 if pattern == "G" else 3)
        kept.append(edges <= room)
        room -= edges * kept[-1]
    return work.subset(kept)


def masked(pattern: str, name: str, width: int, additive: bool, device: torch.device, small: bool) -> Contest:
    work = workloads.load(name, device, small)
    work = work if pattern.startswith("L") else _what_fits(work, pattern, width)
    bag = gt.Bag(work.graphs())
    q, k, v, incoming = (torch.randn(bag.num_rows, HEADS, width, device=device) for _ in range(4))
    inputs = [x.requires_grad_() for x in (q, k, v, torch.randn(HEADS, width, device=device) / width)[: 3 + additive]]

    def ours(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, att: torch.Tensor | None = None) -> torch.Tensor:
        return gt.subgraph_attention(q, k, v, bag, pattern, att=att)

    def baseline(build: Callable[..., attention.Attention], compiled: bool) -> Call:
        function = build(work, bag, pattern)
        return forward_backward(torch.compile(function) if compiled else function, inputs, [incoming])

    # Forward reads q, k, v and writes out; backward reads those and the gradient, and writes three more.
    contest = Contest(forward_backward(ours, inputs, [incoming]), least_bytes=12 * q.nbytes)
    if additive:
        contest.baselines["eager PyG"] = partial(baseline, attention.product_graph, False)
        contest.baselines["compiled PyG"] = partial(baseline, attention.product_graph, True)
    if pattern.startswith("G"):
        contest.baselines["compiled dense torch"] = partial(baseline, attention.dense_groups, True)
    if not additive and device.type == "cuda":  # it has no backward on the CPU
        contest.baselines["FlexAttention"] = partial(baseline, attention.flex, True)
    return contest


CASES: dict[str, Case] = {
    f"{pattern}-{name}-{HEADS}x{width}{'' if additive else '-dot'}": partial(masked, pattern, name, width, additive)
    for pattern in ("Ls", "Lv", "Gs", "Gv", "G")
    for name in ("zinc128", "peptides16")
    for width, additive in ((8, True), (32, True), (32, False))
    # No baseline can hold the G mask of a peptide.
    if (additive or pattern.startswith("L")) and (pattern, name) != ("G", "peptides16")
}
