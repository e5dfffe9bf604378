"""The scales on which people print strengths."""

from typing import Any

import numpy as np
import pandas as pd

from loglin.data.table import listing
from loglin.errors import ModelError

ELO_PER_LOGIT = 400 / np.log(10)
ELO_CENTRE = 1500
RATIO_UNITS = {"ratio": 1, "krach": 100}
SCALES = ("log", "ratio", "krach", "elo")


def rescaled(table: pd.DataFrame, scale: str) -> pd.DataFrame:
    """From the log scale; standard errors follow by the delta method."""
    estimate = to_scale(table["estimate"], scale)
    slope = {"log": 1, "elo": ELO_PER_LOGIT}.get(scale, estimate)
    errors = {name: table[name] * slope for name in ("se", "quasi_se") if name in table}
    return table.assign(estimate=estimate, **errors)


def to_scale(strengths: Any, scale: str) -> Any:
    if checked_scale(scale) == "elo":
        return ELO_CENTRE + ELO_PER_LOGIT * strengths
    return strengths if scale == "log" else np.exp(strengths) * RATIO_UNITS[scale]


def from_scale(ratings: Any, scale: str) -> Any:
    if checked_scale(scale) == "elo":
        return (ratings - ELO_CENTRE) / ELO_PER_LOGIT
    with np.errstate(all="ignore"):
        return ratings if scale == "log" else np.log(ratings / RATIO_UNITS[scale])


def checked_scale(scale: str) -> str:
    if scale not in SCALES:
        raise ModelError(f"Unknown scale {scale!r}. Use one of {listing(SCALES)}.")
    return scale
