"""A regression compiled for the engine: its response, weights, offset and eliminated factor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd

from loglin.data.table import Table, plain
from loglin.engine.arrays import Array, has_entries, ratio
from loglin.engine.families import Family, is_log_linear
from loglin.engine.part import LinearPredictor, Part
from loglin.engine.problem import Problem
from loglin.engine.repeated import RepeatedDesign
from loglin.engine.slots import Slot
from loglin.engine.strata import FactorStrata
from loglin.errors import DataError, FormulaError
from loglin.formula.compiler import Compiled, Compiler
from loglin.formula.expressions import Expr
from loglin.formula.factors import Covariate, Factor, Inputs
from loglin.formula.inventory import complete_rows, leaves, nonlinear_terms
from loglin.formula.patsy_terms import PatsyMatrix, response_columns
from loglin.formula.quantities import Names, derived_from
from loglin.formula.statements import lone_formula, parse_statements
from loglin.formula.syntax import Atom, parse_response, parse_terms, sides
from loglin.formula.tree import Linear, Sum
from loglin.formula.variables import Variable
from loglin.formula.written import Assembly, Mean, atoms_of

ELIMINATED = "(eliminated)"


@dataclass(frozen=True, eq=False)
class Eliminated:
    """The strata that some columns define together."""

    columns: tuple[str, ...]
    levels: pd.Index
    codes: Array

    @classmethod
    def of(cls, table: Table, columns: Sequence[str]) -> "Eliminated":
        labels = joint_labels(table, columns)
        if labels.dtype == np.int64 and labels.is_monotonic_increasing:
            # Long data usually come in order of their strata, and then need no hashing.
            is_new = np.r_[True, np.diff(labels.to_numpy()) != 0]
            codes, levels = np.cumsum(is_new) - 1, labels[is_new]
        else:
            codes, levels = labels.factorize()
        return cls(tuple(columns), levels.set_names(list(columns)), codes)

    def find(self, table: Table) -> Array:
        labels = joint_labels(table, self.columns)
        codes = self.levels.get_indexer(labels)
        if (codes < 0).any():
            problem = f"The fit has no stratum {plain(labels[codes.argmin()])!r}, as"
            cure = f"Only the fitted levels of {', '.join(self.columns)} can be predicted."
            table.refuse(codes < 0, problem, cure)
        return codes


@dataclass(frozen=True, eq=False)
class StratumLevels(Factor):
    """An eliminated factor as ordinary parameters."""

    labels: list[str]

    def names(self, reduced: bool) -> list[str]:
        return self.labels

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        return [Slot(inputs.by_row[ELIMINATED])]


def _with_strata(inputs: Inputs, codes: Array) -> Inputs:
    return replace(inputs, by_row=inputs.by_row | {ELIMINATED: codes})


def _with_hidden_levels(compiled: Compiled, count: int) -> Compiled:
    """Profiling a stratum is sound only where it has one maximum, inside the range of the mean."""
    labels = [f"{ELIMINATED}[{level}]" for level in range(count)]
    span = range(compiled.size, compiled.size + count)
    term = Linear(ELIMINATED, ((StratumLevels(labels), False),), span)
    tree = Sum((term, *compiled.tree.terms))
    names = Names(compiled.names + labels, derived_from(compiled.names))
    return replace(compiled, tree=tree, names=names, hidden=count)


def joint_labels(table: Table, columns: Sequence[str]) -> pd.Index:
    values = [table[name] for name in columns]
    return pd.MultiIndex.from_arrays(values) if values[1:] else pd.Index(values[0])


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows to predict, of which those that are `usable` have been read."""

    index: pd.Index
    usable: Array
    inputs: Inputs
    offset: Array | None
    strata: Array | None

    def frame(self, columns: Mapping[str, Array]) -> pd.DataFrame:
        values = np.full((len(columns), len(self.index)), np.nan)
        values[:, self.usable] = np.reshape(
            list(columns.values()), (len(columns), self.inputs.rows)
        )
        return pd.DataFrame(values.T, self.index, list(columns))


