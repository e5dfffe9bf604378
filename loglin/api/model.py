"""Paired-comparison models."""

from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Generic, Never, Self, Unpack, cast, overload

from loglin.api.fit_report import text_fact
from loglin.api.paired_fit import PairedFit
from loglin.api.rankings import RankingFit, RankingTrack
from loglin.api.rated import Rated, RatingFit
from loglin.api.track import FilterTrack, Track
from loglin.api.types import (
    Changes,
    Columns,
    E,
    Estimator,
    FitOptions,
    Likelihood,
    ModelOptions,
    OutcomeTables,
    PairedOptions,
    Rule,
    Scale,
    Steps,
)
from loglin.contests.cells import Cells
from loglin.contests.declaration import Declaration
from loglin.contests.layout import likely_slips
from loglin.contests.matches import compile_matches
from loglin.contests.measures import Counts
from loglin.contests.rankings import Ranking
from loglin.contests.steps import as_step
from loglin.data.table import Table, is_dask_frame, listing
from loglin.errors import DataError, ModelError
from loglin.evaluation.tuning import tuned
from loglin.fitting.options import Options
from loglin.formula.latex import typeset
from loglin.ratings.contests import Contested
from loglin.ratings.estimation import default_options, estimate
from loglin.ratings.filtered import Filtered
from loglin.ratings.opening import continued, track
from loglin.ratings.rules import RuleRatings
from loglin.ratings.tracking import Plan
from loglin.reports.summary import Report, Summary
from loglin.strengths.fitted import Maximised


