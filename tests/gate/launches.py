"""Calls of the public ops that between them launch every kernel, at its usual and extreme shapes."""

from functools import partial

import networkx as nx
import torch

import gist_triton as gt
from tests.support import pack

SMALL, LARGE = pack([nx.path_graph(5), nx.star_graph(40)]), pack(nx.path_graph(1030))
# Triton makes a constant of an integer argument that equals 1.
ONE = pack(nx.empty_graph(1))
PAIR = [[0], [0]]

LAUNCHES = {}
for label, op, k, dtype in [
    ("k3", gt.gist, 3, torch.float32),
    ("k8", gt.gist, 8, torch.int32),
    ("k1-balls", gt.intersections, 1, torch.float64),
]:
    graphs = ONE if k == 1 else SMALL
    LAUNCHES[f"exact-small-{label}"] = partial(op, graphs, k, dtype=dtype)
    LAUNCHES[f"exact-large-{label}"] = partial(op, LARGE, k, dtype=dtype)
    LAUNCHES[f"exact-listed-{label}"] = partial(op, graphs, k, pairs=PAIR, dtype=dtype)
    sizes = {3: {}, 8: {"num_hashes": 4096, "precision": 16}, 1: {"num_hashes": 1, "precision": 4}}[k]
    LAUNCHES[f"sketch-all-{label}"] = partial(op, graphs, k, method="sketch", **sizes)
    LAUNCHES[f"sketch-listed-{label}"] = partial(op, graphs, k, pairs=PAIR, method="sketch", **sizes)
