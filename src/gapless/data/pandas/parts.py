"""The parts into which a table may split a time: a month after a year, an hour after a day, …"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapless.data.pandas.dates import Speller, composed, duration
from gapless.numerics.arrays import Floats

Adder = Callable[[pd.Index, Floats], Any]


class Part(NamedTuple):
    """What a column of numbers may add to a time that is known down to some unit."""

    kind: str  # what its name would mean
    unit: str  # down to which the time is known with it; "" if nothing can follow
    limits: tuple[float, float]
    add: Adder
    spell: Speller
    spell_fraction: Speller | None = None  # where it may have one, as 13.5 for half past one


def _plus(seconds: float, first: float = 0) -> Adder:
    return lambda times, values: times + duration((values - first) * seconds)


def _in_year(times: pd.Index, months: Floats) -> Any:
    return composed(times.year.to_numpy(float), months)


def _in_month(times: pd.Index, days: Floats) -> Any:
    return composed(times.year.to_numpy(float), times.month.to_numpy(float), days)


def _plus_digits(pairs: int) -> Adder:
    """For a clock such as 930 or 93000. One that never passes its first hour is no such clock."""

    def add(times: pd.Index, digits: Floats) -> Any:
        rest, second = np.divmod(digits * 100 ** (3 - pairs), 100)
        hour, minute = np.divmod(rest, 100)
        valid = (minute < 60) & (second < 60) & (digits % 1 == 0) & (hour > 0).any()
        return times + duration(np.where(valid, 3600 * hour + 60 * minute + second, np.nan))

    return add


def _hours(times: pd.Index) -> Any:
    return (times - times.normalize()) / pd.Timedelta(hours=1)


def _days(times: pd.Index) -> Any:
    return times.day_of_year + _hours(times) / 24


# By the unit down to which a time is known, the parts that may follow.
NEXT = {
    "year": [
        Part("month", "month", (1, 12), _in_year, lambda t: t.month),
        Part("day of year", "day", (1, 367), _plus(86400, 1), lambda t: t.day_of_year, _days),
    ],
    "month": [Part("day", "day", (1, 31), _in_month, lambda t: t.day)],
    "day": [
        Part("hour", "hour", (0, 24), _plus(3600), lambda t: t.hour, _hours),
        Part("hour", "minute", (0, 2400), _plus_digits(2), lambda t: 100 * t.hour + t.minute),
        Part("hour", "", (0, 240000), _plus_digits(3), lambda t: t.strftime("%H%M%S").astype(int)),
        Part("second", "", (0, 86400), _plus(1), lambda t: 3600 * _hours(t)),
    ],
    "hour": [Part("minute", "minute", (0, 60), _plus(60), lambda t: t.minute)],
    "minute": [Part("second", "", (0, 60), _plus(1), lambda t: t.second + t.microsecond / 1e6)],
    "": [],
}
KINDS = {"year", *(part.kind for parts in NEXT.values() for part in parts)}
