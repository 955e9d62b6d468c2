"""GIST features with k = 3, in float32. All start from `edge_index`."""

from functools import partial
from typing import Any

import torch

import gist_triton as gt
from perf import workloads
from perf.baselines import exact, sketch
from perf.contest import Call, Case, Contest

K = 3
_ROW_BYTES = 4 * K * (K + 2)


def _contest(work: workloads.Workload, **options: Any) -> Contest:
    return Contest(lambda: gt.gist(work.graphs(), K, **options), prepared=partial(gt.gist, work.graphs(), K, **options))


def exact_all(name: str, device: torch.device, small: bool) -> Contest:
    work = workloads.load(name, device, small)
    contest = _contest(work)
    contest.least_bytes = work.graphs().num_pairs * _ROW_BYTES
    # Half precision is the fastest that torch can do on a GPU, though it rounds counts above 2,048.
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    contest.baselines["dense torch"] = lambda: partial(exact.padded, work.edge_index, work.ptr, K, dtype)
    if len(work.ptr) > 2:
        contest.baselines["looped torch"] = lambda: partial(exact.looped, work.edge_index, work.ptr, K)
    elif device.type == "cpu":
        contest.baselines["SciPy"] = lambda: partial(exact.sparse_products, work.edge_index, work.num_nodes, K)
    return contest


def exact_listed(device: torch.device, small: bool) -> Contest:
    work = workloads.load("enron", device, small)
    pairs = work.random_pairs(100 if small else 100_000)
    contest = _contest(work, pairs=pairs)
    if device.type == "cpu":
        contest.baselines["SciPy"] = lambda: partial(exact.sparse_rows, work.edge_index, work.num_nodes, pairs, K)
    else:
        contest.baselines["our CPU path"] = lambda: partial(gt.gist, work.graphs().to("cpu"), K, pairs=pairs.cpu())
    return contest


def sketched(name: str, listed: int, device: torch.device, small: bool) -> Contest:
    work = workloads.load(name, device, small)
    pairs = work.random_pairs(100 if small else listed) if listed else None

    def baseline(compiled: bool) -> Call:
        return sketch.algorithm_1(work, work.all_pairs() if pairs is None else pairs, K, compiled)

    contest = _contest(work, pairs=pairs, method="sketch")
    contest.baselines = {"eager torch": partial(baseline, False), "compiled torch": partial(baseline, True)}
    return contest


CASES: dict[str, Case] = {
    **{f"exact-{name}": partial(exact_all, name) for name in ("zinc128", "peptides32", "cora", "facebook")},
    "exact-listed-enron": exact_listed,
    "sketch-zinc128": partial(sketched, "zinc128", 0),
    "sketch-cora": partial(sketched, "cora", 0),
    "sketch-listed-million": partial(sketched, "million", 1_000_000),
}
