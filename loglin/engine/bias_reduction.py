"""Mean bias reduction (Firth 1993, Biometrika 80), as an adjustment to the score.

With multinomial strata the leverages and design rows are those left after elimination, which
penalises the multinomial likelihood and not the Poisson one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from loglin.engine.arrays import Array, quadratic_forms
from loglin.engine.dense_solver import DenseSolver
from loglin.engine.links import LINKS
from loglin.engine.part import Part
from loglin.engine.problem import Problem, State
from loglin.engine.solvers import factorise, identified
from loglin.engine.steps import rounding
from loglin.errors import LimitError, ModelError

MOST_PARAMETERS = 5000
CANONICAL = (("binomial", "logit"), ("poisson", "log"))


@dataclass(frozen=True, eq=False)
class BiasReduced(Problem):
    """With a canonical link, steps raise the likelihood times Jeffreys' prior.

    With others the adjusted score is no function's gradient, so they shrink its length.

    Attributes:
        basis: The free coefficients, less one for each alias.
    """

    basis: Array

    may_diverge = False

    @classmethod
    def of(cls, problem: Problem) -> Problem:
        part = problem.parts[0]
        if problem.size > MOST_PARAMETERS:
            raise LimitError(
                f"method='firth' inverts the information at each step, and takes up to "
                f"{MOST_PARAMETERS:,} parameters, not {problem.size:,}. Use prior= instead."
            )
        if not problem.is_linear or part.family.link.bend is None:
            raise ModelError("method='firth' needs a linear predictor, and a link with a `bend`.")
        if part.family.link is LINKS["identity"]:
            return problem  # The adjustment is 0, and the ordinary fit respects the means' range.
        if part.strata and not part.is_multinomial:
            raise ModelError(
                "With this family, method='firth' must adjust the eliminated factor too. "
                "Put it in the formula instead."
            )
        even = problem.evenly_weighted()
        aliases = factorise(even, even.evaluate(np.zeros(problem.size)), "dense").null_space()
        return cls(problem.parts, problem.free, identified(problem.free, aliases))

    def of_parts(self, parts: Iterable[Part]) -> Problem:
        return Problem(tuple(parts), self.free)

    def evaluate(self, coefficients: Array) -> State:
        state = super().evaluate(coefficients)
        if not state.is_valid:
            return state
        solver = factorise(
            Problem(self.parts, self.basis & self.free), state, "dense", np.zeros(self.size)
        )
        inverse = solver.solve(np.eye(self.size))
        adjustment, pearson, freedom = np.zeros(self.size), 0.0, 0.0
        for part in self.parts:
            local, link = part.at(coefficients), part.family.link
            assert link.bend
            rows = part.centred_rows(local)
            leverage = local.weight.ravel() * quadratic_forms(rows, inverse)
            with np.errstate(all="ignore"):
                bend = 1.0 if part.strata else link.bend(part.predictor.at(coefficients)[0]).ravel()
            if part.is_multinomial or not part.strata:
                adjustment += rows.T @ (leverage * bend / 2)
            pearson += part.pearson(local).sum()
            freedom += part.live.sum() - leverage.sum()
        dispersion = self.parts[0].family.dispersion or pearson / max(freedom, 1)
        score = (state.score + dispersion * adjustment) * self.free
        merit, family = float(score @ inverse @ score), self.parts[0].family
        if (family.name, family.link.name) in CANONICAL:
            assert isinstance(solver, DenseSolver)
            merit = state.deviance - solver.log_determinant()
            state = replace(state, merit_noise=rounding(self, state))
        return replace(state, score=score, lightest=np.inf, merit=merit)
