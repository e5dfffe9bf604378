"""Keeping linear algebra on one thread while its matrices are small.

NumPy and SciPy each bring a pool of threads that spin between calls. On cache-sized work they take
the cores from each other, and a fit runs two or three times slower than with none.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

_changing = Lock()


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
