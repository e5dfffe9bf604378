"""Every main public call has an example, which prints what it says."""

import doctest
import inspect

import pytest

import loglin as ll
from loglin import plot

METHODS = {
    ll.Model: "fit track tune replace",
    ll.PairedFit: "tidy estimate wald_test profile_intervals bootstrap update strengths contrast "
    "table predict simulate explain what_if simulate_table assess rank_intervals goodness_of_fit "
    "reliability misfit scores next_pairs power",
    ll.RegressionFit: "predict",
    ll.Track: "update",
}
CLASSES = "Model Outcome Counts Number Ranking Prior"
CALLS = {name: getattr(ll, name) for name in [*filter(str.islower, ll.__all__), *CLASSES.split()]}
CALLS = {name: own for name, own in CALLS.items() if callable(own)} | {"plot": plot.strengths}
CALLS |= {f"{c.__name__}.{m}": getattr(c, m) for c, names in METHODS.items() for m in names.split()}


@pytest.mark.parametrize("name", CALLS)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(CALLS[name]), {"ll": ll}, name, "", 0
    )
    failed, tried = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert tried and not failed
