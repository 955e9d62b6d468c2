"""What every benchmark of a call shares."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from gist_kernels.host.threads import use_openmp_team
from gist_triton.bench import measure
from gist_triton.bench.contest import Mode

SMALL = os.environ.get("GIST_SMALL") == "1"
DEVICES = ["cpu", "cuda"]
Function = TypeVar("Function", bound=Callable[..., Any])


def unit(name: str) -> Callable[[Function], Function]:
    def mark(function: Function) -> Function:
        function.unit = name  # type: ignore[attr-defined]
        return function

    return mark


class _Timed:
    """A subclass's `build` gives the call. The leading underscore hides this class from asv."""

    param_names = ["case", "device"]
    timeout, rounds, repeat = 300, 2, (5, 30, 1.0)

    def build(self, case: str, mode: Mode) -> Callable[[], Any]:
        raise NotImplementedError

    def setup(self, case: str, device: str) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise NotImplementedError("no GPU")  # asv shows this as skipped
        if not hasattr(self, "call"):  # asv sets up again before each sample
            use_openmp_team()  # asv forks from a process that has only imported
            self.device = torch.device(device)
            self.call = self.build(case, Mode(self.device, SMALL))
            self.time_call(case, device)

    def time_call(self, case: str, device: str) -> None:
        self.call()
        measure.finish(self.device)


class _TimedAndWeighed(_Timed):
    @unit("bytes")
    def track_peak_memory(self, case: str, device: str) -> float:
        return measure.peak_bytes(self.call, self.device)
