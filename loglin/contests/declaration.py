"""Everything that defines a paired model, checked before any data are seen."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from math import inf
from numbers import Real
from typing import Any

from loglin.contests.compiler import find_sides
from loglin.contests.layout import Layout
from loglin.contests.outcomes import Outcomes
from loglin.contests.prior import Prior, as_priors
from loglin.contests.responses import NumericResponse, OutcomeTable, Response
from loglin.contests.steps import as_step
from loglin.data.table import listing
from loglin.engine.families import Family, find_family
from loglin.errors import FormulaError, ModelError
from loglin.formula.inventory import leaves, nonlinear_terms
from loglin.formula.syntax import Expression, parse_response, parse_terms, sides
from loglin.formula.text import split

NORMALISATIONS = ("auto", "logistic", "arithmetic", "geometric")
ESTIMATORS = ("likelihood", "one_step", "markov")


@dataclass(frozen=True, eq=False, repr=False)
class Declaration:
    """The fields of `Model`, which documents them."""

    formula: str
    outcomes: Any = None
    _: KW_ONLY
    prior: Any = 0
    constrain: Any = None
    weights: str | None = None
    influence: str | None = None
    items: Any = None
    normalise: str = "auto"
    family: str | Family | None = None
    link: Any = None
    grand_slam: float = 0
    case_sensitive: bool = False
    context: Mapping[str, Any] | None = None
    estimator: str = "likelihood"
    reweight: bool | int = False
    step: Any = None

    def __post_init__(self) -> None:
        self._check_estimator()
        if self.normalise not in NORMALISATIONS:
            raise ModelError(f"normalise is {self.normalise!r}. Use {listing(NORMALISATIONS)}.")
        if not isinstance(self.grand_slam, Real) or not 0 <= self.grand_slam < inf:
            raise ModelError(f"grand_slam is {self.grand_slam!r}, but must be points, from 0 up.")
        _ = self.layout, self.sides
        for prior in self.priors:
            prior.check(self.distribution)

    def _check_estimator(self) -> None:
        if self.estimator not in ESTIMATORS:
            raise ModelError(f"estimator is {self.estimator!r}. Use {listing(ESTIMATORS)}.")
        if not isinstance(self.reweight, int) or self.reweight < 0:
            raise ModelError(f"reweight is {self.reweight!r}, but must be True or a count.")
        if self.reweight and not self.rates_by_mass:
            raise ModelError("reweight is for estimator='markov'. Leave it out.")
        if self.estimator != "likelihood" and (self.outcomes is None or self.normalise != "auto"):
            raise ModelError(
                f"The {self.estimator} estimator needs outcomes, and sets the level of its own "
                "ratings. Leave out family and normalise."
            )
        if self.step is not None:
            as_step(self.step)

    @property
    def layout(self) -> Layout:
        return self.response.layout

    @property
    def distribution(self) -> Family:
        return self.response.family

    @cached_property
    def response(self) -> Response:
        left = sides(self.formula)[0]
        if self.outcomes is None:
            number = parse_response(left)
            if self.family is None:
                raise ModelError(
                    f"Say what {left} can be: outcomes={{'H': (1, 0), 'A': (0, 1)}} gives each "
                    "label's points, and family='gaussian' reads it as a number such as a margin."
                )
            return NumericResponse(number, find_family(self.family, self.link), self.context or {})
        if self.family is not None or self.link is not None:
            raise ModelError("family and link are for a numeric response. Drop them, or outcomes.")
        names = [parse_response(piece).text for piece in split(left, "+")]
        blocks = self._blocks(names)
        if sorted(names) != sorted(block.name for block in blocks):
            wanted = " + ".join(block.name for block in blocks)
            raise FormulaError(f"The left side must list each block once. Write '{wanted} ~ ...'.")
        return OutcomeTable(Layout(tuple(sorted(blocks, key=lambda b: names.index(b.name)))))

    def _blocks(self, names: list[str]) -> list[Outcomes]:
        if isinstance(self.outcomes, Mapping):
            return [Outcomes(names[0], self.outcomes)]
        blocks = self.outcomes if isinstance(self.outcomes, list | tuple) else [self.outcomes]
        if not blocks or not all(isinstance(block, Outcomes) for block in blocks):
            raise ModelError("outcomes must map labels to points, or be a list of Outcomes blocks.")
        return list(blocks)

    @property
    def rates_by_mass(self) -> bool:
        """Whether ratings are the logs of masses that sum to 1."""
        return self.estimator == "markov"

    @cached_property
    def priors(self) -> tuple[Prior, ...]:
        return as_priors(self.prior)

    @property
    def expression(self) -> Expression:
        return parse_terms(sides(self.formula)[1], False)

    @cached_property
    def sides(self) -> tuple[str, str]:
        return find_sides(leaves(self.expression, nonlinear_terms(self.context or {})))
