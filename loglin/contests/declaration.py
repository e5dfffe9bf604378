"""Everything that defines a paired model, checked before any data are seen."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from math import inf
from numbers import Real
from typing import Any

from loglin.contests.compiler import find_sides
from loglin.contests.layout import Layout
from loglin.contests.lineups import Seats, seat_columns
from loglin.contests.measures import Counts, Number
from loglin.contests.outcomes import Outcomes
from loglin.contests.prior import Prior, as_priors
from loglin.contests.rankings import Ranking, RankingResponse
from loglin.contests.responses import NumericResponse, OutcomeTable, Response
from loglin.contests.steps import as_step
from loglin.contests.system import System
from loglin.data.table import as_frame, listing
from loglin.engine.families import Family, find_family
from loglin.errors import FormulaError, ModelError
from loglin.formula.arithmetic import parse_arithmetic
from loglin.formula.calculus import log_of
from loglin.formula.equations import Equations, ItemColumns, Scope
from loglin.formula.expressions import nodes_of
from loglin.formula.inventory import RANDOM_TERMS, leaves, nonlinear_terms
from loglin.formula.statements import CHANCES, lone_formula, parse_statements, statements_shown
from loglin.formula.syntax import Atom, Expression, parse_response, parse_terms, sides
from loglin.formula.text import QUOTED, split
from loglin.formula.written import Mean, refuse_link

NORMALISATIONS = ("auto", "logistic", "arithmetic", "geometric")
ESTIMATORS = ("likelihood", "one_step", "markov")


class Implied(tuple[str, ...]):
    """Sides that were read off the formula, and so don't bind a model made from this one."""


