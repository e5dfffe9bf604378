"""Shared data, values computed with R, and small schedules written in one line."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from loglin.formula.calculus import derivative
from loglin.formula.expressions import evaluate
from loglin.formula.nonlinear import placeholders
from loglin.formula.tracing import traced

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"


def shared(path):
    if not SHARED.exists():
        assert not os.environ.get("LOGLIN_REQUIRE_SHARED"), f"{SHARED} is missing"
        pytest.skip("the shared data are not beside this checkout")
    return SHARED / path


def data(path):
    return pd.read_csv(shared(f"data/{path}"))


def classic(name, *factors):
    """Levels come in order of first appearance, as in the references."""
    table = data(f"classic/{name}.csv")
    return table.assign(**{f: pd.Categorical(table[f], table[f].unique()) for f in factors})


def league_season(file, season):
    matches = data(f"rugby/{file}.csv")
    return matches[(matches.season == season) & (matches.stage == "league")]


def reference(case):
    return json.loads(shared(f"reference/{case}.json").read_text(encoding="utf-8"))


def close(actual, expected, atol=1e-8, rtol=0):
    """Mappings are compared by label."""
    if isinstance(expected, dict):
        actual, expected = [actual[k] for k in expected], list(expected.values())
    np.testing.assert_allclose(np.asarray(actual, dtype=float), expected, rtol=rtol, atol=atol)


def field(records, name):
    return {label: record[name] for label, record in records.items()}


def games(*series, **columns):
    """`"A-B 3-1"`: A hosts B, wins three times and loses once. A third number counts draws."""
    rows = []
    for text in series:
        teams, record = text.split()
        for count, score in zip(record.split("-"), [(1, 0), (0, 1), (1, 1)], strict=False):
            rows += [(*teams.split("-"), *score)] * int(count)
    frame = pd.DataFrame(rows, columns=["home", "away", "home_score", "away_score"])
    return frame.assign(**columns)


def own_reference(name):
    """Values that a script in tests/references computed with R."""
    return json.loads((ROOT / "tests" / "references" / f"{name}.json").read_text())


def examples(count):
    """How many a property test tries. LOGLIN_EXAMPLES=100 makes that a hundred times as many."""
    return count * int(os.environ.get("LOGLIN_EXAMPLES", 1))


def partial_derivative(function, arguments, at):
    """That of a user's function in one argument, as a fit would find it."""
    own = placeholders(len(arguments))
    (slope,) = evaluate(
        [derivative(traced(function, own), own[at])], dict(zip(own, arguments, strict=True))
    )
    return np.broadcast_to(slope, (1, len(arguments[0])))[0]


def averaged(function, mean, variance):
    """Its expectation under a normal distribution, by a fine sum."""
    z = np.linspace(-9, 9, 1801)
    return np.average(function(mean + np.sqrt(variance) * z), weights=np.exp(-(z**2) / 2))


def compiled(body, folder, package="booktabs"):
    """TeX's log of an article."""
    if not shutil.which("pdflatex"):
        assert not os.environ.get("LOGLIN_REQUIRE_TEX"), "TeX is missing"
        pytest.skip("TeX is not installed")
    start = rf"\documentclass{{article}}\usepackage{{{package}}}\begin{{document}}"
    (folder / "a.tex").write_text(f"{start}\n{body}\n\\end{{document}}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log[-1500:]
    return log
