"""Which columns of a DataFrame are measurements, and which of the others gives the time."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapless.data import names
from gapless.errors import InputError
from gapless.numerics.arrays import Floats
from gapless.wording import listed

_NUMBERS = "floating", "integer", "mixed-integer-float", "decimal", "empty"
_CALENDAR = "year", "month", "day", "hour", "minute"


class Label(NamedTuple):
    """A level of the index, or a column that is not measured."""

    name: Any
    values: pd.Index


def position(frame: pd.DataFrame, name: Any) -> int:
    found = [j for j, column in enumerate(frame.columns) if column == name]
    if len(found) != 1:
        how = "more than one" if found else "no"
        raise InputError(
            f"There is {how} column {name!r}. The columns are {listed(list(frame.columns), 20)}."
        )
    return found[0]


def measured(frame: pd.DataFrame, chosen: Sequence[Any] | None, others: Sequence[Any]) -> list[int]:
    """The places of the `chosen` columns, or else of all measurements but the `others`."""
    kinds = list(frame.dtypes)

    def numeric(j: int) -> bool:
        if kinds[j] == np.dtype(object):
            return pd.api.types.infer_dtype(frame.iloc[:, j].dropna()) in _NUMBERS
        return kinds[j].kind in "iuf" or str(kinds[j]).startswith("decimal")

    def label(j: int, name: Any) -> bool:
        counts = j == 0 and kinds[j].kind in "iu"
        return (counts or names.means("label", name)) and names.is_label(
            name, floats(frame.iloc[:, j]), counts
        )

    if chosen is not None:
        places = (
            {name: j for j, name in enumerate(frame.columns)} if frame.columns.is_unique else {}
        )
        found = sorted({places[n] if n in places else position(frame, n) for n in chosen})
        if text := [frame.columns[j] for j in found if not numeric(j)]:
            raise InputError(f"Column {text[0]!r} holds text, not numbers.")
    else:
        found = [
            j
            for j, name in enumerate(frame.columns)
            if numeric(j) and name not in others and not label(j, name)
        ]
    if not found:
        raise InputError(
            "There is no column of measurements, only text and labels. "
            "To take a label for a measurement, name it in variables."
        )
    return found


def floats(data: pd.DataFrame | pd.Series) -> Floats:
    """In a new array."""
    if np.dtype(object) in (list(data.dtypes) if data.ndim == 2 else [data.dtype]):
        data = data.astype("Float64")
    return np.array(data.to_numpy(np.float64, na_value=np.nan), order="C")


def labels(frame: pd.DataFrame, measured: Sequence[int]) -> list[Label]:
    index = frame.index
    levels = [Label(name, index.get_level_values(k)) for k, name in enumerate(index.names)]
    others = np.setdiff1d(np.arange(frame.shape[1]), measured)
    return levels + [Label(frame.columns[j], pd.Index(frame.iloc[:, j])) for j in others]


def find_time(labels: list[Label], time: Any) -> tuple[list[Any], pd.Index] | None:
    """The names of the labels that give each row's time, and those times."""
    if time is False:
        return None
    if np.ndim(time) > 0:
        if np.shape(time) != (rows := len(labels[0].values),):
            raise InputError(f"time must have shape ({rows},), not {np.shape(time)}.")
        return [], pd.Index(time)
    if time is not None:
        return [time], _named_time(labels, time)
    for name, values in labels:
        if (dates := as_dates(values)) is not None and not dates.hasnans:
            return _with_clock(name, dates, labels)
    numbers = {
        str(name).lower(): Label(name, values)
        for name, values in labels
        if values.dtype.kind in "iuf" and not values.hasnans
    }
    if "year" in numbers and "month" in numbers:
        parts = {part: numbers[part] for part in _CALENDAR if part in numbers}
        table = pd.DataFrame({"day": 1} | {part: label.values for part, label in parts.items()})
        if not (dates := pd.Index(pd.to_datetime(table, errors="coerce"))).hasnans:
            return [label.name for label in parts.values()], dates
    found = [label for label in numbers.values() if names.is_clock(*label)]
    best = max(found, key=lambda label: label.values.nunique(), default=None)
    return best and ([best.name], best.values)


def _named_time(labels: list[Label], name: Any) -> pd.Index:
    if (values := next((label.values for label in labels if label.name == name), None)) is None:
        named = [label.name for label in labels if label.name is not None]
        raise InputError(f"There is no column {name!r} of times. The labels are {listed(named)}.")
    if (dates := as_dates(values)) is None and values.dtype.kind not in "iuf":
        raise InputError(f"Column {name!r} must hold dates or numbers to serve as the time.")
    return values if dates is None else dates


def _with_clock(name: Any, dates: pd.Index, labels: list[Label]) -> tuple[list[Any], pd.Index]:
    """The time of day may stand in a column of its own, as text or as the hour."""
    if dates.dtype.kind == "M" and not dates.is_unique and (dates == dates.normalize()).all():
        for other, values in labels:
            if str(other).lower() == "hour" and values.dtype.kind in "iuf" and not values.hasnans:
                return [name, other], dates + pd.to_timedelta(values, "h")
            if re.fullmatch(r"\d\d?:\d\d(:\d\d(\.\d+)?)?", str(values[0])):
                text = values.astype(str).str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
                if not (clock := pd.to_timedelta(text, errors="coerce")).hasnans:
                    return [name, other], dates + clock
    return [name], dates


def as_dates(values: pd.Index) -> pd.Index | None:
    """Dates or durations, if that is what they are. Of text, only ISO dates are beyond doubt."""
    if isinstance(values, pd.PeriodIndex):
        return values.to_timestamp()
    if isinstance(values, pd.DatetimeIndex | pd.TimedeltaIndex):
        return values
    if values.dtype.kind in "iufb" or not re.match(r"\d{4}-\d\d-\d\d", str(values[0])):
        return None
    dates = pd.to_datetime(values.astype(object), errors="coerce", format="ISO8601", utc=True)
    return dates.tz_localize(None)
