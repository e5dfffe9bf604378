"""The parts of a summary that every kind of fit has."""

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.api.fit import Fit
from loglin.contests.by_match import Measured
from loglin.data.table import listing
from loglin.engine.arrays import Array
from loglin.formula.statements import lone_formula, statements_shown
from loglin.formula.written import equations_of
from loglin.inference.wald import UNMEASURED

MOST_SHOWN = 60


def text_fact(text: str) -> dict[str, str]:
    lone = lone_formula(text)
    return {"Equations": statements_shown(text)} if lone is None else {"Formula": lone}


def fit_facts(fit: Fit) -> dict[str, str]:
    facts = {"Deviance": f"{fit.deviance:.3f} on {round(fit.df_resid, 1):,.10g} degrees of freedom"}
    facts = {} if isinstance(fit._result, Measured) else facts
    if fit._estimates.is_observed:
        facts["Errors"] = "from the observed information"
    if fit.family.dispersion is None:
        facts["Dispersion"] = f"{fit.dispersion:.5g}"
    if not np.isnan(fit.llf):
        criteria = f", AIC {fit.aic:.3f}, BIC {fit.bic:.3f}" * (not np.isnan(fit.aic))
        facts["Likelihood"] = f"log {fit.llf:.3f}{criteria}"
    if fit._result.task.search.method == "firth":
        facts["Method"] = "mean bias reduction (Firth)"
    if sandwich := fit._estimates.sandwich:
        facts["Errors"] = str(sandwich)
    if fit._result.task.penalties:
        facts["Random SD" if len(fit.random_sd) == len(fit.random_params) else "Random"] = (
            "; ".join(f"{k}: {v:.4g}" for k, v in fit.random_params.items())
        )
    return facts


def fixed_parameters(fit: Fit, chosen: Array) -> Array:
    """Those of the chosen that are the user's own, and no random effects."""
    tree = fit._compiled.tree
    listed = tree.every_linear if equations_of(tree) else tree.linear
    random = [term.parameters() for term in listed if term.random]
    return np.setdiff1d(np.intersect1d(chosen, fit._shown), np.concatenate([chosen[:0], *random]))


def parameter_table(fit: Fit, chosen: Array) -> dict[str, pd.DataFrame]:
    caption, chosen = "Parameters", fixed_parameters(fit, chosen)
    if len(chosen) > MOST_SHOWN:
        caption += f" (the first {MOST_SHOWN} of {len(chosen):,}; tidy() has them all)"
    return {caption: fit._tidy(chosen[:MOST_SHOWN])} if len(chosen) else {}


def unmeasured_notes(fit: Fit, tables: dict[str, pd.DataFrame]) -> list[str]:
    """Why an estimate that the data determine is shown with no error."""
    if not fit._estimates.is_robust:
        return []
    aliased = set(fit._all_names[fit._estimates.aliased])
    blank = (t.index[np.isfinite(t["estimate"]) & t["se"].isna()] for t in tables.values())
    names = [name for index in blank for name in index if name not in aliased]
    return [f"No standard error, since {UNMEASURED}: {listing(names, 6)}."] if names else []


def parameter_notes(fit: Fit, absorbed: str) -> list[str]:
    """Why some numbers are missing or infinite. `absorbed` says why a column has no effect."""
    estimates, values = fit._estimates, fit._estimates.parameters
    idle, every = estimates.without_effect, sparse.eye_array(estimates.size, format="csr")
    reasons = [
        (np.isinf(values), "Infinite, since the likelihood keeps rising as they diverge"),
        (np.isnan(values) & ~idle, "Undetermined, since the best fit lies at infinity"),
        (idle, f"Not estimable, since {absorbed}"),
        (
            estimates.aliased & np.isfinite(values),
            "Not estimable alone, since other values fit equally well (aliased); "
            "combinations such as contrasts may be",
        ),
        (
            estimates.lacks_error(every) & ~estimates.aliased,
            "With a profile interval but no standard error, for means at the edge of their range",
        ),
        (
            estimates.way.is_pinched(every) & np.isfinite(values) & ~estimates.aliased,
            "With a profile interval but no standard error, since the limit pins them to a point",
        ),
        (~np.isnan(fit._result.task.fixed), "Fixed"),
    ]
    notes = [
        f"{why}: {listing(fit._names[which[fit._shown]], 6)}."
        for which, why in reasons
        if which[fit._shown].any()
    ]
    if vanished := [name for name, sd in fit.random_sd.items() if sd == 0]:
        notes.append(
            f"Estimated at 0, so that its effects are too: {listing(vanished, 6)}. The errors "
            "allow for the larger values that the data leave open."
        )
    if capped := [each.label for each in fit._result.task.penalties if each.is_at_bound]:
        notes.append(
            f"At its bound, though the data ask for more: the SD of {listing(capped, 6)}. Raise "
            "at_most=, or give sd=, to see what depends on it."
        )
    if (solution := fit._result.solution).runaways and solution.has_dropped_cells:
        notes.append(
            "At that limit some outcomes have no chance, so forecasts are surer than so few data "
            "warrant. Prefer a model with fewer parameters."
        )
    if solution.on_edge is not None:
        notes.append(
            "The estimate is on the edge of the range, where some chance or mean is 0. What holds "
            "it there has no standard error: use profile_intervals."
        )
    if (marginal := fit._result.marginal) and marginal.laplace.is_quasi:
        notes.append(
            "The random effects can separate the outcomes, so Laplace's likelihood has no maximum. "
            "These estimates are by penalised quasi-likelihood, and there is no llf."
        )
    if len(fit.optima) > 1 or fit._result.task.search.starts > 1:
        notes.append(_optima_note(fit))
    return notes


def _optima_note(fit: Fit) -> str:
    optima = fit.optima
    what = "Penalised deviances" if fit._result.solution.problem.penalties else "Deviances"
    found = (f"{deviance:.6g} ({starts})" for deviance, starts in optima.itertuples(False))
    found = (each.replace("nan", "no convergence") for each in found)
    rivals = " Of these several maxima, errors describe the best, and profiles allow for all."
    return (
        f"{what} that the starts reached, and how many each: {', '.join(found)}."
        + rivals * bool(optima["deviance"].count() > 1)
    )
