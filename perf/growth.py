"""Each op's time and memory as its input grows tenfold: `python -m perf.growth RESULTS.json`."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gist_triton.bench.cases.features import exact_all, exact_listed, sketched
from gist_triton.bench.cases.gist_attention import attend
from gist_triton.bench.cases.layers import swapped
from gist_triton.bench.cases.subgraph_attention import masked
from gist_triton.bench.compare import compare, describe
from gist_triton.bench.contest import Case
from gist_triton.devices import choose_device

# The case at a size, the first size, and the powers of the size that its time and its memory may follow.
LAWS: dict[str, tuple[Callable[[int], Case], int, int, int]] = {
    "exact, molecules": (lambda size: partial(exact_all, f"crumbs{size}"), 40_000, 1, 1),
    "exact, nodes": (lambda size: partial(exact_all, f"powerlaw{size}"), 500, 3, 2),
    "exact, listed pairs": (lambda size: partial(exact_listed, "enron", size), 5000, 1, 1),
    "sketch, nodes": (lambda size: partial(sketched, f"powerlaw{size}", 0), 500, 2, 2),
    "sketch, nodes and listed pairs": (lambda size: partial(sketched, f"powerlaw{size}", size), 20_000, 1, 1),
    "GIST attention, molecules": (lambda size: partial(attend, f"zinc{size}"), 256, 1, 1),
    "GIST attention, nodes": (lambda size: partial(attend, f"grid{size}"), 400, 2, 1),
    "Ls, molecules": (lambda size: partial(masked, "Ls", f"zinc{size}"), 128, 1, 1),
    "Lv, nodes": (lambda size: partial(masked, "Lv", f"powerlaw{size}"), 120, 2, 2),
    "Gs, nodes": (lambda size: partial(masked, "Gs", f"powerlaw{size}", whole=True), 40, 3, 2),
    "GATv2, nodes": (lambda size: partial(swapped, "gatv2", f"powerlaw{size}"), 20_000, 1, 1),
}

if __name__ == "__main__":
    device, laws = choose_device().type, {}
    for name, (case, size, time_power, memory_power) in LAWS.items():
        points = [{"size": at, **compare(case(at), device, False, 0.3, None)} for at in (size, 10 * size)]
        laws[name] = {"time_power": time_power, "memory_power": memory_power, "points": points}
    Path(sys.argv[1]).write_text(json.dumps({"machine": describe(device, False), "laws": laws}, indent=1) + "\n")
