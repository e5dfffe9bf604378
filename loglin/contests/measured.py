"""The likelihood of counts and numbers, and their forecasts and draws."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from loglin.contests.assembly import Likelihood, as_one_number, likelihoods_of, seen_key
from loglin.contests.chances import Own, attributes
from loglin.contests.lineups import pool
from loglin.contests.matches import Matches
from loglin.contests.measures import Number
from loglin.contests.observed import Tallies
from loglin.engine.arrays import Array, ratio
from loglin.engine.chained import by_loading
from loglin.engine.designs import Design, build_design
from loglin.engine.observed import WRITTEN_OUT, DensityPart, ScoredPart
from loglin.errors import LimitError, ModelError
from loglin.formula.curves import Curve
from loglin.formula.factors import Inputs
from loglin.inference.prediction import MOST_SIMULATED, draw_responses

BATCH_ROWS = 30_000
# A score is listed if it has this chance in some match.
LISTED = 1e-12


@dataclass(frozen=True, eq=False)
class Whitened:
    """Each row's scores, and its design, with the information factored out of them."""

    inner: Curve
    moments: Curve
    size: int
    form: str
    _last: dict[bytes, tuple[Array, Design]] = field(default_factory=dict)
    is_linear = False

    def __reduce__(self) -> Any:
        return Whitened, (self.inner, self.moments, self.size, self.form)

    @property
    def has_remote_covariate(self) -> bool:
        return self.inner.has_remote_covariate

    def at(self, coefficients: Array) -> tuple[Array, Design]:
        # A sum over all scores costs so much that the last one is worth keeping.
        if (found := self._last.get(key := coefficients.tobytes())) is None:
            self._last.clear()
            found = self._last[key] = self._at(coefficients)
        return found[0].copy(), found[1]

    def _at(self, coefficients: Array) -> tuple[Array, Design]:
        shape = count, rows = self.inner.shape
        scores, flat = np.split(self.moments.at(coefficients).value(), [count])
        root = flat.reshape(count, count, rows)
        diagonal, is_valid = np.einsum("ttr->tr", root).copy(), np.isfinite(flat).all(axis=0)
        # Cholesky's factor, in place. A quantity that others determine gets a row of zeros.
        for t in range(count):
            is_new = root[t, t] > 1e-13 * diagonal[t]
            scale = ratio(is_new * 1.0, np.sqrt(np.abs(root[t, t])))
            root[t, :t], root[t, t:], scores[t] = 0, root[t, t:] * scale, scores[t] * scale
            root[t + 1 :, t + 1 :] -= root[t, t + 1 :, None] * root[t, t + 1 :]
            scores[t + 1 :] -= root[t, t + 1 :] * scores[t]
        slots = []
        for loading, own in by_loading(self.inner.at(coefficients).slots):
            whitened = np.einsum("tur,ur->tr", root, np.broadcast_to(loading, shape))
            slots += [slot._replace(loading=whitened) for slot in own]
        scores[:, ~is_valid | (diagonal < -1e-9).any(axis=0)] = np.nan
        return scores, build_design(slots, shape, self.size, self.form)


def with_observed(matches: Matches, own: Likelihood) -> tuple[Inputs, Array]:
    """Each match's inputs with its own values, and which matches have those."""
    measure, observed = own.density.measure, matches.observed
    assert isinstance(observed, Tallies)
    values = observed.measured[measure.name]
    seen = {Own(measure.name, name): row for name, row in zip(measure.values, values, strict=True)}
    is_known = ~np.isnan(values[0])
    if isinstance(measure, Number) and measure.given:
        shares = observed.values()[matches.layout.slices[measure.given]]
        for name, numbers in attributes(matches.layout.block(measure.given)).items():
            seen[Own(measure.given, name)] = numbers @ shares
        is_known &= shares.any(axis=0)
    by_row = {seen_key(key): row for key, row in seen.items()}
    return as_one_number(matches.inputs, 1, by_row), is_known


def scored_part(
    own: Likelihood, inputs: Inputs, weights: Array, size: int, form: str
) -> ScoredPart:
    count = len(own.density.inner)
    inner, moments = (
        tree.curve(replace(inputs, outcomes=height))
        for tree, height in ((own.inner, count), (own.moments, count + count**2))
    )
    density = density_part(own, inputs, weights, size)
    return ScoredPart.of(Whitened(inner, moments, size, form), count, density)


def density_part(own: Likelihood, inputs: Inputs, weights: Array, size: int) -> DensityPart:
    predictor = own.log.bind(inputs, size, "factored")
    return DensityPart(predictor, WRITTEN_OUT, np.zeros((1, len(weights))), weights[None])


def scored_parts(
    matches: Matches, form: str, rows: Array | None = None
) -> Iterator[tuple[ScoredPart, Array]]:
    """Each with its rows' matches. Like matches are pooled, unless the `rows` are chosen."""
    weights = matches.per_row(matches.weights)
    for own in likelihoods_of(matches.compiled):
        inputs, is_known = with_observed(matches, own)
        chosen = np.flatnonzero(is_known & (weights > 0)) if rows is None else rows[is_known[rows]]
        totals = weights[chosen]
        if rows is None and len(chosen):
            kind, example = pool(inputs.take(chosen), len(matches.items))
            chosen, totals = chosen[example], np.bincount(kind, totals)
        for start in range(0, len(chosen), BATCH_ROWS):
            batch, size = slice(start, start + BATCH_ROWS), matches.compiled.size
            yield (
                scored_part(own, inputs.take(chosen[batch]), totals[batch], size, form),
                chosen[batch],
            )


