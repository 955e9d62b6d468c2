"""Threads, forks, imports and the compilation cache."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

import gist_triton as gt
from gist_kernels.host.jit import kernel
from gist_kernels.host.tasks import claimed, task_queue
from tests.support import pack, sparse


def checksum(seed):
    graphs = pack([sparse(200, seed), sparse(150, seed)])
    return float(gt.gist(graphs).numpy().sum(dtype=np.float64) + gt.gist(graphs, method="sketch").numpy().sum())


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_results_do_not_depend_on_threads_or_concurrent_callers(threads):
    expected = [checksum(seed) for seed in range(6)]
    threads(4)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(checksum, range(6))) == expected
    assert checksum(0) == expected[0]
    assert torch.get_num_threads() == 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_children(threads):
    threads(2)
    expected = [checksum(seed) for seed in range(3)]
    loader = torch.utils.data.DataLoader(
        range(3), batch_size=None, collate_fn=checksum, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert list(loader) == expected
    with multiprocessing.get_context("fork").Pool(1) as pool:  # this child keeps both threads
        assert pool.map_async(checksum, range(3)).get(60) == expected


def test_works_without_triton_and_imports_no_extra():
    loaded = python(
        "import sys; sys.modules['triton'] = None\n"
        "import gist_triton as gt\n"
        "print(gt.gist(gt.Graphs([[0], [1]]), 1).sum().item())\n"
        "print(*{'torch_geometric', 'rdkit', 'matplotlib', 'pandas', 'torch._dynamo'} & set(sys.modules))"
    )
    assert loaded == ["8.0"]


def test_a_second_process_compiles_nothing():
    code = (
        "import gist_triton as gt; from numba.core import event\n"
        "with event.install_recorder('numba:compile') as compiled:\n"
        "    graphs = gt.Graphs([[0], [1]])\n"
        "    gt.gist(graphs), gt.gist(graphs, pairs=[[0], [1]]), gt.gist(graphs, method='sketch')\n"
        "print(len(compiled.buffer))"
    )
    python(code)
    assert python(code) == ["0"]


def test_a_changed_helper_is_not_served_from_the_cache(tmp_path):
    (tmp_path / "caller.py").write_text(
        "from gist_kernels.host.jit import kernel\nfrom helper import SIZE\n@kernel()\ndef size():\n    return SIZE\n"
    )
    for size in ("1", "20"):
        (tmp_path / "helper.py").write_text(f"SIZE = {size}\n")
        assert python(f"import sys; sys.path.append({str(tmp_path)!r}); import caller; print(caller.size())") == [size]


def test_our_launch_cache_tells_apart_all_that_triton_does():
    specialise = pytest.importorskip("triton._C.libtriton").native_specialize_impl
    from triton.backends.nvidia.compiler import CUDABackend

    from gist_kernels.device.launch import specialisation

    memory, seen = torch.zeros(64), {}
    integers = [edge + step for edge in (0, 16, 2**31, -(2**31), 2**40) for step in (-16, -8, -1, 0, 1, 2, 8)]
    for argument in [*integers, None, 1.0, 0.5, memory, memory[1:], memory[2:], memory[4:], memory.int()]:
        theirs = specialise(CUDABackend, argument, False, True, True)
        assert seen.setdefault(tuple(specialisation((argument,))[0]), theirs) == theirs, argument


def test_a_repeated_launch_goes_straight_to_the_compiled_kernel(monkeypatch):
    launching = pytest.importorskip("gist_kernels.device.launch")
    monkeypatch.setattr(launching, "_nvidia_architecture", lambda: 90)
    monkeypatch.setattr(launching, "_COMPILED", {})
    kernel, first, second = MagicMock(arg_names=["rows", "count", "A", "B"]), torch.zeros(4), torch.zeros(4)
    through_triton = kernel.__getitem__.return_value
    compiled = through_triton.return_value.__getitem__
    for rows, count in ((first, 5), (second, 7), (second, 1)):
        launching.launch(kernel, (3,), rows, count, B=2, num_warps=1, A=9)
    assert [call.args[1] for call in through_triton.call_args_list] == [5, 1]
    compiled.assert_called_once_with((3, 1, 1))
    compiled.return_value.assert_called_once_with(second.data_ptr(), 7, 9, 2)


@kernel()
def visit(queue, visits):
    for task in claimed(queue):
        visits[task] += 1


@pytest.mark.parametrize("shares", [1, 2, 7])
@pytest.mark.parametrize("tasks", [0, 1, 5, 100])
def test_a_thread_takes_over_the_shares_of_those_that_never_start(tasks, shares):
    queue, visits = task_queue(tasks, shares), np.zeros(tasks + 1, np.int64)
    for _ in range(2):
        visit(queue, visits)
    assert visits.tolist() == [1] * tasks + [0]
