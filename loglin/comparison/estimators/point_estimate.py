"""What an estimator gives when it maximises no likelihood."""

from typing import NamedTuple

from loglin.engine.arrays import Array
from loglin.errors import DataError


class ScheduleError(DataError):
    """The matches played so far don't determine the ratings."""


class PointEstimate(NamedTuple):
    """Coefficients, of which strengths may be -inf, and what a reader must know of them."""

    coefficients: Array
    method: str
    notes: list[str]
