import gzip
import json

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gist_triton as gt
from gist_triton.cli import features as command
from gist_triton.cli.main import main
from tests.support import DATA, by_graph, needs_data, pack

PATH = by_graph(gt.reference.gist, [nx.path_graph(4)])
MOLECULES = [nx.path_graph(3), nx.cycle_graph(6), nx.empty_graph(2)]


@pytest.fixture
def features(tmp_path):
    """Run the command on a file with this name and content, and return features, pair_ptr and meta."""

    def run(name, content, *options, pairs=None):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        if pairs is not None:
            (tmp_path / "pairs.txt").write_text(pairs)
            options += ("--pairs", str(tmp_path / "pairs.txt"))
        out = tmp_path / "out"
        main(["features", str(tmp_path / name), "-o", str(out), *options])
        return np.load(out / "features.npy"), np.load(out / "pair_ptr.npy"), json.loads((out / "meta.json").read_text())

    return run


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "10 2\n1 2\n10 30\n"),
        ("a.txt.gz", "# a comment\r\n\r\n1\t2\r\n2\t10\r\n10\t30\r\n30\t10\r\n"),
        ("a.csv", "\ufeffWeight, Source ,TARGET\n5,1,2\n,,\n6,2,10\n7,10,30"),
        ("a.txt", "1\t2\n# 5 6\n2 10\n10\t30\n"),
        ("a.csv", "1;2;0,5\n2;10;1,5\n10;30;2\n"),
        ("a.edges", "  1   2 0,5\n2\t10 1,5\n10 30 2\n"),
        ("a.edgelist", "1 2 {'a': 1, 'b': 2}\n2 10 {}\n10 30 {'a': 1}\n"),
    ],
)
def test_edge_lists(features, name, content):
    rows, pair_ptr, meta = features(name, content)
    assert_array_equal(rows, PATH)
    assert pair_ptr.tolist() == [0, 16]
    assert (meta["format_version"], meta["columns"]) == (1, gt.gist_columns(3))
    assert meta["node_ids"] == ["1", "2", "10", "30"]


def test_node_names_stay_text_and_name_the_pairs(features):
    rows, pair_ptr, meta = features("a.csv", '007,7\n7,NA\nNA,"C#, New York"\n', pairs="NA 007\n7 7\n")
    assert meta["node_ids"] == ["007", "7", "NA", "C#, New York"]
    assert_array_equal(rows, PATH[[8, 5]])
    assert pair_ptr.tolist() == [0, 2]


def test_matrix_market_counts_from_one(features):
    content = "%%MatrixMarket matrix coordinate pattern symmetric\n% note\n4 4 3\n2 1\n3 2\n4 3\n"
    assert_array_equal(features("a.mtx.gz", content)[0], PATH)
    assert_array_equal(features("a.txt", content, "--overwrite", pairs="1 4")[0], PATH[[3]])


@pytest.mark.parametrize("write", [nx.to_graph6_bytes, nx.to_sparse6_bytes])
def test_graph6_streams_in_blocks(features, monkeypatch, write):
    monkeypatch.setattr(command, "_BATCH_NODES", 5)
    monkeypatch.setattr(command, "_BLOCK_BYTES", 500)
    content = b"\n".join(map(write, MOLECULES))
    rows, pair_ptr, meta = features("a.g6", content, "-k", "2", "--dtype", "int16")
    assert_array_equal(rows, by_graph(gt.reference.gist, MOLECULES, 2))
    assert (rows.dtype, pair_ptr.tolist(), meta["lines"]) == (np.int16, [0, 9, 45, 49], [1, 3, 5])
    assert_array_equal(features("a.g6", content, "-k", "2", "--overwrite", pairs="1 0 2\n0 1 1")[0], rows[[11, 4]])
    sketched = features("a.g6", content, "--method", "sketch", "--seed", "5", "--overwrite")[0]
    np.testing.assert_allclose(sketched, gt.gist(pack(MOLECULES), method="sketch", seed=5), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,smiles\n1,CCO\n2,C(\n\n3,c1ccccc1\n4,[Na+].[Cl-]\n"),
        ("a.tsv.gz", "\ufeff SMILES \ty\r\n CCO \t0,5\r\n\t1\r\nc1ccccc1\t\r\n[Na+].[Cl-]\t2\r\n"),
        ("a.csv", "smiles\nCCO\nCC O\nc1ccccc1\n[Na+].[Cl-]\n"),
        ("a.smi", "CCO ethyl alcohol\nC(C)(C)(C)(C)C bad\nc1ccccc1\tbenzene\n[Na+].[Cl-]\n"),
    ],
)
def test_smiles_tables_report_the_rows_they_skip(features, name, content):
    pytest.importorskip("rdkit")
    rows, _, meta = features(name, content)
    assert_array_equal(rows, by_graph(gt.reference.gist, MOLECULES))
    assert meta["rows"] == [0, 2, 3]
    assert [(skipped["row"], bool(skipped["reason"])) for skipped in meta["skipped"]] == [(1, True)]


