import copy
import pickle

import networkx as nx
import pytest
import torch
from torch import nn

import gist_triton as gt
from tests.support import pack

NETWORKS = [nx.cycle_graph(5), nx.empty_graph(0), nx.path_graph(3)]


def test_bias_is_the_mlp_of_each_pair_and_masks_padding(device):
    graphs, layer = pack(NETWORKS, device), gt.nn.GISTBias(2, k=2).to(device)
    bias, features = layer(graphs), gt.gist(graphs, 2)
    assert bias.shape == (3, 2, 5, 5)
    torch.testing.assert_close(bias[2, :, :3, :3], layer.structure(features[25:].log1p()).T.view(2, 3, 3))
    torch.testing.assert_close(layer(graphs, features), bias)
    x = torch.randn(3, 2, 5, 4, device=device, requires_grad=True)
    out = nn.functional.scaled_dot_product_attention(x, x, x, bias)
    alone = x[2:, :, :3]
    expected = nn.functional.scaled_dot_product_attention(alone, alone, alone, layer(pack(NETWORKS[2], device)))
    torch.testing.assert_close(out[2:, :, :3], expected)
    out.square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())
    assert layer.structure[0].weight.grad.any()


@pytest.mark.compiled
def test_encoders_agree_in_training_and_inference(device):
    graphs, layer = pack(NETWORKS, device), gt.nn.GISTBias(2, flat=True).to(device)
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    encoder = gt.nn.without_fast_path(nn.TransformerEncoder(block, 2)).to(device)
    x = graphs.to_dense(torch.randn(8, 8, device=device))[0]
    expected = encoder(x, mask=layer(graphs))
    attention = nn.MultiheadAttention(8, 2, batch_first=True).to(device)
    attended = attention(x, x, x, attn_mask=layer(graphs))[0]
    with torch.no_grad():
        for twin in (encoder, copy.deepcopy(encoder), pickle.loads(pickle.dumps(encoder))):
            torch.testing.assert_close(twin.eval()(x, mask=layer(graphs)), expected)
        torch.testing.assert_close(attention.eval()(x, x, x, attn_mask=layer(graphs))[0], attended)
        torch.testing.assert_close(encoder(x[2:, :3], mask=layer(pack(NETWORKS[2], device))), expected[2:, :3])
