"""What every fit offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd

from loglin.api.inference_methods import InferenceMethods
from loglin.api.types import Resampling, Residual
from loglin.data.table import listing
from loglin.engine.arrays import Array, unit_rows
from loglin.engine.effects import Correlated, RandomEffects
from loglin.engine.families import Family
from loglin.engine.runaways import MOST_LEFT
from loglin.engine.steps import dispersion_of
from loglin.errors import ModelError
from loglin.formula.statements import statements_shown
from loglin.inference import diagnostics
from loglin.inference.bootstrap import EDGE_NOISE, ROOT_NOISE, Bootstrap, replicate
from loglin.inference.estimates import Estimates
from loglin.inference.quasi import semidefinite, widest
from loglin.inference.result import Result
from loglin.inference.wald import Estimate, wald_table
from loglin.reports.summary import Summary

RESAMPLING = get_args(Resampling)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(InferenceMethods):
    """A fitted model. It is immutable, it pickles, and its results are labelled pandas objects.

    An estimate that diverges is `inf` or `-inf`, and one that diverges in no definite direction is
    NaN. What is not estimable has a NaN standard error.
    """

    formula: str
    _result: Result
    _estimates: Estimates

    @property
    def params(self) -> pd.Series:
        """The estimates. An aliased parameter shows one of the values that fit equally well."""
        return pd.Series(self._estimates.parameters[self._shown], self._names, name="estimate")

    @property
    def bse(self) -> pd.Series:
        """The standard errors: 0 for a fixed parameter."""
        errors = self._estimates.standard_errors(self._shown)
        return pd.Series(errors, self._names, name="se")

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors."""
        return self.tidy()["statistic"]

    @property
    def pvalues(self) -> pd.Series:
        """For the two-sided Wald test that each parameter is 0."""
        return self.tidy()["p_value"]

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the estimates."""
        rivals = self._estimates.covariances(unit_rows(self._shown, self._estimates.size))
        covariance = semidefinite(widest(rivals)) if rivals[1:] else rivals[0]
        return pd.DataFrame(covariance, self._names, self._names)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """By parameter: `estimate`, `se`, `statistic`, `p_value`, `lower` and `upper`.

        Robust errors add `df`, each parameter's own degrees of freedom.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.tidy().loc[["draw"], ["estimate", "se"]].round(2)
                       estimate   se
            parameter
            draw          -1.19  0.1
        """
        return self._tidy(self._shown, alpha)

    def _tidy(self, chosen: Array, alpha: float = 0.05) -> pd.DataFrame:
        estimates = self._estimates
        values, errors = estimates.parameters[chosen], estimates.standard_errors(chosen)
        df = estimates.degrees_of_freedom(unit_rows(chosen, estimates.size))
        return wald_table(values, errors, df, alpha, self._all_names[chosen])

    def conf_int(
        self, alpha: float = 0.05, method: Literal["wald", "profile"] = "wald"
    ) -> pd.DataFrame:
        """Intervals, `lower` and `upper`, by the "wald" or the "profile" method.

        `alpha=0.05` gives 95%. Wald intervals use t where the errors are robust or the
        dispersion is estimated.
        """
        if 0.5 < alpha < 1:
            raise ModelError(f"alpha is the share left out: {1 - alpha:.3g} gives {alpha:.0%}.")
        if method not in ("wald", "profile"):
            raise ModelError(f"method is {method!r}. Use 'wald' or 'profile'.")
        if method == "profile":
            return self.profile_intervals(alpha=alpha)
        return self.tidy(alpha)[["lower", "upper"]]

    @property
    def family(self) -> Family:
        """The family, with its link."""
        return self._result.family

    @property
    def converged(self) -> bool:
        """Always true: a fit that doesn't converge raises `ConvergenceError`."""
        return True

    @property
    def iterations(self) -> int:
        """The number of scoring steps taken."""
        return self._estimates.solution.iterations

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood by which a saturated model would do better."""
        return self._result.deviance

    @property
    def pearson_chi2(self) -> float:
        """The sum of the squared Pearson residuals."""
        return self._result.pearson_chi2

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom, without what infinite estimates fit exactly."""
        return self._result.df_resid

    @property
    def dispersion(self) -> float:
        """The family's own, or Pearson's statistic over its degrees of freedom."""
        return self._estimates.dispersion

    @property
    def rank(self) -> float:
        """The number of finite parameters that the data identify; for random effects, in effect."""
        return self._result.rank

    @property
    def random_sd(self) -> pd.Series:
        """The standard deviation of each set of random effects."""
        effects = self._result.task.penalties
        names = [name for each in effects for name in each.names[: each.sd_count]]
        return self.random_params[names].rename("sd")

    @property
    def random_params(self) -> pd.Series:
        """Those, and any correlations and half-lives. A model's `random=` takes them back."""
        return random_params(self._result.task.penalties)

    @property
    def random_corr(self) -> pd.DataFrame:
        """The correlations of the effects of `Random(..., by=)`; by term, if there are several."""
        found = {
            each.label: pd.DataFrame(each.correlations, each.levels, each.levels)
            for each in self._result.task.penalties
            if isinstance(each, Correlated)
        }
        if not found:
            raise ModelError("The model has no correlated effects. Write Random(..., by=factor).")
        return pd.concat(found) if len(found) > 1 else found.popitem()[1]

    @property
    def nobs(self) -> float:
        """The number of observations."""
        raise NotImplementedError

    @property
    def llf(self) -> float:
        """The log-likelihood, marginal over any random effects; NaN for a quasi-likelihood."""
        return self._result.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion. An estimated dispersion counts as a parameter.

        It is NaN with `influence`, whose scale would decide it.
        """
        return -2 * self.llf + 2 * self._penalised

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with `nobs` as the sample size."""
        return -2 * self.llf + float(np.log(self.nobs)) * self._penalised

    @property
    def _penalised(self) -> float:
        return self._result.estimated + self.rank - self._result.rank

    @property
    def optima(self) -> pd.DataFrame:
        """Each `deviance` that the starts reached, lowest first, and how many `starts` reached it.

        NaN counts those that did not converge.
        """
        reached = np.sort(self._result.optima)
        # The deviance at a limit is only as exact as the chase towards it.
        solution = self._result.solution
        slack = MOST_LEFT * dispersion_of(solution.problem, solution.state) * solution.is_limit
        same = np.isclose(reached[1:], reached[:-1], 1e-7, 1e-8 + slack, equal_nan=True)
        first = np.flatnonzero(np.r_[True, ~same])
        return pd.DataFrame({"deviance": reached[first], "starts": np.diff([*first, len(reached)])})

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row of the data, or of each of a paired model's `cells`."""
        return self._by_cell(self._result.means(), "fitted")

    def residuals(self, kind: Residual = "deviance", standardised: bool = False) -> pd.Series:
        """The "deviance", "pearson", "response" or "working" residuals, labelled as `fittedvalues`.

        Standardising divides by the root of the dispersion times one minus the leverage.
        """
        return self._by_cell(diagnostics.residuals(self._result, kind, standardised), kind)

    def leverage(self) -> pd.Series:
        """The diagonal of the hat matrix, to which eliminated parameters contribute."""
        return self._by_cell(diagnostics.leverage(self._result), "leverage")

    def cooks_distance(self) -> pd.Series:
        """About how far the estimates would move without each observation."""
        return self._by_cell(diagnostics.cooks_distance(self._result), "cooks_distance")

    def bootstrap(
        self,
        resamples: int = 999,
        kind: Resampling | None = None,
        *,
        statistic: Callable[[Self], Any] | None = None,
        cluster: Any = None,
        seed: int = 0,
        executor: Any = None,
    ) -> Bootstrap:
        """Refit to resamples, reusing the compiled design.

        Args:
            kind: What to draw with replacement: "matches" or "rows" (whole strata, if a factor is
                eliminated), or "clusters"; or "parametric", to simulate from the fit. The default
                is clusters if there are any. Random effects need "parametric", and are redrawn.
            statistic: A function of a fit that gives a number or a Series; the parameters by
                default, with `random_params` in place of random effects.
            cluster: The clusters, if they are not the fit's own.
            executor: A `concurrent.futures` executor or a Dask client. It changes no result.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.bootstrap(19).replicates.shape
            (19, 60)
        """
        if self._result.marginal and (kind := kind or "parametric") != "parametric":
            raise ModelError(
                "Resampling would hold the random effects still, and so understate the errors. "
                "Use kind='parametric', which draws them again."
            )
        cluster = self._result.task.search.cluster if cluster is None else cluster
        kind = kind or ("rows" if cluster is None else "clusters")
        if kind not in RESAMPLING or (kind == "clusters" and cluster is None):
            raise ModelError(f"kind must be one of {listing(RESAMPLING)}; clusters need cluster=.")
        self._require_rows("The bootstrap")
        if self._result.is_finite_by_firth:
            raise ModelError(
                "Only Firth's correction keeps some estimate finite, as for a group that always "
                "succeeds. Resamples can't go beyond that, and so would understate the errors. "
                "Use the fit's own conf_int()."
            )
        clusters, *others = self._clusters(cluster) if kind == "clusters" else [None]
        if others:
            raise ModelError(
                "Resampling whole clusters can keep only one of crossed clusterings intact. Use "
                "the fit's own standard errors, or name one, as in bootstrap(cluster='judge')."
            )
        found = _statistic_of(self, statistic)
        one = partial(_replicate, self, kind, clusters, statistic)
        together = None if statistic is not None else partial(self._together, kind, clusters)
        values = replicate(one, found.index, resamples, seed, executor, "Bootstrap", together)
        is_at_end = not self._result.solution.is_interior
        noise = self._noise(found.index, is_at_end) if statistic is None else EDGE_NOISE * is_at_end
        return Bootstrap(kind, found, values, is_at_end, noise, statistic is not None)

    def _noise(self, names: pd.Index, is_at_end: bool) -> Array:
        unmeasured = self._names[self.bse.isna()] if is_at_end else []
        task = self._result.task
        fixed = [*self._names[~np.isnan(task.fixed[self._shown])]]
        for effects in task.penalties:
            fixed += compress(effects.names, ~np.isnan(effects.given))
        return np.where(names.isin(fixed), -np.inf, ROOT_NOISE * names.isin(unmeasured))

    def _together(self, kind: str, clusters: Array | None, seeds: Sequence[Any]) -> Array | None:
        return None

    def _require_rows(self, what: str) -> None:
        """Refuse if the observations are not at hand."""

    def _clusters(self, cluster: Any) -> list[Array]:
        raise NotImplementedError

    def _refitted(self, kind: str, clusters: Array | None, rng: np.random.Generator) -> "Fit":
        raise NotImplementedError

    def _require_likelihood(self, what: str, cure: str) -> None:
        task = self._result.task
        if task.search.is_robust or task.search.method != "ml":
            back = "cov='model', cluster=None" if task.search.is_robust else "method='ml'"
            raise ModelError(
                f"{what} rests on the ordinary likelihood, which robust errors and bias "
                f"reduction set aside. {cure} Or, if the likelihood holds, fit.update({back})."
            )

    def _by_cell(self, values: Array, name: str) -> pd.Series:
        """Label an array of outcomes by rows."""
        raise NotImplementedError

    def _on_cells_of(self, other: "Fit") -> Result:
        """This fit with the same cells as another's, so that their deviances compare."""
        raise NotImplementedError

    def summary(self) -> Summary:
        """A report of the fit."""
        raise NotImplementedError

    def predict(self, data: Any = None) -> Any:
        """Predictions for new data."""
        raise NotImplementedError

    def __repr__(self) -> str:
        text = "; ".join(statements_shown(self.formula).splitlines())
        return f"<{type(self).__name__} of {text}: deviance {self.deviance:.6g}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def random_params(effects: Sequence[RandomEffects]) -> pd.Series:
    values = {k: v for each in effects for k, v in zip(each.names, each.reported, strict=True)}
    return pd.Series(values, name="estimate", dtype=float).rename_axis("term")


def _statistic_of(fit: Fit, statistic: Callable[[Any], Any] | None) -> pd.Series:
    if statistic is None:
        params = fit.params.mask(fit._estimates.aliased[fit._shown])
        if fit._result.marginal:
            return pd.concat([params[~fit._compiled.is_random[fit._shown]], fit.random_params])
        return params
    value = statistic(fit)
    if np.ndim(value) > 1:
        raise ModelError("statistic must give a number or a Series, such as one column of a table.")
    return pd.Series(value.estimate if isinstance(value, Estimate) else value).astype(float)


def _replicate(
    fit: Fit, kind: str, clusters: Array | None, statistic: Any, rng: np.random.Generator
) -> pd.Series:
    return _statistic_of(fit._refitted(kind, clusters, rng), statistic)
