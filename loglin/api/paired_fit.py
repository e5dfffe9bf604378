"""The fit of a paired-comparison model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from loglin.api.fit import Fit
from loglin.api.summary import Summary
from loglin.comparison.cell_table import cell_table
from loglin.comparison.fitted import Fitted
from loglin.comparison.forecast import forecast
from loglin.comparison.strength_table import rescaled, strength_table
from loglin.comparison.strengths import strength_rows
from loglin.comparison.terms import FIRST, SECOND
from loglin.engine.arrays import clean_difference
from loglin.formula.table import Table, as_frame
from loglin.inference.estimates import with_limits
from loglin.inference.wald import Estimate, explained
from loglin.league.table import league_table

MOST_ITEMS_SHOWN = 50
BEST_ITEMS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class PairedFit(Fit):
    """A `Fit` with strengths, a league table and forecasts.

    Where a method takes `at`, it gives values to the matches' covariates. Factors that it leaves
    out are averaged over as they occur, numbers are at their mean, and an indicator of home ground
    is 1.
    """

    _fitted: Fitted

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        matches = fitted.matches
        common = matches.compiled, fitted.estimates, fitted.goodness, fitted.optima
        return cls(matches.model.formula, *common, fitted)

    @property
    def model(self) -> Any:
        """The `Model` that was fitted."""
        return self._fitted.matches.model

    @property
    def nobs(self) -> float:
        """The number of matches, however they were pooled or weighted."""
        total = float(self._fitted.matches.sizes().sum())
        return int(total) if total.is_integer() else total

    @property
    def llf(self) -> float:
        """The sum of the log probabilities of the outcomes observed. A prior has no part in it."""
        return self._goodness.multinomial_loglik if self.model.layout.blocks else super().llf

    @property
    def cells(self) -> pd.DataFrame:
        """The log-linear representation: a row for each outcome of each distinct pairing."""
        return cell_table(self._fitted)

    @property
    def fittedvalues(self) -> pd.Series:
        """The expected count of each row of `cells`; or each match's mean, if it is a number."""
        if self.model.layout.blocks:
            return self.cells["fitted"]
        index = self._fitted.matches.table.frame.index
        return pd.Series(self._fitted.expected_counts()[0], index, name="fitted")

    def strengths(
        self,
        name: str | None = None,
        *,
        scale: str = "log",
        at: Mapping[str, Any] | None = None,
        items: Sequence[Any] | None = None,
        se: bool = True,
    ) -> pd.DataFrame:
        """By item: `estimate`, `se`, `quasi_se` and `group`.

        The standard error of a difference within a group is close to the root of the sum of the
        two squared quasi standard errors.

        Args:
            name: One set of strengths, such as "defence", in place of overall strength.
            scale: "log"; "ratio", its exponential; "krach", 100 times that; or "elo", on which 400
                points are odds of ten and strength 0 is 1500.
            at: Values of the covariates that strengths interact with.
            items: The items to show, if not all.
            se: Whether to find standard errors, which among thousands of items take the most time.
        """
        known = self._fitted.matches.items
        chosen = np.arange(len(known)) if items is None else known.find(list(items))
        rows = strength_rows(self._fitted.matches, at, name)
        return rescaled(strength_table(self._fitted, rows, chosen, se), scale)

    def contrast(
        self,
        first: Any,
        second: Any,
        *,
        at: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> Estimate:
        """The first item's log strength minus the second's; NaN if they are in different groups."""
        pair, label = self._fitted.matches.items.find([first, second]), f"{first} - {second}"
        if np.ptp(self._fitted.cells.groups[pair]):
            note = "they are in different groups: no chain of matches links them"
            return Estimate(label, np.nan, np.nan, note=note)
        rows = strength_rows(self._fitted.matches, at, name)
        value, error = self._estimates.evaluate(clean_difference(rows[pair[:1]], rows[pair[1:]]))
        return explained(label, value[0], error[0], self._estimates.df)

    def table(self, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """The league table, best first within each `group`.

        `projected` is the expected points per match over one home and one away match against every
        other item of the group, and `schedule` is what that adds to `points_per_match`. Where `at`
        gives a factor's level, such as a season, only those matches and their items are tabled.
        """
        return league_table(self._fitted, at)

    def predict(self, fixtures: Any = None, block: str | None = None, *, items: Any = None) -> Any:
        """A row for each fixture, with the probability of each outcome of one block.

        It is NaN where the data don't determine it, as between groups. A numeric response gives a
        Series of means.

        Args:
            fixtures: A data frame with the sides and any covariates; the matches fitted by default.
            block: The block's name; the first by default.
            items: Covariates of new items, where strengths come from traits alone.
        """
        matches, groups = self._fitted.matches, self._fitted.cells.groups
        table = (
            matches.table if fixtures is None else Table(as_frame(fixtures), matches.source.aliases)
        )
        inputs = matches.inputs if fixtures is None else matches.read(table, items)
        values = forecast(matches, self._estimates, inputs).values
        if groups.any():
            values[:, groups[inputs.by_row[FIRST]] != groups[inputs.by_row[SECOND]]] = np.nan
        if not matches.layout.blocks and block is None:
            return pd.Series(values[0], table.frame.index, name="estimate")
        chosen = matches.layout.block(block)
        labels = pd.Index(list(chosen.outcomes), name=chosen.name)
        return pd.DataFrame(values[matches.layout.slices[chosen.name]].T, table.frame.index, labels)

    def summary(self) -> Summary:
        """What was fitted and how well, the parameters, the strongest items, and any caveats."""
        matches, groups = self._fitted.matches, self._fitted.cells.groups
        facts = {"Formula": self.formula, "Matches": self._count_matches()}
        if self.model.priors:
            facts["Prior"] = "; ".join(map(repr, self.model.priors))
        structural = np.ones(self._estimates.size, dtype=bool)
        for each in matches.sets:
            structural[each.parameters] = False
        notes = self._notes(
            "they add the same to every outcome of a match, which changes no probability; "
            "let them interact with strength(...) or an attribute"
        )
        if groups.any():
            link = "only the prior links them" if self.model.priors else "no match links them"
            notes.append(
                f"The schedule has {groups.max() + 1} groups, and {link}. Ranks, contrasts and "
                "forecasts hold within a group, and strengths can't be compared across groups."
            )
        tables = self._parameter_table(np.flatnonzero(structural)) | self._strongest()
        return Summary("Paired-comparison fit", facts | self._fit_facts(), tables, notes)

    def _count_matches(self) -> str:
        matches = self._fitted.matches
        counts = [f"{self.nobs:,.10g} among {len(matches.items):,} items"]
        for block, tally in zip(matches.layout.blocks[1:], matches.tallies[1:], strict=True):
            if unknown := tally.incomplete.sum():
                counts.append(f"{unknown:,} with {block.name} unknown, counted in the other blocks")
        if to_come := matches.to_come.sum():
            counts.append(f"{to_come:,} fixture{'s' * int(to_come > 1)} to come, with no result")
        if empty := (~matches.played & ~matches.to_come).sum():
            counts.append(f"{empty:,} left out with a weight or count of 0")
        return "; ".join(counts)

    def _strongest(self) -> dict[str, pd.DataFrame]:
        estimates, groups = self._estimates, self._fitted.cells.groups
        rows = strength_rows(self._fitted.matches)
        order = np.lexsort((-with_limits(rows @ estimates.values, estimates.limits(rows)), groups))
        caption = "Strengths (log scale)"
        if len(order) > MOST_ITEMS_SHOWN:
            caption += f", the best {BEST_ITEMS_SHOWN} of {len(order):,}; strengths() has them all"
            order = order[:BEST_ITEMS_SHOWN]
        table = strength_table(self._fitted, rows, order, se=True)
        # Quasi standard errors among a few would differ from those of the whole table.
        hidden = ["quasi_se"] * (len(order) < len(groups)) + ["group"] * (not groups.any())
        return {caption: table.drop(columns=hidden)}
