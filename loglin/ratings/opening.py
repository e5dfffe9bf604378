"""Turning the arguments of `Model.track` into a plan and an opening position."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from loglin.contests.declaration import Declaration
from loglin.contests.items import canonical, side_names
from loglin.contests.matches import Matches, compile_matches
from loglin.contests.rankings import Ranking
from loglin.contests.steps import Constant, as_step, require_number
from loglin.data.table import Table, listing
from loglin.errors import DataError, ModelError
from loglin.ratings.contests import Contested, run_contests
from loglin.ratings.filtered import DISPERSION, Filtered, FilterRun, run_filter
from loglin.ratings.tracked import Tracked
from loglin.ratings.tracking import Opening, Plan, Run, run
from loglin.strengths.fitted import Fitted, overall_strengths
from loglin.strengths.scales import ELO_PER_LOGIT, checked_scale, from_scale


def continued(model: Declaration, start: Any) -> Run | None:
    """The run to go on from, if `start` is a track of the same kind of model."""
    return (
        start.last
        if isinstance(start, Tracked) and _is_alike(model, _matches_of(start).model)
        else None
    )


def track(model: Declaration, source: Table, start: Any, params: Any, **options: Any) -> Tracked:
    if model.has_random_terms or isinstance(model.outcomes, Ranking):
        return _filtered(
            model, source, start, params, {k: v for k, v in options.items() if v is not None}
        )
    earlier = continued(model, start)
    plan = _plan(model, earlier, {k: v for k, v in options.items() if v is not None})
    values: dict[str, float] = {}
    ratings, groups, known = None, None, []
    if isinstance(start, Fitted):
        groups = pd.Series(start.groups + 1, _matches_of(start).items.names)
    if earlier:
        values, known = _carried(model, earlier), earlier.matches.items.names.tolist()
    elif isinstance(start, Fitted) and _is_alike(model, _matches_of(start).model):
        values = _finite(_split_params(start)[0], "start")
        known = _matches_of(start).items.names.tolist()
    elif start is not None:
        ratings = _start_ratings(start, plan.scale)
        known = ratings.index.tolist()
    if known and not earlier:
        _refuse_strangers(model, source, known)

    taught = [each for each in (params, start) if isinstance(each, Fitted)]
    teacher = next(
        (_matches_of(t) for t in taught if _matches_of(t).model.formula == model.formula), None
    )
    matches = compile_matches(model, source, known=known, teacher=teacher)
    opening = Opening(values | _held(params, matches), ratings, groups, earlier)
    _refuse_chess_scale(model, plan, opening)
    done = run(matches, plan, opening)
    if earlier:
        _refuse_repeats(earlier, done)
    return Tracked((done,))


def _filtered(
    model: Declaration, source: Table, start: Any, params: Any, options: dict[str, Any]
) -> Filtered:
    earlier: Any = continued(model, start)
    is_filter = model.has_random_terms
    unwanted = [
        *options.keys() - {"time", "dayfirst", "scale", "compiled", *["step"] * (not is_filter)}
    ]
    if unwanted := unwanted + ["start"] * (start is not None and not earlier):
        why = "With random terms, track is a filter, whose SDs say how ratings begin and move"
        raise ModelError(
            f"{why if is_filter else 'Rankings take a constant step'}. Leave out {unwanted[0]}=. "
            "It can go on from an earlier track of the same model."
        )
    plan = _plan(model, earlier, options)
    is_same = earlier and all(
        repr(getattr(model, own)) == repr(getattr(earlier.matches.model, own))
        for own in ("constrain", "random")
    )
    results = [own for own in (start if is_same else None, params) if isinstance(own, Fitted)]
    taught = (_matches_of(own) for own in (start, params) if isinstance(own, Fitted))
    teacher = next((own for own in taught if own.model.formula == model.formula), None)
    known: list[Any] = earlier.matches.items.names.tolist() if earlier and model.sides else []
    matches = compile_matches(model, source, known=known, teacher=teacher, is_filter=True)
    compiled, given = matches.compiled, dict[str, float]()
    of_random = {DISPERSION, *(name for each in compiled.tree.effects for name in each.names)}
    wanted = of_random | set(
        np.array(compiled.names, dtype=object)[
            ~(compiled.is_random if is_filter else matches.is_strength())
        ]
    )
    for result in results:
        given |= {name: value for name, value in _every_value(result).items() if name in wanted}
    if params is not None and not isinstance(params, Fitted):
        given |= _numbers(params, "params must map parameter names to numbers").to_dict()
    held = _finite(
        pd.Series({k: v for k, v in given.items() if k not in of_random}, dtype=float), "params"
    )
    is_ranking, random = (
        isinstance(model.outcomes, Ranking),
        {k: given[k] for k in of_random & given.keys()},
    )
    done: Any = (run_contests if is_ranking else run_filter)(matches, plan, held, random, earlier)
    if earlier:
        _refuse_repeats(earlier, done)
    return (Contested if is_ranking else Filtered)((done,))


def _every_value(result: Fitted) -> dict[str, float]:
    compiled = _matches_of(result).compiled
    own = {k: v for e in compiled.tree.effects for k, v in zip(e.names, e.values, strict=True)}
    own |= dict(zip(compiled.names, result.parameters, strict=True))
    return own | {DISPERSION: result.dispersion}


def _refuse_chess_scale(model: Declaration, plan: Plan, opening: Opening) -> None:
    """Chess points read as log odds would give nonsense, and no error."""
    if not model.layout.blocks:
        return
    stake = np.ptp(model.layout.points[next(iter(model.layout.slices.values()))])
    cure = 'For points of the chess scale, pass scale="elo".'
    if opening.ratings is not None and abs(opening.ratings.mean()) * stake > 100:
        raise ModelError(f"start is too large for log strengths. {cure}")
    if isinstance(plan.step, Constant) and plan.step.size / plan.step_unit * stake**2 >= 8:
        raise ModelError(f"step is too large for log strengths. {cure}")
    if abs(edge := opening.values.get("advantage", 0)) * stake > 15:
        raise ModelError(
            f"params are on the log scale, whatever scale= is. An advantage of {edge:g} chess "
            f"points is {edge / ELO_PER_LOGIT:.3g}."
        )


def _refuse_repeats(earlier: Run | FilterRun, later: Run | FilterRun) -> None:
    """Matches may share the last one's time, but not its sides and its row's label as well."""
    if earlier.timeline.times is None or later.timeline.times is None:
        return
    last = earlier.timeline.times.max()

    def at_the_last_time(each: Run | FilterRun) -> dict[int, tuple[Any, ...]]:
        matches, rows = each.matches, np.flatnonzero(each.timeline.times == last)
        sides = matches.named(matches.lineups.take(rows)).values()
        return dict(
            zip(rows, zip(matches.table.frame.index[rows], *sides, strict=True), strict=True)
        )

    seen = set(at_the_last_time(earlier).values())
    again = [row for row, match in at_the_last_time(later).items() if match in seen]
    later.matches.table.forbid(
        np.isin(np.arange(later.timeline.count), again),
        "A match that was tracked already comes again",
        "Give only the new matches.",
    )


def _is_alike(model: Declaration, other: Declaration) -> bool:
    return model.formula == other.formula and model.rates_by_mass == other.rates_by_mass


def _matches_of(result: Fitted) -> Matches:
    return result.last.matches if isinstance(result, Tracked) else result.matches


def _split_params(result: Fitted) -> tuple[pd.Series, pd.Series]:
    """The strengths, and the other parameters."""
    matches = _matches_of(result)
    params, is_strength = (
        pd.Series(result.parameters, matches.compiled.names),
        matches.is_strength(),
    )
    return params[is_strength], params[~is_strength]


def _plan(model: Declaration, earlier: Run | None, given: dict[str, Any]) -> Plan:
    """What is not given is as it was in the run continued."""
    plan = earlier.plan if earlier else Plan()
    if plan.passes > 1:
        raise ModelError(
            "A track of several passes can't be continued as one run. Track all the matches "
            "again, or pass start=track.ratings."
        )
    scale = checked_scale(given.get("scale", plan.scale))
    if "step" in given:
        unit = ELO_PER_LOGIT if scale == "elo" else 1.0
        given |= {"step": as_step(given["step"]), "step_unit": unit}
    elif not earlier or model.step != earlier.matches.model.step:
        given |= {"step": None if model.step is None else as_step(model.step), "step_unit": 1.0}
    if "newcomer" in given:
        require_number("newcomer", given["newcomer"], -np.inf)
        given["newcomer"] = float(from_scale(given["newcomer"], scale))
        require_number("The log of newcomer", given["newcomer"], -np.inf)
    return replace(plan, **given)


def _carried(model: Declaration, earlier: Run) -> dict[str, float]:
    values = pd.Series(earlier.coefficients, earlier.matches.compiled.names)
    # A model that fixes other values than before means them.
    is_refixed = repr(model.constrain) != repr(earlier.matches.model.constrain)
    return (values[earlier.owner >= 0] if is_refixed else values).to_dict()


def _start_ratings(start: Any, scale: str) -> pd.Series:
    if isinstance(start, Fitted):
        ratings = overall_strengths(start)
    else:
        ratings = from_scale(_numbers(start, "start must map items to ratings"), scale)
    names = pd.Index([canonical(name) for name in ratings.index], tupleize_cols=False)
    if names.has_duplicates:
        raise DataError(
            f"start has two ratings for {listing(names[names.duplicated()], 1)}. Keep one."
        )
    _finite(ratings, "start")
    return ratings.set_axis(names)


def _held(params: Any, matches: Matches) -> dict[str, float]:
    """Strengths among them are passed over, so that `fit.params` means what `fit` does."""
    if params is None:
        return {}
    if isinstance(params, Fitted):
        return _finite(_split_params(params)[1], "params")
    given = _numbers(params, "params must map parameter names to numbers")
    of_sets = tuple(
        f"{matches.compiled.names[own.parameters[0]].split('[')[0]}[" for own in matches.sets
    )
    return _finite(given.drop([n for n in given.index if str(n).startswith(of_sets)]), "params")


def _numbers(given: Any, wanted: str) -> pd.Series:
    try:
        if isinstance(given, Mapping | pd.Series):
            return pd.Series(given, dtype=float)
    except (TypeError, ValueError):
        pass
    raise ModelError(f"{wanted}, or be an earlier fit or track.")


def _finite(values: pd.Series, what: str) -> dict[str, float]:
    if len(bad := values.index[~np.isfinite(values.to_numpy())]):
        raise DataError(
            f"{what} has no finite value for {listing(bad, 5)}. Pass finite values by name, or a "
            "fit to more matches. A prior keeps strengths finite."
        )
    return values.to_dict()


def _refuse_strangers(model: Declaration, source: Table, known: list[Any]) -> None:
    playing = [name for side in model.sides for name in side_names(source, side)[1]]
    if playing and set(map(str, known)).isdisjoint(map(str, playing)):
        raise DataError(
            f"start rates {listing(known, 3)}, but none of the items that play, such as "
            f"{playing[0]!r}. Spell them alike."
        )
