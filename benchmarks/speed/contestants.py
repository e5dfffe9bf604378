"""One timed fit in a process of its own: python -m benchmarks.speed.contestants WHO TASK DATA.

It prints the best time in seconds, the peak memory in MB, and the values to compare. Each library
is imported only by its own contestant, so that none pays for another's memory.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

COVARIATES = " + ".join(f"x{k}" for k in range(10))


def loglin(task: str, data: pd.DataFrame) -> np.ndarray:
    import loglin as ll

    if task == "poisson":
        return ll.gnm(
            f"y ~ {COVARIATES}", data, family="poisson", eliminate="stratum"
        ).params.to_numpy()
    if task.startswith("rc"):
        formula = f"count ~ row + column + instances(Mult(row, column), {task[2]})"
        return np.array([ll.gnm(formula, data, family="poisson").deviance])
    if task in ("rao_kupper", "davidson", "dixon_coles", "bivariate_poisson"):
        return np.array([getattr(ll.models, task)().fit(data).llf])
    if task == "rankings":
        strengths = ll.models.plackett_luce(weights="count").fit(data).params.to_numpy()
        return strengths - strengths[0]
    if task == "multinomial":
        fit = ll.multinomial("y ~ " + " + ".join(data.columns[:-1]), data)
        return fit.predict(data[:5]).to_numpy().ravel()
    if task == "factors":
        fit = ll.gnm("y ~ x + C(b) + C(c)", data, family="poisson", eliminate="a")
        return fit.params[["x"]].to_numpy()
    if task in ("errors", "clustered", "bootstrap", "small"):
        for _ in range(999 * (task == "small")):
            ll.models.bradley_terry().fit(data)
        fit = ll.models.bradley_terry().fit(data, cluster="judge" if task == "clustered" else None)
        {"small": fit.params.sum, "bootstrap": fit.bootstrap}.get(task, fit.strengths)()
        return np.zeros(1)
    if task == "fives":
        formula = "result ~ strength([a0, a1, a2, a3, a4], [b0, b1, b2, b3, b4])"
        return ll.models.bradley_terry().replace(formula=formula).fit(data).params.to_numpy()
    if task == "crossed":
        fit = ll.gnm("y ~ x + Random(g) + Random(h)", data, family="binomial", reml=False)
        return np.r_[fit.params[:2], fit.random_sd, fit.estimate("x").se]
    if task == "filter":
        return ll.models.dynamic(sd=0.4, start=0.65).track(data, compiled=True).ratings[:1] * 0
    if task == "smooth":
        walk = "strength[i] ~ RandomWalk(i, date, sd=0.25, start=0.4)"
        lines = (
            f"{walk}; P(result = H) = Phi(strength[home] - strength[away]); P(result = A) = rest"
        )
        fit = ll.Model(lines, ll.models.bradley_terry().outcomes).fit(data)
        return fit.strengths(se=False)["estimate"][data.home.iloc[-50:]].to_numpy()
    if task == "walk":
        return ll.models.dynamic("period").fit(data).random_sd.to_numpy()
    fit = (ll.models.bradley_terry() if task == "wins" else ll.models.rugby()).fit(data)
    if task == "report":
        str(fit.summary()), fit.table()
    strengths = fit.params.to_numpy()[: None if task == "wins" else -5]
    return strengths - strengths[0]


def prepared(task: str, data: pd.DataFrame) -> tuple[Callable[[], Any], int]:
    """A tool of a fit that is not on the clock, and how many refits it makes."""
    import loglin as ll

    fit, (first, second) = ll.models.rugby().fit(data), data.iloc[0, :2]
    values = fit.params["draw"] + fit.estimate("draw").se * np.arange(-3, 4)
    return {
        "of table": (fit.table, 1),
        "of projected_intervals": (fit.projected_intervals, 1),
        "of bootstrap": (lambda: fit.bootstrap(10), 10),
        "of what_if": (lambda: fit.what_if(first, second), 20),
        "of key_results": (lambda: fit.key_results(first), fit.table().at[first, "played"]),
        "of cross_validate": (lambda: ll.cross_validate(fit.model, data, 10), 10),
        "of profile": (lambda: fit.profile("draw", values), 7),
    }[task]


def cold(task: str, data: pd.DataFrame) -> np.ndarray:
    """Our own fit, as the measure of what its tools cost."""
    return 0 * loglin("rugby", data)[:1]


one_core = loglin


def _codes(data: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, int]:
    codes, names = pd.factorize(pd.concat([data.home, data.away]), sort=True)
    return codes[: len(data)], codes[len(data) :], len(names)


def pyfixest(task: str, data: pd.DataFrame) -> np.ndarray:
    import pyfixest

    options = {"vcov": "iid", "lean": True, "store_data": False, "copy_data": False}
    if task == "poisson":
        return pyfixest.fepois(f"y ~ {COVARIATES} | stratum", data, **options).coef().to_numpy()
    if task == "factors":
        return pyfixest.fepois("y ~ x | a + b + c", data, **options).coef().to_numpy()
    home, away, teams = _codes(data)
    own, other = np.array([[4, 4, 2, 1, 0, 1, 1, 0, 0], [0, 1, 2, 4, 4, 1, 0, 1, 0]])
    lead = (data.home_score - data.away_score).to_numpy()
    result = np.sum([lead <= 7, lead <= 0, lead < 0, lead < -7], axis=0)
    bonus = (5 + 2 * (data.home_tries < 4) + (data.away_tries < 4)).to_numpy()
    match, cell = np.divmod(np.arange(9 * len(data)), 9)
    design = np.zeros((len(cell), teams))
    design[np.arange(len(cell)), home[match]] = own[cell]
    design[np.arange(len(cell)), away[match]] = other[cell]
    structural = (own - other)[cell] / 2, np.isin(cell, [1, 3]), cell == 2, cell == 5, cell == 8
    long = pd.DataFrame(np.column_stack([design[:, 1:], *structural])).add_prefix("x")
    formula = f"count ~ {' + '.join(long.columns)} | stratum"
    long["count"] = 1 * ((cell == result[match]) | (cell == bonus[match]))
    long["stratum"] = 2 * match + (cell > 4)
    return np.r_[0, pyfixest.fepois(formula, long, **options).coef().to_numpy()[: teams - 1]]


def evalica(task: str, data: pd.DataFrame) -> np.ndarray:
    import evalica

    winners = np.array([evalica.Winner.Y, evalica.Winner.X], dtype=object)[data.home_score].tolist()
    if task == "bootstrap":
        options = {"n_resamples": 999, "bootstrap_method": "percentile"}
        evalica.bootstrap(evalica.bradley_terry, data.home, data.away, winners, **options)
        return np.zeros(1)
    scores = evalica.bradley_terry(data.home, data.away, winners).scores
    strengths = np.log(scores.sort_index().to_numpy())
    return strengths - strengths[0]


def sklearn(task: str, data: pd.DataFrame) -> np.ndarray:
    """Logistic regression on sparse rows, one for each winner and loser."""
    from sklearn.linear_model import LogisticRegression

    if task == "multinomial":
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
        return model.fit(data.iloc[:, :-1], data.y).predict_proba(data.iloc[:5, :-1]).ravel()
    home, away, teams = _codes(data)
    kinds, counts = np.unique(
        (home * teams + away) * 2 + data.home_score.to_numpy(), return_counts=True
    )
    sides = np.column_stack(np.divmod(kinds // 2, teams)).ravel().astype(np.int32)
    starts = np.arange(len(kinds) + 1, dtype=np.int32) * 2
    design = sparse.csr_array((np.tile([1.0, -1.0], len(kinds)), sides, starts))
    # Its default tolerance stops about 0.1 short on the large tables.
    model = LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-10, max_iter=1000)
    strengths = model.fit(design, kinds % 2, sample_weight=counts).coef_[0]
    return strengths - strengths[0]


def davidson(task: str, data: pd.DataFrame) -> np.ndarray:
    """Our own linear model of the same results, as the measure of what equations cost."""
    return loglin("davidson", data)


def elo(task: str, data: pd.DataFrame) -> np.ndarray:
    """Our own, as the measure of what a filter costs."""
    import loglin as ll

    return ll.models.elo().track(data, time="date", compiled=True).ratings[:1] * 0


def given(task: str, data: pd.DataFrame) -> np.ndarray:
    """Our own fit with the SDs given, as the measure of what estimating them costs."""
    import loglin as ll

    return ll.models.dynamic("period", sd=0.2, start=1).fit(data).random_sd.to_numpy()


def kickscore(task: str, data: pd.DataFrame) -> np.ndarray:
    """Its means come from expectation propagation, and ours are modes."""
    from benchmarks.drift import kickscore_model, observe

    model = kickscore_model(data, (0.4, 0.25))
    observe(model, data)
    model.fit()
    return np.array([model.item[name].scores[1][-1] for name in data.home.iloc[-50:]])


def choix(task: str, data: pd.DataFrame) -> np.ndarray:
    import choix

    for _ in range(1000 * (task == "small")):
        home, away, teams = _codes(data)
        pairs = np.where(data.home_score > 0, [home, away], [away, home])
        choix.ilsr_pairwise(teams, pairs.T.tolist())
    if task == "small":
        return np.zeros(1)
    codes, names = pd.factorize(data["item"], sort=True)
    orders = codes.reshape(-1, 10).repeat(data["count"][::10], axis=0).tolist()
    strengths = choix.ilsr_rankings(len(names), orders)
    return strengths - strengths[0]


def inverse(task: str, data: pd.DataFrame) -> np.ndarray:
    """One dense Cholesky inverse of that size, as the measure of what all the errors cost."""
    from scipy.linalg import lapack

    return 0 * lapack.dpotri(lapack.dpotrf(np.eye(_codes(data)[2]) + 1e-4)[0])[0][0, :1]


def penaltyblog(task: str, data: pd.DataFrame) -> np.ndarray:
    from penaltyblog import models

    kind = models.DixonColesGoalModel if task == "dixon_coles" else models.BivariatePoissonGoalModel
    columns = data.home_score, data.away_score, data.home, data.away
    model = kind(*(column.to_numpy(copy=True) for column in columns))
    model.fit()
    return np.array([model.loglikelihood])


def peak_megabytes() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(20_000)  # pyfixest parses a formula of 500 terms recursively.
    who, task, path = sys.argv[1:]
    table, times = pd.read_pickle(path), []
    # The first run also imports and compiles, so there is a second unless it took very long.
    while sum(times[1:]) < 1 and sum(times) < 15:
        call: Any = partial(globals()[who], task, table)
        count = 1
        if is_tool := who == "loglin" and task.startswith("of "):
            call, count = prepared(task, table)
        start = time.perf_counter()
        values = call()
        times.append(time.perf_counter() - start)
    print(min(times) / count, peak_megabytes(), *([0] if is_tool else values))
