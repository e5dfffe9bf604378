"""Paired-comparison and generalised nonlinear models, declared as formulas."""

from importlib import import_module
from types import ModuleType

from loglin import datasets, models
from loglin.api.anova import anova
from loglin.api.competition import *  # noqa: F403
from loglin.api.fit import Fit
from loglin.api.gnm import gnm
from loglin.api.model import Model, paired
from loglin.api.multinomial import MultinomialFit, expand_categorical, multinomial
from loglin.api.paired_fit import PairedFit
from loglin.api.ratings import *  # noqa: F403
from loglin.api.reading import *  # noqa: F403
from loglin.api.regression_fit import RegressionFit
from loglin.api.summary import Summary, to_latex
from loglin.comparison.outcomes import Outcome, Outcomes
from loglin.comparison.prior import Prior
from loglin.engine.families import Family
from loglin.engine.links import Link
from loglin.errors import (
    ConvergenceError,
    DataError,
    FormulaError,
    LimitError,
    LoglinError,
    ModelError,
)
from loglin.formula.nonlinear import Term, term
from loglin.inference.bootstrap import Bootstrap
from loglin.inference.hypotheses import Test
from loglin.inference.quasi import QuasiVariances
from loglin.inference.wald import Estimate

__version__ = "0.1.0"

__all__ = [
    "Bootstrap",
    "ConvergenceError",
    "DataError",
    "Estimate",
    "Family",
    "Fit",
    "FormulaError",
    "LimitError",
    "Link",
    "LoglinError",
    "Model",
    "ModelError",
    "MultinomialFit",
    "Outcome",
    "Outcomes",
    "PairedFit",
    "Prior",
    "QuasiVariances",
    "RegressionFit",
    "Summary",
    "Term",
    "Test",
    "anova",
    "datasets",
    "expand_categorical",
    "gnm",
    "models",
    "multinomial",
    "paired",
    "term",
    "to_latex",
]


def __getattr__(name: str) -> ModuleType:
    # Loaded on first use, since matplotlib is optional and slow to import.
    if name == "plot":
        return import_module("loglin.plot")
    raise AttributeError(f"module 'loglin' has no attribute {name!r}")
