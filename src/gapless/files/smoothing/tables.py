"""Smooths a table's columns, and writes it again with the estimates added."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gapless.api.smoothing import frames
from gapless.data.matrix import Hints
from gapless.data.pandas import meaning
from gapless.data.pandas import time as times
from gapless.data.pandas.columns import Columns
from gapless.errors import InputError
from gapless.files import formats
from gapless.files.document import Reading, Target
from gapless.files.smoothing.request import Bandwidths, Request
from gapless.files.tables import spelling
from gapless.files.tables import table as tables
from gapless.files.tables.document import Output, TableFile, read
from gapless.files.tables.table import Edit, Table
from gapless.wording import counted, listed


def points(request: Request, hints: Hints) -> tuple[Table, tuple[Any, ...]]:
    """The table of --at, and its coordinates."""
    assert request.at is not None
    table = read([request.at], Reading(), request.x)
    columns = Columns(table.frame())
    axes = (times.coordinate(columns.named(name), hints.date_format) for name in request.x)
    return table, tuple(map(np.asarray, axes))


def run(
    sources: Sequence[Path], reading: Reading, hints: Hints, request: Request, target: Target
) -> tuple[list[str], Bandwidths]:
    """Returns what was found, in words, and the bandwidths."""
    source = TableFile(sources, reading, hints, [*request.x, *filter(None, [request.weights])])
    job, notes = _job(source, source.hints(hints), request)
    found, out, options = job.form.table, source.table, request.options()
    empty = [
        name for name, own in zip(found.names, found.values.T, strict=True) if np.isnan(own).all()
    ]
    if empty and (hints.variables or empty == found.names):
        raise InputError(f"{sources[0]}: there is no value to smooth in {listed(empty)}.")
    if request.at:
        out, at = points(request, hints)
        options = options._replace(at=at)
    elif request.grid:
        options = options._replace(grid=request.axes(list(map(np.asarray, job.x))))
        out = _grid_table(dict(zip(job.names, options.grid, strict=True)), source.table)
    is_map = formats.of(target.output) in formats.GRIDS
    output = (
        None
        if is_map
        else Output(
            target, out, Reading() if request.at else reading, sources[0], 2 * len(found.names)
        )
    )
    result = frames.estimates(job, options)
    values, errors = (part.reshape(len(out.rows), -1).T for part in (result.values, result.stderr))
    if lost := int(np.isnan(values).all(axis=0).sum()):
        notes.append(f"Left empty, for lack of a coordinate or a value: {counted(lost, 'row')}.")
    wanted = [f"{name}_{part}" for name in found.names for part in ("smooth", "stderr")]
    edits = [
        Edit(
            j,
            (values, errors)[k % 2][k // 2],
            decimals,
            "error" if k % 2 else "estimate",
            None,
            name,
        )
        for k, ((j, name), decimals) in enumerate(
            zip(
                tables.new_columns(out, wanted),
                tables.decimals(found.values).repeat(2),
                strict=True,
            )
        )
    ]
    if output:
        notes += output.write({"": edits}, found.measured if out is source.table else ())
    else:
        _write_map(target, dict(zip(job.names, options.grid, strict=True)), edits, request.sphere)
    each = result.bandwidth if isinstance(result.bandwidth, dict) else {"all": result.bandwidth}
    axes = ["the row" if name is None else name for name in job.names]
    return source.notes + notes, {name: dict(zip(axes, h, strict=True)) for name, h in each.items()}


def _job(source: TableFile, hints: Hints, request: Request) -> tuple[frames.Job, list[str]]:
    pool = request.pool or bool(request.at or request.grid)
    job = frames.job(source.data, list(request.x) or None, request.weights, hints, pool)
    lengths = zip(job.names, job.x, list(request.bandwidth) * len(job.x), strict=False)
    if odd := [
        name for name, axis, h in lengths if axis.dtype.kind in "Mm" and isinstance(h, float)
    ]:
        if request.x:
            raise InputError(
                f"--bandwidth along {odd[0]!r} takes a duration such as 3d, 6h or 10min."
            )
        job = job._replace(
            names=[None], x=(np.arange(len(source.data)),), along_time=False
        )  # It counts rows.
    found = job.form.table
    is_used = job.along_time and found.arrangement.times is not None
    notes = meaning.notes(found, about_time=is_used)
    if found.arrangement.names is not None:
        notes.append(f"Smoothed apart: {listed(list(found.arrangement.rows_of_each()))}.")
    return job, notes


def _grid_table(axes: dict[str, Any], like: Table) -> Table:
    """A row for each point, with the decimal mark of another table."""
    index = np.indices([len(axis) for axis in axes.values()]).reshape(len(axes), -1)
    columns = [
        pa.array(np.datetime_as_string(axis, "auto"))
        if axis.dtype.kind == "M"
        else pa.array(
            axis
            if axis.dtype.kind == "m"
            else spelling.rounded(axis, tables.decimals(axis[:, None])[0] + 3)
        )
        for axis in axes.values()
    ]
    cells = pa.table(list(map(pa.Array.take, columns, index, strict=False)), list(axes))
    return dataclasses.replace(tables.bare(cells), mark=like.mark)


def _write_map(target: Target, axes: dict[str, Any], edits: list[Edit], sphere: bool) -> None:
    import xarray as xr

    from gapless.files.grids import writing
    from gapless.files.grids.document import encoded
    from gapless.files.grids.tree import ROOT, Tree

    coordinates = {name: xr.Variable(name, axis) for name, axis in axes.items()}
    for name, kind, units in zip(
        axes, ("longitude", "latitude") * sphere, ("east", "north"), strict=False
    ):
        coordinates[name].attrs = {"standard_name": kind, "units": f"degrees_{units}"}
    shape = [len(axis) for axis in axes.values()]
    variables = {
        edit.name: xr.Variable(
            list(axes), edit.values.reshape(shape), {"long_name": edit.name, "_FillValue": np.nan}
        ).T
        for edit in edits
    }
    for value, error in zip(edits[::2], edits[1::2], strict=True):
        variables[value.name].attrs["ancillary_variables"] = error.name
    dataset = xr.Dataset(variables, encoded(coordinates), {"Conventions": "CF-1.8"})
    writing.write(target, Tree({ROOT: dataset}, None, False), {}, {})
