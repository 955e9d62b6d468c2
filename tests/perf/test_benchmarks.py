import json
import os
import subprocess
import sys
import time

import pytest
import torch

import gist_triton as gt
from tests.support import ROOT

pytest.importorskip("torch_geometric")
from perf import workloads
from perf.baselines.attention import flex
from perf.cases import CASES
from perf.check import Worker
from perf.compare import compare


@pytest.mark.parametrize("name", CASES)
def test_baselines_give_our_result(name, monkeypatch):
    """Compiled baselines run eagerly here; the GPU check's own test compiles one."""
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    contest = CASES[name](torch.device("cpu"), True)
    ours = contest.ours()
    assert len(ours)
    for label, build in contest.baselines.items():
        torch.testing.assert_close(
            build()(), ours, rtol=1e-4, atol=1e-4, msg=lambda text, label=label: f"{label}: {text}"
        )


def test_the_gpu_check_runs_on_a_cpu(tmp_path):
    command = [sys.executable, "-m", "perf.check", "--device", "cpu", "--small", "-o", str(tmp_path / "results.json")]
    done = subprocess.run([*command, "--only", "^(exact|sketch)-zinc"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["tests"]["small cases 1"]["status"] == "passed"
    assert results["machine"]["copy_gb_per_s"] > 0
    assert results["cases"]["sketch-zinc128"]["baselines"]["compiled torch"]["ms"] > 0
    assert "| exact-zinc128 |" in done.stdout


def test_the_gpu_check_carries_on_past_a_crash():
    worker = Worker(deadline=time.monotonic() + 300)
    assert "error" in worker.call(os._exit, 1)
    assert worker.call(compare, "exact-cora", "cpu", True, 0, False)["ms"] > 0
    worker.close()


def test_asv_runs_the_suite(tmp_path):
    pytest.importorskip("asv")
    environment = {**os.environ, "HOME": str(tmp_path), "GIST_SMALL": "1"}
    for arguments in (["machine", "--yes"], ["run", "--python=same", "--quick", "--bench", "exact-zinc128"]):
        done = subprocess.run(
            [sys.executable, "-m", "asv", *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert "Ours.time_call" in done.stdout
    assert "failed" not in done.stdout


@pytest.mark.parametrize("pattern", ["Ls", "Lv"])
def test_the_flex_attention_baseline_gives_our_result(pattern, monkeypatch):
    """Its cases need a GPU for backward, so only forward is compared here."""
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    work = workloads.load("zinc128", torch.device("cpu"), small=True)
    bag = gt.Bag(work.graphs())
    q, k, v = torch.randn(3, bag.num_rows, 4, 8)
    torch.testing.assert_close(flex(work, bag, pattern)(q, k, v), gt.subgraph_attention(q, k, v, bag, pattern))