def _outlook(matches: Matches, own: Likelihood, inputs: Inputs, values: Array) -> list[Array]:
    given = getattr(own.density.measure, "given", None)
    inputs = as_one_number(inputs, len(matches.layout.block(given).outcomes) if given else 1)
    with np.errstate(all="ignore"):
        return [tree.curve(inputs).at(values).value() for tree in own.outlook]


def find_likelihood(matches: Matches, name: str | None) -> Likelihood | None:
    own = likelihoods_of(matches.compiled)
    return next((each for each in own if each.density.measure.name == name), None)


def measure_forecast(
    matches: Matches,
    own: Likelihood,
    inputs: Inputs,
    values: Array,
    chances: Array,
    index: pd.Index,
) -> pd.Series | pd.DataFrame:
    """A number's mean, or the chance of each score. `chances` is the forecast of the outcomes."""
    measure, grid, layout = own.density.measure, own.density.grid, matches.layout
    found, is_open = _outlook(matches, own, inputs, values), np.isnan(chances.sum(axis=0))
    if isinstance(measure, Number):
        shares = chances[layout.slices[measure.given]] if measure.given else 1.0
        return pd.Series((shares * found[0]).sum(axis=0), index, name="estimate").mask(is_open)
    assert grid
    results, columns = chances[layout.slices[measure.result.name]], dict[Any, Array]()
    with np.errstate(all="ignore"):
        for tile in grid.tiles(*found):
            # A result that only an infinite estimate rules out has no scores either.
            cells = tile.chances * (tile.members.T @ (results[:, tile.rows] != 0))
            for counts, cell in zip(tile.counts.T.astype(int).tolist(), cells, strict=True):
                columns.setdefault(tuple(counts), np.zeros(len(index)))[tile.rows] = cell
            if len(columns) * len(index) > MOST_SIMULATED:
                raise LimitError(
                    f"The chances of these fixtures' scores are over {MOST_SIMULATED:,} numbers. "
                    "Ask for fewer fixtures at a time."
                )
    labels = pd.MultiIndex.from_tuples(list(columns), names=list(measure.counts))
    table = pd.DataFrame(np.transpose(list(columns.values())), index, labels).sort_index(axis=1)
    table = table.div(table.sum(axis=1), axis=0).mask(np.tile(is_open[:, None], len(labels)))
    # A whole rectangle, so that it can be unstacked.
    likely = table.columns[(table > LISTED).any()].to_frame()
    ranges = [range(own.min(), own.max() + 1) if len(own) else [0] for _, own in likely.items()]
    whole = pd.MultiIndex.from_product(ranges, names=labels.names)
    table = table.reindex(columns=whole, fill_value=0.0).mask(np.tile(is_open[:, None], len(whole)))
    return table if whole.nlevels > 1 else table.set_axis(whole.get_level_values(0), axis=1)


def averaged_measure(
    opened: Matches,
    inputs: Inputs,
    nodes: Iterable[tuple[float, Array]],
    name: str,
    index: pd.Index,
) -> pd.Series | pd.DataFrame:
    """`measure_forecast`, as a weighted mean over some values of the channels."""
    own, total, mass = find_likelihood(opened, name), None, 0.0
    assert own
    predictor = opened.compiled.tree.bind(inputs, opened.compiled.size, "factored")
    for weight, at in ((weight, at) for weight, at in nodes if weight > 1e-7):
        with np.errstate(all="ignore"):
            chances = opened.response.means(predictor.at(at)[0])
        found = weight * measure_forecast(opened, own, inputs, at, chances, index)
        total, mass = found if total is None else total.add(found, fill_value=0), mass + weight
    assert total is not None
    return total / mass


def draw_measures(
    matches: Matches, inputs: Inputs, values: Array, drawn: Array, rng: np.random.Generator
) -> dict[str, Array]:
    """Counts and numbers to go with the outcomes `drawn`: blocks by fixtures, -1 for none."""
    layout, found = matches.layout, {}
    within = {
        name: np.where(own < 0, -1, own - rows.start)
        for own, (name, rows) in zip(drawn, layout.slices.items(), strict=True)
    }
    for own in likelihoods_of(matches.compiled):
        measure, grid = own.density.measure, own.density.grid
        outlook = _outlook(matches, own, inputs, values)
        if isinstance(measure, Number):
            outcome = within[measure.given] if measure.given else np.minimum(drawn[0], 0)
            mean, *logs = (np.choose(outcome.clip(0), each) for each in outlook)
            spread = np.exp(logs[0]) if logs else np.ones(len(mean))
            mean = np.where(outcome < 0, np.nan, mean)
            found[measure.name] = draw_responses(measure.distribution, mean, spread, 1, rng).T
        else:
            assert grid
            with np.errstate(all="ignore"):
                found[measure.name] = grid.draw(within[measure.result.name], rng, *outlook)
    return found


def with_measures_drawn(matches: Matches, values: Array, rng: np.random.Generator) -> Matches:
    """Matches whose outcomes were just simulated, with counts and numbers to fit."""
    observed = matches.observed
    if not (isinstance(observed, Tallies) and observed.measured):
        return matches
    shares = observed.values()
    if (matches.per_row(matches.copies) != 1).any():
        raise ModelError(
            "A row that stands for several matches can't hold a simulated score for each. Give a "
            "row for each match, or resample the matches."
        )
    blocks = matches.layout.slices.values()
    drawn = [
        np.where(shares[b].any(axis=0), b.start + shares[b].argmax(axis=0), -1) for b in blocks
    ]
    found = draw_measures(matches, matches.inputs, values, np.array(drawn), rng)
    measured = {k: np.where(np.isnan(v), np.nan, found[k]) for k, v in observed.measured.items()}
    return replace(matches, observed=replace(observed, measured=measured))
