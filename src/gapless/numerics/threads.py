"""The one thread pool, and how it shares the cores with BLAS.

Numba's own parallel runtimes break under `fork` and inside other libraries' threads, so kernels
are serial and this pool runs them. In long work the calling thread only waits, which lets Ctrl-C
through.
"""

import contextlib
import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from gapless.numerics import machine

# Handing a task to a thread takes about 50 µs, so shorter tasks than this lose more than they gain.
SHORTEST_TASK = 3e-4
# Ctrl-C and the progress bar wait for a task to end.
LONGEST_TASK = 0.05
# Several tasks a thread even out the errors of a cost estimate.
TASKS_PER_THREAD = 4

_local = threading.local()


def count() -> int:
    """Threads to use: GAPLESS_NUM_THREADS, else OMP_NUM_THREADS, else the cores we may run on."""
    if hasattr(_local, "in_pool"):
        return 1
    for name in ("GAPLESS_NUM_THREADS", "OMP_NUM_THREADS"):
        if (setting := os.environ.get(name, "")).isdecimal():
            return max(int(setting), 1)
    return machine.cores()


def _task_count(seconds: float) -> int:
    if seconds < 2 * SHORTEST_TASK:
        return 1
    threads = count()
    tasks = min(seconds / SHORTEST_TASK, max(TASKS_PER_THREAD * threads, seconds / LONGEST_TASK))
    return int(tasks) if tasks < threads else int(tasks) // threads * threads


def split(length: int, seconds: float) -> list[slice]:
    """Cut a range whose items cost the same, and take about this long in all, into tasks."""
    tasks = max(min(_task_count(seconds), length), 1)
    return [slice(length * i // tasks, length * (i + 1) // tasks) for i in range(tasks)]


def split_unevenly(seconds: NDArray[np.floating], at_least: int = 1) -> list[slice]:
    """Cut a range whose items each take about these times into tasks of similar length."""
    tasks = max(_task_count(float(seconds.sum())), at_least)
    if tasks == 1 or len(seconds) < 2:
        return [slice(0, len(seconds))]
    middles = np.cumsum(seconds) - seconds / 2
    cuts = np.searchsorted(middles, np.arange(1, tasks) * (seconds.sum() / tasks))
    edges = sorted({0, *cuts.tolist(), len(seconds)})
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def imap[T, R](function: Callable[[T], R], tasks: Sequence[T]) -> Iterator[R]:
    """The results in the tasks' order, of which only a few exist at any time."""
    threads = count() if len(tasks) > 1 else 1
    if threads == 1:
        yield from map(function, tasks)
        return
    pending: deque[Future[R]] = deque()
    with serial_blas():
        try:
            for task in tasks:
                pending.append(_pool(threads).submit(function, task))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def one_pass[R](function: Callable[[slice], R], length: int, seconds: float) -> list[R]:
    """The results of a quick pass through memory, in a part for each thread.

    The caller takes a part itself and BLAS is left alone, which saves 0.2 ms: a pass over a
    million values takes little more.
    """
    first, *rest = split(length, min(seconds, 1.01 * SHORTEST_TASK * count()))
    futures = [_pool(count()).submit(function, part) for part in rest]
    return [function(first), *(future.result() for future in futures)]


def spread_over[R](function: Callable[[int], R], count: int, seconds: float) -> list[R]:
    """The results for 0, 1, …, from the pool if together they take long enough."""
    return list((imap if seconds > count * SHORTEST_TASK else map)(function, range(count)))


def each[T](function: Callable[[T], object], tasks: Sequence[T]) -> None:
    """Run tasks that write their own results."""
    deque(imap(function, tasks), maxlen=0)


def long_blas_call[R](function: Callable[[], R]) -> R:
    """Run one long LAPACK call on BLAS's own threads, without holding up Ctrl-C."""
    if hasattr(_local, "in_pool"):
        return function()
    with _blas_hold.changed(-1 if _blas_hold.holders else 0):
        return _pool(count()).submit(function).result()


def serial_blas() -> contextlib.AbstractContextManager[None]:
    """Hold BLAS to one thread.

    Its idle threads spin for some milliseconds after each call, so a method that alternates
    between BLAS and the pool should hold it throughout.
    """
    return _blas_hold.changed(+1)


def serial_openmp() -> contextlib.AbstractContextManager[Any]:
    """Keep scikit-learn from starting threads of its own. The setting is the calling thread's."""
    return _openmp().limit(limits=1)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Use only the calling thread, as a task of another scheduler should."""
    nested, _local.in_pool = hasattr(_local, "in_pool"), True
    try:
        with serial_blas():
            yield
    finally:
        if not nested:
            del _local.in_pool


class _BlasHold:
    """BLAS's thread count is global, so the first holder sets it and the last one restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limit: Any = None

    @contextlib.contextmanager
    def changed(self, by: int) -> Iterator[None]:
        self._add(by)
        try:
            yield
        finally:
            self._add(-by)

    def _add(self, holders: int) -> None:
        with self.lock:
            self.holders += holders
            if self.holders > 0 and self.limit is None:
                with _turn():
                    self.limit = _blas().limit(limits=1)
            elif self.holders <= 0 and self.limit is not None:
                with _turn():
                    self.limit.restore_original_limits()
                self.limit = None


_blas_hold = _BlasHold()


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def _turn() -> Any:
    """threadpoolctl ignores all threads but the first to set OpenBLAS, until a `with` of that one
    ends. This one limits nothing, and its end lets the next thread have its turn."""
    return _blas().select(user_api=[]).limit()


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "gapless", lambda: setattr(_local, "in_pool", True))


def _forget_threads() -> None:
    _pool.cache_clear()
    _blas_hold.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
