"""A paired model whose random effects have given way to channels, one set for each row."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from loglin.contests.assembly import CompiledSystem, as_one_number, likelihoods_of, seen_key
from loglin.contests.chances import Own
from loglin.contests.checked import Checked
from loglin.contests.matches import Matches
from loglin.engine.arrays import Array
from loglin.engine.part import Predictor
from loglin.formula.channels import ROW, Channels
from loglin.formula.factors import Inputs


def channels_of(matches: Matches, inputs: Inputs, values: Array) -> Channels:
    def probe(channels: Channels, rows: Inputs) -> list[tuple[Predictor, list[slice]]]:
        compiled = opened_matches(matches, channels, rows).compiled
        tree = compiled.direct if isinstance(compiled, CompiledSystem) else compiled.tree
        found = [(tree.bind(rows, compiled.size, "factored"), [*matches.layout.slices.values()])]
        for own in likelihoods_of(compiled):
            # Any attributes will do for those of the outcome that a number is given.
            keys = (key for key in own.density.log.leaves if isinstance(key, Own))
            seen = {seen_key(key): rows.by_row[ROW] % 3 + 0.5 for key in keys}
            alone = as_one_number(rows, len(own.density.inner), seen)
            found.append((own.inner.bind(alone, compiled.size, "factored"), []))
        return found

    return Channels.of(matches.compiled.tree, inputs, values, probe)


def opened_matches(matches: Matches, channels: Channels, inputs: Inputs) -> Matches:
    compiled = matches.compiled.mapped(channels.opened)
    return replace(matches, compiled=replace(compiled, further=channels.width(inputs)))


def averaged_means(opened: Matches, inputs: Inputs, nodes: Iterable[tuple[float, Array]]) -> Array:
    """Far in the tails, equations may leave their range. Unless that is likely, it is left out."""
    predictor, response = opened.predictor(inputs), opened.response
    total, mass, lost = np.zeros(inputs.shape), np.zeros(inputs.rows), np.zeros(inputs.rows)
    for weight, at in nodes:
        with np.errstate(all="ignore"):
            if isinstance(predictor, Checked):
                eta = predictor.predictor.at(at)[0]
                is_out = predictor.faults(eta)
                if ((lost := lost + weight * is_out) > 1e-3).any():
                    predictor.at(at)
                total += weight * np.where(is_out, 0, response.means(eta))
                mass += weight * ~is_out
            else:
                total, mass = total + weight * response.means(predictor.at(at)[0]), mass + weight
    return total / mass
