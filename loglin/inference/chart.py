"""From the parameters that were fitted to those that are reported."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, unit_rows


class Chart(NamedTuple):
    """Reported parameters whose derivative in the fitted ones is `identity - moves @ gauges`."""

    values: Array
    moves: Sparse
    gauges: Sparse

    @classmethod
    def linear(cls, coefficients: Array, jacobian: Sparse) -> "Chart":
        moves = sparse.eye_array(len(coefficients), format="csr") - jacobian
        gauges = unit_rows(np.unique(moves.indices), len(coefficients))
        return cls(jacobian @ coefficients, sparse.csr_array(moves @ gauges.T), gauges)

    def after(self, earlier: "Chart | None") -> "Chart":
        """This chart applied to the values of an earlier one."""
        if earlier is None:
            return self
        gauges = self.gauges - (self.gauges @ earlier.moves) @ earlier.gauges
        moves = sparse.hstack([self.moves, earlier.moves], "csr")
        return Chart(self.values, moves, sparse.vstack([gauges, earlier.gauges], "csr"))
