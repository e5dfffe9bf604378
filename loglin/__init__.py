"""Paired-comparison and generalised nonlinear models, declared as formulas."""

from loglin import datasets, models
from loglin.api.fit import Fit
from loglin.api.gnm import gnm
from loglin.api.model import Model, paired
from loglin.api.paired_fit import PairedFit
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
from loglin.inference.wald import Estimate

__version__ = "0.1.0"

__all__ = [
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
    "Outcome",
    "Outcomes",
    "PairedFit",
    "Prior",
    "RegressionFit",
    "Summary",
    "Term",
    "datasets",
    "gnm",
    "models",
    "paired",
    "term",
    "to_latex",
]
