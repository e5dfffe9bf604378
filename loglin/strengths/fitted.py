"""What an estimator gives, and all that the tools of a league work from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from loglin.contests.by_match import Influenced, Measured
from loglin.contests.cells import Cells
from loglin.contests.checked import Checked
from loglin.contests.lineups import Lineups
from loglin.contests.matches import Matches
from loglin.contests.measured import with_measures_drawn
from loglin.contests.opened import averaged_means, channels_of, opened_matches
from loglin.contests.stages import Stages, Unlisted, sandwich_of
from loglin.data.table import Table
from loglin.engine.arrays import Array, Sparse, ratio, unit_rows
from loglin.engine.part import LOG_OF_NOTHING
from loglin.errors import DataError, ModelError
from loglin.fitting.options import Options
from loglin.fitting.task import Task
from loglin.formula.channels import around, normal_nodes, normal_root, numbered_rows
from loglin.formula.factors import Inputs
from loglin.inference.bootstrap import cluster_multiplicities
from loglin.inference.estimates import Estimates, with_limits
from loglin.inference.prediction import Forecast
from loglin.inference.result import Result
from loglin.inference.units import read_clusters
from loglin.strengths.mirror import right_way_up
from loglin.strengths.normalisation import normalised
from loglin.strengths.overall import finite_classes, strength_rows

Estimator = Callable[[Cells, Options], "Fitted"]
# The variance of one channel, and of several, up to which a few nodes serve.
WIDE = 4.0, 0.4


class Fitted(ABC):
    """Values of a model's parameters, with the matches and the options that gave them."""

    cells: Cells
    search: Options

    @property
    def matches(self) -> Matches:
        return self.cells.matches

    @property
    def groups(self) -> Array:
        """For each item, a number that those it can be compared with share; 0 for the most."""
        return self.cells.groups

    @property
    @abstractmethod
    def estimator(self) -> Estimator:
        """What gave this, and so what refits it."""

    @property
    @abstractmethod
    def values(self) -> Array:
        """The parameters, with finite stand-ins for those that are not."""

    @property
    @abstractmethod
    def parameters(self) -> Array:
        """The parameters as they are reported."""

    @property
    @abstractmethod
    def dispersion(self) -> float:
        """That of a numeric response."""

    @property
    @abstractmethod
    def is_limit(self) -> bool:
        """Whether some parameters are infinite."""

    @abstractmethod
    def evaluate(self, rows: Sparse) -> Array:
        """Linear functions of the parameters, such as strengths, which may be infinite."""

    @abstractmethod
    def classes(self, rows: Sparse, groups: Array) -> Array:
        """Numbers that are equal for such functions of one group whose difference is finite."""

    @abstractmethod
    def outlook(self, inputs: Inputs, values: Array | None = None) -> Forecast:
        """At the estimates, or at other `values` that have the same infinite part."""

    def forecast(self, inputs: Inputs) -> Array:
        """Outcomes by fixtures; NaN where the data don't determine it, as between groups."""
        return within_groups(self.outlook(inputs).values, self.groups, inputs)

    def predict(self, fixtures: Table, items: Any = None) -> Array:
        """The forecast for a table of fixtures; `items` has the traits of any new ones."""
        return self.averaged(self.matches.read(fixtures, items))

    def refuse_past(self, asked: Table | Mapping[str, Any] | None) -> None:  # noqa: B027
        """Only a filter can't look back."""

    def averaged(self, inputs: Inputs) -> Array:
        """The forecast, over what is unknown of any random effects."""
        if not (self.matches.compiled.tree.effects and inputs.rows):
            return self.forecast(inputs)
        plain, response = self.outlook(inputs).values, self.matches.response
        channels = channels_of(self.matches, inputs, self.values)
        means, covariances = channels.moments(inputs, self.values, self.random_variances)
        # Chances turn sharply beside a wide spread, which then needs many more nodes.
        is_listed = response.pools and not response.measures
        is_wide = (np.einsum("rcc->r", covariances) > WIDE[len(channels) > 1]) & is_listed
        found = np.empty(inputs.shape)
        for is_fine in np.unique(is_wide):
            rows = np.flatnonzero(is_wide == is_fine)
            own, points = inputs.take(rows), around(means[rows], covariances[rows], None, is_fine)
            nodes = ((weight, np.r_[self.values, x.ravel()]) for weight, x in points)
            opened = opened_matches(self.matches, channels, own)
            found[:, rows] = averaged_means(opened, numbered_rows(own), nodes)
        if self.is_limit:
            is_inside = (plain > 0) & (plain < 1) if response.pools else np.isfinite(plain)
            found = response.shares(np.where(is_inside, found, plain))
        found[np.isnan(plain)] = np.nan
        # The population links whatever the schedule doesn't.
        return found if self.matches.knows_newcomers else within_groups(found, self.groups, inputs)

    def spread(self, inputs: Inputs) -> tuple[Matches, Inputs, Iterator[tuple[float, Array]]]:
        """The model with channels for these rows, and weighted values over which to average."""
        channels = channels_of(self.matches, inputs, self.values)
        nodes = channels.spread(inputs, self.values, self.random_variances)
        return opened_matches(self.matches, channels, inputs), numbered_rows(inputs), nodes

    def drawn(
        self, inputs: Inputs, draws: int, rng: np.random.Generator
    ) -> tuple[Matches, Inputs, Array]:
        """The model, these rows again for each draw, and values with each row's effects drawn."""
        again = inputs.take(np.tile(np.arange(inputs.rows), draws))
        if not (self.matches.compiled.tree.effects and inputs.rows):
            return self.matches, again, self.values
        channels = channels_of(self.matches, inputs, self.values)
        means, covariances = channels.moments(inputs, self.values, self.random_variances)
        moves = np.einsum(
            "rck,drk->drc", normal_root(covariances), rng.normal(size=(draws, *means.shape))
        )
        values = np.r_[self.values, (means + moves).ravel()]
        return opened_matches(self.matches, channels, again), numbered_rows(again), values

    def forecast_errors(self, inputs: Inputs) -> Array:
        """Those of the forecasts at the estimates, by the delta method."""
        matches, means = self.matches, self.outlook(inputs).possible
        with np.errstate(all="ignore"):
            eta, design = matches.predictor(inputs).at(self.values)
        gradients = matches.response.gradients(design.rows(), means)
        errors = np.sqrt(self.variances(gradients)).reshape(means.shape)
        if matches.response.pools:
            # Only an infinite estimate rules these out, and that has no error.
            is_lost = (means == 0) & (eta > LOG_OF_NOTHING / 2)
            errors[is_lost | (means == 1) & is_lost.any(axis=0)] = np.nan
        if not (matches.compiled.tree.effects and matches.response.pools):
            return errors
        # A newcomer's doubt is too wide for a tangent, so each chance's log odds count as normal.
        nodes, weights = normal_nodes(1)
        chances = expit(logit(means) + nodes[..., None] * ratio(errors, means * (1 - means)))
        return np.sqrt(np.tensordot(weights, (chances - np.tensordot(weights, chances, 1)) ** 2, 1))

    def random_variances(self, rows: Sparse) -> Array:
        """Those of combinations of the random effects, were the other parameters known."""
        raise NotImplementedError

    def random_covariance(self, chosen: Array) -> Array:
        """That of some of the random effects, were the other parameters known."""
        return self.covariance_of(chosen)

    def covariance_of(self, chosen: Array) -> Array:
        """That of some parameters; only its estimable combinations mean anything."""
        estimates = self.likelihood("Drawing the parameters", "Pass uncertainty=False.").estimates
        if np.isnan(estimates.dispersion):
            raise DataError("There are too few matches to estimate the dispersion. Add more.")
        return estimates.generalised_covariance(chosen)

    def variances(self, rows: Sparse) -> Array:
        """Those of linear functions of the parameters."""
        estimates = self.likelihood("se=True", "Leave it out.").estimates
        return estimates.evaluate(rows)[1] ** 2

    def shares(self) -> Iterator[Array]:
        """The forecasts of the pairings that were fitted, batch by batch."""
        return (self.outlook(inputs).possible for inputs in self.cells.batch_inputs())

    def start_for(self, matches: Matches) -> Any:
        """Values from which the estimator would soon fit these matches, if any."""
        return None

    def refit(self, matches: Matches) -> "Fitted":
        """The same estimator and search for slightly other matches, from these estimates."""
        is_same = matches.inputs is self.matches.inputs
        cells = self.cells.recounted(matches) if is_same else Cells.of(matches)
        search = replace(self.search, start=self.start_for(matches), cov="model", cluster=None)
        return self.estimator(cells, search).after(self)

    def after(self, like: "Fitted") -> Self:
        """Itself, spared any work that a result for like matches has done."""
        return self

    def likelihood(self, what: str, cure: str) -> "Maximised":
        """This, if it has the standard errors that `what` needs."""
        raise ModelError(
            f"{what} needs standard errors, and these ratings maximise no likelihood. {cure}"
        )


