"""Refusals that come before the memory is spent, and options that a refit keeps."""

import numpy as np
import pandas as pd
import pytest
from support import games

import loglin as ll

BT = ll.models.bradley_terry()
SEASON = games("A-B 3-1", "B-C 2-4", "C-A 1-4")


@pytest.mark.parametrize(
    "fit",
    [
        lambda: BT.fit(SEASON),
        lambda: ll.models.least_squares().fit(SEASON),
        lambda: ll.gnm("home_score ~ 1", SEASON),
        lambda: ll.multinomial("home ~ 1", SEASON),
    ],
)
def test_simulate_refuses_too_many_draws(fit):
    with pytest.raises(ll.LimitError, match="1,000,000,000 draws"):
        fit().simulate(10**9)
    with pytest.raises(ll.ModelError, match="draws is -1"):
        fit().simulate(-1)


def test_too_many_categories_are_refused():
    table = pd.DataFrame({"x": 1.0, "c": np.arange(60_000) % 30_000})
    for call in (lambda: ll.multinomial("c ~ x", table), lambda: ll.expand_categorical(table, "c")):
        with pytest.raises(ll.LimitError, match="60,000 cases by 30,000 categories"):
            call()


def test_an_exact_fit_leaves_every_rank_open():
    chain = {"home": [*"ABC"], "away": [*"BCD"], "home_score": [3, 2, 1], "away_score": [0] * 3}
    ranks = ll.models.least_squares().fit(chain).rank_intervals()
    assert ranks.to_numpy().tolist() == [[1, 4]] * 4


def test_update_keeps_the_options_of_the_search():
    rough = BT.fit(SEASON, tolerance=0.5, solver="cg", design="sparse", max_iterations=50)
    again = rough.update()
    assert again.iterations == rough.iterations < BT.fit(SEASON).iterations
    assert again._result.task.search.options() == rough._result.task.search.options()
    assert rough.update(tolerance=1e-9).iterations > rough.iterations
