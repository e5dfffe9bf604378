"""Paired-comparison and generalised nonlinear models, declared as formulas."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from loglin import datasets, models
from loglin.api.anova import anova
from loglin.api.block_information import block_information
from loglin.api.evaluation import compare_ratings, cross_validate, fit_structure, repair_results
from loglin.api.fit import Fit
from loglin.api.gnm import gnm
from loglin.api.model import Model, paired
from loglin.api.multinomial import MultinomialFit, expand_categorical, multinomial
from loglin.api.odds import Odds
from loglin.api.paired_fit import PairedFit
from loglin.api.rankings import RankingFit, RankingTrack
from loglin.api.rated import RatingFit
from loglin.api.regression_fit import RegressionFit
from loglin.api.side_by_side import side_by_side
from loglin.api.track import FilterTrack, Track
from loglin.contests.measures import Counts, Number
from loglin.contests.outcomes import Outcome, Outcomes
from loglin.contests.prior import Prior
from loglin.contests.rankings import Ranking
from loglin.contests.steps import Step
from loglin.data.converters import from_orderings, from_win_matrix, from_winners, split_score
from loglin.data.decay import decay_weights
from loglin.data.reader import read_matches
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
from loglin.evaluation.comparison import RatingComparison
from loglin.formula.nonlinear import Term, term
from loglin.inference.bootstrap import Bootstrap
from loglin.inference.hypotheses import Test
from loglin.inference.quasi import QuasiVariances
from loglin.inference.wald import Estimate
from loglin.reports.summary import Summary, to_latex

__version__ = "0.1.0"

__all__ = [
    "Bootstrap",
    "ConvergenceError",
    "Counts",
    "DataError",
    "Estimate",
    "Family",
    "FilterTrack",
    "Fit",
    "FormulaError",
    "LimitError",
    "Link",
    "LoglinError",
    "Model",
    "ModelError",
    "MultinomialFit",
    "Number",
    "Odds",
    "Outcome",
    "Outcomes",
    "PairedFit",
    "Prior",
    "QuasiVariances",
    "Ranking",
    "RankingFit",
    "RankingTrack",
    "RatingComparison",
    "RatingFit",
    "RegressionFit",
    "Step",
    "Summary",
    "Term",
    "Test",
    "Track",
    "anova",
    "block_information",
    "compare_ratings",
    "cross_validate",
    "datasets",
    "decay_weights",
    "expand_categorical",
    "fit_structure",
    "from_orderings",
    "from_win_matrix",
    "from_winners",
    "gnm",
    "models",
    "multinomial",
    "paired",
    "read_matches",
    "repair_results",
    "side_by_side",
    "split_score",
    "term",
    "to_latex",
]


if TYPE_CHECKING:  # A checker that saw `__getattr__` would accept any name.
    from loglin import plot as plot
else:

    def __getattr__(name: str) -> ModuleType:
        # Loaded on first use, since matplotlib is optional and slow to import.
        if name == "plot":
            return import_module("loglin.plot")
        raise AttributeError(f"module 'loglin' has no attribute {name!r}")