@dataclass(frozen=True, eq=False)
class Regression:
    """The complete rows of some data, ready to fit.

    Attributes:
        used: Which rows of `table` they are.
        trials: Each row's successes and failures together, if the response gives both.
    """

    table: Table
    used: Array
    compiled: Compiled
    inputs: Inputs
    family: Family
    y: Array
    weights: Array | None
    offset: Array | None
    eliminated: Eliminated | None
    trials: Array | None = None
    response: Variable | None = None
    problem_type: ClassVar[type[Problem]] = Problem

    @property
    def index(self) -> pd.Index:
        self.require_rows("A result for each row")
        return self.table.frame.index[self.used]

    @property
    def size(self) -> int:
        """The number of rows that have any weight."""
        return len(self.y) if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def dropped(self) -> pd.Index:
        return self.table.frame.index[~self.used]

    def require_rows(self, what: str) -> None:
        """Refuse if the rows are not at hand."""

    @property
    def profiled(self) -> Array | None:
        """Each row's stratum, if the engine profiles them out."""
        return self.eliminated.codes if self.eliminated and not self.compiled.hidden else None

    def null(self) -> "Regression":
        """The same rows, with only an intercept and any eliminated factor."""
        compiled = Compiled(Sum((Linear("Intercept", (), range(1)),)), ["Intercept"], {})
        hidden = self.compiled.hidden
        return replace(self, compiled=_with_hidden_levels(compiled, hidden) if hidden else compiled)

    def own_rows(self) -> NewRows:
        every = np.ones(len(self.y), bool)
        return NewRows(self.index, every, self.inputs, self.offset, self.profiled)

    def _readable(self, table: Table) -> Array:
        strata_columns = self.eliminated.columns if self.eliminated else ()
        usable = complete_rows([Atom(name, is_column=True) for name in strata_columns], table)
        for variable in self.compiled.variables.values():
            if not variable.is_optional:
                usable &= variable.complete(table)
        return usable

    def complete(self, table: Table, weights: Any, offset: Any) -> Array:
        """Which of some other rows could be fitted."""
        given = [~np.isnan(table.numbers(name)) for name in (weights, offset) if name is not None]
        return np.all(
            [self._readable(table), cast(Variable, self.response).complete(table), *given], 0
        )

    def like(self, table: Table, used: Array, weights: Any, offset: Any) -> "Regression":
        """Other rows with the same parameters, among which any strata's are."""
        rows, variable = table.take(used), cast(Variable, self.response)
        read, response = self.read(rows, offset), variable.numbers(rows)
        weights = None if weights is None else rows.weights(weights)
        y, weights = _with_trials(variable.name, response, weights, self.family, rows)
        given = y, weights, read.offset, None, trials_of(response)
        return Regression(table, used, self.compiled, read.inputs, self.family, *given)

    def read(self, table: Table, offset: Any) -> NewRows:
        usable = self._readable(table)
        rows, offsets = (
            table.take(usable),
            None if offset is None else read_offset(table, offset)[usable],
        )
        strata = self.eliminated.find(rows) if self.eliminated else None
        inputs = self.compiled.read(rows)
        if strata is not None and self.compiled.hidden:
            inputs, strata = _with_strata(inputs, strata), None
        return NewRows(table.frame.index, usable, inputs, offsets, strata)

    def with_compiled(self, compiled: Compiled) -> "Regression":
        return replace(self, compiled=compiled)

    def batch_inputs(self) -> list[Inputs]:
        return [self.inputs]

    def check(self, coefficients: Array, is_start: bool) -> None:
        """The family has its own range."""

    def refuse_impossible_rows(self) -> None:
        """Where no start is valid, the cause may be a row whose mean no parameter moves."""
        (part,) = self.parts(self.compiled.tree, "sparse")
        with np.errstate(all="ignore"):
            eta, design = part.predictor.at(np.full(self.compiled.size, 0.1))
            means = self.family.link.inverse(eta[0])
        is_stuck = np.isin(means, self.family.support) & ~has_entries(design.rows())
        if (wrong := (is_stuck | np.isinf(eta[0])) & part.live[0] & (means != self.y)).any():
            y, mean = self.y[wrong][0], means[wrong][0]
            self.table.take(self.used).refuse(
                wrong,
                f"The response is {y:g}, but the model makes its mean {mean:g}",
                "Give the curve a background level, or leave the row out.",
            )

    def edges(self) -> None:
        return None

    def first_guess(self, tree: Sum) -> None:
        return None

    def _repeated(self, tree: Sum, form: str) -> LinearPredictor | None:
        is_counts = self.profiled is not None and is_log_linear(self.family)
        if not (is_counts and form == "auto" and self.compiled.size) or tree.nonlinear:
            return None
        line = tree.line(self.inputs, _row(self.offset))
        design = RepeatedDesign.of(line.slots, cast(Array, self.profiled), self.compiled.size)
        return LinearPredictor(design, line.offset, line.has_remote_covariate) if design else None

    def parts(self, tree: Sum, form: str) -> list[Part]:
        predictor = self._repeated(tree, form) or tree.bind(
            self.inputs, self.compiled.size, form, _row(self.offset)
        )
        strata = None if self.profiled is None else FactorStrata(self.profiled[None])
        weights, trials = _row(self.weights), _row(self.trials)
        part = Part(predictor, self.family, self.y[None], weights, strata, trials=trials)
        return [part.with_certain_cells()]


