import json
import math
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")
from gist_triton.training import PRESETS, Graph, Settings, grouped_split, load, train
from gist_triton.training.dataset import GraphSet
from gist_triton.training.metrics import evaluate
from gist_triton.training.optimiser import rate_factor
from gist_triton.training.trainer import Trainer
from tests.support import ROOT, edges, sparse

TINY = {"dim": 16, "blocks": 2, "heads": 2}


def triangle_counts(count=60):
    graphs = [sparse(6 + seed % 5, seed, degree=3.5) for seed in range(count)]
    return [Graph(edges(graph), len(graph), y=sum(nx.triangles(graph).values()) / 3) for graph in graphs]


def run(graphs, folder, model="gist", options=None, arguments=None, **settings):
    settings = Settings(model, {**TINY, **(options or {})}, **{"epochs": 2, "batch_size": 16, **settings})
    return train(graphs, folder, settings, device="cpu", quiet=True, **(arguments or {}))


def interrupt_in_epoch(monkeypatch, number):
    epoch = Trainer.epoch

    def interrupted(self, history, advance):
        if len(history) + 1 == number:
            raise KeyboardInterrupt
        return epoch(self, history, advance)

    monkeypatch.setattr(Trainer, "epoch", interrupted)


@pytest.mark.parametrize("model", ["gist", "subgraphormer"])
def test_learns_and_reports_the_best_epochs_test_score(tmp_path, model):
    graphs, split = triangle_counts(200), ["train"] * 160 + ["val"] * 20 + ["TEST"] * 20
    result = run(graphs, tmp_path, model, arguments={"split": split}, epochs=12, learning_rate=1e-2, frozen_share=0.2)
    y = np.array([graph.y for graph in graphs])
    errors = np.abs(load(tmp_path, "cpu").predict(graphs)[:, 0] - y)
    history = np.genfromtxt(tmp_path / "metrics.csv", delimiter=",", names=True)
    assert result["best_epoch"] == history["validation_mae"].argmin() + 1
    assert_allclose(errors[160:180].mean(), history["validation_mae"].min(), rtol=1e-4)
    assert_allclose(errors[180:].mean(), result["test"]["mae"], rtol=1e-4)
    assert result["test"]["mae"] < 0.4 * np.abs(y[180:] - np.median(y)).mean()
    assert (tmp_path / "learning-curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_resumed_run_repeats_an_unbroken_one(tmp_path, monkeypatch):
    graphs, settings = triangle_counts(), {"options": {"dropout": 0.2}, "epochs": 4}
    run(graphs, tmp_path / "whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_in_epoch(patch, 3)
        run(graphs, tmp_path / "broken", **settings)
    with pytest.raises(FileNotFoundError, match="unfinished"):
        load(tmp_path / "broken")
    with pytest.raises(FileExistsError, match="differs in: data"):
        run(graphs[::-1], tmp_path / "broken", **settings)
    interrupt_in_epoch(monkeypatch, 2)  # which must not run again
    run(graphs, tmp_path / "broken", **settings)
    weights = [(tmp_path / name / "weights.safetensors").read_bytes() for name in ("whole", "broken")]
    assert weights[0] == weights[1]
    assert not (tmp_path / "broken" / "unfinished").exists()


def test_a_finished_run_lasts_until_its_replacement_is_whole(tmp_path, monkeypatch):
    graphs = triangle_counts()
    run(graphs, tmp_path)
    before = load(tmp_path).predict(graphs)
    with pytest.raises(FileExistsError, match="--overwrite"):
        run(graphs, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_in_epoch(patch, 2)
        run(graphs, tmp_path, arguments={"overwrite": True}, seed=1)
    assert_array_equal(load(tmp_path).predict(graphs), before)
    run(graphs, tmp_path, arguments={"overwrite": True}, seed=2)
    assert load(tmp_path).settings.seed == 2


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("run.json", lambda data: data[:100], "cut short"),
        ("run.json", lambda data: b"[]", "damaged"),
        ("run.json", lambda data: data.replace(b'"format_version": 1', b'"format_version": 2'), "upgrade"),
        ("weights.safetensors", lambda data: data[:-4], "cut short"),
    ],
)
def test_damaged_run_folders(tmp_path, name, change, message):
    run(triangle_counts(), tmp_path, epochs=1)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("model", ["gist", "subgraphormer"])
def test_pyg_graphs_with_continuous_features_gaps_and_mixed_precision(tmp_path, model):
    data = pytest.importorskip("torch_geometric.data")
    graphs = []
    for at, graph in enumerate(triangle_counts()):
        x, edge_index = 1e4 * torch.randn(graph.num_nodes, 2), torch.from_numpy(graph.edge_index)
        y = torch.tensor([[at % 2, math.nan if at % 3 else at % 2, 0.0]])
        graphs.append(data.Data(x, edge_index, torch.rand(edge_index.shape[1]), y))
    arguments = {"targets": ["odd", "gaps", "never"], "split": ["train"] * 36 + ["val"] * 12 + ["test"] * 12}
    result = run(graphs, tmp_path, model, arguments=arguments, precision="mixed", metric="average_precision")
    assert result["test"]["left_out"] == ["never"]
    chances = load(tmp_path).predict(graphs)
    assert ((chances > 0) & (chances < 1)).all()
    assert chances[:, 2].mean() < 0.1


def test_metrics_mask_gaps_and_leave_out_one_class_targets():
    labels = np.array([[0, 1, 1], [1, np.nan, 1], [0, 0, np.nan], [1, np.nan, 1]])
    scores = np.array([[0.1, 0.2, 0], [0.4, 9, 0], [0.5, 0.1, 0], [0.8, -9, 0]])
    result = evaluate(scores, labels, "abc", ["roc_auc"])
    assert (result["roc_auc"], result["left_out"]) == ((0.75 + 1) / 2, ["c"])


def test_batches_are_limited_by_pairs_and_never_hold_a_lone_node():
    sizes = [3, 3, 3, 3, 1, 50, 7, 7, 4, 4, 1]
    data = GraphSet.pack([Graph(None, n) for n in sizes])
    batches = data.batches(np.arange(len(sizes)), most_graphs=3, most_pairs=64, least_nodes=2)
    assert [[sizes[at] for at in batch] for batch in batches] == [[3, 3, 3], [3, 1], [50], [7], [7], [4, 4, 1]]
    assert list(map(len, data.batches(np.array([0, 1, 2, 4]), 3, 64, 2))) == [4]


def test_a_graph_beyond_the_pair_limit_has_its_roots_sampled(tmp_path, monkeypatch):
    from gist_triton.bag import Bag

    rows, build = [], Bag.__init__
    monkeypatch.setattr(Bag, "__init__", lambda self, *given: build(self, *given) or rows.append(self.num_rows))
    large = Graph(edges(nx.path_graph(200)), 200, y=0)
    run([large, *triangle_counts(), large], tmp_path, "subgraphormer", batch_pairs=1000)
    assert max(rows) <= 1000


def test_grouped_splits_are_seeded_and_keep_groups_whole():
    groups = [0] * 300 + [at // 3 + 1 for at in range(700)]
    parts = grouped_split(groups, seed=1)
    assert parts == grouped_split(groups, seed=1) != grouped_split(groups, seed=2)
    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))
    assert parts[0] == "train"
    assert all(98 <= parts.count(part) <= 100 for part in ("validation", "test"))


