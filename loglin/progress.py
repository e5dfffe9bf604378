"""Progress bars for long runs."""

import sys
from collections.abc import Iterable
from typing import TypeVar

Step = TypeVar("Step")
PATIENCE_SECONDS = 2


def progress(steps: Iterable[Step], label: str, total: int | None = None) -> Iterable[Step]:
    """Shown in a terminal or a notebook once a run proves long, and never in a log."""
    from tqdm import tqdm

    watched = True if "ipykernel" in sys.modules else sys.stderr and sys.stderr.isatty()
    return tqdm(steps, label, total, leave=False, delay=PATIENCE_SECONDS, disable=not watched)
