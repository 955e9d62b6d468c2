import copy
import pickle
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

import gist_triton as gt
from gist_kernels.subgraph_attention import cpu_batch, cpu_local
from gist_triton.nn import dense
from gist_triton.ops.backend import kernels, uses_triton

pyg = pytest.importorskip("torch_geometric")
from torch_geometric.nn import GAT, GATConv, GATv2Conv

from gist_triton.pyg import FusedGATConv, FusedGATv2Conv, convs

both_layers = pytest.mark.parametrize("kind", [GATv2Conv, GATConv])
# Directed, with a repeat, self loops, and a node (3) that receives nothing. The last sources receive nothing either.
EDGES = torch.tensor([[0, 1, 1, 2, 2, 5, 4, 3, 0], [1, 0, 0, 2, 0, 0, 1, 1, 0]])
OPTIONS = [
    {},
    {"add_self_loops": False},
    {"concat": False, "residual": True, "negative_slope": 0.1},
    {"bias": False, "share_weights": True},
    {"edge_dim": 2, "add_self_loops": False},
    *(
        {"edge_dim": 2, "fill_value": fill}
        for fill in ("mean", "add", "max", "min", "mul", 0.5, torch.tensor([1.0, -2.0]))
    ),
    {"edge_dim": 1},
    {"in_channels": (3, 3), "residual": True, "edge_dim": 2},
    {"in_channels": (3, 3), "add_self_loops": False, "share_weights": True},
    {"in_channels": -1, "edge_dim": -1},
    {"in_channels": (-1, -1)},
]


def outcome(layer, x, *arguments, run=None, **keywords):
    """The output, and the gradients of the parameters and of every floating input."""
    inputs = [
        value for value in (*(x if isinstance(x, tuple) else [x]), *arguments) if getattr(value, "requires_grad", False)
    ]
    out = (layer if run is None else run)(x, *arguments, **keywords)
    weights = torch.linspace(-1, 1, out.numel()).view(out.shape).to(out)
    return out, torch.autograd.grad(out, [*inputs, *layer.parameters()], weights, allow_unused=True)


def features(rows, width, device):
    return torch.randn(rows, width).to(device).requires_grad_()


def assert_same(conv, *arguments, **keywords):
    conv(*arguments, **keywords)  # sizes a lazy layer
    for parameter in conv.parameters():
        if not torch.nn.parameter.is_lazy(parameter):
            torch.nn.init.normal_(parameter, std=0.5)
    fused = gt.accelerate(copy.deepcopy(conv))
    found, expected = outcome(fused, *arguments, **keywords), outcome(conv, *arguments, **keywords)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert gt.acceleration_report(fused) == {"": "fused"}


@pytest.mark.sanitize
@both_layers
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: str(options).replace("'", ""))
def test_matches_pyg(device, kind, options):
    options = {"in_channels": 3, "out_channels": 5, "heads": 2, **options}
    if kind is GATConv:
        options.pop("share_weights", None)
    x = features(6, 3, device)
    x = (x, features(4, 3, device)) if isinstance(options["in_channels"], tuple) else x
    edge_attr = features(9, abs(options["edge_dim"]), device).squeeze(1) if "edge_dim" in options else None
    assert_same(kind(**options).to(device), x, EDGES.to(device), edge_attr)


@pytest.mark.parametrize(("kind", "bias"), [(GATv2Conv, True), (GATv2Conv, False), (GATConv, True)])
def test_many_nodes_are_projected_by_our_kernel_unless_a_hook_is_attached(monkeypatch, kind, bias):
    calls, layer = [], dense._layer
    monkeypatch.setattr(dense, "_layer", lambda *arguments: calls.append(1) or layer(*arguments))
    monkeypatch.setattr(dense, "_IS_X86", True)
    monkeypatch.setattr(dense, "_MIN_PLAIN_OUTPUTS", 300)
    conv, inputs = kind(-1, 9, 2, bias=bias), (features(300, 3, "cpu"), torch.randint(300, (2, 600)))
    gt.accelerate(copy.deepcopy(conv))(*inputs)  # a lazy layer sizes itself in a hook
    assert not calls
    assert_same(conv, *inputs)
    assert len(calls) == 1
    (conv.lin_r if kind is GATv2Conv else conv.lin).register_forward_hook(lambda module, x, out: out / 2)
    assert_same(conv, *inputs)
    assert len(calls) == 1


