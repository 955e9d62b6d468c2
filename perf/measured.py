"""The committed measurements."""

import json
import re
from pathlib import Path
from typing import Any

FAMILIES = {
    "Exact features": "exact",
    "Sketched features": "sketch",
    "Local masks": "L",
    "Global masks": "G",
    "GIST attention": "gist-attention",
    "Swapped GAT layers": "gat",
    "Training steps": "step",
}


def load(name: str) -> dict[str, Any]:
    return json.loads((Path(__file__).parent / "results" / f"{name}.json").read_text())


def cases(name: str, pattern: str) -> dict[str, Any]:
    return {case: figures for case, figures in load(name)["cases"].items() if re.match(pattern, case)}
