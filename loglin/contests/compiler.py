"""Compiling the right-hand side of a paired model, against its matches and its outcome table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from loglin.contests.items import Items
from loglin.contests.lineups import Lineups, Seats, seat_columns
from loglin.contests.terms import (
    Advantage,
    Attribute,
    Barred,
    CellCovariate,
    OutcomeLevels,
    Present,
    Strength,
    Trait,
)
from loglin.data.table import Table, as_frame, listing, suggest
from loglin.engine.arrays import Array
from loglin.errors import DataError, FormulaError, ModelError
from loglin.formula.compiler import Compiler, Index
from loglin.formula.conditions import Condition
from loglin.formula.factors import Categorical, Covariate, Factor, Inputs
from loglin.formula.nonlinear import Product
from loglin.formula.syntax import Atom, Call, Expression, literal
from loglin.formula.text import split
from loglin.formula.transforms import limit_values
from loglin.formula.tree import Fixed, Linear, Node, Nonlinear, Sum
from loglin.formula.variables import Number, Variable
from loglin.formula.written import Written, equations_of

if TYPE_CHECKING:
    from loglin.contests.declaration import Declaration

TWO_SIDED = {"strength": 2, "difference": 2, "trait": 3}
# The key of the two-sided values that load `difference`.
DIFFERENCE = "score -"
# That of the values that load an indexed parameter, whichever side has it.
EITHER = "score 1"
OWN_STRENGTH = "own_strength"
IN_EQUATIONS = {
    "strength": "Write strength[home] - strength[away] in an equation.",
    "advantage": "Declare advantage ~ 1, and add it in an equation.",
    "trait": "Declare strength[item] ~ budget, with the column of items=.",
    "propensity": "Give those outcomes an attribute, and multiply it by a parameter.",
}
WITHOUT_POINTS = {
    Advantage: "Write Param(advantage), or Mult(Const(at_home), Param(advantage)).",
    Trait: "Give every outcome lead=(1, -1), and write trait(..., score='lead').",
    Strength: "Write difference in its place, with the same name=.",
}


def find_sides(atoms: Iterable[Atom], is_ranking: bool = False) -> tuple[str, str]:
    """The two columns that name the items, on which all two-sided terms must agree."""
    found: dict[tuple[str, str], Call] = {}
    example = "driver" if is_ranking else "home, away"
    for call in (atom.call for atom in atoms):
        if call and call.name in TWO_SIDED:
            if len(call.arguments) != TWO_SIDED[call.name] - is_ranking:
                rest = ', "budget"' if call.name == "trait" else ""
                what = "the entrants' column" if is_ranking else "both sides"
                raise FormulaError(f"{call} must name {what}: {call.name}({example}{rest}).")
            first, second = map(
                _side, (call.arguments[0], "[]" if is_ranking else call.arguments[1])
            )
            if not first or not (second or is_ranking):
                raise FormulaError(f"{call} has a side with no column. Name its members'.")
            found.setdefault((first, second), call)
    if not found:
        raise FormulaError(f"A paired formula must say who met. Add strength({example}).")
    if len(found) > 1:
        one, other, *_ = found.values()
        raise FormulaError(f"{one} and {other} must name the same two columns, in the same order.")
    return next(iter(found))


def _side(text: str) -> str:
    if not text.startswith("["):
        return str(literal(text))
    return Seats.of(str(literal(own.strip())) for own in split(text[1:-1], ",") if own.strip())


def _averages(call: Call) -> bool:
    if (share := literal(dict(call.options).get("share", "sum"))) not in ("sum", "mean"):
        raise FormulaError(f"In {call}, share must be 'sum' or 'mean'.")
    return share == "mean"


def refuse_points_in_leads(tree: Sum, inputs: Inputs) -> None:
    """A lead is one number for a match. With points in it, each outcome would have its own."""

    def varies(factor: Factor) -> bool:
        slots = factor.slots(inputs.take(slice(1)), False)
        return any(np.ptp(slot.loading) > 0 for slot in slots)

    def is_lead(term: Node) -> bool:
        factors = _factors(term)
        has_difference = any(isinstance(f, Strength) and f.score == DIFFERENCE for f in factors)
        return has_difference and not any(map(varies, factors))

    for own in (t for t in tree.walk() if isinstance(t, Nonlinear)):
        # Mult multiplies a lead by points on purpose, and equations refuse points themselves.
        is_known = isinstance(own.function, Product | Written)
        together = [term for argument in own.arguments for term in argument.terms]
        for terms in [argument.terms for argument in own.arguments] if is_known else [together]:
            if lead := next(filter(is_lead, terms), None):
                for term in terms:
                    for factor in _factors(term):
                        if (cure := WITHOUT_POINTS.get(type(factor))) and varies(factor):
                            raise FormulaError(
                                f"{term.label} carries the outcome's points, so it can't go with "
                                f"{lead.label}, which is the same in every outcome. {cure}"
                            )


def refuse_blanks_in_products(tree: Sum) -> None:
    """A strength of its own makes up for an item's blank trait only where that simply adds."""
    written = equations_of(tree)
    plain = [t for each in (tree, *(written.arguments if written else ())) for t in each.linear]
    for term in tree.every_linear:
        for factor in (f for f, _ in term.factors if isinstance(f, Trait) and f.own is not None):
            if term.factors[1:] or term.random or term not in plain:
                raise DataError(
                    f"{term.label} needs {factor.key}, which is missing for {factor.lacking!r}. "
                    "Fill it in, or drop that item's matches."
                )


