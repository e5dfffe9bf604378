"""Matches that are only planned: played out under a model, and what they would tell."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from loglin.contests.by_match import Measured
from loglin.contests.cells import Cells
from loglin.contests.matches import Matches, compile_design, seat
from loglin.contests.measured import with_measures_drawn
from loglin.contests.observed import Numbers, Observed, Tallies
from loglin.contests.rankings import Places, by_size, refuse_double_entries, tie_sizes, with_ties
from loglin.contests.symmetric import draw_places
from loglin.contests.tallies import Tally
from loglin.data.table import Table, as_frame, listing
from loglin.engine.arrays import Array
from loglin.engine.directions import Runaways
from loglin.engine.effects import redrawn
from loglin.engine.solution import Solution
from loglin.errors import DataError
from loglin.fitting.laplace import Effects
from loglin.fitting.options import Options
from loglin.fitting.task import Task
from loglin.formula.factors import Inputs
from loglin.inference.result import Result
from loglin.strengths.fitted import Maximised


@dataclass(frozen=True, eq=False)
class Planned:
    """A schedule, and the fit that is taken for the truth.

    Attributes:
        matches: Their results are blanks of the right shape.
    """

    fitted: Maximised
    matches: Matches

    @classmethod
    def among_fitted(cls, fitted: Maximised, inputs: Inputs, contest: Array) -> "Planned":
        """With the fit's own parameters."""
        played = np.ones(inputs.rows, dtype=bool)
        masks: dict[str, Any] = {"played": played, "to_come": ~played, "repeats": None}
        masks |= {"observed": _blank(fitted.matches, contest), "copies": None, "influence": None}
        return cls(fitted, replace(fitted.matches, inputs=inputs, **masks))

    @classmethod
    def of(cls, fitted: Maximised, fixtures: Any) -> "Planned":
        """A study of its own, which may have new judges, periods or random items."""
        earlier, model = fitted.matches, fitted.matches.model
        table = earlier.table
        if fixtures is not None:
            table = Table(as_frame(fixtures), earlier.source.aliases)
        if not len(table):
            raise DataError("The schedule has no rows. Pass fixtures, or none for the fitted ones.")
        items, lineups = seat(model, table, earlier.items.names.tolist())
        design = compile_design(model, table, items, lineups, earlier)
        contest = contests_in(earlier, table)
        matches = cls.among_fitted(fitted, design["inputs"], contest).matches
        if isinstance(earlier.observed, Places):
            refuse_double_entries(table, contest, lineups.first, items)
            design["compiled"] = with_ties(design["compiled"], [*tie_sizes(earlier.compiled.tree)])
            if fixtures is None:
                design["observed"] = earlier.observed
        if isinstance(model.weights, str) and model.weights in table:
            design["copies"] = np.nan_to_num(table.weights(model.weights), nan=1)
        if fixtures is None and not isinstance(earlier.observed, Places):
            design["copies"] = earlier.sizes()
        return cls(fitted, replace(matches, source=table, **design))

    @cached_property
    def effects(self) -> Effects:
        """The distributions of this schedule's random effects, as they were estimated."""
        pairs = zip(
            self.matches.compiled.tree.effects, self.fitted.result.task.penalties, strict=True
        )
        dispersion = self.fitted.dispersion
        return tuple(
            replace(own, given=old.values).at(np.zeros(0), dispersion) for own, old in pairs
        )

    def redrawn(self, values: Array, rng: np.random.Generator) -> Array:
        return redrawn(values, self.effects, rng)

    def truth(self, values: Array, rng: np.random.Generator) -> Array:
        """From values of the fit's parameters. Random effects that it lacks are drawn."""
        compiled, known = self.matches.compiled, self.fitted.matches.compiled.names
        given = dict(zip(known, values, strict=True))
        own = np.array([given.get(name, np.nan) for name in compiled.names])
        if (lacking := np.isnan(own) & ~compiled.is_random).any():
            raise DataError(
                f"The fit has no estimate of {listing(np.array(compiled.names)[lacking], 3)}. Plan "
                "with the fitted items and levels, or make the term random."
            )
        return np.where(np.isnan(own), self.redrawn(own, rng), own)

    def repeated(self, times: int) -> "Planned":
        """Each match played that often, with that much less weight."""
        matches, rows = self.matches, np.tile(np.arange(self.matches.inputs.rows), times)
        own = getattr(matches.observed, "contest", np.arange(matches.inputs.rows))
        contest = (own + (own.max() + 1) * np.arange(times)[:, None]).ravel()
        observed = _blank(matches, contest)
        if isinstance(matches.observed, Places):
            observed = Places(contest, matches.observed.place[rows])
        copies = matches.per_row(matches.copies)[rows] / times
        changes = {"inputs": matches.inputs.take(rows), "observed": observed, "copies": copies}
        return replace(self, matches=replace(matches, **cast(Any, changes)))

    def played(self, values: Array, rng: np.random.Generator, each_copy: bool = False) -> Matches:
        """With results drawn: one for each row, or for each of the matches that it stands for."""
        matches, blank = self.matches, self.matches.observed
        with np.errstate(all="ignore"):
            eta = matches.predictor(matches.inputs).at(values)[0]
        if isinstance(blank, Places):
            ties, places = tie_sizes(matches.compiled.tree), np.empty(matches.inputs.rows)
            for rows in by_size(blank.contest):
                logs = np.tile(values[[*ties.values()]], (len(rows), 1))
                places[rows] = draw_places(eta[0][rows], logs, [*ties], rng)
            depth = blank.depths[blank.contest]
            observed = Places(blank.contest, np.where(places <= depth, places, np.inf))
            return replace(matches, observed=observed)
        copies, means = (
            matches.per_row(matches.copies if each_copy else None),
            matches.response.means(eta),
        )
        drawn = blank.simulated(means, copies, self.fitted.dispersion, rng)
        found = with_measures_drawn(replace(matches, observed=drawn, copies=copies), values, rng)
        return replace(found, copies=matches.copies)

    def as_if(self, cells: Cells, values: Array) -> Result:
        """What a fit to some of its results would hold, had it found these values."""
        task = Task.of(cells, cells.matches.model.constrain, Options())
        fitted, on_edge = self.fitted, self.fitted.result.solution.on_edge
        # What the fit found at a limit or an edge stays there, and costs no precision.
        is_stuck = ~np.isfinite(fitted.parameters) | (False if on_edge is None else on_edge)
        is_held = np.isin(task.names, np.array(fitted.estimates.names)[is_stuck])
        task = replace(task, penalties=self.effects, fixed=np.where(is_held, values, task.fixed))
        state = task.problem.evaluate(values)
        solution = Solution(task.problem, state, 0, "auto", Runaways.none(len(values)))
        return (Measured if cells.matches.response.measures else Result)(task, solution, [])


def contests_in(matches: Matches, table: Table) -> Array:
    """Each row's contest; a match is one by itself."""
    is_ranking = isinstance(matches.observed, Places)
    return matches.model.outcomes.contests(table) if is_ranking else np.arange(len(table))


def _blank(like: Matches, contest: Array) -> Observed:
    observed, rows = like.observed, len(contest)
    if isinstance(observed, Places):
        return Places(contest, np.ones(rows))
    if isinstance(observed, Numbers):
        return replace(observed, numbers=np.zeros(rows), trials=None)
    assert isinstance(observed, Tallies)
    first, complete = np.zeros(rows, dtype=int), np.zeros(rows, dtype=bool)
    blocks = [Tally(first, np.eye(len(own.outcomes)), complete) for own in like.layout.blocks]
    measured = {name: np.zeros((len(own), rows)) for name, own in observed.measured.items()}
    return Tallies(like.layout, blocks, measured)
