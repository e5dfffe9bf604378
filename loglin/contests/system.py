"""A paired model's equations, sorted by block, and the sides that they imply."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from loglin.contests.chances import Chances, Own, attributes, stacked
from loglin.contests.compiler import TWO_SIDED, find_sides
from loglin.contests.densities import Density, of_counts, of_number
from loglin.contests.layout import Layout
from loglin.contests.lineups import seat_columns
from loglin.contests.measures import Counts, Measure
from loglin.data.table import listing, suggest
from loglin.engine.arrays import Array
from loglin.errors import FormulaError, LoglinError, ModelError
from loglin.formula.equations import Datum, Equations, ItemColumns, Unknown
from loglin.formula.expressions import ZERO, Expr, Known, evaluate, nodes_of, symbol, total
from loglin.formula.inventory import leaves, nonlinear_terms
from loglin.formula.statements import CHANCES, Statement
from loglin.formula.syntax import Atom, parse_response, parse_terms
from loglin.formula.text import split

# Values for every parameter but the items', at which to see whom an item's parameter helps.
PROBES = np.array([0.75, 0.25, 0.0, -0.75])


@dataclass(frozen=True)
class Formula:
    """A symbol's key for the right side of a line with some blocks on the left of its ~."""

    line: Statement
    blocks: tuple[str, ...]


def responses_of(line: Statement) -> list[str]:
    """The blocks that a line may be for."""
    if line.name is not None and (line.scale in CHANCES or line.word is None):
        return [line.name]
    try:
        return [parse_response(piece).text for piece in split(line.left, "+")]
    except FormulaError:
        return []


