"""How to estimate: the options that every call that fits accepts."""

from dataclasses import dataclass, field, fields
from typing import Any

from loglin.data.table import listing
from loglin.engine.designs import FORMS
from loglin.engine.scoring import Control
from loglin.errors import LimitError, ModelError

MOST_STARTS = 10_000
CHOICES: dict[str, tuple[str | None, ...]] = {
    "method": ("ml", "firth"),
    "cov": (None, "model", "observed", "robust", "hc0", "hc1"),
    "design": ("auto", *FORMS),
}


@dataclass(frozen=True, eq=False)
class Options:
    """`gnm` documents each of these."""

    method: str = "ml"
    cov: str | None = None
    cluster: Any = None
    start: Any = None
    starts: int = 1
    seed: int = 0
    design: str = "auto"
    reml: bool = True
    control: Control = field(default_factory=Control)

    @classmethod
    def of(cls, **options: Any) -> "Options":
        controls = [option.name for option in fields(Control)]
        known = [option.name for option in fields(cls)][:-1] + controls
        if unknown := [name for name in options if name not in known]:
            raise ModelError(f"Unknown option {unknown[0]!r}. Fitting takes {', '.join(known)}.")
        control = {name: options.pop(name) for name in controls if name in options}
        return cls(**options, control=Control(**control))

    def options(self) -> dict[str, Any]:
        """What `of` takes to make this search again."""
        own = {option.name: getattr(self, option.name) for option in fields(self)}
        control = own.pop("control")
        return own | {option.name: getattr(control, option.name) for option in fields(control)}

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise ModelError(
                    f"{name} is {getattr(self, name)!r}. Use one of {listing(choices)}."
                )
        if not isinstance(self.starts, int) or self.starts < 1:
            raise ModelError("starts is a count, at least 1. Starting values go in start=.")
        if self.starts > MOST_STARTS:
            raise LimitError(
                f"starts is {self.starts:,}; the limit is {MOST_STARTS:,}. Take fewer."
            )
        if self.cov in ("model", "observed") and self.cluster is not None:
            raise ModelError(f"cov={self.cov!r} ignores clusters. Drop one of the two.")

    @property
    def is_robust(self) -> bool:
        return self.cluster is not None or self.cov not in (None, "model", "observed")
