"""A paired fit's cells, refitted in R by the recipe in the manual, give the same estimates."""

import os
import re
import shutil
import subprocess

import pandas as pd
import pytest
from support import ROOT, close

import loglin as ll

RUGBY_TERMS = " + narrow + draw + both + neither"
# R's default tolerance stops short of the agreement that is asserted.
EXPORT = """
fit <- update(fit, tolerance = 1e-10)
write.csv(cbind(estimate = coef(fit), vcov(fit)), "estimates.csv")
write.csv(data.frame(fitted = fitted(fit)), "fitted.csv")
"""


@pytest.fixture(scope="module", autouse=True)
def require_r():
    probe = ["Rscript", "-e", "library(gnm)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        assert not os.environ.get("LOGLIN_REQUIRE_R"), "Rscript or its package gnm is missing"
        pytest.skip("Rscript with gnm is not installed")


def refit(fit, terms, folder):
    """R's estimates and their covariance, under our names, and its fitted values."""
    page = (ROOT / "docs" / "from-r.md").read_text("utf-8")
    (recipe,) = [code for code in re.findall(r"```r\n(.*?)```", page, re.S) if "cells.csv" in code]
    assert RUGBY_TERMS in recipe
    fit.cells.to_csv(folder / "cells.csv", index=False)
    (folder / "refit.R").write_text(recipe.replace(RUGBY_TERMS, terms) + EXPORT, "utf-8")
    run = subprocess.run(["Rscript", "refit.R"], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    table = pd.read_csv(folder / "estimates.csv", index_col=0)
    names = table.index.str.replace(r"^strength(.+)", r"strength[\1]", regex=True)
    table = table.set_axis(names).set_axis(["estimate", *names], axis=1)
    assert sorted(names) == sorted(fit.params.index)
    return table.pop("estimate"), table, pd.read_csv(folder / "fitted.csv")["fitted"]


def test_rugby_with_a_prior(tmp_path):
    fit = ll.models.rugby(prior=2).fit(ll.datasets.simulate_season(12, seed=1))
    estimates, covariance, fitted = refit(fit, RUGBY_TERMS, tmp_path)
    close(fit.params, estimates.to_dict(), 1e-7)
    close(fit.cov_params().loc[estimates.index, estimates.index], covariance, 1e-7)
    close(fit.cells["fitted"], fitted, 1e-7)


def test_davidson(tmp_path):
    season = ll.datasets.football().query("season == '2008-9'")
    season = season.assign(home_score=season.result.map({"H": 1, "D": 0, "A": -1}), away_score=0)
    fit = ll.models.davidson(advantage=True).fit(season)
    estimates, covariance, fitted = refit(fit, " + draw", tmp_path)
    others = ["advantage", "draw"]
    close(fit.params[others], estimates[others], 1e-7)
    close(fit.cov_params().loc[others, others], covariance.loc[others, others], 1e-7)
    # With no prior the level is free: R drops one strength, which is to fix it at 0.
    strengths = estimates.drop(others).fillna(0)
    ours = fit.params[strengths.index]
    close(ours - ours.mean(), strengths - strengths.mean(), 1e-7)
    close(fit.cells["fitted"], fitted, 1e-7)
