from functools import partial

import networkx as nx
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import gist_triton as gt
from gist_kernels.subgraph_attention import cpu_local, cpu_short
from gist_triton.bag import PATTERNS
from tests.attention_support import assert_matches, results
from tests.support import edges, numpy, pack, sparse

softmax = pytest.importorskip("torch_geometric.utils").softmax

# One node; no nodes; an isolated node; a hub. The interpreter is slow, so they are small.
GRAPHS = [
    nx.empty_graph(1),
    nx.empty_graph(0),
    nx.disjoint_union(nx.path_graph(2), nx.empty_graph(1)),
    nx.star_graph(4),
]
# No root of the first graph, a single one of the third, and a hub's leaves, with no edge between them.
SAMPLED = [3, 5, 7, 8]


class Case:
    """A bag, random inputs for it, and PyG's softmax on its explicit product graph."""

    def __init__(self, pattern, graphs=GRAPHS, roots=None, shape=(2, 3, 5), additive=True, terms=True):
        self.pattern, self.graphs, self.bag = pattern, graphs, gt.Bag(pack(graphs), roots)
        heads, width, value_width = shape
        rows, packed = self.bag.num_rows, self.bag.graphs
        sizes = {"q": (rows, heads, width), "k": (rows, heads, width), "v": (rows, heads, value_width)}
        if additive:
            sizes["att"] = (heads, width)
        if terms and pattern.startswith("L"):
            sizes["edge_attr"] = (packed.num_listed_edges, heads, width)
            sizes["loop_attr"] = (packed.num_nodes, heads, width)
        self.inputs = {name: torch.randn(size, dtype=torch.float64) for name, size in sizes.items()}
        if additive:
            self.inputs["att"] /= width**0.5
        self.arcs = torch.from_numpy(np.hstack(list(self._product_arcs())))

    def pieces(self):
        """Each graph with its roots in its own numbering, and its first node, listed edge and row."""
        roots, node, edge, row = self.bag.roots.numpy(), 0, 0, 0
        for graph in self.graphs:
            own = roots[(roots >= node) & (roots < node + len(graph))] - node
            yield graph, own, node, edge, row
            node, edge, row = node + len(graph), edge + len(graph.edges), row + len(own) * len(graph)

    def _product_arcs(self):
        for graph, roots, node, edge, row in self.pieces():
            n = len(graph)
            i, j = gt.reference.subgraph_mask(edges(graph), n, self.pattern, roots).nonzero()
            term = np.diag(self.bag.graphs.num_listed_edges + node + np.arange(n))
            term[tuple(edges(graph))] = term[tuple(edges(graph)[::-1])] = edge + np.arange(len(graph.edges))
            item = roots.repeat(n) if self.pattern == "Lv" else np.tile(np.arange(n), len(roots))
            yield np.stack([i + row, j + row, term[item[i], item[j]]])

    def oracle(self, q, k, v=None, att=None, edge_attr=None, loop_attr=None, negative_slope=0.2, scale=None, keep=1):
        i, j, term = self.arcs
        keys = k[j] if edge_attr is None else k[j] + torch.cat([edge_attr, loop_attr])[term]
        if att is None:
            scores = (q[i] * keys).sum(-1) * (scale or q.shape[2] ** -0.5)
        else:
            scores = (torch.nn.functional.leaky_relu(q[i] + keys, negative_slope) * att).sum(-1)
        v = k if v is None else v
        return torch.zeros_like(v).index_add(0, i, (softmax(scores, i) * keep)[:, :, None] * v[j])

    def ours(self, q, k, v=None, **options):
        return gt.subgraph_attention(q, k, k if v is None else v, self.bag.to(q.device), self.pattern, **options)

    def check(self, device, dtype=torch.float32, score_size=0, **options):
        ours, oracle = partial(self.ours, **options), partial(self.oracle, **options)
        return assert_matches(ours, oracle, self.inputs, device, dtype, score_size)

    def reference(self):
        arrays, parts = {name: value.numpy() for name, value in self.inputs.items()}, []
        for graph, roots, node, edge, row in self.pieces():
            starts = {"att": 0, "edge_attr": edge, "loop_attr": node}
            counts = {"att": 1000, "edge_attr": len(graph.edges), "loop_attr": len(graph)}
            own = {
                name: value[starts.get(name, row) :][: counts.get(name, len(roots) * len(graph))]
                for name, value in arrays.items()
            }
            parts.append(
                gt.reference.subgraph_attention(
                    **own, edge_index=edges(graph), n=len(graph), pattern=self.pattern, roots=roots
                )
            )
        return np.concatenate(parts)


