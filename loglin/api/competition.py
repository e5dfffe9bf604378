"""League tools that start from data, where those of `PairedFit` start from a fit."""

from collections.abc import Mapping, Sequence
from typing import Any

from loglin.api.competition_reports import Repairs, Structure, Validation
from loglin.api.model import Model, aliased_table
from loglin.errors import ModelError
from loglin.league.folds import Folding
from loglin.league.repairs import repair
from loglin.league.seasons import over_seasons, with_fixed
from loglin.league.validation import validate


def fit_structure(
    model: Model,
    data: Any,
    by: str = "season",
    *,
    method: str = "pooled",
    columns: Mapping[str, str] | None = None,
) -> Structure:
    """Estimate the parameters that belong to no item from several seasons, and fix them.

    Every season has its own strengths. The result's `model` is ready to fit to another.

    Args:
        by: The column that names the season.
        method: "pooled" fits all seasons at once. "mean" averages their separate estimates, as
            Hamilton and Firth do.
        columns: As for `Model.fit`.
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
    columns: Mapping[str, str] | None = None,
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
    """
    named = models if isinstance(models, Mapping) else {"model": models}
    _require_models(list(named.values()))
    folding = Folding(folds, rolling, burn_in, by, seed, dayfirst)
    return Validation(*validate(named, aliased_table(data, columns), folding, on))


def repair_results(
    data: Any, declared: str | None = None, *, columns: Mapping[str, str] | None = None
) -> Repairs:
    """Repair self-reported rugby results as Hamilton and Firth do, and report each change.

    A declared win at 0-0 becomes 3-0 with no tries. A score that contradicts both the declared
    result and the tries is reversed. Tries worth more than the score are swapped between the sides
    if that cures it, and otherwise capped. One blank try count becomes the most the score allows.

    Args:
        declared: A column with the home side's result as reported: H, D or A; or W, D or L.
        columns: As for `Model.fit`.

    Returns:
        The pair `(data, report)`. The data passed in are not changed.
    """
    return Repairs(*repair(aliased_table(data, columns), declared))


def _require_models(models: list[Any]) -> None:
    if not models or not all(isinstance(model, Model) for model in models):
        raise ModelError(
            "Pass a model that is not yet fitted, such as ll.models.rugby(); to compare several, "
            "a dict of them by name."
        )
