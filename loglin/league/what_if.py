"""The table with one more match, or with one fewer. Each is an exact refit."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from loglin.contests.matches import Matches, compile_matches
from loglin.contests.settings import matching_rows
from loglin.data.table import Table
from loglin.engine.arrays import Array
from loglin.engine.part import LOG_OF_NOTHING
from loglin.errors import DataError, ModelError
from loglin.fitting.regression import checked_response
from loglin.league.association import ending_probabilities
from loglin.league.coming import require_rows, to_come_at
from loglin.league.endings import Endings
from loglin.league.season import Season, allowed_in
from loglin.league.simulation import chances as finishing_chances
from loglin.league.simulation import simulate_rest
from loglin.league.standings import Games, Standings, earned_points, endings_of
from loglin.league.table import league_table, official_places
from loglin.progress import progress
from loglin.ratings.estimation import limit_refits
from loglin.strengths.fitted import Fitted, Maximised


class Prospects(NamedTuple):
    """How to find the chances of the final positions."""

    season: Season
    top: Any
    bottom: Any
    draws: int
    seed: int

    def after(self, again: Fitted, pair: tuple[Any, Any], future: Array) -> pd.DataFrame:
        """Every future has the same random numbers, so they differ by the result alone."""
        season, layout = self.season, again.matches.layout
        if layout.blocks:
            endings = Endings.of(layout)
            future = allowed_in(endings, (endings.includes == future).all(axis=1))
        season = replace(season, assumed={**season.assumed, cast(int, season.row_of(pair)): future})
        found = simulate_rest(
            season, again, self.draws, isinstance(again, Maximised), self.seed, None
        )
        return pd.DataFrame(finishing_chances(found, self.top, self.bottom), found.start.index)


def what_if(
    fitted: Fitted,
    pair: tuple[Any, Any],
    at: Mapping[str, Any] | None,
    responses: Sequence[float] | None,
    standings: Standings | None,
    prospects: Prospects | None,
) -> pd.DataFrame:
    matches = fitted.matches
    require_rows(matches, "what_if")
    if (responses is None) != bool(matches.tallies):
        raise ModelError(
            "A model of a numeric response, and no other, needs the values to try: "
            "responses=[-10, 0, 10]."
        )
    longer, fixture = _with_fixture(matches, pair, at)
    if prospects and prospects.season.row_of(pair) is None:
        raise DataError(
            f"{pair[0]!r} against {pair[1]!r} is not among the fixtures to come, which top= and "
            "bottom= play out. Pass them all in fixtures=, or fit data that list them."
        )
    if responses is None:
        endings = Endings.of(matches.layout)
        labels, futures = endings.labels, list(endings.includes)
        chances = ending_probabilities(fitted, endings, fitted.predict(fixture))[:, 0]
        if matches.model.has_gaps:
            eta = matches.predictor(matches.read(fixture)).at(fitted.values)[0][:, 0]
            kept = np.flatnonzero(endings.includes @ (eta < LOG_OF_NOTHING / 2) == 0)
            labels, futures, chances = (
                [labels[k] for k in kept],
                [futures[k] for k in kept],
                chances[kept],
            )
    else:
        if isinstance(responses, Sized):
            limit_refits(len(responses), matches.inputs.rows, "Try fewer responses.")
        labels, futures = list(np.ravel(responses)), list(_checked(matches, fixture, responses))
        chances = np.full(len(labels), np.nan)
    limit_refits(len(labels), matches.inputs.rows, "Use a model with fewer outcomes.")
    tables = []
    if standings:
        standings = replace(standings, counts=matching_rows(longer, at)[:-1])
    for future in progress(futures, "Outcomes"):
        again = fitted.refit(replace(longer, observed=matches.observed.appended(future)))
        own = league_table(again, at)[["rank", "points", "projected", "group"]]
        if standings:
            own["points"], own["position"] = official_places(
                own, standings, _last(again.matches, standings)
            )
        if prospects:
            own = own.join(prospects.after(again, pair, future))
        tables.append(own)
    table = pd.concat(tables, keys=labels, names=["outcome", "item"])
    before = league_table(fitted, at).reindex(table.index.get_level_values("item"))
    own_groups = fitted.groups[matches.items.find(list(pair))] + 1
    if own_groups[0] != own_groups[1]:
        # A place in one group says nothing of a place among both.
        before["rank"] = before["rank"].astype("Int64").mask(before["group"].isin(own_groups))
    return table[["rank", "points", "projected"]].assign(
        places_gained=before["rank"].array - table["rank"],
        projected_change=table["projected"] - before["projected"].to_numpy(),
        probability=np.repeat(chances, [len(each) for each in tables]),
        **{name: table[name].array for name in [*table.columns[4:], "group"]},
    )


def _last(matches: Matches, standings: Standings) -> Games:
    """The match that was added, with the scores of a played one that ended in the same way."""
    totals = {"points": earned_points(matches), "wins": matches.observed.wins()}
    last = {name: own[:, -1:] * 1.0 for name, own in totals.items()}
    winner, *outcomes = endings_of(matches, np.array([matches.inputs.rows - 1]))
    last |= standings.borrowed(np.array(outcomes), winner, np.random.default_rng(0))
    if not matches.layout.blocks:
        last = standings.with_margin(last, matches.observed.values()[0, -1])
    return Games(matches.lineups.stacked()[:, -1:], {k: v[..., None] for k, v in last.items()})


def _with_fixture(
    matches: Matches, pair: tuple[Any, Any], at: Mapping[str, Any] | None
) -> tuple[Matches, Table]:
    """The played matches and the fixture, which still lacks its result; and the fixture alone."""
    source, sides, wanted = matches.source, matches.model.sides, matches.items.find(list(pair))
    waiting = source.take(matches.to_come)
    codes = np.array([matches.items.positions(waiting[side]) for side in sides])
    scheduled = (codes == wanted[:, None]).all(axis=0) & to_come_at(matches, at)[matches.to_come]
    row = waiting.frame[scheduled].iloc[:1] if scheduled.any() else pd.DataFrame(index=[0])
    given = dict(zip(sides, matches.items.names[wanted], strict=True)) | dict(at or {})
    row = row.assign(**{source.source(name): value for name, value in given.items()})
    fixture = Table(row, source.aliases)
    if absent := [name for name in matches.compiled.required_columns if name not in fixture]:
        raise ModelError(f"The match needs its {absent[0]!r}. Pass at={{{absent[0]!r}: ...}}.")
    extra, inputs = matches.read(fixture), matches.inputs
    by_row = {key: np.concatenate([v, extra.by_row[key]]) for key, v in inputs.by_row.items()}
    others = matches.to_come.copy()
    others[np.flatnonzero(others)[scheduled][:1]] = False
    used = list(dict.fromkeys(source.source(n) for n in (*sides, *matches.compiled.columns)))
    frames = [frame.filter(used) for frame in (matches.table.frame, row, source.frame[others])]
    frame = pd.concat([frame for frame in frames if len(frame)])
    played = np.arange(len(frame)) <= inputs.rows
    longer = replace(
        matches,
        source=Table(frame, source.aliases),
        played=played,
        to_come=~played,
        inputs=replace(inputs, rows=inputs.rows + 1, by_row=by_row),
        copies=None if matches.copies is None else np.append(matches.copies, 1),
        influence=None if matches.influence is None else np.append(matches.influence, 1),
    )
    return longer, fixture


def _checked(matches: Matches, fixture: Table, responses: Any) -> Iterator[Array]:
    family = matches.model.distribution
    for value in np.ravel(responses):
        given = fixture.vector([value], "responses")
        fixture.forbid(np.isnan(given), "The response to try is missing", "Give a number.")
        yield checked_response("responses", given[:, None], None, family, fixture)[0]


def key_results(
    fitted: Fitted, item: Any, others: bool, at: Mapping[str, Any] | None
) -> pd.DataFrame:
    matches, groups = fitted.matches, fitted.groups
    require_rows(matches, "key_results")
    position = matches.items.find([item])[0]
    name, now = matches.items.names[position], league_table(fitted, at)
    if name not in now.index:
        raise ModelError(f"{item!r} played in none of the matches that at= chooses.")
    sides = matches.lineups.stacked()
    wanted = groups[sides[0]] == groups[position] if others else (sides == position).any(axis=0)
    rows = np.flatnonzero(wanted).tolist()
    limit_refits(len(rows), matches.inputs.rows, "Leave others=False, or fit fewer matches.")
    without = [_without(fitted, row, name, at) for row in progress(rows, "Matches")]
    rank, projected = np.transpose(without)
    labels, points = matches.model.sides, earned_points(matches)[:, rows]
    columns = matches.named(matches.lineups.take(np.array(rows, dtype=int)))
    columns |= {f"{side}_points": own for side, own in zip(labels, points, strict=True)}
    rank_without = pd.array(rank, dtype="Int64")
    table = pd.DataFrame(columns).assign(
        rank_without=rank_without,
        places_gained=rank_without - now.loc[name, "rank"],
        projected_change=now.loc[name, "projected"] - projected,
    )
    places = table["places_gained"].to_numpy(dtype=float, na_value=np.nan)
    order = np.lexsort((-table["projected_change"].abs(), -np.abs(places)))
    return table.set_axis(matches.table.frame.index[rows]).iloc[order]


def _without(fitted: Fitted, row: int, name: Any, at: Mapping[str, Any] | None) -> Array:
    """An item's rank and projection; NaN if it has no other match, or its group falls apart."""
    matches, unknown = fitted.matches, np.full(2, np.nan)
    if matches.inputs.rows == 1:
        return unknown
    rest = compile_matches(matches.model, matches.table.take(np.arange(matches.inputs.rows) != row))
    again = fitted.refit(rest)
    table = league_table(again, at)
    if name not in table.index or again.groups.max() > fitted.groups.max():
        return unknown
    return table.loc[[name], ["rank", "projected"]].to_numpy(dtype=float, na_value=np.nan)[0]
