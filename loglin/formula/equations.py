"""What the names in a model's equations stand for, before any data are seen."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from loglin.data.table import suggest
from loglin.errors import LimitError
from loglin.formula.arithmetic import DEEPEST, as_text, call, spelt, too_deep
from loglin.formula.calculus import log_of
from loglin.formula.expressions import ONE, Expr, apply, nodes_of, symbol
from loglin.formula.functions import FROM_R, INVERSES, NAMED, SHORTHAND, arity
from loglin.formula.inventory import FIXED_TERMS, RANDOM_TERMS, SHARED_LEVEL_TERMS
from loglin.formula.nonlinear import TERMS, Term, term
from loglin.formula.statements import CHANCES, Statement
from loglin.formula.transforms import FUNCTIONS as OF_FORMULAS

MOST_NODES, MOST_NESTED_SUMS = 20_000, 3
PAIRED_TERMS = ("strength", "difference", "advantage", "trait", "propensity")
MODEL_TERMS = (*TERMS, *FIXED_TERMS, *RANDOM_TERMS, *SHARED_LEVEL_TERMS, *PAIRED_TERMS, "Param")


class Unknown(NamedTuple):
    """A symbol's key for a linear predictor, perhaps at the level that a column holds."""

    name: str
    column: str | None = None


class Datum(NamedTuple):
    """A symbol's key for data. Its kind is `column`, `condition`, `code`, `trait` or `seat`."""

    kind: str
    text: str
    column: str | None = None


class ItemColumns(NamedTuple):
    """Those of the items' table, and those of the matches in which a member may be blank."""

    traits: Collection[Any] = ()
    seats: Collection[str] = ()


def has_unknowns(node: Expr) -> bool:
    return any(isinstance(key, Unknown) for key in node.leaves)


@dataclass(frozen=True, eq=False)
class Scope:
    """What else a name can mean in one equation.

    Attributes:
        own: The block's counts and attributes.
        ordered: Gives the block's `ordered(...)`, from its arguments and its options' text.
        observed: The columns that hold the block's response.
        inner: The counters of sums, and the column that each bracketed word stands for.
    """

    own: Mapping[str, Expr] = field(default_factory=dict)
    ordered: Callable[[Statement, Expr, dict[str, Any]], Expr] | None = None
    observed: frozenset[str] = frozenset()
    inner: tuple[tuple[str, Expr | str], ...] = ()
    known: dict[Any, Expr] = field(default_factory=dict)


