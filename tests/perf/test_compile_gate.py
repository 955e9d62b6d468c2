import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

pytest.importorskip("triton")
# `make test` installs the oldest supported Triton here.
OLDEST = Path(sys.prefix) / "triton-3.6"


@pytest.mark.parametrize("target", ["sm_90", "sm_80", "sm_75", "gfx942"])
@pytest.mark.parametrize("version", ["installed", "3.6"])
def test_every_kernel_compiles_within_limits(version, target):
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    if version == "3.6":
        if not OLDEST.is_dir():
            pytest.skip("Triton 3.6 is not installed; run make test")
        environment["PYTHONPATH"] = str(OLDEST)
    command = [sys.executable, "-m", "perf.compile_gate", target]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert '"kernel"' in done.stdout
