"""Training the models on any sequence of graphs, and predicting with the result. Needs the `train` extra."""

from gist_triton.data.graph import Graph
from gist_triton.training.loop import train
from gist_triton.training.predictor import Predictor
from gist_triton.training.run_folder import load
from gist_triton.training.settings import PRESETS, Settings
from gist_triton.training.splits import grouped_split

__all__ = ["PRESETS", "Graph", "Predictor", "Settings", "grouped_split", "load", "train"]
