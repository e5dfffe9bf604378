"""The factors of a linear term: each names its columns and gives them as slots."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
from formulaic.transforms.contrasts import (
    Contrasts,
    CustomContrasts,
    DiffContrasts,
    HelmertContrasts,
    PolyContrasts,
)
from scipy import sparse

from loglin.engine.arrays import Array
from loglin.engine.slots import Slot
from loglin.errors import FormulaError, LimitError
from loglin.formula.transforms import limit_values
from loglin.formula.variables import Variable

# These have a dense matrix, and polynomials of a higher degree overflow.
MOST_LEVELS = {HelmertContrasts: 3000, DiffContrasts: 3000, PolyContrasts: 95}


@dataclass(frozen=True, eq=False)
class Inputs:
    """The values of a formula's variables, by row, by outcome within a row, and by item."""

    rows: int
    by_row: dict[str, Array]
    outcomes: int = 1
    by_outcome: dict[str, Array] = field(default_factory=dict)
    by_item: dict[str, Array] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return self.outcomes, self.rows

    def take(self, rows: Array | slice) -> "Inputs":
        count = len(range(self.rows)[rows]) if isinstance(rows, slice) else len(rows)
        return replace(self, rows=count, by_row={k: v[rows] for k, v in self.by_row.items()})


class Factor:
    """Columns, coded in full or reduced by one to leave room for a term of lower order."""

    spans_intercept = False
    # Whether its parameters keep their names, and so are the same ones, wherever it appears.
    is_shared = False
    # Whether its columns hold numbers, and not one level for each row.
    is_numeric = False

    def names(self, reduced: bool) -> list[str]:
        raise NotImplementedError

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Covariate(Factor):
    variable: Variable
    is_numeric = True

    @property
    def spans_intercept(self) -> bool:  # type: ignore[override]
        return self.variable.spans_intercept

    def names(self, reduced: bool) -> list[str]:
        return self.variable.labels[reduced:]

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        columns = inputs.by_row[self.variable.key].T[int(reduced) :]
        return [Slot(*column) for column in enumerate(columns)]


class Categorical(Factor):
    """A factor in the usual sense, coded and named as formulaic would."""

    def __init__(self, variable: Variable, label: str | None = None) -> None:
        """With a label, its parameters have that name wherever it appears."""
        self.variable, self._label = variable, label or variable.name
        self.is_shared = label is not None
        self.spans_intercept = variable.omitted is None
        self._codings: dict[bool, tuple[list[str], sparse.csr_array]] = {}

    def coding(self, reduced: bool) -> tuple[list[str], sparse.csr_array]:
        """The column names, and each level's row."""
        if reduced not in self._codings:
            self._codings[reduced] = self._code(reduced)
        return self._codings[reduced]

    def _code(self, reduced: bool) -> tuple[list[str], sparse.csr_array]:
        variable = self.variable
        assert variable.levels is not None
        levels = list(variable.levels)
        if variable.contrasts is not None and len(levels) > 1:
            return _with_contrasts(variable.name, levels, variable.contrasts, reduced)
        kept = [at for at, level in enumerate(levels) if level != variable.omitted][reduced:]
        names = [f"{self._label}[{'T.' * reduced}{levels[at]}]" for at in kept]
        entries = np.ones(len(kept)), (np.array(kept, dtype=int), np.arange(len(kept)))
        return names, sparse.csr_array(entries, shape=(len(levels), len(kept)))

    def names(self, reduced: bool) -> list[str]:
        return self.coding(reduced)[0]

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        codes, coding = inputs.by_row[self.variable.key], self.coding(reduced)[1]
        entries = np.diff(coding.indptr)
        if coding.shape[1] <= 1 or entries.max() > 1:
            limit_values(self.variable.name, max(len(codes), len(entries)), coding.shape[1])
            return [Slot(at, column[codes]) for at, column in enumerate(coding.T.toarray())]
        index, value = np.zeros(len(entries), dtype=np.int32), np.zeros(len(entries))
        index[entries > 0], value[entries > 0] = coding.indices, coding.data
        return [Slot(index[codes], None if (value == 1).all() else value[codes])]


def _with_contrasts(
    name: str, levels: list[Any], contrasts: Any, reduced: bool
) -> tuple[list[str], sparse.csr_array]:
    try:
        if isinstance(contrasts, type):
            contrasts = contrasts()
        if not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
        _limit_levels(name, len(levels), contrasts)
        matrix = contrasts.get_coding_matrix(levels, reduced, sparse=True)
        template = contrasts.get_factor_format(levels, reduced)
        fields = contrasts.get_coding_column_names(levels, reduced)
    except LimitError:
        raise
    except Exception as error:
        raise FormulaError(f"The contrasts of {name} don't fit its levels: {error}") from error
    return [template.format(name=name, field=f) for f in fields], sparse.csr_array(matrix)


def _limit_levels(name: str, levels: int, contrasts: Contrasts) -> None:
    most = MOST_LEVELS.get(type(contrasts), levels)
    if levels > most:
        raise LimitError(
            f"{name} has {levels:,} levels, and these contrasts allow {most:,}. Use the default "
            "contrasts, or for a trend poly(x, 3)."
        )


@dataclass(frozen=True, eq=False)
class SharedLevels(Factor):
    """One of several factors that index the same parameters, as in `MultHomog` and `Dref`."""

    variable: Variable
    positions: Array
    labels: list[str]
    is_shared = True

    def names(self, reduced: bool) -> list[str]:
        return self.labels

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        return [Slot(self.positions[inputs.by_row[self.variable.key]])]


@dataclass(frozen=True, eq=False)
class NamedParameter(Factor):
    """`Param(name)`: a constant that is the same parameter wherever it appears."""

    name: str
    is_shared = True

    def names(self, reduced: bool) -> list[str]:
        return [self.name]

    def slots(self, inputs: Inputs, reduced: bool) -> list[Slot]:
        return [Slot(0)]


Coded = tuple[Factor, bool]


def product_names(factors: Sequence[Coded]) -> list[str]:
    """The columns of an interaction; the first factor's vary fastest."""
    if len(factors) == 1:
        return factors[0][0].names(factors[0][1])
    columns = product(*(factor.names(reduced) for factor, reduced in reversed(factors)))
    return [":".join(reversed(parts)) or "Intercept" for parts in columns]


def product_slots(factors: Sequence[Coded], inputs: Inputs, start: int) -> list[Slot]:
    slots, stride = [Slot(start)], 1
    for factor, reduced in factors:
        own = factor.slots(inputs, reduced)
        if len(slots) > 1 and len(own) > 1:
            name = f"The interaction with {factor.names(reduced)[0]}"
            limit_values(name, inputs.rows, len(slots) * len(own))
        slots = [multiplied(a, b, stride) for b in own for a in slots]
        stride *= len(factor.names(reduced))
    return [slot for slot in slots if slot.loading.any()]


def multiplied(left: Slot, right: Slot, stride: int) -> Slot:
    index = right.index if stride == 1 else stride * right.index
    if not isinstance(left.index, int) or left.index:
        index = index + left.index
    values = [value for value in (left.value, right.value) if value is not None]
    value = values[0] * values[1] if len(values) == 2 else next(iter(values), None)
    return Slot(index, value, left.loading * right.loading)
