"""Stations, tracks and profiles in ragged or padded arrays (CF chapter 9), each a series."""

import dataclasses
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from gapless.data import checks, steps
from gapless.data.matrix import Hints, Matrix, Quantity
from gapless.data.pandas import series as arrangements
from gapless.data.pandas import time as times
from gapless.data.pandas.series import Arrangement
from gapless.data.xarray import cf, cubes, storage
from gapless.data.xarray.cubes import Block, CubeForm
from gapless.errors import InputError
from gapless.numerics.arrays import Floats, Ints


class Samples(NamedTuple):
    """Where a dataset's series lie. Cells are counted along `dims`, flattened."""

    dims: tuple[Hashable, ...]
    instance: Hashable  # the dimension that counts the series
    axis: Hashable | None  # the time or the vertical coordinate along which each runs
    cells: Ints  # all but the padding
    series: Ints  # of each of those
    along: pd.Index  # likewise: its time or level

    def flat(self, variable: xr.Variable) -> NDArray[Any]:
        return variable.transpose(*self.dims).values.ravel()

    def holds(self, name: Hashable, variable: xr.Variable) -> bool:
        """Whether it has a value for each cell, and is no coordinate."""
        is_axis = name == self.axis or variable.attrs.get("axis") == "Z"
        return set(variable.dims) == set(self.dims) and not is_axis

    def note(self) -> str:
        axis = f", along {self.axis!r}" * (self.axis is not None)
        return f"{len(np.unique(self.series)):,} series, one for each {self.instance!r}{axis}."


def find(dataset: xr.Dataset) -> Samples | None:
    if not (layout := _ragged(dataset) or _padded(dataset)):
        return None
    dims, instance, series = layout
    axis = _axis(dataset, dims)
    if axis is None:
        cells = np.flatnonzero(series >= 0)
        return Samples(dims, instance, None, cells, series[cells], pd.Index(cells))
    variable = storage.decoded(axis, dataset.variables[axis].to_base_variable().compute())
    flat = xr.Variable("cell", variable.transpose(*dims).values.ravel(), variable.attrs)
    cells = np.flatnonzero(flat.notnull().values & (series >= 0))
    return Samples(dims, instance, axis, cells, series[cells], pd.Index(cf.steps(flat[cells])))


_Layout = tuple[tuple[Hashable, ...], Hashable, Ints]


def _ragged(dataset: xr.Dataset) -> _Layout | None:
    """A count of each series' samples, or else each sample's series. Profiles at stations have
    both, and then each profile is a series."""
    for mark in "sample_dimension", "instance_dimension":
        for name, variable in dataset.variables.items():
            if variable.ndim != 1 or (dim := variable.attrs.get(mark)) not in dataset.dims:
                continue
            numbers = storage.decoded(name, variable).fillna(-1).values.astype(np.int64)
            if mark == "instance_dimension":
                return variable.dims, dim, numbers
            if (spare := dataset.sizes[dim] - numbers.clip(0).sum()) < 0:
                raise InputError(f"{name!r} counts more samples than {dim!r} has.")
            series = np.repeat([*range(len(numbers)), -1], [*numbers.clip(0), spare])
            return (dim,), variable.dims[0], series
    return None


def _padded(dataset: xr.Dataset) -> _Layout | None:
    """A matrix of times or levels, which rise or fall along each series."""
    for name, variable in dataset.variables.items():
        if variable.ndim != 2 or _axis(dataset, variable.dims) != name:
            continue
        places = [dataset[place].dims for place in cf.lonlat(dataset, variable.dims) or ()]
        others = [set(other.dims) for key, other in dataset.items() if key != name]
        # On a map it is a swath's time or the sea floor, and under a cube that cube's levels.
        is_grid = len(set().union(*places)) == 2 or any(set(variable.dims) < d for d in others)
        if set(variable.dims) not in others or (is_grid and "featureType" not in dataset.attrs):
            continue
        values = storage.decoded(name, variable.compute()).values
        if values.dtype.kind == "O":  # Dates in another calendar.
            orders = [1.0, 0.0]
        else:
            numbers = times.as_numbers(pd.Index(values.ravel())).reshape(values.shape)
            orders = [steps.order(part[~np.isnan(part)], True) for part in (numbers, numbers.T)]
        if max(orders) >= 0.7:
            is_turned = orders[1] > orders[0] + 0.1 or places[:1] == [variable.dims[1:]]
            dims = variable.dims[:: -1 if is_turned else 1]
            count, length = (variable.sizes[dim] for dim in dims)
            return dims, dims[0], np.arange(count).repeat(length)
    return None


def _axis(dataset: xr.Dataset, dims: tuple[Hashable, ...]) -> Hashable | None:
    own = {name: v for name, v in dataset.variables.items() if set(v.dims) == set(dims)}
    bounds = cf.linked(dataset, ["bounds", "climatology"])
    own = {name: v for name, v in own.items() if name not in bounds}
    found = [name for name, variable in own.items() if cf.is_time(name, variable)]
    found += [name for name, variable in own.items() if cf.is_vertical(variable)]
    return next(iter(found), None)


