"""Probabilities that the user wrote are checked wherever they are used, and never rescaled."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from loglin.contests.grid import TOLERANCE
from loglin.contests.items import Items, NoItems
from loglin.contests.lineups import Lineups
from loglin.contests.system import System
from loglin.engine.arrays import Array
from loglin.engine.designs import Design
from loglin.engine.part import Predictor
from loglin.errors import ModelError
from loglin.formula.factors import Inputs
from loglin.formula.statements import Statement

FAR_COUNTS = (
    " Or they give counts far beyond any in the data, where sums stop: then give random terms "
    "smaller SDs, or the strengths a prior."
)


@dataclass(frozen=True, eq=False)
class Checked:
    predictor: Predictor
    system: System
    inputs: Inputs
    items: Items
    when: str = "at these estimates"

    @property
    def is_linear(self) -> bool:
        return self.predictor.is_linear

    @property
    def has_remote_covariate(self) -> bool:
        return self.predictor.has_remote_covariate

    def at(self, coefficients: Array) -> tuple[Array, Design]:
        with np.errstate(all="ignore"):
            eta, design = self.predictor.at(coefficients)
        for name, line, sums in self._sums(eta):
            if np.isnan(sums).any():
                outcome, row = np.argwhere(np.isnan(eta[self.system.layout.slices[name]]))[0]
                label = list(self.system.layout.block(name).outcomes)[outcome]
                raise ModelError(
                    f"{line.where()} the chance of {label!r} is negative or undefined "
                    f"{self._for(row)}. {self._cure()}"
                )
            if (misses := np.abs(sums - 1)).max(initial=0) > TOLERANCE:
                row, of_counts = int(misses.argmax()), line.name != name
                if of_counts and sums[row] > 1 and "start" not in self.when:
                    raise ModelError(
                        f"{line.where()} some chance is negative, or they add up to over 1, "
                        f"{self._for(row)}. {self._cure()}"
                    )
                raise ModelError(
                    f"{line.where()} the probabilities of {line.name}"
                    f"{', with any negative ones taken as positive,' * of_counts} add up to "
                    f"{sums[row]:.7g} {self._for(row)}. Correct them; or, if they are only in "
                    f"proportion, write weight({line.name}{' = ...' * bool(line.word)})."
                    + FAR_COUNTS
                    * bool(of_counts and sums[row] < 1)
                )
        return eta, design

    def faults(self, eta: Array) -> Array:
        """The rows whose probabilities are none."""
        return np.any([~(np.abs(sums - 1) <= TOLERANCE) for *_, sums in self._sums(eta)], axis=0)

    def _sums(self, eta: Array) -> Iterator[tuple[str, Statement, Array]]:
        for name, (line, needs_sum) in self.system.lines.items():
            logs = eta[self.system.layout.slices[name]]
            with np.errstate(all="ignore"):
                sums = np.exp(logs).sum(axis=0) if needs_sum else np.ones(eta.shape[1])
            yield name, line, np.where(np.isnan(logs).any(axis=0), np.nan, sums)

    def _for(self, row: int) -> str:
        if isinstance(self.items, NoItems):
            return self.when
        names = [*self.items.names.tolist(), "a newcomer"]
        first, second = (
            names[min(Lineups.of(self.inputs).seats(side)[row].max(), len(names) - 1)]
            for side in (0, 1)
        )
        return f"for {first} against {second}, {self.when}"

    def _cure(self) -> str:
        if "start" in self.when:
            return "Check the equation, or give values inside its range in start=."
        return (
            "Keep it in range for any match: declare names as log(name) or logit(name), fix one "
            "with constrain=, or draw the strengths together with prior=."
        )
