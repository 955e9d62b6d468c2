"""Folders that earlier versions wrote. Add a set for each new format version, and never regenerate one."""

import json

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gist_triton as gt
from gist_triton.cli.main import main
from gist_triton.data import feature_folder
from tests.support import ROOT, by_graph

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("features-*")), ids=lambda folder: folder.name)
def test_feature_folders_mean_what_they_did(folder):
    meta = json.loads((folder / "meta.json").read_text())
    assert meta["columns"] == gt.gist_columns(meta["options"]["k"])
    graphs = nx.read_graph6(FIXTURES / meta["input"])
    assert_array_equal(np.load(folder / "features.npy"), by_graph(gt.reference.gist, graphs, meta["options"]["k"]))
    assert np.diff(np.load(folder / "pair_ptr.npy")).tolist() == [n * n for n in meta["num_nodes"]]


def test_todays_feature_folder_is_its_fixture(tmp_path):
    main(["features", str(FIXTURES / "graphs.g6"), "-k", "2", "-o", str(tmp_path)])
    stored = FIXTURES / f"features-{feature_folder.FORMAT_VERSION}"
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        path.name: path.read_bytes() for path in stored.iterdir()
    }


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("run-*")), ids=lambda folder: folder.name)
def test_run_folders_predict_what_they_did(folder, tmp_path):
    for module in ("rdkit", "safetensors"):
        pytest.importorskip(module)
    main(["predict", str(folder), str(FIXTURES / "molecules.smi"), "-o", str(tmp_path / "now.csv")])
    now, then = (
        np.loadtxt(path, delimiter=",", skiprows=1, usecols=1)
        for path in (tmp_path / "now.csv", folder / "expected.csv")
    )
    assert_allclose(now, then, rtol=1e-4, atol=1e-5)
