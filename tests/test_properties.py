"""Every op on seeded random ragged batches, on each back end, against the reference."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gist_triton as gt
from gist_triton.bag import PATTERNS
from tests.attention_support import assert_matches, results
from tests.support import numpy

HEADS, WIDTH = 2, 4


class Ragged:
    """Graphs of 0 to 9 nodes, with repeated, one-way and looping edges, and a random choice of roots."""

    def __init__(self, seed, device):
        self.random = random = np.random.default_rng(seed)
        self.sizes = [*random.integers(0, 10, random.integers(1, 4)).tolist(), int(random.integers(2, 7))]
        random.shuffle(self.sizes)
        self.own_edges = [random.integers(0, max(n, 1), (2, random.integers(0, 2 * n + 1))) for n in self.sizes]
        starts = np.cumsum([0, *self.sizes])
        self.ptr = torch.tensor(starts)
        self.edge_index = torch.tensor(np.hstack([e + at for e, at in zip(self.own_edges, starts, strict=False)]))
        self.roots = torch.tensor(np.flatnonzero(random.random(starts[-1]) < 0.6))
        self.edge_index = self.edge_index.to(device)
        self.graphs = gt.Graphs(self.edge_index, ptr=self.ptr)
        self.bag = gt.Bag(self.graphs, self.roots)

    def each(self, function, *arguments):
        return np.concatenate([function(e, n, *arguments) for e, n in zip(self.own_edges, self.sizes, strict=True)])

    def pairs(self):
        starts = self.ptr.tolist()
        return np.hstack([np.indices((b - a, b - a)).reshape(2, -1) + a for a, b in pairwise(starts)])


def randn(rows):
    return torch.randn(rows, HEADS, WIDTH)


@pytest.mark.parametrize("seed", range(4))
def test_features(device, seed):
    batch, k = Ragged(seed, device), 2 + seed % 2
    expected, pairs = batch.each(gt.reference.gist, k), batch.pairs()
    chosen = batch.random.integers(0, len(expected), 20)
    table, index = gt.gist_table(batch.graphs, k)
    assert_array_equal(numpy(table[index]), expected)
    assert_array_equal(numpy(gt.gist(batch.graphs, k, pairs=pairs[:, chosen])), expected[chosen])
    assert_array_equal(numpy(torch.cat(list(gt.gist_blocks(batch.graphs, k, block_rows=37)))), expected)
    assert_array_equal(numpy(gt.intersections(batch.graphs, k)), batch.each(gt.reference.intersections, k))

    def sketched(edges, n):
        return gt.reference.sketch_gist(*gt.reference.sketches(edges, n, k), np.indices((n, n)).reshape(2, -1))

    estimates, sketches = batch.each(sketched), gt.Sketches(batch.graphs, k)
    assert_allclose(numpy(sketches.gist()), estimates, atol=1e-4)
    assert_allclose(numpy(sketches.gist(pairs[:, chosen])), estimates[chosen], atol=1e-4)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("pattern", PATTERNS)
def test_subgraph_attention(device, pattern, seed):
    batch = Ragged(10 * PATTERNS.index(pattern) + seed, device)
    roots, masks = batch.roots.numpy(), []
    for edges, (start, stop) in zip(batch.own_edges, pairwise(batch.ptr.tolist()), strict=True):
        own = roots[(start <= roots) & (roots < stop)] - start
        masks.append(torch.from_numpy(gt.reference.subgraph_mask(edges, stop - start, pattern, own)))
    allowed = torch.block_diag(*masks)

    def oracle(q, k, v, att):
        scores = (torch.nn.functional.leaky_relu(q[:, None] + k, 0.2) * att).sum(-1)
        return torch.einsum("ijh,jhd->ihd", scores.masked_fill(~allowed[:, :, None], -torch.inf).softmax(1), v)

    inputs = {**{name: randn(len(allowed)) for name in "qkv"}, "att": randn(1)[0]}
    assert_matches(lambda **x: gt.subgraph_attention(bag=batch.bag, pattern=pattern, **x), oracle, inputs, device)


@pytest.mark.parametrize("seed", range(4))
def test_gist_attention(device, seed):
    batch = Ragged(100 + seed, device)
    (u, w), nodes = batch.pairs(), batch.graphs.num_nodes
    index = torch.randint(7, (len(u),))
    rows = torch.full((nodes, nodes), -1).index_put((torch.tensor(u), torch.tensor(w)), index)

    def oracle(q, k, v, e):
        z = (q[:, None] + k) * e[rows]
        weights = (z.sum(-1) * WIDTH**-0.5).masked_fill(rows[:, :, None] < 0, -torch.inf).softmax(1)
        return torch.einsum("uwh,whd->uhd", weights, v), torch.einsum("uwh,uwhd->uhd", weights, z)

    inputs = {**{name: randn(nodes) for name in "qkv"}, "e": randn(7)}
    assert_matches(
        lambda **x: gt.gist_attention(graphs=batch.graphs, index=index.to(device), **x), oracle, inputs, device
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["GATConv", "GATv2Conv"])
def test_swapped_layers(device, kind, seed):
    build, batch = getattr(pytest.importorskip("torch_geometric.nn"), kind), Ragged(200 + seed, device)
    theirs, ours = build(3, WIDTH, HEADS).double(), gt.accelerate(build(3, WIDTH, HEADS))
    ours.to(device).load_state_dict(theirs.state_dict())
    inputs, edge_index = {"x": torch.randn(batch.graphs.num_nodes, 3)}, batch.edge_index
    assert_matches(lambda x: ours(x, edge_index), lambda x: theirs(x, edge_index.cpu()), inputs, device)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("op", [*PATTERNS, "gist"])
def test_nan_in_one_graph_stays_in_that_graph(device, op, poison):
    graphs = gt.Graphs(torch.tensor([[0, 1, 3, 4, 6], [1, 2, 4, 5, 7]], device=device), ptr=[0, 3, 6, 9])
    bag = gt.Bag(graphs)
    inputs = {name: randn(9 if op == "gist" else 27) for name in "qkv"} | ({"e": randn(27)} if op == "gist" else {})

    def run(**x):
        return (
            gt.gist_attention(graphs=graphs, **x) if op == "gist" else gt.subgraph_attention(bag=bag, pattern=op, **x)
        )

    clean = results(run, inputs, device)
    for tensor in inputs.values():
        tensor.chunk(3)[1].fill_(poison)
    for name, found in results(run, inputs, device).items():
        assert found.chunk(3)[1].isnan().any(), name
        torch.testing.assert_close(found.chunk(3)[::2], clean[name].chunk(3)[::2], rtol=0, atol=0)


@pytest.mark.compiled
def test_later_changes_to_the_inputs_have_no_effect(device):
    batch = Ragged(0, device)
    graphs, bag, sketches = batch.graphs, batch.bag, gt.Sketches(batch.graphs)
    q, x, e = (randn(rows).to(device) for rows in (bag.num_rows, graphs.num_nodes, graphs.num_pairs))

    def everything():
        masked = [gt.subgraph_attention(q, q, q, bag, pattern) for pattern in PATTERNS]
        return gt.gist(graphs), sketches.gist(), gt.gist_attention(x, x, x, e, graphs), masked

    before = everything()
    handed_out = [graphs.node_ptr, graphs.pair_ptr, graphs.batch, bag.roots, bag.root_ptr, bag.row_ptr, bag.batch]
    for tensor in [batch.edge_index, batch.ptr, batch.roots, sketches.minima, *handed_out]:
        tensor.fill_(2**30).resize_(0)
    torch.testing.assert_close(everything(), before, rtol=0, atol=0)
