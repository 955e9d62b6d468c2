import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytest.importorskip("triton")
# Each kernel's usual shape, and the shapes with the most shared memory.
USUAL = "k3|exact-large|Ls-4x8|Gs-4x8|8x8-sorted|gatv2-4x8"


@pytest.mark.parametrize(("target", "launches"), [("sm_90", ""), ("sm_80", ""), ("sm_75", USUAL), ("gfx942", USUAL)])
def test_every_kernel_compiles_within_limits(target, launches):
    command = [sys.executable, "-m", "perf.compile_gate", target, "--only", launches]
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert '"kernel"' in done.stdout
