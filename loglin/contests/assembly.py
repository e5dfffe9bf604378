"""A paired model's equations compiled against its matches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Any, Self

import numpy as np

from loglin.contests.chances import Own, attributes, stacked
from loglin.contests.compiler import DIFFERENCE, EITHER, PairedCompiler
from loglin.contests.densities import Density, Largest
from loglin.contests.measures import Counts, read_measure
from loglin.contests.system import System
from loglin.contests.terms import Attribute, Seen
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.errors import LoglinError
from loglin.formula.calculus import is_positive
from loglin.formula.compiler import Compiled
from loglin.formula.equations import Datum, Unknown, has_unknowns
from loglin.formula.expressions import ONE, Expr, apply, nodes_of
from loglin.formula.factors import Covariate, Inputs
from loglin.formula.syntax import parse_terms
from loglin.formula.tree import Fixed, Linear, Sum
from loglin.formula.variables import Variable
from loglin.formula.written import Assembly

LOWEST = 3


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A `Density` as trees, in which the response's own values are read from each match.

    Attributes:
        moments: The scores, and then the information.
        outlook: What forecasts and draws need: a grid's arguments; or the inner quantities, as
            they are after each outcome of the block that is given.
    """

    density: Density
    log: Sum
    inner: Sum
    moments: Sum
    outlook: tuple[Sum, ...]

    def mapped(self, change: Callable[[Linear], Linear]) -> "Likelihood":
        log, inner, moments = (t.mapped(change) for t in (self.log, self.inner, self.moments))
        outlook = tuple(tree.mapped(change) for tree in self.outlook)
        return Likelihood(self.density, log, inner, moments, outlook)


@dataclass(frozen=True, eq=False, kw_only=True)
class CompiledSystem(Compiled):
    """Equations, with their further trees.

    Attributes:
        direct: The tree with 0 for the results of counts.
        edges: The factors that must stay positive, each with its number of cells in a match.
    """

    direct: Sum
    likelihoods: tuple[Likelihood, ...]
    edges: tuple[tuple[Sum, int], ...]

    def mapped(self, change: Callable[[Linear], Linear]) -> Self:
        return replace(
            super().mapped(change),
            direct=self.direct.mapped(change),
            likelihoods=tuple(own.mapped(change) for own in self.likelihoods),
            edges=tuple((tree.mapped(change), height) for tree, height in self.edges),
        )


class LargestCount(Variable):
    """The same in every row, and learned from the first matches that it reads."""

    def __init__(self, counts: Counts) -> None:
        self.name = self.key = f"the largest of {counts.name}"
        self.columns, self.labels, self.levels, self.kinds = [], [self.name], None, {}
        self._recipe = self._snippet = None
        self._counts, self._largest = counts, np.nan

    def read(self, table: Table) -> Array:
        if np.isnan(self._largest):
            self._largest = np.nanmax(np.abs(read_measure(self._counts, table)), initial=0)
        return np.full((len(table), 1), self._largest)


def likelihoods_of(compiled: Compiled) -> tuple[Likelihood, ...]:
    return compiled.likelihoods if isinstance(compiled, CompiledSystem) else ()


def compile_system(system: System, compiler: PairedCompiler) -> tuple[Compiled, Inputs]:
    equations, layout = system.equations, system.layout
    for key in (key for key in equations.first_use if isinstance(key, Unknown)):
        is_new = key.column in compiler.seats and key.name not in compiler.signs
        if is_new and not equations.columns_of("strength"):
            signs = system.signs(key.name, compiler.sides)
            compiler.signs[key.name] = signs.pop() if len(signs) == 1 else 0.0
    assembly, barred = Assembly(equations, compiler), []
    for own in system.formulas:
        blocks = tuple(name for name in own.blocks if name in layout.slices)
        try:
            terms = compiler.of_blocks(parse_terms(own.line.right, False), blocks)
        except LoglinError as error:
            error.args = (f"{own.line.where()[:-1]}: {error}",)
            raise
        assembly.arguments[own] = terms
        barred += compiler.barred(blocks)
    for block in layout.blocks:
        for name, values in attributes(block).items():
            label = f"{block.name}.{name} by outcome"
            compiler.by_outcome[label] = np.array(values)[:, None]
            assembly.arguments[Own(block.name, name)] = Sum(
                (Fixed(name, Attribute(label, [name])),)
            )
    for bound in (key for key in system.root.leaves if isinstance(key, Largest)):
        largest = compiler.learned(LargestCount(bound.counts))
        assembly.arguments[bound] = Sum((Fixed(largest.name, Covariate(largest)),))
    tree, direct = (
        Sum((*assembly.tree(root).terms, *barred)) for root in (system.root, system.direct)
    )
    likelihoods = tuple(_likelihood(density, assembly) for density in system.densities)
    edges = tuple(_edges(system, assembly, compiler))
    compiled, inputs = assembly.compiled(tree)
    own_fields = {each.name: getattr(compiled, each.name) for each in fields(compiled)}
    return CompiledSystem(**own_fields, direct=direct, likelihoods=likelihoods, edges=edges), inputs


