"""Results as a Markdown table."""

from typing import Any

HEADER = (
    "| Case | ms (given `Graphs`) | Peak MB | Share of copy bandwidth (time over floor) | Speed-up over (their peak) |"
    "\n|---|--:|--:|--:|---|"
)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _baseline(label: str, theirs: dict[str, Any], ours: dict[str, Any]) -> str:
    if "error" in theirs:
        return f"{label} failed"
    return f"{label} {theirs['ms'] / ours['ms']:.1f}× ({_number(theirs['peak_mb'])} MB)"


def speed_up(case: dict[str, Any]) -> float | None:
    """Over the fastest baseline that ran."""
    times = [theirs["ms"] for theirs in case.get("baselines", {}).values() if "ms" in theirs]
    return min(times) / case["ms"] if times else None


def machine_line(machine: dict[str, Any]) -> str:
    if "error" in machine:
        return f"the machine could not be described: {machine['error']}"
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return "{device}, {threads} threads, copying at {copy_gb_per_s:.0f} GB/s; ".format(**machine) + versions


def row(name: str, case: dict[str, Any]) -> str:
    if "error" in case:
        return f"| {name} | | | | failed: {case['error']} |"
    share = f"{case['bandwidth_share']:.0%}" if "bandwidth_share" in case else ""
    share += f" ({case['ms'] / case['floor_ms']:.1f}×)" if "floor_ms" in case else ""
    others = ", ".join(_baseline(label, theirs, case) for label, theirs in case["baselines"].items())
    prepared = f" ({_number(case['prepared_ms'])})" if "prepared_ms" in case else ""
    return f"| {name} | {_number(case['ms'])}{prepared} | {_number(case['peak_mb'])} | {share} | {others} |"


def table(cases: dict[str, Any]) -> str:
    return "\n".join([HEADER, *(row(name, case) for name, case in cases.items())])
