import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from gist_triton.nn import dense


class Stack(nn.Module):
    def __init__(self, parts, width, dim, dropout=0.0):
        super().__init__()
        self.mlp, self.split = dense.NormedMLP(parts * width, dim, dropout), dense.SplitLinear(dim, parts, width)
        for norm in self.mlp[1], self.mlp[4]:
            nn.init.normal_(norm.weight), nn.init.normal_(norm.bias, std=0.3)
            norm.weight.data[0] = 0

    def forward(self, *parts):
        hidden = self.mlp(parts, dense.is_hooked(self))
        return *self.split(hidden), dense.computed(hidden)


def everything(stack, parts, incoming):
    parts = [part.to(stack.split.weight.dtype).requires_grad_() for part in parts]
    outputs = stack(*parts)
    grads = [grad.to(output.dtype) for grad, output in zip(incoming, outputs, strict=True)]
    return *outputs, *torch.autograd.grad(outputs, [*parts, *stack.parameters()], grads), *stack.buffers()


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    monkeypatch.setattr(dense, "_IS_X86", True)


@pytest.mark.compiled
@pytest.mark.parametrize(("parts", "width", "dim", "rows"), [(3, 32, 96, 1501), (2, 5, 37, 300)])
def test_equals_the_torch_modules(device, threads, parts, width, dim, rows):
    """In float64 the layers are torch's own."""
    if device.type != "cpu":
        pytest.skip("the kernel is for the CPU")
    threads(3)
    stack = Stack(parts, width, dim)
    exact = copy.deepcopy(stack).double()
    for training, momentum in (True, 0.1), (True, None), (False, 0.1):
        x = [3 + torch.randn(rows, 2 * width)[:, ::2] for _ in range(parts)]
        incoming = [torch.randn(rows, own) for own in [width] * parts + [dim]]
        for model in stack, exact:
            model.train(training).mlp[1].momentum = momentum
        assert isinstance(copy.deepcopy(stack).mlp(x, False), dense.Pending)
        for ours, theirs in zip(everything(stack, x, incoming), everything(exact, x, incoming), strict=True):
            assert (ours - theirs).abs().max() <= 2e-5 * theirs.abs().max()


def test_inputs_without_gradients_leave_the_weights_theirs():
    stack, x = Stack(2, 5, 37), [torch.randn(300, 5) for _ in range(2)]
    found, expected = (
        torch.autograd.grad(stack(*parts)[0].square().sum(), list(stack.parameters()))
        for parts in (x, [part.clone().requires_grad_() for part in x])
    )
    assert all(map(torch.equal, found, expected))


def test_nan_stays_in_its_row_in_evaluation():
    x = [torch.randn(300, 5) for _ in range(2)]
    x[1][7, 4] = torch.nan
    for output in Stack(2, 5, 37).eval()(*x):
        assert output.isnan().any(1).nonzero().tolist() == [[7]]


def test_dropout_and_hooks_still_act():
    x, stack = [torch.randn(300, 5) for _ in range(2)], Stack(2, 5, 37, dropout=0.5)
    assert not torch.equal(stack(*x)[0], stack(*x)[0])
    prune.identity(stack.eval().mlp[3], "weight")
    stack.mlp[3].weight_mask.zero_()
    assert stack(*x)[-1].std(0).max() == 0


def test_batch_norm_can_stop_tracking():
    stack = Stack(2, 5, 37)
    stack.mlp[4].track_running_stats = False
    stack(torch.randn(300, 5), torch.randn(300, 5))
    assert stack.mlp[1].running_mean.any() and not stack.mlp[4].running_mean.any()


def test_second_derivatives_are_refused():
    x = [torch.randn(300, 5, requires_grad=True) for _ in range(2)]
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(Stack(2, 5, 37)(*x)[0].sum(), x, create_graph=True)


def test_a_wrong_width_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        dense.SplitLinear(8, 2, 4)(torch.randn(300, 7))
    stack = Stack(2, 5, 37)
    stack.mlp[3].weight.data = torch.randn(37, 90)
    with pytest.raises(ValueError, match="does not fit"):
        stack(torch.randn(300, 5), torch.randn(300, 5))
