"""Smooths what a file holds, and writes the file again with the estimates added."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gapless.api.smooth import smooth
from gapless.api.smoothing.arrays import Options
from gapless.data import names
from gapless.data.matrix import Hints
from gapless.data.pandas import series as long
from gapless.data.pandas.columns import Label
from gapless.errors import InputError
from gapless.files import formats
from gapless.files.document import Room, Target
from gapless.files.tables import dates, numbers
from gapless.files.tables import document as tabular
from gapless.files.tables import table as tables
from gapless.files.tables.table import Edit, Reading, Table
from gapless.numerics.arrays import Floats
from gapless.wording import counted, listed

# About what smoothing a grid takes on the sphere, with its standard errors.
_BYTES_PER_CELL = 300

# For each thing that was smoothed, its bandwidth along each coordinate.
Bandwidths = dict[Any, dict[Any, Any]]


class Request(NamedTuple):
    """The flags of `gapless smooth`."""

    y: Sequence[str]
    x: Sequence[str]
    weights: str | None
    by: Sequence[str]
    pool: bool
    period: Mapping[int, Any]
    sphere: bool
    bandwidth: Sequence[Any]
    degree: int
    at: Path | None
    grid: Sequence[int]
    tol: float

    def options(self) -> dict[str, Any]:
        return {
            "bandwidth": list(self.bandwidth) or None,
            "degree": self.degree,
            "tol": self.tol,
            "periodic": self.period or None,
            "sphere": self.sphere or None,
        }

    def axes(self, coordinates: Sequence[Any]) -> list[Any]:
        """Of the grid over these coordinates."""
        ends = [(np.fmin.reduce(axis, None), np.fmax.reduce(axis, None)) for axis in coordinates]
        if self.sphere:
            ends[0] = _arc(coordinates[0])
        steps = (np.linspace(0, 1, count) for count in list(self.grid) * len(coordinates))
        return [low + (high - low) * step for (low, high), step in zip(ends, steps, strict=False)]

    def points(self, reading: Reading) -> tuple[Table, tuple[Any, ...]]:
        """The table of --at, and its coordinates."""
        assert self.at is not None
        table = tabular.read(self.at, Reading(date_format=reading.date_format, coordinates=self.x))
        return table, _coordinates(self.at, table, self.x, reading)


def _arc(lon: Floats) -> tuple[float, float]:
    """The ends of these longitudes. A region that their numbering cuts in two is joined."""
    known = np.unique(lon[~np.isnan(lon)])
    steps = np.diff(known, prepend=known[-1] - 360)
    if steps[k := steps.argmax()] < steps[0] + 90:
        return known[0], known[-1]
    return (known[k] - 360, known[k - 1]) if known[k] > 180 else (known[k], known[k - 1] + 360)


def run(
    sources: Sequence[Path], reading: Reading, request: Request, target: Target, room: Room
) -> tuple[list[str], Bandwidths]:
    """Returns what was found, in words, and the bandwidths."""
    if formats.of(sources[0]) in formats.TABLES:
        return _table(sources, reading, request, target)
    if request.by or request.pool:
        raise InputError("--by and --pool are for tables. In a grid, --x names the axes to use.")
    return _arrays(sources, reading, request, target, room)


def _table(
    sources: Sequence[Path], reading: Reading, request: Request, target: Target
) -> tuple[list[str], Bandwidths]:
    x, weights = request.x, [*filter(None, [request.weights])]
    if request.y:
        reading = dataclasses.replace(reading, columns=[*request.y, *weights], coordinates=x)
    table = out = tabular.read_series(sources, dataclasses.replace(reading, labels=request.by))
    y = list(request.y) or [name for name in table.names if name not in (*x, *weights)]
    if empty := [name for name in y if np.isnan(table.column(name)).all()]:
        raise InputError(f"{sources[0]}: there is no value to smooth in {listed(empty)}.")
    values = np.column_stack([table.column(name) for name in y])
    coordinates = _coordinates(sources[0], table, x, reading)
    options = request.options()
    _check_lengths(request, coordinates)
    precision = _coordinates(sources[0], table, weights, reading)[0] if weights else None
    notes = tabular.describe(sources, table)
    groups = _groups(table, coordinates, request)
    if request.at:
        out, options["at"] = request.points(reading)
    elif request.grid:
        options["grid"] = request.axes(coordinates)
        out = _grid_table(dict(zip(x, options["grid"], strict=True)), table)
    estimates = np.full((2, len(out.rows), len(y)), np.nan)
    bandwidths = {}
    for name, rows in groups.items():
        if np.isnan(values[rows]).all():
            continue
        part = tuple(axis[rows] for axis in coordinates)
        result = smooth(
            values[rows], part, weights=None if precision is None else precision[rows], **options
        )
        estimates[:, rows] = np.reshape([result.values, result.stderr], (2, -1, len(y)))
        bandwidths[name] = dict(zip(x or ["the row"], result.bandwidth, strict=True))
    if len(groups) > 1:
        notes.append(f"Smoothed apart: {listed(list(groups))}.")
    if lost := int(np.isnan(estimates[0, :, 0]).sum()):
        notes.append(f"Left empty, for lack of a coordinate: {counted(lost, 'row')}.")
    edits = [
        Edit(f"{name}_{part}", estimates[i, :, k], None, decimals)
        for k, (name, decimals) in enumerate(zip(y, tables.decimals(values), strict=True))
        for i, part in enumerate(("smooth", "stderr"))
    ]
    if formats.of(target.output) in formats.GRIDS:
        _write_grid(target, dict(zip(x, options["grid"], strict=True)), edits, request.sphere)
    else:
        tabular.write(target, out, {"": edits})
    return notes, bandwidths


def _coordinates(path: Path, table: Table, x: Sequence[str], reading: Reading) -> tuple[Any, ...]:
    def along(name: str) -> Any:
        if name not in table.all_names:
            known = listed(table.all_names, 20)
            raise InputError(f"{path} has no column {name!r}. Its columns are {known}.")
        if name in table.names and not names.means("time", name):
            return table.column(name)
        j = table.all_names.index(name)
        found = pd.Series(tabular.label(table, j, str(path), reading.date_format, True))
        if found.dtype.kind == "M":
            return found.to_numpy("datetime64[us]")
        if name in table.names or found.dtype.kind in "iuf":
            return table.column(name) if name in table.names else found.to_numpy(float)
        return dates.parse(found.astype(str), f"{path}, column {name!r}", reading.date_format)

    return tuple(map(along, x)) or (np.arange(len(table.values)),)


def _check_lengths(request: Request, coordinates: Sequence[Any]) -> None:
    for name, axis, length in zip(
        request.x, coordinates, list(request.bandwidth) * len(coordinates), strict=False
    ):
        if axis.dtype.kind == "M" and isinstance(length, float):
            raise InputError(
                f"--bandwidth along {name!r} takes a duration such as 3d, 6h or 10min."
            )


def _groups(table: Table, coordinates: Sequence[Any], request: Request) -> dict[Any, Any]:
    """The rows of each group, by its name."""

    def label(name: str) -> Label:
        return Label(
            name, pd.Index(tabular.label(table, table.all_names.index(name), "", None, False))
        )

    keys = list(request.by)
    x = request.x
    times = pd.Index(coordinates[0])
    timed = len(x) == 1 and (times.dtype.kind == "M" or names.means("time", x[0]))
    free = not (keys or request.pool or request.at or request.grid)
    if timed and free and not times.hasnans and long.distinct(times) is None:
        others = [name for name in dict.fromkeys(table.all_names) if name not in (*table.names, *x)]
        keys = pivot.keys if (pivot := long.find(times, list(map(label, others)))) else []
    if not keys:
        return {"all": slice(None)}
    groups = times.to_series().groupby(
        [label(key).values for key in keys], sort=False, dropna=False
    )
    return {", ".join(map(str, np.atleast_1d(name))): rows for name, rows in groups.indices.items()}


def _grid_table(axes: dict[str, Any], like: Table) -> Table:
    """A row for each point, in the spelling of another table."""
    index = np.indices([len(axis) for axis in axes.values()]).reshape(len(axes), -1)
    columns = [
        pa.array(np.datetime_as_string(axis, "auto"))
        if axis.dtype.kind == "M"
        else pa.array(numbers.rounded(axis, tables.decimals(axis[:, None])[0] + 3))
        for axis in axes.values()
    ]
    return tables.bare(pa.table(list(map(pa.Array.take, columns, index)), list(axes)), like.style)


def _write_grid(target: Target, axes: dict[str, Any], edits: list[Edit], sphere: bool) -> None:
    import xarray as xr

    from gapless.files.grids import document as gridded

    shape = [len(axis) for axis in axes.values()]
    variables = {
        e.column: (list(axes), e.values.reshape(shape), {"long_name": e.column}) for e in edits
    }
    dataset = xr.Dataset(variables, axes, {"Conventions": "CF-1.8"})
    for name, kind, units in zip(
        axes, ("longitude", "latitude") * sphere, ("east", "north"), strict=False
    ):
        dataset[name].attrs = {"standard_name": kind, "units": f"degrees_{units}"}
    for value, error in zip(edits[::2], edits[1::2], strict=True):
        dataset[value.column].attrs["ancillary_variables"] = error.column
    gridded.write(target, dataset.transpose(*list(axes)[::-1]), None)


def _arrays(
    sources: Sequence[Path], reading: Reading, request: Request, target: Target, room: Room
) -> tuple[list[str], Bandwidths]:
    from gapless.data.xarray import cf
    from gapless.files.grids import document as gridded
    from gapless.files.grids import matlab

    x, weights = list(request.x), [*filter(None, [request.weights])]
    reading = dataclasses.replace(reading, columns=request.y, coordinates=[*x, *weights])
    source: matlab.MatFile | gridded.Gridded
    if formats.of(sources[0]) == "MATLAB":
        source = matlab.MatFile(sources, reading, Hints(time=False))
    else:
        source = gridded.Gridded(
            sources, reading, lambda cells: room.holds(_BYTES_PER_CELL * cells)
        )
    dataset, options = source.data, request.options()
    unused = set(cf.data_variables(dataset, None)) - {*request.y, *x, *weights} if request.y else ()
    if request.at:
        options["at"] = request.points(reading)[1]
    elif request.grid and all(name in dataset.variables for name in x):
        options["grid"] = request.axes([dataset[name].values for name in x])
    dataset = dataset.drop_vars(unused)
    options["weights"] = request.weights
    if isinstance(source, gridded.Gridded) and source.is_lazy:
        from gapless.files.grids import streaming

        with room.workspace(target, sources, 5 * dataset.nbytes) as work:
            result = streaming.run_smooth(source, dataset, x or None, Options(**options), work)
            source.write_smooth(target, result, False)
        return source.notes + work.notes, result.bandwidth
    result = smooth(dataset, x or None, **options)
    source.write_smooth(target, result, bool(request.at or request.grid))
    return source.notes, result.bandwidth