@pytest.mark.parametrize(
    ("name", "content", "message", "remedy"),
    [
        ("a.csv", "left,right\n0,1\n1,2\n2,3\n", "--header", ["--header"]),
        ("a.csv", "left,right,score\na,b,1\nb,c,2\nc,d,3\n", "--header", ["--header"]),
        ("a.txt", "My small graph\n0 1\n1 2\n2 3\n", "--skip-lines", ["--skip-lines", "1"]),
        ("a.csv", "Results\nsmiles,y\nCCCC,1\n", "--skip-lines", ["--skip-lines", "1"]),
        ("a.csv", "smiles_a,smiles_b\nC,CCCC\n", "--smiles-column", ["--smiles-column", "SMILES_B"]),
    ],
)
def test_ambiguous_files_name_the_option_that_settles_them(features, name, content, message, remedy):
    if "smiles" in content:
        pytest.importorskip("rdkit")
    with pytest.raises(SystemExit, match=message):
        features(name, content)
    assert_array_equal(features(name, content, *remedy)[0], PATH)


@pytest.mark.parametrize(
    ("name", "content", "pairs", "message"),
    [
        ("a.txt", "", None, "no edges"),
        ("a.txt", "a b\n#tag b\n", None, "comment or a row"),
        ("a.csv", "source,target\n-,-\n1,2\n", None, "looks like a header"),
        ("a.txt", "0 1\n2\n", None, "line 2"),
        ("a.txt", b"caf\xe9 1\n", None, "UTF-8"),
        ("a.txt", "0 1\n", "0 5\n", "no node '5'"),
        ("a.g6", "A_\nnot graph6\n", None, "line 2"),
        ("a.s6", ":~~~~~~~~\n", None, "number of nodes"),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 1\n", None, "square"),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n9000000000 9000000000 1\n1 2\n", None, "nodes"),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n900000000 900000000 1\n1 2\n", None, "--pairs"),
    ],
)
def test_bad_files(features, name, content, pairs, message):
    with pytest.raises(SystemExit, match=message):
        features(name, content, pairs=pairs)


def test_earlier_results_survive(features, tmp_path):
    features("a.txt", "0 1\n1 2\n2 3\n")
    with pytest.raises(SystemExit, match="--overwrite"):
        features("a.txt", "0 1\n")
    with pytest.raises(SystemExit, match="cannot hold"):
        features("a.txt", "".join(f"0 {leaf}\n" for leaf in range(200)), "--dtype", "int8", "--overwrite")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["features.npy", "meta.json", "pair_ptr.npy"]
    assert_array_equal(np.load(tmp_path / "out" / "features.npy"), PATH)


@needs_data
@pytest.mark.parametrize(
    ("name", "graphs", "nodes"),
    [("graphs/chesapeake.mtx", 1, 39), ("graphs/CA-GrQc.txt", 1, 5242), ("expressivity/csl.g6", 150, 6150)],
)
def test_public_files(features, name, graphs, nodes):
    pairs = "3466 937" if "GrQc" in name else None
    meta = features(name.split("/")[1], (DATA / name).read_bytes(), pairs=pairs)[2]
    assert (len(meta["num_nodes"]), sum(meta["num_nodes"])) == (graphs, nodes)


def test_demo(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    main(["demo", "-o", str(tmp_path / "demo.png")])
    assert "match the NumPy reference" in capsys.readouterr().out
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
