"""What a table means: its time, its series, its measurements and its gaps.

This is decided here alone, for a DataFrame and for a file, for `fill` and for `smooth`.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapless.data import names, numbers, steps
from gapless.data.codes import Screen
from gapless.data.matrix import Hints
from gapless.data.pandas import categories, measurements, panels, series, stations
from gapless.data.pandas import time as times
from gapless.data.pandas.columns import Columns, Label, as_text, position
from gapless.data.pandas.series import Arrangement
from gapless.data.pandas.time import Time
from gapless.errors import InputError
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.wording import counted, listed

# Series of several quantities without places lie side by side if they have this many times, or one
# for every two columns. Else too little is known of each column, and they lie end to end.
_ENOUGH_TIMES = 100


@dataclass(frozen=True, eq=False)
class Meaning:
    columns: Columns
    hints: Hints
    time: Time | None  # as found, even if rows repeat it and the arrangement has no times
    measured: list[int]
    rows: Ints  # those that are arranged. The others lack a time, or sum up the rest.
    arrangement: Arrangement
    screen: Screen
    values: Floats  # (all rows, measured), with NaN for every kind of gap
    # For each measured column that is a category, by its place: the labels that its values number.
    levels: dict[int, pd.Index] = dataclasses.field(default_factory=dict)

    @property
    def frame(self) -> pd.DataFrame:
        return self.columns.frame

    @property
    def names(self) -> list[Any]:
        return [self.columns.names[j] for j in self.measured]

    @property
    def as_typed(self) -> Bools:
        """Cells such as "<0.5", which are neither a number nor a gap."""
        found = np.zeros(self.values.shape, bool)
        for k, j in enumerate(self.measured):
            if j in self.columns.as_typed:
                found[:, k] = self.columns.as_typed[j]
        return found

    @functools.cached_property
    def censoring(self) -> tuple[Floats, Floats] | None:
        """The lower and upper limits that cells such as "<0.5" state. None if there are none."""
        limits = (
            np.broadcast_to([[[-np.inf]], [[np.inf]]], (2, *self.values.shape)).copy()
            if self.columns.as_typed
            else None
        )
        for k, j in enumerate(self.measured):
            if limits is not None and j in self.columns.as_typed and j not in self.levels:
                rows = np.flatnonzero(self.columns.as_typed[j] & np.isnan(self.values[:, k]))
                limits[:, rows, k] = numbers.limits(as_text(self.frame.iloc[rows, j]))
        return (limits[0], limits[1]) if limits is not None and np.isfinite(limits).any() else None

    @functools.cached_property
    def informing(self) -> list[int]:
        """The categories without a gap. They inform the fill, and pass through all results."""
        gaps = (np.isnan(self.values) & ~self.as_typed).any(axis=0) if self.levels else ()
        return [
            j for j, has in zip(self.measured, gaps, strict=False) if j in self.levels and not has
        ]

    @property
    def zeros(self) -> Floats:
        """The standard errors of the rows that are set aside: 0, or NaN for a gap."""
        return np.empty(0) if len(self.rows) == len(self.values) else 0 * self.values

    @property
    def labels(self) -> list[Label]:
        measured = set(self.measured)
        return [label for label in self.columns.labels if label.place not in measured]

    def place(self, row: int) -> str:
        """A row, for a message."""
        return self.hints.place(row) if self.hints.place else f"the row {self.frame.index[row]}"

    def places(self) -> Floats | None:
        """(series, 2), if the table has each series' longitude and latitude."""
        found = (column[self.rows] for column in stations.lonlat_among(self.labels))
        each = [part for part in map(self.arrangement.for_each_series, found) if part is not None]
        return np.column_stack(each) if len(each) == 2 else None

    @functools.cached_property
    def absent(self) -> int:
        """How many steps have no row, in all series together."""
        how = self.arrangement
        # A wavelength or a depth may well change its step.
        if (
            how.times is None
            or not self.time
            or not (self.time.is_sure or self.time.evenness > 0.9)
        ):
            return 0
        if not how.is_plain:
            skipped = int(steps.skipped(np.sort(times.as_numbers(how.times))).sum())
            return ((len(how.times) + skipped) * how.width - how.records.size) // how.records[
                0
            ].size
        own = self.time.numbers[self.rows]
        each = (steps.skipped(np.unique(own[rows])).sum() for rows in how.rows_of_each().values())
        # A row that has lost its time is not absent as well.
        return max(int(sum(each)) - int(np.isnan(self.time.numbers).sum()), 0)


