"""Several fits in one table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from loglin.api.fit import Fit
from loglin.api.fit_report import fixed_parameters
from loglin.api.paired_fit import PairedFit
from loglin.api.types import At
from loglin.contests.settings import covariate_names
from loglin.data.table import listing, suggest
from loglin.errors import FormulaError, ModelError
from loglin.reports.cells import WithError
from loglin.reports.summary import Summary


def side_by_side(
    fits: Mapping[str, Fit] | Sequence[Fit],
    parameters: Sequence[str] | None = None,
    *,
    items: Sequence[Any] = (),
    at: At = None,
) -> Summary:
    """A column for each fit: its estimates with their standard errors, its size and its likelihood.

    Print it, or call `to_latex`. A cell is blank where a fit has no such parameter or item.

    Args:
        fits: By the name to show, or as a list.
        parameters: Names or expressions, as for `estimate`. By default all but the strengths and
            the random effects, which have their SDs.
        items: Those whose strengths to show.
        at: The covariates at which to read those, in each fit that has them.

    Examples:
        >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
        >>> plain = fit.update(". ~ . - advantage(at_home)")
        >>> ll.side_by_side({"plain": plain, "home": fit}, items=["Yale"]).tables["Estimates"].shape
        (6, 2)
    """
    if isinstance(fits, Sequence):
        fits = {f"({k})": fit for k, fit in enumerate(fits, 1)}
    if not (isinstance(fits, Mapping) and fits and all(isinstance(f, Fit) for f in fits.values())):
        raise ModelError("side_by_side takes fits by likelihood: {'plain': one, 'full': other}.")
    parameters = [parameters] if isinstance(parameters, str) else parameters
    for name in set(at or ()).difference(*map(_covariates, fits.values())):
        raise ModelError(f"at= gives {name!r}, which is a covariate of none of the fits.")
    columns = [_parameters(fit, parameters) for fit in fits.values()]
    strengths = [_strengths(fit, list(items), at) for fit in fits.values()]
    for names, found in ((parameters or (), columns), (items, strengths)):
        for name in (name for name in names if not any(str(name) in own for own in found)):
            known = [own for fit in fits.values() for own in fit.params.index]
            raise ModelError(f"None of the fits has {name!r}.{suggest(name, known)}")
    parts = columns, strengths, [_facts(fit) for fit in fits.values()]
    rows = [(k, part) for part in parts for k in dict.fromkeys(k for own in part for k in own)]
    cells = np.empty((len(rows), len(fits)), dtype=object)
    for row, column in np.ndindex(cells.shape):
        cells[row, column] = rows[row][1][column].get(rows[row][0])
    names = pd.Index([*map(str, fits)], name="fit")
    table = pd.DataFrame(cells, [name for name, _ in rows], names, dtype=object)
    notes = ["Standard errors are in brackets."]
    if shrunk := [k for k, fit in fits.items() if isinstance(fit, PairedFit) and fit.model.priors]:
        notes.append(f"With a prior, which the likelihood leaves out: {listing(shrunk)}.")
    return Summary("Fits side by side", {}, {"Estimates": table}, notes)


def _parameters(fit: Fit, names: Sequence[str] | None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if names is None:
        chosen = fixed_parameters(fit, fit._shown)
        if isinstance(fit, PairedFit):
            chosen = chosen[~fit._fitted.matches.is_strength()[chosen]]
        table = fit._tidy(chosen)
        # An aliased parameter's value is one of many, and with no error beside it would mislead.
        values = table["estimate"].mask(fit._estimates.aliased[chosen])
        found = dict(zip(table.index, map(WithError, values, table["se"]), strict=True))
        return found | {
            f"{'SD of ' * (k in fit.random_sd)}{k}": v for k, v in fit.random_params.items()
        }
    for name in names:
        try:
            own = fit.estimate(name)
        except FormulaError:
            continue
        found[name] = WithError(own.estimate, own.se)
    return found


def _strengths(fit: Fit, items: list[Any], at: At) -> dict[str, Any]:
    if not (items and isinstance(fit, PairedFit)):
        return {}
    known = [name for name in items if fit._fitted.matches.items.positions([name])[0] >= 0]
    at = {k: v for k, v in (at or {}).items() if k in _covariates(fit)}
    table = fit.strengths(items=known, at=at) if known else pd.DataFrame(columns=["estimate", "se"])
    return dict(zip(map(str, known), map(WithError, table["estimate"], table["se"]), strict=True))


def _covariates(fit: Fit) -> set[str]:
    return {*covariate_names(fit._fitted.matches)} if isinstance(fit, PairedFit) else set()


def _facts(fit: Fit) -> dict[str, Any]:
    return {"Observations": fit.nobs, "Log-likelihood": fit.llf, "AIC": fit.aic}
