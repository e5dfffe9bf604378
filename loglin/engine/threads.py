"""Large sums are shared among the cores, and small linear algebra is kept on one.

NumPy and SciPy each bring a pool of threads that spin between calls. On cache-sized work they take
the cores from each other, and a fit runs two or three times slower than with none.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Share = TypeVar("Share")
Found = TypeVar("Found")
# In cells or entries: the least work for which another thread pays.
LEAST_SHARED, MOST_THREADS = 400_000, 8
_changing = Lock()


def _cores() -> int:
    given = os.environ.get("OMP_NUM_THREADS", "")
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(int(given) if given.isdigit() else MOST_THREADS, own or 1)


def shared_out(
    work: Callable[[Sequence[Share]], Found], pieces: Sequence[Share], size: float
) -> list[Found]:
    """The results for some runs of the pieces, in order: one run for each thread worth having."""
    count = min(len(pieces), int(size // LEAST_SHARED))
    if count < 2 or (count := min(count, _cores())) < 2:
        return [work(pieces)]
    runs = [pieces[k * len(pieces) // count : (k + 1) * len(pieces) // count] for k in range(count)]
    with ThreadPoolExecutor(count - 1) as pool:
        others = pool.map(work, runs[1:])
        return [work(runs[0]), *others]


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit is the whole process's, so of concurrent fits only the first sets and lifts it."""
    if not _changing.acquire(blocking=False):
        yield
        return
    try:
        with _pools().limit(limits=1):
            yield
    finally:
        _changing.release()
