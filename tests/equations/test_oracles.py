"""Each feature of equations, against the same likelihood written in NumPy and SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, ndtr
from support import close, games

import loglin as ll
from loglin import models

K, N = 5, 160
RNG = np.random.default_rng(3)
HOME = RNG.integers(K, size=N)
AWAY = (HOME + RNG.integers(1, K, size=N)) % K
LEAD = np.linspace(-0.5, 0.5, K)[HOME] - np.linspace(-0.5, 0.5, K)[AWAY]
X, Y = (RNG.poisson(np.exp(0.3 + s * LEAD / 2 + RNG.normal(0, 0.4, N))) for s in (1, -1))
SIGN, WIND, JUDGE = np.sign(X - Y), RNG.normal(size=N), RNG.integers(3, size=N)
DATA = pd.DataFrame({"home": HOME, "away": AWAY, "home_score": X, "away_score": Y}).assign(
    result=np.array([*"DHA"])[SIGN], wind=WIND, judge=JUDGE, cup=(SIGN != 0) & (WIND > 0)
)
BUDGET = np.array([0.0, 1.0, 1.0, 3.0, 2.0])
RICHER = BUDGET[HOME] - BUDGET[AWAY]
RESULT = {
    "H": ll.Outcome(points=(1, 0), side=1),
    "D": ll.Outcome(points=(0.5, 0.5), draw=1),
    "A": ll.Outcome(points=(0, 1), side=-1),
}
NO_CUP_DRAWS = RESULT | {"D": ll.Outcome(points=(0.5, 0.5), draw=1, only_if="not cup")}
SCORE = ll.Counts("score", x="home_score", y="away_score")
MARGIN = ll.Number("margin", "home_score - away_score", given="result")
BLOCK = ll.Outcomes("result", RESULT)
DIFFERENCE = "lead = strength[home] - strength[away]\n"


def lead(p):
    strength = np.r_[0, p[: K - 1]]
    return strength[HOME] - strength[AWAY]


def chosen(home, draw, away):
    return np.choose(SIGN % 3, [draw, home, away]) / (home + draw + away)


def davidson(lead, draw):
    return chosen(np.exp(lead / 2), draw, np.exp(-lead / 2))


def cumulative(cdf, lead, low, high):
    return chosen(1 - cdf(high - lead), cdf(high - lead) - cdf(low - lead), cdf(low - lead))


def com_poisson(count, rate, shape):
    every = np.arange(80)[:, None]
    logs = every * np.log(rate) - shape * np.log(np.maximum(every, 1)).cumsum(axis=0)
    return np.exp(logs[count, np.arange(N)]) / np.exp(logs).sum(axis=0)


def rates(p):
    return np.exp(p[-2] + lead(p) / 2), np.exp(p[-2] - lead(p) / 2)


RATES = DIFFERENCE + "level ~ 1; lam = exp(level + lead / 2); mu = exp(level - lead / 2)\n"
# The model; a parameter; the number of parameters; and the chances, with that parameter last.
CASES = {
    "weights": (
        ll.Model(DIFFERENCE + "d ~ 1; weight(result) = exp(side * lead / 2 + d * draw)", RESULT),
        "d", K, lambda p: davidson(lead(p), np.exp(p[-1])),
    ),
    "only_if in a formula": (
        ll.Model("result ~ strength(home, away) + draw", NO_CUP_DRAWS),
        "draw", K, lambda p: davidson(lead(p), np.exp(p[-1]) * ~DATA.cup.to_numpy()),
    ),
    "only_if in weights": (
        ll.Model(DIFFERENCE + "log(nu) ~ 1; weight(result) = exp(side * lead / 2) * nu^draw",
                 NO_CUP_DRAWS),
        "log(nu)", K, lambda p: davidson(lead(p), np.exp(p[-1]) * ~DATA.cup.to_numpy()),
    ),
    "a covariate in a spread": (
        ll.Model(DIFFERENCE + "log(s) ~ wind; P(result) = ordered(lead, link='probit', spread=s)",
                 RESULT),
        "log(s).wind", K + 1,
        lambda p: cumulative(ndtr, lead(p), *np.outer([-1, 1], np.exp(p[-2] + p[-1] * WIND))),
    ),
    "free thresholds": (
        ll.Model(DIFFERENCE + "P(result) = ordered(lead, link='cloglog', symmetric=False)", RESULT),
        "threshold[1]", K + 1,
        lambda p: cumulative(stats.gumbel_l.cdf, lead(p), p[-1], p[-1] + np.exp(p[-2])),
    ),
    "traits": (
        ll.Model(DIFFERENCE + "strength[item] ~ budget; P(result) = ordered(lead)", RESULT,
                 items=pd.DataFrame({"budget": BUDGET})),
        "strength.budget", 2,
        lambda p: cumulative(expit, p[-1] * RICHER, *np.exp(p[0]) * np.r_[-1, 1]),
    ),
    "an index that is no side": (
        ll.Model(DIFFERENCE + "weight(result) = exp(side * lead / 2 + tie[judge] * draw)", RESULT),
        "tie[2]", K + 2, lambda p: davidson(lead(p), np.exp(p[-3:][JUDGE])),
    ),
    "negative binomial": (
        ll.Model(RATES + "log(size) ~ 1\n"
                 "P(score) = negative_binomial(x, lam, size) * negative_binomial(y, mu, size)",
                 SCORE),
        "log(size)", K + 1,
        lambda p: stats.nbinom.pmf([X, Y], np.exp(p[-1]), expit(p[-1] - np.log(rates(p)))).prod(0),
    ),
    "weights of counts": (
        ll.Model(RATES + "nu ~ 1\n"
                 "weight(score) = lam^x * mu^y / exp(nu * (lgamma(x + 1) + lgamma(y + 1)))", SCORE),
        "nu", K + 1,
        lambda p: com_poisson(X, rates(p)[0], p[-1]) * com_poisson(Y, rates(p)[1], p[-1]),
    ),
    "a number given the result": (
        ll.Model(DIFFERENCE + "a, b ~ 1; P(result) = ordered(lead); margin = side * a + b * lead",
                 [BLOCK, MARGIN]),
        "a", K + 3,
        lambda p: cumulative(expit, lead(p), *np.exp(p[-4]) * np.r_[-1, 1])
        * stats.norm.pdf(X - Y, SIGN * p[-1] + p[-2] * lead(p), np.exp(p[-3])),
    ),
    "a formula beside an equation": (
        ll.Model("result ~ strength(home, away) + draw\n"
                 "margin = side * a + b * (strength[home] - strength[away]); a, b ~ 1",
                 [BLOCK, MARGIN]),
        "a", K + 3,
        lambda p: davidson(lead(p), np.exp(p[-4]))
        * stats.norm.pdf(X - Y, SIGN * p[-1] + p[-2] * lead(p), np.exp(p[-3])),
    ),
    "no sides": (
        ll.Model("z ~ wind; P(result) = ordered(z)", RESULT),
        "z.wind", 2, lambda p: cumulative(expit, p[-1] * WIND, *np.exp(p[0]) * np.r_[-1, 1]),
    ),
}  # fmt: skip


def maximum(chances, size, **options):
    def loss(p):
        return -np.log(np.maximum(chances(p), 1e-300)).sum()

    with np.errstate(all="ignore"):
        found = optimize.minimize(loss, np.full(size, 0.3), jac="3-point", tol=1e-9, **options)
    return found.x, -found.fun, loss


def hessian(function, at, step=1e-4):
    moves = step * np.eye(len(at))
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    return np.array(
        [
            [sum(s * t * function(at + s * u + t * v) for s, t in signs) for u in moves]
            for v in moves
        ]
    ) / (4 * step**2)


@pytest.mark.parametrize("name", CASES)
def test_the_likelihood_its_maximum_and_its_curvature(name):
    model, parameter, size, chances = CASES[name]
    best, llf, loss = maximum(chances, size)
    fit = pickle.loads(pickle.dumps(model.fit(DATA, cov="observed")))
    close([fit.llf, fit.rank, fit.params[parameter]], [llf, size, best[-1]], 1e-5)
    close(fit.bse[parameter], np.sqrt(np.linalg.inv(hessian(loss, best))[-1, -1]), 0, 1e-4)


@pytest.mark.parametrize("name", ["traits", "no sides"])
def test_the_sandwich_is_made_of_the_matches_scores(name):
    model, parameter, size, chances = CASES[name]
    best = maximum(chances, size)[0]
    scores = optimize.approx_fprime(best, lambda p: np.log(chances(p)), 1e-7) / [np.exp(best[0]), 1]
    moves = scores @ model.fit(DATA).cov_params().loc[["threshold[1]", parameter], parameter]
    close(model.fit(DATA, cov="hc0").bse[parameter], np.sqrt(moves @ moves), 0, 1e-4)


def test_mahers_model_is_a_poisson_regression():
    long = {"goals": np.r_[X, Y], "attack": np.r_[HOME, AWAY], "defence": np.r_[AWAY, HOME]}
    long |= {"advantage": np.repeat([1, 0], N), "match": np.tile(np.arange(N), 2)}
    formula = "goals ~ C(attack) + C(defence) + advantage"
    for own, theirs in (({}, {}), ({"cov": "hc0"}, {"cov": "hc0", "cluster": "match"})):
        fit, plain = (
            models.maher().fit(DATA, **own),
            ll.gnm(formula, long, family="poisson", **theirs),
        )
        close(fit.llf, plain.llf)
        close(fit.tidy().loc["advantage"].iloc[:2], plain.tidy().loc["advantage"].iloc[:2])


def test_forecasts_of_scores_and_results():
    fit = models.maher().fit(DATA)
    p, fixture = fit.params, {"home": [0], "away": [1]}
    lam = np.exp(p["level"] + p["attack[0]"] - p["defence[1]"] + p["advantage"])
    mu = np.exp(p["level"] + p["attack[1]"] - p["defence[0]"])
    close(fit.predict(fixture, "score")[2, 1], stats.poisson.pmf([2, 1], [lam, mu]).prod())
    gap = stats.skellam(lam, mu)
    close(fit.predict(fixture).iloc[0], [gap.sf(0), gap.pmf(0), gap.cdf(-1)])


def test_what_if_knows_only_the_result_of_a_score():
    def chances(p):
        strength = np.r_[0, p[: K - 1]]
        means = np.exp(p[-1] + np.outer([0.5, -0.5], strength[[*HOME, 0]] - strength[[*AWAY, 4]]))
        return np.r_[stats.skellam.pmf(X - Y, *means[:, :-1]), stats.skellam.sf(0, *means[:, -1])]

    best = maximum(chances, K)[0]
    strength = np.r_[0, best[: K - 1]]
    gap = stats.skellam(*np.exp(best[-1] + np.outer([0.5, -0.5], strength[0] - strength[1:])))
    found = models.skellam(advantage=False).fit(DATA).what_if(0, 4)
    close(found.loc[("H", 0), "projected"], np.mean(3 * gap.sf(0) + gap.pmf(0)), 1e-5)


def test_a_score_has_no_limit():
    fit = models.maher().fit(DATA.assign(home_score=80 + 9 * X, away_score=80 + 9 * Y))
    scores = fit.predict(DATA[:1], "score").iloc[0]
    close(scores.sum(), 1)
    assert 80 < scores @ scores.index.get_level_values("x") < 110


def test_a_prior_is_the_same_whatever_the_link():
    def penalised(p):
        chances = cumulative(ndtr, p[HOME] - p[AWAY], -np.exp(p[-1]), np.exp(p[-1]))
        return np.r_[chances, (expit(p[:K]) * expit(-p[:K])) ** 3]

    close(models.thurstone(True, prior=3).fit(DATA).params, maximum(penalised, K + 1)[0], 1e-6)


def test_dixon_and_coles_estimate_on_the_edge_of_its_range():
    table = DATA[(X != 1) | (Y != 1)].query("home_score + away_score > 0")
    home, away, x, y = table.iloc[:, :4].to_numpy().T

    def factors(p):
        lam, mu = np.exp(p[home] - p[K + away] + p[-2]), np.exp(p[away] - p[K + home])
        return lam, mu, 1 + p[-1] * np.array([-lam * mu, lam, mu, -1 + 0 * mu])

    def chances(p):
        lam, mu, tilts = factors(p)
        own = np.where((x < 2) & (y < 2), tilts[(2 * x + y).clip(0, 3), np.arange(len(x))], 1)
        return stats.poisson.pmf(x, lam) * stats.poisson.pmf(y, mu) * own

    inside = {"type": "ineq", "fun": lambda p: factors(p)[2].ravel()}
    best, llf, _ = maximum(chances, 2 * K + 2, method="SLSQP", constraints=inside)
    fit = models.dixon_coles().fit(table)
    close([fit.llf, fit.params["rho"]], [llf, best[-1]], 1e-5)
    assert np.isnan(fit.bse["rho"]) and "edge" in str(fit.summary())
    assert (fit.predict(block="score") >= 0).all(axis=None)


def test_a_chance_that_ends_at_0_beside_an_infinite_strength():
    text = "rate ~ 1; P(result = H) = rate / 2 + (1 - rate) * expit(lead); P(result = A) = rest"
    model = models.bradley_terry().replace(formula=DIFFERENCE + text)
    table = games("A-B 4-0", "A-C 3-0", "B-C 3-2", "C-D 5-1", "B-D 8-0", "A-D 2-0")
    fit, plain = model.fit(table), models.bradley_terry().fit(table)
    assert fit.llf >= plain.llf - 1e-6
    assert fit.predict().notna().all(axis=None) and not (fit.params.abs().between(15, 1e300)).any()


def test_a_shared_count_that_vanishes_leaves_mahers_model():
    table = DATA.assign(away_score=np.where(X > 1, Y // 2, Y))
    fit, nested = models.bivariate_poisson().fit(table), models.maher().fit(table)
    assert fit.params["log(shared)"] == -np.inf
    close(fit.tidy().loc[nested.params.index].iloc[:, :2], nested.tidy().iloc[:, :2], 1e-5)


@pytest.mark.parametrize("flip", [0, 1])
def test_of_mirror_optima_most_judges_beat_chance(flip):
    judges = [games("A-B 7-3", "B-C 7-3", "A-C 8-2", judge=k) for k in "ab"]
    contrary = games("A-B 5-45", "B-C 5-45", "A-C 2-48", judge="cA"[flip])
    text = "P(result = H) = expit(b[judge] * lead); P(result = A) = rest"
    fit = (
        models.bradley_terry()
        .replace(formula=DIFFERENCE + text)
        .fit(pd.concat([*judges, contrary]))
    )
    assert fit.params["strength[A]"] > fit.params["strength[C]"]


def test_a_track_steps_along_the_gradient():
    model, ratings = models.thurstone(draws=True), np.zeros(K)
    for home, away, sign in zip(HOME, AWAY, SIGN, strict=True):
        ends = np.array([[-0.4, 0.4], [0.4, np.inf], [-np.inf, -0.4]])[sign]
        ends = ends - (ratings[home] - ratings[away])
        ratings[[home, away]] += (
            0.05 * np.r_[-1, 1] * np.diff(stats.norm.pdf(ends)) / np.diff(ndtr(ends))
        )
    close(model.track(DATA, 0.05, params={"tau": 0.4}).ratings.sort_index(), ratings)


def test_a_regression_with_a_link_and_an_eliminated_factor():
    table = DATA.assign(judge=DATA.judge.astype(str))
    options = {"family": "poisson", "eliminate": "judge"}
    fit = ll.gnm("log(mean(home_score)) = slope * wind; slope ~ 1", table, **options)
    close(fit.tidy(), ll.gnm("home_score ~ wind", table, **options).tidy())


def test_a_regression_with_predictors_for_its_parameters():
    dose, drug = np.tile(np.linspace(0.5, 9, 20), 2), np.repeat([0, 1], 20)

    def curve(dose, first, second, half):
        return np.r_[first, second][drug] * dose / (np.exp(half) + dose)

    y = curve(dose, 400, 300, 0.7) + np.random.default_rng(0).normal(0, 9, 40)
    table = {"y": y, "dose": dose, "drug": np.array([*"ab"])[drug]}
    fit = ll.gnm("y = top * dose / (half + dose); top ~ 0 + drug; log(half) ~ 1", table)
    best, covariance = optimize.curve_fit(curve, dose, y, [400, 300, 1])
    assert list(fit.params.index) == ["top.drug[a]", "top.drug[b]", "log(half)"]
    close([fit.params, fit.bse], [best, np.sqrt(covariance.diagonal())], 0, 1e-5)
    close(fit.estimate("half").se, np.exp(best[2]) * fit.bse["log(half)"], 0, 1e-5)


def test_a_poisson_number_stops_at_a_mean_of_zero():
    season = ll.datasets.simulate_season(4, 60, sport="football")
    season = season.assign(on=season.index % 2, cards=season.home_score * (season.index % 2))
    blocks = [ll.models.davidson().layout.blocks[0], ll.Number("cards", family="poisson")]
    lines = "P(result) = ordered(strength[home] - strength[away]); cards = a + b * on; a, b ~ 1"
    fit = ll.Model(lines, blocks).fit(season)
    close(fit.params[["a", "b"]], [0, season.cards.sum() / 30], 1e-6)
    assert np.isnan(fit.bse["a"])
    close(fit.profile_intervals("a").iloc[0, 0], 0, 1e-6)


def test_weights_of_counts_have_their_second_mode():
    counts = np.random.default_rng(1).poisson(90, 60) * (np.arange(60) % 10 < 7)
    result = {"H": ll.Outcome("x > 0", points=(1, 0)), "A": ll.Outcome("x == 0", points=(0, 1))}
    block = ll.Counts("s", x="n", result=ll.Outcomes("result", result))
    fit = ll.Model("log(m) ~ 1; weight(s) = 3 * (x == 0) + 7 * poisson(x, m)", block).fit(
        {"n": counts}
    )
    close([np.exp(fit.params.item()), fit.predict()["H"][0]], [counts.sum() / 42, 0.7], 0, 1e-6)
