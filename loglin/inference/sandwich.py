"""Sandwich covariances, from the scores of independent observations or clusters."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, as_dense, quadratic_forms, ratio, scale_rows
from loglin.errors import DataError, ModelError
from loglin.inference.chart import Chart
from loglin.inference.clustering import Clustering
from loglin.inference.estimates import BATCH_ENTRIES, Estimates, RobustErrors
from loglin.inference.result import Result
from loglin.inference.units import Units

# A quantity has no error if more of its variance than this, by the model, rests on single units.
MOST_LONE_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Filling:
    """The sum of the outer products of some scores, each added or taken away.

    Attributes:
        levels: The scores' part in the eliminated strata.
    """

    scores: Sparse
    levels: Sparse
    signs: Array

    @cached_property
    def _whole(self) -> Sparse | None:
        """The sum itself, where that is the quicker to use."""
        count, size = self.scores.shape
        if count > size and np.sum(np.diff(self.scores.indptr).astype(float) ** 2) < 1e8:
            return self.scores.T @ scale_rows(self.scores, self.signs)
        return None

    def __matmul__(self, columns: Array) -> Array:
        if self._whole is not None:
            return self._whole @ columns
        step = max(1, 4 * BATCH_ENTRIES // len(self.signs))
        batches = np.split(columns, range(step, columns.shape[1], step), axis=1)
        return np.hstack(
            [self.scores.T @ (self.signs[:, None] * (self.scores @ b)) for b in batches]
        )

    def of_levels(self, estimates: Estimates, gradients: Sparse, levels: Sparse) -> Array:
        """What a stratum's own level adds to a variance, in which it is not uncorrelated."""
        wanted, stratum = np.unique(levels.indices, return_inverse=True)
        own = self.levels[:, wanted]
        shared = estimates.solution.solver.solve(
            as_dense(self.scores.T @ scale_rows(own, self.signs))
        )
        if estimates.chart:
            shared -= estimates.chart.moves @ (estimates.chart.gauges @ shared)
        entries = gradients.tocoo()
        terms = entries.data * shared[entries.col, stratum[entries.row]]
        cross = np.bincount(entries.row, terms, len(stratum))
        return levels.data**2 * (self.signs @ own.power(2))[stratum] + 2 * levels.data * cross


class Workings(NamedTuple):
    """The clusterings, the fillings that the residuals give, and any floor beneath them.

    Attributes:
        shares_effects: Whether some random effect bears on several units.
    """

    ways: list[Clustering]
    fillings: list[Filling]
    floor: list[Filling]
    shares_effects: bool