def _factors(term: Node) -> list[Factor]:
    """Those at any depth."""
    nodes = list(Sum((term,)).walk())
    fixed = [node.factor for node in nodes if isinstance(node, Fixed)]
    return fixed + [f for node in nodes if isinstance(node, Linear) for f, _ in node.factors]


@dataclass(frozen=True, eq=False)
class ItemCovariate:
    """A trait's columns, for the fitted items or for new ones."""

    variable: Variable

    def filled(self, rows: Table) -> Array:
        """With 0 for an item whose trait is blank."""
        is_known = self.variable.complete(rows)
        if is_known.all() or not is_known.any():
            return self.read(rows)
        known = self.read(rows.take(is_known))
        values = np.zeros((len(rows), known.shape[1]))
        values[is_known] = known
        return values

    def read(self, rows: Table) -> Array:
        values = self.variable.read(rows)
        if self.variable.levels is None:
            return values[:, int(self.variable.spans_intercept) :]
        limit_values(f"The trait {self.variable.name}", len(rows), len(self.variable.levels))
        return Categorical(self.variable).coding(True)[1][values].toarray()

    @property
    def labels(self) -> list[str]:
        kind = Covariate if self.variable.levels is None else Categorical
        factor = kind(self.variable)
        return factor.names(self.variable.levels is not None or factor.spans_intercept)


class CellVariable(Variable):
    """An expression that mixes outcome attributes with the match's columns."""

    def __init__(self, atom: Atom, table: Table, context: Mapping[str, Any], own: pd.DataFrame):
        self._outcomes = own
        first = self._with_outcome(table, 0)
        super().__init__(atom, first, context)
        self.columns = [name for name in self.columns if name not in own]
        self._each = [Variable(atom, first, context) for _ in own.index]

    def _with_outcome(self, table: Table, position: int) -> Table:
        own = {name: column.iloc[position] for name, column in self._outcomes.items()}
        return replace(table, frame=table.frame.assign(**own))

    def check(self, table: Table) -> None:
        self.read(table)

    def read(self, table: Table) -> Array:
        return np.hstack([self._column(table, at) for at in range(len(self._each))])

    def _column(self, table: Table, position: int) -> Array:
        variable, rows = self._each[position], self._with_outcome(table, position)
        if not variable.labels:
            variable.check(rows)
            for name in variable.learned_from.intersection(self._outcomes):
                raise FormulaError(
                    f"{self.name} summarises {name}, which belongs to an outcome and not to a "
                    f"match. Transform the match's columns alone, as in {name}:center(x)."
                )
        values = variable.numbers(rows)
        if values.shape[1] > 1:
            raise FormulaError(f"{self.name} has several columns. Write attribute:f(covariate).")
        return values


