"""Speed up an existing PyG model with one line."""

import timeit

import torch
from torch_geometric.nn import GAT

import gist_triton as gt

x, edge_index = torch.randn(5000, 64), torch.randint(5000, (2, 100_000))
model = GAT(64, 64, num_layers=2, out_channels=7, heads=4, v2=True)


def step() -> torch.Tensor:
    out = model(x, edge_index)
    out.sum().backward()
    return out


before, slow = step(), min(timeit.repeat(step, number=1, repeat=3))
gt.accelerate(model)
after, fast = step(), min(timeit.repeat(step, number=1, repeat=3))

torch.testing.assert_close(after, before)
print(gt.acceleration_report(model))
print(f"forward and backward: {1e3 * slow:.1f} ms before, {1e3 * fast:.1f} ms after")
