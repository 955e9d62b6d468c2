"""Predict held-out links from sketched GIST features alone."""

import networkx as nx
import torch
from torch_geometric import seed_everything
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import from_networkx

from gist_triton.pyg import AddLinkGIST

seed_everything(0)
data = from_networkx(nx.powerlaw_cluster_graph(2000, 4, 0.8, seed=0))
train, _, test = RandomLinkSplit(num_val=0, num_test=0.1, is_undirected=True)(data)

# Every training edge is also a label, so a tenth of them is left out of the graph at a time.
train = AddLinkGIST(k=2, method="sketch", folds=10)(train)
test = AddLinkGIST(k=2, method="sketch")(test)

model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1), torch.nn.Flatten(0))
optimiser = torch.optim.AdamW(model.parameters(), 1e-2)
for _ in range(200):
    optimiser.zero_grad()
    scores = model(train.edge_label_gist.clamp(min=0).log1p())
    torch.nn.functional.binary_cross_entropy_with_logits(scores, train.edge_label).backward()
    optimiser.step()

scores = model(test.edge_label_gist.clamp(min=0).log1p())
auc = (scores[test.edge_label == 1, None] > scores[test.edge_label == 0]).float().mean()
print(f"ROC-AUC on held-out links: {auc:.3f}")
assert auc > 0.8
