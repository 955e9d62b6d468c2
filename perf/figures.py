"""Draw the figures of the docs from committed results: `python -m perf.figures`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.figure import Figure

import gist_triton as gt
from gist_triton.bag import PATTERNS
from gist_triton.bench.report import speed_up
from perf import measured

ROOT = Path(__file__).parents[1]


def exact_or_sketch() -> Figure:
    results = measured.load("scaling-cpu")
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


def _strips(axes: Any, title: str, label: str, value: Callable[[dict[str, Any]], float | None]) -> None:
    """A row of dots for each op, with one dot for each case that has this value."""
    for shift, name, colour, legend in (
        (-0.15, "cpu", "tab:blue", "usual"),
        (0.15, "sweep-cpu", "tab:orange", "sweep"),
    ):
        dots = [
            (found, row + shift)
            for row, pattern in enumerate(measured.FAMILIES.values())
            for case in measured.cases(name, pattern).values()
            if (found := value(case))
        ]
        axes.scatter(*zip(*dots, strict=True), color=colour, alpha=0.6, s=22, label=legend)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(measured.FAMILIES)), measured.FAMILIES)
    axes.set(title=title, xlabel=label, xscale="log", ylim=(len(measured.FAMILIES) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter("")
    axes.grid(alpha=0.3)


def _memory_saving(case: dict[str, Any]) -> float | None:
    """Peaks under a megabyte are too small to measure."""
    peaks = [theirs["peak_mb"] for theirs in case["baselines"].values() if "peak_mb" in theirs]
    return min(peaks) / case["peak_mb"] if peaks and case["peak_mb"] > 1 else None


def overview() -> Figure:
    machine, figure = measured.load("cpu")["machine"], Figure(figsize=(13, 4), layout="constrained")
    speed, memory, floor = figure.subplots(1, 3, sharey=True)
    _strips(speed, "Speed-up", "fastest baseline's time / ours", speed_up)
    _strips(memory, "Memory saved", "leanest baseline's peak / ours", _memory_saving)
    _strips(
        floor,
        "Distance from the bandwidth floor",
        "our time / time to copy the least bytes",
        lambda case: case.get("bandwidth_share") and 1 / case["bandwidth_share"],
    )
    figure.legend(*speed.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.suptitle("{device}, {threads} threads; there are no GPU timings".format(**machine))
    return figure


def growth() -> Figure:
    results, figure = measured.load("growth-cpu"), Figure(figsize=(12, 4), layout="constrained")
    for axes, (key, label) in zip(figure.subplots(1, 2), {"ms": "ms", "peak_mb": "peak MB"}.items(), strict=True):
        for at, (name, law) in enumerate(results["laws"].items()):
            sizes, values = ([point[column] for point in law["points"]] for column in ("size", key))
            axes.loglog(sizes, values, "o-" if at < 10 else "s--", label=name)
        axes.set(xlabel="size", ylabel=label)
        axes.grid(alpha=0.3)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.suptitle("Tenfold growth on {device}, {threads} threads".format(**results["machine"]))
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
    for draw in (exact_or_sketch, overview, growth, masks):
        draw().savefig(ROOT / "docs" / "figures" / f"{draw.__name__.replace('_', '-')}.png", dpi=90)
