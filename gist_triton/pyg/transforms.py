"""Transforms that attach GIST features to a `Data`."""

import inspect
from typing import Any

from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from gist_triton.graphs import Graphs
from gist_triton.ops.features import gist
from gist_triton.ops.links import link_gist

_OPTIONS = ("method", "num_hashes", "precision", "seed", "dtype")


class _FeatureTransform(BaseTransform):
    def __init__(self, k: int, options: dict[str, Any], **own: Any) -> None:
        if unknown := options.keys() - _OPTIONS:
            raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(_OPTIONS)}")
        defaults = inspect.signature(gist).parameters
        self.options = {"k": k, **own, **{name: options.get(name, defaults[name].default) for name in _OPTIONS}}

    def __repr__(self) -> str:
        # PyG compares this with what a processed data set was made by, so it names every option.
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.options.items())})"


class AddGIST(_FeatureTransform):
    """Store all pairs' features as `data.gist`, [n², k² + 2k]. A batch's are in the order of `gist`.

    `options` are `method`, `num_hashes`, `precision`, `seed` and `dtype`, as for `gist`.
    """

    def __init__(self, k: int = 3, **options: Any) -> None:
        super().__init__(k, options)

    def forward(self, data: Data) -> Data:
        data.gist = gist(Graphs.from_pyg(data), **self.options)
        return data


class AddLinkGIST(_FeatureTransform):
    """Store `link_gist` of `data.edge_label_index` as `data.edge_label_gist`, [Q, k² + 2k]."""

    def __init__(self, k: int = 3, *, folds: int = 1, **options: Any) -> None:
        super().__init__(k, options, folds=folds)

    def forward(self, data: Data) -> Data:
        if "edge_label_index" not in data:
            raise ValueError("data has no edge_label_index; apply RandomLinkSplit first, without split_labels")
        data.edge_label_gist = link_gist(Graphs.from_pyg(data), data.edge_label_index, **self.options)
        return data
