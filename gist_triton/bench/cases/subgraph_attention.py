"""Subgraph attention under each mask."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import gist_triton as gt
from gist_kernels.host.buffers import empty
from gist_triton.bench import workloads
from gist_triton.bench.baselines import attention
from gist_triton.bench.contest import Call, Case, Contest, Mode

# Eager PyG keeps about eight tensors of edges × heads × width. Global masks take the graphs that fit.
_BASELINE_VALUES = {"cpu": 2**28, "cuda": 2**30}


def _what_fits(work: workloads.Workload, pattern: str, values: int) -> workloads.Workload:
    room, kept = _BASELINE_VALUES[work.ptr.device.type] // values, []
    for n in work.ptr.diff().tolist():
        edges = n ** (4 if pattern == "G" else 3)
        kept.append(edges <= room)
        room -= edges * kept[-1]
    return work.subset(kept)


def _stream(q: Tensor, k: Tensor, v: Tensor, incoming: Tensor) -> tuple[Tensor, ...]:
    """Eight tensors read and four fresh ones written, as in the two passes."""
    out, d_q, d_k, d_v = (empty(q.shape, q.dtype, q.device) for _ in range(4))
    torch.addcmul(q, k, v, out=out)
    return out, torch.addcmul(q, k, v, out=d_q), torch.neg(out, out=d_k), torch.neg(incoming, out=d_v)


def masked(
    pattern: str,
    graphs: str | gt.Graphs,
    mode: Mode,
    heads: int = 4,
    width: int = 8,
    additive: bool = True,
    share: float = 1.0,
    whole: bool = False,
) -> Contest:
    """Unless `whole`, a global mask keeps only the graphs that the baselines can hold."""
    work, local = workloads.load(graphs, mode), pattern.startswith("L")
    work = work if local or whole else _what_fits(work, pattern, heads * width)
    bag = gt.Bag.seeded_sample(work.graphs(), share, 0)
    q, k, v, incoming = (mode.randn(bag.num_rows, heads, width) for _ in range(4))
    inputs = [x.requires_grad_() for x in (q, k, v, mode.randn(heads, width) / width)[: 3 + additive]]

    def ours(q: Tensor, k: Tensor, v: Tensor, att: Tensor | None = None) -> Tensor:
        return gt.subgraph_attention(q, k, v, bag, pattern, att=att)

    def baseline(build: Callable[..., attention.Attention], compiled: bool) -> Call:
        function = build(work, bag, pattern)
        return mode.passes(torch.compile(function) if compiled else function, inputs, [incoming])

    # Forward reads q, k, v and writes out; backward reads those and the gradient, and writes three more.
    contest = Contest(mode.passes(ours, inputs, [incoming]), least_bytes=(12 if mode.training else 4) * q.nbytes)
    if local and mode.training:
        contest.floor = partial(_stream, q.detach(), k.detach(), v.detach(), incoming)
    if additive or local:
        contest.baselines["eager PyG"] = partial(baseline, attention.product_graph, False)
        contest.baselines["compiled PyG"] = partial(baseline, attention.product_graph, True)
    if not local:
        contest.baselines["compiled dense torch" if additive else "SDPA"] = partial(
            baseline, attention.dense_groups, additive
        )
    elif not additive and share == 1 and mode.device.type == "cuda":  # it has no backward on the CPU
        contest.baselines["FlexAttention"] = partial(baseline, attention.flex, True)
    return contest


CASES: dict[str, Case] = {
    f"{pattern}-{name}-4x{width}{'' if additive else '-dot'}": partial(
        masked, pattern, name, width=width, additive=additive
    )
    for pattern in ("Ls", "Lv", "Gs", "Gv", "G")
    for name in ("zinc128", "peptides16")
    for width, additive in ((8, True), (32, True), (32, False))
    # No baseline can hold the G mask of a peptide.
    if (pattern, name) != ("G", "peptides16")
}
