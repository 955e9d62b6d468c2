"""The asv suite. GIST_DATA names a folder of real data, and GIST_SMALL=1 shrinks every case."""

import os

import torch

from perf import measure
from perf.cases import CASES


class Ours:
    params = [list(CASES), ["cpu", "cuda"]]
    param_names = ["case", "device"]
    timeout = 300

    def setup(self, case: str, device: str) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise NotImplementedError("no GPU")  # asv shows this as skipped
        self.device = torch.device(device)
        self.call = CASES[case](self.device, os.environ.get("GIST_SMALL") == "1").ours
        self.time_call(case, device)

    def time_call(self, case: str, device: str) -> None:
        self.call()
        measure.finish(self.device)

    def track_peak_memory(self, case: str, device: str) -> int:
        return measure.peak_bytes(self.call, self.device)

    track_peak_memory.unit = "bytes"  # type: ignore[attr-defined]
