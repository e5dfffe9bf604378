"""Other points that fit as a nonlinear limit does, at which new rows may be predicted otherwise.

A stand-in is far enough out for the fitted rows alone. A new row may lie where a curve has yet to
fade, or in the gap within which a step could be anywhere. No tangent shows either.
"""

import numpy as np

from loglin.engine.arrays import Array
from loglin.engine.part import Part
from loglin.engine.runaways import MOST_SUSPECTS

# In units of the predictor: the most that a fitted cell may change, and what counts in a new row.
LEVEL, MOVED = 1e-4, 1e-2
# A logarithm overflows at the first of these.
STRETCHES = (1e6, 1e3, 30.0, 2.0)
STRIDES, BISECTIONS = 4.0 ** np.arange(-8, 4), 12


class Plateau:
    """`shown` are the parameters as reported, and `values` their finite stand-ins."""

    def __init__(self, part: Part, values: Array, shown: Array) -> None:
        self._part, self._values, self._shown = part, values, shown
        self._eta = part.predictor.at(values)[0]
        self._is_gone = (part.prior_weights() > 0) & ~part.live
        self._outwards = np.sign(part.family.link.link(part.y))

    def points(self) -> list[Array]:
        """One far out towards the limit, then those reached from it by one parameter alone."""
        loose, far = np.flatnonzero(~np.isfinite(self._shown)), self._values
        if len(loose) > MOST_SUSPECTS:
            return [far]
        alone = [np.arange(len(far)) == index for index in loose]
        for chosen in ~np.isfinite(self._shown), np.isinf(self._shown), *alone:
            far = self._stretched(far, chosen)
        steps = []
        for index, own in zip(loose, alone, strict=True):
            ways = [1, -1] if np.isnan(self._shown[index]) else [np.sign(self._shown[index])]
            steps += [way * own * (abs(far[index]) or 1) for way in ways]
        return [far, *(self._slid(far, step) for step in steps)]

    def _stretched(self, point: Array, chosen: Array) -> Array:
        tries = (np.where(chosen, point * factor, point) for factor in STRETCHES)
        return next(filter(self._is_level, tries), point)

    def _slid(self, point: Array, step: Array) -> Array:
        low = 0.0
        for high in STRIDES:
            if not self._is_level(point + high * step):
                break
            low = high
        for _ in range(BISECTIONS * bool(0 < low < high)):
            middle = (low + high) / 2
            low, high = (middle, high) if self._is_level(point + middle * step) else (low, middle)
        return point + low * step

    def _is_level(self, point: Array) -> bool:
        part = self._part
        change = part.predictor.at(point)[0] - self._eta
        is_kept = np.abs(change) < LEVEL * part.unit
        is_further = change * self._outwards > 0
        return bool(is_kept[part.live].all() and (is_kept | is_further)[self._is_gone].all())
