"""How `fill` reads labelled data, in facts that a program can use. Nothing is fitted."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapless.data import matrix, steps
from gapless.data.codes import Screen
from gapless.data.matrix import Hints
from gapless.data.pandas import frames
from gapless.data.pandas import time as times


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
    return _table(data, hints) if matrix.library_of(data) == "pandas" else _dataset(data, hints)


def _variable(name: Any, gaps: int, cells: int, screen: Screen) -> Variable:
    return Variable(str(name), "continuous", cells - gaps, gaps, sorted(screen.found.get(name, ())))


def _time(names: list[Any], values: Any, absent: int) -> dict[str, Any]:
    first, last = (
        end.isoformat() if hasattr(end, "isoformat") else float(end)
        for end in (values.min(), values.max())
    )
    return {"columns": list(map(str, names)), "first": first, "last": last, "absent": absent}


def _table(frame: pd.DataFrame, hints: Hints) -> Survey:
    read = frames.read(frame, hints).without_wild_values()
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
            _variable(name, n, len(frame), table.screen)
            for name, n in zip(table.names, gaps, strict=True)
        ],
        [str(name) for name in read.passed_through if name not in used],
        read.notes,
    )


def _dataset(dataset: Any, hints: Hints) -> Survey:
    from gapless.data.xarray import cf, cubes, samples

    time = None
    if read := samples.read(dataset, hints):
        assert isinstance(read.form, samples.SampleForm)
        form, own, notes = read.form.cube, read.form.samples, read.notes
        records, series, clock, absent = len(own.cells), [str(own.instance)], own.axis, 0
        cells = [own.flat(form.dataset.variables[name])[own.cells] for name in read.form.names]
        counts = [(int(np.isnan(values).sum()), records) for values in cells]
    else:
        form = cubes.form_of(dataset, hints)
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
    names = [block.name for block in form.blocks]
    return Survey(
        records,
        time,
        series,
        [_variable(name, *count, form.screen) for name, count in zip(names, counts, strict=True)],
        [str(name) for name in dataset.data_vars if name not in (*names, clock)],
        notes,
    )
