"""Train on graphs that are no molecules, without RDKit or PyG: count the triangles of random graphs."""

import tempfile

import networkx as nx
import numpy as np

from gist_triton import training


def labelled(seed: int) -> training.Graph:
    graph = nx.gnm_random_graph(10, 18, seed=seed)
    return training.Graph(np.transpose(graph.edges), len(graph), y=sum(nx.triangles(graph).values()) / 3)


with tempfile.TemporaryDirectory() as folder:
    settings = training.Settings(options={"dim": 16, "blocks": 2, "heads": 2}, epochs=10, learning_rate=0.01)
    result = training.train([labelled(seed) for seed in range(400)], folder, settings, quiet=True)
    new = labelled(400)
    predicted = training.load(folder).predict([new])[0, 0]
print(f"test MAE {result['test']['mae']:.2f}; a new graph has {new.y:.0f} triangles, and we predict {predicted:.1f}")
