"""Imports point one way."""

import ast

from tests.support import ROOT

# From the bottom. A module may import its own layer and those below it.
LAYERS = [
    {"reference", "limits", "indices", "eager", "extras", "devices"},
    {"graphs"},
    {"bag"},
    {"ops"},
    {"nn"},
    {"models", "pyg"},
    {"__init__"},
    {"data"},
    {"training"},
    {"bench"},
    {"cli", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_the_package_imports_only_downwards():
    for path in (ROOT / "gist_triton").rglob("*.py"):
        own = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for package, part, *_ in (names + ["__init__"] for names in imported(path)):  # noqa: RUF005
            assert package not in ("perf", "tests"), path
            assert package != "gist_triton" or LEVEL[part] <= LEVEL[own], (path, part)


def test_the_kernels_know_nothing_of_the_package():
    for path in (ROOT / "kernels").rglob("*.py"):
        assert all(names[0] != "gist_triton" for names in imported(path)), path
