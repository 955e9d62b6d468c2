import re
import runpy
import shlex

import pytest

from gist_triton.cli.main import main
from tests.support import ROOT

for module in ("torch_geometric", "rdkit", "sklearn"):
    pytest.importorskip(module)
PAGES = [
    page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if "```python" in page.read_text()
]


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(path, capsys):
    runpy.run_path(str(path))
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_code_in_the_docs(page, tmp_path, monkeypatch):
    """A page's samples run in order, and hold their own assertions."""
    monkeypatch.chdir(tmp_path)
    samples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert samples
    exec(compile("\n".join(samples), str(page), "exec"), {})


def test_commands_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for line in re.findall(r"```sh\ngist-triton (.*)\n```", (ROOT / "docs" / "commands.md").read_text()):
        main(shlex.split(line))
    assert {path.name for path in tmp_path.iterdir()} == {"examples", "features", "run", "predictions.csv"}


def test_links_in_the_docs():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)
