"""The cells of a fit as a labelled table."""

import numpy as np
import pandas as pd

from loglin.contests.lineups import Lineups
from loglin.engine.factored import FactoredDesign
from loglin.engine.part import LinearPredictor, Part
from loglin.strengths.fitted import Maximised


def cell_table(fitted: Maximised) -> pd.DataFrame:
    """A row for each outcome of each block that each pairing observed, then the priors' rows."""
    cells, matches, layout = fitted.cells, fitted.matches, fitted.matches.layout
    outcome, pairing = cells.observed()
    block_of = pd.factorize(np.array([block for block, _ in layout.labels] or [""]))[0]
    stratum = pd.factorize(pairing * layout.size + block_of[outcome])[0] + 1
    columns = {"stratum": stratum} if layout.blocks else {}
    for name, labels in zip(("block", "outcome"), zip(*layout.labels, strict=True), strict=False):
        columns[name] = np.array(labels, dtype=object)[outcome]
    columns |= matches.named(Lineups.of(cells.inputs).take(pairing))
    by_outcome = {"points": layout.points, "advantage": cells.inputs.by_outcome["advantage"][:, 0]}
    by_outcome |= layout.attributes | (
        {} if layout.offsets is None else {"offset": layout.offsets[:, 0]}
    )
    for name, values in by_outcome.items():
        names = [name] if values.ndim == 1 else [f"{side}_{name}" for side in matches.model.sides]
        columns |= dict(zip(names, np.atleast_2d(values[outcome].T), strict=True))
    columns["count" if layout.blocks else "response"] = cells.counts[outcome, pairing].astype(float)
    columns["fitted"] = fitted.result.means()[outcome, pairing]
    for name in matches.compiled.columns:
        own = f"match_{name}" if name in columns else name
        columns[own] = matches.table[name].array[cells.example[pairing]]

    table = pd.DataFrame(columns)
    for part in cells.parts(cells.compiled.tree, "auto"):
        if not part.is_data:
            table = pd.concat([table, _prior_rows(fitted, part, table)], ignore_index=True)
    return table


def _prior_rows(fitted: Maximised, part: Part, earlier: pd.DataFrame) -> pd.DataFrame:
    """The first side is the item; the second is blank for an imaginary opponent."""
    matches, predictor = fitted.matches, part.predictor
    assert isinstance(predictor, LinearPredictor) and isinstance(predictor.design, FactoredDesign)
    first, second = matches.model.sides
    count, has_opponent = part.y.shape[1], len(predictor.design.slots) > 1
    names = np.resize(matches.items.names.to_numpy(), count).repeat(2)
    if not part.strata:
        level = pd.DataFrame(0.0, range(count), earlier.select_dtypes("number").columns)
        level[first], level[second] = names[::2], names[::2] if has_opponent else None
        level[f"{first}_points"], level[f"{second}_points"] = 1.0, -1.0 if has_opponent else 0.0
        means = part.at(fitted.result.estimates().values).mean[0]
        return level.assign(block="prior", response=part.y[0], fitted=means)
    rows = pd.DataFrame(0.0, range(2 * count), earlier.select_dtypes("number").columns)
    rows = rows.assign(
        stratum=np.arange(count).repeat(2) + 1 + max(earlier.get("stratum", [0])),
        block="prior",
        outcome=["win", "loss"] * count,
        count=part.y.T.ravel(),
        fitted=part.at(fitted.result.estimates().values).mean.T.ravel(),
    )
    rows[first], rows[second] = names, names if has_opponent else None
    rows[f"{first}_points"], rows[f"{second}_points"] = (
        [1.0, 0] * count,
        [0, has_opponent * 1.0] * count,
    )
    if predictor.offset is not None:
        if "offset" not in earlier:
            earlier["offset"] = 0.0
        rows["offset"] = predictor.offset.T.ravel()
    return rows
