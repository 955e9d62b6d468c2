"""Each op away from its usual workload, changing one thing at a time."""

from functools import partial
from typing import Any

import torch

from gist_triton.bench.cases.features import exact_all, exact_listed, sketched
from gist_triton.bench.cases.gist_attention import attend
from gist_triton.bench.cases.layers import swapped
from gist_triton.bench.cases.subgraph_attention import masked
from gist_triton.bench.contest import Case, Contest, Mode


def _changed(case: Case, mode: Mode, threads: int | None = None, **changes: Any) -> Contest:
    contest = case(mode._replace(**changes))
    contest.threads = threads
    return contest


def _shapes(nodes: int, crumbs: int = 100_000, clique: int | None = None) -> list[str]:
    sized = [f"{shape}{nodes}" for shape in ("mixed", "star", "grid", "powerlaw")]
    return ["path5", f"crumbs{crumbs}", f"clique{clique or nodes}", *sized]


def _attention(name: str, op: Any, usual: str, shapes: list[str]) -> dict[str, Case]:
    return {
        **{f"{name}-{shape}": partial(op, shape) for shape in shapes},
        **{
            f"{name}-{heads}x{width}": partial(op, usual, heads=heads, width=width)
            for heads, width in ((1, 1), (12, 12), (2, 64), (1, 128))
        },
        f"{name}-bfloat16": partial(_changed, partial(op, usual), dtype=torch.bfloat16),
        f"{name}-inference": partial(_changed, partial(op, usual), training=False),
        f"{name}-one-thread": partial(_changed, partial(op, usual), threads=1),
    }


SWEEP: dict[str, Case] = {
    **{f"exact-{shape}": partial(exact_all, shape) for shape in _shapes(900)},
    **{f"exact-k{k}": partial(exact_all, "zinc64", k=k) for k in (1, 2, 4, 5, 6)},
    "exact-one-thread": partial(_changed, partial(exact_all, "zinc64"), threads=1),
    **{
        f"exact-listed-{shape}": partial(exact_listed, shape, 2000)
        for shape in ("star2500", "grid90000", "powerlaw90000")
    },
    **{f"sketch-{shape}": partial(sketched, shape, 0) for shape in _shapes(400, 20_000)},
    **{f"sketch-k{k}": partial(sketched, "zinc64", 0, k=k) for k in (1, 6)},
    **_attention("gist-attention", attend, "zinc64", _shapes(400)),
    **_attention("Ls", partial(masked, "Ls"), "zinc64", _shapes(225, clique=64)),
    **_attention("Gv", partial(masked, "Gv"), "zinc16", _shapes(64)),
    **{
        f"{pattern}-sampled": partial(masked, pattern, "peptides8", share=0.05, whole=True)
        for pattern in ("Ls", "Lv", "Gs", "Gv")
    },
    **_attention("gatv2", partial(swapped, "gatv2"), "powerlaw10000", _shapes(40_000, clique=500)),
}
