"""patsy's tensor-product smooths and ready-made design matrices, as variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from loglin.engine.arrays import Array
from loglin.errors import DataError
from loglin.formula.table import Table
from loglin.formula.variables import Variable


class TensorSmooth(Variable):
    """`te(cr(x, df=4), cr(z, df=4))`, evaluated by patsy."""

    _design: Any = None

    def _run(self, source: str, data: dict[str, Any]) -> Array:
        import patsy

        if self._design is None:
            # patsy's designs don't pickle, so keep what is needed to learn this one again.
            training = self._state.setdefault("training", data)
            terms = patsy.ModelDesc([], [patsy.Term([patsy.EvalFactor(source)])])
            scope = patsy.EvalEnvironment([{"np": np, **self._context}])
            self._design = patsy.dmatrix(terms, training, scope, "raise").design_info
        return np.asarray(patsy.build_design_matrices([self._design], data, "raise")[0])

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_design": None}


class PatsyMatrix(Variable):
    """A design matrix that the caller built, which knows how to build itself from new data."""

    def __init__(self, matrix: Any) -> None:
        self.name, self.columns, self.levels = "design matrix", [], None
        self.key = self.name
        self._design = getattr(matrix, "design_info", None)
        names = self._design.column_names if self._design else getattr(matrix, "columns", None)
        if np.ndim(matrix) != 2 or names is None:
            raise DataError("The design must be a patsy design matrix or a data frame of numbers.")
        self.labels = [str(name) for name in names]

    def read(self, table: Table) -> Array:
        import patsy

        frame = table.frame
        if self._design is not None and self._design.terms is not None:
            try:
                built = patsy.build_design_matrices([self._design], frame, "raise")[0]
            except patsy.PatsyError as error:
                raise DataError(f"patsy can't build the design for these data: {error}") from None
            return self.as_numbers(np.asarray(built), table)
        if not pd.Index(self.labels).isin(frame.columns).all():
            raise DataError(
                "This fit has no patsy design to rebuild (they don't pickle). Pass a data frame "
                "with the design matrix's own columns."
            )
        return self.as_numbers(frame[self.labels], table)

    def __getstate__(self) -> Mapping[str, Any]:
        return self.__dict__ | {"_design": None}
