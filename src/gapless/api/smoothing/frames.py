"""`smooth` on a Series or a DataFrame."""

from typing import Any

import numpy as np
import pandas as pd

from gapless.api.smoothing import arrays as smooth_arrays
from gapless.api.smoothing import by_name
from gapless.api.smoothing.arrays import Options, SmoothResult
from gapless.data import coordinates
from gapless.data.matrix import Hints
from gapless.data.pandas import columns, frames
from gapless.data.pandas.frames import FrameForm
from gapless.errors import InputError
from gapless.numerics.arrays import Floats


def run(y: Any, x: Any, options: Options) -> SmoothResult:
    names = by_name.as_names(x)
    weights = by_name.as_names(options.weights) or []
    form = frames.form_of(y, Hints(), [*(names or ()), *weights])
    if weights:
        options = options._replace(weights=_label(form, weights[0]))
    if names:
        x = tuple(_label(form, name) for name in names)
    elif x is None:
        form, names, x = _own_axes(form)
    else:
        given = coordinates.columns("x", x)
        names = [getattr(axis, "name", None) for axis in given]
    options = by_name.by_position(options, names)
    values = form.wide(columns.floats(form.frame.iloc[:, form.measured]), np.nan)
    if form.pivot and any(part is not None for part in (options.at, options.grid, options.weights)):
        raise InputError("A long table is smoothed at its own rows, and without weights.")
    result = smooth_arrays.run(values, x, options)
    index = _index(options, names)

    def labelled(array: Floats) -> Any:
        if index is None:
            return form.errors(array)
        out = pd.DataFrame(array.reshape(len(index), -1), index, form.frame.columns[form.measured])
        return out.iloc[:, 0].rename(form.series[0]) if form.series else out

    return SmoothResult(labelled(result.values), result.bandwidth, lambda: labelled(result.stderr))


def _label(form: FrameForm, name: Any) -> Any:
    frame = form.frame
    if name in frame.index.names:
        values = frame.index.get_level_values(name)
    else:
        values = pd.Index(frame.iloc[:, columns.position(frame, name)])
    dates = columns.as_dates(values)
    return pd.Series(values if dates is None else dates)


def _own_axes(form: FrameForm) -> tuple[FrameForm, list[Any], Any]:
    """The time, for each station of a long table; or else the index, or the rows' numbers."""
    index = form.frame.index
    if found := columns.find_time(columns.labels(form.frame, form.measured), None):
        form = form if found[1].is_unique else frames.pivoted(form, *found)
        return form, found[0][:1], form.pivot.times if form.pivot else found[1]
    levels = tuple(index.get_level_values(k) for k in range(index.nlevels))
    if all(level.dtype.kind in "iuf" for level in levels):
        return form, list(index.names), levels
    return form, [None], np.arange(len(index))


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
