"""What a type checker makes of public calls, and that the types say what the code accepts."""

import inspect
import re
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

import loglin as ll
from loglin.api import types
from loglin.contests.declaration import ESTIMATORS, NORMALISATIONS
from loglin.contests.steps import NAMED
from loglin.engine.families import FAMILIES
from loglin.engine.links import LINKS
from loglin.engine.solvers import METHODS
from loglin.fitting.options import CHOICES, Options
from loglin.inference.diagnostics import KINDS
from loglin.models import rugby_union
from loglin.strengths.scales import SCALES

# A line must pass, unless it is marked `# wrong`. `# is X` gives the type of its value.
CALLS = """
import loglin as ll
from loglin.models import bradley_terry, elo, markov, pugh, rugby
data = ll.datasets.ice_hockey()
model = rugby("top14", prior=[4, ll.Prior(1)], normalise="geometric")
fit = model.fit(data, cov="hc1", starts=3)
glm = ll.gnm("y ~ x", data, family="poisson", link="log", solver="cg")
track = elo().track(data, step="exact", scale="elo")

fit  # is PairedFit
ll.Model("y ~ x", {"H": (1, 0)}).fit(data)  # is PairedFit
ll.Model("y ~ x", estimator="markov").fit(data)  # is RatingFit
ll.paired("y ~ x", data, prior=1, cluster="judge")  # is PairedFit
ll.paired("y ~ x", data, estimator="one_step")  # is RatingFit
pugh().fit(data)  # is RatingFit
pugh(estimator="likelihood").fit(data)  # is PairedFit
markov(2, prior=1).fit(data)  # is RatingFit
bradley_terry(estimator="markov", reweight=2).fit(data)  # is RatingFit
model.replace(prior=1).fit(data)  # is PairedFit
model.replace(estimator="markov").fit(data)  # is RatingFit
markov().replace(prior=1).fit(data)  # is RatingFit
markov().fit(data).model.fit(data)  # is RatingFit
fit.model.fit(data)  # is PairedFit
fit.update(". ~ . + x", prior=2, method="firth")  # is PairedFit
fit.update(estimator="markov")  # is RatingFit
fit.estimate("a - b")  # is Estimate
glm.update(eliminate="x")  # is RegressionFit
ll.multinomial("y ~ x", data, seed=1).update()  # is MultinomialFit
track.update(data, shrink=0.2)  # is Track

fit.predict().round(2)
glm.predict(scale="link", se=True)["se"]
glm.estimate(lambda params: params / 2)["se"]
fit.bootstrap(statistic=lambda refit: refit.table()["projected"])
ll.anova(glm, test="Chisq")
ll.plot.strengths(fit)
plain: ll.Model = markov()
mixed = {"Elo": elo(), "Markov": markov()}
ll.cross_validate(mixed, data)
[each.fit(data).table() for each in mixed.values()]
[each.fit(data).table() for each in (elo(), pugh())]

fit.tabel()  # wrong
rugby(priorr=4)  # wrong
ll.gnm("y ~ x", data, family="poison")  # wrong
ll.gmn("y ~ x", data)  # wrong
ll.plot.strenghts(fit)  # wrong
ll.Model("y ~ x", family="poison")  # wrong
ll.Model("y ~ x", estimator="markow")  # wrong
ll.paired("y ~ x", data, clusters="judge")  # wrong
ll.multinomial("y ~ x", data, family="poisson")  # wrong
ll.anova(glm, kind="dropped")  # wrong
ll.fit_structure(model, data, method="pool")  # wrong
ll.datasets.simulate_season(sport="cricket")  # wrong
rugby("top15")  # wrong
bradley_terry(prior="4")  # wrong
bradley_terry(estimator="markow")  # wrong
model.fit(data, prior=4)  # wrong
model.fit(data, cov="hc9")  # wrong
model.replace(normalize="auto")  # wrong
model.track(data, step="exactly")  # wrong
markov().fit(data).bse  # wrong
fit.model.fitt(data)  # wrong
fit.update(priorr=4)  # wrong
fit.strengths(scale="Elo")  # wrong
fit.residuals("person")  # wrong
fit.conf_int(method="profiled")  # wrong
fit.estimate("a").std  # wrong
fit.bootstrap(statistic=lambda refit: refit.tabel())  # wrong
glm.predict(scale="terms")  # wrong
glm.update(familly="poisson")  # wrong
track.update(data, shrinks=0.2)  # wrong
"""


def marked(pattern, text):
    found = (re.search(pattern, line) for line in text.splitlines())
    return {number: match[1] for number, match in enumerate(found, 1) if match}


def test_mypy_rejects_just_the_wrong_calls_and_knows_the_results(monkeypatch, tmp_path):
    api = pytest.importorskip("mypy.api")
    # From the root, mypy finds the package, its settings and the cache that linting leaves.
    monkeypatch.chdir(Path(__file__).parents[1])
    program = tmp_path / "calls.py"
    program.write_text(re.sub(r"(?m)^(.*)  # is", r"reveal_type(\1)  # is", CALLS))
    report, failure, _ = api.run([str(program)])
    assert not failure
    rejected = {int(line) for line in re.findall(r"calls.py:(\d+): error", report)}
    revealed = re.findall(r'calls.py:(\d+): note: Revealed type is "(?:[\w.]+\.)?(.*)"', report)
    assert rejected == marked("(# wrong)", CALLS).keys(), report
    assert {int(line): name for line, name in revealed} == marked("# is (.*)", CALLS)


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {p.name for p in parameters if p.kind is not p.VAR_KEYWORD}


def test_options_are_those_that_the_code_takes():
    def keys(options):
        return options.__optional_keys__

    declared, search = {field.name for field in fields(ll.Model)}, Options().options().keys()
    assert keys(types.Changes) == declared
    assert keys(types.FitOptions) == search
    assert keys(types.PairedChanges) == (declared - {"formula"}) | search | {"columns"}
    assert keys(types.Search) == search - keywords(ll.gnm)
    assert keys(types.RegressionOptions) == (keywords(ll.gnm) | search) - {"formula", "data"}
    assert keys(types.TrackOptions) == keywords(ll.Model.track) - {"self", "data", "start"}


def choices(hint):
    if get_origin(hint) is Literal:
        return set(get_args(hint))
    return set().union(*map(choices, get_args(hint)))


@pytest.mark.parametrize(
    ("hint", "accepted"),
    [
        (types.FamilyName, [*FAMILIES, "Gamma"]),
        (types.LinkName, LINKS),
        (types.Method, CHOICES["method"]),
        (types.Cov, set(CHOICES["cov"]) - {None}),
        (types.Search.__annotations__["design"], CHOICES["design"]),
        (types.Search.__annotations__["solver"], METHODS),
        (types.ModelOptions.__annotations__["normalise"], NORMALISATIONS),
        (types.Likelihood | types.Rule, ESTIMATORS),
        (types.Scale, SCALES),
        (types.Residual, KINDS),
        (types.Steps, NAMED),
        (rugby_union.System, rugby_union.SYSTEMS),
        (rugby_union.Bonus, rugby_union.FORMS | rugby_union.JOINT_FORMS),
    ],
)
def test_choices_are_those_that_the_code_takes(hint, accepted):
    assert choices(hint) == set(accepted)


def test_the_package_says_that_it_is_typed():
    assert files("loglin").joinpath("py.typed").is_file()
