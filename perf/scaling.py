"""Time and error of exact and sketched features against n: `python -m perf.scaling RESULTS.json`."""

import json
import sys
from collections import deque
from functools import partial
from pathlib import Path

import torch

import gist_triton as gt
from gist_triton.bench import measure, workloads
from gist_triton.bench.compare import describe
from gist_triton.devices import choose_device
from gist_triton.ops.features import Method

EDGES_PER_NODE, LISTED_PAIRS, MAX_ALL_PAIRS_NODES = 5, 20_000, 2**14
METHODS: list[Method] = ["exact", "sketch"]


def _stream(graphs: gt.Graphs, method: Method) -> None:
    deque(gt.gist_blocks(graphs, method=method, block_rows=1 << 26), maxlen=0)


def point(n: int, device: torch.device) -> dict[str, float]:
    graphs = workloads.network(n, EDGES_PER_NODE * n).to(device)
    pairs = torch.randint(n, (2, LISTED_PAIRS), generator=torch.Generator().manual_seed(0))
    exact, sketched = (gt.gist(graphs, pairs=pairs, method=method) for method in METHODS)
    error, figures = (sketched - exact).abs(), {"n": float(n)}
    for label, columns in {"I_1_1": slice(0, 1), "I_3_3": slice(8, 9), "all columns": slice(None)}.items():
        figures[f"error {label}"] = float(error[:, columns].sum() / exact[:, columns].sum().clamp(min=1))
    for method in METHODS:
        figures[f"listed {method}"] = measure.seconds(partial(gt.gist, graphs, pairs=pairs, method=method), device, 0.3)
        if n <= MAX_ALL_PAIRS_NODES:
            figures[f"all {method}"] = measure.seconds(partial(_stream, graphs, method), device, 0.3)
    return figures


if __name__ == "__main__":
    best = choose_device()
    points = [point(2**power, best) for power in (4, 6, 8, 9, 10, 11, 12, 13, 14, 16, 18)]
    Path(sys.argv[1]).write_text(json.dumps({"machine": describe(best.type, True), "points": points}, indent=1) + "\n")
