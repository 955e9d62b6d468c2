"""Comparing an attention op, and its gradients, with an oracle in float64."""

import torch

# The largest error allowed, as a share of the result's largest value: a few roundings of each type.
TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2.5e-2}


def results(function, inputs, device="cpu", dtype=None):
    """The outputs of `function(**inputs)`, and each input's gradient under fixed random weights."""
    leaves = {name: value.detach().to(device, dtype).requires_grad_() for name, value in inputs.items()}
    outputs = function(**leaves)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(out.shape, generator=generator).bfloat16().to(out) for out in outputs]
    gradients = torch.autograd.grad(outputs, list(leaves.values()), weights)
    names = [*(f"output {at}" for at in range(len(outputs))), *(f"d_{name}" for name in leaves)]
    return {name: value.detach().cpu() for name, value in zip(names, (*outputs, *gradients), strict=True)}


def assert_matches(ours, oracle, inputs, device, dtype=torch.float32, score_size=0):
    """Scores as large as `score_size` widen the budget by what float32 cannot resolve in them.

    A score, and the one log-total that backward keeps, are each rounded to half an ulp, which moves a
    weight by that share of itself. Cancellation is budgeted as twice what the oracle loses in float32.
    """
    inputs = {name: value.to(dtype) for name, value in inputs.items()}
    found, expected = results(ours, inputs, device), results(oracle, inputs, dtype=torch.float64)
    plain = results(oracle, inputs) if score_size else expected
    share = TOLERANCE[dtype] + score_size * torch.finfo(torch.float32).eps
    for name, truth in expected.items():
        assert (found[name].dtype, found[name].shape) == (dtype, truth.shape), name
        if truth.numel():
            allowed = share * truth.abs().max().clamp(min=1) + 2 * (plain[name] - truth).abs().max()
            error = (found[name] - truth).abs().max()
            assert error <= allowed, f"{name} is off by {error:.3g}, and {allowed:.3g} is allowed"
    return found
