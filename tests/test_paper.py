"""What goes into a paper: tables that TeX sets within the page, and figures that can be read."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from support import close, compiled, games

import loglin as ll

GAMES = ll.datasets.ice_hockey()
FIT = ll.models.league(win=2, draw=1, advantage="at_home").fit(GAMES)
AWKWARD = ["R&D_50% $x$ #1 {a}", '[b]* ~^\\ <|>\n"', "A long name, " * 9, "W" * 90]


def test_tables_fit_the_page(tmp_path):
    rugby = ll.models.rugby(prior=1).fit(ll.datasets.simulate_season(12, 100))
    names = FIT.strengths().index
    renamed = GAMES.replace(dict(zip(names, AWKWARD, strict=False)))
    odd = ll.models.rao_kupper().fit(renamed)
    tables = [
        FIT.table(),
        FIT.table(record=True),
        rugby.table(deductions={"Team 01": 2}),
        odd.tidy(),
        FIT.predict(GAMES[:50], se=True, names=["date", "home", "away"]),
        FIT.cov_params().iloc[:9, :30],
        FIT.explain("Denver"),
        FIT.misfit("item")["infit"],
        FIT.table()[:0],
        pd.DataFrame({"estimate": [np.inf, -1e-9, np.nan, 1e12], "note": AWKWARD}),
        pd.Series(np.arange(2200)),
    ]
    reports = [FIT.summary(), rugby.summary(), odd.summary(), ll.side_by_side([FIT, odd] * 3)]
    parts = [ll.to_latex(t, caption="95% of $x$", label=f"t:{k}") for k, t in enumerate(tables)]
    parts += [own.to_latex(caption="A fit") for own in reports]
    parts += [ll.to_latex(FIT.table()[:9], 1), rugby.summary().to_latex()]
    log = compiled("\n\\clearpage\n".join(parts), tmp_path)
    assert not re.findall(r"Overfull.*|Float too large.*", log)
    assert f"{{t:10}}{{{{{len(tables)}}}" in (tmp_path / "a.aux").read_text()


def test_headers_are_words_and_no_row_is_lost():
    code = ll.to_latex(FIT.strengths(), headers={"estimate": r"$\hat\beta$"})
    assert r"Item & $\hat\beta$ & SE & Quasi-SE \\" in code
    assert all(code.count(f"\n{name} &") == 1 for name in FIT.strengths().index)
    assert "narrow\\_win" in ll.to_latex(pd.DataFrame({"narrow_win": [1]}).rename_axis(columns="y"))


def test_a_summary_keeps_its_formula_size_and_likelihood():
    code = FIT.summary().to_latex()
    assert all(own in code for own in ("strength(", "1,", "083 among 58", f"{FIT.llf:.3f}"))


def test_fits_side_by_side():
    plain = FIT.update(". ~ . - advantage(at_home)")
    found = ll.side_by_side({"plain": plain, "home": FIT}, items=["Denver"]).tables["Estimates"]
    assert found.loc["advantage[at_home]", "plain"] is None
    close(
        found.loc["advantage[at_home]", "home"],
        FIT.tidy().loc["advantage[at_home]", ["estimate", "se"]].to_numpy(),
    )
    close(found.loc["Denver", "plain"], plain.strengths().loc["Denver"].to_numpy()[:2])
    close(found.loc["AIC"], [plain.aic, FIT.aic])
    with pytest.raises(ll.ModelError, match="None of the fits has 'advantge'"):
        ll.side_by_side([plain, FIT], ["advantge"])


def test_forecasts_carry_their_names():
    found = FIT.predict(GAMES[:3], names=True)
    assert [*found.index] == [*zip(GAMES.home[:3], GAMES.away, strict=False)]
    close(found, FIT.predict()[:3].to_numpy())


def test_p_values_are_those_of_a_t_test():
    x, y = np.random.default_rng(0).normal(size=(2, 12))
    fit, right = ll.gnm("y ~ x", {"x": x, "y": y}), stats.linregress(x, y)
    close([fit.tvalues["x"], fit.pvalues["x"]], [right.slope / right.stderr, right.pvalue])


def test_a_chance_is_a_proportion_with_its_logit_interval():
    found = ll.models.bradley_terry().fit(games("A-B 9-1")).contrast("A", "B", scale="probability")
    ends = expit(np.log(9) + np.array([-1, 1]) * 1.959964 / np.sqrt(0.9))
    close([found.estimate, found.se, found.lower, found.upper], [0.9, 0.009**0.5, *ends], 1e-6)
    close(found.p_value, 2 * stats.norm.sf(np.log(9) * np.sqrt(0.9)))
    sure = ll.models.bradley_terry().fit(games("A-B 2-0")).contrast("A", "B", scale="probability")
    close([sure.estimate, sure.se], [1, np.nan])


def test_no_legend_covers_data_and_the_leaders_are_named():
    ax = ll.plot.projected(FIT)
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().y0 >= ax.bbox.y1 - 0.5
    crowd = ll.models.league(prior=3).fit(ll.datasets.simulate_season(150, 900, sport="football"))
    for assessment in (FIT.assess(), crowd.assess()):
        named = {text.get_text() for text in ll.plot.rule(assessment).texts}
        assert {*assessment.top(3).index} <= named
