"""The Python examples of each page run in order, and print what the page says they do."""

import contextlib
import io
import os
import re
import shutil

import matplotlib
import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A `text` block straight after a `python` block is its output.
EXAMPLE = re.compile(
    r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL
)
# A page's examples draw its figures, but for the one that `make benchmark` draws.
FIGURE = re.compile(r"figures/(?!scaling)(\w+\.png)")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(matplotlib.rcParams, "savefig.dpi", 90)
    names = {"__name__": "example"}
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, str(page), "exec"), names)
        if shown:
            assert printed.getvalue().split() == shown.split(), f"It prints:\n{printed.getvalue()}"
    for figure in FIGURE.findall(page.read_text("utf-8")):
        assert (tmp_path / figure).exists(), f"No example draws {figure}."
        if os.environ.get("LOGLIN_FIGURES"):
            shutil.copy(tmp_path / figure, ROOT / "docs" / "figures")
