"""A Series or a DataFrame as a matrix, and matrices as frames again."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gapless.data import matrix
from gapless.data.matrix import Hints, Matrix, Quantity
from gapless.data.pandas import categories, columns, meaning, series, stations
from gapless.data.pandas.meaning import Meaning
from gapless.errors import InputError
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.wording import listed


@dataclass(frozen=True, eq=False)
class FrameForm:
    table: Meaning
    series: tuple[Any] | None  # its name, if the data are a Series

    @property
    def frame(self) -> pd.DataFrame:
        return self.table.frame

    @property
    def names(self) -> list[Any]:
        """Of the quantities. Years by months are one, and so is a wide panel."""
        names = self.table.names
        return [f"{names[0]} to {names[-1]}"] if self.table.arrangement.records.ndim > 1 else names

    def wide(self, block: NDArray[Any], empty: Any) -> NDArray[Any]:
        """From the measured columns to the matrix."""
        rows = self.table.rows
        return self.table.arrangement.widen(
            block if len(rows) == len(block) else block[rows], empty
        )

    def by_row(self, X: NDArray[Any], aside: Any) -> NDArray[Any]:
        """The way back. `aside` is what the rows get that were set aside."""
        rows, block = self.table.rows, self.table.arrangement.lengthen(X)
        if len(rows) == len(self.frame):
            return block
        whole = np.array(np.broadcast_to(aside, self.table.values.shape), X.dtype)
        whole[rows] = block
        return whole

    def values(self, X: Floats) -> Any:
        """A column without gaps keeps its type, and with it any integer that floats would round."""
        table = self.table
        block, places = self.by_row(X, table.values), np.array(table.measured)
        whole = np.array([dtype.kind != "f" for dtype in self.frame.dtypes.iloc[places]])
        if whole.any():
            whole[whole] = (table.columns.values[:, places[whole]] == block[:, whole]).all(axis=0)
        whole |= np.isin(places, list(table.levels))
        out = self.with_columns(block[:, ~whole], places[~whole])
        for j, as_typed in table.columns.as_typed.items():
            if j not in table.measured:
                continue
            old, new = table.values[:, (k := table.measured.index(j))], block[:, k]
            is_new = np.isnan(old) & ~np.isnan(new)
            if j in table.levels:
                column = self.frame.iloc[:, j]
                labels = categories.with_labels(column, table.levels[j], new, is_new)
                out.isetitem(j, pd.Series(labels, out.index, labels.dtype))
            elif (kept := as_typed & ~is_new).any():
                cells = np.where(kept, self.frame.iloc[:, j].to_numpy(object), new.astype(object))
                out.isetitem(j, pd.Series(cells, out.index, object))
        return self._like_input(out)

    def errors(self, X: Floats) -> Any:
        places = np.array(self.table.measured)
        own = ~np.isin(places, self.table.informing)
        block = self.by_row(X, self.table.zeros)
        return self._like_input(
            self.with_columns(block if own.all() else block[:, own], places[own])
        )

    def with_rows(self, block: Floats) -> Any:
        """The data with their measured columns replaced."""
        return self._like_input(self.with_columns(block, np.array(self.table.measured)))

    def flags(self, X: NDArray[Any]) -> Any:
        block = np.zeros(self.frame.shape, X.dtype)
        block[:, self.table.measured] = self.by_row(X, False)
        return self._like_input(pd.DataFrame(block, copy=False))

    def stacked(self, copies: list[Any]) -> list[Any]:
        return copies

    def record(self, row: Floats) -> Any:
        how = self.table.arrangement
        if how.is_wide_panel:
            return pd.Series(row, self.frame.index[self.table.rows])
        if how.side_by_side:
            names = self.frame.columns[self.table.measured]
            return pd.DataFrame(row.reshape(len(names), -1).T, how.names, names)
        names = self.frame.columns[self.table.measured] if how.is_plain else self.names
        if levels := self.table.levels:
            each = zip(self.table.measured, row, strict=True)
            row = np.array([levels[j][round(v)] if j in levels else v for j, v in each], object)
        return row[0] if self.series else pd.Series(row, names)

    def column_name(self, j: int) -> str:
        how = self.table.arrangement
        quantity, station = divmod(j, how.width)
        if how.is_wide_panel:
            return how.name(station)
        return str(self.names[quantity]) + (f" at {how.name(station)}" if how.side_by_side else "")

    def record_name(self, i: int) -> str:
        return self.table.place(self.table.rows[i])

    def cell_name(self, i: int, j: int) -> str:
        table, size = self.table, self.table.values.size
        cell = self.wide(np.arange(size).reshape(table.values.shape), -1)[i, j]
        row, k = divmod(int(cell), len(table.measured))
        return f"{table.place(row)}, column {table.names[k]!r}"

    def for_each_column(self, given: Any, default: float) -> Floats:
        if self.table.arrangement.is_wide_panel and (np.ndim(given) or isinstance(given, Mapping)):
            raise InputError(
                "The columns are the times of one quantity, so each bound must be a single number. "
                "To take them for variables, pass time=False."
            )
        if isinstance(given, Mapping | pd.Series):
            for name in dict(given):
                columns.position(self.frame, name)
            given = [given.get(name, default) for name in self.table.names[: len(self.names)]]
        each = np.broadcast_to(np.asarray(given, float), len(self.names))
        return each.repeat(self.table.arrangement.width)

    def for_each_cell(self, given: Any, default: float) -> Floats | None:
        table, frame = self.table, self.frame
        if self.series and np.shape(given) == (len(frame),):
            given = (
                pd.Series(given)
                .set_axis(getattr(given, "index", frame.index))
                .to_frame(frame.columns[0])
            )
        if not isinstance(given, pd.DataFrame):
            return None
        if not given.index.equals(frame.index):
            raise InputError("Bounds for each cell must have the same index as the data.")
        for name in given.columns:
            columns.position(frame, name)
        return self.wide(columns.floats(given.reindex(columns=table.names)), default)

    def read(self, data: Any, time: Any) -> Matrix:
        if not isinstance(data, pd.Series if self.series else pd.DataFrame):
            kind = "Series" if self.series else "DataFrame"
            raise InputError(f"The model was fitted to a {kind}, so it fills a {kind}.")
        old, how = self.table, self.table.arrangement
        if how.is_wide_panel:
            return as_matrix(_same_series(form_of(data, old.hints._replace(variables=None)), how))
        if time is None and old.time and old.time.parts:
            named = old.time.names
            frame = as_frame(data)
            is_there = None not in named and set(named) <= {*frame.columns, *frame.index.names}
            time = None if not is_there else named if named[1:] else named[0]
        hints = old.hints._replace(
            time=False if time is None and old.hints.time is False else time,
            variables=None if self.series else old.names,
            by=how.keys or None,
            mask=None,
            missing=old.screen.learnt(),
            levels={old.frame.columns[j]: own for j, own in old.levels.items()} or None,
        )
        new = form_of(data, hints)
        order = [0] if self.series else list(map(new.table.names.index, old.names))
        measured, values = [new.table.measured[k] for k in order], new.table.values[:, order]
        new = FrameForm(
            dataclasses.replace(new.table, measured=measured, values=values), new.series
        )
        if how.side_by_side:
            return as_matrix(dataclasses.replace(new, table=_beside(new.table, how)))
        if new.table.arrangement.width > 1 or new.table.arrangement.is_plain != how.is_plain:
            own = new.table.arrangement
            if not (how.is_plain and own.names is not None and own.times is not None):
                raise InputError("The new rows must be laid out as those of the fit were.")
            own = series.end_to_end(own.times[own.records], own.series, own.names)
            new = dataclasses.replace(new, table=dataclasses.replace(new.table, arrangement=own))
        return as_matrix(new)

    def with_columns(self, block: Floats, places: Ints) -> pd.DataFrame:
        """The frame with these columns replaced, each in the float type nearest to its own."""
        alike, kinds = defaultdict(list), list(self.frame.dtypes)
        for k, j in enumerate(places):
            alike[kinds[j]].append(k)
        parts = [
            pd.DataFrame(block[:, which], columns=places[which], copy=False).astype(_float(dtype))
            for dtype, which in alike.items()
        ]
        if len(others := np.setdiff1d(np.arange(len(kinds)), places)):
            parts.append(self.frame.iloc[:, others].set_axis(others, axis=1).reset_index(drop=True))
        return pd.concat(parts, axis=1).sort_index(axis=1)

    def _like_input(self, out: pd.DataFrame) -> Any:
        out.index, out.columns, out.attrs = self.frame.index, self.frame.columns, self.frame.attrs
        return out.iloc[:, 0].rename(self.series[0]) if self.series else out


def _same_series(new: FrameForm, fitted: series.Arrangement) -> FrameForm:
    """Other times of a wide panel."""
    how = new.table.arrangement
    if not (how.is_wide_panel and how.names is not None and how.names.equals(fitted.names)):
        raise InputError(
            "The model took each row for a series, so it fills the same rows at other times. "
            "For a model that fills new rows, fit it with time=False."
        )
    return new


def _beside(table: Meaning, fitted: series.Arrangement) -> Meaning:
    """New rows of known series, in the columns that those had in the fit."""
    assert fitted.names is not None
    keys = [series.key(table.columns.named(key), table.rows) for key in fitted.keys]
    numbers = fitted.names.get_indexer(pd.MultiIndex.from_arrays(keys))
    own = table.time and series.distinct(table.time.values[table.rows], numbers)
    if own is None or (numbers < 0).any():
        raise InputError(
            f"The model fills a row for each time and each {listed(fitted.keys)} "
            "that it was fitted to, and no others."
        )
    return dataclasses.replace(table, arrangement=series.side_by_side(own, numbers, fitted.names))


def _float(dtype: Any) -> Any:
    if dtype.kind == "f":
        return dtype
    if isinstance(dtype, np.dtype | pd.StringDtype | pd.CategoricalDtype | pd.BooleanDtype):
        return np.float64
    return "double[pyarrow]" if isinstance(dtype, pd.ArrowDtype) else "Float64"


def as_frame(data: Any) -> pd.DataFrame:
    return data if data.ndim == 2 else data.to_frame("series" if data.name is None else data.name)


def form_of(data: Any, hints: Hints, others: Any = ()) -> FrameForm:
    """`others` are columns that are not measured, beside those that the hints name."""
    if hints.dim is not None:
        raise InputError("dim names a dimension of xarray data. Here the records are the rows.")
    frame = as_frame(data).copy()
    if data.ndim == 1:
        hints = hints._replace(variables=list(frame.columns))
    return FrameForm(meaning.read(frame, hints, others), (data.name,) if data.ndim == 1 else None)


def read(data: Any, hints: Hints) -> Matrix:
    form = form_of(data, hints)
    table = form.table
    if table.time and table.arrangement.times is None and (hints.time is not None or hints.by):
        times = table.time.values[table.rows]
        raise InputError(
            f"The time {meaning.shown(times[times.duplicated()][0])} is repeated, and no column "
            "tells those rows apart. Name those that do with --by, or in Python by=."
        )
    lonlat, layers = _places(table)
    found = as_matrix(form)
    return dataclasses.replace(
        found, lonlat=lonlat, layers=layers, skipped=table.absent, notes=meaning.notes(table)
    )


def as_matrix(form: FrameForm) -> Matrix:
    table, how, mask = form.table, form.table.arrangement, _mask(form)
    has_entries = any(cells.any() for cells in table.columns.as_typed.values())
    labels = [_label(table, j) for j in table.measured]
    limits = table.censoring
    return Matrix(
        np.ascontiguousarray(form.wide(table.values, np.nan)),
        form,
        [
            Quantity(name, "", slice(k * how.width, (k + 1) * how.width), (how.width,), None, label)
            for k, (name, label) in enumerate(zip(form.names, labels, strict=False))
        ],
        _time(table),
        series=how.series if how.is_plain and how.names is not None else None,
        mask=None if mask is None else form.wide(mask, True),
        absent=form.wide(np.zeros(table.values.shape, bool), True) if how.side_by_side else None,
        withheld=form.wide(table.as_typed, False) if has_entries else None,
        censoring=limits and (form.wide(limits[0], -np.inf), form.wide(limits[1], np.inf)),
        is_trusted=table.hints.trust_values,
        passed_through=list(table.frame.columns.delete(table.measured)),
    )


def _label(table: Meaning, j: int) -> str | None:
    """The kind that a column's type tells."""
    if j not in table.levels:
        return None
    return "ordinal" if categories.are_ordered(table.levels[j]) else "category"


