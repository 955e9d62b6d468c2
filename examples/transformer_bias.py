"""Give a plain torch Transformer a sense of structure, and have it count each node's triangles."""

import networkx as nx
import torch
from torch import nn

import gist_triton as gt

torch.manual_seed(0)
networks = [nx.gnp_random_graph(8 + seed % 5, 0.3, seed=seed) for seed in range(32)]
graphs = gt.Graphs.from_networkx(networks)
triangles = torch.tensor([float(count) for network in networks for count in nx.triangles(network).values()])
degrees = torch.tensor([degree for network in networks for _, degree in network.degree])

layer = nn.TransformerEncoderLayer(32, nhead=4, dim_feedforward=64, dropout=0.0, batch_first=True)
encoder = gt.nn.without_fast_path(nn.TransformerEncoder(layer, num_layers=2))
bias, embed, head = gt.nn.GISTBias(heads=4, k=2, flat=True), nn.Embedding(12, 32), nn.Linear(32, 1)
model = nn.ModuleList([encoder, bias, embed, head])


def error() -> torch.Tensor:
    x, real = graphs.to_dense(embed(degrees))
    return (head(encoder(x, mask=bias(graphs))[real]).squeeze(1) - triangles).abs().mean()


optimiser, first = torch.optim.AdamW(model.parameters(), 5e-3), error().item()
for _ in range(200):
    optimiser.zero_grad()
    error().backward()
    optimiser.step()

model.eval()
with torch.no_grad():
    last = error().item()
print(f"mean error in triangles: {first:.2f} at first, {last:.2f} after training")
assert last < first / 3