def test_the_plateau_schedule_is_torchs():
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=20, threshold=0)
    losses = np.random.default_rng(0).random(120).tolist()
    for done, loss in enumerate(losses, 1):
        schedule.step(loss)
        assert rate_factor("plateau", 0, losses[:done]) == optimiser.param_groups[0]["lr"]


@pytest.mark.parametrize("settings", [settings for preset in PRESETS.values() for settings in preset.values()])
def test_presets_keep_to_zincs_parameter_budget(settings):
    from gist_triton.training.settings import MODELS

    model = MODELS[settings.model](1, node_categories=29, edge_categories=4, **settings.options)
    assert sum(parameter.numel() for parameter in model.parameters()) < 500_000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": None}, "needs a y"),
        ({"y": math.inf}, "infinite label"),
        ({"edge_index": [[0], [99]]}, "graph 5: edge_index is out of range"),
        ({"x": [1]}, "x must have shape"),
    ],
)
def test_bad_graphs(tmp_path, change, message):
    graphs = triangle_counts()
    graphs[5] = graphs[5]._replace(**change)
    with pytest.raises(ValueError, match=message):
        run(graphs, tmp_path)
    assert not list(tmp_path.iterdir())


SCRIPT = """
import os, sys, torch
sys.modules["rdkit"] = None
from gist_triton.training.trainer import Trainer
from tests.training.test_training import run, triangle_counts

step, seen = Trainer.step, []
Trainer.step = lambda self, chosen, factor: seen.extend(chosen.tolist()) or step(self, chosen, factor)
score = Trainer.score
def keep(self, *arguments):
    torch.save((seen, self.predictor.model.state_dict()), f"{sys.argv[1]}/{os.environ['RANK']}.pt")
    return score(self, *arguments)
Trainer.score = keep
run(triangle_counts(), sys.argv[1] + "/run", epochs=1, batch_size=10)
"""


def test_two_processes_share_the_work_without_rdkit(tmp_path):
    (tmp_path / "script.py").write_text(f"import sys; sys.path.append({str(ROOT)!r})" + SCRIPT)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    done = subprocess.run([*launch, "--nproc-per-node=2", tmp_path / "script.py", tmp_path], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    (first, weights), (second, other_weights) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    assert len({*first, *second}) == 48 > max(len(first), len(second))
    saved, graphs = json.loads((tmp_path / "run" / "run.json").read_text()), triangle_counts()
    test = [graphs[at] for at, part in enumerate(grouped_split(range(60))) if part == "test"]
    errors = load(tmp_path / "run").predict(test)[:, 0] - [graph.y for graph in test]
    assert saved["processes"] == 2
    assert_allclose(np.abs(errors).mean(), saved["result"]["test"]["mae"], rtol=1e-4)


def test_batches_stay_within_max_rows():
    assert Settings("subgraphormer", {"max_rows": 500}).completed(100, False).batch_pairs == 500
