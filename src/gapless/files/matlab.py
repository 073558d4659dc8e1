"""MATLAB files of versions 5 to 7.3, as datasets. Vectors named like time, lon and lat are axes."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import xarray as xr
from numpy.typing import NDArray

from gapless.api.fill_result import FillResult
from gapless.api.labelled import names
from gapless.api.matrix import Hints
from gapless.api.smooth import SmoothResult
from gapless.errors import InputError
from gapless.files import document, formats, gridded
from gapless.files.document import Target
from gapless.files.table import Reading
from gapless.wording import listed

# The format that SciPy writes holds a variable of this many bytes.
_LARGEST = 2**31


def load(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The variables, and the names of the objects that only MATLAB can read."""
    with formats.reading(path, "MATLAB"):
        if scipy.io.matlab.matfile_version(path)[0] < 2:
            saved = scipy.io.loadmat(path)
            opaque = scipy.io.matlab.MatlabOpaque | scipy.io.matlab.MatlabFunction
            objects = [name for name, value in saved.items() if isinstance(value, opaque)]
        else:
            saved, objects = _load_hdf5(path)
    return {
        k: v for k, v in saved.items() if k not in objects and not k.startswith(("__", "#"))
    }, objects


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


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.size > 1


def _squeezed(array: NDArray[Any]) -> NDArray[Any]:
    return array.ravel() if array.size in array.shape else array


class MatFile:
    def __init__(
        self, paths: Sequence[Path], reading: Reading, given: Hints, records: bool = True
    ) -> None:
        """`records` says that one dimension must be known to hold them."""
        self._paths, (self.saved, objects) = paths, load(paths[0])
        arrays = {
            name: _squeezed(value) for name, value in self.saved.items() if _is_numeric(value)
        }
        for name in (
            *reading.columns,
            *reading.coordinates,
            *reading.labels,
            *filter(None, [given.mask]),
        ):
            if name not in arrays:
                raise InputError(
                    f"{paths[0]} has no array {name!r}, but {listed(list(arrays), 20)}."
                )
        self.names = list(reading.columns) or [_choose(paths[0], arrays)]
        shape = arrays[self.names[0]].shape
        if odd := [name for name in self.names if arrays[name].shape != shape]:
            raise InputError(f"{odd[0]!r} must have the shape of {self.names[0]!r}, {shape}.")
        dims, axes = _axes(
            arrays,
            self.names,
            given,
            [*reading.coordinates, *reading.labels, *filter(None, [given.mask])],
        )
        self._dim = dims[_axis_number(given.dim, len(dims))] if given.dim else None
        if records and len(dims) > 2 and self._dim is None and "time" not in dims:
            raise InputError(
                f"{paths[0]}: say which dimension of {self.names[0]!r} holds the records, "
                "as in --dim 3, or name a vector of their times with --time."
            )
        variables = {name: (dims, arrays[name]) for name in self.names} | axes
        self.data = xr.Dataset(variables)
        self._join(paths[1:], reading, given)
        self.data = gridded.without_codes(
            self.data,
            Reading(columns=self.names, missing=reading.missing, trust_values=reading.trust_values),
            str(paths[0]),
        )
        size = " × ".join(map(str, self.data[self.names[0]].shape))
        self.notes = [f"Read {document.named(paths)}: {listed(self.names)}, {size}."]
        if objects:
            self.notes.append(f"Not carried over, as only MATLAB reads them: {listed(objects)}.")

    def _join(self, paths: Sequence[Path], reading: Reading, given: Hints) -> None:
        dims = self.data[self.names[0]].dims
        dim = self._dim or ("time" if "time" in dims else dims[0])
        for path in paths:
            more = MatFile(
                [path], Reading(columns=self.names, labels=reading.labels, trust_values=True), given
            ).data
            try:
                self.data = xr.concat(
                    [self.data, more], dim, "minimal", "minimal", "equals", join="exact"
                )
            except ValueError:
                raise InputError(
                    f"{path} does not continue {self._paths[0]}: their arrays differ."
                ) from None
        for name, variable in self.data.variables.items() if paths else ():
            self.put(str(name), variable.values, str(name))

    def hints(self, given: Hints) -> Hints:
        first = self.data[self.names[0]].dims[0]
        dim = self._dim or ("record" if first == "record" else None)
        return given._replace(variables=self.names, dim=dim)

    def prepare(self, target: Target, given: Hints, add_rows: bool) -> None:
        gridded.refuse_table_flags(given, add_rows)

    def write_smooth(self, target: Target, result: SmoothResult, moved: bool) -> None:
        for name in result.bandwidth:
            for part, found in ("smooth", result.values), ("stderr", result.stderr):
                self.put(gridded.free_name(self.saved, f"{name}_{part}"), found[name].values, name)
        for name in next(iter(result.bandwidth.values())) if moved else ():
            self.put(gridded.free_name(self.saved, f"{name}_at"), result.values[name].values, name)
        self.write(target)

    def put(self, name: str, values: NDArray[Any], like: str) -> None:
        """A vector stands or lies as the one that it comes from."""
        lying = values.ndim == 1 and len(self.saved[like]) == 1
        self.saved[name] = (
            values[None] if lying else values[:, None] if values.ndim == 1 else values
        )

    def write_fill(self, target: Target, result: FillResult, draws: int) -> None:
        if result.method == "regem" and len(self.names) == 1:
            name, mean = self.names[0], result.model.mean
            self.put("Xerr", result.stderr[name].values, name)
            self.put("X", result.values[name].values, name)
            self.saved |= {"M": np.atleast_2d(mean[name].values), "C": result.model.covariance}
        elif not result.summary.filled and len(self._paths) == 1:
            shutil.copyfile(self._paths[0], target.drafts[target.output])
            return
        copies = result.draws(draws, result.seed) if draws else None
        for name in self.names:
            values = result.values[name].values
            status = result.filled[name].values + np.uint8(2) * np.isnan(values)
            self.put(name, values, name)
            if result.method != "regem" or len(self.names) > 1:
                self.put(
                    gridded.free_name(self.saved, f"{name}_stderr"),
                    result.stderr[name].values,
                    name,
                )
            self.put(gridded.free_name(self.saved, f"{name}_flags"), status, name)
            if copies is not None:
                self.saved[gridded.free_name(self.saved, f"{name}_draws")] = np.moveaxis(
                    copies[name].values, 0, -1
                )
        self.write(target)

    def write(self, target: Target) -> None:
        if large := [
            name for name, value in self.saved.items() if getattr(value, "nbytes", 0) >= _LARGEST
        ]:
            raise InputError(
                f"{large[0]!r} exceeds the 2 GiB that a MATLAB file of version 7 holds."
            )
        saved = self.saved | {gridded.free_name(self.saved, "gapless"): target.about}
        scipy.io.savemat(target.drafts[target.output], saved, long_field_names=True)


