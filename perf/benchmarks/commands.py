"""The commands, from file to file, and the cost of starting."""

import contextlib
import io
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gist_triton.bench.contest import Mode
from gist_triton.cli.main import main

from .common import DEVICES, SMALL, _TimedAndWeighed

_PARTS = ["CC(C)", "c1ccc(cc1)", "C(=O)N", "C1CCN(CC1)", "COC", "c1ncc(s1)"]
_TRAIN = "train {0}/in.csv --target y --split random --epochs 1 --overwrite -o {0}/run"
_COMMANDS = {
    "features": "features {0}/in.csv --overwrite -o {0}/features",
    "train": _TRAIN,
    "predict": "predict {0}/run {0}/in.csv --overwrite -o {0}/out.csv",
    "demo": "demo -o {0}/demo.png",
}


class Commands(_TimedAndWeighed):
    """On 1,296 molecules, in a process that has finished its imports."""

    params, rounds, repeat = [list(_COMMANDS), DEVICES], 1, (3, 5, 10.0)

    def build(self, case: str, mode: Mode) -> Callable[[], Any]:
        self.folder = tempfile.TemporaryDirectory()
        molecules = ["".join(parts) for parts in itertools.product(_PARTS, repeat=2 if SMALL else 4)]
        Path(self.folder.name, "in.csv").write_text("smiles,y\n" + "".join(f"{s},{len(s)}\n" for s in molecules))

        def run(command: str) -> None:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                main([*(word.format(self.folder.name) for word in command.split()), "--device", str(mode.device)])

        if case == "predict":
            run(_TRAIN)
        return lambda: run(_COMMANDS[case])


class Start:
    """In a fresh process that has imported torch."""

    rounds, repeat, timeout = 1, 3, 300
    _CALL = "import gist_triton as gt; gt.gist(gt.Graphs([[0], [1]]))"

    def timeraw_import(self) -> tuple[str, str]:
        return "import gist_triton", "import torch"

    def timeraw_first_call(self) -> tuple[str, str]:
        return self._CALL, f"import subprocess, sys, torch; subprocess.run([sys.executable, '-c', {self._CALL!r}])"

    def timeraw_first_call_uncached(self) -> tuple[str, str]:
        empty_cache = "cache = tempfile.TemporaryDirectory(); os.environ['NUMBA_CACHE_DIR'] = cache.name"
        return self._CALL, f"import os, tempfile, torch; {empty_cache}"
