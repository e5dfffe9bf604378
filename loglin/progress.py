"""Long runs: showing their progress, and handing them to an executor."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import call
from typing import Any, TypeVar

from loglin.errors import ModelError

Step = TypeVar("Step")
PATIENCE_SECONDS = 2


def progress(steps: Iterable[Step], label: str, total: int | None = None) -> Iterable[Step]:
    """Shown in a terminal or a notebook once a run proves long, and never in a log."""
    from tqdm import tqdm

    watched = True if "ipykernel" in sys.modules else sys.stderr and sys.stderr.isatty()
    return tqdm(steps, label, total, leave=False, delay=PATIENCE_SECONDS, disable=not watched)


def run_all(
    work: Callable[[Any], Step], tasks: Sequence[Any], executor: Any, label: str
) -> list[Step]:
    """Each task's result, in order. The executor is None, or has `submit` as a Dask client does."""
    if executor is None:
        return [work(task) for task in progress(tasks, label)]
    if not hasattr(executor, "submit"):
        raise ModelError("executor must be a concurrent.futures executor or a Dask Client.")
    if hasattr(executor, "scatter"):
        # The work holds the data, and Dask would send a copy of it with each task.
        shared = executor.submit(partial(_itself, work), pure=False)
        futures = [executor.submit(call, shared, task, pure=False) for task in tasks]
    else:
        futures = [executor.submit(work, task) for task in tasks]
    try:
        return [future.result() for future in progress(futures, label)]
    finally:
        for future in futures:
            future.cancel()


def _itself(value: Step) -> Step:
    return value