def _row(values: Array | None) -> Array | None:
    return None if values is None else values[None]


def compile_regression(
    formula: Any,
    table: Table,
    family: Family,
    eliminate: Sequence[str],
    weights: Any,
    offset: Any,
    context: Mapping[str, Any] | None,
    varying: Atom | None = None,
) -> Regression:
    """`varying` is the one factor that varies within the eliminated strata, if there is one."""
    weights = None if weights is None else table.weights(weights)
    offset = None if offset is None else read_offset(table, offset)
    used = np.ones(len(table), dtype=bool)
    for missing in (*(table[name].isna() for name in eliminate), weights, offset):
        if missing is not None:
            used &= ~(np.isnan(missing) if missing.dtype == float else missing.to_numpy())
    if isinstance(formula, tuple):
        read = _from_matrices(formula, table, used)
    elif (lone := lone_formula(formula)) is not None or not isinstance(formula, str):
        read = _from_formula(lone, table, used, eliminate, context, varying)
    else:
        mean = Mean(parse_statements(formula), context or {})
        has_additions = bool(eliminate) or offset is not None
        family, root = mean.predictor(family, has_additions, mean.response.columns(table))
        read = _from_equations(mean, root, table, used)
    used, compiled, inputs, variable, response = read
    name = variable.name if variable else "The response"
    rows = table.take(used)
    weights, offset = (None if given is None else given[used] for given in (weights, offset))
    y, weights = _with_trials(name, response, weights, family, rows)
    eliminated = Eliminated.of(rows, eliminate) if eliminate else None
    # Profiled counts are multinomial, but any other profile would restrict a marginal likelihood.
    # Nor can a stratum be profiled from part of its rows.
    is_mixed = compiled.tree.effects and not is_log_linear(family)
    if eliminated and (family.walls or not family.is_concave or is_mixed or not table.is_whole):
        compiled = _with_hidden_levels(compiled, len(eliminated.levels))
        inputs = _with_strata(inputs, eliminated.codes)
    given = y, weights, offset, eliminated, trials_of(response), variable
    return Regression(table, used, compiled, inputs, family, *given)


def read_offset(table: Table, given: Any) -> Array:
    offset = table.vector(given, "offset")
    table.forbid(np.isinf(offset), "The offset is infinite", "Drop rows that have no exposure.")
    return offset


def _from_formula(
    formula: str,
    table: Table,
    used: Array,
    eliminated: Sequence[str],
    context: Any,
    varying: Atom | None,
) -> tuple[Array, Compiled, Inputs, Variable | None, Array]:
    left, right = sides(formula)
    response, expression = parse_response(left), parse_terms(right, True)
    atoms = [response, *leaves(expression, nonlinear_terms(context or {}))]
    used = _require_rows(used & complete_rows(atoms, table))
    compiler = Compiler(table.take(used), context)
    compiler.eliminated, compiler.varying = eliminated, varying
    variable = Variable(response, compiler.table, compiler.context)
    y = variable.numbers(compiler.table)
    return used, *compiler.compile(expression), variable, y