@dataclass(frozen=True, eq=False)
class Maximised(Fitted):
    """The maximum of the likelihood, or of its product with the priors."""

    cells: Cells
    search: Options
    result: Result
    estimates: Estimates

    @classmethod
    def of(cls, cells: Cells, search: Options) -> "Maximised":
        matches = cells.matches
        clusterings = read_clusters(matches.source, matches.played, search.cluster)
        result = Result.of(Task.of(cells, matches.model.constrain, search), True)
        if search.start is None:
            result = right_way_up(result, cells)
        if result.marginal:
            cells = cast(Cells, result.task.observations)
        if isinstance(cells, Stages) and not cells.listed:
            result = Unlisted.of_result(result)
        if matches.response.measures:
            result = Measured.of_result(result)
        if matches.influence is not None and not matches.response.pools:
            result = Influenced.of_matches(result, matches)
        estimates = normalised(result.estimates(), cells)
        if search.is_robust:
            estimates = sandwich_of(cells, result, clusterings).added_to(estimates)
        return cls(cells, search, result, estimates)

    @property
    def estimator(self) -> Estimator:
        return self.of

    @property
    def values(self) -> Array:
        return self.estimates.values

    @property
    def parameters(self) -> Array:
        return self.estimates.parameters

    @property
    def dispersion(self) -> float:
        return self.estimates.dispersion

    @property
    def is_limit(self) -> bool:
        return self.result.solution.is_limit

    def evaluate(self, rows: Sparse) -> Array:
        return with_limits(rows @ self.values, self.estimates.limits(rows))

    def random_variances(self, rows: Sparse) -> Array:
        return self.result.spread_given_fixed(rows)

    def random_covariance(self, chosen: Array) -> Array:
        return self.result.covariance_given_fixed(unit_rows(chosen, len(self.values)))

    def classes(self, rows: Sparse, groups: Array) -> Array:
        return finite_classes(self.estimates.rates(rows), groups)

    def outlook(self, inputs: Inputs, values: Array | None = None) -> Forecast:
        values = self.values if values is None else values
        # The chosen level of the strengths must not decide a match between unequal sides.
        estimates = self.estimates if Lineups.of(inputs).is_single else self.result.estimates()
        found = forecast(self.matches, estimates, inputs, values)
        if self.result.solution.problem.may_saturate and found.undetermined.any():
            # Tangents to a curve can leave open even what the fit itself has settled.
            rows = np.flatnonzero(found.undetermined.any(axis=0))
            rows = rows[self.cells.were_fitted(inputs.take(rows))]
            with np.errstate(all="ignore"):
                eta = self.matches.predictor(inputs.take(rows)).at(values)[0]
            found.possible[:, rows] = self.matches.response.means(eta)
            found.undetermined[:, rows] = False
        return found

    def shares(self) -> Iterator[Array]:
        return (self.matches.response.shares(local.mean) for _, local in self.result.locals())

    def resample(self, kind: str, clusters: Array | None, rng: np.random.Generator) -> Matches:
        """Another season that might have been: the same pairings with other counts."""
        matches = self.matches
        observed, copies = matches.observed, matches.per_row(matches.copies)
        if kind == "parametric":
            values = self.result.redrawn(self.values, rng)
            means = self._means(values) if self.result.marginal else self._own_means
            observed = observed.simulated(means, copies, self.dispersion, rng)
            return with_measures_drawn(replace(matches, observed=observed), values, rng)
        if clusters is not None:
            return replace(matches, copies=copies * cluster_multiplicities(clusters, rng))
        observed, drawn = observed.resampled(copies, rng)
        return replace(matches, observed=observed, copies=drawn)

    def _means(self, values: Array) -> Array:
        return self.outlook(self.cells.inputs, values).possible[:, self.cells.pairing]

    @cached_property
    def _own_means(self) -> Array:
        return self._means(self.values)

    def resampled(self, kind: str, clusters: Array | None, rng: np.random.Generator) -> "Maximised":
        return cast(Maximised, self.refit(self.resample(kind, clusters, rng)))

    def start_for(self, matches: Matches) -> Any:
        if not self.result.solution.is_interior:
            return None
        values = self.result.estimates().values
        if matches.compiled is self.matches.compiled:
            return values
        earlier = dict(zip(self.estimates.names, values, strict=True))
        return [earlier.get(name) for name in matches.compiled.names]

    def after(self, like: Fitted) -> Self:
        if isinstance(like, Maximised):
            self.result.solution.after(like.result.solution)
        return self

    def likelihood(self, what: str, cure: str) -> "Maximised":
        return self


