"""Every model, by `fit` and by `track`, through every tool.

A tool must agree with the model's own fit and forecasts, or refuse as `REFUSALS` says. A new model
is a line of `MODELS`, and a new tool is a function under `@tool`. Rankings and sides of several
have other tools, and contracts of their own in tests/contests.
"""

import pickle
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from support import close

import loglin as ll
from loglin import models
from loglin.ratings.estimation import ESTIMATORS

TEAMS = [f"Team {k}" for k in range(1, 6)]
A, B, RARE = TEAMS[0], TEAMS[3], TEAMS[4]


def season(sport):
    """Four teams, and a fifth that plays little, so that its key results take few refits."""
    rng = np.random.default_rng(0)
    data = ll.datasets.simulate_season(4, 96, sport=sport, seed=1)
    won, lost = (data.eval(f"home_score {sign} away_score") for sign in "><")
    data.loc[[*data.index[won][:2], *data.index[lost][:2]], "home"] = RARE
    more = {"n": rng.integers(1, 4, 96), "say": rng.uniform(0.2, 1, 96)}
    return data.assign(**more, judge=rng.choice([*"abc"], 96), season=data.index % 2)


GOALS, WINS, TRIES = map(season, ["football", "win_loss", "rugby"])
TRIES.loc[30:33, ["home_score", "away_score"]] = 40  # Draws are rare in rugby.
LEAD = GOALS.home_score - GOALS.away_score
GRADES = GOALS.assign(home_score=2 + LEAD.clip(-2, 2), away_score=2 - LEAD.clip(-2, 2))
COUNTS = WINS.assign(H=WINS.home_score * WINS.n + WINS.season, A=WINS.away_score + WINS.n % 2)
SETS = WINS.assign(**{s: WINS[s] + (WINS[s] | WINS.n % 2) for s in ("home_score", "away_score")})
WEEKS = GOALS.assign(week=GOALS.index // 50)
MARGIN = ll.Number("margin", "home_score - away_score")
WITH_MARGIN = (
    "P(result) = ordered(lead); margin = b * lead; log(b) ~ 1; lead ~ difference(home, away)"
)
FIXTURES = pd.DataFrame(permutations(TEAMS, 2), columns=["home", "away"]).assign(judge="a", week=1)
BUDGETS = pd.DataFrame({"budget": [2.0, 1.5, 0.0, -1.0, 0.5]}, TEAMS)
BT = models.bradley_terry()
TRAITS = f"{BT.formula} + trait(home, away, 'budget')"
COUNTED = {"H": ll.Outcome(count="H", points=(1, 0)), "A": ll.Outcome(count="A", points=(0, 1))}


MODELS = {
    "alt3": (models.alt3(), GOALS),
    "bradley_terry": (BT, WINS),
    "davidson": (models.davidson(), GOALS),
    "elo": (models.elo(), GOALS),
    "elo_goal_difference": (models.elo_goal_difference(), GOALS),
    "generalised_davidson": (models.generalised_davidson(scaled=False), GOALS),
    "judge_discrimination": (models.judge_discrimination(sd=0.3), WINS),
    "krach": (models.krach(), GOALS),
    "league": (models.league(), GOALS),
    "least_squares": (models.least_squares(), GOALS),
    "markov": (models.markov(), GOALS),
    "preference": (models.preference(5), GRADES),
    "pugh": (models.pugh(), WINS),
    "rao_kupper": (models.rao_kupper(), GOALS),
    "rugby": (models.rugby(), TRIES),
    "thurstone": (models.thurstone(draws=True), GOALS),
    "cumulative": (models.cumulative(5), GRADES),
    "maher": (models.maher(), GOALS),
    "dixon_coles": (models.dixon_coles(), GOALS),
    "bivariate_poisson": (models.bivariate_poisson(constrain={"shared": 0.1}), GOALS),
    "skellam": (models.skellam(), GOALS),
    "sets": (models.sets(3), SETS),
    "crowd": (models.crowd(constrain={"rate": 0.1}), WINS),
    "number": (ll.Model(WITH_MARGIN, [models.davidson().layout.blocks[0], MARGIN]), GOALS),
    "traits": (BT.replace(formula=TRAITS, items=BUDGETS, constrain={"trait[budget]": 0.4}), WINS),
    "prior": (models.davidson(prior=2), GOALS),
    "weights": (models.league(weights="n"), GOALS),
    "influence": (models.davidson(influence="say"), GOALS),
    "counted": (BT.replace(outcomes=COUNTED), COUNTS),
    "margin": (models.least_squares(advantage=True, influence="say"), GOALS),
    "random": (BT.replace(formula="result ~ Random(strength(home, away), sd=0.5)"), WINS),
    "dynamic": (models.dynamic("week", draws=True, sd=0.3, start=0.5), WEEKS),
}  # fmt: skip
ONE_SIDED = {"alt3", "league", "rugby", "weights", "margin", "generalised_davidson"}
SCORED = {"maher", "dixon_coles", "bivariate_poisson", "skellam"}
ONE_SIDED |= SCORED
NONLINEAR = {name for name, (model, _) in MODELS.items() if model.system}
POPULATED = {"random", "dynamic"}
RANDOM = {"judge_discrimination", *POPULATED}
BY_RULE, NUMERIC, ALL = {"pugh", "markov"}, {"least_squares", "margin"}, set(MODELS)
NEED_ERRORS = "intervals checks goodness_of_fit bootstrap plot_errors"
NEED_ERRORS += " judging planning"

# How, which models, which tools, and the reason that the error gives.
REFUSALS = [
    ("track", ALL, "what_if key_results rank_by_prior", "a path through the matches"),
    ("track", ALL, NEED_ERRORS, "maximise no likelihood"),
    (
        "track",
        ALL - RANDOM,
        "drawn_parameters contrast chance_of_winning",
        "maximise no likelihood",
    ),
    ("track", {"judge_discrimination"}, "groups winless", "needs values for 'strength"),
    ("track", {"judge_discrimination"}, "contrast chance_of_winning", "holds the strengths"),
    ("track", {"dynamic"}, "predict schedules", "before the filter's last match"),
    ("fit", {"dynamic"}, "rank_by_prior", "no strength.* parameters to act on"),
    (
        "fit",
        BY_RULE,
        f"{NEED_ERRORS} contrast chance_of_winning drawn_parameters plot_outcomes",
        "maximise no likelihood",
    ),
    ("fit", BY_RULE, "pooled_structure", "maximises none"),
    ("fit", BY_RULE, "groups", "connected"),
    ("fit", NUMERIC, "plot_outcomes", "no outcomes to count"),
    ("fit", NUMERIC, "chance_of_winning", "needs outcomes"),
    ("track", NUMERIC, "plot_calibration", "needs probabilities"),
]


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    how: str
    model: ll.Model
    data: pd.DataFrame

    @cached_property
    def result(self):
        if self.how == "fit":
            return self.model.fit(self.data)
        return self.model.track(self.data, params=solved(self.name, "fit").result)

    def on(self, data, **options):
        return replace(self, data=data, model=self.model.replace(**options))

    @property
    def sizes(self):
        """How many matches each row stands for."""
        if self.name == "counted":
            return self.data.H + self.data.A
        return self.data[self.model.weights] if self.model.weights else self.data.n * 0 + 1

    def plain(self, fixtures=None, block=None, uncertainty=False):
        """The forecast at the estimates, with no average over random effects."""
        return self.result.predict(fixtures, block, uncertainty=uncertainty)

    def chances(self, fixtures, uncertainty):
        """By block: the chance of each outcome, times that of the block's arising."""
        found = {
            b.name: self.plain(fixtures, b.name, uncertainty) for b in self.model.layout.blocks
        }
        for block in self.model.layout.blocks:
            for name, labels in (block.given or {}).items():
                found[block.name] = found[block.name].mul(
                    found[name][[*labels]].sum(axis=1), axis=0
                )
        return found

    def expected(self, fixtures, uncertainty=False):
        """The two sides' expected points in each fixture, from `predict`."""
        if self.name in NUMERIC:
            return np.outer(self.result.predict(fixtures), [1, -1])
        chances = self.chances(fixtures, uncertainty)
        return sum(
            chances[b.name].to_numpy() @ [outcome.points for outcome in b.outcomes.values()]
            for b in self.model.layout.blocks
        )

    @cached_property
    def table(self):
        return self.result.table()


@cache
def solved(name, how):
    return Case(name, how, *MODELS[name])


def by_team(fixtures, values):
    """Totals of a value for each side of each fixture, or of one for both."""
    values = np.broadcast_to(np.asarray(values, dtype=float).T, (2, len(fixtures)))
    return pd.Series(values.ravel()).groupby(np.r_[fixtures.home, fixtures.away]).sum()


def same(actual, expected, atol=1e-6):
    """Labelled values, in any order, of which none is missing."""
    assert set(actual.index) == set(expected.index)
    assert expected.notna().all(axis=None)
    close(actual.loc[expected.index], expected.to_numpy(dtype=float), atol)


def ranks(values):
    return values.round(6).rank(ascending=False, method="min")


TOOLS = {}


def tool(function=None, only=("fit", "track")):
    """`only` is for a tool that starts from a model, and so has no result to track."""
    if function is None:
        return lambda function: tool(function, only)
    TOOLS[function.__name__] = function, only
    return function


@tool
def strengths(case):
    """A point's worth of strength is the log odds of a home win, averaged over the two venues."""
    values = case.result.strengths()["estimate"]
    found = case.plain({"home": [A, B], "away": [B, A], "judge": "a"})
    if case.name in NUMERIC:
        return close(found @ [0.5, -0.5], values[A] - values[B])
    odds = np.log(found.iloc[:, 0] / found.iloc[:, -1]) @ [0.5, -0.5]
    if case.name in NONLINEAR - {"generalised_davidson"}:
        assert np.sign(odds) == np.sign(values[A] - values[B]) != 0
    else:
        stake = {"league": 3, "weights": 3, "rugby": 4, "preference": 4}.get(case.name, 1)
        close(odds, stake * (values[A] - values[B]))


@tool
def predict(case):
    close(case.result.predict(), case.result.predict(case.data).to_numpy())
    if case.name not in NUMERIC:
        close(case.result.predict(FIXTURES).sum(axis=1), 1)


@tool
def simulate(case):
    drawn, forecast = (
        case.result.simulate(4000, fixtures=FIXTURES[:1]),
        case.result.predict(FIXTURES[:1]),
    )
    if case.name in NUMERIC:
        close(drawn.mean(), forecast.item(), 4 * drawn["response"].sem())
    else:
        shares = drawn.iloc[:, 0].value_counts(normalize=True)
        same(shares, forecast.iloc[0], 4 * 0.5 / np.sqrt(4000))


@tool
def contrast(case):
    found, values = case.result.contrast(B, A), case.result.strengths()["estimate"]
    close(found.estimate, values[B] - values[A])
    if case.how == "fit":
        listed = case.result.contrasts("strength").loc[B]
        close(listed[["estimate", "se"]], [found.estimate, found.se])


@tool
def table(case):
    points = case.expected(FIXTURES.assign(judge="a typical one"))
    same(case.table["projected"], by_team(FIXTURES, points) / 8)
    same(case.table["rank"], ranks(case.table["projected"]))
    same(case.table["played"], by_team(case.data, case.sizes))


@tool
def explain(case):
    rows = case.result.explain(A, FIXTURES.set_axis(FIXTURES.index + 100))
    past, future = rows[rows.played > 0], rows[rows.played == 0]
    columns = ["played", "points", "expected_points"]
    same(past[columns].sum(), case.table.loc[A, columns])
    own = case.expected(FIXTURES)[FIXTURES[["home", "away"]] == A]
    close(future["expected_points"], own)
    close(future["difficulty"], case.table.loc[A, "projected"] - own)


@tool
def schedules(case):
    found, data = case.result.schedules(FIXTURES), case.data
    same(found["expected_final"], case.table["points"] + by_team(FIXTURES, case.expected(FIXTURES)))
    past = by_team(data, case.expected(data) * case.sizes.to_numpy()[:, None])
    same(found["past_difficulty"], case.table["projected"] - past / case.table["played"])


@tool
def assess(case):
    found = case.result.assess("points").table
    same(found["rank_difference"], case.table["rank"] - ranks(case.table["points"]))


@tool
def merit_points(case):
    met = (case.data[["away", "home"]] == A).mul(case.sizes, axis=0)
    expected = case.table["points_per_match"] + 0.1 * by_team(case.data, met)
    same(case.result.merit_points({A: 1}, {1: 0.1}), expected)


@tool
def rank_by_prior(case):
    found = case.result.rank_by_prior([30])[30]
    first, *others = case.model.priors or [ll.Prior(0)]
    same(found, case.on(case.data, prior=[replace(first, weight=30), *others]).table["rank"])


@tool
def what_if(case):
    """A home win by the least margin that the data have, with no try bonus."""
    row = {"home": B, "away": A, "home_score": 1, "away_score": 0, "judge": "a", "n": 1, "say": 1}
    row |= {"week": 1, "home_tries": 0, "away_tries": 0, "H": 1, "A": 0}
    label = {"rugby": "narrow_win, neither", "elo_goal_difference": "H, 1"}.get(case.name, "H")
    if case.name in ("preference", "cumulative"):
        row, label = row | {"home_score": 3, "away_score": 1}, "2"
    if case.name == "sets":
        row, label = row | {"home_score": 2}, "2-0"
    responses, label = ([1], 1) if case.name in NUMERIC else (None, label)
    at = {"judge": "a"} if case.name == "judge_discrimination" else None
    found = case.result.what_if(B, A, at=at, responses=responses)
    after = case.on(pd.concat([case.data, pd.DataFrame([row])], ignore_index=True)).result.table(at)
    # Where only the result of a score is known, equations/test_oracles.py has the oracle.
    columns = ["points"] if case.model.response.measures else ["rank", "points", "projected"]
    same(found.loc[label].loc[after.index, columns], after[columns], 1e-5)
    if case.name not in NUMERIC:
        gain = (found["points"] * found["probability"]).xs(B, level="item").sum()
        gain -= case.result.table(at).loc[B, "points"]
        close(gain, case.expected(pd.DataFrame([row]), True)[0, 0], 1e-6)


@tool
def key_results(case):
    found = case.result.key_results(RARE).dropna()
    without = case.on(case.data.drop(found.index[0])).table.loc[RARE]
    change = case.table.loc[RARE, "projected"] - without["projected"]
    close(found.iloc[0][["rank_without", "projected_change"]], [without["rank"], change], 1e-5)


@tool
def simulate_table(case):
    points = case.result.simulate_table(FIXTURES, 1000, uncertainty=False).points
    expected = case.table["points"] + by_team(FIXTURES, case.expected(FIXTURES))
    assert (abs(points.mean() - expected) / points.sem() < 4).all()


@tool
def drawn_parameters(case):
    """Doubt about the strengths widens the spread of the team that is least known."""
    if (case.name, case.how) == ("judge_discrimination", "track"):
        pytest.skip("This filter moves only the judges.")
    fixtures = pd.concat([FIXTURES[:4]] * 20)
    wide, narrow = (
        case.result.simulate_table(fixtures, 200, uncertainty=doubt).points[RARE].std()
        for doubt in (True, False)
    )
    assert wide > narrow > 0


@tool
def intervals(case):
    points, places = case.result.projected_intervals(), case.result.rank_intervals()
    assert case.table["projected"].between(points.lower, points.upper, "neither").all()
    assert case.table["rank"].between(places.lower, places.upper).all()
    bounds = case.result.comparison_intervals()
    same((bounds.lower + bounds.upper) / 2, case.result.strengths()["estimate"])


@tool
def checks(case):
    found = case.result.match_residuals()
    same(np.sign(found["z"]), np.sign(found["lead"] - found["expected"]))
    surprise = (found["lead"] - found["expected"]) * (case.data.n if case.model.weights else 1)
    say = case.data.say if case.model.influence else 1
    at_home = (surprise * say).groupby(case.data.home).sum()
    same((case.result.item_residuals()["z_home"] > 1e-5) * 1, (at_home > 1e-5) * 1)
    if case.name in NUMERIC:
        return close(found["expected"], case.result.predict())
    if case.name != "elo_goal_difference":  # Its margins are expected given the result.
        counted = case.sizes if case.name == "counted" else 1
        close(found["expected"], case.expected(case.data) @ [1, -1] * counted)
    counts = (case.sizes * say) @ case.plain()
    close(case.result.outcome_counts()["expected"][: len(counts)], counts)


@tool
def judging(case):
    rows, weights = case.result.match_residuals(), case.data.n if case.model.weights else 1
    weights = weights * (case.data.say if case.model.influence else 1) + 0 * rows["z"]
    outfit = (weights * rows["z"] ** 2).groupby(case.data.judge).sum()
    if case.name != "counted":  # Its residuals are a row's, and its misfit a match's.
        same(case.result.misfit()["outfit"], outfit / weights.groupby(case.data.judge).sum())
    scores = case.result.scores("judge")
    close(scores.sum(), case.result.scores().sum().to_numpy())
    if not (case.name in RANDOM or case.model.priors or case.model.constrain):
        close(scores.sum(), 0, 1e-4)
    assert -1 <= case.result.reliability(splits=2)["split_half"] <= 1


@tool
def planning(case):
    """The least known team is asked about, and the fitted schedule again is about as precise."""
    assert RARE in case.result.next_pairs(2).to_numpy()
    if case.model.influence is None and case.name not in RANDOM:
        close(case.result.power((A, B))["se"], case.result.contrast(A, B).se, 0, 1e-2)
    assert 0 < case.result.power((A, B), FIXTURES, effect=0.3)["power"] < 1


@tool
def chance_of_winning(case):
    found = case.result.contrast(A, B, scale="probability")
    chances = case.plain({"home": [A, B], "away": [B, A], "judge": "a typical one"})
    wins = chances @ (1 + case.model.layout.winners) / 2
    close(found.estimate, (wins[0] + 1 - wins[1]) / 2)
    assert 0 < found.lower < found.estimate < found.upper < 1


@tool
def standings(case):
    """With every result assumed, the season's end is known."""
    table = case.result.table(deductions={A: 1}, tiebreak=["wins", "head_to_head"])
    same(table[["won", "drawn", "lost"]].sum(axis=1), case.table["played"])
    assume = {(A, B): 5 if case.name in NUMERIC else A}
    outlook = case.result.simulate_table(
        {"home": [A], "away": [B], "judge": "a"},
        20,
        deductions={A: 1},
        tiebreak="score_difference",
        assume=assume,
        top=5,
        uncertainty=False,
    )
    gains = outlook.points - table["points"]
    assert (gains[A] > gains[B]).all() and (outlook.table["top_5"] == 1).all()


@tool
def goodness_of_fit(case):
    """Draws from the model are about as discrepant as data that it nearly fits."""
    found = case.result.goodness_of_fit(2).loc["pearson"]
    assert 0.2 < found["simulated"] / found["observed"] < 5


@tool
def bootstrap(case):
    found = case.result.bootstrap(
        2, statistic=lambda fit: pd.Series([fit.nobs, fit.contrast(A, B).estimate])
    ).tidy()
    lead = case.result.contrast(A, B)
    close(found["estimate"], [case.sizes.sum(), lead.estimate])
    assert found["se"].iloc[0] < 1e-9 < found["se"].iloc[1] < 4 * lead.se


@tool
def update(case):
    early = case.on(case.data[:60]).result
    found = early.update(data=case.data if case.how == "fit" else case.data[60:])
    same(found.table(), case.table)
    same(found.strengths()[["estimate"]], case.result.strengths()[["estimate"]])


@tool
def summary(case):
    text = str(case.result.summary())
    assert f"{case.sizes.sum()} among 5 items" in text
    assert all(team in text for team in TEAMS)


@tool
def pickling(case):
    same(pickle.loads(pickle.dumps(case.result)).table(), case.table, 0)


@tool
def block_information(case):
    """In a log-linear model, it is the variance of half the lead in what strength acts on."""
    found = ll.block_information(case.result, FIXTURES).iloc[:, 0]
    if case.name in NUMERIC:
        track = case.how == "track"
        return close(1 / found, case.result.rmse**2 if track else case.result.dispersion)
    if case.name in NONLINEAR:
        assert found.between(0, 1, "neither").all()
        return
    outcomes, chances = case.model.layout.blocks[0].outcomes, case.plain(FIXTURES)
    half = np.dot([o.points for o in outcomes.values()], [0.5, -0.5]) / (
        3 if case.name == "alt3" else 1
    )
    close(found, chances @ half**2 - (chances @ half) ** 2)


def forecaster(case, data):
    """What the backtests fit: a model that declares a step is tracked."""
    return case.model.fit(data) if case.model.step is None else case.model.track(data)


@tool(only=["fit"])
def cross_validate(case):
    on = None if case.name in NUMERIC else "winner"
    data = case.data.assign(late=case.data.index // 88)
    found = ll.cross_validate(case.model, data, 1, rolling="late", on=on).table["mean"].iloc[0]
    late, sizes = data[88:], case.sizes[88:]
    forecast, lead = forecaster(case, data[:88]).predict(late), late.home_score - late.away_score
    if case.name in NUMERIC:
        return close(found, np.average((lead - forecast) ** 2, weights=sizes), 1e-5)
    points = [o.points for o in case.model.layout.blocks[0].outcomes.values()]
    winners = np.sign(np.dot(points, [1, -1]))
    if case.name == "counted":
        losses = -(late[["H", "A"]] * np.log(forecast)).sum(axis=1) / sizes
    else:
        losses = -np.log(
            (forecast * np.equal.outer([*np.sign(lead)], winners))
            .sum(axis=1)
            .where(lambda p: p > 0)
        )
        losses = losses.fillna(-np.log(forecast).mean(axis=1))  # A draw is half a win each way.
    close(found, np.average(losses, weights=sizes), 1e-5)


@tool
def compare_ratings(case):
    system = case.result if case.how == "track" else case.model
    found = ll.compare_ratings({"it": system}, case.data, test=0.25, refits=4)
    own = (
        case.result
        if case.how == "track" or case.model.step is None
        else forecaster(case, case.data)
    )
    same(found.ratings["it"], own.strengths()["estimate"], 1e-5)
    close(
        found.scores[["matches", "missing"]],
        [[case.sizes[72:].sum() if case.model.weights else 24, 0]],
    )


@tool(only=["fit"])
def mean_structure(case):
    found = ll.fit_structure(case.model, case.data, method="mean").table["estimate"]
    each = [case.on(rows).result.params[found.index] for _, rows in case.data.groupby("season")]
    close(found, sum(each) / 2, 1e-5)
    assert not found.index.str.contains("Team").any()


@tool(only=["fit"])
def pooled_structure(case):
    """Two copies of a season say what one does."""
    twice = pd.concat([case.data.assign(season=k) for k in (1, 2)], ignore_index=True)
    found = ll.fit_structure(case.model, twice).table["estimate"]
    same(found, case.result.params[found.index], 1e-4)


@tool(only=["fit"])
def weights_are_copies(case):
    """A track has no such rule: two steps are not one of twice the size."""
    data = case.data.assign(n=1 + case.data.index % 2, late=case.data.index // 88)
    pooled, apart = (
        case.on(data, weights="n"),
        case.on(data.loc[data.index.repeat(data.n)], weights=None),
    )
    same(pooled.table, apart.table, 1e-5)
    reports = [
        lambda c: c.result.strengths().filter(["estimate", "se"]),
        lambda c: c.result.schedules(FIXTURES),
        lambda c: c.result.merit_points({A: 1}),
    ]
    if case.model.step is None:
        reports += [lambda c: ll.cross_validate(c.model, c.data, 1, rolling="late").table]
    for report in reports:
        same(report(pooled), report(apart), 1e-5)


@tool
def swapped_sides(case):
    """Which side is listed first matters only to a model that says so."""
    swap = {"H": "A", "home": "away", "home_score": "away_score", "home_tries": "away_tries"}
    swapped = case.data.rename(columns=swap | {v: k for k, v in swap.items()})
    mixed = case.on(pd.concat([case.data[::2], swapped[1::2]]).sort_index())
    change = abs(mixed.table["projected"] - case.table["projected"]).max(skipna=False)
    assert change > 1e-4 if case.name in ONE_SIDED else change < 1e-6


@tool
def groups(case):
    other = case.data.assign(home="x" + case.data.home, away="x" + case.data.away)
    other["judge"] += "x"
    items = None if case.model.items is None else pd.concat([BUDGETS, BUDGETS.rename("x{}".format)])
    both = case.on(pd.concat([case.data, other], ignore_index=True), items=items)
    across = pd.DataFrame({"home": [A], "away": ["x" + B], "judge": "a"})
    if case.name in POPULATED:
        # The population links the groups, so an item is level with its twin.
        return close(both.result.predict(across.assign(away="x" + A)).eval("H - A"), 0, 1e-6)
    assert both.result.predict(across).isna().all(axis=None)
    assert both.result.simulate(fixtures=across).isna().all(axis=None)
    assert ll.block_information(both.result, across).isna().all(axis=None)
    assert np.isnan(both.result.schedules(across).loc[A, "expected_final"])
    assert both.result.strengths()["group"].nunique() == 2
    same(both.table.loc[TEAMS, ["rank", "projected"]], case.table[["rank", "projected"]], 1e-5)
    with pytest.raises(ll.DataError, match="No chain of matches"):
        both.result.simulate_table(across, uncertainty=False)


@tool
def own_columns_and_fixtures(case):
    """Other column names, another index, and fixtures listed with blank results."""
    data = pd.concat([case.data, FIXTURES.assign(n=1, say=1)], ignore_index=True)
    data = data.rename(columns={"home": "host"}, index="match {}".format)
    options = {"params": solved(case.name, "fit").result} if case.how == "track" else {}
    found = getattr(case.model, case.how)(data, columns={"home": "host"}, **options)
    same(found.schedules(), case.result.schedules(FIXTURES))
    close(found.predict(data[96:]), case.result.predict(FIXTURES).to_numpy(), 1e-6)


@tool
def winless(case):
    """A team that lost its only matches may be at -inf, which costs nobody a rank."""
    lost = case.data[case.data.home_score > case.data.away_score][:2].assign(away="Team 0", A=0)
    items = None if case.model.items is None else BUDGETS.reindex([*TEAMS, "Team 0"], fill_value=0)
    more = case.on(pd.concat([case.data, lost], ignore_index=True), items=items)
    assert more.table["rank"].notna().all()
    same(more.table["rank"], ranks(more.table["projected"]))
    fixtures = FIXTURES[:1].assign(away="Team 0")
    outlook = more.result.simulate_table(fixtures, 20, uncertainty=False)
    assert outlook.table["final"].notna().all()
    assert more.result.schedules(fixtures)["expected_final"].notna().all()


def axes():
    return pytest.importorskip("matplotlib.figure").Figure().add_subplot()


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels() if label.get_text()]


@tool
def plot_errors(case):
    assert labels(ll.plot.projected(case.result, axes())) == [*case.table.index]
    best = case.result.strengths()["estimate"].sort_values(ascending=False)
    assert labels(ll.plot.strengths(case.result, axes())) == [*best.index]


@tool
def plot_reports(case):
    assessment = case.result.assess("points")
    bars = ll.plot.rank_differences(assessment, axes()).patches
    close([bar.get_width() for bar in bars], assessment.table["rank_difference"])
    outlook = case.result.simulate_table(FIXTURES, 10, uncertainty=False)
    close(ll.plot.positions(outlook, axes()).images[0].get_array(), outlook.positions)


@tool(only=["fit"])
def plot_outcomes(case):
    bars = ll.plot.outcomes(case.result, axes()).patches
    close([bar.get_width() for bar in bars], case.result.outcome_counts()["observed"])


@tool(only=["track"])
def plot_calibration(case):
    """One bin is at the mean forecast."""
    point = ll.plot.forecast_calibration(case.result, bins=1, ax=axes()).containers[0].lines[0]
    close(point.get_xdata(), np.average(case.result.forecasts.iloc[:, 0], weights=case.sizes))


@tool(only=["track"])
def plot_paths(case):
    ends = [line.get_ydata()[-1] for line in ll.plot.rating_paths(case.result, ax=axes()).lines]
    track = case.result
    ratings = (
        track.params[track.history["parameter"]] if "parameter" in track.history else track.ratings
    )
    assert all(np.isclose(ends, rating).any() for rating in ratings)


def reason(how, name, tool):
    found = (r[3] for r in REFUSALS if r[0] == how and name in r[1] and tool in r[2].split())
    return next(found, None)


PAIRS = [(name, how, tool) for name in MODELS for tool, (_, hows) in TOOLS.items() for how in hows]


@pytest.mark.parametrize(("name", "how", "tool"), PAIRS)
def test_agrees_or_refuses(name, how, tool):
    check, case = TOOLS[tool][0], solved(name, how)
    if why := reason(how, name, tool):
        # A result that lacks a method says why in its AttributeError.
        with pytest.raises((ll.LoglinError, AttributeError), match=why):
            check(case)
    else:
        check(case)


def test_no_model_or_estimator_is_left_out():
    assert {name for name in models.__all__ if name.islower()} <= {*MODELS, "plackett_luce"}
    assert {model.estimator for model, _ in MODELS.values()} == set(ESTIMATORS)
