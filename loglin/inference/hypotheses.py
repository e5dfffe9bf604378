"""Wald, likelihood-ratio, F and score tests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse, special

from loglin.engine.arrays import Array, Sparse, ratio
from loglin.engine.information import Information
from loglin.engine.problem import State
from loglin.engine.solvers import factorise_for_inference
from loglin.errors import ModelError
from loglin.fitting.regression import ELIMINATED
from loglin.formula.tree import Fixed, Linear, Node, Sum
from loglin.formula.written import equations_of
from loglin.inference.diagnostics import by_label
from loglin.inference.estimates import Estimates
from loglin.inference.result import Result
from loglin.inference.wald import UNMEASURED


@dataclass(frozen=True)
class Test:
    """A chi-squared test, or an F test where `df_resid` is finite."""

    __test__ = False
    statistic: float
    df: int
    df_resid: float = np.inf

    @property
    def p_value(self) -> float:
        if not (self.df > 0 and self.statistic >= 0):
            return np.nan
        if np.isinf(self.df_resid):
            return float(special.chdtrc(self.df, self.statistic))
        return float(special.fdtrc(self.df, self.df_resid, self.statistic))

    def __repr__(self) -> str:
        law = f"chi2({self.df})" if np.isinf(self.df_resid) else f"F({self.df}, {self.df_resid:g})"
        return f"{law} = {self.statistic:.4g}, p = {self.p_value:.4g}"


def wald_test(estimates: Estimates, gradients: Sparse, values: Array) -> Test:
    """That some quantities are all 0. Redundant ones cost no degree of freedom."""
    by_model = replace(estimates, sandwich=None, dispersion=1.0).covariance(gradients)
    if np.isnan(by_model).any():
        raise ModelError(
            "The hypothesis involves something infinite or not estimable, which has no Wald test. "
            "Write it with contrasts, or compare two fits with ll.anova."
        )
    scale = ratio(np.ones(1), np.sqrt(by_model.diagonal().clip(0)))
    sizes, axes = linalg.eigh(by_model * scale * scale[:, None])
    kept = sizes > 1e-10 * sizes.max()
    # Combinations that are independent by the model, each with variance 1.
    basis, rank = axes[:, kept].T * scale / np.sqrt(sizes[kept, None]), int(kept.sum())
    if estimates.sandwich and rank:
        return _robust_test(estimates, gradients, values, basis)
    if not estimates.dispersion > 0:
        raise ModelError("The fit is exact, so there is no error to test against. Add more data.")
    statistic = float(np.sum((basis @ values) ** 2)) / estimates.dispersion
    return Test(statistic / (1 if np.isinf(estimates.df) else max(rank, 1)), rank, estimates.df)


def _robust_test(estimates: Estimates, gradients: Sparse, values: Array, basis: Array) -> Test:
    """The least significant of the tests that crossed clusterings give."""
    covariances, rank, tests = estimates.covariances(gradients), len(basis), []
    if np.isnan(covariances[0]).any():
        raise ModelError(f"The hypothesis has no Wald test: {UNMEASURED}. Leave that out.")
    for position, covariance in enumerate(covariances):
        variances, axes = linalg.eigh(basis @ covariance @ basis.T)
        is_definite = variances[0] > 1e-10 * abs(variances[-1])
        if not is_definite and 0 < position == len(covariances) - 1:
            continue
        turned = axes.T @ basis
        df = estimates.degrees_of_freedom(sparse.csr_array(turned) @ gradients)
        divisor = 1.0 if np.all(np.isinf(df)) else float(rank)
        if np.ndim(df) and not estimates.is_robust:
            df = float(np.min(df))
        elif np.ndim(df):
            # As Hotelling's T-squared: a joint test pays for every covariance that it estimates.
            with np.errstate(divide="ignore"):
                pooled = 1 / np.mean(1 / df)
            df = pooled - rank + 1
            divisor *= 1 + (rank - 1) / max(df, 1e-300)
        if not (is_definite and df > 0):
            raise ModelError(
                f"The clusters or rows are too few to test {rank} things at once with robust "
                "errors. Test fewer."
            )
        statistic = float(np.sum((turned @ values) ** 2 / variances))
        tests.append(Test(statistic / divisor, rank, float(df)))
    return max(tests, key=lambda test: (test.p_value, -test.statistic))


def model_rank(result: Result) -> int:
    """The number of identifiable parameters, infinite ones included but not eliminated ones."""
    effects = result.task.penalties
    own = sum(len(each.start) - len(each.members) for each in effects)
    return (
        int(np.isnan(result.task.fixed).sum()) - _ties(result) - result.model_aliases.shape[1] + own
    )


def model_size(result: Result) -> int:
    return model_rank(result) + result.strata


def _ties(result: Result) -> int:
    return len(result.task.tied.pivots) if result.task.tied else 0


def score_statistic(small: Result, large: Result) -> float:
    """The larger model's score at the smaller one's fit, whose cells must be the same."""
    large.solution.require_near_origins("A score test")
    problem = large.task.problem
    same_names = small.task.names == large.task.names
    is_restriction = same_names and len(small.task.tree.nonlinear) == len(large.task.tree.nonlinear)
    if is_restriction and not problem.is_linear:
        # Two sets of equations can have the same names, and be different functions of them.
        at_small = problem.evaluate(small.estimates().values).deviance
        is_restriction = bool(np.isclose(at_small, small.solution.state.deviance, 1e-6, 1e-4))
    if not (problem.is_linear or is_restriction):
        raise ModelError(
            "A nonlinear term that the smaller model lacks has no score. Use test='lr'."
        )
    point = np.zeros(problem.size) if problem.is_linear else small.estimates().values
    information, score, parts = Information(problem.size), np.zeros(problem.size), []
    for own, other in zip(small.solution.problem.parts, problem.parts, strict=True):
        local, design = own.at(small.solution.coefficients), other.predictor.at(point)[1]
        working = other.centre(ratio(local.score, local.weight), local.weight)
        score += design.transpose_apply(working * local.weight)
        design.inform(information, local.weight, other.strata)
        parts.append(replace(other, dropped=own.dropped))
    state = State(point, np.zeros(1), score * problem.free, information)
    even = replace(problem, parts=tuple(parts)).evenly_weighted()
    solver = factorise_for_inference(even, state, "auto")
    return float(state.score @ solver.solve(state.score))


def null_deviance(result: Result) -> float:
    """With no intercept there is nothing to fit, and a predictor of 0 can be outside the range."""
    kept = [term for term in result.task.tree.terms if _is_always_kept(term)]
    if len(Sum(tuple(kept)).parameters()):
        return next(sequential_models(result))[1].deviance
    problem = result.task.with_terms(Sum(tuple(kept))).problem
    return problem.deviance(np.zeros(problem.size))


def sequential_models(result: Result) -> Iterator[tuple[str, Result]]:
    """The intercept and offsets alone, and then each term added in turn."""
    terms = _terms(result)
    present = [term for own in terms.values() for term in own if _is_always_kept(term)]
    added = [label for label, own in terms.items() if not _is_always_kept(own[0])]
    for label in ["(null)", *added]:
        present += terms.get(label, [])
        is_last = label == ["(null)", *added][-1]
        yield label, result if is_last else _refit(result, present)


def models_without_each_term(result: Result) -> Iterator[tuple[str, Result]]:
    """Only terms that no interaction contains can go."""
    terms = _terms(result)
    factors = {
        label: {factor for term in own if isinstance(term, Linear) for factor, _ in term.factors}
        for label, own in terms.items()
    }
    for label, own in terms.items():
        is_marginal = factors[label] and any(factors[label] < other for other in factors.values())
        if not (_is_always_kept(own[0]) or is_marginal):
            yield label, _refit(result, [t for t in result.task.tree.terms if t not in own])


def _terms(result: Result) -> dict[str, list[Node]]:
    if equations_of(result.task.tree):
        raise ModelError(
            "Equations have no terms to add or drop in turn. Compare two fits, as in "
            "ll.anova(fit.update(constrain={'rho': 0}), fit)."
        )
    return by_label(result.task.tree)


def _is_always_kept(term: Node) -> bool:
    is_constant = isinstance(term, Linear) and not term.factors
    return isinstance(term, Fixed) or is_constant or term.label == ELIMINATED


def _refit(result: Result, terms: list[Node]) -> Result:
    return Result.of(result.task.with_terms(Sum(tuple(terms))), result.weights_are_counts)
