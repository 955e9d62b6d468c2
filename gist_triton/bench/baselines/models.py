"""The two models in plain torch and PyG, on the weights of ours. All structure is computed beforehand."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import gist_triton as gt
from gist_triton.bench.baselines import attention
from gist_triton.bench.workloads import Workload
from gist_triton.models.common import pooled
from gist_triton.models.subgraphormer import distance_marks
from gist_triton.ops.point import point_rows


def gist(model: Any, work: Workload, atoms: Tensor, bonds: Tensor) -> Callable[[], Tensor]:
    """A vector for each pair, and attention over the list of pairs, which is faster than over padded ones."""
    graphs, encoder, attend = work.graphs(), model.encoder, attention.gist_pair_list(work, None)
    table, index = encoder.table(graphs, bonds)
    features, same, joined, bond = table[index].split([encoder.gist_width, 1, 1, 1], 1)
    features, kind = features.log1p(), (same + joined * (2 + bond)).long().squeeze(1)
    diagonal, batch, count = graphs.diagonal, graphs.batch, graphs.num_graphs

    def forward() -> Tensor:
        relation = encoder.relation.weight
        kinds = torch.cat([relation[:2], relation[2] + encoder.edge.categories[0].weight])
        e = encoder.structure(features) + torch.nn.functional.embedding(kind, kinds)
        x = model.node_embedding(atoms) + model.own_structure(e.index_select(0, diagonal))
        for block in model.blocks:
            layer = block.attention
            q, k, v = layer.qkv(x).unflatten(1, (3, layer.heads, -1)).unbind(1)
            sums = attend(q, k, v, e.unflatten(1, (layer.heads, -1)))
            x = block.attention_norm(x + layer.output(torch.cat(list(sums), 1).flatten(1)))
            x = block.feed_forward_norm(x + block.feed_forward(x))
        return model.head(pooled(x, batch, count))

    return forward


def subgraphormer(model: Any, work: Workload, atoms: Tensor, bonds: Tensor) -> Callable[[], Tensor]:
    """GATv2's steps on the product graphs. Bonds are projected once each, where GATv2Conv would do each copy."""
    bag = gt.Bag(work.graphs())
    (subgraph, node), marks, sources = bag.coordinates(), distance_marks(bag), point_rows(bag, "vv")
    attend = {pattern: attention.product_graph(work, bag, pattern) for pattern in ("Ls", "Lv")}
    batch, count = bag.graphs.batch, bag.graphs.num_graphs

    def forward() -> Tensor:
        x, embedded = (
            model.node_embedding(atoms).index_select(0, node) + model.marks(marks),
            model.edge_embedding(bonds),
        )
        for block in model.blocks:
            *pieces, moved = nn.Linear.forward(block.project, x).unflatten(1, (-1, *block.head_shape)).unbind(1)
            parts: list[Any] = [
                attend[pattern](q, k, k, att, block.bond_maps[pattern](embedded).unflatten(1, block.head_shape))
                for pattern, att, q, k in zip(block.patterns, block.att, pieces[::2], pieces[1::2], strict=True)
            ]
            parts.append((1 + block.points[0].eps) * moved + moved.index_select(0, sources))
            x = nn.Sequential.forward(block.join, torch.cat(parts, 1).flatten(1))
        return pooled(model.head(pooled(x, subgraph, len(batch))), batch, count, mean=True)

    return forward


FORWARDS = {"gist": gist, "subgraphormer": subgraphormer}
