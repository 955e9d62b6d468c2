import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

pytest.importorskip("triton")
# `make test` installs the oldest supported Triton here.
OLDEST = Path(sys.prefix) / "triton-3.6"
# Every shape is compiled for these. The rest get each kernel's usual shape, and the one with the most shared memory.
THOROUGH = {("installed", "sm_90"), ("installed", "sm_80"), ("3.6", "sm_90")}
USUAL = "k3|exact-large|Ls-4x8|Gs-4x8|8x8-sorted|gatv2-4x8"


@pytest.mark.parametrize("target", ["sm_90", "sm_80", "sm_75", "gfx942"])
@pytest.mark.parametrize("version", ["installed", "3.6"])
def test_every_kernel_compiles_within_limits(version, target):
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    if version == "3.6":
        if not OLDEST.is_dir():
            pytest.skip("Triton 3.6 is not installed; run make test")
        environment["PYTHONPATH"] = str(OLDEST)
    command = [sys.executable, "-m", "perf.compile_gate", target]
    command += [] if (version, target) in THOROUGH else ["--only", USUAL]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert '"kernel"' in done.stdout
