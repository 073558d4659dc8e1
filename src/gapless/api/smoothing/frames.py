"""`smooth` on a Series or a DataFrame."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapless.api.smoothing import arrays, by_name
from gapless.api.smoothing.arrays import Options, SmoothResult
from gapless.data import coordinates
from gapless.data.matrix import Hints
from gapless.data.pandas import frames
from gapless.data.pandas import time as times
from gapless.data.pandas.columns import Columns
from gapless.data.pandas.frames import FrameForm
from gapless.errors import InputError
from gapless.numerics.arrays import Floats


class Job(NamedTuple):
    """A table, and the coordinates along which it is to be smoothed."""

    form: FrameForm
    names: list[Any]  # of the coordinates
    x: Any  # for each of the table's rows
    weights: Any
    along_time: bool  # and so series by series


def job(y: Any, x: Any, weights: Any, hints: Hints, pool: bool = False) -> Job:
    """`pool` takes all rows together, even along the time of a long table."""
    names, weighing = by_name.as_names(x), by_name.as_names(weights) or []
    axes = []
    if names:
        columns = Columns(frames.as_frame(y))
        axes = [times.coordinate(columns.named(name), hints.date_format) for name in names]
    is_time = len(axes) == 1 and not pool and times.is_one(axes[0], (names or [])[0])
    if x is not None:
        hints = hints._replace(time=names if is_time else False)
    form = frames.form_of(y, hints, [*(names or ()), *weighing])
    table = form.table
    if weighing and (weights := table.columns.named(weighing[0]).numbers) is None:
        raise InputError(f"Column {weighing[0]!r} holds text, not numbers.")
    if names:
        return Job(form, names, tuple(axes), weights, is_time)
    if x is not None:
        given = coordinates.columns("x", x)
        return Job(form, [getattr(axis, "name", None) for axis in given], x, weights, False)
    if table.arrangement.is_wide_panel:
        if weights is not None:
            raise InputError("The times are the columns here, so a row's weight has no meaning.")
        return Job(form, ["time"], (table.arrangement.times,), None, True)
    if table.time:
        return Job(form, table.time.names[:1], (table.time.values,), weights, True)
    index = form.frame.index
    levels = tuple(index.get_level_values(k) for k in range(index.nlevels))
    if all(level.dtype.kind in "iuf" for level in levels):
        return Job(form, list(index.names), levels, weights, False)
    return Job(form, [None], (np.arange(len(index)),), weights, False)


def estimates(job: Job, options: Options) -> SmoothResult:
    """As arrays, with a row for each of the table's, or for each point that the options name."""
    form, how = job.form, job.form.table.arrangement
    values = form.table.values
    options = by_name.by_position(options._replace(weights=job.weights), job.names)
    is_moved = options.at is not None or options.grid is not None
    if how.is_plain and how.names is None:
        return arrays.run(form.by_row(form.wide(values, np.nan), np.nan), job.x, options)
    if is_moved:
        raise InputError(
            "A table of several series, or of years by months, is smoothed at its own rows."
        )
    if job.along_time and not how.is_plain and job.weights is None:
        # Series with common times share a bandwidth, as the columns of a wide table do.
        result = arrays.run(form.wide(values, np.nan), how.times, options)
        by_row = functools.partial(form.by_row, aside=np.nan)
        return SmoothResult(by_row(result.values), result.bandwidth, lambda: by_row(result.stderr))
    groups = {name: form.table.rows[rows] for name, rows in how.rows_of_each().items()}
    return apart(values, coordinates.columns("x", job.x), groups, options)


def apart(values: Floats, x: Any, groups: Mapping[str, Any], options: Options) -> SmoothResult:
    """Each group of rows on its own. The bandwidth is a dict by their names."""
    results = {
        name: arrays.run(
            values[rows],
            tuple(pd.Index(axis)[rows] for axis in x),
            options._replace(
                weights=None if options.weights is None else np.asarray(options.weights)[rows]
            ),
        )
        for name, rows in groups.items()
        if not np.isnan(values[rows]).all()
    }

    def joined(part: Callable[[SmoothResult], Floats]) -> Floats:
        whole = np.full(values.shape, np.nan)
        for name, result in results.items():
            whole[groups[name]] = part(result)
        return whole

    bandwidths = {name: result.bandwidth for name, result in results.items()}
    return SmoothResult(joined(lambda r: r.values), bandwidths, lambda: joined(lambda r: r.stderr))


def run(y: Any, x: Any, options: Options, hints: Hints) -> SmoothResult:
    found = job(y, x, options.weights, hints)
    form, result = found.form, estimates(found, options)
    notes = form.table.screen.report()
    index = _index(by_name.by_position(options, found.names), found.names)

    def labelled(array: Floats) -> Any:
        if index is None:
            return form.with_rows(array)
        names = form.frame.columns[form.table.measured]
        out = pd.DataFrame(array.reshape(len(index), -1), index, names)
        return out.iloc[:, 0].rename(form.series[0]) if form.series else out

    return SmoothResult(
        labelled(result.values), result.bandwidth, lambda: labelled(result.stderr), notes
    )


def _index(options: Options, names: list[Any]) -> pd.Index | None:
    if options.at is not None:
        axes = list(coordinates.columns("at", options.at, len(names)))
        join = pd.MultiIndex.from_arrays
    elif options.grid is not None:
        axes = by_name.grid_axes(options.grid, len(names))
        join = pd.MultiIndex.from_product
    else:
        return None
    return pd.Index(axes[0], name=names[0]) if len(axes) == 1 else join(axes, names=names)