@pytest.mark.sanitize
@pytest.mark.parametrize("roots", [None, SAMPLED], ids=["full", "sampled"])
@pytest.mark.parametrize("additive", [True, False], ids=["gatv2", "dot"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_outputs_and_gradients(device, pattern, additive, roots):
    case = Case(pattern, roots=roots, additive=additive)
    assert_allclose(numpy(case.check(device)["output 0"]), case.reference(), atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 24), (4, 8, 8), (5, 33, 17), (2, 128, 128)], ids=str)
@pytest.mark.parametrize("pattern", ["Gv", "Ls"])
def test_head_counts_and_widths(device, pattern, shape):
    Case(pattern, [nx.path_graph(3)], shape=shape).check(device, negative_slope=0.05)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("pattern", ["Gs", "Lv"])
def test_half_precision(device, pattern, dtype):
    Case(pattern, [nx.cycle_graph(4)]).check(device, dtype)


@pytest.mark.compiled
@pytest.mark.parametrize("one_pass", [True, False])
@pytest.mark.parametrize("pattern", ["Ls", "Lv"])
def test_both_backward_routes(device, threads, pattern, one_pass, monkeypatch):
    """These graphs straddle the tasks, and one covers a task whole."""
    monkeypatch.setattr(cpu_local, "_takes_one_pass", lambda problem: one_pass)
    graphs = [sparse(21), *GRAPHS, sparse(5), sparse(40), nx.empty_graph(0), sparse(9), nx.empty_graph(0)]
    threads(3)
    Case(pattern, graphs).check(device)


def test_lv_divides_copies_into_long_uneven_blocks(threads, monkeypatch):
    threads(3)
    graphs = [sparse(n) for n in (70, 5, 100, 33, 120, 64)]
    case, runs = Case("Lv", graphs, terms=False), []
    for one_pass in (True, False):
        monkeypatch.setattr(cpu_local, "_takes_one_pass", lambda problem, chosen=one_pass: chosen)
        runs.append(results(case.ours, case.inputs))
    torch.testing.assert_close(*runs)


@pytest.mark.parametrize("one_pass", [True, False])
@pytest.mark.parametrize("pattern", ["Gs", "Gv", "G"])
def test_short_groups_go_through_a_neighbour_list(threads, pattern, one_pass, monkeypatch):
    monkeypatch.setattr(cpu_local, "_takes_one_pass", lambda problem: one_pass)
    monkeypatch.delattr("gist_kernels.subgraph_attention.cpu.cpu_dense")
    threads(3)
    # Each run has a long graph that keeps no roots.
    graphs = [nx.empty_graph(0), nx.path_graph(3), nx.path_graph(12), nx.empty_graph(1), nx.path_graph(2)] * 50
    roots = (18 * np.arange(50)[:, None] + [0, 2, 15, 16, 17]).ravel()
    Case(pattern, graphs, roots).check("cpu")


def test_short_groups_drop_the_same_weights_in_both_passes(monkeypatch):
    monkeypatch.setattr(cpu_short, "_MIN_ROWS", 0)
    monkeypatch.setattr(cpu_local, "_takes_one_pass", lambda problem: False)
    test_dropout_gradients_follow_the_forward_mask(torch.device("cpu"), "Gv")


