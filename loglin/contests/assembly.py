"""A paired model's equations compiled against its matches."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from loglin.contests.chances import Own, attributes, stacked
from loglin.contests.compiler import DIFFERENCE, EITHER, PairedCompiler
from loglin.contests.densities import Density
from loglin.contests.system import System
from loglin.contests.terms import Attribute, Seen
from loglin.engine.arrays import Array
from loglin.errors import LoglinError
from loglin.formula.compiler import Compiled
from loglin.formula.equations import Datum, Unknown
from loglin.formula.expressions import Expr, nodes_of
from loglin.formula.factors import Inputs
from loglin.formula.syntax import parse_terms
from loglin.formula.tree import Fixed, Sum
from loglin.formula.written import Assembly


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


@dataclass(frozen=True, eq=False, kw_only=True)
class CompiledSystem(Compiled):
    """Attributes:

    direct: The tree with 0 for the results of counts.
    """

    direct: Sum
    likelihoods: tuple[Likelihood, ...]


def likelihoods_of(compiled: Compiled) -> tuple[Likelihood, ...]:
    return compiled.likelihoods if isinstance(compiled, CompiledSystem) else ()


def compile_system(system: System, compiler: PairedCompiler) -> tuple[Compiled, Inputs]:
    equations, layout = system.equations, system.layout
    for key in (key for key in equations.first_use if isinstance(key, Unknown)):
        if key.column in compiler.sides and not equations.columns_of("strength"):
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
    tree, direct = (
        Sum((*assembly.tree(root).terms, *barred)) for root in (system.root, system.direct)
    )
    likelihoods = tuple(_likelihood(density, assembly) for density in system.densities)
    compiled, inputs = assembly.compiled(tree)
    own_fields = {each.name: getattr(compiled, each.name) for each in fields(compiled)}
    return CompiledSystem(**own_fields, direct=direct, likelihoods=likelihoods), inputs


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