class Ratings(Fitted):
    """Values that maximise no likelihood. A strength may be -inf."""

    coefficients: Array

    @property
    def values(self) -> Array:
        return self.coefficients.clip(LOG_OF_NOTHING)

    @property
    def parameters(self) -> Array:
        return self.coefficients

    @property
    def dispersion(self) -> float:
        return self.matches.model.distribution.dispersion or np.nan

    @property
    def is_limit(self) -> bool:
        return bool(np.isinf(self.coefficients).any())

    def evaluate(self, rows: Sparse) -> Array:
        return rows @ self.coefficients

    def classes(self, rows: Sparse, groups: Array) -> Array:
        alone = groups.max() + 1 + np.arange(len(groups))
        return np.where(np.isinf(self.evaluate(rows)), alone, groups)

    def outlook(self, inputs: Inputs, values: Array | None = None) -> Forecast:
        matches = self.matches
        eta = matches.predictor(inputs).at(self.values if values is None else values)[0]
        unknown = np.zeros(eta.shape, dtype=bool)
        if self.is_limit:
            massless = np.isinf(self.coefficients[matches.sets[0].parameters])
            unknown[:, massless[Lineups.of(inputs).stacked()].all(axis=0)] = True
        return Forecast(matches.response.means(eta), unknown)


