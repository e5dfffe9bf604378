"""What an estimator gives when it maximises no likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from loglin.contests.cells import Cells
from loglin.engine.arrays import Array
from loglin.errors import DataError, ModelError
from loglin.fitting.options import Options
from loglin.ratings.design import refuse_random_terms
from loglin.strengths.fitted import Estimator, Ratings


class ScheduleError(DataError):
    """The matches played so far don't determine the ratings."""


class PointEstimate(NamedTuple):
    """Coefficients, of which strengths may be -inf, and what a reader must know of them."""

    coefficients: Array
    method: str
    notes: list[str]


Rule = Callable[[Cells, Options], PointEstimate]


@dataclass(frozen=True, eq=False)
class ByRule:
    """An estimator made of a rule that gives the coefficients."""

    rule: Rule

    def __call__(self, cells: Cells, search: Options) -> "RuleRatings":
        name = f"The {cells.matches.model.estimator} estimator"
        if search.method != "ml" or search.is_robust or search.start is not None:
            raise ModelError(
                f"method, cov, cluster and start are for the likelihood. {name} takes none of them."
            )
        cells.require_matches(name)
        refuse_random_terms(cells.matches, name)
        return RuleRatings(cells, search, self.rule, *self.rule(cells, search))


@dataclass(frozen=True, eq=False)
class RuleRatings(Ratings):
    cells: Cells
    search: Options
    rule: Rule
    coefficients: Array
    method: str
    notes: list[str]

    @property
    def estimator(self) -> Estimator:
        return ByRule(self.rule)
