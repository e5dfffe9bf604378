"""From a parsed formula and a table to a tree of terms with named parameters."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from loglin.data.table import Table, listing
from loglin.engine.arrays import Array
from loglin.errors import FormulaError, LimitError, ModelError
from loglin.formula.coding import code_term
from loglin.formula.factors import (
    Categorical,
    Coded,
    Covariate,
    Factor,
    Inputs,
    NamedParameter,
    SharedLevels,
    product_names,
)
from loglin.formula.inventory import (
    FIXED_TERMS,
    RANDOM_TERMS,
    SHARED_LEVEL_TERMS,
    delta_terms,
    nonlinear_terms,
)
from loglin.formula.nonlinear import DiagonalReference, Product
from loglin.formula.numbered import refuse_numbered_groups, refuse_numbered_margins
from loglin.formula.random_calls import random_terms
from loglin.formula.random_terms import RandomFactor, RandomLevels
from loglin.formula.syntax import Atom, Call, Expression, literal, parse_call, parse_terms
from loglin.formula.transforms import shared_levels
from loglin.formula.tree import Fixed, Linear, Node, Nonlinear, Sum
from loglin.formula.variables import Variable

MOST_PARAMETERS = 2_000_000
MOST_INSTANCES = 100


@dataclass(frozen=True, eq=False)
class Compiled:
    """A right-hand side that has learned from data, and can read more.

    Attributes:
        hidden: How many parameters at the end are an eliminated factor's, which no table shows.
        further: How many come after those with names: the channels of particular rows.
    """

    tree: Sum
    names: list[str]
    variables: dict[str, Variable]
    hidden: int = 0
    further: int = 0

    @property
    def size(self) -> int:
        return len(self.names) + self.further

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(c for v in self.variables.values() for c in v.columns))

    @property
    def required_columns(self) -> list[str]:
        required = (v for v in self.variables.values() if not v.is_optional)
        return list(dict.fromkeys(c for v in required for c in v.columns))

    @property
    def is_shown(self) -> Array:
        """Which parameters are the user's: not hidden, nor a random term's spare ones."""
        shown = np.arange(self.size) < self.size - self.hidden
        for term in self.tree.every_linear:
            if term.random:
                shown[term.random.effects.members[len(term.span) :]] = False
        return shown

    @property
    def is_random(self) -> Array:
        members = [each.members for each in self.tree.effects]
        return np.bincount(np.concatenate([np.arange(0), *members]), minlength=self.size) > 0

    def mapped(self, change: Callable[[Linear], Linear]) -> Self:
        return replace(self, tree=self.tree.mapped(change))

    def read(self, table: Table) -> Inputs:
        return Inputs(len(table), {name: v.read(table) for name, v in self.variables.items()})


class Place(NamedTuple):
    """The text around an argument, which names its parameters: `Mult(., b).a[1]`."""

    before: str = ""
    after: str = ""
    mark: str = "."
    owner: str = ""

    def within(self, call: Call, position: int) -> "Place":
        marked = (*call.arguments[:position], "\0", *call.arguments[position + 1 :])
        before, after = str(replace(call, arguments=marked)).split("\0", 1)
        return Place(self.before + before, after + self.after, owner=self.owner)

    @property
    def prefix(self) -> str:
        own = f"{self.before}{self.mark}{self.after}." if self.before else ""
        return f"{self.owner}.{own}" if self.owner else own


class Index(NamedTuple):
    """One use of an indexed name: `word` stands for the level in `column`, one of its `columns`."""

    name: str
    shown: str
    word: str
    column: str
    columns: tuple[str, ...]


class Compiler:
    """Builds one model's terms, evaluating each variable once."""

    # The values of random terms' parameters, by name; and whether they are for a filter.
    random: Mapping[str, float] = {}
    is_filter = False

    def __init__(self, table: Table, context: Mapping[str, Any] | None) -> None:
        self.table, self.context = table, dict(context or {})
        self.terms = nonlinear_terms(self.context)
        self.variables: dict[str, Variable] = {}
        self.values: dict[str, Array] = {}
        self.names: list[str] = []
        self.eliminated: Sequence[str] = ()
        # If set, the one factor that varies within the eliminated strata.
        self.varying: Atom | None = None
        # In equations, parameters of one name are one parameter.
        self.shares_by_name = False
        self.index: Index | None = None
        self.owner = ""
        self._factors: dict[Atom, Factor] = {}
        self._calls: list[Call] = []
        self._shared: dict[tuple[str, ...], range] = {}

    def compile(self, expression: Expression) -> tuple[Compiled, Inputs]:
        return self.finish(self.formula(expression, bool(self.eliminated)))

    @cached_property
    def twins(self) -> dict[tuple[str, ...], list[dict[str, str]]]:
        """The options of each random term that has been seen, by its place and its label."""
        return {}

    def formula(self, expression: Expression, absorbed: bool) -> Sum:
        """With `absorbed`, eliminated strata stand in for the intercept."""
        self._factors, self._calls = {}, []
        tree = self._sum(expression, Place(), absorbed)
        self._refuse_numbered_levels(expression)
        return tree

    def _refuse_numbered_levels(self, expression: Expression) -> None:
        refuse_numbered_groups(self._calls, self._is_number)
        refuse_numbered_margins(
            expression, self._calls, self._is_number, self._has_many_numbers, self.eliminated
        )

    def _is_number(self, atom: Atom) -> bool:
        return atom.is_column and type(self._factors.get(atom)) is Covariate

    def _has_many_numbers(self, atom: Atom) -> bool:
        """With two values, a slope is as good as a factor."""
        return self._is_number(atom) and len(np.unique(self.values.get(atom.text, []))) > 2

    def declared(self, name: str, shown: str, text: str, index: Index | None) -> Sum:
        """The terms of a line `name ~ text`."""
        self.index, self.owner, self._factors, self._calls = index, name, {}, []
        try:
            if text == "1":
                return Sum((self._linear(shown, [(NamedParameter(shown), False)], ""),))
            expression = parse_terms(text, False)
            tree = self._sum(expression, Place(owner=shown))
            self._refuse_numbered_levels(expression)
            if not len(tree.parameters()):
                raise FormulaError(f"{name} has no parameter. For a number, write {name} = ...")
            return tree
        finally:
            self.index, self.owner = None, ""

    def finish(self, tree: Sum) -> tuple[Compiled, Inputs]:
        if len(set(self.names)) < len(self.names):
            name = Counter(self.names).most_common(1)[0][0]
            for term in (t for t in tree.every_linear if t.random):
                if name in self.names[term.span.start : term.span.stop]:
                    raise FormulaError(
                        f"{term.label} has the parameters of another term. Drop that one."
                    )
            raise FormulaError(
                f"Two parameters would be called {name!r}. Rename a column or a level, or tell two "
                "nonlinear terms apart with inst=2."
            )
        known = [name for each in tree.effects for name in each.names]
        by_level = tuple(f"{each.label}[" for each in tree.effects)
        for name in self.random:
            if name not in (*known, "dispersion") and not name.startswith(by_level):
                raise ModelError(
                    f"random= names {name!r}. The model has {listing(known) or 'none'}."
                )
        return Compiled(tree, self.names, self.variables), Inputs(len(self.table), self.values)

    def inputs(self) -> Inputs:
        """What has been read so far."""
        return Inputs(len(self.table), self.values)

    def levels_of(self, factor: Factor) -> Sequence[Any] | None:
        return list(factor.variable.levels) if isinstance(factor, Categorical) else None  # type: ignore[arg-type]

    def each_column(self) -> Iterator[None]:
        """Within an indexed name, each of its columns in turn stands for the bracketed word."""
        index = self.index
        for column in index.columns if index else [""]:
            if index:
                self.index, self._factors = index._replace(column=column), {}
            yield
        self.index, self._factors = index, {} if index else self._factors

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Whatever is read meanwhile is forgotten."""
        saved = dict(self.variables), dict(self.values), dict(self._factors)
        yield
        self.variables, self.values, self._factors = saved

    def other_names(self) -> list[str]:
        """What an equation can name besides columns."""
        return [name for name, value in self.context.items() if np.isscalar(value)]

    def presence(self, column: str) -> Factor:
        raise NotImplementedError

    def item_value(self, name: str, column: str) -> Factor:
        raise NotImplementedError

    def variable(self, atom: Atom, kind: type[Variable] = Variable) -> Variable:
        return self.learned(kind(atom, self.table, self.context))

    def learned(self, variable: Variable) -> Variable:
        if variable.key not in self.variables:
            self.values[variable.key] = variable.read(self.table)
            self.variables[variable.key] = variable
        return self.variables[variable.key]

    def factor(self, atom: Atom) -> Factor:
        if atom not in self._factors:
            self._calls += filter(None, [atom.call])
            index = self.index_of(atom)
            self._factors[atom] = self.levels(index, False) if index else self.new_factor(atom)
        return self._factors[atom]

    def index_of(self, atom: Atom) -> Index | None:
        word = self.index and Atom(self.index.word, is_column=True)
        return self.index if word and atom in (word, Atom(f"C({word.text})")) else None

    def levels(self, index: Index, is_random: bool) -> Factor:
        """The bracketed word as a factor, with the levels of all the columns that it stands for."""
        for name in index.columns:
            blank = self.table[name].isna().to_numpy()
            self.table.forbid(blank, f"{name} is missing", "Fill it in or drop the row.")
        kind = RandomFactor if is_random else Variable
        variable = kind(Atom(index.column, is_column=True), self.table, self.context)
        variable.key = f"{variable.key} in {index.shown}"
        variable.levels = shared_levels(tuple(self.table[name] for name in index.columns))[1]
        return (RandomLevels if is_random else Categorical)(self.learned(variable), index.shown)

    def new_factor(self, atom: Atom) -> Factor:
        if (call := atom.call) and call.name == "Param":
            return NamedParameter(str(literal(_only_argument(call, "name"))))
        if call and call.name in ("strength", "difference", "advantage", "trait", "propensity"):
            raise FormulaError(f"{call} is a term of paired comparisons. Fit it with ll.paired.")
        variable = self.variable(atom)
        return Covariate(variable) if variable.levels is None else Categorical(variable)

    def is_whole_term(self, atom: Atom) -> bool:
        whole = (*self.terms, *FIXED_TERMS, *SHARED_LEVEL_TERMS, *RANDOM_TERMS, "instances")
        return atom.call is not None and atom.call.name in whole

    def _sum(self, expression: Expression, place: Place, absorbed: bool = False) -> Sum:
        spanned: set[frozenset[Factor]] = {frozenset()} if absorbed else set()
        linear: list[Node] = []
        others: list[Node] = []
        for atoms in expression.terms:
            label = ":".join(atom.text for atom in atoms) or "Intercept"
            whole = next(filter(self.is_whole_term, atoms), None)
            if whole is None:
                factors = [self.factor(atom) for atom in atoms]
                if absorbed and self.varying in atoms:
                    code_term([self.factor(a) for a in atoms if a != self.varying], spanned)
                linear += [
                    self._linear(label, c, place.prefix) for c in code_term(factors, spanned)
                ]
            elif len(atoms) > 1:
                rest = ":".join(atom.text for atom in atoms if atom != whole)
                raise FormulaError(
                    f"{whole.text} can't interact with another term, as in {label}. Write "
                    f"Mult({rest}, {whole.text}), with Const(...) around what has no coefficient."
                )
            elif whole in expression.repeated:
                raise FormulaError(
                    f"{label} is added twice, which a formula would read as once. "
                    f"Write instances({label}, 2)."
                )
            else:
                assert whole.call
                others += self._whole_term(whole.call, place)
        return Sum((*(term for term in linear if len(term.parameters())), *others))

    def _linear(self, label: str, factors: Sequence[Coded], prefix: str) -> Linear:
        self.require_room(label, prod(len(factor.names(cut)) for factor, cut in factors))
        names, is_shared = product_names(factors), any(own.is_shared for own, _ in factors)
        prefix = "" if is_shared else prefix
        span = self.allocated([prefix + name for name in names] if prefix else names, is_shared)
        return Linear(label, tuple(factors), span, prefix, owner=self.owner)

    def require_room(self, label: str, size: int) -> None:
        if len(self.names) + size > MOST_PARAMETERS:
            raise LimitError(
                f"{label} has {size:,} parameters, and a model may have {MOST_PARAMETERS:,}. "
                "Eliminate that factor, or join the combinations that occur into one column."
            )

    def allocated(self, names: list[str], is_shared: bool) -> range:
        span = range(len(self.names), len(self.names) + len(names))
        if is_shared or self.shares_by_name:
            span = self._shared.setdefault(tuple(names), span)
        if span.start == len(self.names):
            self.names += names
        return span

    def _whole_term(self, call: Call, place: Place) -> list[Node]:
        self._calls.append(call)
        if call.name in FIXED_TERMS:
            return [self._fixed(call)]
        if call.name in RANDOM_TERMS:
            return [*random_terms(self, call, place)]
        if call.name == "instances":
            return [
                node for each in self._instances(call) for node in self._whole_term(each, place)
            ]
        options = call.checked_options("inst", *["delta"] * (call.name == "Dref"))
        instance = literal(options.get("inst", "1"))
        if not isinstance(instance, int):
            raise FormulaError(f"In {call}, inst must be a whole number.")
        if call.name in SHARED_LEVEL_TERMS:
            return [self._on_shared_levels(call, place, instance)]
        function = self.terms[call.name]
        if not function.accepts(len(call.arguments)):
            example = "Mult(a, b)" if call.name == "Mult" else f"{call.name}(a + b)"
            raise FormulaError(
                f"{call} has the wrong number of arguments. Commas separate them and + joins the "
                f"terms within one, as in {example}."
            )
        arguments = tuple(
            self._sum(parse_terms(text, False), place.within(call, position))
            for position, text in enumerate(call.arguments)
        )
        return [Nonlinear(str(call), function, arguments, instance)]

    def _fixed(self, call: Call) -> Fixed:
        factor = self.factor(Atom.of(_only_argument(call, "x")))
        if factor.spans_intercept or factor.is_shared or len(factor.names(False)) != 1:
            raise FormulaError(
                f"{call} needs a number or one numeric column, as in {call.name}(1)."
            )
        return Fixed(str(call), factor)

    def _instances(self, call: Call) -> list[Call]:
        given = [*call.arguments, *call.checked_options("instances").values()]
        inner = parse_call(given[0]) if given else None
        count = literal(given[1]) if len(given) == 2 else None
        known = inner is not None and inner.name in (*self.terms, *SHARED_LEVEL_TERMS)
        if not (inner and known and isinstance(count, int) and 0 < count <= MOST_INSTANCES):
            raise FormulaError(
                f"{call} needs a nonlinear term and a count from 1 to {MOST_INSTANCES}, "
                "as in instances(Mult(a, b), 2)."
            )
        return [
            replace(inner, options=(*inner.options, ("inst", str(k + 1)))) for k in range(count)
        ]

    def _on_shared_levels(self, call: Call, place: Place, instance: int) -> Nonlinear:
        if len(call.arguments) < 2:
            raise FormulaError(f"{call} needs two or more factors, as in {call.name}(row, column).")
        shown = replace(call, options=tuple(o for o in call.options if o[0] == "inst"))
        label = f"{place.before}{shown}{place.after}"
        variables = [self.variable(Atom(f"C({Atom.of(text).code})")) for text in call.arguments]
        own = [variable.levels for variable in variables]
        ordered = pd.CategoricalIndex(own[0], own[0])
        positions, levels = shared_levels((ordered, *own[1:]))
        names = [f"{label}[{level}]" for level in levels]
        effects = [
            Sum((self._linear(label, [(SharedLevels(variable, at, names), False)], ""),))
            for variable, at in zip(variables, positions, strict=True)
        ]
        if call.name == "MultHomog":
            return Nonlinear(str(call), Product(), tuple(effects), instance)
        delta = delta_terms(call)
        weights = [self._sum(delta, Place(f"{label}.delta(", ")", a)) for a in call.arguments]
        return Nonlinear(str(call), DiagonalReference(), (*weights, *effects), instance)


def _only_argument(call: Call, example: str) -> str:
    if len(call.arguments) != 1 or call.options:
        raise FormulaError(f"{call} takes one argument, as in {call.name}({example}).")
    return call.arguments[0]