@pytest.mark.parametrize("pattern", ["G", "Lv"])
def test_float64_on_the_cpu(pattern):
    Case(pattern).check("cpu", torch.float64)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_value_passes_through_and_rounds_as_torch_does(dtype):
    bag = gt.Bag(pack([nx.path_graph(2)] * 256))
    values = torch.arange(-(2**15), 2**15).short().view(dtype)
    v = torch.stack([values.view(512, 128), values.roll(3).view(512, 128)], 1).view(1024, 1, 128)
    q = torch.zeros(1024, 1, 1, dtype=dtype)
    expected = (v.float().view(512, 2, 128).sum(1) / 2).to(dtype)
    torch.testing.assert_close(
        gt.subgraph_attention(q, q, v, bag, "Ls")[::2, 0], expected, rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("pattern", ["Gs", "Ls"])
def test_strided_inputs_and_v_as_k(device, pattern):
    case = Case(pattern, [nx.path_graph(4)], shape=(2, 3, 3), additive=False, terms=False)

    def sliced(function, x):
        # Rows with gaps, then dimensions with gaps; the gradient that arrives is strided too.
        return function(x[:, 1, :, :3].contiguous().repeat(1, 2, 1)[:, :2], x[:, 0, :, ::2], scale=0.7).transpose(0, 2)

    assert_matches(partial(sliced, case.ours), partial(sliced, case.oracle), {"x": torch.randn(16, 2, 2, 6)}, device)
    x = torch.randn(16, 2, 3, device=device, requires_grad=True)
    case.ours(x, x).sum().backward()
    torch.testing.assert_close(x.grad.cpu(), torch.func.grad(lambda y: case.oracle(y, y).sum())(x.detach().cpu()))


@pytest.mark.parametrize("additive", [True, False], ids=["gatv2", "dot"])
@pytest.mark.parametrize("pattern", ["Gs", "Ls"])
def test_scores_of_ten_thousand(device, pattern, additive):
    case = Case(pattern, [nx.star_graph(4)], additive=additive)
    q, k, (i, j, _) = case.inputs["q"], case.inputs["k"], case.arcs
    k[:10] = k[0] + 1e-4 * k[:10]  # keys far apart leave one weight; close ones leave several
    products = (
        torch.nn.functional.leaky_relu(q[i] + k[j], 0.2) * case.inputs["att"] if additive else q[i] * k[j] / 3**0.5
    )
    growth = (1e4 / products.sum(-1).abs().max()) ** (1 if additive else 0.5)
    q *= growth
    k *= growth
    case.check(device, score_size=1e4)


@pytest.mark.parametrize("pattern", ["Gs", "Gv", "Ls", "Lv"])
def test_groups_longer_than_a_tile(device, pattern):
    wide = pattern in ("Gs", "Lv")
    case = Case(pattern, [sparse(35 if wide else 18)], roots=[0, 2] if wide else None, shape=(4, 8, 8), terms=wide)
    case.check(device)


@pytest.mark.compiled
@pytest.mark.parametrize("terms", [False, True])
@pytest.mark.parametrize("pattern", ["Ls", "Lv"])
def test_graphs_that_several_tasks_share(device, threads, pattern, terms):
    threads(3)
    graphs = [sparse(30), nx.empty_graph(0), sparse(70), sparse(5)]
    Case(pattern, graphs, [*range(1, 29), *range(31, 101)], shape=(2, 3, 5), terms=terms).check(device)


@pytest.mark.compiled
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_large_graph_among_small_ones(device, threads, pattern):
    threads(3)
    graphs = [sparse(7), nx.barabasi_albert_graph(500, 2, seed=0), sparse(20)]
    roots = [*range(7), *range(7, 10 if pattern in ("G", "Gs") else 25), *range(507, 527)]
    case = Case(pattern, graphs, roots, shape=(2, 3, 5))
    found = case.check(device)
    threads(1)
    torch.use_deterministic_algorithms(True)
    first, second = (results(case.ours, case.inputs, device, torch.float32) for _ in range(2))
    for name in found:
        assert torch.equal(first[name], second[name] if device.type == "cuda" else found[name]), name


@pytest.mark.parametrize("pattern", PATTERNS)
def test_dropout_gradients_follow_the_forward_mask(device, pattern):
    case = Case(pattern, [nx.path_graph(2), nx.cycle_graph(3)], shape=(2, 3, 13))

    def ours(**inputs):
        torch.manual_seed(5)
        return case.ours(**inputs, dropout_p=0.4)

    # With one-hot values, the output is the weights themselves.
    probe = {name: value.to(device, torch.float32) for name, value in case.inputs.items()}
    weights = ours(**{**probe, "v": torch.eye(13, device=device)[:, None].repeat(1, 2, 1)}).cpu()
    keep = weights[case.arcs[0], :, case.arcs[1]] > 0
    assert 0 < keep.sum() < keep.numel()
    assert_matches(ours, partial(case.oracle, keep=keep.double() / 0.6), case.inputs, device)
    assert not torch.equal(case.ours(**probe, dropout_p=0.4), case.ours(**probe, dropout_p=0.4))
    assert not case.ours(**probe, dropout_p=1.0).any()


@pytest.mark.compiled
@pytest.mark.parametrize("pattern", ["Gs", "Ls"])
def test_dropout_keeps_the_mean_and_is_independent(device, pattern):
    bag = gt.Bag(pack([nx.complete_graph(13)] * 40, device))
    q = torch.zeros(bag.num_rows, 2, 3, device=device)
    v = torch.eye(13, device=device).repeat(bag.num_roots, 1)[:, None].repeat(1, 2, 1)
    kept = 13 * gt.subgraph_attention(q, q.clone(), v, bag, pattern, att=q[0], dropout_p=0.4)
    assert kept.mean().item() == pytest.approx(1, abs=0.01)
    for axis in range(3):
        assert (kept * kept.roll(1, axis)).mean().item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("pattern", ["Ls", "Lv"])
def test_edge_terms_follow_the_listing(device, pattern):
    # Both ways; one way; a repeat; a loop.
    edge_index, case = np.array([[0, 1, 1, 1, 2], [1, 0, 2, 2, 2]]), Case(pattern, [nx.path_graph(3)])
    inputs = {**case.inputs, "edge_attr": torch.randn(5, 2, 3).double()}
    del inputs["loop_attr"]
    bag = gt.Bag(gt.Graphs(edge_index).to(device))
    found = results(partial(gt.subgraph_attention, bag=bag, pattern=pattern), inputs, device, torch.float32)
    arrays = {name: value.numpy() for name, value in inputs.items()}
    assert_allclose(
        found["output 0"],
        gt.reference.subgraph_attention(**arrays, edge_index=edge_index, n=3, pattern=pattern),
        atol=1e-5,
    )
    assert found["d_edge_attr"].flatten(1).any(1).tolist() == [True, True, True, False, False]


@pytest.mark.parametrize("pattern", ["G", "Lv"])
def test_nan_stays_in_its_graph(device, pattern):
    case = Case(pattern, [nx.path_graph(2), nx.path_graph(3), nx.path_graph(2)])
    case.inputs["k"][4:13] = torch.nan
    found = results(case.ours, case.inputs, device, torch.float32)
    for name in ("output 0", "d_q", "d_k", "d_v"):
        assert found[name].isnan().flatten(1).any(1).tolist() == [False] * 4 + [True] * 9 + [False] * 4, name


def test_an_empty_bag(device):
    assert not Case("Ls", roots=[]).check(device)["d_att"].any()


@pytest.mark.parametrize("pattern", ["Gv", "Ls"])
def test_opcheck(device, pattern):
    case = Case(pattern, [nx.path_graph(2)])
    axis, arcs = case.bag.to(device).layout(pattern)
    q, k, v, att = (case.inputs[name].to(device, torch.float32).requires_grad_() for name in ("q", "k", "v", "att"))
    terms = None if arcs is None else torch.randn(4, 2, 3, device=device, requires_grad=True)
    arguments = (q, k, v, att, terms, None, *axis[:3], *(arcs or [None] * 8), axis.across, 0.2, 0.0)
    assert set(torch.library.opcheck(torch.ops.gist_triton.attend.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.compiled
@pytest.mark.parametrize("pattern", ["Gv", "Ls"])
def test_compiles_once_for_all_sizes(device, pattern):
    torch.compiler.reset()
    compiled = torch.compile(gt.subgraph_attention, fullgraph=True, dynamic=True)
    # Torch ties together sizes that happen to be equal in the first call, so those differ.
    for stance, sizes in (("default", (7, 12, 4, 4, 9)), ("fail_on_recompile", (9, 5, 14, 6))):
        case = Case(pattern, [sparse(n) for n in sizes])
        with torch.compiler.set_stance(stance):
            assert_matches(
                partial(compiled, bag=case.bag.to(device), pattern=pattern), case.oracle, case.inputs, device
            )


def test_autocast(device):
    case = Case("Lv", [nx.cycle_graph(4)])
    inputs = {name: value.to(device, torch.float32).requires_grad_() for name, value in case.inputs.items()}
    with torch.autocast(device.type, torch.bfloat16):
        out = case.ours(**{**inputs, "q": inputs["q"].bfloat16()})
    out.sum().backward()
    assert out.dtype == torch.bfloat16
    assert_allclose(numpy(out), case.reference(), atol=0.05)
    assert all(value.grad.dtype == torch.float32 for value in inputs.values())


def test_backward_keeps_one_float_for_each_row_and_head():
    case, saved = Case("Gs"), []
    inputs = {name: value.float().requires_grad_() for name, value in case.inputs.items()}
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor), lambda tensor: tensor):
        out = case.ours(**inputs)
    given = sum(tensor.numel() for tensor in (out, *inputs.values()))
    assert sum(tensor.numel() for tensor in saved if tensor.is_floating_point()) == given + 2 * len(out)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_weights_for_inspection(pattern):
    case = Case(pattern, roots=[1, 2, 4, 5, 8])
    v, rows = case.inputs.pop("v"), slice(6, None)
    weights = gt.subgraph_attention_weights(**case.inputs, bag=case.bag, pattern=pattern, graph=3)
    torch.testing.assert_close(torch.einsum("hij,jhd->ihd", weights, v[rows]), case.oracle(**case.inputs, v=v)[rows])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"pattern": "ls"}, ValueError, "pattern must be one of"),
        ({"bag": pack(nx.path_graph(2))}, TypeError, r"Bag\(graphs\)"),
        ({"q": torch.ones(2, 2, 3)}, ValueError, r"q must have shape \[R=4, H, D\]"),
        ({"k": torch.ones(4, 2, 4)}, ValueError, "k must have shape"),
        ({"v": torch.ones(4, 1, 3)}, ValueError, "v must have shape"),
        ({"v": torch.ones(4, 2, 129)}, ValueError, "from 1 to 128"),
        ({"v": torch.ones(4, 2, 3).half()}, TypeError, "one dtype"),
        ({"k": torch.ones(4, 2, 3, device="meta")}, ValueError, "one device"),
        ({"att": torch.ones(1, 2, 3)}, ValueError, "att must have shape"),
        ({"att": torch.ones(2, 3), "scale": 1.0}, ValueError, "scale is for dot-product"),
        ({"edge_attr": torch.ones(2, 2, 3)}, ValueError, "E=1"),
        ({"pattern": "G", "loop_attr": torch.ones(2, 2, 3)}, ValueError, "local masks"),
        ({"dropout_p": 1.5}, ValueError, "dropout_p"),
    ],
)
def test_bad_input(change, error, message):
    x = torch.ones(4, 2, 3)
    with pytest.raises(error, match=message):
        gt.subgraph_attention(
            **{"q": x, "k": x, "v": x, "bag": gt.Bag(pack(nx.path_graph(2))), "pattern": "Ls", **change}
        )