class Model(Declaration, Report, Generic[Estimator]):
    """A paired-comparison model: a formula or equations, and an outcome table.

    Args:
        formula: Equations; or the blocks of outcomes, joined by `+`, then `~` and the terms.
            A formula is code: never take one from an untrusted source.
        outcomes: A block (`Outcomes`, `Counts` or `Number`) or a list of them; or, for one block,
            a mapping from each label to its points or its `Outcome`; or a `Ranking`.
        prior: The weight of a prior on the strengths, a `Prior`, or a list of them.
        constrain: Values at which to fix parameters, by name; or linear equations as text.
        random: Values of the random terms' SDs, correlations and half-lives, named as in a fit's
            `random_params`. `tune` sets them.
        weights: A column that says how many matches each row stands for, whole or not.
        influence: A column of decay or survey weights: how much say each match has in the fit.
            Errors are then robust by default.
        items: A table of the items' covariates, for `trait` and for indexed names.
        sides: The two columns that name the items, where equations don't show them. A side of
            several is a list of columns.
        normalise: How to fix the level of the strengths: `auto`, `logistic`, `arithmetic` or
            `geometric`.
        family: The family of a numeric response, such as a margin, in place of `outcomes`.
        link: Its link.
        grand_slam: Table points for winning every match, having met every other item.
        case_sensitive: Whether "Bath" and "bath" are two items. Otherwise they are an error.
        context: The user's own functions, terms and constants that the formula names.
        estimator: How `fit` estimates: "likelihood"; "one_step", a single scoring step from least
            squares; or "markov", the stationary vector of a walk from loser to winner.
        reweight: How many times to reweight a Markov rating towards the maximum likelihood
            estimate; True for as many as it takes.
        step: The default step of `track`, on the log scale.
        informing: Later blocks that inform the ratings but are never forecast. `tune` sets it.

    Examples:
        >>> model = ll.Model("won ~ strength(a, b)", {"yes": (1, 0), "no": (0, 1)})
        >>> fit = model.fit({"a": "Ann", "b": "Bo", "won": ["yes", "yes", "yes", "no"]})
        >>> fit.predict({"a": ["Ann"], "b": ["Bo"]})
        won   yes    no
        0    0.75  0.25
    """

    if TYPE_CHECKING:

        def __init__(
            self: "Model[E]",
            formula: str,
            outcomes: OutcomeTables = None,
            **options: Unpack[ModelOptions[E]],
        ) -> None: ...

    @overload
    def fit(
        self: "Model[Likelihood]", data: Any, columns: Columns = None, **search: Unpack[FitOptions]
    ) -> PairedFit: ...
    @overload
    def fit(
        self: "Model[Rule]", data: Any, columns: Columns = None, **search: Unpack[FitOptions]
    ) -> RatingFit: ...
    @overload
    def fit(
        self, data: Any, columns: Columns = None, **search: Unpack[FitOptions]
    ) -> PairedFit | RatingFit: ...
    def fit(
        self, data: Any, columns: Columns = None, **search: Unpack[FitOptions]
    ) -> PairedFit | RatingFit:
        """Fit by maximum likelihood, giving a `PairedFit`. Other estimators give a `RatingFit`.

        Args:
            data: A data frame with a row for each match. A match with no result is a fixture.
            columns: The data's own name for each column that the model names differently.
            **search: `cluster`, `cov`, `method`, `start`, `starts`, `seed`, `tolerance` and the
                like, as for `gnm`.

        Examples:
            >>> ll.models.davidson().fit(ll.datasets.ice_hockey()).params.round(2).tail(2).to_dict()
            {'strength[Yale]': 0.53, 'draw': -1.21}
        """
        if declared := [option.name for option in fields(self) if option.name in search]:
            raise ModelError(
                f"That option is the model's. Write model.replace({declared[0]}=...).fit(data)."
            )
        how = Options.of(**default_options(self) | search)
        fitted = estimate(self, read_cells(self, data, columns, how), how)
        return (
            RatingFit(fitted)
            if isinstance(fitted, RuleRatings)
            else (RankingFit if isinstance(self.outcomes, Ranking) else PairedFit).of(
                cast(Maximised, fitted)
            )
        )

    def track(
        self,
        data: Any,
        step: Steps = None,
        start: Any = None,
        params: Any = None,
        time: str | None = None,
        *,
        columns: Columns = None,
        dayfirst: bool | None = None,
        season: str | None = None,
        shrink: float | None = None,
        newcomer: float | None = None,
        passes: int | None = None,
        scale: Scale | None = None,
        compiled: bool | None = None,
    ) -> Track:
        """After each match, move the strengths by `step` times its log-likelihood's gradient.

        That is the step times actual minus expected points, times the match's weight. A model with
        random terms has no step: it is filtered, and its ratings have standard errors.

        Args:
            data: A data frame with a row for each match, in order unless `time` is given.
            step: A number, "exact", "simplified", a `Step`, or a function of the two sides'
                numbers of matches. By default the model's own, or one that suits its points.
            start: Ratings by item; a fit; or a `Track` to continue, whose settings are then the
                defaults.
            params: The other parameters: a fit to earlier matches, or values by name.
            time: A column of dates or numbers by which to order the matches.
            columns: The data's own name for each column that the model names differently.
            dayfirst: Whether 03/04/2024 is in April, where the dates leave that open.
            season: A column that labels the seasons.
            shrink: The share of its distance from the mean that a rating loses between seasons.
            newcomer: The first rating of an item that `start` lacks or, with no `start`, that
                first plays after the first season. It is 0 on the log scale by default.
            passes: How many times to run through the matches, each from the last one's ratings.
                Forecasts come from the first pass.
            scale: That of `start`, `newcomer`, and the ratings and history: "log" by default,
                "ratio", "krach" or "elo". With "elo", `step` is in points too: it is K.
            compiled: Whether to use numba; by default, where it is installed and would pay.

        Examples:
            >>> games = ll.datasets.ice_hockey()
            >>> track = ll.models.elo().track(games, 20, time="date", scale="elo")
            >>> track.ratings.round().head(2).to_dict()
            {'Miami': 1619.0, 'Boston College': 1612.0}
        """
        start, params = (
            x._fitted if isinstance(x, PairedFit | Rated) else x for x in (start, params)
        )
        if columns is None and (earlier := continued(self, start)):
            columns = earlier.matches.source.aliases
        tracked = track(
            self,
            aliased_table(data, columns),
            start,
            params,
            step=step,
            time=time,
            dayfirst=dayfirst,
            season=season,
            shrink=shrink,
            newcomer=newcomer,
            passes=passes,
            scale=scale,
            compiled=compiled,
        )
        if isinstance(tracked, Contested):
            return RankingTrack(tracked)
        return FilterTrack(tracked) if isinstance(tracked, Filtered) else Track(tracked)

    def tune(
        self,
        data: Any,
        time: str | None = None,
        *,
        columns: Columns = None,
        dayfirst: bool | None = None,
        compiled: bool | None = None,
    ) -> Self:
        """The model with all that `track` needs fixed at the values that forecast best.

        Those are its random terms' SDs and half-lives, or else its step; and its other parameters.
        Each match's first block, and any other that gives points, is forecast from the matches
        before it, and scored by log loss. The arguments are those of `track`.

        Examples:
            >>> round(ll.models.elo().tune(ll.datasets.ice_hockey(), "date").step, 2)
            0.17
        """
        plan = Plan(time=time, dayfirst=dayfirst, compiled=compiled)
        return replace(self, **tuned(self, aliased_table(data, columns), plan))

    @overload
    def replace(self, **changes: Unpack[Changes[Never]]) -> Self: ...
    @overload
    def replace(self, **changes: Unpack[Changes[E]]) -> "Model[E]": ...
    def replace(self, **changes: Any) -> "Model":
        """The same model with another formula, outcomes or options.

        Examples:
            >>> ll.models.bradley_terry().replace(prior=2).priors
            (weight 2,)
        """
        known = [option.name for option in fields(self)]
        if unknown := changes.keys() - known:
            raise ModelError(f"A model has no option {unknown.pop()!r}. It has {listing(known)}.")
        return replace(self, **changes)

    def to_latex(self) -> str:
        """Its equations, as an `align*` environment of the amsmath package."""
        return typeset(self.formula)

    def summary(self) -> Summary:
        """The formula, the options and the outcome table: what `print(model)` shows."""
        facts, measures = text_fact(self.formula), self.response.measures
        facts |= (
            {"Sides": ", ".join(filter(None, self.sides))} if self.system and self.sides else {}
        )
        facts |= {"Response": repr(self.outcomes)} if isinstance(self.outcomes, Ranking) else {}
        facts |= {f"Block {own.name}": repr(own) for own in measures}
        if self.family is not None:
            facts["Family"] = f"{self.distribution.name}, {self.distribution.link.name} link"
        shown = {
            "Prior": "; ".join(map(repr, self.priors)),
            "Fixed": "" if self.constrain is None else str(self.constrain),
            "Random": "; ".join(f"{k}: {v:.4g}" for k, v in (self.random or {}).items()),
            "Only informing": ", ".join(self.informing),
            "Weights": self.weights if isinstance(self.weights, str) else "",
            "Influence": self.influence if isinstance(self.influence, str) else "",
            "Grand slam": f"{self.grand_slam:g} table points" if self.grand_slam else "",
            "Normalise": "" if self.normalise == "auto" else self.normalise,
            "Estimator": "" if self.estimator == "likelihood" else self.estimator,
            "Reweight": str(self.reweight or ""),
            "Step": "" if self.step is None else repr(as_step(self.step)),
        }
        results = {own.result.name: own.result for own in measures if isinstance(own, Counts)}
        blocks = [results.get(block.name, block) for block in self.layout.blocks]
        tables = {" ".join([f"Block {b.name}.", *b.remarks()]): b.table() for b in blocks}
        return Summary(
            "Paired-comparison model",
            facts | {k: v for k, v in shown.items() if v},
            tables,
            list(likely_slips(self.layout, self.formula)),
        )