@dataclass(frozen=True, eq=False)
class System:
    """The equations as arithmetic, before any data are seen.

    Attributes:
        root: Each cell's log weight, or the predictor of a lone number.
        direct: The same with 0 for the results of counts, whose likelihood is their `densities`.
        lines: For each block with equations: its first line, and whether its sum needs checking.
    """

    equations: Equations
    layout: Layout
    root: Expr
    direct: Expr
    densities: tuple[Density, ...] = ()
    lines: Mapping[str, tuple[Statement, bool]] = field(default_factory=dict)
    has_gaps: bool = False

    @classmethod
    def of_blocks(
        cls,
        statements: Sequence[Statement],
        layout: Layout,
        measures: Sequence[Measure],
        context: Mapping[str, Any],
        traits: ItemColumns,
    ) -> "System":
        derived = {own.result.name: own for own in measures if isinstance(own, Counts)}
        names = [name for name in layout.slices if name not in derived] + [m.name for m in measures]
        lines, others = _by_block(statements, names, derived)
        equations = Equations(others, context, traits)
        densities = tuple(_density(own, lines[own.name], layout, equations) for own in measures)
        pieces, formulas, has_gaps = {}, defaultdict(list), False
        exact: dict[str, tuple[Statement, bool]] = {}
        ordered = sum("ordered" in own[0].right for own in lines.values())
        for block in (block for block in layout.blocks if block.name not in derived):
            first = lines[block.name][0]
            if first.sign == "~":
                formulas[first].append(block.name)
                continue
            if first.scale not in CHANCES:
                first.refuse(
                    f"{block.name} has listed outcomes. Write P({block.name} = label) = ..."
                )
            own = Chances(block, lines[block.name], equations, f"{block.name}." * (ordered > 1))
            pieces[block.name], has_gaps = own.logs, has_gaps or own.has_gaps
            exact[block.name] = first, own.needs_sum
            _refuse_response_in_terms(equations, own.logs, block.columns)
        equations.refuse_unused()
        results = {d.grid.counts.result.name: d for d in densities if d.grid}
        exact |= {name: (own.line, own.line.scale == "P") for name, own in results.items()}
        heights = [len(block.outcomes) for block in layout.blocks]

        def cells(own: Mapping[str, Expr]) -> Expr:
            return stacked([own.get(name, ZERO) for name in layout.slices], heights)

        linear = total(
            symbol(Formula(line, tuple(own))) * cells(dict.fromkeys(own, ZERO + 1))
            for line, own in formulas.items()
        )
        root = cells(pieces | {name: own.results for name, own in results.items()}) + linear
        return cls(equations, layout, root, cells(pieces) + linear, densities, exact, has_gaps)

    @cached_property
    def formulas(self) -> list[Formula]:
        nodes = nodes_of(self.root, *(density.log for density in self.densities))
        return [node.value for node in nodes if isinstance(node.value, Formula)]

    def sides(self, given: tuple[str, str] | None) -> tuple[str, ...]:
        """The columns that name the items, or none."""
        equations, named = self.equations, self._named_by_terms()
        own = equations.columns_of("strength")
        if given or named:
            sides = given or named
            if not set(own) <= seat_columns(sides).keys() or (named and named != sides):
                others = named if given and named else own
                raise ModelError(
                    f"The sides are {listing(sides)} in one place, and {listing(others)} "
                    "in another. Name the same two columns."
                )
        elif own:
            if len(own) != 2:
                equations.first_use[Unknown("strength", own[-1])].refuse(
                    f"strength is indexed by {listing(own)}, but a match has two sides. Write "
                    "strength[home] - strength[away]; list sides of several, as in "
                    "sides=(['a1', 'a2'], ['b1', 'b2']); or rename it, and "
                    "declare it as name[item] ~ item."
                )
            sides = self._in_order(own)
        else:
            columns = {key.column for key in equations.first_use}
            sides = ("home", "away") if columns & {"home", "away"} else ()
        self._check_indices(tuple(seat_columns(sides)))
        return sides

    def _named_by_terms(self) -> tuple[str, ...]:
        lines = [own.line for own in self.formulas]
        lines += [line for line in self.equations.declared.values() if line.sign == "~"]
        atoms = [atom for line in lines for atom in _atoms(line, self.equations)]
        has_sides = any(atom.call and atom.call.name in TWO_SIDED for atom in atoms)
        return find_sides(atoms) if has_sides else ()

    def _in_order(self, columns: list[str]) -> tuple[str, ...]:
        """The side whose strength raises the first points comes first."""
        gains = self._gains("strength", columns)[PROBES > 0]
        if len(votes := set(gains[gains != 0])) == 1:
            return tuple(columns[:: int(votes.pop())])
        if set(columns) == {"home", "away"}:
            return "home", "away"
        # As in strength[a] - strength[b], whichever line that stands in.
        keys = [node.value for node in nodes_of(self.root) if isinstance(node.value, Unknown)]
        order = [key.column for key in keys if key.name == "strength"] + columns
        return tuple(sorted(columns, key=order.index))

    def _check_indices(self, sides: tuple[str, ...]) -> None:
        equations = self.equations
        for key, line in equations.first_use.items():
            if isinstance(key, Datum):
                if key.kind == "trait" and key.column not in sides:
                    line.refuse(f"{key.text} is a column of items=, so its index must be a side.")
                continue
            columns = equations.columns_of(key.name)
            if key.column in sides and not set(columns) <= set(sides):
                line.refuse(
                    f"{key.name} is indexed by {listing(columns)}, of which only some are sides. "
                    "Give the others' parameters another name."
                )
            is_lone = key.column in sides and len(columns) == 1
            if is_lone and key.name not in equations.declared:
                others = {k.name for k in equations.first_use if isinstance(k, Unknown)} - {
                    key.name
                }
                line.refuse(
                    f"{key.name} is indexed by {key.column}, and never by the other side."
                    f"{suggest(key.name, others)} If that is meant, declare it: "
                    f"{key.name}[item] ~ item."
                )

    def may_mirror(self, sides: Sequence[str]) -> bool:
        """Whether other parameters can turn the effect of strength round."""
        return len(self.signs("strength", sides)) > 1

    def signs(self, name: str, sides: Sequence[str]) -> set[float]:
        """1 if an item gains by this parameter of its own, and -1 if it loses; both, if either."""
        gains = self._gains(name, sides)
        return set(gains[gains != 0])

    def _gains(self, name: str, columns: Sequence[str]) -> Array:
        """For each probe: the sign of what the first column's parameter adds to the first lead."""
        # Columns: each probe at two levels of the items, with the first raised and then the second.
        known: Known = {}
        probes, level, raised = np.reshape(
            np.meshgrid(PROBES, [0, 1], [0, 1], indexing="ij"), (3, 1, -1)
        )
        for key in self.root.leaves:
            if isinstance(key, Unknown) and key.column in (seats := seat_columns(columns)):
                value = level + 0.1 * (key.name == name) * (raised == seats[key.column][0])
            elif isinstance(key, Unknown):
                start = self.equations.starts.get(key.name)
                value = probes if start is None else start
            elif isinstance(key, Own):
                value = np.array(attributes(self.layout.block(key.block))[key.name])[:, None]
            else:
                value = float(isinstance(key, Datum))
            known[symbol(key)] = np.atleast_2d(value)
        change = np.zeros((len(PROBES), 2))
        with suppress(LoglinError), np.errstate(all="ignore"):
            eta = np.broadcast_to(evaluate([self.root], known)[0], (self.layout.size, probes.size))
            chances = [softmax(eta[rows], axis=0) for rows in self.layout.slices.values()]
            leads = self.layout.points @ [1, -1] @ np.vstack(chances or [eta])
            change = -np.diff(leads.reshape(len(PROBES), 2, 2))[..., 0]
        change = np.where(np.isfinite(change[:, 0]), change[:, 0], np.nan_to_num(change[:, 1]))
        return np.sign(change.round(9))


