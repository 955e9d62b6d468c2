import networkx as nx
import pytest
import torch

import gist_triton as gt
from tests.support import edges, pack, sparse

pytest.importorskip("torch_geometric")
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader

from gist_triton.pyg import AddGIST, AddLinkGIST

NETWORKS = [sparse(n) for n in (5, 1, 9, 4, 7)]


class Small(InMemoryDataset):
    processed_file_names = "data.pt"

    def __init__(self, root, **transforms):
        super().__init__(root, log=False, **transforms)
        self.load(self.processed_paths[0])

    def process(self):
        items = [Data(edge_index=torch.from_numpy(edges(graph)), num_nodes=len(graph)) for graph in NETWORKS]
        self.save([(self.pre_transform or Data.clone)(item) for item in items], self.processed_paths[0])


@pytest.mark.parametrize("when", ["transform", "pre_transform"])
def test_batches_through_the_stock_loader_with_workers(tmp_path, when):
    dataset = Small(tmp_path, **{when: AddGIST(k=2, dtype=torch.int16)})
    batches = list(DataLoader(dataset, batch_size=3, num_workers=2))
    for batch, networks in zip(batches, (NETWORKS[:3], NETWORKS[3:]), strict=True):
        assert torch.equal(batch.gist, gt.gist(pack(networks), 2, dtype=torch.int16))
    assert torch.equal(batches[0][2].gist, dataset[2].gist)


def test_repr_tells_options_apart():
    assert len({repr(AddGIST()), repr(AddGIST(2)), repr(AddGIST(method="sketch")), repr(AddGIST(seed=1))}) == 4
    assert repr(AddGIST(3, method="exact")) == repr(AddGIST())
    with pytest.raises(TypeError, match="unknown option 'hops'"):
        AddGIST(hops=2)


def test_predicted_edges_are_left_out(device):
    graph, pairs = nx.petersen_graph(), torch.tensor([[0, 1, 7, 3], [1, 0, 2, 5]])
    data = Data(edge_index=torch.from_numpy(edges(graph)), edge_label_index=pairs, num_nodes=10).to(device)
    graph.remove_edges_from([(0, 1), (2, 7)])
    assert torch.equal(AddLinkGIST(2)(data).edge_label_gist, gt.gist(pack(graph, device), 2, pairs=pairs))


@pytest.mark.parametrize("method", ["exact", "sketch"])
def test_a_pair_looks_the_same_whether_or_not_it_is_an_edge(method):
    graph = nx.karate_club_graph()
    pairs = torch.from_numpy(edges(graph))
    pairs = torch.cat([pairs, pairs.flip(0)], 1)
    with pytest.raises(ValueError, match="folds=10"):
        gt.link_gist(pack(graph), pairs)
    found = gt.link_gist(pack(graph), pairs, folds=5, method=method)
    assert found[:, 0].max() > 3  # most of the graph is still there
    for column in (0, 30, 77):
        without = nx.restricted_view(graph, [], [tuple(pairs[:, column].tolist())])
        rows = [column, column + 78]
        assert torch.equal(gt.link_gist(pack(without), pairs, folds=5, method=method)[rows], found[rows])
    assert gt.link_gist(pack(graph), [[], []]).shape == (0, 15)
