"""The training runs of docs/accuracy.md: `GIST_DATA=FOLDER python -m perf.accuracy RUNS [--only REGEX]`.

Each is one `gist-triton train` on one thread. Its figures go to `results/accuracy.json`.
"""

import argparse
import csv
import json
import os
import re
import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from filelock import FileLock

from gist_triton.bench.workloads import data_folder
from perf.forest import forest_scores

_ZINC = "zinc12k.csv --target y --preset zinc-cpu"
_SHORT_GIST = f"{_ZINC} --epochs 10 --set dim=48 --set blocks=4 --set heads=6"
_MOLECULE_NET = {
    "bbbp": "BBBP.csv --target p_np",
    "bace": "bace.csv.gz --target Class",
    "clintox": "clintox.csv --target *",
    "sider": "sider.csv --target *",
    "tox21": "tox21.csv --target NR-* --target SR-*",
}
RUNS = {
    "zinc-gist": _ZINC,
    "zinc-subgraphormer": f"{_ZINC} --model subgraphormer",
    **{f"{name}-{seed}": f"{run} --seed {seed}" for seed in range(3) for name, run in _MOLECULE_NET.items()},
    **{f"short-k{k}": f"{_SHORT_GIST} --set k={k}" for k in range(4)},
    "short-sketch": f"{_SHORT_GIST} --set k=3 --set method=sketch",
    **{
        f"short-share{share}": f"{_ZINC} --model subgraphormer --epochs 3 --set share={share}"
        for share in (1, 0.5, 0.2)
    },
    "toxcast": "toxcast_data.csv.gz --target * --epochs 6",
    "hiv": "HIV.csv --target HIV_active --epochs 3",
    "muv": "muv.csv.gz --target * --epochs 2",
    "peptides": "peptides_func.csv.gz --target label_* --metric average_precision --epochs 2",
}


def measured(name: str, data: Path, folder: Path) -> dict[str, Any]:
    if folder.exists():  # a resumed run would report only part of its time
        raise SystemExit(f"{folder} exists; remove it, or leave that run out with --only")
    file, *options = RUNS[name].split()
    table = data / "molecules" / file
    command = [sys.executable, "-m", "gist_triton", "train", str(table), *options, "-o", str(folder)]
    process = subprocess.Popen(command, env={**os.environ, "OMP_NUM_THREADS": "1"})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{name} failed")
    run = json.loads((folder / "run.json").read_text())
    with open(folder / "metrics.csv") as history:
        seconds = [float(row["seconds"]) for row in csv.DictReader(history)]
    figures = {
        "command": RUNS[name],
        "epochs": len(seconds),
        "seconds_per_epoch": statistics.median(seconds),
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss * 1024 / 1e6,
        **{key: run["result"][key] for key in ("best_epoch", "parameters")},
    }
    scores = {part: run["result"][part] for part in ("validation", "test")}
    if name.split("-")[0] in _MOLECULE_NET:
        targets, seed = run["predictor"]["targets"], run["predictor"]["settings"]["seed"]
        with ProcessPoolExecutor(1) as pool:  # a later run's peak memory would start from this process's
            scores["forest"] = pool.submit(forest_scores, table, folder, targets, seed).result()
    for part, own in scores.items():
        figures[part] = {**own, "targets": len(own["targets"]), "left_out": len(own["left_out"])}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, metavar="RUNS", help="where the run folders go")
    parser.add_argument("--only", default="", metavar="REGEX")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent / "results" / "accuracy.json")
    options = parser.parse_args()
    if (data := data_folder()) is None:
        parser.error("set GIST_DATA to the folder that holds molecules/")
    for name in RUNS:
        if re.search(options.only, name):
            print(f"== {name}", flush=True)
            figures = measured(name, data, options.runs / name)
            with FileLock(options.runs / "lock"):  # several of these commands may run side by side
                results = json.loads(options.output.read_text()) if options.output.exists() else {}
                options.output.write_text(json.dumps({**results, name: figures}, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
