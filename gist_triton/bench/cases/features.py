"""GIST features in float32. All start from `edge_index`."""

from functools import partial
from typing import Any

import torch

import gist_triton as gt
from gist_triton.bench import workloads
from gist_triton.bench.baselines import exact, sketch
from gist_triton.bench.contest import Call, Case, Contest, Mode

_PADDED_PAIRS, _LOOPED_GRAPHS = 50_000_000, 10_000


def _contest(work: workloads.Workload, k: int, **options: Any) -> Contest:
    return Contest(lambda: gt.gist(work.graphs(), k, **options), prepared=partial(gt.gist, work.graphs(), k, **options))


def exact_all(graphs: str | gt.Graphs, mode: Mode, k: int = 3) -> Contest:
    work = workloads.load(graphs, mode)
    contest, packed = _contest(work, k), work.graphs()
    contest.least_bytes = packed.num_pairs * 4 * k * (k + 2)
    # Half precision is the fastest that torch can do on a GPU, though it rounds counts above 2,048.
    dtype = torch.float16 if mode.device.type == "cuda" else torch.float32
    if packed.num_graphs * packed.max_nodes**2 <= _PADDED_PAIRS:
        contest.baselines["dense torch"] = lambda: partial(exact.padded, work.edge_index, work.ptr, k, dtype)
    if 1 < packed.num_graphs <= _LOOPED_GRAPHS:
        contest.baselines["looped torch"] = lambda: partial(exact.looped, work.edge_index, work.ptr, k)
    elif packed.num_graphs == 1 and mode.device.type == "cpu":
        contest.baselines["SciPy"] = lambda: partial(exact.sparse_products, work.edge_index, work.num_nodes, k)
    return contest


def exact_listed(graphs: str | gt.Graphs, listed: int, mode: Mode, k: int = 3) -> Contest:
    work = workloads.load(graphs, mode)
    pairs = work.random_pairs(100 if mode.small else listed)
    contest = _contest(work, k, pairs=pairs)
    if mode.device.type == "cpu":
        contest.baselines["SciPy"] = lambda: partial(exact.sparse_rows, work.edge_index, work.num_nodes, pairs, k)
    else:
        contest.baselines["our CPU path"] = lambda: partial(gt.gist, work.graphs().to("cpu"), k, pairs=pairs.cpu())
    return contest


def sketched(graphs: str | gt.Graphs, listed: int, mode: Mode, k: int = 3) -> Contest:
    """All pairs if `listed` is 0."""
    work = workloads.load(graphs, mode)
    pairs = work.random_pairs(100 if mode.small else listed) if listed else None

    def baseline(compiled: bool) -> Call:
        return sketch.algorithm_1(work, work.all_pairs() if pairs is None else pairs, k, compiled)

    contest = _contest(work, k, pairs=pairs, method="sketch")
    contest.baselines = {"eager torch": partial(baseline, False), "compiled torch": partial(baseline, True)}
    return contest


CASES: dict[str, Case] = {
    **{f"exact-{name}": partial(exact_all, name) for name in ("zinc128", "peptides32", "cora", "facebook")},
    "exact-listed-enron": partial(exact_listed, "enron", 100_000),
    "sketch-zinc128": partial(sketched, "zinc128", 0),
    "sketch-cora": partial(sketched, "cora", 0),
    "sketch-listed-million": partial(sketched, "million", 1_000_000),
}
