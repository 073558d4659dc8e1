"""Shows progress on standard error."""

import contextlib
import datetime
import sys
from collections.abc import Callable, Iterator
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn, TimeElapsedColumn
from rich.text import Text

from gapless.methods.regem.em import Iteration


class _TimeLeft(ProgressColumn):
    """By the pace so far. Rich's own looks back only half a minute, and steps may take longer."""

    def render(self, task: Task) -> Text:
        if not (task.completed and task.elapsed):
            return Text()
        done_at = task.fields.get("done_at", task.elapsed)
        left = datetime.timedelta(seconds=round(max(done_at / task.completed - task.elapsed, 0)))
        return Text(f"about {left} left", "progress.remaining")


def _progress(console: Console, shown: bool = True, *more: ProgressColumn) -> Progress:
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn(), *more
    return Progress(
        *columns, console=console, transient=True, disable=not (shown and console.is_terminal)
    )


@contextlib.contextmanager
def bar(title: str, shown: bool, measured: bool = True) -> Iterator[Callable[[float], None]]:
    """A progress bar, in a terminal, and the function that moves it on by a share."""
    progress = _progress(Console(file=sys.stderr), shown, _TimeLeft())
    task = progress.add_task(title, total=1 if measured else None)

    def advance(share: float) -> None:
        progress.update(task, advance=share, done_at=progress.tasks[0].elapsed)

    with contextlib.nullcontext() if progress.disable else progress:
        yield advance


class Display:
    """For `regem`: a progress bar, in a terminal, and optionally a line for each iteration."""

    def __init__(self, most_iterations: int, table: bool) -> None:
        self._console = Console(file=sys.stderr, highlight=False, markup=False)
        self._bar = _progress(self._console)
        self._most, self._table = most_iterations, table
        self._history: list[Iteration] = []
        self._task = self._bar.add_task(self._title(), total=1)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, share: float) -> None:
        self._bar.advance(self._task, share)

    def record(self, iteration: Iteration) -> None:
        if self._table:
            self._print(iteration)
        self._history.append(iteration)
        self._bar.update(self._task, completed=0, description=self._title())

    def _title(self) -> str:
        title = f"Iteration {min(len(self._history) + 1, self._most)}"
        title += f" of at most {self._most}" * (self._most < sys.maxsize)
        if len(self._history) > 1:
            title += f", last change {self._history[-1].relative_change:.2g}"
        return title

    def _print(self, iteration: Iteration) -> None:
        columns = {
            "iteration": f"{len(self._history) + 1}",
            "mean peff": f"{iteration.peff:.2f}",
            "change": f"{iteration.change:.3e}",
            "relative": f"{iteration.relative_change:.3e}",
        }
        if iteration.error is not None:
            columns["rms error"] = f"{iteration.error:.4f}"
        if not self._history:
            self._console.print("".join(f"{name:>11}" for name in columns))
        elif iteration.remedy != self._history[-1].remedy:
            self._console.print(f"  The fill was cycling: {iteration.remedy}.")
        self._console.print("".join(f"{text:>11}" for text in columns.values()))
