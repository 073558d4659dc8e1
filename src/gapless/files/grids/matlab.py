"""MATLAB files of versions 5 to 7.3, as datasets, and results written among their variables."""

import dataclasses
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import xarray as xr
from numpy.typing import NDArray

from gapless.api.fill_result import FillResult
from gapless.api.smooth import SmoothResult
from gapless.data.matrix import Hints
from gapless.errors import InputError
from gapless.files import document, formats
from gapless.files.document import Target
from gapless.files.grids import document as gridded
from gapless.files.grids import matlab_axes
from gapless.files.grids.matlab_axes import Arrays
from gapless.files.tables.table import Reading
from gapless.wording import listed

# The format that SciPy writes holds a variable of this many bytes.
_LARGEST = 2**31
_HEADER = 128
_REHEARSAL = "import sys, scipy.io\nfor path in sys.argv[1:]: print(); scipy.io.loadmat(path)"


def load(*paths: Path) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Of each file, the variables, and the names of the objects that only MATLAB can read."""
    _rehearse(paths)
    return map(_load, paths)


def _rehearse(paths: Sequence[Path]) -> None:
    """SciPy's reader crashes on some damaged files, so a process that we can lose tries first."""
    run = subprocess.run([sys.executable, "-uPc", _REHEARSAL, *paths], capture_output=True)
    if run.returncode not in (0, 1):  # An ordinary error comes again, with its cause, in `_load`.
        with formats.reading(paths[len(run.stdout.splitlines()) - 1], "MATLAB"):
            raise ValueError("its variables are not laid out as their headers say.")


def _load(path: Path) -> tuple[dict[str, Any], list[str]]:
    with formats.reading(path, "MATLAB"):
        if scipy.io.matlab.matfile_version(path)[0] < 2:
            saved = scipy.io.loadmat(path)
            opaque = scipy.io.matlab.MatlabOpaque | scipy.io.matlab.MatlabFunction
            objects = [name for name, value in saved.items() if isinstance(value, opaque)]
        else:
            saved, objects = _load_hdf5(path)
    kept = [name for name in saved if name not in objects and not name.startswith(("__", "#"))]
    return {name: saved[name] for name in kept}, objects


def _as_stored(path: Path) -> dict[str, bytes]:
    """Each variable's bytes, if they suit a new file. Loading and saving would change the types of
    some, since MATLAB stores whole doubles as integers."""
    with path.open("rb") as file:
        if file.read(_HEADER)[-4:] != np.array([0x0100, 0x4D49], np.uint16).tobytes():
            return {}
        return {
            name: own.getvalue()[_HEADER:] for name, own in scipy.io.matlab.varmats_from_mat(file)
        }


def _load_hdf5(path: Path) -> tuple[dict[str, Any], list[str]]:
    import h5py
    import pymatreader

    with h5py.File(path) as file:
        objects = [name for name in file if "MATLAB_object_decode" in file[name].attrs]
        shapes = {
            name: part.shape[::-1] for name, part in file.items() if isinstance(part, h5py.Dataset)
        }
    saved = pymatreader.read_mat(path, ignore_fields=objects)
    for name, shape in shapes.items():  # pymatreader squeezes n × 1 and 1 × n alike.
        if isinstance(saved.get(name), np.ndarray) and saved[name].size == np.prod(shape):
            saved[name] = saved[name].reshape(shape)
    return saved, objects


def _numeric(saved: dict[str, Any]) -> Arrays:
    """With each vector flat."""
    return {
        name: value.ravel() if value.size in value.shape else value
        for name, value in saved.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.size > 1
    }


