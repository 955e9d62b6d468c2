"""One model with every layer, under the torch features that users combine them with."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gist_triton as gt

pyg = pytest.importorskip("torch_geometric.nn")


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = gt.accelerate(
            nn.ModuleList([pyg.GATv2Conv(10, 5, 2), pyg.GATConv(10, 5, 2, edge_dim=2)])
        )
        self.encoder, self.attention = gt.nn.GISTEncoder(10, edge_dim=2), gt.nn.GISTAttention(10, 2)
        self.bias = gt.nn.GISTBias(2)
        self.local, self.dense = (
            gt.nn.SubgraphAttention(10, 5, "Lv", 2, edge_dim=2, fill_value=0.5),
            gt.nn.SubgraphAttention(10, 5, "Gs", 2),
        )
        self.point = gt.nn.PointAggregation("vv")

    def forward(self, x, edge_index, edge_attr, graphs, bag, table, index, features):
        x = self.second(self.first(x, edge_index), edge_index, edge_attr)
        x = x + self.attention(x, self.encoder.embed(table), graphs, index)
        padded = graphs.to_dense(x)[0].unflatten(2, (2, 5)).transpose(1, 2)
        biased = nn.functional.scaled_dot_product_attention(padded, padded, padded, self.bias(graphs, features))
        rows = self.point(self.dense(self.local(x[bag.coordinates()[1]], bag, edge_attr), bag), bag)
        return rows.square().mean() + biased.square().mean()


def inputs(model, device, seed=0):
    generator = torch.Generator().manual_seed(seed)
    edge_index = torch.cat(
        [torch.randint(4, (2, 6), generator=generator), torch.randint(4, 9, (2, 7), generator=generator)], 1
    )
    x, edge_attr = (
        torch.randn(9, 10, generator=generator).to(device),
        torch.randn(13, 2, generator=generator).to(device),
    )
    graphs = gt.Graphs(edge_index.to(device), ptr=[0, 4, 9])
    bag = gt.Bag.sample(graphs, 0.6, generator)
    return x, edge_index.to(device), edge_attr, graphs, bag, *model.encoder.table(graphs, edge_attr), gt.gist(graphs)


def outcome(model, arguments, run=None):
    loss = (model if run is None else run)(*arguments)
    return loss, torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.compiled
def test_compile_autocast_checkpointing_copying_and_pickling(device):
    torch.compiler.reset()
    model = Everything().to(device)
    arguments = inputs(model, device)
    expected = outcome(model, arguments)
    for twin, twin_arguments in (copy.deepcopy((model, arguments)), pickle.loads(pickle.dumps((model, arguments)))):
        torch.testing.assert_close(outcome(twin, twin_arguments), expected)
    for run in (torch.compile(model, fullgraph=True), lambda *given: checkpoint(model, *given, use_reentrant=False)):
        torch.testing.assert_close(outcome(model, arguments, run), expected, rtol=1e-4, atol=1e-4)
    with torch.autocast(device.type, torch.bfloat16):
        loss, gradients = outcome(model, arguments)
    found, truth = (torch.cat([part.flatten() for part in parts]) for parts in (gradients, expected[1]))
    assert loss.item() == pytest.approx(expected[0].item(), rel=0.03)
    assert (found - truth).norm() < 0.05 * truth.norm()


def train_one_rank(rank, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = Everything()
    parallel = nn.parallel.DistributedDataParallel(model)
    for _ in range(2):  # DDP finds a parameter without a gradient on the second step
        model.zero_grad()
        parallel(*inputs(model, "cpu", rank)).backward()
    both = [outcome(model, inputs(model, "cpu", seed))[1] for seed in range(2)]
    torch.testing.assert_close([p.grad for p in model.parameters()], [(a + b) / 2 for a, b in zip(*both, strict=True)])
    torch.distributed.destroy_process_group()
    (folder / f"done{rank}").touch()


def test_distributed_data_parallel_on_gloo(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_one_rank, (tmp_path,), nprocs=2)
    assert sorted(path.name for path in tmp_path.glob("done*")) == ["done0", "done1"]


@pytest.mark.compiled
def test_cuda_graph_capture(device):
    """Capture fails on any synchronisation, so this also shows that the attention ops have none."""
    if device.type != "cuda":
        pytest.skip("needs a GPU")
    model = Everything().to(device)
    arguments, graph, stream = inputs(model, device), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        outcome(model, arguments)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        captured = outcome(model, arguments)
    arguments[0].normal_()
    arguments[1].random_(9)  # the replay must sort these edges, not the old ones
    graph.replay()
    torch.testing.assert_close(captured, outcome(model, arguments), rtol=1e-4, atol=1e-4)
