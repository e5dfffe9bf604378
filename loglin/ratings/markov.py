"""The stationary vector of a walk from loser to winner, and its reweighting to the likelihood.

Devlin, Treloar, Creagar and Cassels (2021); Maystre and Grossglauser (2015).
"""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from loglin.contests.cells import Cells
from loglin.data.table import listing
from loglin.engine.arrays import Array, Sparse
from loglin.engine.strata import BlockStrata
from loglin.errors import ConvergenceError, ModelError
from loglin.fitting.options import Options
from loglin.fitting.task import Task
from loglin.ratings.design import owners
from loglin.ratings.rules import PointEstimate, ScheduleError

MOST_FACTORISED_FIRST = 500
MOST_POWER_STEPS = 1000


@dataclass(frozen=True, eq=False)
class Choices:
    """One block's strata, as choices among states: the items, and then a prior's opponent.

    Attributes:
        state: Outcomes by strata: whose mass the outcome's probability is in proportion to.
        boost: What multiplies that mass: the parameters that are held, such as an advantage.
    """

    state: Array
    boost: Array
    counts: Array

    def rates(self, size: int, mass: Array | None) -> Sparse:
        """From each state to each that was chosen over it; reweighted, if a mass is given."""
        total = np.ones(1) if mass is None else (self.boost * mass[self.state]).sum(axis=0)
        counts = self.counts / np.where(total > 0, total, 1)
        loser, winner = np.array(list(permutations(range(len(self.state)), 2))).T
        rate, ends = self.boost[loser] * counts[winner], (self.state[loser], self.state[winner])
        moves = (rate > 0) & (ends[0] != ends[1])
        return sparse.csr_array((rate[moves], (ends[0][moves], ends[1][moves])), shape=(size, size))


def markov(cells: Cells, search: Options) -> PointEstimate:
    matches, owner = cells.matches, owners(cells.matches)
    task, names = Task.of(cells, matches.model.constrain, search), matches.items.names
    blocks, size = _choices(task, owner, len(names)), len(names) + bool(matches.model.priors)

    def rates(mass: Array | None) -> Sparse:
        return sum(block.rates(size, mass) for block in blocks)

    plain = rates(None)
    closed = _closed_class(plain, cells)
    mass, reweight, control = np.zeros(size), matches.model.reweight, search.control
    mass[closed] = _stationary(plain[closed][:, closed])
    rounds = 0
    while rounds < reweight or reweight is True:
        earlier, rounds = mass[closed], rounds + 1
        mass[closed] = _stationary(rates(mass)[closed][:, closed])
        if np.abs(np.log(mass[closed] / earlier)).max() <= control.tolerance / 100:
            break
        if reweight is True and rounds >= control.max_iterations:
            raise ConvergenceError(
                f"Reweighting had not settled after {rounds} rounds. Raise max_iterations, or fit "
                "bradley_terry(), which is its limit."
            )

    coefficients, mass = task.fixed.copy(), mass[: len(names)]
    with np.errstate(divide="ignore"):
        coefficients[owner >= 0] = np.log(mass / mass.sum())[owner[owner >= 0]]
    notes = [
        f"No chain of wins leads from {listing(names[mass == 0], 6)} over "
        f"{listing(names[mass > 0], 6)}, so their mass is 0 and their rating -inf. Pass prior= to "
        "rate them."
    ] * bool((mass == 0).any())
    method = "stationary vector of the walk from loser to winner"
    return PointEstimate(
        coefficients, method + f", reweighted {rounds} times" * bool(rounds), notes
    )


def _choices(task: Task, owner: Array, items: int) -> list[Choices]:
    is_rating, is_free = owner >= 0, np.isnan(task.fixed)
    if (is_free != is_rating).any() or task.tied:
        raise ModelError(
            "A Markov rating estimates all of the strengths and nothing else, so it can't have "
            f"these as they are: {listing(np.array(task.names)[is_free != is_rating], 6)}. Fix "
            "the other parameters, and only them, with constrain=."
        )
    blocks = []
    for part in task.problem.parts:
        eta, design = part.predictor.at(np.nan_to_num(task.fixed))
        cells = design.rows()[:, np.flatnonzero(is_rating)]
        entries = np.diff(cells.indptr)
        is_choice = (cells.data == 1).all() and part.is_data <= entries.min() <= entries.max() <= 1
        if not (is_choice and part.predictor.is_linear and is_rating.sum() == items):
            raise ModelError(
                "A Markov rating needs every outcome to be one side's win, with points (1, 0) or "
                "(0, 1), and one strength an item. Share a draw between the wins with split=."
            )
        state = np.full(len(entries), items)
        state[entries > 0] = owner[is_rating][cells.indices]
        assert isinstance(part.strata, BlockStrata)
        for block in part.strata.blocks:
            counts = part.y[block].astype(float)
            blocks.append(Choices(state.reshape(eta.shape)[block], np.exp(eta[block]), counts))
    return blocks


def _closed_class(rates: Sparse, cells: Cells) -> Array:
    """The states that the walk never leaves, which hold all of the mass."""
    count, component = csgraph.connected_components(rates, connection="strong")
    source, target = (component[ends] for ends in rates.nonzero())
    closed = np.setdiff1d(np.arange(count), source[source != target])
    if len(closed) > 1:
        one, other = (listing(cells.matches.items.names[component == c], 4) for c in closed[:2])
        why = "the schedule is disconnected, and " if cells.groups.any() else ""
        raise ScheduleError(
            f"The Markov rating is not unique: {why}{len(closed)} sets of items never lost to "
            f"anyone outside their set, such as ({one}) and ({other}), so nothing decides how they "
            "share the mass. Pass prior=, such as prior=1."
        )
    return np.flatnonzero(component == closed[0])


def _stationary(rates: Sparse) -> Array:
    """Of an irreducible walk."""
    size, outflow, inflow = rates.shape[0], rates.sum(axis=1), sparse.csr_array(rates.T)
    mass = np.ones(size)
    if size == 1:
        return mass
    # A well-mixed schedule fills a factorisation in, but lets the walk itself settle quickly.
    for _ in range(MOST_POWER_STEPS * (size > MOST_FACTORISED_FIRST)):
        balanced = inflow @ mass / outflow
        if np.allclose(balanced, mass, 1e-14, 0):
            return mass / mass.sum()
        mass = 0.2 * mass + 0.8 * balanced
    # Holding a heavy state keeps the rest of the system well conditioned.
    held = int(np.argmax(inflow @ mass / outflow))
    rest = np.delete(np.arange(size), held)
    balance = sparse.csc_array(sparse.diags_array(outflow) - inflow)[rest]
    mass[held] = 1
    try:
        factors = splu(balance[:, rest], "MMD_AT_PLUS_A", diag_pivot_thresh=0)
        mass[rest] = factors.solve(-balance[:, [held]].toarray().ravel())
    except RuntimeError:
        mass[rest] = np.nan
    if not (np.isfinite(mass) & (mass > 0)).all():
        raise ConvergenceError("The masses differ by more than floats can hold. Pass prior=.")
    return mass / mass.sum()
