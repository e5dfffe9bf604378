"""Equations compiled against data: one term, whose arguments are their predictors and columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from loglin.data.table import suggest
from loglin.engine.families import Family
from loglin.engine.links import LINKS, POSITIVE, UNIT, Link
from loglin.errors import DataError, FormulaError, LoglinError, ModelError
from loglin.formula.arithmetic import spelt
from loglin.formula.calculus import is_positive, log_of
from loglin.formula.compiler import Compiled, Compiler, Index
from loglin.formula.conditions import Condition, condition_columns
from loglin.formula.equations import Datum, Equations, ItemColumns, Scope, Unknown
from loglin.formula.expressions import Expr, apply, nodes_of, substitute, symbol
from loglin.formula.factors import Covariate, Inputs
from loglin.formula.functions import INVERSES, NAMED
from loglin.formula.inventory import leaves, nonlinear_terms
from loglin.formula.mixtures import logit_of, with_expits
from loglin.formula.nonlinear import Term
from loglin.formula.quantities import Names
from loglin.formula.statements import Statement, response_text
from loglin.formula.syntax import Atom, parse_response, parse_terms
from loglin.formula.tree import Fixed, Nonlinear, Sum
from loglin.formula.variables import Number

LABEL = "(equations)"


class Role(NamedTuple):
    """What a search for starts should know of an argument that has parameters."""

    name: str
    scale: str | None
    start: float | None

    def on_scale(self, value: Any) -> Any:
        return NAMED[self.scale].evaluate(value) if self.scale else value


@dataclass(frozen=True, eq=False)
class Written(Term):
    """Arithmetic whose symbols have these keys, in the order of the arguments."""

    root: Expr
    keys: tuple[Any, ...]
    roles: Mapping[Any, Role]

    def expression(self, arguments: Sequence[Expr]) -> Expr:
        return substitute(self.root, dict(zip(map(symbol, self.keys), arguments, strict=True)))


def equations_of(tree: Sum) -> Nonlinear | None:
    return next((term for term in tree.nonlinear if isinstance(term.function, Written)), None)


class Assembly:
    """Compiles each symbol of some equations once, and makes a tree of any expression of them."""

    def __init__(self, equations: Equations, compiler: Compiler) -> None:
        self._equations, self._compiler = equations, compiler
        self.arguments: dict[Any, Sum] = {}
        self._roles: dict[Any, Role] = {}
        compiler.shares_by_name = True
        compiler.context.setdefault("pi", np.pi)
        self._compile()

    def _compile(self) -> None:
        """Levels first, then the declared names in the order of their lines, then the data."""
        declared, uses = self._equations.declared, self._equations.first_use
        order = {name: at for at, name in enumerate(declared)}

        def place(key: Any) -> tuple[bool, bool, int]:
            return isinstance(key, Datum), key.column is None, order.get(key[0], -1)

        for key in uses:
            self._require_columns(key)
        for key in sorted(uses, key=place):
            line = declared.get(key.name, uses[key]) if isinstance(key, Unknown) else uses[key]
            try:
                self.arguments[key] = self._argument(key)
            except LoglinError as error:
                error.args = (f"{line.where()[:-1]}: {error}",)
                raise

    def _require_columns(self, key: Unknown | Datum) -> None:
        equations, table = self._equations, self._compiler.table
        line = equations.first_use[key]
        if key.column is not None and key.column not in table:
            raise DataError(
                f"{line.where()} the index of {key[0]}[{key.column}] must be a column. "
                f"{table.describe_absent(key.column)}"
            )
        name = key.text if isinstance(key, Datum) and key.kind == "column" else None
        if name is None or name in table or name in self._compiler.context:
            return
        if columns := equations.columns_of(name):
            line.refuse(f"{name} needs an index, as in {name}[{columns[0]}].")
        known = [*equations.declared, *table.frame.columns, *self._compiler.other_names()]
        cure = f"For a parameter, add the line {spelt(name)} ~ 1."
        cure = "It must be a whole right side: P(block = label) = rest." if name == "rest" else cure
        line.refuse(f"{name} is neither declared nor a column.{suggest(name, known)} {cure}")

    def _argument(self, key: Unknown | Datum) -> Sum:
        compiler, equations = self._compiler, self._equations
        if isinstance(key, Datum):
            return Sum((Fixed(key.text, self._datum(key)),))
        line = equations.declared.get(key.name)
        shown, scale = (line.shown, line.scale) if line else (key.name, None)
        self._roles[key] = Role(key.name, scale, equations.starts.get(key.name))
        if key.column is None:
            assert line
            return compiler.declared(key.name, shown, line.right, None)
        word = line.word if line else key.column
        index = Index(key.name, shown, word, key.column, tuple(equations.columns_of(key.name)))
        return compiler.declared(key.name, shown, line.right if line else spelt(word), index)

    def _datum(self, key: Datum) -> Any:
        compiler = self._compiler
        if key.kind == "seat":
            return compiler.presence(key.text)
        if key.kind == "trait":
            return compiler.item_value(key.text, str(key.column))
        atom = Atom(key.text, is_column=key.kind == "column")
        variable = compiler.variable(atom, Condition if key.kind == "condition" else Number)
        if len(variable.labels) > 1:
            raise FormulaError(f"{key.text} has several columns. Write a line u ~ {key.text}.")
        return Covariate(variable)

    def tree(self, root: Expr, own: Mapping[Any, Sum] | None = None) -> Sum:
        """It has all the parameters, used or not. `own` gives some symbols another meaning."""
        arguments = {**self.arguments, **(own or {})}
        function = Written(root, tuple(arguments), self._roles)
        return Sum((Nonlinear(LABEL, function, tuple(arguments.values())),))

    def compiled(self, tree: Sum) -> tuple[Compiled, Inputs]:
        compiled, inputs = self._compiler.finish(tree)
        place = {name: at for at, name in enumerate(compiled.names)}
        declared, derived = self._equations.declared, {}
        for name, value in self._equations.of_numbers().items():
            own = {symbol(key): symbol(place[declared[key.name].shown]) for key in value.leaves}
            derived[name] = substitute(value, own)
        for line in (line for line in declared.values() if line.scale):
            # Only where each level has the whole value, and not a difference from another's.
            factor = re.fullmatch(r"(?:0\s*\+\s*)?(\w+)", line.right)
            for name in place if factor else ():
                if factor and name.startswith((f"{line.shown}.{factor[1]}[", f"{line.shown}[")):
                    natural = f"{line.name}{name.removeprefix(line.shown)}"
                    derived[natural] = apply(INVERSES[str(line.scale)], symbol(place[name]))
        derived = {name: value for name, value in derived.items() if name not in place}
        return replace(compiled, names=Names(compiled.names, derived)), inputs


def atoms_of(equations: Equations) -> Iterator[Atom]:
    """All that the equations read from the data."""
    for key in equations.first_use:
        yield from [Atom(key.column, is_column=True)] if key.column else []
        if isinstance(key, Datum) and key.kind == "condition":
            yield from (Atom(name, is_column=True) for name in condition_columns(key.text))
        elif isinstance(key, Datum) and key.kind != "trait":
            yield Atom(key.text, is_column=key.kind == "column")
    terms = nonlinear_terms(equations.context)
    for line in (line for line in equations.declared.values() if line.sign == "~"):
        own = leaves(parse_terms(line.right, False), terms)
        yield from (atom for atom in own if atom != Atom(str(line.word), is_column=True))


@dataclass(frozen=True, eq=False)
class Mean:
    """Equations for the mean of one numeric response."""

    statements: tuple[Statement, ...]
    context: Mapping[str, Any]
    traits: ItemColumns | None = None
    named: str | None = None

    @cached_property
    def line(self) -> Statement:
        """The one whose left side no other line uses, unless the response is `named`."""
        trees = [each.tree for each in self.statements if each.sign == "="]
        names = (node for node in nodes_of(*trees) if node.op in ("name", "index"))
        used = {node.value if node.op == "name" else node.value[0] for node in names}
        for each in self.statements:
            if each.scale in ("P", "weight"):
                each.refuse(
                    f"{each.left} is for a block of outcomes. Pass them to ll.Model, or give the "
                    "mean of a number: y = ..."
                )
        unused = [each for each in self.statements if each.name not in used or each.is_mean]
        found = [each for each in self.statements if self.named and each.name == self.named]
        # Of several, the others are then reported as unused.
        found = found or [each for each in unused if each.sign == "="] or unused
        if not found:
            self.statements[0].refuse(
                "every left side is used by some line, so none is the response. It can't stand on "
                "the right of its own equation."
            )
        return max(found, key=self._reach)

    def _reach(self, line: Statement) -> tuple[bool, int]:
        equations = Equations(
            [own for own in self.statements if own.name and not own.is_mean], self.context
        )
        if line.sign == "=":
            equations.of(line, Scope())
        return line.is_mean or line.name is None, len(equations.first_use)

    @property
    def response(self) -> Atom:
        return parse_response(response_text(self.line))

    @cached_property
    def equations(self) -> Equations:
        others = [each for each in self.statements if each is not self.line]
        return Equations(others, self.context, self.traits)

    def predictor(
        self, family: Family, has_additions: bool, observed: Sequence[str]
    ) -> tuple[Family, Expr]:
        """The family with its link, and the predictor on that link's scale.

        Where nothing else adds to it, a mean that keeps to its range by its form gets the link
        that says so, and with it exact tails and limits.
        """
        line = self.line
        if line.sign == "~":
            self.equations.refuse_unused()
        mean = self.equations.of(line, Scope(observed=frozenset(observed)))
        self.equations.refuse_unused()
        link = link_of(line)
        if link is None and not has_additions:
            mean = with_expits(mean) if family.support == UNIT else mean
            if family.support == UNIT and mean.op in ("expit", "Phi"):
                link, mean = LINKS["logit" if mean.op == "expit" else "probit"], mean.args[0]
            elif family.support == UNIT and (logit := logit_of(mean)):
                link, mean = LINKS["logit"], logit
            elif family.support == POSITIVE and is_positive(mean):
                link, mean = LINKS["log"], log_of(mean)
        return replace(family, link=link or LINKS["identity"]), mean


def link_of(line: Statement) -> Link | None:
    if not (line.is_mean and line.scale):
        return None
    if line.scale not in LINKS:
        line.refuse(f"{line.scale} is not a link. Use one of {', '.join(LINKS)}.")
    return LINKS[line.scale]


def refuse_link(link: Any) -> None:
    if link is not None:
        raise ModelError(
            "An equation gives the mean itself, so it takes no link=. For a link, write it on the "
            "left: log(mean(y)) = ..."
        )
