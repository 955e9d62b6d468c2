"""Subgraph attention on the CPU: one kernel for dense groups, and one for neighbour lists."""

from torch import Tensor

from gist_kernels.subgraph_attention import cpu_dense, cpu_local
from gist_kernels.subgraph_attention.cpu_short import listed_if_short
from gist_kernels.subgraph_attention.problem import Gradients, Problem


def forward(problem: Problem, out: Tensor, log_totals: Tensor) -> None:
    """Fill `out` [R, H, Dv] and `log_totals` [R, H], the logarithm of each softmax's denominator."""
    problem = listed_if_short(problem)
    (cpu_dense if problem.arcs is None else cpu_local).forward(problem, out, log_totals)


def backward(problem: Problem, grad: Tensor, out: Tensor | None, log_totals: Tensor, into: Gradients) -> None:
    """`grad` [R, H, Dv] may have any row stride. Only dense groups need `out`."""
    problem = listed_if_short(problem)
    if problem.arcs is None:
        assert out is not None
        cpu_dense.backward(problem, grad, out, log_totals, into)
    else:
        cpu_local.backward(problem, grad, log_totals, into)
