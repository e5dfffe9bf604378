"""The entries of a Jacobian, as terms give them."""

from typing import NamedTuple

import numpy as np

from loglin.engine.arrays import Array

Shape = tuple[int, int]
EVERY_OUTCOME = np.ones((1, 1))


class Slot(NamedTuple):
    """One entry in each row of a design: cell (k, r) has `loading[k] * value[r]` at `index[r]`.

    A factor is one slot however many levels it has, and a covariate is a slot whose index is the
    same in all rows. In a nonlinear term's Jacobian the loading varies by row as well.
    """

    index: int | Array  # type: ignore[assignment]
    value: Array | None = None
    loading: Array = EVERY_OUTCOME

    def entries(self) -> Array:
        if self.value is None:
            return self.loading
        is_one = self.loading.size == 1 and self.loading[0, 0] == 1
        return np.atleast_2d(self.value) if is_one else self.loading * self.value

    def lean(self, rows: int) -> "Slot":
        """With `EVERY_OUTCOME` for a loading that is the same in all, and a native index."""
        slot = (
            self if isinstance(self.index, int) else self._replace(index=self.index.astype(np.intp))
        )
        if np.ptp(slot.loading):
            return slot
        return slot._replace(loading=EVERY_OUTCOME).times(self.loading[:1, :1], rows)

    def times(self, factor: Array, rows: int) -> "Slot":
        """Slots that load every outcome alike come to share the factor, as their loading."""
        factor = np.atleast_2d(factor)
        if len(factor) > 1:
            is_plain = self.loading is EVERY_OUTCOME
            return self._replace(loading=factor if is_plain else self.loading * factor)
        if factor.size == 1 and factor.item() == 1:
            return self
        value = factor[0] if self.value is None else self.value * factor[0]
        return self._replace(value=np.broadcast_to(value, rows))

    def is_plain(self) -> bool:
        return self.value is None and self.loading is EVERY_OUTCOME

    def is_remote(self) -> bool:
        """Whether its values, other than 0, differ by under a thousandth, judged on a sample."""
        if self.value is None:
            return False
        sample = self.value[:: 1 + len(self.value) // 1009]
        sizes = np.abs(sample[sample != 0])
        return bool(len(sizes) and 0.999 * sizes.max() < sizes.min() < sizes.max())

    def is_constant(self) -> bool:
        """Whether it is the same in every row, as an outcome's attribute is."""
        return isinstance(self.index, int) and self.value is None
