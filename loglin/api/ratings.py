"""The top-level names of the rating systems."""

from loglin.api.block_information import block_information
from loglin.api.odds import Odds
from loglin.api.rating_comparison import RatingComparison, compare_ratings
from loglin.api.rating_fit import RatingFit
from loglin.api.track import Track
from loglin.comparison.estimators.steps import Step

__all__ = [
    "Odds",
    "RatingComparison",
    "RatingFit",
    "Step",
    "Track",
    "block_information",
    "compare_ratings",
]
