import csv
import gzip
import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("sklearn")
Chem = pytest.importorskip("rdkit.Chem")
from gist_triton.cli import train as command
from gist_triton.cli.main import main
from gist_triton.data.featurise import FEATURISERS, canonical, featurise
from tests.support import DATA, needs_data

PARTS = ["CC(C)", "c1ccc(cc1)", "C(=O)N", "C1CCN(CC1)", "c1ncc(s1)"]
SMILES = ["".join(parts) for parts in itertools.product(PARTS, repeat=3)]
TINY = ["--epochs", "1", "--set", "dim=16", "--set", "blocks=1", "--set", "heads=2"]
CLEAN = "smiles,y,split\nCCO,1.5,train\nCCN,,train\nc1ccccc1,-2.25,val\nCC,1e-3,test\n"


def predict(run, tmp_path, content, name="new.csv"):
    (tmp_path / name).write_text(content)
    main(["predict", str(run), str(tmp_path / name), "-o", str(tmp_path / "out.csv"), "--overwrite"])
    with open(tmp_path / "out.csv", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module", params=["gist", "subgraphormer"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    rows = "".join(f"{smiles},{1000 + len(smiles)},{smiles.count('N') or ''}\n" for smiles in ["C(", *SMILES])
    (folder / "in.csv").write_text("smiles,size,=n\n" + rows)
    main(["train", str(folder / "in.csv"), "--target", "*", "--model", request.param, *TINY, "-o", str(folder)])
    return folder


@pytest.fixture
def handed_over(tmp_path, monkeypatch):
    """What `train` is given for a file: the graphs' sizes and labels, and the split."""

    def stop(graphs, folder, settings, *, split, targets, **_):
        raise StopIteration([graph.num_nodes for graph in graphs], [graph.y.tolist() for graph in graphs], split)

    def read(content, *options, name="a.csv", target="y"):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        with pytest.raises(StopIteration) as stopped:
            main(["train", str(tmp_path / name), "--target", target, "-o", str(tmp_path / "run"), *options])
        return repr(stopped.value.args)

    monkeypatch.setattr(command, "train", stop)
    return read


def test_training_reports_bad_rows_and_splits_by_scaffold(run):
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    assert json.loads((run / "run.json").read_text())["notes"]["skipped"] == [
        {"line": 2, "reason": "invalid SMILES syntax"}
    ]
    with open(run / "split.csv") as file:
        placed = {(MurckoScaffoldSmiles(SMILES[int(row["id"]) - 3]), row["split"]) for row in csv.DictReader(file)}
    assert len(placed) == len(dict(placed))
    assert {part for _, part in placed} == {"train", "validation", "test"}


def test_every_row_is_kept_in_order_and_text_stays_text(run, tmp_path):
    smiles = ["CCO", "C(", "[U]", "[Na+].[Cl-]", "", "C" * 5001, "[H][H]"]
    names = ["007", "=1+1", "NA", "-1.5", "@a", "# 5", "+x"]
    rows = predict(
        run, tmp_path, "#,SMILES,Size\n" + "".join(f"{n},{s},7\n" for n, s in zip(names, smiles, strict=True))
    )
    assert list(rows[0]) == ["#", "SMILES", "Size_input", "size", "'=n", "error"]
    assert [row["SMILES"] for row in rows] == smiles
    assert [row["#"] for row in rows] == ["007", "'=1+1", "NA", "-1.5", "'@a", "# 5", "'+x"]
    assert [at for at, row in enumerate(rows) if row["error"]] == [at for at, row in enumerate(rows) if not row["size"]]
    assert [at for at, row in enumerate(rows) if row["error"]] == [1, 4, 5]
    assert all(900 < float(row["size"]) < 1100 for row in rows if row["size"])


def test_a_prediction_depends_on_neither_spelling_nor_company(run, tmp_path):
    spellings = ["N[C@@H](C)C(=O)Nc1ccccc1", "C1=CC=CC=C1NC([C@H](C)N)=O", "[NH2:3][C@@H]([CH3:1])C(=O)N([H])c1ccccc1"]
    assert len({Chem.MolToSmiles(canonical(spelling)) for spelling in spellings}) == 1
    alone = float(predict(run, tmp_path, f"{spellings[0]} an amide\n", "new.smi")[0]["'=n"])
    rows = predict(run, tmp_path, "\n".join(["smiles", *SMILES[:31], *spellings, "C" * 300]))
    assert_allclose([float(row["'=n"]) for row in rows[31:34]], alone, rtol=2e-5)


def test_predictions_are_not_overwritten_by_accident(run):
    with pytest.raises(SystemExit, match="--overwrite"):
        main(["predict", str(run), str(run / "in.csv"), "-o", str(run / "in.csv")])


@pytest.mark.parametrize("featuriser", FEATURISERS)
def test_any_spelling_gives_the_same_graph(featuriser):
    for smiles in ["C[C@H]1CC[C@@H](O)CC1.[Cl-]", "c1ccc2[nH]ccc2c1/C=C/[NH3+]", "C12C3C4C1C5C2C3C45", *SMILES[40:45]]:
        spellings = Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 8, randomSeed=1)
        assert len({repr(featurise(canonical(spelling), featuriser)) for spelling in spellings}) == 1


def test_the_zinc_featuriser_has_no_ring_or_aromatic_flags():
    graph = featurise(canonical("c1ccccc1C=C"), "zinc")
    assert (len(np.unique(graph.x)), sorted(graph.edge_attr.ravel())) == (1, [1] * 4 + [2] * 4)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.tsv.gz", CLEAN.replace(",", "\t")),
        ("a.tsv", CLEAN.replace(",", "\t").replace(".", ",")),
        ("a.csv", CLEAN.replace(",", ";").replace(".", ",")),
        ("a.csv", CLEAN.replace("smiles,y,split", " SMILES , Y ,Split ").replace("CCO", "  CCO ")),
        ("a.csv", CLEAN.replace("\n", ",\n\n,,,\n")),
        ("a.csv", "# exported\n" + CLEAN.replace(",,", ",NA,")),
        ("a.csv", "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.split())),
        ("a.csv", CLEAN.replace("CCO", '"CCO" ').replace("split", 'split,"a\nnote"')),
        ("a.smi", CLEAN.replace(",,", ",NA,").replace(",", " ")),
    ],
)
def test_files_as_people_save_them(handed_over, name, content):
    clean = "([3, 3, 6, 2], [[1.5], [nan], [-2.25], [0.001]], ['train', 'train', 'val', 'test'])"
    assert handed_over(content, name=name) == clean


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        ("Assay 5\n" + CLEAN, "--skip-lines", ["--skip-lines", "1"]),
        (CLEAN.replace(",,", ",n.d.,"), r"line 3: 'n.d.' in column 'y'.*--missing", ["--missing", "N.D."]),
        (CLEAN.replace("split", "split,old_smiles"), "--smiles-column", ["--smiles-column", "smiles"]),
        (
            CLEAN.replace(",", "\t").replace("1.5", "1,500").replace(".25", ",250"),
            "--decimal-comma",
            ["--decimal-comma"],
        ),
    ],
)
def test_ambiguous_files_name_the_option_that_settles_them(handed_over, content, message, remedy):
    with pytest.raises(SystemExit, match=message):
        handed_over(content)
    assert handed_over(content, *remedy) == handed_over(CLEAN)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace("1.5", "inf"), [], "not a number"),
        (CLEAN.replace("1.5", '"1,500"'), [], "thousands"),
        (CLEAN.replace("1.5", "1,5"), [], "line 2 has 4 columns"),
        (CLEAN.replace("CCN", '"CCN'), [], "line 3.*quote"),
        (CLEAN.replace(",val", ",holdout"), [], "line 4.*--split"),
        (CLEAN.replace(",split", ",y"), [], "2 columns called"),
        (CLEAN.replace(",y", ",z"), [], "no target column 'y'"),
        (CLEAN, ["--split", "scaffold", "--epochs", "0"], "epochs must be"),
        (CLEAN, ["--task", "classification"], "other than 0 and 1"),
        (CLEAN, ["--set", "width=3"], "width"),
        (CLEAN, ["--model", "subgraphormer", "--set", "k=3"], "'k'"),
        ("smiles,y\n" + "CC,1\n" * 30, [], "--split random"),
        ("smiles,y\n", [], "0 graphs"),
        ("", [], "empty"),
    ],
)
def test_bad_tables_and_options(tmp_path, content, options, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(SystemExit, match=message):
        main(["train", str(tmp_path / "a.csv"), "--target", "y", "-o", str(tmp_path / "run"), *options])
    assert not (tmp_path / "run").exists()


@needs_data
@pytest.mark.parametrize(("name", "target", "molecules"), [("BBBP.csv", "p_np", 2039), ("bace.csv.gz", "class", 1513)])
def test_public_files(handed_over, name, target, molecules):
    content = (DATA / "molecules" / name).read_bytes()
    read = handed_over(gzip.decompress(content) if name.endswith(".gz") else content, target=target)
    assert read.count("[0.0]") + read.count("[1.0]") == molecules
