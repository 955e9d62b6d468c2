"""Which graphs each untrained model tells apart: `GIST_DATA=FOLDER python -m perf.expressivity RESULTS.json`."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import gist_triton as gt
from gist_triton.bench.workloads import data_folder
from gist_triton.data.read import read_graphs

SETS = ["graph8c", "csl", "brec_basic", "brec_regular", "brec_extension", "sr16622", "sr251256"]
OUTPUTS, CSL_CLASS_SIZE, BATCH_NODES = 16, 15, 2000
# As a share of the outputs' size. Renumbering a graph moves them by about 1e-15.
TOLERANCE = 1e-11
MODELS: dict[str, Callable[[], nn.Module]] = {
    "gist-k3": lambda: gt.models.GISTTransformer(OUTPUTS),
    "gist-k6": lambda: gt.models.GISTTransformer(OUTPUTS, k=6),
    "subgraphormer": lambda: gt.models.Subgraphormer(OUTPUTS, dim=32, residual=True),
}


def distances(name: str, outputs: Tensor) -> Tensor:
    """Between the graphs of each pair that is not isomorphic."""
    if name.startswith("brec"):
        return (outputs[::2] - outputs[1::2]).norm(dim=1)
    return torch.pdist(outputs[::CSL_CLASS_SIZE] if name == "csl" else outputs)


@torch.no_grad()
def confusions(folder: Path, name: str) -> dict[str, object]:
    source, counts = read_graphs(folder / f"{name}.g6"), {}
    for label, build in MODELS.items():
        torch.manual_seed(0)
        model = build().double().eval()
        outputs = torch.cat([model(None, graphs) for graphs in source.batches(BATCH_NODES)])
        outputs /= outputs.norm(dim=1).mean()
        if name == "csl":  # each class is one graph, renumbered
            assert outputs.unflatten(0, (-1, CSL_CLASS_SIZE)).diff(dim=1).norm(dim=2).max() < TOLERANCE / 100
        gaps = distances(name, outputs)
        counts[label] = int((gaps < TOLERANCE).sum())
    return {"pairs": f"{len(gaps):,}", "not_told_apart": counts}


if __name__ == "__main__":
    if (data := data_folder()) is None:
        sys.exit("set GIST_DATA to the folder that holds expressivity/")
    results = {name: confusions(data / "expressivity", name) for name in SETS}
    Path(sys.argv[1]).write_text(json.dumps(results, indent=1) + "\n")
