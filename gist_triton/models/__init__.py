"""Two small graph transformers. Each computes its structure from the batch that it is given."""

from gist_triton.models.gist_transformer import GISTTransformer
from gist_triton.models.subgraphormer import Subgraphormer

__all__ = ["GISTTransformer", "Subgraphormer"]
