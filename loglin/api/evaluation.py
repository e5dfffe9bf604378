"""League tools that start from data, where those of `PairedFit` start from a fit."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from loglin.api.model import Model, aliased_table
from loglin.api.odds import Odds
from loglin.api.track import Track
from loglin.api.types import Columns
from loglin.data.repairs import Repairs, repair
from loglin.errors import ModelError
from loglin.evaluation.backtest import Folding
from loglin.evaluation.comparison import Quoted, RatingComparison, compare
from loglin.evaluation.seasons import Structure, over_seasons, with_fixed
from loglin.evaluation.validation import Validation, validate
from loglin.ratings.tracked import Tracked


def fit_structure(
    model: Model,
    data: Any,
    by: str = "season",
    *,
    method: Literal["pooled", "mean"] = "pooled",
    columns: Columns = None,
) -> Structure:
    """Estimate the parameters that belong to no item from several seasons, and fix them.

    Every season has its own strengths. The result's `model` is ready to fit to another.

    Args:
        by: The column that names the season.
        method: "pooled" fits all seasons at once. "mean" averages their separate estimates, as
            Hamilton and Firth do.
        columns: As for `Model.fit`.

    Examples:
        >>> model = ll.Model("result ~ strength(home, away) + advantage() + propensity()",
        ...     {"H": (3, 0), "D": (1, 1), "A": (0, 3)})
        >>> ll.fit_structure(model, ll.datasets.football()).table["estimate"].round(2).to_dict()
        {'advantage': 0.23, 'propensity[D]': -0.12}
    """
    _require_models([model])
    table, seasons = over_seasons(model, aliased_table(data, columns), by, method)
    is_found = table["se"] > 0 if model.estimator == "likelihood" else table["estimate"].notna()
    fixed = with_fixed(model.constrain, table.loc[is_found, "estimate"].to_dict())
    return Structure(table, seasons, model.replace(constrain=fixed), method)


def cross_validate(
    models: Model | Mapping[Any, Model],
    data: Any,
    folds: int = 10,
    *,
    rolling: bool | str = False,
    burn_in: float = 0.5,
    by: str | None = None,
    on: str | Sequence[str] | None = None,
    columns: Columns = None,
    seed: int = 0,
    dayfirst: bool | None = None,
) -> Validation:
    """Compare models by log loss, Brier and ranked probability scores on held-out matches.

    Each is fitted by its own estimator, and one that declares a `step` is tracked. Models of a
    numeric response are compared by squared error.

    Args:
        models: Models by name. Differences are from the first.
        folds: The number of parts, each forecast by a fit to other matches.
        rolling: A column of times, or True for the order of the rows, to forecast each part from
            earlier matches only. Otherwise the parts are random.
        burn_in: The share of the matches that a rolling comparison only fits.
        by: A column, such as the season, whose levels are fitted separately.
        on: What is forecast: by default the whole outcome, over all blocks; "winner", which any
            two models share; or names of blocks, of which each model crosses those that it has.
        columns: As for `Model.fit`.
        seed: The seed of the random parts.
        dayfirst: Whether 03/04/2024 is in April, where the dates of `rolling` leave that open.

    Examples:
        >>> scored = ll.cross_validate(ll.models.davidson(prior=1), ll.datasets.ice_hockey())
        >>> scored.table["mean"].round(1).tolist()
        [0.9, 0.6, 0.2]
    """
    named = models if isinstance(models, Mapping) else {"model": models}
    _require_models(list(named.values()))
    folding = Folding(folds, rolling, burn_in, by, seed, dayfirst)
    return validate(named, aliased_table(data, columns), folding, on)


def compare_ratings(
    systems: Mapping[str, Model | Track | Odds],
    data: Any,
    *,
    columns: Columns = None,
    time: str | None = None,
    dayfirst: bool | None = None,
    test: Any = 0.5,
    refits: int = 20,
    window: int | None = None,
    margin: str = "home_score - away_score",
) -> RatingComparison:
    """Final ratings, their rank correlations, and scores for forecasts that saw no later match.

    Systems forecast different things, so each is judged by its lead: the difference between the
    sides' ratings before a match. A multinomial logit, fitted to the matches before the test, turns
    that into chances of a home win, a draw and an away win; where winners are listed first, it is
    fitted to each match both ways round. Odds stand as they are. A row counts as many times as the
    systems' `weights` say.

    Args:
        systems: By name: a `Track` or `Odds` of these matches, or a `Model`. A model that declares
            a `step` is tracked, and any other is refitted as the matches go by.
        data: A data frame with a row for each match, in order unless `time` is given.
        columns: The data's own name for each column that the models name differently.
        time: A column of dates or numbers by which to order the matches.
        dayfirst: Whether 03/04/2024 is in April, where the dates leave that open.
        test: The last matches, on which to score: a share of them, a condition such as
            "year >= 2020", or a Series of true and false.
        refits: How many times a refitted model is fitted, at even intervals.
        window: How many of the latest matches each such fit uses, if not all.
        margin: What is positive when the first side wins, and 0 in a draw.

    Examples:
        >>> systems = {"Elo": ll.models.elo(), "Davidson": ll.models.davidson(prior=1)}
        >>> ll.compare_ratings(systems, ll.datasets.ice_hockey(), refits=2).ratings.shape
        (58, 2)
    """
    given = systems.values() if isinstance(systems, Mapping) else ()
    if not given or not all(isinstance(system, Model | Track | Odds) for system in given):
        raise ModelError("systems maps names to models, tracks or odds: {'Elo': models.elo()}.")
    inner = {name: _as_system(system) for name, system in systems.items()}
    table = aliased_table(data, columns)
    return compare(inner, table, time, dayfirst, test, refits, window, margin)


def _as_system(system: Model | Track | Odds) -> Model | Tracked | Quoted:
    if isinstance(system, Odds):
        return Quoted(system._table, system._columns, system.probabilities)
    return system._fitted if isinstance(system, Track) else system


def repair_results(data: Any, declared: str | None = None, *, columns: Columns = None) -> Repairs:
    """Repair self-reported rugby results as Hamilton and Firth do, and report each change.

    A declared win at 0-0 becomes 3-0 with no tries. A score that contradicts both the declared
    result and the tries is reversed. Tries worth more than the score are swapped between the sides
    if that cures it, and otherwise capped. One blank try count becomes the most the score allows.

    Args:
        declared: A column with the home side's result as reported: H, D or A; or W, D or L.
        columns: As for `Model.fit`.

    Returns:
        The pair `(data, report)`. The data passed in are not changed.

    Examples:
        >>> rows = {"home_score": [10], "away_score": [3], "home_tries": [1], "away_tries": [None]}
        >>> ll.repair_results(rows)[0]
           home_score  away_score  home_tries  away_tries
        0          10           3           1         0.0
    """
    return repair(aliased_table(data, columns), declared)


def _require_models(models: list[Any]) -> None:
    if not models or not all(isinstance(model, Model) for model in models):
        raise ModelError(
            "Pass a model that is not yet fitted, such as ll.models.rugby(); to compare several, "
            "a dict of them by name."
        )
