"""A Series or a DataFrame, wide or long, as a matrix."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gapless.data import matrix, names
from gapless.data.matrix import Hints, Matrix, Quantity
from gapless.data.pandas import columns, stations
from gapless.data.pandas import series as long
from gapless.data.pandas.series import Pivot
from gapless.errors import InputError
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.wording import counted, listed

# A long table of several quantities without places is pivoted if it has this many times, or one
# for every two columns. Else its rows tell more as the records of a table.
_ENOUGH_TIMES = 100


@dataclass(frozen=True, eq=False)
class FrameForm:
    frame: pd.DataFrame
    measured: list[int]
    series: tuple[Any] | None  # its name, if the data are a Series
    pivot: Pivot | None = None
    hints: Hints = Hints()  # noqa: RUF009

    @property
    def names(self) -> list[Any]:
        return list(self.frame.columns[self.measured])

    def values(self, X: Floats) -> Any:
        """A column without gaps keeps its type, and with it any integer that floats would round."""
        block, given = self._rows(X), self.frame.iloc[:, self.measured]
        whole = np.array([dtype.kind != "f" for dtype in given.dtypes])
        if whole.any():
            whole[whole] = (columns.floats(given.iloc[:, whole]) == block[:, whole]).all(axis=0)
        return self.with_columns(block[:, ~whole], np.array(self.measured)[~whole])

    def errors(self, X: Floats) -> Any:
        return self.with_columns(self._rows(X), np.array(self.measured))

    def flags(self, X: NDArray[Any]) -> Any:
        block = np.zeros(self.frame.shape, X.dtype)
        block[:, self.measured] = self._rows(X)
        return self._like_input(pd.DataFrame(block, copy=False))

    def stacked(self, copies: list[Any]) -> list[Any]:
        return copies

    def record(self, row: Floats) -> Any:
        if self.pivot is None:
            return row[0] if self.series else pd.Series(row, self.frame.columns[self.measured])
        by_station = row.reshape(len(self.measured), -1).T
        return pd.DataFrame(by_station, self.pivot.names, self.frame.columns[self.measured])

    def column_name(self, j: int) -> str:
        if self.pivot is None:
            return str(self.frame.columns[self.measured[j]])
        quantity, station = divmod(j, len(self.pivot.names))
        return f"{self.names[quantity]} at {', '.join(map(str, self.pivot.names[station]))}"

    def for_each_column(self, given: Any, default: float) -> Floats:
        if isinstance(given, Mapping | pd.Series):
            for name in dict(given):
                columns.position(self.frame, name)
            given = [given.get(name, default) for name in self.names]
        each = np.broadcast_to(np.asarray(given, float), len(self.measured))
        return each.repeat(len(self.pivot.names) if self.pivot else 1)

    def read(self, data: Any, time: Any) -> Matrix:
        if not isinstance(data, pd.Series if self.series else pd.DataFrame):
            kind = "Series" if self.series else "DataFrame"
            raise InputError(f"The model was fitted to a {kind}, so it fills a {kind}.")
        frame = _as_frame(data)
        measured = [0] if self.series else [columns.position(frame, name) for name in self.names]
        named = self.hints.time if np.ndim(self.hints.time) == 0 else None
        hints = Hints(time=named if time is None else time, reject=self.hints.reject)
        form = _form(data, frame, measured, hints)
        labels = columns.labels(frame, measured)
        found = columns.find_time(labels, hints.time)
        if self.pivot is None:
            return _matrix(form, _series_time(form, found and long.distinct(found[1])), [])
        keys = [label for key in self.pivot.keys for label in labels if label.name == key]
        fits = found and len(keys) == len(self.pivot.keys)
        if not (found and fits and (pivot := long.by_keys(found[1], keys, self.pivot.names))):
            raise InputError(
                f"The model fills a row for each time and each {listed(self.pivot.keys)} "
                "that it was fitted to, and no others."
            )
        return _matrix(dataclasses.replace(form, pivot=pivot), pivot.times, [])

    def _rows(self, X: NDArray[Any]) -> NDArray[Any]:
        return self.pivot.lengthen(X) if self.pivot else X

    def wide(self, block: NDArray[Any], empty: Any) -> NDArray[Any]:
        return self.pivot.widen(block, empty) if self.pivot else block

    def with_columns(self, block: Floats, places: Ints) -> Any:
        """The data with these columns replaced, each in the float type nearest to its own."""
        alike, kinds = defaultdict(list), list(self.frame.dtypes)
        for k, j in enumerate(places):
            alike[kinds[j]].append(k)
        parts = [
            pd.DataFrame(block[:, which], columns=places[which], copy=False).astype(_float(dtype))
            for dtype, which in alike.items()
        ]
        if len(others := np.setdiff1d(np.arange(len(kinds)), places)):
            parts.append(self.frame.iloc[:, others].set_axis(others, axis=1).reset_index(drop=True))
        return self._like_input(pd.concat(parts, axis=1).sort_index(axis=1))

    def _like_input(self, out: pd.DataFrame) -> Any:
        out.index, out.columns, out.attrs = self.frame.index, self.frame.columns, self.frame.attrs
        return out.iloc[:, 0].rename(self.series[0]) if self.series else out


def _float(dtype: Any) -> Any:
    if dtype.kind == "f":
        return dtype
    if isinstance(dtype, np.dtype):
        return np.float64
    return "double[pyarrow]" if isinstance(dtype, pd.ArrowDtype) else "Float64"


def form_of(data: Any, hints: Hints, coordinates: list[Any]) -> FrameForm:
    """`coordinates` are columns that are not measured, beside those that the hints name."""
    frame = _as_frame(data)
    named = [hint for hint in (hints.time, hints.mask) if isinstance(hint, str)]
    others = [*named, *coordinates, *(hints.reject or ())]
    measured = [0] if data.ndim == 1 else columns.measured(frame, hints.variables, others)
    return _form(data, frame, measured, hints)


def _as_frame(data: Any) -> pd.DataFrame:
    if data.size == 0:
        raise InputError(f"There is no data: its shape is {data.shape}.")
    if data.ndim == 1:
        data = data.to_frame("series" if data.name is None else data.name)
        columns.measured(data, data.columns, [])
    return data.copy()


def _form(data: Any, frame: pd.DataFrame, measured: list[int], hints: Hints) -> FrameForm:
    return FrameForm(frame, measured, (data.name,) if data.ndim == 1 else None, None, hints)


def read(data: Any, hints: Hints) -> Matrix:
    if hints.dim is not None:
        raise InputError("dim names a dimension of xarray data. Here the records are the rows.")
    form, time = form_of(data, hints, []), None
    if found := columns.find_time(columns.labels(form.frame, form.measured), hints.time):
        if (time := long.distinct(found[1])) is None and (form := pivoted(form, *found)).pivot:
            time = form.pivot.times
        if time is None and hints.time is not None:
            raise InputError(
                f"The time {found[1][found[1].duplicated()][0]} is repeated, and no column of "
                "stations tells those rows apart."
            )
    notes = _notes(form, found[0] if found and time is not None else None)
    wide = _matrix(form, _series_time(form, time), notes)
    lonlat, layers = _places(form, hints.lonlat)
    return dataclasses.replace(wide, lonlat=lonlat, layers=layers)


def _notes(form: FrameForm, time_names: list[Any] | None) -> list[str]:
    notes = []
    if time_names:
        named = [name for name in time_names if name is not None]
        notes.append(f"Time: {'column ' + listed(named) if named else 'the index'}.")
    elif time_names is None and form.frame.shape[1] > 1:
        notes.append("No label gives each row its own time, so their order is unused.")
    if pivot := form.pivot:
        size = f"{counted(len(pivot.times), 'time')} of {len(pivot.names):,} series"
        notes.append(f"A long table: {size}, named by {listed(pivot.keys)}.")
        if lacking := len(pivot.times) * len(pivot.names) - len(form.frame):
            notes.append(f"It has no row for {lacking:,} of their combinations.")
    return notes


def _series_time(form: FrameForm, time: Any) -> Any:
    """One column alone is a series: along its index, if that holds numbers, or else its rows."""
    index = form.frame.index
    if time is not None or form.frame.shape[1] > 1 or form.hints.time is False:
        return time
    usable = index.dtype.kind in "iuf" and index.is_unique and not index.hasnans
    return index if usable else np.arange(len(index))


def _matrix(form: FrameForm, time: Any, notes: list[str]) -> Matrix:
    frame, pivot = form.frame, form.pivot
    block = columns.floats(frame.iloc[:, form.measured])
    if np.isinf(block).any():
        i, j = np.argwhere(np.isinf(block))[0]
        raise InputError(
            f"Column {form.names[j]!r} is infinite at {frame.index[i]}. Mark a gap with NaN."
        )
    for flag, values in (form.hints.reject or {}).items():
        _reject(block, form, flag, values)
    width, mask = len(pivot.names) if pivot else 1, _mask(form)
    return Matrix(
        form.wide(block, np.nan),
        form,
        [
            Quantity(name, "", slice(k * width, (k + 1) * width), (width,))
            for k, name in enumerate(form.names)
        ],
        time,
        mask=None if mask is None else form.wide(mask, True),
        absent=pivot.widen(np.zeros(block.shape, bool), True) if pivot else None,
        passed_through=list(frame.columns.delete(form.measured)),
        notes=notes,
    )


def _reject(block: Floats, form: FrameForm, flag: Any, values: Any) -> None:
    """A flag such as temp_qc is about the column whose name it extends, and any other about all."""
    marks = form.frame.iloc[:, columns.position(form.frame, flag)]
    given = np.atleast_1d(np.asarray(values, object))
    numbers = pd.to_numeric(given, errors="coerce").astype(float)
    rows = marks.isin(given) | pd.to_numeric(marks, errors="coerce").isin(
        numbers[numbers == numbers]
    )
    lengths = np.array([len(str(name)) * str(flag).startswith(str(name)) for name in form.names])
    block[np.ix_(rows.to_numpy(bool), lengths == lengths.max())] = np.nan


def _mask(form: FrameForm) -> Bools | None:
    frame, mask = form.frame, form.hints.mask
    if mask is None:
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
        mask = np.asarray(mask)[..., form.measured]
    return matrix.boolean_mask(mask, (len(frame), len(form.measured)))


def pivoted(form: FrameForm, time_names: list[Any], times: pd.Index) -> FrameForm:
    """The form of a long table, if it is one. What is fixed at a station is then no measurement."""
    frame = form.frame
    where = [
        j
        for j in form.measured
        if any(names.means(kind, frame.columns[j]) for kind in ("longitude", "latitude", "level"))
    ]
    labels = columns.labels(frame, [j for j in form.measured if j not in where])
    flags = [*time_names, *(form.hints.reject or ())]
    if not (pivot := long.find(times, [label for label in labels if label.name not in flags])):
        return form
    fixed = [
        j for j in where if pivot.for_each_station(columns.floats(frame.iloc[:, j])) is not None
    ]
    measured = [j for j in form.measured if j not in fixed]
    wide = dataclasses.replace(form, measured=measured, pivot=pivot)
    enough = len(pivot.times) >= min(_ENOUGH_TIMES, len(pivot.names) * len(measured) / 2)
    placed = form.hints.lonlat is not None or _own_places(wide) is not None
    return wide if measured and (enough or placed or len(measured) == 1) else form


def _own_places(form: FrameForm) -> Floats | None:
    assert form.pivot is not None
    found = stations.lonlat_among(columns.labels(form.frame, form.measured))
    each = [part for part in map(form.pivot.for_each_station, found) if part is not None]
    return np.column_stack(each) if len(each) == 2 else None


def _places(form: FrameForm, lonlat: Any) -> tuple[Floats | None, Ints | None]:
    """Each column's place and layer."""
    pivot = form.pivot
    by_name = isinstance(lonlat, pd.DataFrame | Mapping)
    if pivot is None:
        if by_name:
            return stations.looked_up(lonlat, [form.names]), None
        return None if lonlat is None else matrix.places(lonlat, (len(form.measured),)), None
    if lonlat is not None and not by_name:
        raise InputError("For a long table, lonlat must be a DataFrame or a dict, by station.")
    keys = [list(pivot.names.get_level_values(k)) for k in range(pivot.names.nlevels)]
    places = stations.looked_up(lonlat, keys) if by_name else _own_places(form)
    if places is None:
        return None, None
    layers = stations.layers(places, keys)
    quantities = np.arange(len(form.measured))[:, None]
    return np.tile(places, (len(quantities), 1)), (quantities * (layers.max() + 1) + layers).ravel()
