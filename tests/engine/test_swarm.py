"""Many points at once must see the likelihood that one point at a time does."""

import numpy as np
import pytest
from small_problems import matches, regression
from support import close

import loglin as ll
from loglin.engine.observed import quick
from loglin.engine.swarm import Swarm, climb

CURVE = "a, b ~ 1\ny = exp(a + expit(b * x))"


def curve(family, **options):
    table = regression(family, 1)[0]
    table.loc[0, "w"] = 0
    return ll.gnm(CURVE, table, family=family, weights="w", **options)


def paired(model):
    return model.fit(matches("generalised_davidson", 1)[0])


FITS = {
    "gamma": lambda: curve("gamma"),
    "strata": lambda: curve("gaussian", eliminate="g", constrain={"a": 0.1}),
    "counts in strata": lambda: ll.gnm(
        "y ~ Exp(x)", regression("poisson", 1)[0], family="poisson", eliminate="g"
    ),
    "prior": lambda: paired(ll.models.generalised_davidson(prior=1)),
    "tied": lambda: paired(ll.models.generalised_davidson(constrain="draw + 2 * tie_mode = 1")),
    "scores": lambda: paired(ll.models.dixon_coles()),
}


@pytest.mark.parametrize("name", FITS)
def test_a_swarm_has_each_points_deviance_score_and_information(name):
    solution = FITS[name]()._result.solution
    problem = quick(solution.problem)
    noise = np.random.default_rng(0).normal(0, 0.02, (3, problem.size)) * problem.free
    points, free = solution.before_limit + noise, problem.free
    swarm, states = Swarm.at(problem, points), [problem.evaluate(at) for at in points]
    close(np.diff(swarm.losses), np.diff([state.deviance for state in states]), 1e-9)
    close(swarm.scores, [state.score[free] for state in states], 1e-9)
    if name != "scores":
        close(swarm.informations, [s.information.dense()[free][:, free] for s in states], 1e-9)
    ends = climb(problem, points, 200, 1e-12, 1).ends
    close(
        [problem.deviance(at) for at in ends], [problem.deviance(solution.coefficients)] * 3, 1e-4
    )


def test_a_start_outside_the_range_harms_no_other():
    table = regression("gamma", 1)[0]
    solution = ll.gnm("a, b ~ 1\ny = a + b^3 * x", table, family="gamma")._result.solution
    with np.errstate(all="ignore"):
        starts = np.array([[-1.0, 0.1], [np.nan, 0], 1.05 * solution.coefficients])
        swarm = climb(solution.problem, starts, 50, 1e-12, 1)
    assert list(np.isinf(swarm.losses)) == [True, True, False]
    close(swarm.ends[2], solution.coefficients, 1e-4)