@dataclass(frozen=True, eq=False)
class SampleForm:
    cube: CubeForm  # it labels arrays of the dataset's own shapes
    samples: Samples
    arrangement: Arrangement

    @property
    def names(self) -> list[Hashable]:
        return [block.name for block in self.cube.blocks]

    def wide(self, arrays: list[NDArray[Any]], empty: Any) -> NDArray[Any]:
        block = np.column_stack([array[self.samples.cells] for array in arrays])
        return self.arrangement.widen(block, empty)

    def _shaped(self, X: NDArray[Any], padding: Any) -> dict[Hashable, Any]:
        """`padding` makes what the padding gets from the variable's own values."""
        arrays, dims = {}, self.samples.dims
        for name, column in zip(self.names, self.arrangement.lengthen(X).T, strict=True):
            old = self.cube.dataset.variables[name]
            flat = padding(self.samples.flat(old)).astype(X.dtype)
            flat[self.samples.cells] = column
            shaped = xr.Variable(dims, flat.reshape([old.sizes[dim] for dim in dims]))
            arrays[name] = shaped.transpose(*old.dims).values
        return arrays

    def values(self, X: Floats) -> Any:
        return self.cube.with_values(self._shaped(X, np.asarray))

    def errors(self, X: Floats) -> Any:
        return self.cube.with_errors(self._shaped(X, lambda old: 0 * old))

    def flags(self, X: NDArray[Any]) -> Any:
        return self.cube.with_flags(self._shaped(X, np.zeros_like))

    def stacked(self, copies: list[Any]) -> Any:
        return self.cube.stacked(copies)

    def record(self, row: Floats) -> Any:
        rows = zip(self.names, row.reshape(len(self.names), -1), strict=True)
        dim = self.samples.instance
        return xr.Dataset({name: (dim, own) if len(own) > 1 else own[0] for name, own in rows})

    def column_name(self, j: int) -> str:
        quantity, series = divmod(j, self.arrangement.width)
        where = f" at {self.samples.instance} {self.arrangement.name(series)}"
        return str(self.names[quantity]) + where * self.arrangement.side_by_side

    def for_each_cell(self, given: Any, default: float) -> None:
        """Series of different lengths have bounds by variable only."""

    def record_name(self, i: int) -> str:
        return str(i)

    def cell_name(self, i: int, j: int) -> str:
        sizes = [self.cube.dataset.sizes[dim] for dim in self.samples.dims]
        cell = self.wide([np.arange(np.prod(sizes))] * len(self.names), -1)[i, j]
        index = list(map(int, np.unravel_index(cell, sizes)))
        return f"{self.names[j // self.arrangement.width]}{index}"

    def for_each_column(self, given: Any, default: float) -> Floats:
        if isinstance(given, Mapping):
            cf.data_variables(self.cube.dataset, list(given))
            given = [given.get(name, default) for name in self.names]
        each = np.broadcast_to(np.asarray(given, float), len(self.names))
        return each.repeat(self.arrangement.width)

    def read(self, data: Any, time: Any) -> Matrix:
        raise InputError("A model of ragged or padded series fills no new ones. Call fill on them.")


def read(data: xr.DataArray | xr.Dataset, hints: Hints) -> Matrix | None:
    """None unless the data are such series, and the user has named no other records."""
    dataset = cubes.as_dataset(data) if isinstance(data, xr.DataArray) else data
    if hints.dim is not None or hints.time is False or not (samples := find(dataset)):
        return None
    names = cf.data_variables(dataset, hints.variables)
    names = [name for name in names if samples.holds(name, dataset.variables[name])]
    if not (names := [name for name in names if name not in (hints.reject or ())]):
        return None
    if hints.lonlat is not None or hints.mask not in (None, False):
        raise InputError("Ragged or padded series bring their own places, and take no mask.")
    dataset, notes, screen = cubes.decoded(dataset, names, hints)
    key = pd.Index(samples.series, name=samples.instance)
    how = arrangements.by_keys(samples.along, [key]) or arrangements.end_to_end(
        pd.Index(samples.cells), *arrangements.numbered([key])
    )
    # Profiles share levels, but a level is no record of the same moment.
    if how.side_by_side and (samples.along.dtype.kind not in "Mm" or how.length < how.width):
        how = arrangements.end_to_end(how.times[how.records], how.series, how.names)  # type: ignore[index]
    blocks = [
        Block(name, {}, slice(k * how.width, (k + 1) * how.width), [])
        for k, name in enumerate(names)
    ]
    array = (data.name,) if isinstance(data, xr.DataArray) else None
    form = SampleForm(CubeForm(dataset, blocks, None, array, hints, notes, screen), samples, how)
    variables = [dataset.variables[name] for name in names]
    X = form.wide(
        [checks.floats(str(n), samples.flat(dataset.variables[n])) for n in names], np.nan
    )
    limits = np.array(list(map(storage.valid_range, variables))).repeat(how.width, axis=0)
    found = Matrix(
        X,
        form,
        [
            Quantity(name, str(variable.attrs.get("units", "")), columns, (how.width,))
            for (name, _, columns, _), variable in zip(blocks, variables, strict=True)
        ],
        how.times,
        limits=(limits[:, 0], limits[:, 1]),
        is_trusted=hints.trust_values,
        passed_through=[name for name in dataset.data_vars if name not in names],
        notes=[samples.note(), *notes],
    )
    if how.side_by_side:
        absent = how.widen(np.zeros((len(samples.cells), len(names)), bool), True)
        return dataclasses.replace(found, absent=absent, **_places(dataset, form))
    # A series that lacks a variable throughout had no such sensor.
    has_sensor = pd.DataFrame(~np.isnan(X)).groupby(how.series).transform("any").to_numpy()
    return dataclasses.replace(found, series=how.series, mask=~has_sensor)


def _places(dataset: xr.Dataset, form: SampleForm) -> dict[str, Any]:
    if not (pair := cf.lonlat(dataset, [form.samples.instance])):
        return {}
    assert form.arrangement.names is not None
    which, count = form.arrangement.names.get_level_values(0), len(form.names)
    lonlat = np.column_stack([cf.degrees(dataset, name).values[which] for name in pair])
    return {"lonlat": np.tile(lonlat, (count, 1)), "layers": np.arange(count).repeat(len(which))}
