"""Ready-made design matrices, such as patsy's, in place of a formula."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from loglin.data.table import Table, listing
from loglin.engine.arrays import Array
from loglin.errors import DataError
from loglin.formula.recipes import agree, depends_on_other_rows
from loglin.formula.transforms import by_row
from loglin.formula.variables import Variable


class PatsyMatrix(Variable):
    """A design matrix that the caller built, which knows how to build itself from new data."""

    def __init__(self, matrix: Any) -> None:
        self.name, self.columns, self.levels = "design matrix", [], None
        self.key, self.kinds, self._recipe = self.name, {}, None
        self._design = getattr(matrix, "design_info", None)
        names = self._design.column_names if self._design else getattr(matrix, "columns", None)
        if np.ndim(matrix) != 2 or names is None:
            raise DataError("The design must be a patsy design matrix or a data frame of numbers.")
        self.labels = [str(name) for name in names]

    def complete(self, table: Table) -> Array:
        built = self._built(table.frame.reset_index(drop=True)).dropna()
        return np.isin(np.arange(len(table)), built.index)

    def read(self, table: Table) -> Array:
        return self.as_numbers(self._built(table.frame).to_numpy(), table)

    def _built(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The design, for at least the rows that lack no value."""
        import patsy

        if self._design is None or self._design.terms is None:
            if not pd.Index(self.labels).isin(frame.columns).all():
                raise DataError(
                    "This fit has no patsy design to rebuild (they don't pickle). Pass a data "
                    "frame with the design matrix's own columns."
                )
            return frame[self.labels]
        try:
            with np.errstate(all="ignore"):
                built = patsy.build_design_matrices([self._design], frame, return_type="dataframe")
        except patsy.PatsyError as error:
            raise DataError(f"patsy can't build the design for these data: {error}") from None
        self._refuse_what_relearns(self._design, frame)
        return built[0]

    def _refuse_what_relearns(self, design: Any, frame: pd.DataFrame) -> None:
        """patsy keeps neither summaries nor the fitted rows, so try the new ones among others."""
        rows, numbers = len(frame), frame.select_dtypes("number").astype(float)
        moved = (numbers + side * (2 * numbers.abs().max() + 1) for side in (-1, 1))
        others = (frame.assign(**{str(k): v for k, v in each.items()}) for each in moved)
        companies = [pd.concat([other, frame, other], ignore_index=True) for other in others]
        for (factor, info), company in product(design.factor_infos.items(), companies):
            same = True
            # The made-up rows may be outside a function's range, which shows nothing.
            with suppress(Exception), np.errstate(all="ignore"):
                values = [factor.eval(info.state, each) for each in (frame, company)]
                alone, among = (by_row(_unboxed(value), rows) for value in values)
                same = agree(alone, [column[rows : 2 * rows] for column in among])
            if not same:
                raise depends_on_other_rows(factor.name())

    def __getstate__(self) -> Mapping[str, Any]:
        return self.__dict__ | {"_design": None}


def _unboxed(value: Any) -> Any:
    """What is inside patsy's C(...)."""
    return value.data if hasattr(value, "contrast") else value


def response_columns(matrix: Any) -> Array:
    """The response as numbers. patsy gives a factor, even of truth values, a column a level."""
    values = np.array(matrix, dtype=float).reshape(len(matrix), -1)
    design = getattr(matrix, "design_info", None)
    names = [str(n) for n in (design.column_names if design else getattr(matrix, "columns", ()))]
    if len(names) == 2 and names[0].endswith("[False]") and names[1].endswith("[True]"):
        return values[:, 1:]
    factors = (design and design.factor_infos) or {}
    if any(info.type == "categorical" for info in factors.values()):
        raise DataError(
            f"The response is a factor, with the columns {listing(names)}. Make it a truth value, "
            "as in I(y == 'yes') ~ x, or use ll.multinomial."
        )
    return values
