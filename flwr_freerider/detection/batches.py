"""Working on a round's rows a batch at a time, and on several cores when there are many."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

BATCH = 125  # rows: with fewer, threads spend their time waiting for Python's lock
THREADS = min(4, os.cpu_count() or 1)


def in_batches(count: int, compute: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Batches bound the memory of what lies between. They never depend on the number of cores."""
    if count <= BATCH:
        return compute(slice(count))
    batches = [slice(start, start + BATCH) for start in range(0, count, BATCH)]
    with ThreadPoolExecutor(THREADS) as pool:
        # Each thread gets the caller's `np.errstate`.
        results = [pool.submit(copy_context().run, compute, rows) for rows in batches]
        return np.concatenate([result.result() for result in results])


@contextmanager
def serial_blas() -> Iterator[None]:
    """BLAS's own threads spin while they wait, which on a busy machine costs more than the work."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


def fill(rows: np.ndarray, arrays: Sequence[np.ndarray], places: np.ndarray) -> None:
    """Put the same entries of each array in a row."""
    for row, array in zip(rows, arrays, strict=True):
        if array.dtype == rows.dtype:
            array.take(places, out=row, mode="wrap")  # the default mode goes through a buffer
        else:
            row[:] = array.take(places)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
