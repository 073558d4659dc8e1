"""The folder in which a run that is too large for memory keeps its finished blocks.

It lies beside the output, as NAME.partial. The output's own name appears only when all is done,
and the same command on the same files takes up the blocks that are there.
"""

import contextlib
import hashlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from gapless.blocks import graph
from gapless.errors import InputError

_STAMP = "gapless-run.txt"

# Computes these delayed tasks, under a title, given a function that says what share is done, and
# whether the tasks only move arrays.
Runner = Callable[[Sequence[Any], str, Callable[[], float], bool], None]


def beside(output: Path) -> Path:
    return output.with_name(f"{output.name}.partial")


@dataclass(frozen=True)
class Workspace:
    folder: Path
    run: Runner
    notes: list[str]
    _waiting: dict[Path, Any] = field(default_factory=dict)

    def later(self, tasks: list[Any]) -> list[Any]:
        """Stand-ins for tasks whose arrays several blocks need. `stored` computes those first, so
        that no array waits in memory for its neighbours."""
        (folder := self.folder / "shared").mkdir(exist_ok=True)
        paths = [folder / f"{len(self._waiting) + k}.npy" for k in range(len(tasks))]
        self._waiting.update(zip(paths, tasks, strict=True))
        return [_OnDisk(str(path)) for path in paths]

    def stored(
        self, stage: str, title: str, arrays: Mapping[Any, xr.Variable]
    ) -> dict[Any, xr.Variable]:
        """The lazy arrays, computed into files block by block, and read lazily from there."""
        folder, tasks, found = self.folder / stage, {}, {}
        folder.mkdir(exist_ok=True)
        for k, (name, variable) in enumerate(arrays.items()):
            delayed = variable.data.to_delayed(optimize_graph=False)
            parts = {}
            for numbers in itertools.product(*map(range, delayed.shape)):
                path = folder / f"{k}.{'.'.join(map(str, numbers))}.npy"
                parts[numbers] = dask.delayed(np.load, pure=False)(str(path), mmap_mode="r")
                tasks[path] = delayed[numbers]
            found[name] = variable.copy(
                data=graph.joined(parts, variable.data.chunks, variable.dtype)
            )
        slow = self._waiting or tasks
        if done := sum(path.exists() for path in slow):
            self.notes.append(f"Resumed a run that had {done / len(slow):.0%} of its blocks.")
        self._compute(slow, title, is_light=False)
        self._compute(tasks, "Joining", is_light=True)
        for path in self._waiting:  # An empty file still shows that its work is done.
            path.write_bytes(b"")
        return found

    def _compute(self, tasks: Mapping[Path, Any], title: str, is_light: bool) -> None:
        if left := [path for path in tasks if not path.exists()]:
            saves = [dask.delayed(_save, pure=False)(str(path), tasks[path]) for path in left]
            self.run(
                saves, title, lambda: sum(path.exists() for path in left) / len(left), is_light
            )


class _OnDisk:
    """An array in a file, of which a task reads only the rows that it needs."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        return np.load(self._path, mmap_mode="r")[rows]


def _save(path: str, block: NDArray[Any]) -> None:
    draft = Path(path).with_suffix(f".{os.getpid()}.tmp")
    with draft.open("wb") as file:
        np.save(file, block, allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@contextlib.contextmanager
def opened(
    output: Path, inputs: Sequence[Path], about: str, size: float, run: Runner
) -> Iterator[Workspace]:
    """`size` is the disk space needed. The folder outlives any failure but that of bad input."""
    folder = beside(output).absolute()
    stamp = f"{about}\n{_digest(inputs)}\n"
    if folder.exists() and not (folder / _STAMP).is_file():
        raise InputError(f"{beside(output)} is in the way, and is not from an earlier run.")
    if folder.exists() and (folder / _STAMP).read_text("utf_8") != stamp:
        shutil.rmtree(folder)
    used = sum(path.stat().st_size for path in folder.rglob("*"))
    if size - used > (free := shutil.disk_usage(folder.parent).free):
        raise InputError(
            f"This needs about {(size - used) / 2**30:,.1f} GiB of disk beside {output}, "
            f"and {free / 2**30:,.1f} GiB are free."
        )
    folder.mkdir(exist_ok=True)
    (folder / _STAMP).write_text(stamp, "utf_8")
    try:
        yield Workspace(folder, run, [])
    except InputError:
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)


def _digest(inputs: Sequence[Path]) -> str:
    files = [
        file for path in inputs for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
    ]
    marks = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(marks).encode()).hexdigest()