class Equations:
    """The lines that declare names, and the arithmetic of those that give a response.

    Attributes:
        first_use: The line in which each symbol first stands, by key.
        starts: The starting value of each name that has one of its own.
    """

    def __init__(
        self,
        statements: Iterable[Statement],
        context: Mapping[str, Any],
        of_items: ItemColumns | None = None,
    ) -> None:
        self.declared: dict[str, Statement] = {}
        self.first_use: dict[Any, Statement] = {}
        self.starts: dict[str, float | None] = {}
        self.context, (self._traits, self._seats) = context, of_items or ItemColumns()
        self._path: list[Statement] = []
        self._used: set[str] = set()
        for statement in statements:
            self.declare(statement)

    def declare(self, statement: Statement) -> None:
        if statement.name is None or statement.is_mean or statement.scale in CHANCES:
            statement.refuse(
                f"{statement.left} is neither a response nor a name. The left side of a "
                "definition is name, log(name), logit(name) or name[word]; a probability is "
                "P(block = label)."
            )
        if earlier := self.declared.get(statement.name):
            statement.refuse(
                f"{statement.name} is declared again, after line {earlier.line}. Keep one line."
            )
        self.declared[statement.name] = statement

    def own_parameter(
        self, name: str, start: float | None, line: Statement, scale: str | None = None
    ) -> Expr:
        """One that no line declares, such as a threshold."""
        own = replace(line, name=name, scale=scale, sign="~", right="1", word=None, is_mean=False)
        self.declared[name], self.starts[name] = own, start
        return self._name(name, None, Scope(), 0)

    def of(self, statement: Statement, scope: Scope, depth: int = 0) -> Expr:
        """A line's right side."""
        if statement in self._path:
            circle = [*self._path[self._path.index(statement) :], statement]
            statement.refuse(
                f"{statement.name} is defined by itself: "
                f"{' uses '.join(str(each.name) for each in circle)}. Rename one of them."
            )
        self._path.append(statement)
        try:
            found = self._settled(statement.tree, scope, depth)
        finally:
            self._path.pop()
        if not self._path and len(nodes_of(found)) > MOST_NODES:
            raise LimitError(f"{statement.where()} there are over {MOST_NODES:,} operations.")
        return found

    def refuse_unused(self) -> None:
        for name, statement in self.declared.items():
            if name not in self._used:
                used = [key.text if isinstance(key, Datum) else key.name for key in self.first_use]
                statement.refuse(
                    f"{name} is declared, but the model never uses it.{suggest(name, used)} "
                    "Use it, or remove the line."
                )

    def columns_of(self, name: str) -> list[str]:
        """Those that index a name, in order of first use."""
        keys = (key for key in self.first_use if isinstance(key, Unknown) and key.name == name)
        return [key.column for key in keys if key.column is not None]

    def of_numbers(self) -> dict[str, Expr]:
        """The names that are functions of single parameters alone."""
        found, saved = {}, dict(self.first_use)
        for name in (name for name, each in self.declared.items() if each.word is None):
            try:
                value = self._name(name, None, Scope(), 0)
            except (ValueError, LimitError):  # It has a meaning only within a block.
                continue
            if value.leaves and all(map(self._is_one_number, value.leaves)):
                found[name] = value
        self.first_use = saved
        return found

    def _is_one_number(self, key: Any) -> bool:
        is_plain = isinstance(key, Unknown) and key.column is None
        return is_plain and self.declared[key.name].right == "1"

    def symbol(self, key: Unknown | Datum, line: Statement | None = None) -> Expr:
        line = line or (self._path[-1] if self._path else self.declared[key[0]])
        self.first_use.setdefault(key, line)
        return symbol(key)

    def _settled(self, node: Expr, scope: Scope, depth: int) -> Expr:
        if depth > DEEPEST:
            raise too_deep()
        line = self._path[-1]
        match node.op:
            case "number":
                return node
            case "text":
                line.refuse(f"the text {node.value!r} can only be compared with a column, by ==.")
            case "name":
                return self._name(node.value, None, scope, depth + 1)
            case "index":
                name, word = node.value
                column = dict(scope.inner).get(word, word)
                if not isinstance(column, str) or word in self.declared or word in scope.own:
                    line.refuse(f"{word} can't index {name}. An index is a column of the data.")
                self._refuse_response(column, scope)
                return self._name(name, column, scope, depth + 1)
            case "call":
                return self._call(node, scope, depth + 1)
            case "==" | "!=" if all(self._is_data(arg, scope, True) for arg in node.args):
                return self.symbol(Datum("condition", as_text(node)))
        args = [self._settled(arg, scope, depth + 1) for arg in node.args]
        found = apply(node.op, *(map(self._unless_blank, args) if node.op in "+-" else args))
        if found.depth > 2 * DEEPEST:
            raise too_deep()
        return found

    def _seats_of(self, node: Expr) -> list[Expr]:
        """For each seat that the node is about: 1 where it is taken."""
        columns = {getattr(key, "column", None) for key in node.leaves} if self._seats else ()
        return [self.symbol(Datum("seat", own, own)) for own in self._seats if own in columns]

    def _unless_blank(self, term: Expr) -> Expr:
        """A sum skips a term that is about a blank seat."""
        seats = self._seats_of(term)
        return seats[0] * term if len(seats) == 1 and term.op not in "+-" else term

    def _is_data(self, node: Expr, scope: Scope, is_leaf: bool = False) -> bool:
        """Whether it is made of columns alone."""
        nodes, hidden = nodes_of(node), {*self.declared, *scope.own, *dict(scope.inner)}
        names = [each.value for each in nodes if each.op == "name"]
        if any(each.op == "index" for each in nodes) or (is_leaf and node.args):
            return False
        if any(n in hidden or n in self.context or n.startswith("outcome.") for n in names):
            return False
        for name in names:
            self._refuse_response(name, scope)
        return True

    def _refuse_response(self, column: str, scope: Scope) -> None:
        if column in scope.observed:
            own = ", ".join(scope.own) or "an attribute, as in Outcome(..., side=1)"
            self._path[-1].refuse(
                f"{column} is part of the response, which its own equation can't use. For each "
                f"outcome's value of it, write {own}."
            )

    def _name(self, name: str, column: str | None, scope: Scope, depth: int) -> Expr:
        statement = self.declared.get(name)
        if column is None and isinstance(counter := dict(scope.inner).get(name), Expr):
            return counter
        if statement is None:
            return self._undeclared(name, column, scope)
        self._used.add(name)
        if (statement.word is None) != (column is None):
            self._path[-1].refuse(
                f"{name} needs an index, as in {name}[{statement.word}] in line {statement.line}."
                if column is None
                else f"{name} has an index, which line {statement.line} doesn't declare. Write "
                f"{name}[level] there, or drop the index."
            )
        if statement.sign == "~":
            found = self.symbol(Unknown(name, column))
        else:
            inner = scope.inner + ((statement.word, column),) * (column is not None)
            if (key := (name, inner)) not in scope.known:
                scope.known[key] = self.of(statement, replace(scope, inner=inner), depth)  # type: ignore[arg-type]
            found = scope.known[key]
        return apply(INVERSES[statement.scale], found) if statement.scale else found

    def _undeclared(self, name: str, column: str | None, scope: Scope) -> Expr:
        line, attribute = self._path[-1], name.removeprefix("outcome.")
        if column is not None:
            if name in self._traits:
                return self.symbol(Datum("trait", name, column))
            return self.symbol(Unknown(name, column))
        if attribute in scope.own:
            return scope.own[attribute]
        if attribute != name:
            line.refuse(f"the outcomes have no number {attribute}.{suggest(attribute, scope.own)}")
        column = dict(scope.inner).get(name, name)  # type: ignore[assignment]
        self._refuse_response(str(column), scope)
        return self.symbol(Datum("column", str(column)))

    def _call(self, node: Expr, scope: Scope, depth: int) -> Expr:
        (name, keys), line = node.value, self._path[-1]
        given = node.args[: len(node.args) - len(keys)]
        own = self.context.get(name)
        name = name if own else re.sub(r"^(np|numpy)\.", "", name)
        is_data = self._is_data(node, scope) and any(n.op == "name" for n in nodes_of(node))
        if callable(own) and not isinstance(own, type) and is_data:
            return self.symbol(Datum("code", as_text(node).replace("^", "**")))
        if name == "ordered" and not own:
            return self._ordered(
                given, dict(zip(keys, node.args[len(given) :], strict=True)), scope, depth
            )
        if own is None and not arity(name) and name not in ("sum", "I"):
            if name not in OF_FORMULAS or name in MODEL_TERMS or not is_data:
                line.refuse(self._no_function(name))
            return self.symbol(Datum("code", as_text(node).replace("^", "**")))
        if keys:
            line.refuse(f"{name} takes its arguments in order, without {keys[0]}=.")
        if name == "sum" and not own:
            return self._sum(given, scope, depth)
        args = [self._settled(arg, scope, depth) for arg in given]
        return self._own_function(name, own, args) if own else self._function(name, args)

    def _function(self, name: str, args: list[Expr]) -> Expr:
        if name in ("min", "max") and len(args) > 2:
            return self._function(name, [args[0], self._function(name, args[1:])])
        if len(args) != (wanted := arity(name) or 1):
            self._path[-1].refuse(
                f"{name} takes {wanted} argument{'s' * (wanted > 1)}, not {len(args)}."
            )
        if name in ("min", "max") and any(seats := [*map(self._seats_of, args)]):
            first, second = (sum(own[1:], own[0]) if own else ONE for own in seats)
            return apply(
                "where", first, apply("where", second, call(name, *args), args[0]), args[1]
            )
        return args[0] if name == "I" else log_of(args[0]) if name == "log" else call(name, *args)

    def _own_function(self, name: str, own: Any, args: list[Expr]) -> Expr:
        own = own() if isinstance(own, type) and issubclass(own, Term) else own
        function = own if isinstance(own, Term) else term(own) if callable(own) else None
        if function is None or not function.accepts(len(args)):
            self._path[-1].refuse(f"{name}, in context=, is no function of {len(args)} arguments.")
        function.try_out(len(args), name)
        return function.expression(args)

    def _no_function(self, name: str) -> str:
        if name == "strength":
            return "strength(...) carries points. Write strength[home] - strength[away]."
        if name == "advantage":
            return "advantage() carries points. Write advantage, and declare it: advantage ~ 1."
        if name in self.declared:
            return f"{name} is not a function. Write {name}[column] for a level, or {name} * (...)."
        if name in MODEL_TERMS or name in CHANCES:
            cure = "Name that probability in a line of its own, and use the name."
            cure = cure if name in CHANCES else f"Write it in a line such as u ~ {name}(...)."
            return f"{name} can't stand in arithmetic. {cure}"
        if name in OF_FORMULAS:
            return f"{name} works on columns alone. Put it in a line such as u ~ {name}(x)."
        known = [*NAMED, *SHORTHAND, "sum", "ordered", *self.context]
        hint = f" Write {FROM_R[name]}." if name in FROM_R else suggest(name, known)
        return f"{name} is not a function.{hint} Pass your own in context={{{name!r}: function}}."

    def _ordered(
        self, given: Sequence[Expr], options: dict[str, Expr], scope: Scope, depth: int
    ) -> Expr:
        line = self._path[-1]
        options = dict(zip(("link", "symmetric", "spread"), given[1:], strict=False)) | options
        if not scope.ordered or not 1 <= len(given) <= 4:
            line.refuse("write P(block) = ordered(lead), for a block of listed outcomes.")
        read = {
            key: self._settled(value, scope, depth) if key == "spread" else value.value
            for key, value in options.items()
        }
        return scope.ordered(line, self._settled(given[0], scope, depth), read)

    def _sum(self, given: Sequence[Expr], scope: Scope, depth: int) -> Expr:
        line, nested = self._path[-1], sum(isinstance(own, Expr) for _, own in scope.inner)
        if len(given) != 4 or given[1].op != "name":
            line.refuse("write sum(expression, k, first, last), over whole k with both ends.")
        if given[1].value in self.declared:
            line.refuse(f"the sum's counter {spelt(given[1].value)} is a declared name. Rename it.")
        if nested >= MOST_NESTED_SUMS:
            raise LimitError(f"{line.where()} sums nest more than {MOST_NESTED_SUMS} deep.")
        first, last = (self._settled(end, scope, depth) for end in given[2:])
        if has_unknowns(first) or has_unknowns(last):
            line.refuse("the ends of a sum can't depend on parameters. Use counts or columns.")
        counter = Expr("counter", (first, last), nested)
        within = apply("and", apply(">=", counter, first), apply("<=", counter, last))
        inner = replace(scope, inner=(*scope.inner, (given[1].value, counter)))
        return apply("sum", self._settled(given[0], inner, depth), within, value=nested)
