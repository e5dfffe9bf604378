"""Compiling `Random`, `RandomWalk` and `Reverting`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from math import prod
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.engine.effects import Correlated, Independent, RandomEffects, Related, Reverting, Walk
from loglin.errors import FormulaError, LimitError, ModelError
from loglin.formula.coding import code_term
from loglin.formula.factors import Categorical, Coded, Covariate, Factor, product_names
from loglin.formula.known_matrices import KnownMatrix
from loglin.formula.random_terms import (
    DAYS_A_YEAR,
    RandomFactor,
    RandomLevels,
    RandomTerm,
    Times,
    unit_slots,
)
from loglin.formula.syntax import Atom, Call, literal, parse_terms
from loglin.formula.tree import Linear

if TYPE_CHECKING:
    from loglin.formula.compiler import Compiler, Place

OPTIONS = {
    "Random": ("sd", "at_most", "by", "cov", "precision"),
    "RandomWalk": ("sd", "start"),
    "Reverting": ("sd", "half_life"),
}
MOST_CORRELATED, NO_VARIATION = 8, 1e-5


def random_terms(compiler: "Compiler", call: Call, place: "Place") -> list[Linear]:
    options, is_timed = call.checked_options(*OPTIONS[call.name]), call.name != "Random"
    expression = parse_terms(call.arguments[0] if call.arguments else "0", False)
    terms, found = expression.terms, []
    is_nested = any(map(compiler.is_whole_term, expression.atoms()))
    if len(call.arguments) != 1 + is_timed or not terms or is_nested:
        example = "strength(home, away), year" if is_timed else "judge"
        raise FormulaError(f"{call} takes linear terms, as in {call.name}({example}).")
    if len(options.keys() & {"by", "cov", "precision"}) > 1:
        raise FormulaError(f"{call} takes only one of by, cov and precision.")
    for atoms in terms:
        text = (":".join(a.text for a in atoms) or "1") if terms[1:] else call.arguments[0]
        structure = tuple(own for own in call.options if own[0] in ("by", "cov", "precision"))
        own = Call(call.name, (text, *call.arguments[1:]), structure)
        # Terms that differ only in their numbers, as short and long form do, are two.
        twins = compiler.twins.setdefault((place.owner, place.prefix, str(own)), [])
        twins += [options] * (options not in twins)
        own = Call(own.name, own.arguments, call.options) if (copy := twins.index(options)) else own
        found.append(
            _Builder(compiler, own, options, atoms, place).term(f"{copy + 1}." * bool(copy))
        )
    return found


class _Builder:
    def __init__(
        self,
        compiler: "Compiler",
        call: Call,
        options: dict[str, str],
        atoms: Sequence[Atom],
        place: "Place",
    ) -> None:
        self._compiler, self._call, self._options, self._place = compiler, call, options, place
        self._label = f"{place.owner}.{call}" if place.owner else str(call)
        name = options.get("cov", options.get("precision"))
        self._known = name and KnownMatrix.of(
            name, compiler.context.get(name), "cov" not in options
        )
        # An indexed name is compiled for each of its columns, and they share the effects.
        self._uses = [self._factors(atoms) for _ in compiler.each_column()]
        index, inputs = compiler.index, compiler.inputs()
        self._seat = index.columns.index(index.column) if index else 0
        self._slots = [[slot for slot, _ in unit_slots(own, inputs)] for own in self._uses]
        self._units = prod(len(factor.names(False)) for factor, _ in self._uses[0])
        self._spare = sum(map(len, self._slots))
        compiler.require_room(self._label, self._units)

    def _factors(self, atoms: Sequence[Atom]) -> tuple[Coded, ...]:
        is_alone = len(atoms) == 1 and self._call.name == "Random"
        return tuple((self._factor(atom, is_alone), False) for atom in atoms)

    def _factor(self, atom: Atom, is_alone: bool) -> Factor:
        """A column that stands alone is a grouping even if it holds numbers, as ids often do."""
        compiler = self._compiler
        if index := compiler.index_of(atom):
            factor = compiler.levels(index, True)
        else:
            with compiler.on_trial():
                factor = compiler.factor(atom)
            is_id = is_alone and isinstance(factor, Covariate) and atom.is_column
            if not (isinstance(factor, Categorical) or is_id):
                return compiler.factor(atom)
            factor = RandomLevels(compiler.variable(atom, RandomFactor))
        if self._known and isinstance(factor, RandomLevels):
            # Levels that only the matrix has get effects too, from those that they are related to.
            levels = pd.Index(factor.variable.levels)
            more = self._known.labels[self._known.order_for(levels)[len(levels) :]]
            with suppress(TypeError, ValueError):
                more = more.map(str) if levels.inferred_type == "string" else pd.to_numeric(more)
            factor.variable.levels = levels.append(more) if len(more) else levels
        return factor

    def _number(self, option: str) -> float:
        if option not in self._options:
            return np.nan
        value = self._compiler.context.get(self._options[option], literal(self._options[option]))
        if option == "half_life" and isinstance(value, timedelta | np.timedelta64):
            value = pd.Timedelta(value) / pd.Timedelta(days=1)
        if not isinstance(value, Real) or not 0 < float(value) < np.inf:
            what = "a half-life" if option == "half_life" else "a standard deviation"
            raise FormulaError(f"In {self._call}, {what} must be a positive number.")
        return float(value)

    def term(self, mark: str) -> Linear:
        compiler, factors = self._compiler, self._uses[self._seat]
        is_shared = any(factor.is_shared for factor, _ in factors)
        prefix = "" if is_shared else self._place.prefix
        names = [mark + prefix + name for name in product_names(factors)]
        build = self._correlated if "by" in self._options else self._plain
        random, names = (build if self._call.name == "Random" else self._timed)(names)
        effects = random.effects
        unseen = [f"{self._label} spare[{k}]" for k in range(len(effects.members) - len(names))]
        start = compiler.allocated(names + unseen, is_shared).start
        given = [
            compiler.random.get(*own) for own in zip(effects.names, effects.given, strict=True)
        ]
        # An SD that was estimated at 0 comes back as a tiny one.
        given[: effects.sd_count] = [own or NO_VARIATION for own in given[: effects.sd_count]]
        effects = replace(effects, members=start + effects.members, given=np.array(given, float))
        check_values(effects)
        skipped = random.spare.start + sum(map(len, self._slots[: self._seat]))
        spare = range(skipped, skipped + len(self._slots[self._seat]))
        random, span = (
            replace(random, effects=effects, spare=spare),
            range(start, start + len(names)),
        )
        return Linear(str(self._call), factors, span, prefix, random, compiler.owner)

    def _shared(self, members: int, given: Sequence[float]) -> dict[str, Any]:
        self._compiler.require_room(self._label, members)
        at_most = np.nan_to_num(self._number("at_most"), nan=np.inf)
        own = {"members": np.arange(members), "given": np.array(given), "at_most": at_most}
        return own | {"label": self._label}

    def _plain(self, names: list[str]) -> tuple[RandomTerm, list[str]]:
        units, sd = self._units, [self._number("sd")]
        if not (known := self._known):
            effects = Independent(**self._shared(units + self._spare, sd))
            return RandomTerm(effects, range(units, 0)), names
        levels = self._compiler.levels_of(self._uses[0][0][0]) if len(self._uses[0]) == 1 else None
        if levels is None:
            raise FormulaError(f"{self._call} needs one factor, or strength, to match its labels.")
        order = known.order_for(levels)
        root, pivots = known.root(order, self._spare)
        effects = Related(**self._shared(len(pivots), sd), known=root, known_pivots=pivots)
        others = tuple(known.labels[order[units:]])
        return RandomTerm(effects, range(len(order), 0), others=others), [
            f"{known.name}.{name}" for name in names
        ]

    def _correlated(self, names: list[str]) -> tuple[RandomTerm, list[str]]:
        spanned: set[frozenset[Factor]] = set()
        terms = parse_terms(self._options["by"], False).terms
        coded = (code_term([*map(self._compiler.factor, atoms)], spanned) for atoms in terms)
        by = tuple(tuple(factors) for own in coded for factors in own)
        columns = [name for factors in by for name in product_names(factors)]
        if len(columns) < 2:
            raise FormulaError(
                f"In {self._call}, by needs two columns or more: by=C(x) for the levels of x, or "
                "by=1 + x for an intercept and a slope."
            )
        if len(columns) > MOST_CORRELATED:
            raise LimitError(
                f"{self._call} has {len(columns)} correlated effects; the limit is "
                f"{MOST_CORRELATED}. Write Random(a + a:b), for one correlation among them all."
            )
        is_factor = len(by) == 1 and len(by[0]) == 1 and isinstance(by[0][0][0], Categorical)
        levels = tuple(own.partition("[")[2][:-1] if is_factor else own for own in columns)
        count = len(levels)
        given = [self._number("sd")] * count + [np.nan] * (count * (count - 1) // 2)
        own = self._shared((self._units + self._spare) * count, given)
        random = RandomTerm(Correlated(**own, levels=levels), range(self._units, 0), by)
        return random, [f"{name}:{column}" for name in names for column in columns]

    def _timed(self, names: list[str]) -> tuple[RandomTerm, list[str]]:
        compiler, walks = self._compiler, self._call.name == "RandomWalk"
        time = compiler.variable(Atom.of(self._call.arguments[1]), Times)
        assert isinstance(time, Times)
        is_grid = walks and not (time.are_dates or compiler.is_filter)
        owners, times = self._knots(compiler.values[time.key], is_grid)
        # A unit with no data has one knot, and so has each spare one.
        count, blank = self._units + self._spare, time.earliest if is_grid else -np.inf
        idle = np.setdiff1d(np.arange(count), owners)
        order = np.argsort(owners := np.r_[owners, idle], kind="stable")
        owners, times = owners[order], np.r_[times, np.full(len(idle), blank)][order]
        options = ("start", "sd") if walks else ("sd", "half_life")
        own = self._shared(len(owners) + count, [*map(self._number, options)])
        year = DAYS_A_YEAR if time.are_dates else 1.0
        own["whole"] = time.latest - time.earliest or year
        effects = (Walk if walks else Reverting)(**own, owners=owners, times=times, year=year)
        moments, which = np.unique(times[: -self._spare], return_inverse=True)
        dated = [f":{time.name}[{t}]" for t in time.shown(moments[moments > -np.inf]).astype(str)]
        ends = [f":{time.name}"] * (len(moments) - len(dated)) + dated
        names = names if walks else [f"Reverting.{name}" for name in names]
        knots = zip(owners.tolist(), which.tolist(), strict=False)
        return RandomTerm(effects, range(self._units, 0), time=time), [
            names[unit] + ends[moment] for unit, moment in knots
        ]

    def _knots(self, times: Array, is_grid: bool) -> tuple[Array, Array]:
        """In order. A filter keeps only each unit's latest value."""
        if self._compiler.is_filter:
            return np.zeros(0, dtype=int), times[:0]
        moments, when = np.unique(times, return_inverse=True)
        if is_grid:
            self._compiler.require_room(self._label, self._units * len(moments))
            keys = np.arange(self._units * len(moments))
        else:
            units = (slot.index for own in self._slots for slot in own)
            keys = np.unique([unit * np.int64(len(moments)) + when for unit in units])
        return keys // len(moments), moments[keys % len(moments)]


def check_values(effects: RandomEffects) -> None:
    positive = effects.given[: effects.sd_count if isinstance(effects, Correlated) else None]
    if (positive <= 0).any() or np.isinf(positive).any():
        raise ModelError(f"The SDs and any half-life of {effects.label} must be positive.")
    is_given = ~np.isnan(effects.given[len(positive) :])
    if not (isinstance(effects, Correlated) and is_given.any()):
        return
    if not (is_given.all() and np.linalg.eigvalsh(effects.correlations)[0] > 0):
        raise ModelError(
            f"random= must give all the correlations of {effects.label} or none, and they must "
            "make a positive definite matrix."
        )