@pytest.mark.compiled
@pytest.mark.parametrize("bias", [True, False])
def test_narrow_projections_are_one_product(device, monkeypatch, bias):
    monkeypatch.setattr(dense, "_MIN_NARROW_ROWS", 6)
    conv, x = GATv2Conv(3, 5, 2, bias=bias).to(device), features(6, 3, device)
    k, q = dense.projections(x, [conv.lin_l, conv.lin_r], 10, type(conv.lin_l))
    assert k._base is q._base is not None
    assert_same(conv, x, EDGES.to(device))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("instructions", [(), ("avx512_bf16",), ("avx512_bf16", "avx512_fp16")], ids=len)
def test_projections_are_widened_without_half_instructions_and_round_as_torch_does(monkeypatch, dtype, instructions):
    capabilities = {name: name in instructions for name in torch.cpu.get_capabilities()}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(dense, "_IS_X86", True)
    conv, x = GATv2Conv(3, 8, 2).to(dtype), torch.randn(300, 3, dtype=dtype)
    linears = [conv.lin_l, conv.lin_r]
    k, q = dense.projections(x, linears, 16, type(conv.lin_l))
    assert (k._base is q._base is not None) == (len(instructions) < (1 if dtype == torch.bfloat16 else 2))
    torch.testing.assert_close([k, q], [linear(x) for linear in linears])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_widened_head_products_round_as_torch_does(monkeypatch, dtype):
    x, att = torch.randn(300, 2, 8, dtype=dtype), torch.randn(1, 2, 8, dtype=dtype)
    monkeypatch.setattr(convs, "widens", lambda rows: True)
    (found,) = convs._head_products(x, att)
    torch.testing.assert_close(found, (x.double() * att.double()).sum(2, keepdim=True).to(dtype))


@pytest.mark.parametrize("hooked", [False, True])
def test_gat_scores_from_an_input_narrower_than_its_heads(monkeypatch, hooked):
    monkeypatch.setattr(convs, "_MIN_SPARED_VALUES", 1)
    conv, x = GATConv(3, 5, 2), features(6, 3, "cpu")
    if hooked:
        conv.lin.register_forward_hook(lambda module, inputs, output: 2 * output)
    assert convs._scores_from_input(x, conv.lin) != hooked
    assert_same(conv, x, EDGES)


@both_layers
def test_other_edge_lists(device, kind):
    x, edges = features(6, 3, device), EDGES.to(device)
    for edge_index in (edges[:, :0], edges.T.contiguous().T, pyg.EdgeIndex(edges)):
        assert_same(kind(3, 5, 2).to(device), x, edge_index)
    fused = gt.accelerate(kind(3, 5, 2)).to(device)
    assert torch.equal(fused(x, edges.int()), fused(x, edges))
    assert fused(x[:0], edges[:, :0]).shape == (0, 10)
    assert_same(kind(3, 5, 2).to(device), (x[:4].detach(), x), edges.flip(0))


@both_layers
def test_an_in_place_activation_may_follow(kind):
    conv, x = kind(3, 5, 2, bias=False), features(6, 3, "cpu")
    found, expected = (
        outcome(layer, x, EDGES, run=lambda *inputs, layer=layer: layer(*inputs).relu_())
        for layer in (gt.accelerate(copy.deepcopy(conv)), conv)
    )
    torch.testing.assert_close(found, expected)


def test_selective_checkpointing_may_keep_the_result():
    def policy(context, op, *arguments, **keywords):
        return CheckpointPolicy.MUST_SAVE if "attend" in str(op) else CheckpointPolicy.PREFER_RECOMPUTE

    conv, x = GATv2Conv(3, 5, 2), features(6, 3, "cpu")
    torch.nn.init.normal_(conv.bias)
    fused, contexts = gt.accelerate(copy.deepcopy(conv)), partial(create_selective_checkpoint_contexts, policy)
    run = partial(checkpoint, lambda *inputs: fused(*inputs).sin(), use_reentrant=False, context_fn=contexts)
    expected = outcome(conv, x, EDGES, run=lambda *inputs: conv(*inputs).sin())
    torch.testing.assert_close(outcome(fused, x, EDGES, run=run), expected)


def test_gat_without_target_features(device):
    x = (features(6, 3, device), None)
    assert_same(GATConv(3, 5, 2).to(device), x, EDGES.to(device))
    assert_same(GATConv(3, 5, 2).to(device), x, EDGES.to(device), size=(6, 4))


@pytest.mark.sanitize
@both_layers
def test_hubs(device, kind):
    # Node 0 receives, and node 1 sends, more arcs than one warp takes.
    edge_index = torch.cat([torch.randint(8, (2, 600)) * torch.tensor([[1], [0]]), torch.randint(8, (2, 600))], 1)
    edge_index[0, 600:] = 1
    conv = kind(3, 5, 2, edge_dim=2, add_self_loops=False).to(device)
    assert_same(conv, features(8, 3, device), edge_index.to(device), features(1200, 2, device))


