import contextlib
import importlib.util
import os

import pytest
import torch

# Triton decides between interpreting and compiling when it is imported, so one process has one or the other.
HAS_TRITON = importlib.util.find_spec("triton") is not None
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
BACKENDS = ["numba", *(["interpreter" if INTERPRETED else "gpu"] if HAS_TRITON else [])]


def pytest_addoption(parser):
    parser.addoption("--backend", choices=["numba", "interpreter", "gpu"], help="run only this back end's tests")
    parser.addoption("--huge", action="store_true", help="also run the tests that need about 10 GB")
    parser.addoption("--shard", nargs=2, type=int, default=(0, 1), metavar=("I", "N"), help="run every Nth test")


def pytest_collection_modifyitems(config, items):
    if backend := config.getoption("backend"):
        items[:] = [
            item for item in items if hasattr(item, "callspec") and item.callspec.params.get("device") == backend
        ]
    if not config.getoption("huge"):
        items[:] = [item for item in items if not item.get_closest_marker("huge")]
    first, step = config.getoption("shard")
    items[:] = items[first::step]


def pytest_configure(config):
    config.addinivalue_line("markers", "sanitize: small enough for the GPU check to run under compute-sanitizer")
    config.addinivalue_line("markers", "compiled: too large for the interpreter; runs on Numba and on a GPU")
    config.addinivalue_line("markers", "huge: passes 2³¹ elements; runs only with --huge")
    if hasattr(config, "workerinput"):
        # Spinning OpenMP threads would take the other workers' cores. Tests of threads set their own count.
        torch.set_num_threads(1)


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        large = metafunc.definition.get_closest_marker("compiled")
        names = [name for name in BACKENDS if not (large and name == "interpreter")]
        metafunc.parametrize("device", names, indirect=True)


@pytest.fixture
def device(request, monkeypatch):
    """Runs a test once for each back end, and gives the device that its inputs belong on."""
    from gist_triton.ops.backend import triton_on_cpu

    if request.param == "interpreter":
        from tests.interpreter import hasten

        hasten(monkeypatch)
    if request.param != "gpu":
        # Torch then fills fresh tensors with NaN, or the largest integer, so unwritten outputs show.
        torch.use_deterministic_algorithms(True)
    with triton_on_cpu() if request.param == "interpreter" else contextlib.nullcontext():
        yield torch.device("cuda" if request.param == "gpu" else "cpu")
    torch.use_deterministic_algorithms(False)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    """`threads(n)` sets torch's thread count for the rest of the test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