@dataclass(frozen=True, eq=False)
class Sandwich:
    """Robust errors. Nothing is computed until one is asked for.

    Crossed clusterings give several estimates: each clustering's own, and their sum less what
    they share (Cameron, Gelbach and Miller 2011). A quantity's variance is the largest of them.

    Attributes:
        observe: Gives the smallest units: rows, cases or matches.
        clusterings: For each, the cluster of each of those units, numbered from 0 with no gaps.
        strata: How many eliminated parameters `cov="hc1"` counts as fitted.
        mixed: The model's own errors, if it has random effects.
    """

    result: Result
    observe: Callable[[], Units]
    clusterings: list[Array]
    strata: int = 0
    mixed: RobustErrors | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def added_to(self, estimates: Estimates) -> Estimates:
        self.result.solution.require_near_origins("Robust errors")
        df = min(self._counts) - 1 if self.clusterings else estimates.df
        return replace(estimates, sandwich=replace(self, mixed=estimates.sandwich), df=df)

    def __str__(self) -> str:
        form = f"robust ({self._plain_form or 'corrected for leverage'})"
        counts = " by ".join(f"{count:,}" for count in self._counts)
        return f"{form}, with {counts} clusters" if counts else form

    @property
    def _plain_form(self) -> str | None:
        cov = self.result.task.search.cov
        return cov if cov in ("hc0", "hc1") else None

    @property
    def is_robust(self) -> bool:
        return True

    @property
    def _corrects(self) -> bool:
        return self._plain_form is None

    @property
    def adjusts_df(self) -> bool:
        return self._corrects or bool(self.mixed and self.mixed.adjusts_df)

    @cached_property
    def _counts(self) -> list[int]:
        return [int(codes.max()) + 1 for codes in self.clusterings]

    def variances(self, estimates: Estimates, gradients: Sparse, levels: Sparse | None) -> Array:
        """`levels` gives each quantity one entry: its gradient in an eliminated stratum."""
        fillings = self._fillings
        is_fixed = ~self._involve_effects(gradients)
        found, by_model = self._variances(
            estimates, gradients, fillings, is_fixed & (levels is None)
        )
        if levels is not None:
            by_model += levels.data**2
            found += [filling.of_levels(estimates, gradients, levels) for filling in fillings]
        if bent := self._bent:
            observed = replace(estimates, is_observed=True)
            found = np.r_[found, self._variances(observed, gradients, bent)[0]]
        robust = found.max(axis=0)
        robust[self._unmeasured(estimates, gradients, levels, robust, by_model) & is_fixed] = np.nan
        if not (self.mixed and (floored := self._are_floored(gradients)).any()):
            return robust
        floor = self.mixed.variances(estimates, gradients, levels)
        return np.maximum(robust, floor * floored)

    def _variances(
        self,
        estimates: Estimates,
        gradients: Sparse,
        fillings: list[Filling],
        checked: Array | None = None,
    ) -> tuple[Array, Array]:
        """Those by each filling, and the model's. Lone rows are sought behind the `checked`."""
        count = gradients.shape[0]
        found, by_model = np.zeros((len(fillings), count)), np.zeros(count)
        if count > estimates.size:
            columns, solved = estimates.solved(sparse.eye_array(estimates.size, format="csr"))
            found[:] = [quadratic_forms(gradients, solved.T @ (f @ solved)) for f in fillings]
            return found, quadratic_forms(gradients, columns.T @ solved)
        for batch, columns, solved in estimates.solved_in_batches(gradients):
            by_model[batch] = np.einsum("ij,ij->j", columns, solved)
            found[:, batch] = [np.einsum("ij,ij->j", solved, f @ solved) for f in fillings]
            if checked is not None:
                hidden = self._hidden(solved, found[:, batch], by_model[batch] * checked[batch])
                found[0, batch][hidden] = np.nan
        return found, by_model

    def covariances(self, estimates: Estimates, gradients: Sparse, check: bool) -> list[Array]:
        """One for each clustering and, if there are several, one for them crossed."""
        plain = estimates.by_model
        found, by_model = _covariances(plain, gradients, self._fillings)
        is_random = self._involve_effects(gradients)
        if bent := self._bent:
            found += _covariances(replace(plain, is_observed=True), gradients, bent)[0]
        if self.mixed and (floored := self._are_floored(gradients)).any():
            floor = self.mixed.covariances(estimates, gradients, check)[0]
            found.append(floor * np.outer(floored, floored))
        if check:
            own = np.array([each.diagonal() for each in found])
            unmeasured = self._unmeasured(estimates, gradients, None, own.max(axis=0), by_model)
            doubtful = np.flatnonzero(self._are_doubtful(own, by_model) & ~is_random)
            for batch, _, solved in plain.solved_in_batches(gradients[doubtful]):
                chosen = doubtful[batch]
                unmeasured[chosen] |= self._hidden(solved, own[:, chosen], by_model[chosen])
            for each in found:
                each[unmeasured & ~is_random] = np.nan
        return found

    def degrees_of_freedom(self, estimates: Estimates, gradients: Sparse) -> Array:
        """The fewest that any clustering gives, or the SDs that a quantity rests on."""
        df = np.full(gradients.shape[0], float(estimates.df))
        batches = estimates.solved_in_batches(gradients) if self._corrects else ()
        for batch, columns, solved in batches:
            variances = np.einsum("ij,ij->j", columns, solved).clip(0)
            df[batch] = np.min([c.degrees_of_freedom(solved, variances) for c in self._ways], 0)
        rests = self._involve_effects(gradients) | self._workings.shares_effects
        if self.mixed and self.mixed.adjusts_df and rests.any():
            own = self.mixed.degrees_of_freedom(estimates, gradients[rests])
            df[rests] = np.minimum(df[rests], own)
        return df

    def _unmeasured(
        self,
        estimates: Estimates,
        gradients: Sparse,
        levels: Sparse | None,
        robust: Array,
        by_model: Array,
    ) -> Array:
        """Which quantities the residuals give no measure of. `by_model` lacks the dispersion."""
        unmeasured = robust < 1e-12 * estimates.dispersion * by_model
        for way in self._ways:
            if count := way.directions.shape[1]:
                moves = _as_reported(way.directions[: estimates.size], estimates.chart)
                rows = gradients
                if levels is not None:
                    moves = sparse.vstack([moves, way.directions[estimates.size :]], "csr")
                    rows = sparse.hstack([gradients, levels], "csr")
                step = max(1, BATCH_ENTRIES // min(count, estimates.size + 1))
                for start in range(0, len(robust), step):
                    batch = slice(start, start + step)
                    lone = (rows[batch] @ moves).power(2).sum(axis=1)
                    unmeasured[batch] |= lone > MOST_LONE_SHARE * by_model[batch].clip(0)
        return unmeasured

    def _are_doubtful(self, robust: Array, by_model: Array) -> Array:
        is_low = robust.max(axis=0) < (1 - MOST_LONE_SHARE) * self.result.dispersion * by_model
        return is_low & any(way.leverage is None for way in self._ways)

    def _hidden(self, solved: Array, robust: Array, by_model: Array) -> Array:
        """Where leverages are approximate, a variance well below the model's is looked into."""
        hidden, solution = np.zeros(len(by_model), dtype=bool), self.result.solution
        for way in (way for way in self._ways if way.leverage is None):
            for k in np.flatnonzero(self._are_doubtful(robust, by_model)):
                hidden[k] |= way.hides_lone_rows(solution, solved[:, k], MOST_LONE_SHARE)
        return hidden

    @property
    def _ways(self) -> list[Clustering]:
        return self._workings.ways

    @property
    def _fillings(self) -> list[Filling]:
        return self._workings.fillings + self._workings.floor

    def _involve_effects(self, gradients: Sparse) -> Array:
        if self.mixed is None:
            return np.zeros(gradients.shape[0], dtype=bool)
        return abs(gradients) @ self.result.task.observations.compiled.is_random > 0

    def _are_floored(self, gradients: Sparse) -> Array:
        """A group's residuals say nothing of its effect's error. Except in least squares, the
        scores at the effects' mode also vary less than those of the marginal likelihood.
        """
        marginal = self.result.marginal
        return self._involve_effects(gradients) | bool(
            marginal and not marginal.laplace.has_fixed_weights
        )

    @cached_property
    def _bent(self) -> list[Filling]:
        """Those that also go with the observed information, since a misfit falsifies the other."""
        if self._corrects and not self.result.solution.problem.is_linear:
            with suppress(ModelError):
                _ = self.result.solution.observed_solver
                return self._workings.fillings
        return []

    @cached_property
    def _workings(self) -> Workings:
        solution, ways, fillings, terms, floor = self.result.solution, [], [], [], []
        shares_effects = False
        for order, plain in self._divisions():
            units, assumed = self._with_penalties(plain)
            if order == 1 or self._corrects:
                way = Clustering.of(units, solution, self.result.priors)
            scores = self._corrected_scores(way) if self._corrects else self._plain_scores(units)
            terms += [(rows, (-1) ** (order + 1)) for rows in (scores, assumed)]
            if order == 1:
                ways.append(way)
                fillings.append(self._filling(terms[-2:]))
                shares_effects |= bool(self.mixed) and self._are_shared(assumed, plain)
        if terms[2:]:
            fillings.append(self._filling(terms))
        if self._corrects and (self.result.priors or self.result.task.search.method == "firth"):
            # What only a prior or Firth's correction keeps finite has all but no residuals.
            rows = np.sqrt(self.result.dispersion) * units.rows
            floor.append(self._filling([(rows, 1), (assumed, 1)]))
        return Workings(ways, fillings, floor, shares_effects)

    def _are_shared(self, assumed: Sparse, units: Units) -> bool:
        """Whether the data feel some random effect that is in no unit."""
        is_random = self.result.task.observations.compiled.is_random
        return bool(is_random[np.intersect1d(assumed.indices, units.squares.indices)].any())

    def _divisions(self) -> Iterator[tuple[int, Units]]:
        """Each clustering and each intersection of them, with the number that it is made of."""
        smallest = self.observe()
        smallest.rows.eliminate_zeros()
        if not self.clusterings:
            yield 1, smallest
        for order in range(1, len(self.clusterings) + 1):
            for chosen in combinations(self.clusterings, order):
                codes = reduce(lambda a, b: pd.factorize(a * (b.max() + 1) + b)[0], chosen)
                owner, copies = codes[smallest.owner], np.ones(codes.max() + 1)
                yield order, replace(smallest, owner=owner, copies=copies)

    def _corrected_scores(self, way: Clustering) -> Sparse:
        """Lone rows are as uncertain as the model says, which matters only in small shares."""
        lone = np.sqrt(self.result.dispersion) * way.lone
        return sparse.vstack([way.units.scores(), lone], "csr")

    def _plain_scores(self, units: Units) -> Sparse:
        count, factor = units.copies.sum(), 1.0
        if self._plain_form == "hc1":
            fitted = 1 if self.clusterings else self.result.rank + self.strata
            if count <= fitted:
                raise DataError(
                    f"cov='hc1' needs more observations than the {fitted:g} parameters. Use "
                    "cov='robust'."
                )
            factor = count / (count - fitted)
        return np.sqrt(factor) * units.scores()

    def _with_penalties(self, units: Units) -> tuple[Units, Sparse]:
        """The units with their own random effects; and the rows of the other penalties.

        Those are as uncertain as the model says, so their information joins the scores'.
        """
        solution, others, priors = self.result.solution, [units.rows[:0]], self.result.priors
        laws, residuals = [], []
        for part in solution.problem.penalties.values():
            rows = part.weighted_rows(local := part.at(solution.coefficients))
            rows.resize((part.size, units.rows.shape[1]))
            if part in priors:
                others.append(rows)
            else:
                laws.append(rows)
                residuals.append(local.score[0] / np.sqrt(local.weight[0]))
        if laws:
            rows = sparse.vstack(laws, "csr")
            units, is_own = units.with_own_effects(rows, np.concatenate(residuals))
            others.append(rows[~is_own])
        return units, np.sqrt(self.result.dispersion) * sparse.vstack(others, "csr")

    def _filling(self, terms: list[tuple[Sparse, int]]) -> Filling:
        stacked = sparse.vstack([rows for rows, _ in terms], "csr")
        signs = np.concatenate([np.full(rows.shape[0], float(sign)) for rows, sign in terms])
        size = self.result.solution.problem.size
        return Filling(stacked[:, :size], stacked[:, size:], signs)


def _covariances(
    plain: Estimates, gradients: Sparse, fillings: list[Filling]
) -> tuple[list[Array], Array]:
    """Those by each filling, and the model's variances."""
    count = gradients.shape[0]
    if max(len(own.signs) for own in fillings) < count / 2:
        # With few clusters, it is quicker to solve for their scores than for the quantities.
        by_model = plain.generalised(gradients).diagonal().copy()
        pulls = ((plain.pulls(gradients, own.scores.T.toarray()), own.signs) for own in fillings)
        return [(own * signs) @ own.T for own, signs in pulls], by_model
    by_model, found = np.empty(count), [np.empty((count, count)) for _ in fillings]
    for batch, columns, solved in plain.solved_in_batches(gradients):
        by_model[batch] = np.einsum("ij,ij->j", columns, solved)
        for own, filling in zip(found, fillings, strict=True):
            pulled, is_whole = filling @ solved, len(columns.T) == count
            own[:, batch] = solved.T @ pulled if is_whole else plain.pulls(gradients, pulled)
    return found, by_model


def _as_reported(directions: Sparse, chart: Chart | None) -> Sparse:
    """Changes in the reported parameters, each against the median of any set that shifts together.

    Normalising spreads one item's change over all, but the others don't rest on it for that.
    """
    if chart is None:
        return directions
    moves = chart.moves.tocsc()
    sizes = np.diff(moves.indptr)
    along = sparse.lil_array(scale_rows(chart.gauges, 1.0 * (sizes == 1)) @ directions)
    touched = (moves != 0).T.astype(float) @ (directions != 0).astype(float)
    most = scale_rows(sparse.csr_array(touched), ratio(1.0 * (sizes > 1), sizes)) > 0.5
    for shift in np.flatnonzero(np.diff(most.indptr)):
        move, columns = moves[:, [shift]], most[[shift]].indices
        changes = directions[move.indices][:, columns].toarray() / move.data[:, None]
        along[shift, columns] = np.median(changes, axis=0)
    return sparse.csr_array(directions - moves @ along.tocsr())