def read_cells(model: Model, data: Any, columns: Columns, how: Options) -> Cells:
    if is_dask_frame(data):
        from loglin.distributed.spread import dask_cells

        return dask_cells(model, data, columns, how)
    return Cells.of(compile_matches(model, aliased_table(data, columns)))


def aliased_table(data: Any, columns: Columns) -> Table:
    table = Table.of(data, columns)
    for name in table.aliases.values():
        if name not in table.frame.columns:
            raise DataError(
                f"{table.describe_absent(name)} columns= maps the model's names to the data's: "
                "{'home': 'HomeTeam'}."
            )
    return table


@overload
def paired(
    formula: str,
    data: Any,
    outcomes: OutcomeTables = None,
    **options: Unpack[PairedOptions[Likelihood]],
) -> PairedFit: ...
@overload
def paired(
    formula: str, data: Any, outcomes: OutcomeTables = None, **options: Unpack[PairedOptions[Rule]]
) -> RatingFit: ...
def paired(
    formula: str, data: Any, outcomes: OutcomeTables = None, **options: Any
) -> PairedFit | RatingFit:
    """Declare a `Model` and fit it. The options are those of `Model` and of `Model.fit`.

    Examples:
        >>> outcomes = {"H": (3, 0), "D": (1, 1), "A": (0, 3)}
        >>> formula = "result ~ strength(home, away) + advantage() + propensity()"
        >>> ll.paired(formula, ll.datasets.football(), outcomes).table().index[0]
        'MnU'
    """
    declared = {o.name: options.pop(o.name) for o in fields(Model) if o.name in options}
    return Model(formula, outcomes, **declared).fit(data, **options)
