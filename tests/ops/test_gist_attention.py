from functools import partial

import networkx as nx
import pytest
import torch
from numpy.testing import assert_allclose

import gist_triton as gt
from gist_triton.ops.backend import uses_triton
from tests.attention_support import assert_matches, results
from tests.support import all_pairs, numpy, pack, sparse

softmax = pytest.importorskip("torch_geometric.utils").softmax


class Case:
    """Random inputs for graphs of these sizes, and the op written out over a list of all pairs."""

    def __init__(self, sizes=(1, 0, 6, 3), shape=(2, 3, 5), table_rows=None):
        graphs = [nx.empty_graph(n) for n in sizes]
        self.sizes, self.graphs, self.pairs = sizes, pack(graphs), torch.from_numpy(all_pairs(graphs))
        (heads, width, value_width), nodes, pairs = shape, self.graphs.num_nodes, self.graphs.num_pairs
        # Row 0 takes most of the gradient, and the last row takes none.
        self.index = table_rows and (torch.rand(pairs) ** 6 * (table_rows - 1)).long()
        sizes = {"q": (nodes, width), "k": (nodes, width), "v": (nodes, value_width), "e": (table_rows or pairs, width)}
        self.inputs = {name: torch.randn(rows, heads, size).double() for name, (rows, size) in sizes.items()}

    def oracle(self, q, k, v, e, scale=None, keep=1):
        u, w = self.pairs
        z = (q[u] + k[w]) * (e if self.index is None else e[self.index])
        weights = (softmax(z.sum(-1) * (scale or q.shape[2] ** -0.5), u) * keep)[:, :, None]
        return torch.zeros_like(v).index_add(0, u, weights * v[w]), torch.zeros_like(q).index_add(0, u, weights * z)

    def ours(self, q, k, v, e, function=gt.gist_attention, **options):
        index = None if self.index is None else self.index.to(q.device)
        return function(q, k, v, e, self.graphs.to(q.device), index=index, **options)

    def check(self, device, dtype=torch.float32, score_size=0, **options):
        ours, oracle = partial(self.ours, **options), partial(self.oracle, **options)
        return assert_matches(ours, oracle, self.inputs, device, dtype, score_size)


both_forms = pytest.mark.parametrize("table_rows", [None, 4], ids=["pairs", "table"])


@pytest.mark.sanitize
@both_forms
def test_outputs_and_gradients(device, table_rows):
    case = Case(table_rows=table_rows)
    found = case.check(device)
    q, k, v, e = case.inputs.values()
    e = e if case.index is None else e[case.index]
    for g in (0, 2, 3):
        nodes, pairs = (slice(*ptr[g : g + 2]) for ptr in (case.graphs.node_ptr, case.graphs.pair_ptr))
        expected = gt.reference.gist_attention(*map(numpy, (q[nodes], k[nodes], v[nodes], e[pairs])))
        for at in range(2):
            assert_allclose(found[f"output {at}"][nodes], expected[at], atol=1e-5)


@pytest.mark.sanitize
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("table_rows", [4, 900])
def test_table_and_pairs_agree_when_one_row_is_busy(device, deterministic, table_rows):
    torch.use_deterministic_algorithms(deterministic)
    case = Case((21, 2), (2, 4, 4), table_rows)
    case.index = case.index.int()
    found, index = case.check(device), case.index
    case.index = None
    by_pair = results(lambda e, **rest: case.ours(e=e[index], **rest), case.inputs, device, torch.float32)
    torch.testing.assert_close(found, by_pair, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 8, 8), (5, 33, 17), (2, 128, 128)], ids=str)
def test_head_counts_and_widths(device, shape):
    Case((3, 2), shape, 4).check(device, scale=0.3)


@both_forms
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision(device, dtype, table_rows):
    Case((4, 2), table_rows=table_rows).check(device, dtype)


def test_float64_on_the_cpu():
    Case(table_rows=4).check("cpu", torch.float64)


def test_strided_inputs_and_one_unused_result(device):
    case = Case((4,), table_rows=4)

    def sliced(function, x):
        return function(x[:, 0, :, :3], x[:, 1, :, 2:], x[:, 2], x[:, 0, :, ::2])[1].transpose(0, 1)

    assert_matches(partial(sliced, case.ours), partial(sliced, case.oracle), {"x": torch.randn(4, 3, 2, 5)}, device)


def test_scores_of_ten_thousand(device):
    case = Case((5,), table_rows=4)
    case.inputs["q"] *= 1e4
    case.inputs["e"] = case.inputs["e"][:1] + 1e-4 * case.inputs["e"]
    case.check(device, score_size=1e4)


@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 5, 2), (8, 8, 8)], ids=str)
def test_scores_that_climb_at_each_heads_own_pace(shape):
    case = Case((40,), shape, table_rows=4)
    case.inputs["e"] = 1 + 0.01 * case.inputs["e"]
    case.inputs["k"] += torch.arange(40)[:, None, None] * torch.linspace(1.5, -0.5, shape[0])[:, None]
    case.check("cpu", score_size=200)


