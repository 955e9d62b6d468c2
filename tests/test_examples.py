import re
import runpy

import pytest

from tests.support import ROOT

pytest.importorskip("torch_geometric")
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
