"""Limits under a memory cap, kills, full disks and unwritable caches. Each needs a process of its own."""

import os
import subprocess
import sys
import time

import pytest
import torch

from gist_triton import limits
from gist_triton.cli.main import main
from tests.support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
COMMAND = [sys.executable, "-m", "gist_triton"]

UNDER_A_CAP = """
import resource, pathlib, psutil, torch, gist_triton as gt
from gist_triton.cli.main import main

def features(name, content, *options):
    pathlib.Path(name).write_text(content)
    main(["features", name, "-o", "out", "--device", "cpu", *options])

def huge_file():
    with open("huge.txt", "w") as file:
        file.truncate(17 * 10**9)
    main(["features", "huge.txt", "-o", "out"])

def lone(nodes):
    return gt.Graphs([[0], [1]], nodes)

bag, header = gt.Bag(lone(1025)), "%%MatrixMarket matrix coordinate pattern general\\n"
q = torch.zeros(1, 1, 1).expand(bag.num_rows, -1, -1)
pathlib.Path("pairs.txt").write_text("1 2")
features("gaps.txt", "0 9000000000", "-o", "gaps")  # two nodes, whatever their names
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 30),) * 2)
for message, call in [
    ("number of nodes", lambda: gt.Graphs([[0], [3 * 10**9]])),
    ("renumber", lambda: gt.Graphs([[0], [10**8]])),
    ("pairs=", lambda: gt.gist(lone(6000))),
    ("fewer or smaller", lambda: gt.gist_table(lone(8000))),
    ("Lower k", lambda: gt.Sketches(lone(10**6))),
    ("Bag.sample", lambda: gt.Bag(lone(20_000))),
    ("another mask", lambda: gt.subgraph_attention(q, q, q, bag, "G")),
    ("max_rows", lambda: gt.models.Subgraphormer(1)(None, lone(600))),
    ("k must be", lambda: gt.gist(lone(2), 9)),
    ("num_hashes must be", lambda: gt.Sketches(lone(2), num_hashes=10**9)),
    ("number of nodes", lambda: features("a.mtx", header + "3000000000 3000000000 1\\n1 2")),
    ("number of entries", lambda: features("a.mtx", header + "3 3 1000000000\\n1 2")),
    ("GB free", lambda: features("a.mtx", header + "2000000000 2000000000 1\\n1 2", "--pairs", "pairs.txt")),
    ("size in bytes", huge_file),
]:
    try:
        call()
    except (ValueError, MemoryError, SystemExit) as error:
        assert message in str(error), (message, error)
    else:
        raise AssertionError(message)
"""


def python(code, folder, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_jobs_past_a_limit_are_refused_before_they_allocate(tmp_path):
    python(UNDER_A_CAP, tmp_path, OMP_NUM_THREADS="1")


def test_a_containers_memory_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "memory").mkdir()
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        (tmp_path / name).write_text(f"{400 << 20}\n")
    monkeypatch.setattr(limits, "_CGROUPS", str(tmp_path))
    with pytest.raises(MemoryError):
        limits.require_memory(401 << 20, torch.device("cpu"), "This", "")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def kill_once(pattern, folder, arguments):
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not list(folder.glob(pattern)):
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()


def with_a_full_disk(arguments, folder, room):
    """Writes past `room` bytes fail, as they do on a full disk."""
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    code = f"from gist_triton.cli.main import main; {limit}\ntry: main({arguments!r})\nexcept SystemExit as e: print(e)"
    assert "File too large" in python(code, folder)


def test_features_survive_a_kill_and_a_full_disk(tmp_path):
    for name, nodes in (("small", 5), ("large", 3000)):
        (tmp_path / name).write_text("".join(f"{u} {u + 1}\n" for u in range(nodes)))
    out = tmp_path / "out"
    main(["features", str(tmp_path / "small"), "-o", str(out)])
    before, again = contents(out), ["features", str(tmp_path / "large"), "-o", str(out), "--overwrite"]
    with_a_full_disk(again, tmp_path, 10**6)
    assert sorted(path.name for path in out.iterdir()) == sorted(before)
    kill_once("partial-*/features.npy", out, again)
    assert contents(out) == before
    assert not list(out.glob("partial-*/meta.json"))


def test_a_run_survives_a_kill_and_a_full_disk_and_then_resumes(tmp_path, capsys):
    for module in ("rdkit", "sklearn"):
        pytest.importorskip(module)
    out, tiny = tmp_path / "run", ["--set", "dim=16", "--set", "blocks=1", "--set", "heads=2"]
    train = ["train", str(ROOT / "examples" / "molecules.csv"), "--target", "logp", *tiny, "-o", str(out)]
    main([*train, "--epochs", "1"])
    before, again = contents(out), [*train, "--epochs", "25", "--overwrite"]
    kill_once("unfinished/checkpoint.safetensors", out, again)
    checkpoint = (out / "unfinished" / "checkpoint.safetensors").read_bytes()
    with_a_full_disk(again, tmp_path, 5000)
    assert contents(out) == before
    assert (out / "unfinished" / "checkpoint.safetensors").read_bytes() == checkpoint
    main(again)
    assert "resuming after epoch" in capsys.readouterr().out
    assert len((out / "metrics.csv").read_text().splitlines()) == 1 + 25


@pytest.mark.parametrize("fault", ["read-only", "full"])
def test_numba_works_without_its_cache(tmp_path, fault):
    (tmp_path / "file").touch()  # no folder can be made below a file, even by root
    cache = tmp_path / ("file" if fault == "read-only" else "folder") / "cache"
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n" * (fault == "full")
    code = f"import gist_triton as gt\n{full}print(gt.Graphs([[0], [1]]).num_pairs)"
    found = python(code, tmp_path, NUMBA_CACHE_DIR=str(cache), NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator")
    assert found == "4\n"


def test_triton_compiles_without_its_cache(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "file").touch()
    code = (
        "import sys; from perf.compile_gate import main; sys.argv[1:] = ['sm_90', '--only', 'exact-small-k1']; main()"
    )
    assert '"kernel"' in python(code, ROOT, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path / "file" / "cache"))
