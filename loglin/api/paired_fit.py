"""The fit of a paired-comparison model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, overload

import numpy as np
import pandas as pd

from loglin.api.checking_methods import CheckingMethods
from loglin.api.fit import Fit
from loglin.api.fit_report import (
    fit_facts,
    parameter_notes,
    parameter_table,
    text_fact,
    unmeasured_notes,
)
from loglin.api.league_methods import LeagueMethods
from loglin.api.study_methods import StudyMethods
from loglin.api.types import At, Likelihood, PairedChanges, Rule, Scale
from loglin.contests.by_match import Measured
from loglin.contests.compiler import OWN_STRENGTH
from loglin.contests.layout import likely_slips
from loglin.data.table import listing
from loglin.engine.arrays import Array, Sparse
from loglin.errors import ModelError
from loglin.evaluation.backtest import winless_side
from loglin.inference.diagnostics import contributions
from loglin.inference.result import Result
from loglin.inference.units import read_clusters
from loglin.inference.wald import Estimate
from loglin.reports.summary import Summary
from loglin.strengths.cell_table import cell_table
from loglin.strengths.errors import (
    comparison_intervals,
    contrast,
    errors_about_mean,
    level_table,
    strength_history,
    strength_table,
)
from loglin.strengths.fitted import Maximised
from loglin.strengths.overall import overall_terms, rows_by_level, strength_rows
from loglin.strengths.resampling import resampled_parameters
from loglin.strengths.scales import rescaled

if TYPE_CHECKING:
    from loglin.api.rated import RatingFit

MOST_ITEMS_SHOWN = 50
BEST_ITEMS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class PairedFit(LeagueMethods[Likelihood], CheckingMethods, StudyMethods, Fit):
    """A `Fit` with strengths, a league table and forecasts.

    Where a method takes `at`, it gives values to the matches' covariates. Factors that it leaves
    out are averaged over as they occur, numbers are at their mean, and an indicator of home ground
    is 1.
    """

    _fitted: Maximised

    @classmethod
    def of(cls, fitted: Maximised) -> Self:
        return cls(fitted.matches.model.formula, fitted.result, fitted.estimates, fitted)

    @property
    def nobs(self) -> float:
        """The number of matches, however they were pooled or counted."""
        total = float(self._fitted.matches.sizes().sum())
        return int(total) if total.is_integer() else total

    @property
    def _penalised(self) -> float:
        return super()._penalised if self._fitted.matches.influence is None else np.nan

    @property
    def llf(self) -> float:
        """The sum of the log probabilities of the outcomes observed. A prior has no part in it."""
        return self._result.multinomial_loglik if self.model.layout.blocks else super().llf

    @property
    def cells(self) -> pd.DataFrame:
        """The log-linear representation: a row for each outcome of each distinct pairing."""
        return cell_table(self._fitted)

    def _by_cell(self, values: Array, name: str) -> pd.Series:
        index = None if self.model.layout.blocks else self._fitted.matches.table.frame.index
        return pd.Series(values[self._fitted.cells.observed()], index, name=name)

    def _require_rows(self, what: str) -> None:
        self._fitted.cells.require_matches(what)

    def _clusters(self, cluster: Any) -> list[Array]:
        return read_clusters(self._fitted.matches.source, self._fitted.matches.played, cluster)

    def _refitted(self, kind: str, clusters: Array | None, rng: np.random.Generator) -> Self:
        return self.of(self._fitted.resampled(kind, clusters, rng))

    def _together(self, kind: str, clusters: Array | None, seeds: Sequence[Any]) -> Array | None:
        draw = partial(self._fitted.resample, kind, clusters)
        found = resampled_parameters(self._fitted, draw, seeds)
        return None if found is None else found[:, self._shown]

    def _spans_groups(self, gradients: Sparse) -> Array:
        return self._fitted.cells.spans_groups(gradients)

    def _level_rows(self, term: str | Sequence[str]) -> tuple[Sparse, pd.Index]:
        matches = self._fitted.matches
        if isinstance(term, str) and term == "strength" and overall_terms(matches):
            return strength_rows(matches), pd.Index(
                [*map(str, matches.items.names.tolist())], name=term
            )
        return super()._level_rows(term)

    def _on_cells_of(self, other: Fit) -> Result:
        if not isinstance(other, PairedFit):
            raise ModelError("A paired fit can be compared only with another.")
        cells = self._fitted.cells.pooled_like(other._fitted.cells)
        if len(cells.example) == len(self._fitted.cells.example):
            return self._result
        result = Result.of(replace(self._result.task, observations=cells), weights_are_counts=True)
        return Measured.of_result(result) if self.model.response.measures else result

    def term_contributions(self) -> pd.DataFrame:
        """A column for each term's share of the log weight, labelled as `fittedvalues`."""
        terms = contributions(self._estimates, self._compiled.tree, self._fitted.cells.inputs)
        return pd.DataFrame({label: self._by_cell(values, label) for label, values in terms})

    @overload
    def update(
        self,
        formula: str | None = None,
        data: Any = None,
        **options: Unpack[PairedChanges[Likelihood]],
    ) -> "PairedFit": ...
    @overload
    def update(
        self, formula: str | None = None, data: Any = None, **options: Unpack[PairedChanges[Rule]]
    ) -> "RatingFit": ...
    def update(
        self, formula: str | None = None, data: Any = None, **options: Any
    ) -> "PairedFit | RatingFit":
        """Fit again with changes. In `formula`, a dot is that side as it was: `". ~ . + x"`.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> round(fit.update(". ~ . - advantage(at_home)").aic - fit.aic, 1)
            36.3
        """
        return self._updated(formula, data, options)

    def strengths(
        self,
        name: str | None = None,
        *,
        scale: Scale = "log",
        at: At = None,
        items: Sequence[Any] | None = None,
        se: bool = True,
    ) -> pd.DataFrame:
        """By item: `estimate`, `se`, `quasi_se` and `group`.

        The standard error of a difference within a group is close to the root of the sum of the
        two squared quasi standard errors. Past 10,000 parameters, more than 500 items have none of
        those, and their `se` may have a Monte Carlo error of up to 1%.

        Args:
            name: One set of strengths, such as "defence", in place of overall strength.
            scale: "log"; "ratio", its exponential; "krach", 100 times that; or "elo", on which 400
                points are odds of ten and strength 0 is 1500.
            at: Values of the covariates that strengths interact with.
            items: The items to show, if not all. Quasi standard errors then serve those alone.
            se: Whether to find standard errors, which among thousands of items take the most time.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.strengths(items=["Denver", "Yale"]).round(2)
                    estimate    se  quasi_se  group
            item
            Denver      1.88  0.46      0.48      1
            Yale        0.55  0.46      0.48      1
        """
        if by_level := rows_by_level(self._fitted.matches, name):
            return rescaled(level_table(self._estimates, *by_level, items), scale)
        rows = strength_rows(self._fitted.matches, at, name)
        return rescaled(strength_table(self._fitted, rows, self._chosen(items), se), scale)

    @property
    def history(self) -> pd.DataFrame:
        """Strengths that move: `time`, `item`, `rating` and `se`, whenever the item played.

        Unlike a track's, each rests on the later matches too.
        """
        return strength_history(self._fitted)

    def comparison_intervals(
        self,
        name: str | None = None,
        *,
        alpha: float = 0.05,
        at: At = None,
        items: Sequence[Any] | None = None,
    ) -> pd.DataFrame:
        """By item: its log strength `estimate`, `lower` and `upper` by its `quasi_se`, and `group`.

        They are what `ll.plot.strengths` draws. `attrs["simple_errors"]` has the least and the most
        by which they miss a difference's standard error. Other arguments are as for `strengths`.
        """
        rows = strength_rows(self._fitted.matches, at, name)
        return comparison_intervals(self._fitted, rows, self._chosen(items), alpha)

    def _chosen(self, items: Sequence[Any] | None) -> Array:
        known = self._fitted.matches.items
        if items is not None and not pd.api.types.is_list_like(items):
            raise ModelError("items lists names. For the best ten: items=fit.table().index[:10].")
        return np.arange(len(known)) if items is None else known.find(list(items))

    def contrast(
        self,
        first: Any,
        second: Any,
        *,
        at: At = None,
        name: str | None = None,
        scale: Literal["log", "probability"] = "log",
    ) -> Estimate:
        """The first item's log strength minus the second's; NaN if they are in different groups.

        With `scale="probability"` it is the first's chance of beating the second, at the estimates
        and over one match on each side, with a draw as half a win.

        Examples:
            >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
            >>> fit.contrast("Denver", "Yale", scale="probability")
            P(Denver beats Yale) = 0.7515 (SE 0.1046; 95% interval 0.5023 to 0.9006)
        """
        return contrast(self._fitted, first, second, at, name, scale)

    def summary(self) -> Summary:
        """What was fitted and how well, the parameters, the strongest items, and any caveats."""
        matches, groups = self._fitted.matches, self._fitted.groups
        facts = text_fact(self.formula) | {"Matches": self._count_matches()}
        if self.model.priors:
            facts["Prior"] = "; ".join(map(repr, self.model.priors))
        structural = ~matches.is_strength()
        notes = parameter_notes(
            self,
            "they add the same to every outcome of a match, which changes no probability; "
            "let them interact with strength(...) or an attribute",
        )
        if groups.any():
            link = "only the prior links them" if self.model.priors else "no match links them"
            notes.append(
                f"The schedule has {groups.max() + 1} groups, and {link}. Ranks, contrasts and "
                "forecasts hold within a group, and strengths can't be compared across groups."
            )
        if not (self.model.priors or np.isfinite(self._estimates.parameters[~structural]).all()):
            notes.append("A prior, such as prior=1, keeps every strength finite.")
        if self._level_is_loose:
            notes.append("Each se is about the group's mean strength, weighted by information.")
        if own := [n for n in matches.compiled.names if n.startswith(f"{OWN_STRENGTH}[")]:
            notes.append(
                f"Items with a blank trait have strengths of their own: {listing(own, 6)}."
            )
        if matches.layout.blocks and matches.repeats is None and winless_side(matches):
            notes.append("With the winner always on one side, the deviance is no measure of fit.")
        notes += likely_slips(matches.layout, self.formula)
        tables = parameter_table(self, np.flatnonzero(structural)) | self._strongest()
        notes += unmeasured_notes(self, tables)
        return Summary(
            "Fit to rankings" if matches.model.sides[1:] == ("",) else "Paired-comparison fit",
            facts | fit_facts(self),
            tables,
            notes,
        )

    @property
    def _level_is_loose(self) -> bool:
        by_prior = bool(self.model.priors) and self.model.normalise == "auto"
        return by_prior or self._estimates.solution.is_graded

    def _strongest(self) -> dict[str, pd.DataFrame]:
        matches, groups = self._fitted.matches, self._fitted.groups
        if not (matches.sets or overall_terms(matches)):
            return {}
        rows = strength_rows(matches)
        order = np.lexsort((-self._fitted.evaluate(rows), groups))
        caption = "Strengths" if self.model.system else "Strengths (log scale)"
        if len(order) > MOST_ITEMS_SHOWN:
            caption += f", the best {BEST_ITEMS_SHOWN} of {len(order):,}; see strengths(se=False)"
            order = order[:BEST_ITEMS_SHOWN]
        table = strength_table(self._fitted, rows, order, se=True)
        if self._level_is_loose:
            table["se"] = errors_about_mean(self._fitted, rows, order)
        for each in matches.sets if self.model.system and matches.sets[1:] else ():
            if each.is_main and each.name != "strength":
                table[each.name] = self._fitted.parameters[each.parameters[order]]
        # Quasi standard errors among a few would differ from those of the whole table.
        hidden = ["quasi_se"] * (len(order) < len(groups)) + ["group"] * (not groups.any())
        return {caption: table.drop(columns=hidden)}
