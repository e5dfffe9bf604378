"""The filter's loop over matches. The same source runs under numba, or as Python on memoryviews."""

from math import exp, log, sqrt
from typing import Any


def filter_pass(
    means: Any,
    covariances: Any,
    latest: Any,
    dynamics: Any,
    holders: Any,
    places: Any,
    values: Any,
    weights: Any,
    times: Any,
    pulls: Any,
    precisions: Any,
    offsets: Any,
    loadings: Any,
    counts: Any,
    bounds: Any,
    nodes: Any,
    seats: Any,
    overall: Any,
    centres: Any,
    spreads: Any,
    paths: Any,
    across: Any,
    work: Any,
) -> None:
    """Each holder has a Gaussian state, which time moves and each match updates.

    A match acts through its channels x, as the log-likelihood `pulls`'x - x'`precisions`x / 2. With
    `bounds`, it has one channel and log-linear outcomes, and its exact moments are found here.

    Args:
        means: Flat: holders by coordinates.
        dynamics: Holders by coordinates: a walk's variance, a fading rate, a stationary variance.
        holders: Matches by slots, as are the coordinates `places` and their `values`.
        weights: Slots by channels.
        nodes: Those of a normal average, with their log weights less the log density.
        seats: Matches by sides: the holders whose `overall` ratings go in `paths`, as the mean
            before, the mean after and the variance after.
        centres: With `spreads`: takes the channels' mean and covariance before each match.
        across: Working space, as is `work`.
    """
    size, (slots, width) = covariances.shape[1], weights.shape
    for t in range(len(times)):
        for s in range(slots):
            h = holders[t, s]
            gap, latest[h] = times[t] - latest[h], times[t]
            for i in range(size if gap > 0 else 0):
                kept = exp(-dynamics[h, i, 1] * gap) if dynamics[h, i, 1] else 1.0
                means[h * size + i] *= kept
                for j in range(size):
                    covariances[h, i, j] *= kept
                    covariances[h, j, i] *= kept
                covariances[h, i, i] += dynamics[h, i, 0] * gap + dynamics[h, i, 2] * (1 - kept**2)
        # A holder's covariance with the channels is kept at the first of its slots.
        for c in range(width):
            centres[t, c] = 0.0
            for s in range(slots):
                h, first, share = holders[t, s], 0, values[t, s] * weights[s, c]
                while holders[t, first] != h:
                    first += 1
                centres[t, c] += share * means[h * size + places[t, s]]
                for i in range(size):
                    across[s, i, c] = 0.0
                    across[first, i, c] += share * covariances[h, i, places[t, s]]
            for e in range(width):
                spreads[t, e, c] = 0.0
            for s in range(slots):
                first = 0
                while holders[t, first] != holders[t, s]:
                    first += 1
                for e in range(width):
                    spreads[t, e, c] += (
                        values[t, s] * weights[s, e] * across[first, places[t, s], c]
                    )
        if len(bounds) and spreads[t, 0, 0] > 0:
            centre, spread = centres[t, 0], spreads[t, 0, 0]
            mode, low, high, precision, step = centre, -1e300, 1e300, 0.0, 1e300
            while step * step * (precision + 1 / spread) > 0.1:
                slope, precision = (centre - mode) / spread, 0.0
                for block in range(len(bounds) - 1):
                    top, total, one, two, played = -1e300, 0.0, 0.0, 0.0, 0.0
                    for k in range(bounds[block], bounds[block + 1]):
                        top = max(top, offsets[t, k] + loadings[k] * mode)
                    for k in range(bounds[block], bounds[block + 1]):
                        chance = exp(offsets[t, k] + loadings[k] * mode - top)
                        total, played = total + chance, played + counts[t, k]
                        one, two = one + chance * loadings[k], two + chance * loadings[k] ** 2
                        slope += counts[t, k] * loadings[k]
                    slope -= played * one / total
                    precision += played * (two / total - (one / total) ** 2)
                low, high = (mode, high) if slope > 0 else (low, mode)
                step = slope / (precision + 1 / spread)
                if abs(step) > (high - low) / 2:
                    step = (low + high) / 2 - mode
                mode += step
            scale, mass, one, two, base = sqrt(1 / (precision + 1 / spread)), 0.0, 0.0, 0.0, 0.0
            for n in range(len(nodes)):
                x = mode + scale * nodes[n, 0]
                height, divisor = nodes[n, 1] - (x - centre) ** 2 / (2 * spread), 1.0
                for block in range(len(bounds) - 1):
                    top, total, played = -1e300, 0.0, 0.0
                    for k in range(bounds[block], bounds[block + 1]):
                        top = max(top, offsets[t, k] + loadings[k] * x)
                    for k in range(bounds[block], bounds[block + 1]):
                        own = offsets[t, k] + loadings[k] * x - top
                        total += exp(own) if own else 1.0
                        height, played = height + counts[t, k] * own, played + counts[t, k]
                    if played == 1:
                        divisor *= total
                    else:
                        height -= played * log(total)
                base = base if n else height
                chance = exp(height - base) / divisor
                mass, one = mass + chance, one + chance * nodes[n, 0]
                two += chance * nodes[n, 0] ** 2
            after = scale**2 * (two / mass - (one / mass) ** 2)
            precisions[t, 0, 0] = 1 / after - 1 / spread
            pulls[t, 0] = (mode + scale * one / mass) / after - centre / spread
        # The rows of I + WS beside those of W and the score, which elimination solves.
        for c in range(width):
            work[c, 2 * width] = pulls[t, c]
            for e in range(width):
                work[c, 2 * width] -= precisions[t, c, e] * centres[t, e]
                work[c, e], work[c, width + e] = 1.0 * (c == e), precisions[t, c, e]
                for k in range(width):
                    work[c, e] += precisions[t, c, k] * spreads[t, k, e]
        for c in range(width):
            pivot = work[c, c] if width > 1 else max(work[c, c], 0.01)
            for k in range(2 * width + 1):
                work[c, k] /= pivot
            for e in range(width):
                factor = work[e, c] * (e != c)
                for k in range(2 * width + 1):
                    work[e, k] -= factor * work[c, k]
        for side in range(seats.shape[1]):
            h, paths[t, side, 0] = seats[t, side], 0.0
            for i in range(size):
                paths[t, side, 0] += overall[h, i] * means[h * size + i]
        for s in range(slots):
            h = holders[t, s]
            for i in range(size):
                for c in range(width if across[s, i, 0] or width > 1 else 0):
                    means[h * size + i] += across[s, i, c] * work[c, 2 * width]
                    for e in range(width):
                        gain = across[s, i, c] * work[c, width + e]
                        for j in range(size):
                            covariances[h, i, j] -= gain * across[s, j, e]
        for side in range(seats.shape[1]):
            h, paths[t, side, 1], paths[t, side, 2] = seats[t, side], 0.0, 0.0
            for i in range(size):
                paths[t, side, 1] += overall[h, i] * means[h * size + i]
                for j in range(size):
                    paths[t, side, 2] += overall[h, i] * overall[h, j] * covariances[h, i, j]
