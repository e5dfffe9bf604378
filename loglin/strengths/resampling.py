"""The parameters of many resamples of a small log-linear model, found together."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from loglin.contests.matches import Matches
from loglin.engine.arrays import Array
from loglin.engine.batched import Batch
from loglin.engine.threads import one_thread
from loglin.errors import ConvergenceError
from loglin.progress import progress
from loglin.strengths.fitted import Maximised
from loglin.strengths.normalisation import levellings

Draw = Callable[[np.random.Generator], Matches]


def resampled_parameters(fitted: Maximised, draw: Draw, seeds: Sequence[Any]) -> Array | None:
    """Resamples by parameters, with NaN for an alias; None if the model needs a fit for each.

    The first resample of each kind gets an ordinary fit, which proves what is infinite in them all.
    """
    task, cells, is_limit = fitted.result.task, fitted.cells, fitted.is_limit
    if task.tied or task.penalties or cells.batches[1:] or cells.matches.response.measures:
        return None
    start = np.where(task.problem.free & is_limit, 0, fitted.result.solution.coefficients)
    if not (batch := Batch.of(task.problem, start)):
        return None
    imagined = [part.y.ravel() for part in task.problem.parts[1:]]
    found, kinds = np.full((len(seeds), len(start)), np.nan), dict[bytes | None, _Kind]()
    with one_thread(), np.errstate(all="ignore"):
        for first in progress(range(0, len(seeds), batch.width), "Bootstrap"):
            drawn = [draw(np.random.default_rng(own)) for own in seeds[first : first + batch.width]]
            counts = [
                np.concatenate([cells.recounted(own).counts.ravel(), *imagined]) for own in drawn
            ]
            values, vanishing, keys = batch.maximise(np.array(counts, dtype=float).T.copy())
            for k, key in enumerate(keys):
                if key in kinds:
                    kinds[key].members[first + k] = values[:, k]
                    continue
                with suppress(ConvergenceError):
                    kind = _Kind(cast(Maximised, fitted.refit(drawn[k])))
                    found[first + k] = kind.own
                    if key and kind.bears_out(values[:, k], vanishing[:, k]):
                        kinds[key] = kind
        for kind in (kind for kind in kinds.values() if kind.members):
            found[[*kind.members]] = kind.reported(np.array([*kind.members.values()]))
    return found


class _Kind:
    """One resample's own fit, and the coefficients of others that have its limits and aliases."""

    def __init__(self, fitted: Maximised) -> None:
        self.own = np.where(fitted.estimates.aliased, np.nan, fitted.parameters)
        self.members: dict[int, Array] = {}
        self._levellings = list(levellings(fitted.result.estimates(), fitted.cells))
        parts = fitted.result.solution.problem.parts
        self._dropped = np.concatenate(
            [np.zeros(p.size, bool) if p.dropped is None else p.dropped.ravel() for p in parts]
        )

    def reported(self, values: Array) -> Array:
        moved = sum((own.moves @ own.amounts(values)[0].T for own in self._levellings), values.T)
        return np.where(np.isfinite(self.own), moved.T, self.own)

    def bears_out(self, values: Array, vanishing: Array) -> bool:
        is_same = np.allclose(self.reported(values[None]), self.own, 1e-6, 1e-7, equal_nan=True)
        return is_same and np.array_equal(vanishing, self._dropped)
