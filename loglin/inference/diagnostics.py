"""Residuals, leverage and influence, for each cell as an array of outcomes by rows."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from loglin.data.table import listing
from loglin.engine.arrays import Array, clean_product, ratio
from loglin.engine.part import Local, Part
from loglin.errors import ModelError
from loglin.formula.factors import Inputs
from loglin.formula.tree import Linear, Node, Sum
from loglin.inference.estimates import Estimates, with_limits
from loglin.inference.result import Result

KINDS = ("deviance", "pearson", "response", "working")


def residuals(result: Result, kind: str, standardised: bool) -> Array:
    if kind not in KINDS or (standardised and kind not in KINDS[:2]):
        raise ModelError(
            f"kind must be one of {listing(KINDS)}; the first two can be standardised."
        )
    values = np.hstack([_residuals(part, local, kind) for part, local in result.locals()])
    return (
        values / np.sqrt(result.dispersion * _slack(leverage(result))) if standardised else values
    )


def _residuals(part: Part, local: Local, kind: str) -> Array:
    gap = part.y - local.mean
    if kind == "response":
        return gap
    if kind == "working":
        return ratio(local.score, local.weight)
    if kind == "pearson":
        return np.sign(gap) * np.sqrt(part.pearson(local))
    with np.errstate(all="ignore"):
        deviance = part.prior_weights() * part.family.deviance(part.y.astype(float), local.mean)
        counts = part.live if part.family.saturates else local.weight > 0
        return np.where(counts & (gap != 0), np.sign(gap) * np.sqrt(deviance.clip(0)), 0)


def leverage(result: Result) -> Array:
    """The diagonal of the hat matrix, eliminated parameters included."""
    result.require_cells("Leverage")
    unscaled, pieces = Estimates(result.solution, result.task.names), []
    for part, local in result.locals():
        rows = part.weighted_rows(local)
        own = unscaled.variances(rows).reshape(local.weight.shape)
        if part.strata:
            own += ratio(local.weight, part.strata.spread(part.strata.sum(local.weight)))
        pieces.append(own.clip(0, 1))
    return np.hstack(pieces)


def cooks_distance(result: Result) -> Array:
    hat, rank = leverage(result), result.solution.rank + result.strata
    return (
        (residuals(result, "pearson", False) / _slack(hat)) ** 2 * hat / (result.dispersion * rank)
    )


def _slack(hat: Array) -> Array:
    """1 - leverage; NaN for a cell that the model fits exactly whatever its value."""
    return np.where(hat < 1 - 1e-9, 1 - hat, np.nan)


def by_label(tree: Sum) -> dict[str, list[Node]]:
    """The terms as the formula lists them; one interaction may have been coded in pieces."""
    terms: dict[str, list[Node]] = {}
    for term in tree.terms:
        terms.setdefault(term.label, []).append(term)
    return terms


def contributions(estimates: Estimates, tree: Sum, inputs: Inputs) -> Iterator[tuple[str, Array]]:
    """Each term's share of the predictor; infinite where the term holds infinite estimates."""
    trend = np.zeros(estimates.size)
    if estimates.solution.is_limit:
        trend = estimates.undetermined @ estimates.solution.cone.interior
    for label, terms in by_label(tree).items():
        with np.errstate(all="ignore"):
            value, design = (
                Sum(tuple(terms)).bind(inputs, estimates.size, "sparse").at(estimates.values)
            )
        if trend.any() and isinstance(terms[0], Linear):
            rates = clean_product(design.rows(), sparse.csr_array(trend[:, None])).toarray()
            value = with_limits(value, np.sign(rates).reshape(value.shape))
        yield label, value
