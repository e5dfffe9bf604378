"""The exceptions that loglin raises. All derive from `LoglinError`."""

from typing import Any


class LoglinError(Exception):
    """The base of every error that loglin raises on purpose."""


class DataError(LoglinError, ValueError):
    """The data can't be used as they are."""


class ModelError(LoglinError, ValueError):
    """A declaration or an argument is not valid."""


class FormulaError(ModelError):
    """A formula, a condition or an expression is malformed."""


class LimitError(LoglinError, ValueError):
    """A request is past one of the documented size limits."""


class ConvergenceError(LoglinError, RuntimeError):
    """The iterations found no estimate.

    Attributes:
        state: The best attempt's last iterate, with its `coefficients`, `deviance` and `score`.
        params: Its coefficients by name, which `start=` accepts.
        moving: The next step in each parameter that was still moving, longest first. A step is
            measured in the standard errors that it would have with the others fixed.
        iterations: The number of steps that it took.
    """

    def __init__(
        self, message: str, state: Any = None, moving: Any = None, iterations: int = 0
    ) -> None:
        super().__init__(message)
        self.state, self.moving, self.iterations = state, moving, iterations
        self.params: Any = None
