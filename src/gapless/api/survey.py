"""How `fill` reads labelled data, in facts that a program can use. Nothing is fitted."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from gapless.api.filling.job import with_levels
from gapless.api.filling.options import Options
from gapless.blocks import windows
from gapless.data import kinds, matrix, steps
from gapless.data.codes import Screen
from gapless.data.matrix import Hints, Matrix
from gapless.data.pandas import frames
from gapless.data.pandas import time as times
from gapless.methods.fill import division

if TYPE_CHECKING:
    from gapless.data.xarray.cubes import CubeForm


class Variable(NamedTuple):
    name: str
    kind: str
    observed: int
    gaps: int
    codes: list[float]


class Survey(NamedTuple):
    records: int
    time: dict[str, Any] | None
    series: list[str]
    variables: list[Variable]
    passed_through: list[str]
    notes: list[str]


def of(data: Any, hints: Hints) -> Survey:
    hints = with_levels(hints, Options())
    return _table(data, hints) if matrix.library_of(data) == "pandas" else _dataset(data, hints)


def _kinds(read: Matrix, hints: Hints, is_sample: bool = False) -> dict[Any, str]:
    """By name. A bare matrix whose columns differ in their kinds has all of those."""
    found = kinds.find(read, hints.kinds, is_sample)
    return {
        name: ", ".join(
            dict.fromkeys(v.label for v in found if own.start <= v.columns.start < own.stop)
        )
        for name, _, own, *_ in read.quantities
    }


def _variable(name: Any, kind: str, gaps: int, cells: int, screen: Screen) -> Variable:
    return Variable(str(name), kind, cells - gaps, gaps, sorted(screen.found.get(name, ())))


def _time(names: list[Any], values: Any, absent: int) -> dict[str, Any]:
    first, last = (
        end.isoformat() if hasattr(end, "isoformat") else float(end)
        for end in (values.min(), values.max())
    )
    return {"columns": list(map(str, names)), "first": first, "last": last, "absent": absent}


def _table(frame: pd.DataFrame, hints: Hints) -> Survey:
    read = frames.read(frame, hints).without_wild_values()
    labels = _kinds(read, hints)
    assert isinstance(read.form, frames.FrameForm)
    table, how = read.form.table, read.form.table.arrangement
    gaps = (np.isnan(table.values) & ~table.as_typed).sum(axis=0).tolist()
    time, used = None, list(how.keys)
    if table.time and how.times is not None:
        time = _time(
            table.time.names, table.time.values if how.is_plain else how.times, table.absent
        )
        used += table.time.names
    return Survey(
        len(frame),
        time,
        list(map(str, how.keys)),
        [
            # The columns of a wide panel are one quantity.
            _variable(
                name, labels.get(name, *list(labels.values())[:1]), n, len(frame), table.screen
            )
            for name, n in zip(table.names, gaps, strict=True)
        ],
        [str(name) for name in read.passed_through if name not in used],
        read.notes,
    )


def _judged(form: CubeForm) -> tuple[Matrix, bool]:
    """The records by which `fill` tells the kinds, and whether they are only some of all."""
    from gapless.data.xarray import cubes

    shape = form.dataset.sizes.get(form.dim, 1), form.blocks[-1].columns.stop
    if not ((whole := division.divide(shape, division.Sizes())) and whole.is_large):
        return cubes.as_matrix(form, None), False
    rows = (
        {}
        if form.dim is None
        else {form.dim: windows.glance(whole, cubes.find_time(form)[0] is not None)}
    )
    return cubes.as_matrix(dataclasses.replace(form, dataset=form.dataset.isel(rows)), None), True


def _dataset(dataset: Any, hints: Hints) -> Survey:
    from gapless.data.xarray import cf, cubes, samples

    time, is_sample = None, False
    if read := samples.read(dataset, hints):
        assert isinstance(read.form, samples.SampleForm)
        form, own, notes = read.form.cube, read.form.samples, read.notes
        records, series, clock, absent = len(own.cells), [str(own.instance)], own.axis, 0
        cells = [own.flat(form.dataset.variables[name])[own.cells] for name in read.form.names]
        counts = [(int(np.isnan(values).sum()), records) for values in cells]
    else:
        form = cubes.form_of(dataset, hints)
        read, is_sample = _judged(form)
        along, notes = cubes.find_time(form)
        records, series, notes = form.dataset.sizes.get(form.dim, 1), [], [*notes, *form.notes]
        clock = hints.time or (
            None if along is None else (cf.times(form.dataset, form.dim) or [form.dim])[0]
        )
        absent = (
            int(steps.skipped(np.unique(times.as_numbers(pd.Index(along)))).sum()) if clock else 0
        )
        variables = [form.dataset.variables[block.name] for block in form.blocks]
        counts = [(int(variable.isnull().sum().compute()), variable.size) for variable in variables]
    if clock is not None:
        stored = form.dataset[clock].variable
        time = _time([clock], pd.Series(cf.moments(clock, stored).ravel()).dropna(), absent)
    names, labels = [block.name for block in form.blocks], _kinds(read, hints, is_sample)
    return Survey(
        records,
        time,
        series,
        [
            _variable(name, labels[name], *count, form.screen)
            for name, count in zip(names, counts, strict=True)
        ],
        [str(name) for name in dataset.data_vars if name not in (*names, clock)],
        notes,
    )
