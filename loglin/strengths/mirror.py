"""Of two optima that mirror each other, the one in which most judges beat chance."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from loglin.contests.cells import Cells
from loglin.contests.lineups import Lineups
from loglin.engine.arrays import Array
from loglin.errors import ConvergenceError
from loglin.formula.factors import Categorical
from loglin.inference.result import Result


def right_way_up(result: Result, cells: Cells) -> Result:
    """In `b[judge] * lead`, the strengths and every b can change sign together."""
    matches, system = cells.matches, cells.matches.model.system
    sets = [each.parameters for each in matches.sets if each.name == "strength" and each.is_main]
    if (
        result.marginal
        or not (
            system and sets and matches.model.sides[1] and system.may_mirror(matches.model.sides)
        )
        or _majority(result, cells, sets[0]) >= 0
    ):
        return result
    start = np.full(matches.compiled.size, np.nan)
    start[sets[0]] = -result.solution.before_limit[sets[0]]
    with suppress(ConvergenceError):
        solution = result.task.starting_at(start).solve()[0]
        other, before = replace(result, solution=solution), result.solution.state.deviance
        is_as_good = solution.state.deviance <= before + 1e-6 * (1 + abs(before))
        if is_as_good and _majority(other, cells, sets[0]) > 0:
            return other
    return result


def _majority(result: Result, cells: Cells, strengths: Array) -> float:
    """By how many the judges who favour the stronger item outnumber the others."""
    matches, inputs, values = cells.matches, cells.inputs, result.estimates().values
    predictor = matches.compiled.tree.bind(inputs, len(values), offset=matches.layout.offsets)
    spread = np.zeros(len(values))
    spread[strengths] = values[strengths]
    with np.errstate(all="ignore"):
        eta, design = predictor.at(values)
        gains = matches.response.point_slopes(matches.response.means(eta), 0) * design.apply(spread)
    first, second = Lineups.of(inputs).sums(values[strengths])
    agreement = np.nan_to_num(gains.sum(axis=0)) * np.sign(first - second) * cells.sizes(np.ones(1))
    factors = (f for term in matches.compiled.tree.every_linear for f, _ in term.factors)
    judges = (inputs.by_row[f.variable.key] for f in factors if isinstance(f, Categorical))
    by_judge = np.bincount(next(judges, np.zeros(inputs.rows, dtype=int)), agreement)
    return float(np.sign(by_judge).sum() or np.sign(by_judge.sum()))