@pytest.mark.compiled
@both_layers
def test_a_large_graph_with_wide_heads(device, threads, kind):
    threads(3)
    edge_index = (torch.rand(2, 20_000, device=device) ** 4 * 1000).long()
    conv, x = kind(3, 64, 4).to(device), features(1000, 3, device)
    found = outcome(gt.accelerate(copy.deepcopy(conv)), x, edge_index)
    expected = outcome(conv.double(), x.double(), edge_index)
    for ours, truth in zip((found[0], *found[1]), (expected[0], *expected[1]), strict=True):
        assert (ours - truth).abs().max() < 1e-4 * truth.abs().max().clamp(min=1)


@both_layers
@pytest.mark.parametrize("options", [{}, {"edge_dim": 2, "add_self_loops": False}], ids=["plain", "terms"])
@pytest.mark.parametrize(("bridge", "one_pass"), [([], True), ([3, 70], True), ([70, 3], True), ([0, 1499], False)])
def test_a_batch_takes_one_backward_pass_unless_its_graphs_are_joined(
    monkeypatch, threads, kind, options, bridge, one_pass
):
    routes, decide = [], cpu_local._takes_one_pass
    monkeypatch.setattr(cpu_local, "_takes_one_pass", lambda problem: routes.append(decide(problem)) or routes[-1])
    threads(3)
    sizes = torch.tensor([1, 7, 40, 2, 100] * 10)
    blocks = [first + torch.randint(n, (2, 3 * n)) for first, n in zip(sizes.cumsum(0) - sizes, sizes, strict=True)]
    edge_index = torch.cat([*blocks, torch.tensor(bridge, dtype=torch.int64).view(2, len(bridge) // 2)], 1)
    edge_attr = features(edge_index.shape[1], 2, "cpu").double() if options else None
    assert_same(kind(3, 5, 2, **options).double(), features(1500, 3, "cpu").double(), edge_index, edge_attr)
    assert routes == [one_pass]


@both_layers
def test_both_backward_routes_drop_the_same_weights(monkeypatch, kind):
    fused, x, runs = gt.accelerate(kind(3, 5, 2, dropout=0.4)), features(60, 3, "cpu"), []
    edge_index = (EDGES[:, None] + 6 * torch.arange(10)[:, None]).flatten(1)
    for few_arcs in (1000, 0):
        monkeypatch.setattr(cpu_batch, "_FEW_ARCS", few_arcs)
        torch.manual_seed(1)
        runs.append(outcome(fused, x, edge_index))
    torch.testing.assert_close(*runs)


@pytest.mark.compiled
@both_layers
def test_dropout_matches_in_mean_and_spread(device, kind):
    conv, copies = kind(3, 5, 2, dropout=0.4).to(device), 4000
    x = torch.randn(6, 3, device=device).repeat(copies, 1)
    edge_index = (EDGES[:, None] + 6 * torch.arange(copies)[:, None]).flatten(1).to(device)
    fused = gt.accelerate(copy.deepcopy(conv))
    found, expected = (torch.std_mean(layer(x, edge_index).view(copies, -1), 0) for layer in (fused, conv))
    torch.testing.assert_close(found, expected, rtol=0, atol=0.1 * expected[0].max().item())
    torch.testing.assert_close(fused.eval()(x, edge_index), conv.eval()(x, edge_index))


@pytest.mark.compiled
@pytest.mark.parametrize("v2", [True, False])
def test_training_follows_the_same_curve(device, v2):
    x, edge_index, y = (
        torch.randn(40, 3).to(device),
        torch.randint(40, (2, 150)).to(device),
        torch.randint(5, (40,)).to(device),
    )
    start, curves = GAT(3, 10, 2, 5, heads=2, v2=v2).to(device), []
    for swap in (False, True):
        model = copy.deepcopy(start)
        optimiser = torch.optim.SGD(model.parameters(), 0.2, momentum=0.9)  # made before the swap
        if swap:
            assert gt.accelerate(model) is model
            model.load_state_dict(start.state_dict())
        curves.append([])
        for _ in range(50):
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x, edge_index), y)
            loss.backward()
            optimiser.step()
            curves[-1].append(loss.item())
    assert curves[1] == pytest.approx(curves[0], rel=1e-3)
    assert curves[1][-1] < 0.95 * curves[1][0]


def test_one_sort_serves_all_layers_and_is_never_stale(device, monkeypatch):
    launchers, sorts = kernels("adjacency", device), []
    sort = launchers.sort_arcs
    monkeypatch.setattr(launchers, "sort_arcs", lambda *arguments: sorts.append(1) or sort(*arguments))
    plain, x, edge_index = GAT(3, 10, 3, heads=2, v2=True).to(device), features(6, 3, device), EDGES.clone().to(device)
    fused = gt.accelerate(copy.deepcopy(plain))
    with torch.inference_mode():
        fused(x, edge_index)
    fused(x, edge_index).sum().backward()
    assert len(sorts) == 1
    edge_index.data[1, 0] = 5  # no version counter sees this
    torch.testing.assert_close(fused(x, edge_index), plain(x, edge_index))
    assert len(sorts) == 2
    with pytest.raises(IndexError, match="out of range for 5 nodes"):
        fused(x[:5], edge_index)


@both_layers
def test_calls_that_go_to_pyg_are_reported(kind):
    conv, x = kind(3, 5, 2), torch.randn(6, 3)
    fused = gt.accelerate(copy.deepcopy(conv))
    weights = {"return_attention_weights": True}
    torch.testing.assert_close(fused(x, EDGES, **weights), conv(x, EDGES, **weights))
    assert "return_attention_weights" in gt.acceleration_report(fused)[""]
    matrix = pyg.utils.to_torch_csr_tensor(EDGES, size=(6, 6))
    torch.testing.assert_close(fused(x, matrix), conv(x, matrix))
    assert "sparse" in fused.last_fallback
    fused.register_message_forward_hook(lambda module, inputs, out: out * 0)
    assert not fused(x, EDGES).any()


def test_layers_that_are_left_alone_are_reported():
    class Custom(GATv2Conv):
        pass

    model = torch.nn.ModuleDict(
        {"a": GATConv(3, 5), "b": GATv2Conv(3, 200), "c": GATConv(3, 5, aggr="max"), "d": Custom(3, 5)}
    )
    report = gt.acceleration_report(gt.accelerate(model))
    assert [type(layer) for layer in model.values()] == [FusedGATConv, GATv2Conv, GATConv, Custom]
    assert [word in report[name] for name, word in zip("abcd", ("fused", "wider", "sum", "subclass"), strict=True)] == [
        True
    ] * 4


def test_built_directly_in_a_fresh_process():
    """PyG generates a layer's code when its class is first used, and falling back needs that code."""
    code = (
        "import torch; from gist_triton.pyg import FusedGATConv, FusedGATv2Conv\n"
        "for kind in FusedGATConv, FusedGATv2Conv:\n"
        "    layer, inputs = kind(-1, 5, heads=2), (torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]]))\n"
        "    torch.testing.assert_close(layer(*inputs), layer(*inputs, return_attention_weights=True)[0])"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.compiled
@pytest.mark.parametrize("kind", [FusedGATv2Conv, FusedGATConv])
def test_under_torch_features(device, kind):
    torch.compiler.reset()
    layer = kind(3, 5, 2, edge_dim=2).to(device)
    inputs = features(6, 3, device), EDGES.to(device), features(9, 2, device)
    expected = outcome(layer, *inputs)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert type(twin) is kind
        torch.testing.assert_close(outcome(twin, *inputs), expected)
    compiled = torch.compile(layer, fullgraph=True)
    for _ in range(2):
        torch.testing.assert_close(outcome(layer, *inputs, run=compiled), expected)
    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(outcome(layer, *inputs), expected, rtol=0.05, atol=0.1)
    layer.dropout, runs = 0.5, []
    for run in (layer, lambda *arguments: checkpoint(layer, *arguments, use_reentrant=False)):
        torch.manual_seed(1)
        runs.append(outcome(layer, *inputs, run=run))
    torch.testing.assert_close(*runs)


def test_sorts_name_each_hub_once_and_refuse_strays(device):
    degrees = torch.tensor([512, 1700, 0, 513, 3])
    edge_index = torch.stack([torch.arange(2728) % 7, torch.arange(5).repeat_interleave(degrees)]).to(device)
    for ends, sizes, side in ((edge_index, (7, 5), 2), (edge_index.flip(0), (5, 7), 5)):
        hubs = torch.ops.gist_triton.sort_arcs(ends, *sizes, False)[side]
        assert sorted(hubs.tolist()) == ([0, 0, 0, 2, 4] if uses_triton(device) else [])
    for side, stray in ((0, 7), (1, 5), (0, -1), (1, 2**32)):
        ends = edge_index[:, :9].clone()
        ends[side, 4] = stray
        with pytest.raises(IndexError, match=rf"edge_index\[{side}\] runs"):
            torch.ops.gist_triton.sort_arcs(ends, 7, 5, True)


def test_sort_opcheck(device):
    edge_index = torch.randint(6, (2, 1100), device=device)
    assert set(torch.library.opcheck(torch.ops.gist_triton.sort_arcs.default, (edge_index, 6, 7, True)).values()) == {
        "SUCCESS"
    }
