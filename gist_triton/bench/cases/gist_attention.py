"""GIST attention and its table."""

from collections.abc import Callable
from functools import partial

import torch

import gist_triton as gt
from gist_triton.bench import workloads
from gist_triton.bench.baselines import attention
from gist_triton.bench.contest import Call, Case, Contest, Mode

# A baseline keeps about ten tensors of pairs × heads × width.
_BASELINE_VALUES = 2**28


def attend(graphs: str | gt.Graphs, mode: Mode, heads: int = 8, width: int = 8, table: bool = True) -> Contest:
    work = workloads.load(graphs, mode)
    packed = work.graphs()
    index = gt.gist_table(packed)[1] if table else None
    rows = [packed.num_nodes] * 5 + [packed.num_pairs if index is None else int(index.max()) + 1]
    tensors = [mode.randn(count, heads, width) for count in rows]
    incoming, inputs = tensors[:2], [x.requires_grad_() for x in tensors[2:]]

    def baseline(build: Callable[..., attention.Attention], compiled: bool) -> Call:
        function = build(work, index)
        return mode.passes(torch.compile(function) if compiled else function, inputs, incoming)

    contest = Contest(mode.passes(partial(gt.gist_attention, graphs=packed, index=index), inputs, incoming))
    for label, build, pairs in (
        ("pair list", attention.gist_pair_list, packed.num_pairs),
        ("padded", attention.gist_padded, packed.num_graphs * packed.max_nodes**2),
    ):
        if pairs * heads * width <= _BASELINE_VALUES:
            contest.baselines[f"eager {label}"] = partial(baseline, build, False)
            contest.baselines[f"compiled {label}"] = partial(baseline, build, True)
    return contest


def table(graphs: str, mode: Mode) -> Contest:
    """From `edge_index` to the table, with bond types, and its index."""
    work = workloads.load(graphs, mode)
    bonds = work.bond_types()
    return Contest(lambda: gt.gist_table(work.graphs(), edge_attr=bonds))


_BATCHES = ("zinc32", "zinc128", "peptides16")
CASES: dict[str, Case] = {
    **{f"gist-attention-{name}": partial(attend, name) for name in (*_BATCHES, "cora")},
    "gist-attention-zinc128-pairs": partial(attend, "zinc128", table=False),
    **{f"gist-table-{name}": partial(table, name) for name in _BATCHES},
}