def _likelihood(density: Density, assembly: Assembly) -> Likelihood:
    keys = (key for key in density.log.leaves if isinstance(key, Own))
    seen = {key: Sum((Fixed(key.name, Seen(seen_key(key))),)) for key in keys}
    count = len(density.inner)
    moments = stacked([*density.scores, density.information], [1] * count + [count**2])
    log, inner, both = (
        assembly.tree(x, seen) for x in (density.log, stacked(density.inner), moments)
    )
    outlook = tuple(assembly.tree(root) for root in density.args or density.inner)
    return Likelihood(density, log, inner, both, outlook)


def _edges(
    system: System, assembly: Assembly, compiler: PairedCompiler
) -> Iterator[tuple[Sum, int]]:
    for factor in doubtful_factors(system.direct):
        blocks = [key.block for key in factor.leaves if isinstance(key, Own)]
        heights = [sum(node.value) for node in nodes_of(factor) if node.op == "stack"]
        yield (
            assembly.tree(factor),
            len(system.layout.block(blocks[0]).outcomes) if blocks else max(heights, default=1),
        )
    for density in system.densities:
        if not density.grid:
            if not any(isinstance(key, Own) for key in density.bounds.leaves):
                yield from ((assembly.tree(own), 1) for own in doubtful_factors(density.bounds))
            continue
        # A factor that alters a few scores alters the lowest.
        name, counts = density.measure.name, density.measure.values
        lowest = range(-LOWEST * getattr(density.measure, "signed", 0), LOWEST + 1)
        grid = np.array(list(product(lowest, repeat=len(counts))), dtype=float)
        own = {}
        for count, values in zip(counts, grid.T, strict=True):
            compiler.by_outcome[label := f"{name}.{count} by outcome"] = values[:, None]
            own[Own(name, count)] = Sum((Fixed(count, Attribute(label, [count])),))
        for factor in doubtful_factors(density.bounds):
            yield assembly.tree(factor, own), len(grid) if factor.leaves & own.keys() else 1


def doubtful_factors(log: Expr) -> list[Expr]:
    """What has its log taken, depends on parameters, and is not positive by its form.

    Each is 1 where the data choose another branch of a `where`.
    """
    found, is_used = [], {log: ONE}
    for node in reversed(nodes_of(log)):
        for at, arg in enumerate(node.args):
            used = is_used[node]
            if node.op == "where" and at and not has_unknowns(node.args[0]):
                used = used * apply("!=" if at == 1 else "==", node.args[0], 0)
            other = is_used.get(arg, used)
            is_used[arg] = used if used is other else ONE if ONE in (used, other) else used + other
        if node.op in ("log", "xlogy", "log1mexp"):
            factor = -apply("expm1", *node.args) if node.op == "log1mexp" else node.args[-1]
            factor = apply("where", is_used[node], factor, 1) if not is_positive(factor) else ONE
            ops = {inner.op for inner in nodes_of(factor)}
            if has_unknowns(factor) and not ("counter" in ops and not ops & {"sum", "logsum"}):
                found.append(factor)
    return list(dict.fromkeys(found))


def seen_key(key: Own) -> str:
    return f"\0{key.block}.{key.name}"


def as_one_number(inputs: Inputs, outcomes: int, seen: Mapping[str, Array] | None = None) -> Inputs:
    """The inputs as a numeric block reads them: the first side's points are 1, the second's -1."""
    own: dict[str, Any] = {"score points": [[1, -1]], DIFFERENCE: [[1, -1]], "advantage": [[1]]}
    by_outcome = {
        key: values
        if key == EITHER or key.endswith(" by outcome")
        else np.zeros_like(values[:1]) + own.get(key, 0)
        for key, values in inputs.by_outcome.items()
    }
    by_row = {**inputs.by_row, **(seen or {})}
    return replace(inputs, outcomes=outcomes, by_outcome=by_outcome, by_row=by_row)


def venue_indicators(system: System) -> set[str]:
    """The columns that multiply `advantage`."""

    def is_advantage(node: Expr) -> bool:
        return {key[0] for key in node.leaves if isinstance(key, Unknown | Datum)} == {"advantage"}

    products = (node.args for node in nodes_of(system.root) if node.op == "*")
    others = (y for pair in products for x, y in (pair, pair[::-1]) if is_advantage(x))
    return {node.value.text for node in others if isinstance(node.value, Datum)}