def read(frame: pd.DataFrame, hints: Hints, others: Sequence[Any] = ()) -> Meaning:
    """`others` are columns that are not measured, beside those that the hints name."""
    if frame.size == 0:
        raise InputError(f"There is no data: its shape is {frame.shape}.")
    screen = Screen(hints.missing, hints.trust_values)
    screen.check_names(list(frame.columns))
    columns = Columns(frame, screen)
    keys = [columns.named(name) for name in hints.by or ()]
    marks = [*others, *(hints.reject or ()), *[hints.mask] * isinstance(hints.mask, str)]
    chosen = _chosen(columns, hints)
    taken = {*(chosen or ()), *(label.place for label in (*keys, *map(columns.named, marks)))}
    time = _time(columns, [label for label in columns.labels if label.place not in taken], hints)

    def arranged(time: Time | None) -> Meaning:
        measured = chosen or [j for j in measurements.find(columns, time) if j not in taken]
        used = {*taken, *(label.place for label in (time.parts if time else ()))}
        text = (j for j in np.flatnonzero(~columns.is_numeric).tolist() if j not in used)
        if not (
            measured := measured
            or [j for j in text if _levels(columns.at(j), hints, screen) is not None]
        ):
            raise InputError(
                "There is no column of measurements, only text and labels. To take a label for a "
                "measurement, name it with --var, or in Python among the variables."
            )
        aside = measurements.summary_rows(columns)
        rows = np.flatnonzero(~(aside | np.isnan(time.numbers) if time else aside))
        how = series.single(len(rows), None)
        draft = Meaning(columns, hints, time, measured, rows, how, screen, np.empty(0))
        return _with_series(draft, [series.key(label, rows) for label in keys], taken)

    found = arranged(time)
    if time and not time.is_sure and found.arrangement.times is None:
        found = arranged(None)
    if panel := _as_wide_panel(found):
        found = panel
    elif not found.time and hints.time is None and _is_in_order(found):
        counter = times.counter([label for label in found.labels if label.place not in taken])
        found = arranged(counter) if counter else found
    return _with_values(_with_categories(found, {*taken} - {*(chosen or ())}))


def _with_categories(draft: Meaning, taken: set[int | None]) -> Meaning:
    """Also measures the columns of labels that are variables."""
    hints, columns, how = draft.hints, draft.columns, draft.arrangement
    if hints.levels is None or how.records.ndim > 1:
        return draft
    levels = {position(draft.frame, name): own for name, own in hints.levels.items()}
    for j in () if levels else np.flatnonzero(~columns.is_numeric).tolist():
        label = columns.at(j)
        is_free = j not in taken and label.name not in how.keys
        is_free &= not draft.time or label not in draft.time.parts
        if is_free and (own := _levels(label, hints, draft.screen)) is not None:
            levels[j] = own
        elif j in draft.measured:
            raise InputError(
                f"Column {label.name!r} holds text, and neither numbers nor a few labels."
            )
    for j, own in list(levels.items()):
        codes, others = categories.coded(
            columns.at(j).values, own, draft.screen.words(columns.names[j])
        )
        # Among series that lie side by side, labels mostly describe a series or its source.
        is_measured = (
            np.isnan(codes).any()
            and how.side_by_side
            and how.for_each_series(codes[draft.rows]) is None
        )
        if is_measured or not how.side_by_side or j in draft.measured:
            columns.values[:, j], columns.as_typed[j] = codes, others
        else:
            del levels[j]
    return dataclasses.replace(draft, measured=sorted({*draft.measured, *levels}), levels=levels)


def _levels(label: Label, hints: Hints, screen: Screen) -> pd.Index | None:
    is_named = hints.variables is not None and label.name in hints.variables
    if hints.levels is None or not (is_named or hints.variables is None):
        return None
    kind = hints.kinds
    if isinstance(kind, Mapping):
        kind = {str(name): own for name, own in kind.items()}.get(str(label.name))
    return categories.levels_of(label, kind, is_named, screen.words(label.name))


def _as_wide_panel(draft: Meaning) -> Meaning | None:
    """Unless the rows have a time, or the user has said what they are."""
    hints, columns = draft.hints, draft.columns
    if draft.time or hints.time is not None or hints.by or hints.lonlat is not None:
        return None
    if (when := panels.times_of(draft.names, hints.date_format)) is None:
        return None
    measured = [draft.measured[k] for k in when.index]
    # Any other numbers describe the series, as an area does. If they have gaps, they are data too.
    if not all(columns.at(j).is_complete for j in set(draft.measured) - set(measured)):
        return None
    how = series.wide_panel(pd.Index(when), panels.key(draft.labels, draft.rows))
    return dataclasses.replace(draft, measured=measured, arrangement=how)


