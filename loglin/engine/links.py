"""Link functions: how a mean depends on its predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from loglin.engine.arrays import Array
from loglin.errors import ModelError

Curve = Callable[[Array], Array]


@dataclass(frozen=True)
class Link:
    """A link function.

    Attributes:
        name: Its name in a summary.
        link: The predictor, given the mean.
        inverse: The mean, given the predictor.
        slope: The derivative of `inverse`.
        means: The open interval of means that it can give.
        complement: `1 - inverse(eta)` without cancellation, for links of probabilities.
        bend: The derivative of the log of `slope`, which bias reduction needs.
    """

    name: str
    link: Curve
    inverse: Curve
    slope: Curve
    means: tuple[float, float] = (-np.inf, np.inf)
    complement: Curve | None = None
    bend: Curve | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The built-in links hold lambdas, so they travel by name.
        if LINKS.get(self.name) is self:
            return find_link, (self.name,)
        return super().__reduce_ex__(protocol)


POSITIVE = (0.0, np.inf)
UNIT = (0.0, 1.0)

LINKS = {
    link.name: link
    for link in (
        Link("identity", np.positive, np.positive, np.ones_like, bend=np.zeros_like),
        Link("log", np.log, np.exp, np.exp, POSITIVE, bend=np.ones_like),
        Link("sqrt", np.sqrt, np.square, lambda eta: 2 * eta, POSITIVE, bend=np.reciprocal),
        Link(
            "inverse",
            lambda mu: 1 / mu,
            lambda eta: 1 / eta,
            lambda eta: -1 / eta**2,
            bend=lambda eta: -2 / eta,
        ),
        Link(
            "inverse_squared",
            lambda mu: mu**-2.0,
            lambda eta: eta**-0.5,
            lambda eta: -0.5 * eta**-1.5,
            POSITIVE,
            bend=lambda eta: -1.5 / eta,
        ),
        Link(
            "logit",
            special.logit,
            special.expit,
            lambda eta: special.expit(eta) * special.expit(-eta),
            UNIT,
            lambda eta: special.expit(-eta),
            lambda eta: -np.tanh(eta / 2),
        ),
        Link(
            "probit",
            special.ndtri,
            special.ndtr,
            lambda eta: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi),
            UNIT,
            lambda eta: special.ndtr(-eta),
            np.negative,
        ),
        Link(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            lambda eta: -np.expm1(-np.exp(eta)),
            lambda eta: np.exp(eta - np.exp(eta)),
            UNIT,
            lambda eta: np.exp(-np.exp(eta)),
            lambda eta: -np.expm1(eta),
        ),
        Link(
            "cauchit",
            lambda mu: np.sin(np.pi * (mu - 0.5)) / np.sin(np.pi * np.minimum(mu, 1 - mu)),
            lambda eta: np.arctan2(1, -eta) / np.pi,
            lambda eta: 1 / (np.pi * (1 + eta**2)),
            UNIT,
            lambda eta: np.arctan2(1, eta) / np.pi,
            lambda eta: -2 * eta / (1 + eta**2),
        ),
    )
}


def find_link(link: str | Link) -> Link:
    if isinstance(link, Link):
        return link
    if not isinstance(link, str) or link not in LINKS:
        raise ModelError(f"Unknown link {link!r}. Use one of {', '.join(LINKS)}, or a Link.")
    return LINKS[link]
