"""Results that maximise no likelihood: ratings, with forecasts and tables but no errors."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from loglin.api.league_methods import LeagueMethods
from loglin.api.paired_fit import PairedFit
from loglin.api.types import At, Estimator, Rule, Scale
from loglin.ratings.rules import RuleRatings
from loglin.reports.summary import Report, Summary
from loglin.strengths.fitted import Ratings
from loglin.strengths.overall import strength_rows
from loglin.strengths.scales import to_scale

BEST_ITEMS_SHOWN = 30


class Rated(LeagueMethods[Estimator], Report):
    """Ratings with no standard errors."""

    _fitted: Ratings

    @property
    def params(self) -> pd.Series:
        """Every parameter by name, with strengths on the log scale."""
        compiled = self._fitted.matches.compiled
        names = pd.Index(compiled.names, name="parameter")
        return pd.Series(self._fitted.coefficients, names, name="estimate")[compiled.is_shown]

    def strengths(
        self, name: str | None = None, *, scale: Scale = "log", at: At = None
    ) -> pd.DataFrame:
        """By item: `estimate` and `group`. The arguments are those of `PairedFit.strengths`."""
        fitted = self._fitted
        values = to_scale(fitted.evaluate(strength_rows(fitted.matches, at, name)), scale)
        columns = {"estimate": values, "group": fitted.groups + 1}
        return pd.DataFrame(columns, fitted.matches.items.names)

    @property
    def ratings(self) -> pd.Series:
        """Each item's rating, best first."""
        return best_first(self.strengths()["estimate"])

    def _best(self) -> dict[str, pd.DataFrame]:
        ratings, caption = self.ratings, "Ratings"
        if len(ratings) > BEST_ITEMS_SHOWN:
            caption += f", the best {BEST_ITEMS_SHOWN} of {len(ratings):,}"
        return {caption: ratings.head(BEST_ITEMS_SHOWN).to_frame()}

    def _group_notes(self, link: str) -> list[str]:
        count = self._fitted.groups.max() + 1
        return [
            f"The schedule has {count} groups, and {link}. Ratings can't be compared across the "
            "groups that strengths() shows."
        ] * int(count > 1)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            advice = (
                ": its ratings maximise no likelihood. Use model.fit, with no other estimator=."
                if hasattr(PairedFit, name) and not name.startswith("_")
                else "."
            )
            message = f"A {type(self).__name__} has no {name}{advice}"
            raise AttributeError(message, name=name, obj=self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.model.formula}: {self._count_matches()}>"


@dataclass(frozen=True, eq=False, repr=False)
class RatingFit(Rated[Rule]):
    """Ratings that maximise no likelihood, and so have no standard errors, deviance or AIC.

    A forecast is NaN between groups, and between two items whose ratings are both -inf.
    """

    _fitted: RuleRatings

    def update(self, formula: str | None = None, data: Any = None, **options: Any) -> Any:
        """Fit again with changes, as `PairedFit.update` does."""
        return self._updated(formula, data, options)

    def summary(self) -> Summary:
        """How the ratings were found, the best of them, and any caveats."""
        facts = {
            "Formula": self.model.formula,
            "Estimator": self._fitted.method,
            "Matches": self._count_matches(),
        }
        if self.model.priors:
            facts["Prior"] = "; ".join(map(repr, self.model.priors))
        notes = self._fitted.notes + self._group_notes("only the prior links them")
        return Summary("Paired-comparison ratings", facts, self._best(), notes)


def best_first(ratings: pd.Series) -> pd.Series:
    return ratings.sort_values(ascending=False, kind="stable").rename("rating")
