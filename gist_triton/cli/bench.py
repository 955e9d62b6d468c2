"""Time our ops beside their baselines on this machine."""

import argparse
import re
from functools import partial
from pathlib import Path
from typing import Any

from gist_triton.cli import options
from gist_triton.data.read import READERS, read_graphs
from gist_triton.devices import choose_device
from gist_triton.extras import require
from gist_triton.graphs import Graphs

_USUAL = r"^(exact-zinc128|sketch-zinc128|gist-attention-zinc128|Ls-zinc128-4x32|Gs-zinc128-4x8|gatv2-facebook-4x8)$"
# Up to these sizes, every baseline fits in a few gigabytes.
_ALL_PAIRS, _SKETCHED_PAIRS, _BAG_ROWS, _LISTED = 20_000_000, 1_000_000, 500_000, 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", nargs="?", type=Path, help="your own graphs, in any format that `features` reads")
    parser.add_argument("--graphs", type=int, default=128, metavar="N", help="how many of them make the batch")
    parser.add_argument("--only", metavar="REGEX", help="the cases to run; '.' runs all")
    parser.add_argument("--compiled", action="store_true", help="also run the torch.compile baselines; slow")
    options.add_device(parser)
    options.add_table(parser).add_argument("--format", choices=READERS)


def _own_cases(graphs: Graphs) -> dict[str, Any]:
    """The ops that graphs of this size allow."""
    from gist_triton.bench.cases import features, gist_attention, layers, subgraph_attention

    pairs, alone = graphs.num_pairs, graphs.num_graphs == 1
    suitable = {
        "exact": (pairs <= _ALL_PAIRS, partial(features.exact_all, graphs)),
        "exact-listed": (alone, partial(features.exact_listed, graphs, _LISTED)),
        "sketch": (pairs <= _SKETCHED_PAIRS, partial(features.sketched, graphs, 0)),
        "sketch-listed": (alone, partial(features.sketched, graphs, _LISTED)),
        "gist-attention": (pairs <= _SKETCHED_PAIRS, partial(gist_attention.attend, graphs)),
        "Ls": (pairs <= _BAG_ROWS, partial(subgraph_attention.masked, "Ls", graphs)),
        "gatv2": (True, partial(layers.swapped, "gatv2", graphs)),
    }
    if left_out := [name for name, (fits, _) in suitable.items() if not fits and not name.endswith("listed")]:
        print(f"too many pairs for the baselines of: {', '.join(left_out)}")
    return {name: case for name, (fits, case) in suitable.items() if fits}


def run(arguments: argparse.Namespace) -> None:
    require("torch_geometric", "pyg")
    from gist_triton.bench import cases, compare, report

    device, chosen = str(choose_device(arguments.device)), cases.CASES
    if arguments.graphs < 1:
        raise ValueError(f"--graphs must be at least 1, not {arguments.graphs}")
    if arguments.input:
        source = read_graphs(arguments.input, arguments.format, options.table(arguments))
        print(graphs := source.graphs(0, arguments.graphs))
        chosen = _own_cases(graphs)
    try:
        wanted = re.compile(arguments.only or ("." if arguments.input else _USUAL))
    except re.error as error:
        raise ValueError(f"--only is no regular expression: {error}") from error
    if not (names := list(filter(wanted.search, chosen))):
        raise ValueError(f"--only matches none of: {', '.join(chosen)}")
    machine = compare.describe(device, small=False)
    print(f"{report.machine_line(machine)}\nThe first run compiles the kernels.\n\n{report.HEADER}", flush=True)
    for name in names:
        figures = compare.compare(chosen[name], device, False, 0.3, "" if arguments.compiled else "^(?!compiled)")
        print(report.row(name, figures), flush=True)
