"""MATLAB files as datasets, and results written among their variables."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

from gapless.api.filling.in_memory import InMemory
from gapless.api.smooth import SmoothResult
from gapless.data.matrix import Hints
from gapless.errors import InputError
from gapless.files import formats
from gapless.files.document import Target, named
from gapless.files.grids import mat5, matlab_axes
from gapless.files.grids.document import refuse_table_flags
from gapless.files.grids.matlab_axes import Arrays
from gapless.wording import free_name, listed

Variables = dict[str, Any]


def _version(path: Path) -> ModuleType:
    if scipy.io.matlab.matfile_version(path)[0] < 2:
        return mat5
    from gapless.files.grids import mat73

    return mat73


def load(*paths: Path) -> list[Variables]:
    mat5.rehearse(paths)
    files = []
    for path in paths:
        with formats.reading(path, "MATLAB"):
            files.append(_version(path).load(path))
    return files


def _arrays(saved: Variables) -> Arrays:
    """Those of numbers, with each vector flat."""
    return {
        name: value.ravel() if value.size in value.shape else value
        for name, value in saved.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "iufcb" and value.size > 1
    }


class MatFile:
    def __init__(self, paths: Sequence[Path], given: Hints, others: Sequence[str] = ()) -> None:
        """`others` are further arrays that are needed along with the data."""
        self._paths, self._given = paths, given
        self._saved, *later = load(*paths)
        self._new = Variables()
        self._names = list(given.variables or ()) or [
            matlab_axes.choose(_arrays(self._saved), str(paths[0]))
        ]
        marks = [mark for mark in (given.time, given.mask) if isinstance(mark, str)]
        self._others = [*others, *marks, *(given.reject or ())]
        self.data = self._dataset(paths[0], self._saved)
        self._dim = next((dim for dim in ("time", "record") if dim in self.data.dims), None)
        if later:
            self._new = self._joined([self._saved, *later])
            self._saved = self._saved | self._new
            self.data = self._dataset(paths[0], self._saved)
        size = " × ".join(map(str, self.data[self._names[0]].shape))
        self.notes = [f"Read {named(paths)}: {listed(self._names)}, {size}."]

    def _dataset(self, path: Path, saved: Variables) -> Any:
        arrays = _arrays(saved)
        if lacking := [name for name in (*self._names, *self._others) if name not in arrays]:
            raise InputError(f"{path} has no array {lacking[0]!r}, but {listed(list(arrays), 20)}.")
        if odd := [name for name in self._names if arrays[name].dtype.kind == "c"]:
            raise InputError(
                f"{path}: {odd[0]!r} is complex. Save its real and imaginary parts as two arrays, "
                "and name both with --var."
            )
        given = self._given
        return matlab_axes.dataset(arrays, self._names, self._others, given.time, given.dim)

    def _joined(self, files: list[Variables]) -> Variables:
        """What has an entry for each record, end to end. All else must be the same in each file."""
        parts = list(map(self._dataset, self._paths, files, strict=False))
        for path, saved, part in zip(self._paths, files, parts, strict=True):
            if self._dim not in part.dims:
                raise InputError(f"{path} does not continue the records of {self._paths[0]}.")
            if odd := sorted(set(saved) ^ set(files[0])):
                raise InputError(f"Only one of {self._paths[0]} and {path} has {listed(odd)}.")
        counts, joined = [part.sizes[self._dim] for part in parts], {}
        for name, first in files[0].items():
            values = [saved[name] for saved in files]
            is_same = all(_equal(first, value) for value in values[1:])
            axis = _record_axis(values, counts)
            if name in self.data.variables:
                dims = self.data[name].dims
                axis = (
                    None if self._dim not in dims else dims.index(self._dim) if dims[1:] else axis
                )
            elif is_same and list(self.data.sizes.values()).count(counts[0]) > 1:
                axis = None  # It may as well lie along another dimension of the same length.
            try:
                if axis is not None:
                    joined[name] = np.concatenate(values, axis)
                elif not is_same:
                    raise ValueError
            except ValueError, TypeError:
                cause = "only MATLAB can read" if first is None else "differs between the files"
                raise InputError(
                    f"A join of {named(self._paths)} would lose {name!r}, which {cause}. "
                    "Fill the files one by one, or save them without it."
                ) from None
        return joined

    def hints(self, given: Hints) -> Hints:
        if self._dim is None and self.data[self._names[0]].ndim > 2:
            raise InputError(
                f"{self._paths[0]}: say which dimension of {self._names[0]!r} holds the records, "
                "as in --dim 3, or name a vector of their times with --time."
            )
        return given._replace(variables=self._names, dim=self._dim)

    def prepare(self, target: Target, given: Hints, add_rows: bool) -> None:
        refuse_table_flags(given, add_rows)

    def _add(self, wanted: str, values: Any, like: str | None = None) -> str:
        """Under a name that the user's variables lack. A vector stands or lies as `like` does."""
        if like and values.ndim == 1:
            values = values[None] if len(self._saved[like]) == 1 else values[:, None]
        name = free_name(self._saved | self._new, wanted)
        self._new[name] = values
        return name

    def _patch(self, name: str, values: NDArray[Any], filled: NDArray[Any]) -> None:
        old = self._saved[name]
        if old.dtype.kind != "f" and abs(old).max() > 2**53:  # Doubles would round the others.
            values = np.rint(np.nan_to_num(values)).astype(old.dtype)
        elif old.dtype.kind != "f":
            self.notes.append(f"Widened to double, to hold its filled values: {name!r}.")
        self._new[name] = np.where(filled.reshape(old.shape), values.reshape(old.shape), old)

    def write_smooth(self, target: Target, result: SmoothResult, moved: bool) -> None:
        for name in result.bandwidth:
            self._add(f"{name}_smooth", result.values[name].values, name)
            self._add(f"{name}_stderr", result.stderr[name].values, name)
        for name in next(iter(result.bandwidth.values())) if moved else ():
            self._add(f"{name}_at", result.values[name].values, name)
        self._write(target)

    def write_fill(self, target: Target, result: InMemory, draws: int) -> None:
        is_published = result.options.method == "regem" and len(self._names) == 1
        if not (result.summary.filled or is_published or self._new):
            shutil.copyfile(self._paths[0], target.drafts[target.output])
            return
        copies = result.draws(draws, result.options.seed) if draws else None
        for name in self._names:
            values, filled = result.values[name].values, result.filled[name].values
            if filled.any():
                self._patch(name, values, filled)
            self._add(f"{name}_flags", filled + np.uint8(2) * np.isnan(values), name)
            if is_published:
                self._add_as_published(name, result)
            else:
                self._add(f"{name}_stderr", result.stderr[name].values, name)
            if copies is not None:
                self._add(f"{name}_draws", np.moveaxis(copies[name].values, 0, -1))
        self._write(target)

    def _add_as_published(self, name: str, result: InMemory) -> None:
        """The four results of MATLAB's regem."""
        outputs = {
            "X": self._new.get(name, self._saved[name]),
            "M": np.atleast_2d(result.model.mean[name].values),
            "C": result.model.covariance,
            "Xerr": result.stderr[name].values.reshape(self._saved[name].shape),
        }
        for wanted, values in outputs.items():
            if (wanted, name) != ("X", "X") and (used := self._add(wanted, values)) != wanted:
                self.notes.append(f"The file has its own {wanted!r}, so regem's is {used!r}.")

    def _write(self, target: Target) -> None:
        self._add("gapless", target.about)
        _version(self._paths[0]).write(self._paths[0], target.drafts[target.output], self._new)


def _record_axis(values: list[Any], counts: list[int]) -> int | None:
    """The axis along which each file's array has as many entries as that file has records."""
    if not all(isinstance(value, np.ndarray) for value in values):
        return None
    pairs = list(zip(values, counts, strict=True))
    fitting = (
        k for k in range(values[0].ndim) if all(v.shape[k : k + 1] == (n,) for v, n in pairs)
    )
    return next(fitting, None)


def _equal(one: Any, other: Any) -> bool:
    """Through cells and structs. Objects cannot be compared, and count as different."""
    if one is None or type(one) is not type(other):
        return False
    if isinstance(one, dict):
        return list(one) == list(other) and _equal(list(one.values()), list(other.values()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_equal, one, other, strict=False))
    if scipy.sparse.issparse(one):
        return bool(one.shape == other.shape and not (one != other).nnz)
    if not isinstance(one, np.ndarray):
        return bool(one == other)
    if one.dtype.hasobject:
        alike = (one.shape, one.dtype) == (other.shape, other.dtype)
        return alike and _equal(one.ravel().tolist(), other.ravel().tolist())
    return np.array_equal(one, other, one.dtype.kind in "fc" and other.dtype.kind in "fc")
