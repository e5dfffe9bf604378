"""What results without a likelihood of their own share: ratings, and forecasts from them."""

from typing import Any

import numpy as np
import pandas as pd

from loglin.api.summary import Summary
from loglin.comparison.estimators.rating_design import means
from loglin.comparison.estimators.tracking import overall_sets
from loglin.comparison.matches import Matches
from loglin.comparison.strength_table import to_scale
from loglin.engine.arrays import Array
from loglin.errors import ModelError
from loglin.formula.factors import Inputs
from loglin.formula.table import Table, as_frame, listing

BEST_ITEMS_SHOWN = 30
OF_A_LIKELIHOOD = ("bse", "cov_params", "conf_int", "tidy", "llf", "aic", "bic", "deviance")


class Rated:
    """Ratings with no standard errors."""

    @property
    def _matches(self) -> Matches:
        raise NotImplementedError

    @property
    def _coefficients(self) -> Array:
        raise NotImplementedError

    @property
    def model(self) -> Any:
        """The `Model` that gave the ratings."""
        return self._matches.model

    @property
    def params(self) -> pd.Series:
        """Every parameter by name, with strengths on the log scale."""
        names = pd.Index(self._matches.compiled.names, name="parameter")
        return pd.Series(self._coefficients, names, name="estimate", copy=True)

    def strengths(self, name: str | None = None, *, scale: str = "log") -> pd.DataFrame:
        """By item: `estimate`.

        Args:
            name: One set of strengths, such as "defence", in place of overall strength.
            scale: "log", "ratio", "krach" or "elo", as for a `PairedFit`.
        """
        matches = self._matches
        named = {each.name: [each.parameters] for each in matches.sets if each.is_main}
        if name is not None and name not in named:
            raise ModelError(
                f"The model has no strengths called {name!r}. It has {listing(named)}."
            )
        values = self._coefficients[np.array(named[name] if name else overall_sets(matches))]
        return pd.DataFrame({"estimate": to_scale(values.mean(axis=0), scale)}, matches.items.names)

    @property
    def ratings(self) -> pd.Series:
        """Each item's rating, best first."""
        return best_first(self.strengths()["estimate"])

    def predict(self, fixtures: Any, block: str | None = None) -> Any:
        """From the final ratings: a row for each fixture, and each outcome's probability.

        A numeric response gives a Series of means.

        Args:
            block: The block's name; the first by default.
        """
        table = Table(as_frame(fixtures), self._matches.source.aliases)
        return labelled(self._matches, self._forecast(table), table.frame.index, block)

    def _forecast(self, fixtures: Table) -> Array:
        raise NotImplementedError

    def summary(self) -> Summary:
        """How the ratings were found, the best of them, and any caveats."""
        raise NotImplementedError

    def _best(self) -> dict[str, pd.DataFrame]:
        ratings, caption = self.ratings, "Ratings"
        if len(ratings) > BEST_ITEMS_SHOWN:
            caption += f", the best {BEST_ITEMS_SHOWN} of {len(ratings):,}"
        return {caption: ratings.head(BEST_ITEMS_SHOWN).to_frame()}

    def _count_matches(self) -> str:
        matches = self._matches
        counts = [f"{matches.sizes().sum():,.10g} among {len(matches.items):,} items"]
        for block, tally in zip(matches.layout.blocks[1:], matches.tallies[1:], strict=True):
            if unknown := tally.incomplete.sum():
                counts.append(f"{unknown:,} with {block.name} unknown, counted in the other blocks")
        if to_come := matches.to_come.sum():
            counts.append(f"{to_come:,} to come, with no result")
        if empty := (~matches.played & ~matches.to_come).sum():
            counts.append(f"{empty:,} left out with a weight or count of 0")
        return "; ".join(counts)

    def __getattr__(self, name: str) -> Any:
        advice = (
            ": its ratings maximise no likelihood. Fit the model with estimator='likelihood'."
            if name in OF_A_LIKELIHOOD
            else "."
        )
        raise AttributeError(f"A {type(self).__name__} has no {name}{advice}", name=name, obj=self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.model.formula}: {self._count_matches()}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def best_first(ratings: pd.Series) -> pd.Series:
    return ratings.sort_values(ascending=False, kind="stable").rename("rating")


def forecast_at(matches: Matches, inputs: Inputs, coefficients: Array) -> Array:
    return means(matches, matches.predictor(inputs).at(coefficients)[0])


def labelled(matches: Matches, values: Array, index: pd.Index, block: str | None) -> Any:
    """One block's rows of an array of outcomes by matches."""
    if not matches.layout.blocks and block is None:
        return pd.Series(values[0], index, name="estimate")
    chosen = matches.layout.block(block)
    labels = pd.Index(list(chosen.outcomes), name=chosen.name)
    return pd.DataFrame(values[matches.layout.slices[chosen.name]].T, index, labels)
