"""The attention ops in PyG, dense torch and FlexAttention. Each builds its indices once, outside the timing."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import leaky_relu, pad, scaled_dot_product_attention
from torch_geometric.utils import scatter, softmax

import gist_triton as gt
from gist_triton.bench.workloads import Workload

Attention = Callable[..., Tensor | tuple[Tensor, Tensor]]


def _lines(bag: gt.Bag, pattern: str) -> tuple[Tensor, Tensor]:
    """Each row's group, outside which it never attends, and its item along the group."""
    subgraph, node = bag.coordinates()
    return {"s": (subgraph, node), "v": (node, subgraph), "G": (bag.batch, node)}[pattern[-1]]


def _padded_groups(group: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each group's rows [groups, longest], which of those are real, and each row's flat place among them."""
    sizes = group.bincount()
    real = torch.arange(int(sizes.max()), device=group.device) < sizes[:, None]
    rows, place = torch.zeros_like(real, dtype=torch.int64), torch.empty_like(group)
    rows[real] = order = group.argsort(stable=True)
    place[order] = real.flatten().nonzero().squeeze(1)
    return rows, real, place


def _adjacent(work: Workload) -> Tensor:
    joined = torch.eye(work.num_nodes, dtype=torch.bool, device=work.ptr.device)
    joined[tuple(work.edge_index)] = True
    return joined


def _runs(starts: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Each run's number and its members, starts[run] + 0, 1, ..., for all runs in turn."""
    run = torch.repeat_interleave(sizes)
    return run, torch.arange(len(run), device=run.device) + (starts - sizes.cumsum(0) + sizes)[run]


def product_edges(work: Workload, bag: gt.Bag, pattern: str) -> tuple[Tensor, Tensor, Tensor]:
    """Each edge's query row, in order, and its key row. Under a local mask, also its column of `edge_index`, or E."""
    if pattern.startswith("G"):
        group = _lines(bag, pattern)[0]
        sizes = group.bincount()
        i, place = _runs((sizes.cumsum(0) - sizes)[group], sizes[group])
        return i, group.argsort(stable=True)[place], place
    (subgraph, node), nodes = bag.coordinates(), torch.arange(work.num_nodes, device=bag.device)
    source, target = torch.cat([work.edge_index, nodes.expand(2, -1)], 1)
    degree, own = target.bincount(), node if pattern == "Ls" else bag.roots[subgraph]
    i, place = _runs((degree.cumsum(0) - degree)[own], degree[own])
    arc = target.argsort(stable=True)[place]
    column = arc.clamp(max=work.edge_index.shape[1])
    if pattern == "Ls":
        return i, i + source[arc] - own[i], column
    other = torch.full_like(nodes, -1).index_copy(0, bag.roots, nodes[: bag.num_roots])[source[arc]]
    j = i + (other - subgraph[i]) * work.ptr.diff()[bag.batch[i]]
    return i[other >= 0], j[other >= 0], column[other >= 0]


def product_graph(work: Workload, bag: gt.Bag, pattern: str) -> Attention:
    """The steps of GATv2Conv, or without `att` of TransformerConv, over the edges of the product graph."""
    (i, j, column), count = product_edges(work, bag, pattern), bag.num_rows

    def attend(q: Tensor, k: Tensor, v: Tensor, att: Tensor | None = None, terms: Tensor | None = None) -> Tensor:
        query, key = q.index_select(0, i), k.index_select(0, j)
        value = key if v is k else v.index_select(0, j)
        if terms is not None:
            key = key + pad(terms, (0, 0, 0, 0, 0, 1)).index_select(0, column)
        scores = (
            (query * key).sum(-1) * q.shape[2] ** -0.5 if att is None else (leaky_relu(query + key, 0.2) * att).sum(-1)
        )
        return scatter(softmax(scores, i, num_nodes=count).unsqueeze(-1) * value, i, dim_size=count)

    return attend


def dense_groups(work: Workload, bag: gt.Bag, pattern: str) -> Attention:
    rows, real, place = _padded_groups(_lines(bag, pattern)[0])

    def attend(q: Tensor, k: Tensor, v: Tensor, att: Tensor | None = None) -> Tensor:
        q, k, v = (x.index_select(0, rows.flatten()).unflatten(0, rows.shape).transpose(1, 2) for x in (q, k, v))
        if att is None:
            out = scaled_dot_product_attention(q, k, v, real[:, None, None])
        else:
            scores = (leaky_relu(q[:, :, :, None] + k[:, :, None], 0.2) * att[:, None, None]).sum(-1)
            out = scores.masked_fill(~real[:, None, None], -torch.inf).softmax(-1) @ v
        return out.transpose(1, 2).flatten(0, 1).index_select(0, place)

    return attend


def flex(work: Workload, bag: gt.Bag, pattern: str) -> Attention:
    """Rows are put in group order, which leaves the fewest blocks. Heads narrower than 16 are padded."""
    group, item = _lines(bag, pattern)
    group, order = group.sort(stable=True)
    item, back, joined, rows = item[order], order.argsort(), _adjacent(work), bag.num_rows

    def allowed(batch: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return (group[i] == group[j]) & joined[item[i], item[j]]

    blocks = torch.compile(create_block_mask)(allowed, None, None, rows, rows, device=bag.device)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        width = q.shape[2]
        padded = (pad(x, (0, max(0, 16 - width))) for x in (q, k, v))
        q, k, v = ((x[order] if pattern == "Lv" else x).transpose(0, 1)[None] for x in padded)
        out = flex_attention(q, k, v, block_mask=blocks, scale=width**-0.5)[0].transpose(0, 1)[:, :, :width]
        return out[back] if pattern == "Lv" else out

    return attend


def gist_pair_list(work: Workload, index: Tensor | None) -> Attention:
    (u, w), nodes = work.all_pairs(), work.num_nodes

    def attend(q: Tensor, k: Tensor, v: Tensor, e: Tensor) -> tuple[Tensor, Tensor]:
        z = (q.index_select(0, u) + k.index_select(0, w)) * (e if index is None else e.index_select(0, index))
        weights = softmax(z.sum(-1) * q.shape[2] ** -0.5, u, num_nodes=nodes).unsqueeze(-1)
        return scatter(weights * v.index_select(0, w), u, dim_size=nodes), scatter(weights * z, u, dim_size=nodes)

    return attend


def gist_padded(work: Workload, index: Tensor | None) -> Attention:
    graphs = work.graphs()
    rows, real, place = _padded_groups(graphs.batch)
    pair_rows = torch.arange(graphs.num_pairs, device=graphs.device) if index is None else index
    pair_rows = graphs.to_dense(pair_rows, kind="pair")[0]

    def attend(q: Tensor, k: Tensor, v: Tensor, e: Tensor) -> tuple[Tensor, Tensor]:
        q, k, v = (x.index_select(0, rows.flatten()).unflatten(0, rows.shape) for x in (q, k, v))
        z = (q[:, :, None] + k[:, None]) * e.index_select(0, pair_rows.flatten()).unflatten(0, pair_rows.shape)
        weights = (z.sum(-1) * q.shape[3] ** -0.5).masked_fill(~real[:, None, :, None], -torch.inf).softmax(2)
        values, pair_values = torch.einsum("guwh,gwhd->guhd", weights, v), (weights.unsqueeze(-1) * z).sum(2)
        return values.flatten(0, 1).index_select(0, place), pair_values.flatten(0, 1).index_select(0, place)

    return attend