def _time(table: Meaning) -> Any:
    """One column alone is a series: along its index, if that holds numbers, or else its rows."""
    index, times = table.frame.index[table.rows], table.arrangement.times
    if times is not None or len(table.measured) > 1 or table.hints.time is False:
        return times
    usable = index.dtype.kind in "iuf" and index.is_unique and not index.hasnans
    return index if usable else np.arange(len(index))


def _mask(form: FrameForm) -> Bools | None:
    frame, mask, measured = form.frame, form.table.hints.mask, form.table.measured
    if mask is None or mask is False:
        return None
    if isinstance(mask, str):
        mask = frame.iloc[:, columns.position(frame, mask)]
    if isinstance(mask, pd.Series | pd.DataFrame):
        if (
            mask.ndim == 1
            and mask.index.isin(frame.columns).all()
            and not mask.index.equals(frame.index)
        ):
            mask = mask.reindex(frame.columns, fill_value=False).to_numpy()
        elif not mask.index.equals(frame.index):
            raise InputError("mask must have the same index as the data.")
        elif mask.ndim == 2 and not mask.columns.equals(frame.columns):
            mask = mask.reindex(columns=frame.columns, fill_value=False).to_numpy()
        else:
            mask = mask.to_numpy().reshape(len(frame), -1)
    elif form.series:
        mask = matrix.boolean_mask(mask, (len(frame),))[:, None]
    if np.shape(mask)[-1:] == frame.shape[1:]:
        mask = np.asarray(mask)[..., measured]
    return matrix.boolean_mask(mask, (len(frame), len(measured)))


def _places(table: Meaning) -> tuple[Floats | None, Ints | None]:
    """Each column's place and layer."""
    how, lonlat = table.arrangement, table.hints.lonlat
    by_name = isinstance(lonlat, pd.DataFrame | Mapping)
    if how.names is None:
        if by_name:
            return stations.looked_up(lonlat, [table.names]), None
        return None if lonlat is None else matrix.places(lonlat, (len(table.measured),)), None
    if lonlat is not None and not by_name:
        raise InputError("For a long table, lonlat must be a DataFrame or a dict, by station.")
    keys = [list(how.names.get_level_values(k)) for k in range(how.names.nlevels)]
    places = stations.looked_up(lonlat, keys) if by_name else table.places()
    if places is None or not how.side_by_side:
        return None, None
    layers = stations.layers(places, keys)
    quantities = np.arange(len(table.measured))[:, None]
    return np.tile(places, (len(quantities), 1)), (quantities * (layers.max() + 1) + layers).ravel()