class MatFile:
    def __init__(self, paths: Sequence[Path], reading: Reading, given: Hints) -> None:
        self._paths = paths
        self._new = dict[str, Any]()
        self._saved, objects = next(files := load(*paths))
        self._names = list(reading.columns) or [
            matlab_axes.choose(_numeric(self._saved), str(paths[0]))
        ]
        others = [*reading.coordinates, *reading.labels, *filter(None, [given.mask])]
        self.data = self._dataset(paths[0], self._saved, others, given)
        self._dim = next((dim for dim in ("time", "record") if dim in self.data.dims), None)
        for path, (saved, _) in zip(paths[1:], files, strict=True):
            self._append(path, self._dataset(path, saved, others, given))
        reading = dataclasses.replace(reading, columns=self._names)
        self.data = gridded.without_codes(self.data, reading, str(paths[0]))
        size = " × ".join(map(str, self.data[self._names[0]].shape))
        self.notes = [f"Read {document.named(paths)}: {listed(self._names)}, {size}."]
        if objects:
            self.notes.append(f"Not carried over, as only MATLAB reads them: {listed(objects)}.")

    def _dataset(
        self, path: Path, saved: dict[str, Any], others: list[str], given: Hints
    ) -> xr.Dataset:
        arrays = _numeric(saved)
        if lacking := [name for name in (*self._names, *others) if name not in arrays]:
            raise InputError(f"{path} has no array {lacking[0]!r}, but {listed(list(arrays), 20)}.")
        return matlab_axes.dataset(arrays, self._names, others, given.time, given.dim)

    def _append(self, path: Path, more: xr.Dataset) -> None:
        try:
            if self._dim is None:
                raise ValueError
            self.data = xr.concat(
                [self.data, more], self._dim, "minimal", "minimal", "equals", join="exact"
            )
        except ValueError:
            raise InputError(f"{path} does not continue the records of {self._paths[0]}.") from None
        for name, variable in self.data.variables.items():
            self._put(str(name), variable.values, str(name))

    def hints(self, given: Hints) -> Hints:
        if self._dim is None and self.data[self._names[0]].ndim > 2:
            raise InputError(
                f"{self._paths[0]}: say which dimension of {self._names[0]!r} holds the records, "
                "as in --dim 3, or name a vector of their times with --time."
            )
        return given._replace(variables=self._names, dim=self._dim)

    def prepare(self, target: Target, given: Hints, add_rows: bool) -> None:
        gridded.refuse_table_flags(given, add_rows)

    def _put(self, name: str, values: NDArray[Any], like: str) -> None:
        """A vector stands or lies as the one that it comes from."""
        if values.ndim == 1:
            values = values[None] if len(self._saved[like]) == 1 else values[:, None]
        self._new[name] = values

    def _put_beside(self, name: str, part: str, values: NDArray[Any]) -> None:
        self._put(gridded.free_name(self._saved, f"{name}_{part}"), values, name)

    def write_smooth(self, target: Target, result: SmoothResult, moved: bool) -> None:
        for name in result.bandwidth:
            self._put_beside(name, "smooth", result.values[name].values)
            self._put_beside(name, "stderr", result.stderr[name].values)
        for name in next(iter(result.bandwidth.values())) if moved else ():
            self._put_beside(name, "at", result.values[name].values)
        self._write(target)

    def write_fill(self, target: Target, result: FillResult, draws: int) -> None:
        if published := result.method == "regem" and len(self._names) == 1:
            name, model = self._names[0], result.model
            self._put("X", result.values[name].values, name)
            self._put("Xerr", result.stderr[name].values, name)
            self._new |= {"M": np.atleast_2d(model.mean[name].values), "C": model.covariance}
        elif not result.summary.filled and len(self._paths) == 1:
            shutil.copyfile(self._paths[0], target.drafts[target.output])
            return
        copies = result.draws(draws, result.seed) if draws else None
        for name in self._names:
            self._put(name, values := result.values[name].values, name)
            self._put_beside(
                name, "flags", result.filled[name].values + np.uint8(2) * np.isnan(values)
            )
            if not published:
                self._put_beside(name, "stderr", result.stderr[name].values)
            if copies is not None:
                self._put_beside(name, "draws", np.moveaxis(copies[name].values, 0, -1))
        self._write(target)

    def _write(self, target: Target) -> None:
        kept = {name: value for name, value in self._saved.items() if name not in self._new}
        stored = {name: data for name, data in _as_stored(self._paths[0]).items() if name in kept}
        new = {name: value for name, value in (kept | self._new).items() if name not in stored}
        if large := [name for name in new if getattr(new[name], "nbytes", 0) >= _LARGEST]:
            raise InputError(f"{large[0]!r} exceeds the 2 GiB that gapless can write to .mat.")
        new[gridded.free_name(self._saved, "gapless")] = target.about
        with target.drafts[target.output].open("wb") as file:
            scipy.io.savemat(file, new, long_field_names=True)
            file.writelines(stored.values())
