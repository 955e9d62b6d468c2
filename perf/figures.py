"""Draw the figures of the docs from committed results: `python -m perf.figures`."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
from matplotlib.figure import Figure

import gist_triton as gt
from gist_triton.bag import PATTERNS

ROOT = Path(__file__).parents[1]


def exact_or_sketch() -> Figure:
    results = json.loads((ROOT / "perf" / "results" / "scaling-cpu.json").read_text())
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    panels = {"all": "All pairs", "listed": "20,000 listed pairs", "error": "Sketch error"}
    for axes, (prefix, title) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for key in (key for key in results["points"][0] if key.startswith(prefix)):
            points = [(point["n"], point[key]) for point in results["points"] if key in point]
            (axes.semilogx if prefix == "error" else axes.loglog)(
                *zip(*points, strict=True), marker="o", label=key.removeprefix(prefix)
            )
        axes.set(title=title, xlabel="nodes", ylabel="mean error / mean count" if prefix == "error" else "seconds")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.suptitle("k = 3 on {device}, {threads} threads".format(**results["machine"]))
    return figure


def masks() -> Figure:
    graph = nx.path_graph(4)
    figure = Figure(figsize=(12, 2.8), layout="constrained")
    for axes, pattern in zip(figure.subplots(1, len(PATTERNS)), PATTERNS, strict=True):
        mask = gt.reference.subgraph_mask(np.transpose(graph.edges), 4, pattern)
        axes.pcolormesh(mask, cmap="Blues", vmin=0, vmax=1.4, edgecolors="white", linewidth=0.5)
        axes.hlines(range(0, 17, 4), 0, 16, "black", linewidth=0.8)
        axes.vlines(range(0, 17, 4), 0, 16, "black", linewidth=0.8)
        axes.set_xticks(range(2, 16, 4), [f"s′={root}" for root in graph])
        axes.set_yticks(range(2, 16, 4), [f"s={root}" for root in graph])
        axes.set(title=pattern, aspect="equal", ylim=(16, 0))
    return figure


if __name__ == "__main__":
    for name, draw in {"exact-or-sketch": exact_or_sketch, "masks": masks}.items():
        draw().savefig(ROOT / "docs" / "figures" / f"{name}.png", dpi=90)
