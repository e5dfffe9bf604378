"""The variances of many quantities, in a model too large for a dense factorisation.

Where the schedule mixes well, an estimate's error is mostly that of its own score, which is known.
Only the rest is simulated (Sidén, Lindgren, Bolin and Villani 2018), and the few quantities that
this serves worst are solved for. Where it doesn't, a sparse factor is thin, and its selected
inverse is exact.
"""

import numpy as np
from scipy import sparse

from loglin.engine.arrays import Array, Sparse, quadratic_forms, ratio
from loglin.engine.cholesky import Cholesky, Elimination
from loglin.engine.graded_solver import GradedSolver
from loglin.engine.solution import Solution
from loglin.engine.solvers import identified
from loglin.engine.threads import one_thread
from loglin.errors import LimitError

# The Monte Carlo error that a standard error may have, as a share of it.
MOST_ERROR = 0.01
ROUND, MOST_DRAWS, MOST_SOLVED, MOST_OPERATIONS, MOST_FACTORISED = 16, 512, 16, 1e12, 200_000


def many_variances(solution: Solution, rows: Sparse, along: Sparse, gauges: Sparse) -> Array:
    """At a dispersion of 1, of the estimable quantities `rows - along @ gauges`."""
    if isinstance(solution.solver, GradedSolver) and solution.solver.layers.depth.max() > 0:
        # Draws and a plain factor would both lose the light cells.
        raise LimitError(
            f"The errors of {rows.shape[0]:,} quantities are past the limit where weights span so "
            "many decades, or a prior is so light. Ask for fewer, as with strengths(items=[...]), "
            "or give a heavier prior."
        )
    problem = solution.problem.holding(solution.runaways.held)
    information = problem.evaluate(solution.coefficients).information
    matrix, rng = information.sparse(), np.random.default_rng(0)
    own = sparse.csr_array(rows.multiply(ratio(problem.free * 1.0, information.diagonal)))
    known = 2 * (own.multiply(rows).sum(axis=1) - (own @ gauges.T).multiply(along).sum(axis=1))
    known -= quadratic_forms(own, matrix)
    squares, is_tried = np.zeros(rows.shape[0]), False
    with one_thread():
        for draws in range(ROUND, MOST_DRAWS + 1, ROUND):
            scores = problem.drawn_scores(solution.coefficients, ROUND, rng)
            errors = solution.solver.solve(scores)
            squares += ((rows @ errors - along @ (gauges @ errors) - own @ scores) ** 2).sum(axis=1)
            found = known + squares / draws
            needed = (ratio(squares / draws, found) / MOST_ERROR) ** 2 / 2
            if len(left := np.flatnonzero(needed > draws)) <= MOST_SOLVED:
                for k, column in zip(
                    left, (rows[left] - along[left] @ gauges).toarray(), strict=True
                ):
                    found[k] = column @ solution.solver.solve(column)
                return found
            is_slow = (needed > MOST_DRAWS / 2).sum() > MOST_SOLVED
            if is_slow and not is_tried and problem.size <= MOST_FACTORISED:
                if (exact := _selected(solution, matrix, rows, along, gauges)) is not None:
                    return exact
                is_tried = True
    solution.require_near_origins("So many standard errors")
    raise LimitError(
        f"The errors of {rows.shape[0]:,} quantities among {problem.size:,} parameters can't be "
        f"found to {MOST_ERROR:.0%} in {MOST_DRAWS} draws, nor by a factorisation within the limit "
        f"of {MOST_OPERATIONS:.0e} operations. Ask for fewer, as with strengths(items=[...])."
    )


def _selected(
    solution: Solution, matrix: Sparse, rows: Sparse, along: Sparse, gauges: Sparse
) -> Array | None:
    solution.require_near_origins("So many standard errors")
    free = identified(solution.problem.free & ~solution.runaways.held, solution.directions.basis)
    elimination = Elimination(abs(matrix) + abs(rows).T @ abs(rows), free)
    if elimination.cost > MOST_OPERATIONS:
        return None
    factor = Cholesky(elimination, matrix)
    if not gauges.shape[0]:
        return quadratic_forms(rows, factor.inverse)
    solved, weights = factor.solve(gauges.T.toarray()), along.toarray()
    cross = (weights * (2 * (rows @ solved) - weights @ (gauges @ solved))).sum(axis=1)
    return quadratic_forms(rows, factor.inverse) - cross
