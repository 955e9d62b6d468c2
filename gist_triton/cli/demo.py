"""Compute, check, time and draw the features of some well-known graphs."""

import argparse
import timeit
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np

import gist_triton as gt
from gist_triton.cli import options
from gist_triton.devices import choose_device
from gist_triton.extras import require
from gist_triton.ops.features import Method

_K = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, default=Path("gist-demo.png"), metavar="PICTURE")
    options.add_device(parser)


def _features(graphs: gt.Graphs, method: Method) -> np.ndarray:
    return gt.gist(graphs, _K, method=method).cpu().numpy()


def _milliseconds(graphs: gt.Graphs, method: Method) -> float:
    return 1e3 * min(timeit.repeat(partial(_features, graphs, method), number=1, repeat=20))


def _draw(graph: nx.Graph, u: int, v: int, path: Path) -> None:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(12, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[1, 1.4])
    colours = ["tab:red" if node in (u, v) else "lightgrey" for node in graph]
    nx.draw(graph, nx.spring_layout(graph, seed=1), left, node_color=colours, edge_color="grey", with_labels=True)
    left.set_title("Zachary's karate club")
    graphs, places = gt.Graphs.from_networkx(graph), np.arange(_K * (_K + 2))
    methods: list[Method] = ["exact", "sketch"]
    for shift, method in zip((-0.2, 0.2), methods, strict=True):
        right.bar(places + shift, _features(graphs, method)[u * len(graph) + v], 0.4, label=method)
    right.set_xticks(places, gt.gist_columns(_K), rotation=45)
    right.set(title=f"GIST features of the pair ({u}, {v})", ylabel="nodes")
    right.legend()
    figure.savefig(path, dpi=110)


def run(arguments: argparse.Namespace) -> None:
    device = choose_device(arguments.device)
    print(f"GIST features with k = {_K} on {device}. The first run compiles the kernels.\n")
    print(f"{'graph':22}{'nodes':>6}{'exact ms':>10}{'sketch ms':>11}{'mean sketch error':>19}")
    for name, graph in {
        "Florentine families": nx.florentine_families_graph(),
        "Southern women": nx.davis_southern_women_graph(),
        "Karate club": nx.karate_club_graph(),
        "Les Miserables": nx.les_miserables_graph(),
    }.items():
        graphs, n = gt.Graphs.from_networkx(graph).to(device), len(graph)
        edges = nx.to_numpy_array(graph).nonzero()
        exact, sketched = _features(graphs, "exact"), _features(graphs, "sketch")
        np.testing.assert_array_equal(exact, gt.reference.gist(edges, n, _K))
        minima, registers = gt.reference.sketches(edges, n, _K)
        expected = gt.reference.sketch_gist(minima, registers, np.indices((n, n)).reshape(2, -1))
        np.testing.assert_allclose(sketched, expected, atol=1e-3)
        print(
            f"{name:22}{n:6}{_milliseconds(graphs, 'exact'):10.3f}{_milliseconds(graphs, 'sketch'):11.3f}"
            f"{np.abs(sketched - exact).mean():13.2f} nodes"
        )
    print("\nExact counts and sketches both match the NumPy reference.")
    try:
        _draw(nx.karate_club_graph(), 0, 33, arguments.output)
    except ImportError as error:
        print(f"No picture: {error}.")
    else:
        print(f"Saved one pair's features to {arguments.output}.")