@dataclass(frozen=True, eq=False, repr=False)
class Declaration:
    """The fields of `Model`, which documents them."""

    formula: str
    outcomes: Any = None
    _: KW_ONLY
    prior: Any = 0
    constrain: Any = None
    random: Any = None
    weights: str | None = None
    influence: str | None = None
    items: Any = None
    sides: tuple[str, ...] = Implied()
    normalise: str = "auto"
    family: str | Family | None = None
    link: Any = None
    grand_slam: float = 0
    case_sensitive: bool = False
    context: Mapping[str, Any] | None = None
    estimator: str = "likelihood"
    reweight: bool | int = False
    step: Any = None
    informing: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._check_estimator()
        if self.normalise not in NORMALISATIONS:
            raise ModelError(f"normalise is {self.normalise!r}. Use {listing(NORMALISATIONS)}.")
        if self.random is not None:
            object.__setattr__(self, "random", _numbers_by_name(self.random))
        if not isinstance(self.grand_slam, Real) or not 0 <= self.grand_slam < inf:
            raise ModelError(f"grand_slam is {self.grand_slam!r}, but must be points, from 0 up.")
        object.__setattr__(self, "sides", self._find_sides())
        if self.estimator != "likelihood" and (self.system or self.has_gaps):
            raise ModelError(
                f"The {self.estimator} estimator needs a formula, with no equations and no only_if."
            )
        for prior in self.priors:
            prior.check(self.distribution)
        if isinstance(self.informing, str) or {*self.informing} - {*self.pointless_blocks}:
            raise ModelError(
                f"informing is {self.informing!r}, but lists later blocks that give no points. "
                f"This model has {listing(self.pointless_blocks) or 'none'}."
            )

    @property
    def pointless_blocks(self) -> list[str]:
        """Those after the first on which no league table depends."""
        blocks = self.layout.blocks[1:]
        given = {name for block in blocks for name in block.given or ()}
        return [own.name for own in self.response.measures if isinstance(own, Number)] + [
            block.name
            for block in blocks
            if block.name not in given and not any(any(o.points) for o in block.outcomes.values())
        ]

    def refuse_informing(self, block: str | None) -> None:
        if block in self.informing:
            raise ModelError(
                f"The block {block} only informs the ratings: its parameters were tuned to "
                "forecast the result, and don't describe it. To forecast it, fit the model as it "
                "was before tune, and track that one with params=fit."
            )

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

    @property
    def response(self) -> Response:
        return self._read[0]

    @property
    def system(self) -> System | None:
        """The equations, unless the model is one formula."""
        return self._read[1]

    @property
    def has_gaps(self) -> bool:
        """Whether some outcome may be impossible in some match."""
        has_conditions = any(outcome.only_if for outcome in self.layout.outcomes)
        return has_conditions or bool(self.system and self.system.has_gaps)

    @cached_property
    def _read(self) -> tuple[Response, System | None]:
        lone = lone_formula(self.formula)
        if isinstance(self.outcomes, Ranking):
            return self._ranked(lone)
        is_lone = lone is not None or not isinstance(self.formula, str)
        names = (
            [parse_response(own).text for own in split(sides(lone)[0], "+")]
            if is_lone and self.outcomes is not None
            else []
        )
        blocks = self._blocks(names or self._written_blocks())
        if len(blocks) < 2 and all(isinstance(block, Number) for block in blocks):
            return self._numeric(lone if is_lone else None, *blocks)
        if self.family is not None or self.link is not None:
            raise ModelError("family and link are for a numeric response. Drop them, or outcomes.")
        measures = tuple(block for block in blocks if not isinstance(block, Outcomes))
        if is_lone and not measures:
            if sorted(names) != sorted(block.name for block in blocks):
                wanted = " + ".join(block.name for block in blocks)
                raise FormulaError(
                    f"The left side must list each block once. Write '{wanted} ~ ...'."
                )
            blocks.sort(key=lambda block: names.index(block.name))
            return OutcomeTable(Layout(tuple(blocks))), None
        tables = [own.block if isinstance(own, Counts) else own for own in blocks]
        layout = Layout(tuple(table for table in tables if isinstance(table, Outcomes)))
        names = [own.name for own in (*layout.blocks, *measures)]
        if not layout.blocks or len(set(names)) < len(names):
            raise ModelError(
                f"The blocks are {listing(names)}. Each needs a name of its own, and one must be "
                "outcomes or counts, to say who won. Name a result by result=Outcomes(name, ...)."
            )
        if any(block.is_counted for block in layout.blocks) and measures:
            raise ModelError("Counts and numbers are a single match's, so no block can use count=.")
        statements, context = parse_statements(self.formula), self.context or {}
        system = System.of_blocks(statements, layout, measures, context, self._traits)
        return OutcomeTable(layout, measures), system

    def _ranked(self, lone: str | None) -> tuple[Response, System | None]:
        block, given = self.outcomes, (self.weights, self.influence)
        if self.family or self.link or self.estimator != "likelihood":
            raise ModelError(
                "A ranking is fitted by its own likelihood. Drop family and estimator."
            )
        response = RankingResponse(block, tuple(own for own in given if own is not None))
        lines = () if lone else parse_statements(self.formula)
        own = [line for line in lines if (line.scale, line.name) == ("weight", block.name)]
        if len(own) != 1 if lines else parse_response(sides(lone)[0]).text != block.name:
            raise FormulaError(
                f"Write {block.name} ~ terms, or equations with one line weight({block.name}) = ..."
            )
        if not lines:
            return response, None
        others = (line for line in lines if line is not own[0])
        equations = Equations(others, self.context or {}, self._traits)
        root = log_of(equations.of(own[0], Scope(observed=frozenset([block.name]))))
        equations.refuse_unused()
        return response, System(equations, response.layout, root, root)

    def _numeric(self, lone: str | None, block: Any = None) -> tuple[Response, System | None]:
        context = self.context or {}
        if block and (block.given or self.family is not None):
            raise ModelError(f"{block.name} has its own family, and no other block to be given.")
        mean = (
            None
            if lone
            else Mean(parse_statements(self.formula), context, self._traits, block and block.name)
        )
        number = mean.response if mean else parse_response(sides(lone)[0])
        if block is None and self.family is None:
            raise ModelError(
                f"Say what {number.text} can be: outcomes={{'H': (1, 0), 'A': (0, 1)}} gives each "
                "label's points, and family='gaussian' reads it as a number such as a margin."
            )
        if block and number.text != block.name and (block.value or not mean):
            raise FormulaError(f"The left side must be {block.name}, the name of the block.")
        number = Atom.of(block.value.replace("^", "**")) if block and block.value else number
        family = find_family(self.family or block.family, self.link)
        if mean is None:
            return NumericResponse(number, family, context), None
        refuse_link(self.link)
        names = [
            node.value for node in nodes_of(parse_arithmetic(number.code)) if node.op == "name"
        ]
        family, root = mean.predictor(family, False, names)
        response = NumericResponse(number, family, context)
        return response, System(mean.equations, response.layout, root, root)

    @property
    def _traits(self) -> ItemColumns:
        seats = seat_columns(self._given_sides or ())
        traits = () if self.items is None else set(as_frame(self.items).columns)
        return ItemColumns(traits, [name for name, (_, seat) in seats.items() if seat is not None])

    def _written_blocks(self) -> list[str]:
        if not isinstance(self.outcomes, Mapping):
            return []
        lines = parse_statements(self.formula)
        names = [str(line.name) for line in lines if line.scale in CHANCES]
        if not names:
            raise FormulaError(
                "No line says how likely the outcomes are. Write P(result = label) = ... for each, "
                "or keep just the formula, result ~ terms."
            )
        return names

    def _blocks(self, names: list[str]) -> list[Any]:
        if isinstance(self.outcomes, Mapping):
            return [Outcomes(names[0], self.outcomes)]
        if self.outcomes is None:
            return []
        blocks = self.outcomes if isinstance(self.outcomes, list | tuple) else [self.outcomes]
        if not blocks or not all(isinstance(own, Outcomes | Counts | Number) for own in blocks):
            raise ModelError(
                "outcomes must map labels to points, or be a list of blocks: Outcomes, Counts or "
                "Number."
            )
        return list(blocks)

    @property
    def has_random_terms(self) -> bool:
        text = re.sub(QUOTED, "", statements_shown(self.formula))
        return bool(re.search(rf"(?<![\w.])({'|'.join(RANDOM_TERMS)})\s*\(", text))

    @property
    def rates_by_mass(self) -> bool:
        """Whether ratings are the logs of masses that sum to 1."""
        return self.estimator == "markov"

    @cached_property
    def priors(self) -> tuple[Prior, ...]:
        priors = as_priors(self.prior)
        if self.system and self.system.equations.columns_of("strength"):
            return tuple(replace(prior, name=prior.name or "strength") for prior in priors)
        return priors

    @property
    def expression(self) -> Expression:
        return parse_terms(sides(lone_formula(self.formula))[1], False)

    @property
    def _given_sides(self) -> Any:
        given: Any = self.sides
        if given is None or isinstance(given, Implied):
            return None
        own = [
            list(getattr(side, "columns", [side])) if isinstance(side, str) else side
            for side in (given if isinstance(given, list | tuple) else ())
        ]
        columns = [name for side in own if isinstance(side, list | tuple) for name in side]
        is_pair = len(own) == 2 and all(isinstance(side, list | tuple) and side for side in own)
        if not (
            is_pair
            and all(isinstance(name, str) for name in columns)
            and len({*columns}) == len(columns)
        ):
            raise ModelError(
                "sides names the two columns of items: sides=('a', 'b'). A side of several is a "
                "list of columns."
            )
        return tuple(map(Seats.of, own))

    def _find_sides(self) -> tuple[str, ...]:
        given, is_ranking = self._given_sides, isinstance(self.outcomes, Ranking)
        if self.system and is_ranking:
            if len(columns := self.system.equations.columns_of("strength")) != 1:
                raise ModelError("Index strength by the entrants' column, as in strength[driver].")
            return Implied((columns[0], Seats.of(())))
        if self.system:
            found = self.system.sides(given)
        else:
            atoms = leaves(self.expression, nonlinear_terms(self.context or {}))
            found = find_sides(atoms, is_ranking)
            if given and given != found:
                raise ModelError(f"The formula's sides are {listing(found)}. Leave out sides=.")
        if is_ranking and isinstance(found[0], Seats):
            raise FormulaError("A ranking has one column of entrants, as in strength(driver).")
        return given or Implied(found)


def _numbers_by_name(given: Any) -> dict[str, float]:
    try:
        return {str(name): float(value) for name, value in dict(given).items()}
    except (TypeError, ValueError):
        raise ModelError("random= maps names to numbers, as a fit's random_params does.") from None
