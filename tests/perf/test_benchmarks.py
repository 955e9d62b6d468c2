import json
import os
import re
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch

import gist_triton as gt
from tests.support import ROOT

pytest.importorskip("torch_geometric")
from gist_triton.bench import measure, workloads
from gist_triton.bench.baselines.attention import flex
from gist_triton.bench.cases import CASES, SWEEP
from gist_triton.bench.compare import compare
from gist_triton.bench.contest import Contest, Mode
from gist_triton.cli.main import main
from perf.check import Worker

SMALL = Mode(torch.device("cpu"), small=True)
# The sweep's other head shapes and hops only add compilation.
CONTESTS = {
    name: case
    for name, case in [
        *CASES.items(),
        *((n, c) for n, c in SWEEP.items() if not re.search(r"-(\d+x\d+|k\d|bfloat16)$", n)),
    ]
    if not name.startswith(("other", "gist-table"))
}


@pytest.mark.parametrize("name", CONTESTS)
def test_baselines_give_our_result(name, monkeypatch):
    """Compiled baselines run eagerly here; the GPU check's own test compiles one."""
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    contest = CONTESTS[name](SMALL)
    ours = contest.ours()
    assert len(ours)
    for label, build in contest.baselines.items():
        torch.testing.assert_close(
            build()(), ours, rtol=1e-4, atol=1e-4, msg=lambda text, label=label: f"{label}: {text}"
        )


def test_bench_runs_on_a_users_graph(tmp_path, capsys):
    (tmp_path / "ring.txt").write_text("".join(f"{u} {(u + 1) % 30}\n" for u in range(30)))
    main(["bench", str(tmp_path / "ring.txt"), "--only", "^(exact|Ls)$"])
    assert re.search(r"\| exact \|.*SciPy [\d.]+×.*\n\| Ls \|.*eager PyG [\d.]+×", capsys.readouterr().out)
    with pytest.raises(SystemExit, match="matches none of"):
        main(["bench", "--only", "nothing"])


def test_the_gpu_check_runs_on_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k test_blocks_join_up")  # the rest of its tests are in this run already
    command = [sys.executable, "-m", "perf.check", "--device", "cpu", "--small", "-o", str(tmp_path / "results.json")]
    done = subprocess.run([*command, "--only", "^(exact|sketch)-zinc"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["tests"]["small cases 1"]["status"] == "passed"
    assert results["machine"]["copy_gb_per_s"] > 0
    assert results["cases"]["sketch-zinc128"]["baselines"]["compiled torch"]["ms"] > 0
    assert "| exact-zinc128 |" in done.stdout


def test_a_machine_that_slows_down_leaves_the_ratios_alone(monkeypatch):
    clock, slow_calls = [0.0], []
    monkeypatch.setattr(measure, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(measure, "peak_bytes", lambda call, device: 0)

    def costing(seconds):
        return lambda: clock.__setitem__(0, clock[0] + seconds * (1 if clock[0] < 4.2 else 2))

    baselines = {"slow": lambda: lambda: slow_calls.append(costing(2)()), "quick": lambda: costing(0.003)}
    result = compare(lambda mode: Contest(costing(0.001), baselines), "cpu", True, 0.3)
    assert result["baselines"]["quick"]["ms"] / result["ms"] == pytest.approx(3)
    assert (result["baselines"]["slow"]["ms"], len(slow_calls)) == (pytest.approx(2000), 2)


def test_the_gpu_check_carries_on_past_a_crash():
    worker = Worker(deadline=time.monotonic() + 300)
    assert "error" in worker.call(os._exit, 1)
    assert worker.call(compare, CASES["exact-cora"], "cpu", True, 0, None)["ms"] > 0
    worker.close()


def test_asv_runs_every_benchmark(tmp_path):
    for module in ("asv", "rdkit", "sklearn"):
        pytest.importorskip(module)
    caches = {"TRITON_HOME": os.environ.get("TRITON_HOME", os.path.expanduser("~"))}
    environment = {**os.environ, **caches, "HOME": str(tmp_path), "GIST_SMALL": "1", "OMP_NUM_THREADS": "1"}
    for arguments in (["machine", "--yes"], ["run", "--python=same", "--quick", "--show-stderr"]):
        done = subprocess.run(
            [sys.executable, "-m", "asv", *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert all(name in done.stdout for name in [*CASES, "track_registers", "predict", "timeraw_import"])
    assert "failed" not in done.stdout


@pytest.mark.parametrize("pattern", ["Ls", "Lv"])
def test_the_flex_attention_baseline_gives_our_result(pattern, monkeypatch):
    """Its cases need a GPU for backward, so only forward is compared here."""
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    work = workloads.load("zinc128", SMALL)
    bag = gt.Bag(work.graphs())
    q, k, v = torch.randn(3, bag.num_rows, 4, 8)
    torch.testing.assert_close(flex(work, bag, pattern)(q, k, v), gt.subgraph_attention(q, k, v, bag, pattern))