def _atoms(line: Statement, equations: Equations) -> list[Atom]:
    try:
        return list(leaves(parse_terms(line.right, False), nonlinear_terms(equations.context)))
    except FormulaError as error:
        line.refuse(f"the terms are wrong. {error} For arithmetic, write = in place of ~.")


def _refuse_response_in_terms(equations: Equations, root: Expr, observed: Sequence[str]) -> None:
    lines = (equations.declared.get(key.name) for key in root.leaves if isinstance(key, Unknown))
    for line in filter(None, lines):
        for name in (name for atom in _atoms(line, equations) for name in atom.columns(observed)):
            if name in observed:
                line.refuse(f"{name} is part of the response, which can't predict itself.")


def _by_block(
    statements: Sequence[Statement], names: list[str], derived: Mapping[str, Counts]
) -> tuple[dict[str, list[Statement]], list[Statement]]:
    """Each block's lines, and the lines that are for none."""
    lines: dict[str, list[Statement]] = {name: [] for name in names}
    others = []
    for line in statements:
        blocks = responses_of(line)
        if line.scale not in CHANCES and not lines.keys() & set(blocks):
            others.append(line)
            continue
        for name in blocks:
            if name in derived:
                line.refuse(f"{name} follows from the counts. Write P({derived[name].name}) = ...")
            if name not in lines:
                line.refuse(f"there is no block {name}. The blocks are {listing(names)}.")
            if lines[name] and not {line.scale, lines[name][0].scale} <= set(CHANCES):
                line.refuse(f"{name} has an equation in line {lines[name][0].line}. Keep one.")
            lines[name].append(line)
    for name in (name for name, own in lines.items() if not own):
        raise FormulaError(
            f"No line says how likely {name} is. Write P({name} = label) = ... for each, or "
            f"P({name}) = ... for all; for a number, {name} = ..."
        )
    return lines, others


def _density(
    measure: Measure, lines: list[Statement], layout: Layout, equations: Equations
) -> Density:
    line = lines[0]
    if lines[1:]:
        lines[1].refuse(f"{measure.name} has an equation in line {line.line}. Keep one.")
    if isinstance(measure, Counts):
        return of_counts(measure, line, equations)
    formula = symbol(Formula(line, (measure.name,))) if line.sign == "~" else None
    given = None if measure.given is None else layout.block(measure.given)
    return of_number(measure, line, formula, given, equations)
