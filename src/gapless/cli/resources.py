"""The memory and the workers of a run that is too large to do at once."""

import contextlib
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gapless.cli.options import section
from gapless.errors import InputError
from gapless.wording import counted

if TYPE_CHECKING:
    from gapless.files.document import Target
    from gapless.files.workspace import Workspace

# What the command and each worker hold before any data, and what a block takes for each cell.
_PROCESS_BYTES, _BLOCK_BYTES = 330 * 2**20, 64
_SIDES = 128, 96, 64, 48, 32, 16
# Where working in pieces gives other values, and --memory is not given, this decides for them.
_USUAL_MEMORY = 8 * 2**30


def _size(text: str) -> int:
    if not (match := re.fullmatch(r"(?i)(\d+\.?\d*) ?([MGT])(i?)B?", text)):
        raise click.BadParameter(f"{text!r} is no size such as 3GB or 800MiB.")
    base = 1024 if match[3] else 1000
    return int(float(match[1]) * base ** ("MGT".index(match[2].upper()) + 2))


options = section(
    "Large files",
    click.option(
        "--memory", type=_size, metavar="SIZE", help="Such as 3GB.  [default: half of what is free]"
    ),
    click.option(
        "--workers", type=click.IntRange(1), metavar="N", help="[default: one for each core]"
    ),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Of a Dask cluster that sees the same files."
    ),
)


@dataclass(frozen=True)
class Resources:
    limit: int | None  # on memory, as the user gave it
    memory: int  # that, or half of what is free
    workers: int | None
    scheduler: str | None
    shown: bool  # whether progress is

    @staticmethod
    def of(flags: dict[str, Any]) -> Resources:
        from gapless.numerics import machine

        if flags["workers"] and flags["scheduler"]:
            raise click.UsageError("--workers and --scheduler exclude each other.")
        memory = flags["memory"] or machine.free_memory() // 2
        return Resources(
            flags["memory"], memory, flags["workers"], flags["scheduler"], not flags["quiet"]
        )

    def holds(self, size: float, same_in_pieces: bool = False) -> bool:
        """Whether a job of this many bytes is done at once.

        The free memory has a say only where it cannot change the result.
        """
        memory = self.memory if same_in_pieces else self.limit or _USUAL_MEMORY
        return self.scheduler is None and size <= max(memory - _PROCESS_BYTES, memory / 4)

    def plan(self) -> tuple[int, int]:
        """The workers, and the side of their blocks. Only the user's own limit narrows those, so
        that a run can resume, and smooths alike, whatever memory is free."""
        from gapless.blocks import graph
        from gapless.numerics import threads

        def needed(workers: int, side: int) -> int:
            block = _BLOCK_BYTES * (graph.setting("window") + 48) * side**2
            return _PROCESS_BYTES * (1 + workers * (workers > 1)) + workers * block

        widest, fewest = graph.setting("side"), self.workers or 1
        sides = [widest, *(side for side in _SIDES if side < widest)]
        if self.limit and not self.scheduler:
            least = needed(fewest, sides[-1]) / 2**30
            if not (sides := [side for side in sides if needed(fewest, side) <= self.limit]):
                raise InputError(f"--memory must be at least {least + 0.05:.1f}GiB for this run.")
        counts = range(2, threads.count() + 1)
        most = max((k for k in counts if needed(k, sides[0]) <= self.memory), default=1)
        return self.workers or most, sides[0]

    @contextlib.contextmanager
    def workspace(self, target: Target, inputs: Sequence[Path], size: float) -> Iterator[Workspace]:
        """All but the blocks themselves is computed in this process."""
        import dask

        from gapless.files import workspace

        workers, side = self.plan()
        about = f"{target.about}\nIn blocks of {side} pixels."
        with (
            dask.config.set({"gapless.side": side, "scheduler": "synchronous"}),
            workspace.opened(target.output, inputs, about, size, self.run) as work,
        ):
            where = "on the cluster" if self.scheduler else f"by {counted(workers, 'worker')}"
            work.notes.append(f"It was worked through in blocks, {where}.")
            yield work

    def run(
        self, tasks: Sequence[Any], title: str, done: Callable[[], float], is_light: bool
    ) -> None:
        import dask

        with self._scheduler(is_light) as how, _watched(title, self.shown, done):
            dask.compute(*tasks, **how)

    @contextlib.contextmanager
    def _scheduler(self, is_light: bool) -> Iterator[dict[str, Any]]:
        if self.scheduler:
            from distributed import Client

            with Client(self.scheduler, timeout=15, set_as_default=False) as client:
                yield {"scheduler": client}
        elif (workers := self.plan()[0]) == 1:
            yield {"scheduler": "synchronous"}
        elif is_light:  # Processes would send each array here and back, and so hold it twice.
            yield {"scheduler": "threads", "num_workers": workers}
        else:  # Tiles spend too long in Python for threads.
            import multiprocessing
            from concurrent.futures import ProcessPoolExecutor
            from concurrent.futures.process import BrokenProcessPool

            pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _as_worker)
            try:
                yield {"scheduler": "processes", "pool": pool, "chunksize": 1}
            except BrokenProcessPool:
                raise OSError("A worker was killed. Run the command again to resume.") from None
            finally:
                pool.shutdown(wait=False, cancel_futures=True)


def _as_worker() -> None:
    """It leaves Ctrl-C to the command, and ends when the command does, however that ends."""
    import logging
    import multiprocessing

    def follow(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.getLogger("gapless").disabled = True
    threading.Thread(target=follow, args=[multiprocessing.parent_process()], daemon=True).start()


@contextlib.contextmanager
def _watched(title: str, shown: bool, done: Callable[[], float]) -> Iterator[None]:
    from gapless.api import display

    ended = threading.Event()

    def poll() -> None:
        before = 0.0
        while not ended.wait(1):
            if (now := done()) > before:
                advance(now - before)
                before = now

    with display.bar(title, shown) as advance:
        (watcher := threading.Thread(target=poll, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
