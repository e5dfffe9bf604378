"""The choices and options of public calls, for editors and type checkers."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar

from numpy.typing import ArrayLike

from loglin.contests.measures import Counts, Number
from loglin.contests.outcomes import Outcomes
from loglin.contests.prior import Prior
from loglin.contests.rankings import Ranking
from loglin.contests.steps import Step
from loglin.engine.families import Family
from loglin.engine.links import Link

FamilyName = Literal[
    "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasipoisson",
    "quasibinomial", "wedderburn", "Gamma",
]  # fmt: skip
LinkName = Literal[
    "identity", "log", "sqrt", "inverse", "inverse_squared", "logit", "probit", "cloglog", "cauchit"
]
Method = Literal["ml", "firth"]
Cov = Literal["model", "observed", "robust", "hc0", "hc1"]
Scale = Literal["log", "ratio", "krach", "elo"]
PredictionScale = Literal["response", "link"]
Residual = Literal["deviance", "pearson", "response", "working"]
Resampling = Literal["matches", "rows", "clusters", "parametric"]
Likelihood = Literal["likelihood"]
Rule = Literal["one_step", "markov"]

At = Mapping[str, Any] | None
Tiebreaks = str | Mapping[Any, float] | Sequence[str | Mapping[Any, float]] | None
Places = int | Sequence[int] | None
Columns = Mapping[str, str] | None
Constraints = Mapping[str, float] | str | Sequence[str] | None
Block = Outcomes | Counts | Number
OutcomeTables = Mapping[Any, Any] | Block | Sequence[Block] | Ranking | None
Priors = float | Prior | Sequence[float | Prior] | None
Steps = float | Literal["exact", "simplified"] | Step | Callable[[Any, Any], Any] | None

# A model's type carries its estimator, which decides what `fit` returns. That spares each entry of
# the catalogue its overloads: `E` is the estimator that a call names, or else the likelihood, and
# `R` is the same for the entries that rate by a rule.
Estimator = TypeVar("Estimator", bound=str, covariant=True)
if TYPE_CHECKING:
    import typing_extensions

    E = typing_extensions.TypeVar("E", bound=Likelihood | Rule, default=Likelihood)
    R = typing_extensions.TypeVar("R", bound=Likelihood | Rule, default=Rule)
else:  # Defaults need Python 3.13.
    E, R = TypeVar("E"), TypeVar("R")


class Search(TypedDict, total=False):
    starts: int
    reml: bool
    tolerance: float
    max_iterations: int
    solver: Literal["auto", "dense", "cg", "direct"]
    design: Literal["auto", "dense", "sparse", "factored"]


class FitOptions(Search, total=False):
    method: Method
    cov: Cov | None
    cluster: Any
    start: Any
    seed: int


class _Shared(TypedDict, total=False):
    constrain: Constraints
    weights: ArrayLike | None
    family: FamilyName | Family | None
    context: Mapping[str, Any] | None


class _Linked(TypedDict, total=False):
    link: LinkName | Link | None


class RegressionOptions(_Shared, _Linked, FitOptions, total=False):
    eliminate: str | Sequence[str] | None
    offset: ArrayLike | None


# A call's `**options` may not repeat an argument that it names, so these come in parts.
class _Declared(_Shared, Generic[E], total=False):
    estimator: E
    influence: ArrayLike | None
    items: Any
    random: Any
    sides: Sequence[str | Sequence[str]]
    normalise: Literal["auto", "logistic", "arithmetic", "geometric"]
    grand_slam: float
    case_sensitive: bool
    step: Steps
    informing: Sequence[str]


class OptionsButLink(_Declared[E], total=False):
    prior: Priors


class OptionsButPrior(_Declared[E], _Linked, total=False):
    reweight: bool | int


class OptionsButReweight(OptionsButLink[E], _Linked):
    pass


class ModelOptions(OptionsButPrior[E], OptionsButReweight[E]):
    pass


class Changes(ModelOptions[E], total=False):
    formula: str
    outcomes: OutcomeTables


class PairedOptions(ModelOptions[E], FitOptions, total=False):
    columns: Columns


class PairedChanges(PairedOptions[E], total=False):
    outcomes: OutcomeTables


class TrackOptions(TypedDict, total=False):
    step: Steps
    params: Any
    time: str | None
    columns: Columns
    dayfirst: bool | None
    season: str | None
    shrink: float | None
    newcomer: float | None
    passes: int | None
    scale: Scale | None
    compiled: bool | None
