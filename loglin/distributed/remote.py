"""Parts that stay on the workers, which add up the score and the information of each step."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
from distributed import futures_of

from loglin.engine.arrays import Array
from loglin.engine.information import Information
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State
from loglin.errors import ModelError


def fetch(*remotes: Any) -> tuple[Any, ...]:
    """Compute them where their data are, which need not be on the current scheduler."""
    futures = futures_of(list(remotes))
    clients = {future.client for future in futures}
    gone = ModelError(
        "This fit's matches were on a Dask cluster that has closed or restarted. Ask for results "
        "while it runs, or pickle the fit then, which gathers them."
    )
    if any(client is None or client.status != "running" for client in clients):
        raise gone
    if any(future.cancelled() for future in futures):
        raise gone
    try:
        return dask.compute(*remotes, scheduler=next(iter(clients), None))
    except CancelledError:
        raise gone from None


class RemotePart:
    """Stands for a `Part` on a worker, and knows the few facts that every step asks of it.

    For anything else, which is rare, it fetches the part; one is held at a time.
    """

    FACTS = (
        "family",
        "is_data",
        "is_linear",
        "is_scored",
        "is_multinomial",
        "has_remote_covariate",
        "unit",
        "size",
        "magnitude",
        "dropped",
        "saturated",
    )

    def __init__(self, remote: Any, facts: dict[str, Any], fetched: dict[Any, Part]) -> None:
        self.remote, self._facts, self._fetched = remote, facts, fetched

    @classmethod
    def of(cls, remotes: Sequence[Any]) -> list[Any]:
        remotes, fetched = dask.persist(*remotes), dict[Any, Part]()
        facts = dask.compute(*(dask.delayed(_facts)(remote) for remote in remotes))
        return [cls(remote, own, fetched) for remote, own in zip(remotes, facts, strict=True)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._facts:
            return self._facts[name]
        if self.remote.key not in self._fetched:
            self._fetched.clear()
            (self._fetched[self.remote.key],) = fetch(self.remote)
        return getattr(self._fetched[self.remote.key], name)

    def __reduce__(self) -> Any:
        # A pickle must outlive the cluster.
        return replace, fetch(self.remote)

    def _changed(self, change: Callable[..., Part], *arguments: Any, **facts: Any) -> "RemotePart":
        remote = dask.delayed(change)(
            self.remote, *(dask.delayed(a, traverse=False) for a in arguments)
        )
        return RemotePart(remote, self._facts | facts, self._fetched)

    def without(self, cells: Array) -> "RemotePart":
        if not cells.any():
            return self
        return self._changed(
            Part.without, cells, dropped=cells if self.dropped is None else cells | self.dropped
        )

    def evenly_weighted(self) -> "RemotePart":
        return self._changed(Part.evenly_weighted, dropped=None)

    def with_predictor(self, wrap: Callable[[Any], Any]) -> "RemotePart":
        return self._changed(Part.with_predictor, wrap)


def _facts(part: Part) -> dict[str, Any]:
    wanted = RemotePart.FACTS if part.is_multinomial else RemotePart.FACTS[:-1]
    return {name: getattr(part, name) for name in wanted}


@dataclass(frozen=True, eq=False)
class RemoteProblem(Problem):
    """The scoring loop sees no difference."""

    def _each(self, function: Callable[..., Any], *arguments: Any) -> Sequence[Any]:
        shared = [dask.delayed(argument, traverse=False) for argument in (self.free, *arguments)]
        parts = (
            p.remote if isinstance(p, RemotePart) else dask.delayed(p, traverse=False)
            for p in self.parts
        )
        return fetch(*(dask.delayed(function)(part, *shared) for part in parts))

    def deviance(self, coefficients: Array) -> float:
        state = self.evaluate(coefficients)
        return state.deviance if state.is_valid else np.inf

    def _evaluate(self, coefficients: Array, informs: bool = True) -> State:
        information, states = Information(self.size), self._each(_evaluate, coefficients)
        for state in states:
            information.add(state.information)
        return State.total(states, information)

    def curvature(self, coefficients: Array, directions: Array) -> Array:
        return sum(self._each(_curvature, coefficients, directions))  # type: ignore[return-value]


def _evaluate(part: Part, free: Array, coefficients: Array) -> State:
    state, compact = Problem((part,), free).evaluate(coefficients), Information(len(free))
    # Adding merges repeated entries, so that less travels.
    compact.add(state.information)
    return replace(state, information=compact)


def _curvature(part: Part, free: Array, coefficients: Array, directions: Array) -> Array:
    return Problem((part,), free).curvature(coefficients, directions)
