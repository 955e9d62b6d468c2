import pickle
from functools import partial

import networkx as nx
import pytest
import torch

import gist_triton as gt
from gist_triton.models import subgraphormer
from gist_triton.nn import dense
from tests.support import edges, pack, sparse

pyg = pytest.importorskip("torch_geometric.data")

GIST = partial(gt.models.GISTTransformer, dim=16, blocks=2, heads=2)
SUBGRAPHORMER = partial(gt.models.Subgraphormer, dim=16, blocks=2)
EVERY_BRANCH = partial(SUBGRAPHORMER, branches="Gs Gv Ls Lv G sv vs ss vv".split(), walk_steps=3, residual=True)  # noqa: SIM905
MODELS = {"gist": GIST, "subgraphormer": SUBGRAPHORMER, "every branch": EVERY_BRANCH}
all_models = pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)


def molecule(graph, continuous=False):
    n, edge_index = len(graph), torch.from_numpy(edges(graph))
    if continuous:
        return pyg.Data(torch.randn(n, 3), edge_index, torch.randn(edge_index.shape[1], 2))
    return pyg.Data(torch.randint(4, (n, 2)), edge_index, torch.randint(3, edge_index.shape[1:]))


@pytest.mark.compiled
@all_models
@pytest.mark.parametrize("continuous", [False, True])
def test_results_depend_on_neither_numbering_nor_batch(device, build, continuous):
    options = {"node_dim": 3, "edge_dim": 2} if continuous else {"node_categories": [4, 4], "edge_categories": 3}
    model = build(2, **options).to(device)
    items = [molecule(graph, continuous) for graph in (sparse(9), nx.empty_graph(1), nx.path_graph(8))]
    batch = pyg.Batch.from_data_list(items).to(device)
    model(batch).square().sum().backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in model.parameters())
    first, order = items[0].to(device), torch.randperm(9).to(device)
    renumbered = first.x[order], order.argsort()[first.edge_index], first.edge_attr
    out = model.eval()(batch)
    assert out.shape == (3, 2)
    torch.testing.assert_close(model(batch.x, batch.edge_index, batch.edge_attr, batch.batch), out)
    torch.testing.assert_close(model(*renumbered), out[:1], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(model(*renumbered, nodes=True), model(batch, nodes=True)[order], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("build", [GIST, SUBGRAPHORMER], ids=["gist", "subgraphormer"])
def test_learns_what_message_passing_cannot(build):
    """Every node has degree 2, so colour refinement cannot count the triangles."""
    rings = [[9], [3, 6], [3, 3, 3], [4, 5]]
    graphs = pack([nx.disjoint_union_all(map(nx.cycle_graph, sizes)) for sizes in rings])
    target, model = torch.tensor([[float(sizes.count(3))] for sizes in rings]), build(1)
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(80):
        optimiser.zero_grad()
        loss = (model(None, graphs) - target).square().mean()
        loss.backward()
        optimiser.step()
    assert loss < 0.01


def test_hooks_on_subgraphormers_blocks_see_tensors_and_change_nothing():
    model, graphs, seen = SUBGRAPHORMER(1).eval(), pack([sparse(12), sparse(15)]), []
    with torch.inference_mode():
        fused = pickle.loads(pickle.dumps(model))(None, graphs)
    model.blocks[0].register_forward_hook(lambda block, inputs, output: seen.append(output.shape))
    torch.testing.assert_close(model(None, graphs), fused)
    assert seen == [(graphs.num_pairs, 16)]


@pytest.mark.skipif(not dense._IS_X86, reason="only the fused layers recompute")
@pytest.mark.parametrize("residual", [False, True])
def test_recomputing_keeps_less_and_changes_no_bit(monkeypatch, residual):
    """The weights are lent for the forward pass only, and the mode changes before backward."""
    build = partial(SUBGRAPHORMER, 1, node_categories=[4, 4], edge_categories=3, residual=residual, dropout=0.1)
    batch, weights = pyg.Batch.from_data_list([molecule(sparse(n)) for n in (12, 15)]), dict(build().named_parameters())

    def step():
        torch.manual_seed(0)
        model, kept = build(), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x.detach(), lambda x: x):
            out = torch.func.functional_call(model, weights, (batch,))
        model.eval()
        return sum(kept), [out, *torch.autograd.grad(out.square().sum(), list(weights.values())), *model.buffers()]

    kept, expected = step()
    monkeypatch.setattr(subgraphormer, "_RECOMPUTED_ROWS", 0)
    fewer, found = step()
    assert fewer < kept / 2
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("options", [{"share": 0.3}, {"eigenvectors": 3}], ids=str)
def test_random_in_training_and_fixed_in_evaluation(options):
    model, graphs = SUBGRAPHORMER(1, **options), pack([sparse(12), sparse(15)])
    assert not torch.equal(model(None, graphs), model(None, graphs))
    assert torch.equal(model.eval()(None, graphs), model(None, graphs))


@all_models
def test_features_are_neither_ignored_nor_invented(build):
    data = molecule(sparse(9))
    with pytest.raises(ValueError, match="expected 0 node features, not 2"):
        build(1, edge_categories=3)(data)
    with pytest.raises(ValueError, match="expected 0 edge features, not 1"):
        build(1, node_categories=[4, 4])(data)
    with pytest.raises(ValueError, match="expected 2 edge features, not 0"):
        build(1, node_categories=[4, 4], edge_dim=2)(data.x, data.edge_index)