class PairedCompiler(Compiler):
    """An outcome's attribute, or a block's name, hides a column of the same name."""

    def __init__(self, table: Table, model: "Declaration", items: Items, lineups: Lineups) -> None:
        super().__init__(table, model.context)
        self.layout = layout = model.layout
        self.items, self.item_table, self._lineups = items, model.items, lineups
        self.sides, self.seats = model.sides, seat_columns(model.sides)
        self.signs: dict[str, float] = {}
        self._blocks = layout.blocks
        self._stands_in: dict[tuple[str, str, Any], str] = {}
        self.traits: dict[str, ItemCovariate] = {}
        self.by_item: dict[str, Array] = {}
        self.by_outcome = {"advantage": layout.points @ np.array([[0.5], [-0.5]])}
        self._own = {*layout.slices, *(k for k, v in layout.attributes.items() if v.ndim == 1)}

    def __contains__(self, name: object) -> bool:
        return name in self._own or name in self.table

    def inputs(self) -> Inputs:
        own = self.values, self.layout.size, self.by_outcome, self.by_item
        return self._lineups.seated(Inputs(len(self.table), *own))

    def levels_of(self, factor: Factor) -> Sequence[Any] | None:
        is_items = isinstance(factor, Strength)
        return self.items.names.tolist() if is_items else super().levels_of(factor)

    def other_names(self) -> list[str]:
        return [*self.layout.attributes, *super().other_names()]

    def of_blocks(self, expression: Expression, names: tuple[str, ...]) -> Sum:
        """A formula for some of the blocks of outcomes, or with none for a number."""
        self._blocks = tuple(map(self.layout.block, names))
        return self.formula(expression, absorbed=bool(names))

    def barred(self, names: Iterable[str]) -> list[Node]:
        """The terms that apply these blocks' `only_if`."""
        rows = (at for name in names for at in range(self.layout.size)[self.layout.slices[name]])
        texts = {at: text for at in rows if (text := self.layout.outcomes[at].only_if)}
        terms: list[Node] = []
        for text in dict.fromkeys(texts.values()):
            outcomes = np.array([[texts.get(at) == text] for at in range(self.layout.size)], float)
            terms.append(
                Fixed("only_if", Barred(self.variable(Atom(text), Condition).key, outcomes))
            )
        return terms

    def levels(self, index: Index, is_random: bool) -> Factor:
        if index.column not in self.seats:
            return super().levels(index, is_random)
        self.by_outcome[EITHER] = np.ones((1, 2))
        labels = [f"{index.shown}[{item}]" for item in self.items.names.tolist()]
        return Strength(index.name, labels, EITHER, **self._seated(index))

    def _seated(self, index: Index) -> dict[str, Any]:
        side, seat = self.seats[index.column]
        sides = (side,) if self.sides[1] else (0, 1)
        return {"sides": sides, "seat": seat, "sign": self.signs.get(index.name, 1.0)}

    def presence(self, column: str) -> Factor:
        return Present(*self.seats[column])

    def item_value(self, name: str, column: str) -> Factor:
        index = Index(name, name, column, column, (column,))
        return self._of_items(Atom(name, is_column=True), index, Number)

    def _of_items(self, atom: Atom, index: Index, kind: type[Variable]) -> Factor:
        self.by_outcome[EITHER] = np.ones((1, 2))
        rows = self.items.rows_of(self.item_table)
        covariate = ItemCovariate(kind(atom, rows, self.context))
        key = covariate.variable.key
        self.traits[key] = covariate
        self.by_item[key] = covariate.read(rows) if kind is Number else covariate.filled(rows)
        labels = [f"{index.shown}.{label}" for label in covariate.labels]
        return self._with_own(
            Trait(key, labels, EITHER, name=index.name, **self._seated(index)), rows
        )

    def _with_own(self, trait: Trait, rows: Table) -> Trait:
        """The first trait that an item lacks gives it a strength of its own."""
        blank = np.flatnonzero(~self.traits[trait.key].variable.complete(rows))
        if not len(blank):
            return trait
        claims = ((trait.name, trait.score, item) for item in blank)
        items = blank[[self._stands_in.setdefault(own, trait.key) == trait.key for own in claims]]
        own = np.full(len(rows) + 1, -1)
        own[items] = len(trait.labels) + np.arange(len(items))
        prefix = OWN_STRENGTH if trait.name == "strength" else f"{OWN_STRENGTH}.{trait.name}"
        labels = trait.labels + [f"{prefix}[{item}]" for item in self.items.names[items]]
        return replace(trait, labels=labels, own=own, lacking=self.items.names[blank[0]])

    def _in_declaration(self, atom: Atom) -> Factor | None:
        """In a line `name ~ terms`, which has one value for a whole match."""
        call, index = atom.call, self.index
        if call and call.name in IN_EQUATIONS:
            raise FormulaError(f"{call} carries the outcome's points. {IN_EQUATIONS[call.name]}")
        if call and call.name in ("difference", "Param"):
            return None
        if index and index.column in self.seats and self.item_table is not None:
            known = as_frame(self.item_table).columns
            if any(name in known for name in atom.columns(known)):
                return self._of_items(atom, index, Variable)
        for name in self._own.intersection(atom.columns(self)):
            raise FormulaError(f"{name} belongs to the outcome. Use it in an equation, with =.")
        return None

    def new_factor(self, atom: Atom) -> Factor:
        call = atom.call
        if self.owner and (factor := self._in_declaration(atom)):
            return factor
        if call and call.name in (*TWO_SIDED, "advantage", "propensity"):
            return getattr(self, f"_{call.name}")(call)
        if atom.is_column and atom.text not in self and atom.text not in self.context:
            raise DataError(self._describe_unknown(atom.text))
        used = atom.columns(self)
        if (call and call.name == "Param") or not self._own.intersection(used):
            return super().new_factor(atom)
        if self._own.issuperset(used):
            return self._of_outcome(atom, used)
        own = self._outcome_frame(self._own.intersection(used))
        variable = CellVariable(atom, self.table, self.context, own)
        self.learned(variable)
        self.by_outcome["cell"] = np.eye(self.layout.size)
        return CellCovariate(variable.name)

    def _describe_unknown(self, name: str) -> str:
        if name in self.layout.attributes:
            return f"The attribute {name} is a pair. Write strength(a, b, score={name!r})."
        if name in ("advantage", "propensity"):
            return f"The term {name} needs its brackets. Write {name}()."
        return (
            f"{name!r} is neither an attribute of an outcome, as in Outcome(..., {name}=1), nor a "
            f"column.{suggest(name, self._own)} {self.table.describe_absent(name)}"
        )

    def _outcome_frame(self, names: Iterable[str]) -> pd.DataFrame:
        columns = {}
        for name in names:
            if name in self.layout.slices:
                labels = [label if block == name else None for block, label in self.layout.labels]
                columns[name] = pd.Categorical(labels, list(self.layout.block(name).outcomes))
            else:
                columns[name] = self.layout.attributes[name]
        return pd.DataFrame(columns)

    def _of_outcome(self, atom: Atom, used: list[str]) -> Factor:
        if atom.is_column and atom.text in self.layout.attributes:
            self.by_outcome[atom.code] = self.layout.attributes[atom.text][:, None]
            return Attribute(atom.code, [atom.text])
        frame = self._outcome_frame(used)
        applies = frame.notna().all(axis=1).to_numpy()
        cells = Table(frame[applies])
        variable = Variable(atom, cells, self.context)
        values = variable.read(cells)
        if variable.levels is not None:
            values = np.eye(len(variable.levels))[values]
        self.by_outcome[atom.code] = np.zeros((len(frame), values.shape[1]))
        self.by_outcome[atom.code][applies] = values
        if variable.levels is None:
            return Attribute(atom.code, variable.labels)
        return OutcomeLevels(atom.code, Categorical(variable))

    def _score(self, call: Call) -> str:
        name = str(literal(dict(call.options).get("score", "points")))
        pairs = {"points": self.layout.points} | self.layout.attributes
        if name not in pairs or pairs[name].ndim != 2:
            known = listing(key for key, values in pairs.items() if values.ndim == 2)
            raise FormulaError(f"In {call}, score must name a pair that outcomes have: {known}.")
        self.by_outcome[f"score {name}"] = pairs[name]
        return f"score {name}"

    def _named_strength(self, call: Call, score: str, sides: tuple[int, ...] = (0, 1)) -> Strength:
        name = str(literal(dict(call.options).get("name", "strength")))
        labels = [f"{name}[{item}]" for item in self.items.names.tolist()]
        return Strength(name, labels, score, sides, averages=_averages(call))

    def _strength(self, call: Call) -> Factor:
        options = call.checked_options("score", "name", "side", "share")
        if "side" not in options:
            return self._named_strength(call, self._score(call))
        if (side := _side(options["side"])) not in self.sides:
            raise FormulaError(
                f"In {call}, side must be one of its columns: {listing(self.sides)}."
            )
        return self._named_strength(call, self._score(call), (self.sides.index(side),))

    def _difference(self, call: Call) -> Factor:
        call.checked_options("name", "share")
        self.by_outcome[DIFFERENCE] = np.tile([1.0, -1.0], (self.layout.size, 1))
        return self._named_strength(call, DIFFERENCE)

    def _trait(self, call: Call) -> Factor:
        call.checked_options("score", "share")
        if self.item_table is None:
            raise ModelError(f"{call} needs the items' covariates. Pass that table as items=.")
        rows, text = self.items.rows_of(self.item_table), str(literal(call.arguments[-1]))
        atom = Atom(text, is_column=True) if text in rows else Atom.of(text)
        covariate = self.traits[text] = ItemCovariate(Variable(atom, rows, self.context))
        self.by_item[text] = covariate.filled(rows)
        labels = [f"trait[{label}]" for label in covariate.labels]
        return self._with_own(
            Trait(text, labels, self._score(call), averages=_averages(call)), rows
        )

    def _advantage(self, call: Call) -> Factor:
        if len(call.arguments) > 1 or call.options:
            raise FormulaError(f"{call} takes at most one covariate: advantage(at_home).")
        if not call.arguments:
            return Advantage(["advantage"], None)
        covariate = self.factor(Atom.of(call.arguments[0]))
        return Advantage([f"advantage[{name}]" for name in covariate.names(False)], covariate)

    def _propensity(self, call: Call) -> Factor:
        if call.arguments or call.options:
            raise FormulaError(f"{call} takes no arguments. For a covariate, write propensity():x.")
        indicators = self.layout.propensities(self._blocks)
        key = f"propensity of {[block.name for block in self._blocks]}"
        self.by_outcome[key] = np.reshape([*indicators.values()], (-1, self.layout.size)).T
        return Attribute(key, [f"propensity[{name}]" for name in indicators], True)