def _from_equations(
    mean: Mean, root: Expr, table: Table, used: Array
) -> tuple[Array, Compiled, Inputs, Variable | None, Array]:
    response = mean.response
    if response.is_column and response.text not in table:
        raise DataError(
            f"{mean.line.where()} {response.text} must be the response, since no line uses it. "
            f"{table.describe_absent(response.text)}"
        )
    used = _require_rows(used & complete_rows([response, *atoms_of(mean.equations)], table))
    compiler = Compiler(table.take(used), mean.context)
    variable = Variable(response, compiler.table, compiler.context)
    y = variable.numbers(compiler.table)
    assembly = Assembly(mean.equations, compiler)
    return used, *assembly.compiled(assembly.tree(root)), variable, y


def _from_matrices(
    pair: tuple[Any, ...], table: Table, used: Array
) -> tuple[Array, Compiled, Inputs, Variable | None, Array]:
    if len(pair) != 2 or len(pair[0]) != len(pair[1]):
        raise DataError("In place of a formula, pass (y, X) with as many rows in each.")
    variable = PatsyMatrix(pair[1])
    y, columns = response_columns(pair[0]), np.array(pair[1], dtype=float)
    index, own = table.frame.index, getattr(pair[1], "index", None)
    present = (
        np.ones(len(table), dtype=bool)
        if len(y) == len(table)
        else index.isin([] if own is None else own)
    )
    if present.sum() != len(y) or (own is not None and not index[present].equals(own)):
        raise DataError(
            "The design's rows can't be matched to the data's. Build it from the same data with "
            "return_type='dataframe', which keeps the row labels."
        )
    kept = used[present] & ~np.isnan(np.c_[y, columns]).any(axis=1)
    used = present.copy()
    used[present] = kept
    rows = table.take(_require_rows(used))
    values = variable.as_numbers(columns[kept], rows)
    rows.forbid(np.isinf(y[kept]).any(axis=1), "The response is infinite", "Correct it.")
    term = Linear(variable.name, ((Covariate(variable), False),), range(values.shape[1]))
    compiled = Compiled(Sum((term,)), variable.labels, {variable.name: variable})
    return used, compiled, Inputs(len(rows), {variable.name: values}), None, y[kept]


def _require_rows(used: Array) -> Array:
    if not used.any():
        raise DataError("No row has a value in every column that the model uses.")
    return used


def trials_of(response: Array) -> Array | None:
    return response.sum(axis=1) if response.shape[1] == 2 else None


def _with_trials(
    name: str, response: Array, weights: Array | None, family: Family, table: Table
) -> tuple[Array, Array | None]:
    """Without its trials, a proportion would count as one. A half may be a tie, which does."""
    y, weights = checked_response(name, response, weights, family, table)
    if weights is None and family.support == (0, 1) and family.dispersion:
        cure = "Give the trials as weights=, or use family='quasibinomial'."
        table.forbid(y % 0.5 > 0, f"{name} is a proportion of an unknown number of trials", cure)
    return y, weights


def checked_response(
    name: str, response: Array, weights: Array | None, family: Family, table: Table
) -> tuple[Array, Array | None]:
    """The response and prior weights; successes and failures become proportions of their sum."""
    y = response[:, 0]
    if (trials := trials_of(response)) is not None and family.support == (0, 1):
        table.forbid(response.min(axis=1) < 0, f"{name} has a negative count", "Correct it.")
        y, weights = ratio(y, trials), trials if weights is None else trials * weights
    elif response.shape[1] != 1:
        raise FormulaError(f"{name} must be one column, or for a binomial cbind(wins, losses).")
    if weights is not None and not weights.any():
        raise DataError("Every row has weight 0, so there is nothing to fit.")
    if not (admitted := family.admits(y)).all():
        low, high = family.support
        start = "from" if family.reaches_bounds else "above"
        cure = f"The {family.name} family needs values {start} {low:g}"
        cure += f" to {high:g}: for counts, write cbind(successes, failures)." if high == 1 else "."
        table.refuse(~admitted, f"{name} is {y[admitted.argmin()]:g}", cure)
    return y, weights
