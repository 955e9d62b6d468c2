"""GIST attention, forward and backward with 8 heads of 8 in float32, and its table."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

import gist_triton as gt
from gist_triton.nn.embedding import mlp
from perf import workloads
from perf.baselines import attention
from perf.contest import Call, Case, Contest, forward_backward

HEADS, WIDTH, LAYERS, BOND_TYPES = 8, 8, 6, 3


def attend(name: str, table: bool, device: torch.device, small: bool) -> Contest:
    work = workloads.load(name, device, small)
    graphs = work.graphs()
    index = gt.gist_table(graphs)[1] if table else None
    rows = [graphs.num_nodes] * 5 + [graphs.num_pairs if index is None else int(index.max()) + 1]
    tensors = [torch.randn(count, HEADS, WIDTH, device=device) for count in rows]
    incoming, inputs = tensors[:2], [x.requires_grad_() for x in tensors[2:]]

    def baseline(build: Callable[..., attention.Attention], compiled: bool) -> Call:
        function = build(work, index)
        return forward_backward(torch.compile(function) if compiled else function, inputs, incoming)

    contest = Contest(forward_backward(partial(gt.gist_attention, graphs=graphs, index=index), inputs, incoming))
    if name != "cora":  # where a baseline would need tens of gigabytes
        for label, build in (("pair list", attention.gist_pair_list), ("padded", attention.gist_padded)):
            contest.baselines[f"eager {label}"] = partial(baseline, build, False)
            contest.baselines[f"compiled {label}"] = partial(baseline, build, True)
    return contest


def _bonds(work: workloads.Workload) -> Tensor:
    return (work.edge_index.sum(0) % 5).clamp(max=BOND_TYPES - 1)


def table(name: str, device: torch.device, small: bool) -> Contest:
    """From `edge_index` to the table, with bond types, and its index."""
    work = workloads.load(name, device, small)
    bonds = _bonds(work)
    return Contest(lambda: gt.gist_table(work.graphs(), edge_attr=bonds))


def training_step(name: str, device: torch.device, small: bool) -> Contest:
    """What `table` is measured against: six blocks of attention and feed-forward layers, given the table."""
    work, dim = workloads.load(name, device, small), HEADS * WIDTH
    graphs, encoder = work.graphs(), gt.nn.GISTEncoder(dim, edge_categories=BOND_TYPES).to(device)
    blocks = [
        (gt.nn.GISTAttention(dim, HEADS), nn.BatchNorm1d(dim), mlp(dim, 2 * dim, dim), nn.BatchNorm1d(dim))
        for _ in range(LAYERS)
    ]
    modules = nn.ModuleList([encoder, *(module for block in blocks for module in block)]).to(device)
    optimiser = torch.optim.AdamW(modules.parameters(), fused=True)
    (rows, index), (start, target) = (
        encoder.table(graphs, _bonds(work)),
        torch.randn(2, graphs.num_nodes, dim, device=device),
    )

    def step() -> Tensor:
        x, e = start, encoder.embed(rows)
        for layer, first_norm, feed_forward, second_norm in blocks:
            x = first_norm(x + layer(x, e, graphs, index))
            x = second_norm(x + feed_forward(x))
        optimiser.zero_grad()
        nn.functional.l1_loss(x, target).backward()
        optimiser.step()
        return x

    return Contest(step)


_BATCHES = ("zinc32", "zinc128", "peptides16")
CASES: dict[str, Case] = {
    **{f"gist-attention-{name}": partial(attend, name, True) for name in (*_BATCHES, "cora")},
    "gist-attention-zinc128-pairs": partial(attend, "zinc128", False),
    **{f"gist-table-{name}": partial(table, name) for name in _BATCHES},
    **{f"gist-step-{name}": partial(training_step, name) for name in _BATCHES},
}