def _choose(path: Path, arrays: dict[str, NDArray[Any]]) -> str:
    data = [
        n for n in arrays if not any(names.means(k, n) for k in ("time", "longitude", "latitude"))
    ]
    gappy = [name for name in data if np.isnan(arrays[name]).any()]
    if not data:
        raise InputError(f"{path} has no array of numbers.")
    if "X" in gappy or len(gappy) == 1:
        return "X" if "X" in gappy else gappy[0]
    if gappy:
        raise InputError(f"{path} has gaps in {listed(gappy)}. Name those to use with --var.")
    return max(data, key=lambda name: arrays[name].size)


def _axis_number(given: Any, count: int) -> int:
    if not (str(given).isdecimal() and 1 <= int(given) <= count):
        raise InputError(f"For a MATLAB file, --dim is a number from 1 to {count}, not {given!r}.")
    return int(given) - 1


def _axes(
    arrays: dict[str, NDArray[Any]], data: list[str], given: Hints, named: list[str]
) -> tuple[list[str], dict[str, Any]]:
    """The data's dimensions, and the arrays that lie along them. They are matched by length."""
    shape = arrays[data[0]].shape
    dims = ["record" if k == 0 and len(shape) < 3 else f"axis {k + 1}" for k in range(len(shape))]
    free, axes = list(range(len(shape))), {}

    def find(kind: str) -> str | None:
        return next(
            (
                n
                for n in arrays
                if n not in data and (names.means(kind, n) or (kind, n) == ("time", "t"))
            ),
            None,
        )

    def claim(lengths: tuple[int, ...], among: list[int]) -> list[int] | None:
        taken: list[int] = []
        for length in lengths:
            taken += [k for k in among if shape[k] == length and k not in taken][:1]
        return taken if len(taken) == len(lengths) else None

    time = (
        given.time if isinstance(given.time, str) else find("time") if given.time is None else None
    )
    among = (
        [_axis_number(given.dim, len(shape))]
        if given.dim
        else free[::-1]
        if len(shape) > 2
        else free
    )
    if time and (along := claim((arrays[time].size,), among)):
        dims[along[0]], axes[time] = "time", along
        free.remove(along[0])
    if (lon := find("longitude")) and (lat := find("latitude")):
        lengths = arrays[lon].shape, arrays[lat].shape
        if (
            len(lengths[0]) == 1
            and len(free) > 1
            and len(shape) > 2
            and (along := claim(lengths[0] + lengths[1], free))
        ):
            axes |= {lon: along[:1], lat: along[1:]}
        elif lengths[0] == lengths[1] and (
            along := claim(
                lengths[0], free if len(shape) > 2 or len(lengths[0]) > 1 else free[::-1]
            )
        ):
            axes |= {lon: along, lat: along}
        elif len(lengths[0]) == 1 and (along := claim(lengths[0] + lengths[1], free)):
            axes |= {lon: along[:1], lat: along[1:]}
        dims = [
            f"axis {k + 1}" if k in axes.get(lon, []) + axes.get(lat, []) else dim
            for k, dim in enumerate(dims)
        ]
    for name in (name for name in named if name not in axes):
        if (along := claim(arrays[name].shape, list(range(len(shape))))) is None:
            raise InputError(
                f"{name!r} of shape {arrays[name].shape} does not fit the data's, {shape}."
            )
        axes[name] = along
    attrs = {time: {"standard_name": "time"}}
    return dims, {
        name: ([dims[k] for k in along], arrays[name], attrs.get(name))
        for name, along in axes.items()
    }
