"""Rewrite the tables of the docs from the committed results: `python -m perf.tables`.

A table follows a comment that names it, as in `<!-- table: cases exact -->`.
"""

import re
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gist_triton.bench import report
from perf import measured

DOCS = Path(__file__).parents[1] / "docs"
_PUBLISHED_ROC_AUC = {"BBBP": 70.6, "BACE": 86.0, "ClinTox": 88.2, "SIDER": 61.3, "Tox21": 77.2}


def _markdown(header: str, rows: Iterable[Iterable[object]]) -> str:
    names = header.split(" | ")
    lines = [names, ["---"] * len(names), *([str(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cases(pattern: str) -> str:
    return report.table(measured.cases("cpu", pattern))


def sweep() -> str:
    rows = []
    for family, pattern in measured.FAMILIES.items():
        found = {name: report.speed_up(case) for name, case in measured.cases("sweep-cpu", pattern).items()}
        if ratios := {name: ratio for name, ratio in found.items() if ratio}:
            worst = ", ".join(f"{name} {ratios[name]:.1f}×" for name in sorted(ratios, key=ratios.__getitem__)[:3])
            rows.append([family, len(ratios), f"{statistics.geometric_mean(ratios.values()):.1f}×", worst])
    return _markdown("Op | Cases | Geometric mean | The three worst", rows)


def growth() -> str:
    rows = []
    for name, law in measured.load("growth-cpu")["laws"].items():
        small, large = law["points"]
        ratios = (
            f"{large[key] / small[key]:,.0f}× ({10 ** law[power]:,}×)"
            for key, power in (("ms", "time_power"), ("peak_mb", "memory_power"))
        )
        rows.append([name, f"{small['size']:,} to {large['size']:,}", *ratios])
    return _markdown("Op, and what grows | Sizes | Time (its complexity) | Peak memory (its complexity)", rows)


def _score(scores: dict[str, Any]) -> str:
    if "mae" in scores:
        return f"{scores['mae']:.3f}"
    return f"ROC-AUC {100 * scores['roc_auc']:.1f}, AP {scores['average_precision']:.3f}"


def runs(pattern: str) -> str:
    rows = [
        [
            name,
            _score(run["validation"]),
            _score(run["test"]),
            f"{run['parameters']:,}",
            f"{run['best_epoch']} of {run['epochs']}",
            f"{run['seconds_per_epoch']:.0f}",
            f"{run['cpu_seconds'] / 60:.1f}",
            f"{run['peak_mb']:,.0f}",
        ]
        for name, run in measured.load("accuracy").items()
        if re.match(pattern, name)
    ]
    return _markdown(
        "Run | Validation | Test | Parameters | Best epoch | Seconds an epoch | CPU minutes | Peak MB", rows
    )


def molecule_net() -> str:
    rows = []
    for name, published in _PUBLISHED_ROC_AUC.items():
        seeds = [run for key, run in measured.load("accuracy").items() if key.startswith(f"{name.lower()}-")]
        scores = ([100 * run[side]["roc_auc"] for run in seeds] for side in ("test", "forest"))
        spreads = (f"{statistics.mean(own):.1f} ± {statistics.stdev(own):.1f}" for own in scores)
        minutes = statistics.mean(run["cpu_seconds"] for run in seeds) / 60
        rows.append([name, *spreads, published, seeds[0]["epochs"], f"{minutes:.1f}"])
    return _markdown("Data | GIST | Random forest | GIST paper | Epochs | CPU minutes a run", rows)


def expressivity() -> str:
    rows = [
        [name, own["pairs"], *own["not_told_apart"].values()] for name, own in measured.load("expressivity").items()
    ]
    return _markdown("Set | Pairs | GIST, k = 3 | GIST, k = 6 | Subgraphormer", rows)


TABLES: dict[str, Callable[..., str]] = {
    table.__name__: table for table in (cases, sweep, growth, runs, molecule_net, expressivity)
}


def filled(page: str) -> str:
    def replacement(found: re.Match[str]) -> str:
        name, *arguments = found[2].split()
        return f"{found[1]}{TABLES[name](*arguments)}\n"

    return re.sub(r"(<!-- table: (.*) -->\n)(?:\|.*\n)*", replacement, page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(filled(path.read_text()))
