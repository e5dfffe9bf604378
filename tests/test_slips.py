"""Slips that a newcomer makes, and that would otherwise pass unnoticed or end in a traceback."""

import math

import pandas as pd
import pytest
from support import close

import loglin as ll

SEASON = ll.datasets.simulate_season(6, seed=1)
FIT = ll.models.rugby(prior=1).fit(SEASON[:20])
ANSWERS = {"first": (1, 0), "neither": (0.5, 0.5), "second": (0, 1)}
TRAITS = "preferred ~ trait(school1, school2, 'LAT') + propensity()"
STRENGTH = "strength(school1, school2)"


def survey(formula, **options):
    return ll.paired(
        formula, ll.datasets.cems(), ANSWERS, items=ll.datasets.cems_schools(), **options
    )


def own_term(function):
    table = {"y": [1.0, 2, 4], "x": [1.0, 2, 3]}
    return ll.gnm("y ~ Own(1 + Const(x))", table, context={"Own": function})


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: ll.Outcome("a > b", point=(3, 0)), "Write points="),
        (lambda: ll.models.rugby(SEASON), r"rugby\(\).fit"),
        (lambda: ll.models.rugby().fit("season.xlsx"), "read_matches"),
        (lambda: ll.models.rugby().fit(SEASON, prior=2), r"replace\(prior="),
        (lambda: ll.to_latex(FIT.summary()), r"fit.table\(\)"),
        (lambda: FIT.strengths(items=3), "lists names"),
        (lambda: FIT.table(at="wet"), "maps covariates"),
        (lambda: FIT.conf_int(0.95), "0.05 gives 95%"),
        (lambda: FIT.simulate_table(SEASON), r"fixture too in row 0 \(and 19 more\)"),
        (lambda: FIT.assess(FIT.table()["rank"]), "backwards"),
        (lambda: FIT.merit_points(FIT.table()["projected"]), "Give ranks"),
        (lambda: FIT.contrast("Team 1", "Wasps"), "The nearest name is 'Team"),
        (lambda: own_term(ll.term(lambda x: math.exp(x))), "np.exp for math.exp"),
        (lambda: own_term(lambda x: x), "ll.term"),
        (lambda: survey(f"{TRAITS} + Random(student)"), "say nothing of the variance"),
        (
            lambda: survey(f"{TRAITS} + {STRENGTH} + RandomWalk({STRENGTH}, student % 2)"),
            "say nothing of the variance",
        ),
        (
            lambda: survey(f"{TRAITS} + Random(strength(school1, school2))").bootstrap(kind="rows"),
            "understate",
        ),
        (lambda: survey(TRAITS, cluster="student").goodness_of_fit(), "cluster=None"),
        (
            lambda: survey(TRAITS).predict(
                {"school1": "Paris", "school2": "London"},
                items=pd.DataFrame({"LAT": [0]}, ["Paris"]),
            ),
            "changes LAT for a fitted item in row 'Paris'",
        ),
    ],
)
def test_it_is_refused_with_its_cure(slip, message):
    with pytest.raises(ll.LoglinError, match=message):
        slip()


def test_held_out_matches_are_fixtures_even_with_their_results():
    scored, blank = SEASON[20:], SEASON.loc[20:, ["home", "away"]]
    close(FIT.schedules(scored), FIT.schedules(blank))


def test_one_fixture_needs_no_lists():
    close(FIT.predict(SEASON.iloc[0].to_dict()), FIT.predict(SEASON[:1]))


def test_an_outcome_table_that_looks_mistyped_is_noted():
    outcomes = {"H": ll.Outcome(points=(4, 0), big=1), "A": ll.Outcome(points=(4, 0), bigg=1)}
    notes = " ".join(ll.Model("result ~ strength(a, b) + big", outcomes).summary().notes)
    assert "'H' gives the points (4, 0), and no outcome" in notes
    assert "'bigg'. Is it meant to be 'big'?" in notes


@pytest.mark.parametrize("name", [name for name in ll.models.__all__ if name.islower()])
def test_no_entry_of_the_catalogue_looks_mistyped(name):
    assert not getattr(ll.models, name)().summary().notes


def test_rugby_with_no_try_bonus_needs_no_tries():
    model = ll.models.rugby(ll.models.RugbyPoints(try_bonus=0), advantage=True)
    table = model.fit(SEASON.drop(columns=["home_tries", "away_tries"])).table()
    margin = (SEASON.home_score - SEASON.away_score).abs()
    assert table.points.sum() == 4 * len(SEASON) + margin.between(1, 7).sum()
    close(table.projected, table.points_per_match)


DATED = ll.datasets.simulate_season(8, 400, sport="football", spread=0.8).assign(
    day=lambda matches: matches.index // 4, season="2024/25"
)
PRICED = DATED.join(1 / ll.models.davidson().fit(DATED).predict())
ELO = ll.models.elo()


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: ELO.track(DATED, 20), 'step is too large.*scale="elo"'),
        (lambda: ELO.track(DATED, start={"Team 1": 1500}), 'start is too large.*scale="elo"'),
        (lambda: ll.models.elo(20, True).track(DATED, params={"advantage": 100}), "is 0.576"),
        (lambda: ELO.track(DATED, time="day").update(DATED[-2:]), "comes again in row 398"),
        (lambda: ll.Odds(PRICED, ["A", "D", "H"]).calibrate(), "favourite usually loses"),
        (
            lambda: ll.compare_ratings({"Elo": ELO}, DATED, test="season >= '2024'"),
            "only be compared",
        ),
        (lambda: FIT.bootstrap(executor=4), "Dask Client"),
    ],
)
def test_a_slip_with_ratings_is_refused_with_its_cure(slip, message):
    with pytest.raises(ll.LoglinError, match=message):
        slip()


@pytest.mark.parametrize("system", [ELO.track(PRICED), ll.Odds(PRICED, ["H", "D", "A"])])
def test_forecasts_are_never_scored_against_other_matches(system):
    later = PRICED[100:]
    assert (
        ll.compare_ratings({"own": system}, later, test=later.day >= 75).scores.matches.item()
        == 100
    )
    with pytest.raises(ll.DataError, match="is of other matches"):
        ll.compare_ratings({"own": system}, later.reset_index(drop=True))


def test_chess_draws_are_half_a_point_each():
    scores = ll.split_score({"score": ["1-0", "1/2-1/2", "½-½"]})
    close(scores[["home_score", "away_score"]], [[1, 0], [0.5, 0.5], [0.5, 0.5]])
