"""Measuring a covariate such as a timestamp from its own first value, while a regression is fitted.

That subtraction is exact, where sums of squares about 0 would lose every digit that varies.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from loglin.engine.arrays import ROUNDING, Array, Sparse, clean_difference, has_entries, unit_rows
from loglin.engine.directions import row_problem
from loglin.engine.slots import Slot
from loglin.engine.solvers import DENSE_INFERENCE_SIZE, factorise
from loglin.fitting.regression import Regression
from loglin.formula.factors import Inputs
from loglin.formula.tree import Fixed, Sum


@dataclass(frozen=True, eq=False)
class Origins:
    """A regression with such covariates moved, whose other parameters make up for it.

    Attributes:
        jacobian: Turns its coefficients into those of the regression as it was written.
    """

    regression: Regression
    jacobian: Sparse

    @classmethod
    def of(cls, regression: Regression, tree: Sum, free: Array) -> "Origins | None":
        """None if no covariate needs it, or the model changes with the origin of each that does."""
        inputs, size = regression.inputs, len(free)
        remote = [
            (key, k, column)
            for key, values in inputs.by_row.items()
            for k, column in enumerate(values.T if values.ndim == 2 else ())
            if Slot(0, column).is_remote() and column.all()
        ]
        if not remote or size > DENSE_INFERENCE_SIZE:
            return None
        plain = Sum(tuple(term for term in tree.linear if not term.random))
        rest = Sum(tuple(term for term in tree.terms if term not in plain.terms))
        free = free & ~np.isin(np.arange(size), rest.parameters()) & ~regression.compiled.is_random
        factors = [term.factor for term in rest.walk() if isinstance(term, Fixed)]
        elsewhere = {f.variable.key for f in factors if hasattr(f, "variable")}
        elsewhere = elsewhere.union(*(term.keys for term in rest.every_linear))
        jacobian = sparse.eye_array(size, format="csr")
        for key, k, column in (each for each in remote if each[0] not in elsewhere):
            at_0, at_1 = (_design(plain, _with(inputs, key, k, v), regression) for v in (0, 1))
            if (change := _absorbed(clean_difference(at_1, at_0), at_0, free)) is not None:
                inputs = _with(inputs, key, k, column - column[0])
                jacobian = sparse.csr_array(jacobian - column[0] * (jacobian @ change))
        is_moved = inputs is not regression.inputs
        return cls(replace(regression, inputs=inputs), jacobian) if is_moved else None

    @property
    def moved(self) -> Array:
        """The parameters whose values depend on the origins."""
        return np.diff(self.jacobian.indptr) > 1


def _with(inputs: Inputs, key: str, column: int, value: Array | float) -> Inputs:
    values = inputs.by_row[key].astype(float)
    values[:, column] = value
    return replace(inputs, by_row=inputs.by_row | {key: values})


def _design(tree: Sum, inputs: Inputs, regression: Regression) -> Sparse:
    """Less what any eliminated strata absorb."""
    size, strata = regression.compiled.size, regression.profiled
    rows = tree.bind(inputs, size, "sparse").at(np.zeros(size))[1].rows()
    if strata is None:
        return clean_difference(rows, 0 * rows)
    return clean_difference(rows, rows[np.unique(strata, return_index=True)[1][strata]])


def _absorbed(slopes: Sparse, others: Sparse, free: Array) -> Sparse | None:
    """M such that `others @ M` is `slopes`, using only free parameters; or None."""
    used = np.unique(slopes.indices)
    if not len(used):
        return slopes.T @ slopes
    basis = row_problem(others, free & has_entries(sparse.csr_array(others.T)))
    solver = factorise(basis, basis.evaluate(np.zeros(len(free))), "dense")
    mixture = solver.solve((others.T @ slopes[:, used]).toarray()).round(9)
    change = sparse.csr_array(mixture) @ unit_rows(used, len(free))
    is_exact = not clean_difference(others @ change, slopes, ROUNDING).nnz
    return change if is_exact and free[used].all() else None
