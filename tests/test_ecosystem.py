import subprocess
import sys
import tomllib

import pandas as pd
import pytest
from support import ROOT, close

import loglin as ll

SEASON = ll.datasets.simulate_season(6)


def converted(library, frame):
    module = pytest.importorskip(library.removesuffix(" lazy"))
    if library == "pyarrow":
        return module.Table.from_pandas(frame)
    return module.from_pandas(frame).lazy() if "lazy" in library else module.from_pandas(frame)


@pytest.mark.parametrize("library", ["polars", "polars lazy", "pyarrow"])
def test_other_frames_go_where_pandas_ones_do(library):
    season = SEASON.assign(home_tries=SEASON.home_tries.where(SEASON.index > 0))
    other, expected = converted(library, season), ll.models.rugby().fit(season)
    fit = ll.models.rugby().fit(other)
    pd.testing.assert_frame_equal(fit.table(), expected.table())
    close(fit.predict(other), expected.predict(season))
    formula = "home_score ~ home + home_tries"
    close(ll.gnm(formula, other).predict(other), ll.gnm(formula, season).predict(season))


def test_importing_loads_nothing_optional():
    code = "import sys, loglin; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"matplotlib", "dask", "distributed", "numba", "polars"} & set(loaded)


def test_every_error_is_one_family():
    errors = [
        value
        for value in vars(ll).values()
        if isinstance(value, type) and issubclass(value, Exception)
    ]
    assert len(errors) == 6
    assert all(issubclass(error, ll.LoglinError) for error in errors)


def test_the_oldest_versions_tested_are_the_oldest_allowed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = project["dependencies"] + project["optional-dependencies"]["fast"]
    floors = {each.split(",")[0].replace(">=", "==") for each in required}
    assert set((ROOT / ".ci" / "oldest.txt").read_text().splitlines()[1:]) <= floors