def forecast(
    matches: Matches, estimates: Estimates, inputs: Inputs, values: Array | None = None
) -> Forecast:
    predictor, values = matches.predictor(inputs), estimates.values if values is None else values
    with np.errstate(all="ignore"):
        if not (isinstance(predictor, Checked) and estimates.solution.is_limit):
            return matches.response.forecast(estimates, *predictor.at(values))
        # The stand-ins for infinity can take a new pairing beyond what the equations can give.
        eta, design = predictor.predictor.at(values)
        is_lost = predictor.faults(eta)
        eta[:, is_lost] = 0
        found = matches.response.forecast(estimates, eta, design)
    return found._replace(undetermined=found.undetermined | is_lost)


def within_groups(forecasts: Array, groups: Array, inputs: Inputs) -> Array:
    """Blank those between groups. An item with no group, or past the last, can meet anyone."""
    if groups.any():
        own = np.r_[groups, np.nan].take(Lineups.of(inputs).everyone(), mode="clip")
        forecasts[:, np.fmax.reduce(own, axis=1) > np.fmin.reduce(own, axis=1)] = np.nan
    return forecasts


def overall_strengths(fitted: Fitted, at: Any = None) -> pd.Series:
    return pd.Series(fitted.evaluate(strength_rows(fitted.matches, at)), fitted.matches.items.names)
