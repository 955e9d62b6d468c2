"""The learning-curve picture."""

from pathlib import Path
from typing import Any

from gist_triton.extras import require


def draw_curve(history: list[dict[str, Any]], metric: str, path: Path) -> None:
    figure = require("matplotlib.figure", "train").Figure(figsize=(10, 3.6), layout="constrained")
    epochs = [row["epoch"] for row in history]
    panels = {"loss": ["train_loss", "validation_loss"], metric: [f"validation_{metric}"]}
    for axes, (label, names) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name in names:
            colour = "tab:blue" if name.startswith("train") else "tab:orange"
            axes.plot(epochs, [row[name] for row in history], ".-", color=colour, label=name.split("_")[0])
        axes.set(xlabel="epoch", ylabel=label)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=100)