def _is_in_order(draft: Meaning) -> bool:
    """Whether each row is much more like the next than like one far away."""
    values = pd.DataFrame(draft.columns.values[:1000, draft.measured[:20]])
    near, far = (values.diff(lag).abs().median() for lag in (1, len(values) // 3))
    return len(values) >= 20 and (near < far / 3).mean() > 0.5


def _chosen(columns: Columns, hints: Hints) -> list[int] | None:
    frame = columns.frame
    if hints.variables is None:
        # A column alone is the data, and so are as many columns of numbers as there are places.
        is_placed = np.shape(hints.lonlat)[:1] == (columns.is_numeric.sum(),)
        is_placed = is_placed and isinstance(hints.lonlat, np.ndarray | list)
        is_alone = frame.shape[1] == 1 and columns.is_numeric.all()
        return np.flatnonzero(columns.is_numeric).tolist() if is_placed or is_alone else None
    places = {name: j for j, name in enumerate(frame.columns)} if frame.columns.is_unique else {}
    found = sorted({places[n] if n in places else position(frame, n) for n in hints.variables})
    if hints.levels is None and (
        text := [frame.columns[j] for j in found if not columns.is_numeric[j]]
    ):
        raise InputError(f"Column {text[0]!r} holds text, not numbers.")
    return found


def _time(columns: Columns, labels: list[Label], hints: Hints) -> Time | None:
    time = hints.time
    if time is None:
        return times.find(labels, hints.date_format)
    if time is False:
        return None
    known = [label.name for label in columns.labels]
    is_names = isinstance(time, list | tuple) and all(isinstance(name, str) for name in time)
    if np.ndim(time) == 0 or (is_names and (len(time) != len(columns.frame) or time[0] in known)):
        return times.given(
            list(map(columns.named, time if is_names else [time])), hints.date_format
        )
    if np.shape(time) != (rows := len(columns.frame),):
        raise InputError(f"time must have shape ({rows},), not {np.shape(time)}.")
    if (values := pd.Index(time)).dtype.kind in "iuf":
        return Time({}, values)
    return Time({}, times.given(Columns(pd.DataFrame({"time": values})).labels[1:], None).values)


def _with_series(draft: Meaning, keys: list[pd.Index], taken: set[int]) -> Meaning:
    time, rows, columns = draft.time, draft.rows, draft.columns
    if not time and not keys:
        return draft
    when = time.values[rows] if time else pd.Index(np.arange(len(rows)))
    parts = time.parts if time else {}
    # A measurement that the user has not chosen is no label for all that.
    numeric = measurements.find(columns, time) if draft.hints.variables else draft.measured
    labels = [
        series.key(label, rows)
        for label in draft.labels
        if label.name is not None and label not in parts and label.place not in taken
        if label.place not in numeric
        if not any(names.means(kind, label.name) for kind in ("flag", "time"))
    ]
    if keys:
        how = (
            series.by_keys(when, keys) if time else series.end_to_end(when, *series.numbered(keys))
        )
    elif (own := series.distinct(when)) is not None:
        if len(months := _months(draft)) == 12:
            how = series.years_by_months(time.values.to_numpy(float)[rows])  # type: ignore[union-attr]
            return dataclasses.replace(draft, measured=months, arrangement=how)
        values = columns.values[:, draft.measured[:20]][rows] if labels else np.empty(0)
        how = series.of_own_times(own, labels, values) or series.single(len(rows), own)
    else:
        free = [columns.at(j) for j in numeric if j not in taken]
        may_be_key = [label for label in free if label.is_whole or names.means("level", label.name)]
        others = [series.key(label, rows) for label in may_be_key[:50]] * (len(numeric) > 1)
        how = series.of_repeated_times(when, labels, others)
        if how is None and (own := series.in_turn(when)) is not None:
            how = series.single(len(rows), own)
    if how is None:
        return draft
    if how.names is None:
        return dataclasses.replace(draft, arrangement=how)
    # What is fixed within each series, such as its elevation, describes it.
    fixed = [
        j
        for j in draft.measured
        if j not in taken and columns.at(j).is_complete
        if columns.names[j] in how.keys or how.for_each_series(columns.values[rows, j]) is not None
    ]
    measured = [j for j in draft.measured if j not in fixed] or draft.measured
    found = dataclasses.replace(draft, measured=measured, arrangement=how)
    is_long_enough = how.length >= min(_ENOUGH_TIMES, how.width * len(measured) / 2)
    is_placed = draft.hints.lonlat is not None or found.places() is not None
    if how.side_by_side and not (is_long_enough or is_placed or len(measured) == 1):
        how = series.end_to_end(how.times[how.records], how.series, how.names)  # type: ignore[index]
    return dataclasses.replace(found, arrangement=how)


def _months(draft: Meaning) -> list[int]:
    """The columns from January to December, if each row is a year."""
    assert draft.time is not None
    years = draft.time.values
    if years.dtype.kind != "f" or not (years.min() > 999 and years.max() < 2400):
        return []
    found = [
        (j, names.month_number(name)) for j, name in zip(draft.measured, draft.names, strict=True)
    ]
    months = [j for j, month in found if month]
    is_whole = (draft.time.known % 1 == 0).all() and years[draft.rows].is_unique
    return months if is_whole and [m for _, m in found if m] == list(range(1, 13)) else []


def _with_values(draft: Meaning) -> Meaning:
    columns, screen = draft.columns, draft.screen
    values = columns.values[:, draft.measured]
    for flag, bad in (draft.hints.reject or {}).items():
        _reject(values, draft, flag, bad)
    each = zip(draft.measured, draft.names, values.T, strict=True)
    views = [(name, view) for j, name, view in each if j not in draft.levels]
    for (_, view), cleared in zip(views, screen.cleared(views), strict=True):
        if cleared is not view:
            view[:] = cleared
    if (infinite := np.isinf(values)).any():
        i, k = np.argwhere(infinite)[0]
        raise InputError(
            f"At {draft.place(i)}, column {draft.names[k]!r} is infinite. "
            "If that marks a gap, say so with --missing inf, or in Python with missing=np.inf."
        )
    return dataclasses.replace(draft, values=values)


def _reject(values: Floats, draft: Meaning, flag: Any, bad: Any) -> None:
    """A flag such as temp_qc or Q_temp is about the column it names, and any other about all."""
    marks, given = draft.columns.named(flag).values, np.atleast_1d(np.asarray(bad, object))
    numbers = pd.to_numeric(given, errors="coerce").astype(float)
    rows = marks.isin(given) | pd.to_numeric(marks, errors="coerce").isin(
        numbers[numbers == numbers]
    )
    lengths = np.array(
        [
            len(name) * (str(flag).startswith(name) or str(flag).endswith(f"_{name}"))
            for name in map(str, draft.names)
        ]
    )
    values[np.ix_(rows, lengths == lengths.max())] = np.nan


def notes(table: Meaning, about_time: bool = True) -> list[str]:
    """All that was decided, in words."""
    how, lines = table.arrangement, _time_notes(table) if about_time else []
    if how.is_wide_panel:
        span = f"{table.names[0]} to {table.names[-1]}"
        lines.append(f"Time: the columns, from {span}. Each row is a series.")
    elif how.records.ndim > 1:
        lines.append("Years by months: they are taken as one monthly series.")
    elif how.side_by_side:
        size = f"{counted(how.length, 'time')} of {how.width:,} series"
        lines.append(f"A long table: {size}, named by {listed(how.keys)}.")
    elif how.names is not None:
        lines.append(
            f"{len(how.names):,} series, each on its own times, named by {listed(how.keys)}."
        )
    if absent := table.absent:
        lines.append(f"It has no row for {counted(absent, 'time step')}.")
    if len(aside := np.setdiff1d(np.arange(len(table.frame)), table.rows, True)):
        lines.append(
            f"Set aside, without a time or as a summary: {counted(len(aside), 'row')}, "
            f"the first at {table.place(aside[0])}."
        )
    as_typed = (
        table.as_typed & np.isnan(table.values) if table.columns.as_typed else np.zeros(1, bool)
    )
    if table.hints.levels is not None and table.censoring is not None:
        as_typed &= ~np.isfinite(table.censoring).any(axis=0)
    if as_typed.any():
        i, k = np.argwhere(as_typed)[0]
        example = str(table.frame.iloc[i, table.measured[k]])[:30]
        count = counted(int(as_typed.sum()), "cell")
        lines.append(f"Kept as typed and left out of the fit: {count}, such as {example!r}.")
    return lines + table.screen.report()


def _time_notes(table: Meaning) -> list[str]:
    time, hints = table.time, table.hints
    if time and table.arrangement.times is not None:
        named = [name for name in time.names if name is not None]
        span = f", from {shown(time.values.min())} to {shown(time.values.max())}"
        where = "column " + listed(named) if named else "the index"
        lines = [f"Time: {where}{span}."] * bool(time.parts)
        if table.arrangement.names is None and (repeats := len(time.known) - time.count):
            lines.append(f"Taken in their order: {counted(repeats, 'row')} with a repeated time.")
        return lines
    if (
        hints.time is False
        or hints.by
        or table.frame.shape[1] == 1
        or table.arrangement.is_wide_panel
    ):
        return []
    effect = "are taken as even steps" if len(table.measured) == 1 else "have no order"
    if time:
        return [
            f"NO TIME IS USED, so the rows {effect}: {listed(time.names)} repeats, and no column "
            "tells those rows apart. Name the series with --by, or further parts with --time."
        ]
    guess = times.likeliest(table.columns.labels)
    which = f"If {guess.name!r} is the time, name it" if guess else "If there is one, name it"
    return [f"NO TIME WAS FOUND, so the rows {effect}. {which} with --time, or in Python time=."]


def shown(time: Any) -> str:
    return str(time).removesuffix(" 00:00:00") if not isinstance(time, float) else f"{time:.15g}"
