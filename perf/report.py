"""The GPU check's results as a Markdown table: `python -m perf.report RESULTS.json`."""

import json
import sys
from pathlib import Path
from typing import Any


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _baseline(label: str, theirs: dict[str, Any], ours: dict[str, Any]) -> str:
    if "error" in theirs:
        return f"{label} failed"
    return f"{label} {theirs['ms'] / ours['ms']:.1f}× ({_number(theirs['peak_mb'])} MB)"


def table(results: dict[str, Any]) -> str:
    lines = [f"{results['machine']}, {results['data']} data", ""]
    lines += [
        "| Case | ms (given `Graphs`) | Peak MB | Share of copy bandwidth | Speed-up over (their peak) |",
        "|---|--:|--:|--:|---|",
    ]
    copy = results["machine"].get("copy_gb_per_s")
    for name, case in results["cases"].items():
        if "error" in case:
            lines.append(f"| {name} | | | | failed: {case['error']} |")
            continue
        share = f"{case['gb_per_s'] / copy:.0%}" if copy and "gb_per_s" in case else ""
        others = ", ".join(_baseline(label, theirs, case) for label, theirs in case["baselines"].items())
        prepared = f" ({_number(case['prepared_ms'])})" if "prepared_ms" in case else ""
        lines.append(f"| {name} | {_number(case['ms'])}{prepared} | {_number(case['peak_mb'])} | {share} | {others} |")
    lines += ["", *(f"{name}: {test['status']}" for name, test in results["tests"].items())]
    return "\n".join(lines).rstrip()


if __name__ == "__main__":
    print(table(json.loads(Path(sys.argv[1]).read_text())))