@pytest.mark.compiled
@pytest.mark.parametrize("table_rows", [None, 50, 200_000])
@pytest.mark.parametrize("count", [2, 7])
def test_a_large_graph_among_small_ones_is_reproducible(device, threads, table_rows, count):
    threads(count)
    case = Case((3, 500, 1, 40), (8, 8, 8), table_rows)
    case.check(device)
    torch.use_deterministic_algorithms(True)
    first, second = (results(case.ours, case.inputs, device, torch.float32) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@both_forms
def test_threads_take_whole_small_graphs(threads, table_rows):
    threads(3)
    Case((0, 20, 1, 0, 13) * 50 + (0,), (8, 8, 8), table_rows).check("cpu")


@both_forms
def test_dropout_gradients_follow_the_forward_mask(device, table_rows):
    case = Case((2, 3), table_rows=table_rows)

    def ours(**inputs):
        torch.manual_seed(5)
        return case.ours(**inputs, dropout_p=0.4)

    probe = {name: value.to(device, torch.float32) for name, value in case.inputs.items()}
    weights = ours(**{**probe, "v": torch.eye(5, device=device)[:, None].repeat(1, 2, 1)})[0].cpu()
    keep = weights[case.pairs[0], :, case.pairs[1]] > 0
    assert 0 < keep.sum() < keep.numel()
    assert_matches(ours, partial(case.oracle, keep=keep.double() / 0.6), case.inputs, device)


@pytest.mark.compiled
def test_dropout_keeps_the_mean(device):
    case = Case((300,))
    q, k, v, e = (value.to(device, torch.float32) for value in case.inputs.values())
    totals = case.ours(q, k, torch.ones_like(v), e * 0, dropout_p=0.25)[0]
    assert totals.mean().item() == pytest.approx(1, abs=0.005)
    assert totals.std().item() == pytest.approx((0.25 / 0.75 / 300) ** 0.5, rel=0.15)


def test_a_graph_does_not_depend_on_its_batch(device):
    alone, batch = Case((4,)), Case((3, 4, 2))
    places = {"q": 3, "k": 3, "v": 3, "e": 9}
    for name, value in alone.inputs.items():
        batch.inputs[name].fill_(torch.nan)[places[name] :][: len(value)] = value
    expected, found = (
        case.ours(*(x.to(device, torch.float32) for x in case.inputs.values())) for case in (alone, batch)
    )
    for at in range(2):
        assert torch.equal(found[at][3:7], expected[at])


@pytest.mark.sanitize
@pytest.mark.parametrize("stray", [-1, 4, 2**40])
def test_an_index_out_of_range_is_never_read(device, stray):
    case = Case((2, 3), table_rows=4)
    case.index[0] = stray
    if not uses_triton(device):
        with pytest.raises(IndexError, match="out of range for the 4 rows"):
            case.check(device)
        return
    for deterministic in (False, True):
        torch.use_deterministic_algorithms(deterministic)
        found = results(case.ours, case.inputs, device, torch.float32)
        assert found["output 0"].isnan().flatten(1).all(1).tolist() == [True, False, False, False, False]
        assert found["d_k"][2:].isfinite().all()


def test_no_nodes(device):
    assert Case((0,)).check(device)["d_e"].shape == (0, 2, 3)


@both_forms
def test_opcheck(device, table_rows):
    case = Case((2,), table_rows=table_rows)
    inputs = [value.to(device, torch.float32).requires_grad_() for value in case.inputs.values()]
    arguments = (*inputs, table_rows and case.index.to(device), None, *case.graphs.to(device).packed[:3], 0.5, 0.0)
    assert set(torch.library.opcheck(torch.ops.gist_triton.gist_attention.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.compiled
def test_compiles_once_for_all_sizes(device):
    torch.compiler.reset()
    compiled = torch.compile(gt.gist_attention, fullgraph=True, dynamic=True)
    for stance, sizes, rows in (("default", (7, 12, 4, 4, 9), 11), ("fail_on_recompile", (9, 5, 14), 30)):
        case = Case(sizes, table_rows=rows)
        graphs, index = case.graphs.to(device), case.index.to(device)
        with torch.compiler.set_stance(stance):
            assert_matches(partial(compiled, graphs=graphs, index=index), case.oracle, case.inputs, device)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"e": torch.ones(3, 2, 3)}, ValueError, r"e must have shape \[P=4, H=2, D=3\]"),
        ({"e": torch.ones(4, 2, 3).double()}, TypeError, "one dtype"),
        ({"q": torch.ones(3, 2, 3)}, ValueError, "N=2"),
        ({"index": torch.zeros(4)}, TypeError, "int32 or int64"),
        ({"index": torch.zeros(3).long()}, ValueError, "P=4"),
        ({"index": torch.zeros(4).long(), "e": torch.ones(0, 2, 3)}, IndexError, "no rows"),
    ],
)
def test_bad_input(change, error, message):
    x = torch.ones(2, 2, 3)
    with pytest.raises(error, match=message):
        gt.gist_attention(**{"q": x, "k": x, "v": x, "e": torch.ones(4, 2, 3), "graphs": pack(sparse(2)), **change})
