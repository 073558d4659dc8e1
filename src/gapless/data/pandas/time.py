"""Which columns give a row its time: those that together make a rising or falling, even sequence.

Every reading of every likely column is a candidate, and so is each way to continue it with further
columns: a year with a month or a day of the year, a day with an hour, and so on. A name suggests a
part, but the values decide, so that files without a header work too.
"""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gapless.data import names, steps
from gapless.data.pandas import dates
from gapless.data.pandas.columns import Label
from gapless.data.pandas.dates import Speller, composed, duration
from gapless.data.pandas.parts import KINDS, NEXT, Part
from gapless.errors import InputError
from gapless.numerics.arrays import Floats
from gapless.wording import listed

# A column that its name does not give away is looked at only among the first so many.
_LEADING = 12
# Shares of the rows or steps: those that must have a time, and, where no name vouches for it,
# those that must be in order and of the usual length.
_LEAST_KNOWN, _LEAST_ORDER, _LEAST_EVENNESS = 0.5, 0.8, 0.5
_NEARLY_ALL = 0.98
# Only these can be years where no name says so.
_YEARS = 1600, 2200
_SECOND = np.timedelta64(1, "s")


@dataclass(frozen=True, eq=False)
class Time:
    parts: dict[Label, Speller]  # each column, and what it would hold at other times
    values: pd.Index  # dates, durations or numbers; missing where a row has no time
    is_sure: bool = True  # or else the column is a measurement, unless it serves as the axis
    is_usual: bool = True

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled model leaves out the spellers. Only a file that gains rows needs them."""
        return Time, (dict.fromkeys(self.parts), self.values, self.is_sure, self.is_usual)

    @property
    def names(self) -> list[Any]:
        return [label.name for label in self.parts]

    @functools.cached_property
    def numbers(self) -> Floats:
        return as_numbers(self.values)

    @functools.cached_property
    def known(self) -> Floats:
        return self.numbers[~np.isnan(self.numbers)]

    @functools.cached_property
    def count(self) -> int:
        return len(np.unique(self.known))

    @functools.cached_property
    def evenness(self) -> float:
        return steps.evenness(self.known)

    @functools.cached_property
    def order(self) -> float:
        return steps.order(self.known)


def as_numbers(times: pd.Index) -> Floats:
    """In seconds, for dates and durations."""
    if times.dtype.kind not in "Mm":
        return times.to_numpy(float, na_value=np.nan)
    return ((times - times.min()) / _SECOND).to_numpy(float, na_value=np.nan)


def find(labels: Sequence[Label], form: str | None) -> Time | None:
    """The best among these levels and columns: dates before numbers, and else the leftmost."""
    likely = [
        label
        for label in labels
        if label.place < _LEADING
        or label.numbers is None
        or any(names.means(kind, label.name) for kind in ("time", "axis", *KINDS))
    ]
    dated = [time for label in likely if (time := _from(label, likely, form, False))]
    best = max(dated, key=lambda time: (time.values.dtype.kind == "M", time.count), default=None)
    if best and best.count > 1 and best.values.dtype.kind != "f":
        # An end time or a second clock may tell a few more rows apart, but says the same.
        alike = (time for time in dated if time.values.dtype == best.values.dtype)
        return next(time for time in alike if time.count >= 0.9 * best.count)
    axes = [*filter(None, map(_axis, likely)), *dated]
    return max(axes, key=lambda t: (t.count > 1, t.is_sure, t.count * t.is_sure), default=None)


def given(labels: Sequence[Label], form: str | None) -> Time:
    """From exactly these columns, which the user has named."""
    for label in labels:
        time = _from(label, labels, form, True)
        if time and len(time.parts) == len(labels) and time.values.dtype.kind != "f":
            return time
    if len(labels) == 1 and len(labels[0].known) and not form:
        return _numeric(labels[0])
    raise InputError(
        f"There is no time in {listed([label.name for label in labels])}. It takes numbers, dates, "
        "or a date's parts from the year down. --date-format names a form, as in '%d/%m/%Y'."
    )


def coordinate(label: Label, form: str | None) -> pd.Index:
    """A column as dates if it holds them, and else as numbers. `form` is for those that fit it."""
    if form and (time := _from(label, [label], form, True)):
        return time.values
    is_plain = len(label.known) and not names.means("time", label.name)
    time = _from(label, [label], None, not is_plain)
    return time.values if time else given([label], None).values


def is_one(values: pd.Index, name: Any) -> bool:
    return values.dtype.kind in "Mm" or names.means("time", name)


def restatements(time: Time, labels: Sequence[Label]) -> dict[Label, Speller]:
    """Other columns that keep a fixed distance from the time, such as a period's end."""
    found: dict[Label, Speller] = {}
    for label in (label for label in labels if label not in time.parts):
        if time.values.dtype.kind == "M":
            others = list(_dates(label, None, False))
        else:
            others = [_numeric(label)] if label.is_complete and len(time.known) > 3 else []
        for other in others:
            if other.values.dtype.kind == time.values.dtype.kind and (
                len(lags := (other.values - time.values).dropna().unique()) == 1
            ):
                found[label] = functools.partial(_later, other.parts[label], lags[0])
    return found


def _later(spell: Speller, lag: Any, times: pd.Index) -> Any:
    return spell(times + lag)


def _numeric(label: Label, is_sure: bool = True) -> Time:
    assert label.numbers is not None
    values = np.where(np.isfinite(label.numbers), label.numbers, np.nan)
    return Time({label: np.asarray}, pd.Index(values), is_sure)


def says_when(label: Label) -> bool:
    """Of a column that is named like a time. A "year" says when a record was taken, and so does a
    "run time" if it rises. A reaction time or the rain per day does not."""
    is_compound = re.search(r" (time|day|hour|minute)$", names.words(str(label.name)))
    return not is_compound or steps.order(label.known) >= 0.9


def _axis(label: Label) -> Time | None:
    """Plain numbers that say when or where along a record each row lies."""
    known, rows = label.known, len(label.source)
    if len(known) < max(_LEAST_KNOWN * rows, 2):
        return None
    if names.means("time", label.name):
        return _numeric(label) if says_when(label) else None
    # It may start again for each subject, so a time's name allows for more steps back.
    least = 0.75 if names.means("duration", label.name) else 0.9
    if len(known) < max(0.98 * rows, 5) or steps.order(known, strictly=True) < least:
        return None
    if names.means("axis", label.name):
        return _numeric(label, False)
    # Else it must lead the table, as a wavelength does, and be no mere count or name of the rows.
    is_identifier = any(names.means(kind, label.name) for kind in ("subject", "identifier"))
    if label.is_whole and (is_identifier or label.name is None or steps.usual(known) == 1):
        return None
    is_even = steps.evenness(known) > (0.9 if label.place > 0 else _LEAST_EVENNESS)
    return _numeric(label, False) if label.place < 2 and label.is_complete and is_even else None


def counter(labels: Sequence[Label]) -> Time | None:
    """A column that numbers the rows, for where their values show that they are in an order."""
    for label in labels[:3]:
        is_named = label.name is not None and not names.means("remark", label.name)
        if is_named and label.is_complete and (abs(np.diff(label.known)) == 1).mean() > 0.9:
            return _numeric(label, False)
    return None


def _from(label: Label, labels: Sequence[Label], form: str | None, is_given: bool) -> Time | None:
    """The best time that begins with this column."""
    found = []
    is_named = bool(form) or any(names.means(kind, label.name) for kind in ("time", "axis"))
    for start in _dates(label, form, is_named or is_given):
        unit = "day" if start.values.dtype.kind == "M" and _at_midnight(start.values) else ""
        # Digits may be an identifier that only looks like a date.
        is_vouched = is_named or label.numbers is None
        if time := _continued(start, unit, labels, is_given, is_vouched):
            found.append(time)
    if len(found) < 2:
        return found[0] if found else _from_parts(label, labels, is_given)

    def merit(time: Time) -> tuple[Any, ...]:
        evenness = time.evenness if time.evenness >= _LEAST_EVENNESS else 0
        return len(time.known), evenness, time.order, time.is_usual

    best, *others = sorted(found, key=merit, reverse=True)
    for other in others:
        if merit(other) == merit(best) and not np.array_equal(other.known, best.known):
            example = label.text[int(np.nanargmax(abs(other.numbers - best.numbers)))].as_py()
            raise InputError(
                f"Column {label.name!r} has dates such as {example!r}, in which day and month "
                "could be swapped. Name their form with --date-format, as in '%d/%m/%Y', or in "
                "Python convert them with pd.to_datetime."
            )
    return best


def _at_midnight(times: pd.Index) -> bool:
    known = times.dropna()
    return all((part == part.normalize()).all() for part in (known[:100], known))


def _dates(label: Label, form: str | None, is_named: bool) -> Iterator[Time]:
    """Each reading of one column as dates or durations."""
    is_digits = label.numbers is not None
    if is_digits and not form and not (label.is_whole and 1e5 < np.median(label.known) < 1e14):
        return
    values = label.values
    if isinstance(values, pd.PeriodIndex):
        yield Time({label: lambda times: times.to_period(values.freq)}, values.to_timestamp())
        return
    if isinstance(values, pd.DatetimeIndex | pd.TimedeltaIndex):
        readings = [dates.Reading(values, lambda times: times)]
    elif not (is_digits or form) and (clock := dates.clock(label.text)):
        readings = [dates.Reading(_past_midnight(clock.moments), _from_zero(clock))]
    else:
        readings = list(dates.readings(label.text, form))
    for moments, spell, is_usual in readings:
        time = Time({label: spell}, pd.Index(moments), True, is_usual)
        if len(time.known) < (_LEAST_KNOWN if is_named else 0.8) * len(values):
            continue
        # A count of seconds may begin like a date.
        if not is_digits or (
            len(time.known) >= _NEARLY_ALL * len(label.known)
            and _YEARS[0] <= time.values.min().year <= time.values.max().year < _YEARS[1]
        ):
            yield time


def _from_zero(clock: dates.Reading) -> Speller:
    return lambda durations: clock.spell(pd.Timestamp(0) + durations)


def _past_midnight(clock: NDArray[np.timedelta64]) -> NDArray[np.timedelta64]:
    """A clock that steps from 23:59 to 00:00 has begun another day."""
    seconds = pd.Series(clock / _SECOND).ffill().bfill().to_numpy()
    apart = np.diff(seconds, prepend=seconds[0])
    turns = (apart < -43200) & (apart + 86400 <= 10 * steps.usual(seconds))
    return clock + duration(86400.0 * np.cumsum(turns))


def _is_regular(time: Time) -> bool:
    return time.count > 2 and time.order >= _LEAST_ORDER and time.evenness >= _LEAST_EVENNESS


def _from_parts(label: Label, labels: Sequence[Label], is_given: bool) -> Time | None:
    """A time that begins with a year or, in a file of one year, with a month or a day of it."""
    if label.numbers is None or not label.is_whole:
        return None
    is_year, low, high = names.means("year", label.name), label.known.min(), label.known.max()
    if (is_year and low >= 0) or _YEARS[0] <= low <= high < _YEARS[1]:
        modulus, years = 100 if high < 100 else 10_000, composed(dates.with_century(label.numbers))
        year = Time({label: lambda times: times.year % modulus}, pd.Index(years))
        if (time := _continued(year, "year", labels, is_given, is_year)) is not year:
            return time
        return None if names.means("time", label.name) else _numeric(label, False)
    found = []
    for part in NEXT["year"]:
        if is_given or (names.means(part.kind, label.name) and len(str(label.name)) > 2):
            for stand_in in 2001.0, 2000.0:  # A leap year only if it has to be.
                year = Time({}, pd.Index(composed(np.full(len(label.source), stand_in))))
                if start := _extended(year, label, part):
                    found.append(_continued(start, part.unit, labels, is_given))
    whole = [time for time in found if time and len(time.parts) > 1 and _is_regular(time)]
    return max(whole, key=lambda time: (len(time.known), time.evenness), default=None)


def _extended(time: Time, label: Label, part: Part) -> Time | None:
    """None unless the column's numbers can be that part, in nearly all rows."""
    if label.numbers is None:
        return None
    inside = (label.numbers >= part.limits[0]) & (label.numbers <= part.limits[1])
    if inside.sum() < max(_NEARLY_ALL * len(time.known), 1):
        return None
    spell = part.spell if label.is_whole else part.spell_fraction or part.spell
    values = pd.Index(part.add(time.values, np.where(inside, label.numbers, np.nan)))
    longer = dataclasses.replace(time, parts=time.parts | {label: spell}, values=values)
    return longer if len(longer.known) >= _NEARLY_ALL * len(time.known) else None


def _with_clock(time: Time, label: Label) -> Time | None:
    """With a time of day that comes as text, or as durations."""
    if isinstance(label.values, pd.TimedeltaIndex):
        clock: Any = dates.Reading(label.values, lambda times: times - times.normalize())
    elif not (clock := dates.clock(label.text)):
        return None
    parts = time.parts | {label: clock.spell}
    return dataclasses.replace(time, parts=parts, values=time.values + clock.moments)


def _extensions(
    time: Time, unit: str, label: Label, is_given: bool
) -> Iterator[tuple[Time, str, bool]]:
    """Each way to add this column: the longer time, its unit, and whether a name vouches for it."""
    distance = label.place - max(part.place for part in time.parts)
    # Where each row has a time of its own already, "min" or "H" is a measurement.
    is_needed = is_given or time.count < 0.9 * len(time.known)
    if label.numbers is None:
        is_named = is_given or names.means("hour", label.name)
        is_likely = is_named or (is_needed and abs(distance) == 1)
        if unit == "day" and is_likely and (longer := _with_clock(time, label)):
            yield longer, "", True
        return
    # It may come after a month and a day that say the day of the year once more.
    is_next = 0 < distance <= 3 and not names.means("subject", label.name)
    is_next = is_next and (label.is_whole or steps.order(label.known[:200]) >= _LEAST_ORDER)
    for part in NEXT[unit]:
        is_named = is_given or names.means(part.kind, label.name)
        is_plain = len(str(label.name)) > 3 or len(set(label.known[:99])) == 1
        is_likely = (is_named and (is_needed or is_plain)) or (is_next and is_needed)
        if is_likely and (longer := _extended(time, label, part)):
            yield longer, part.unit, is_named


def _continued(
    time: Time, unit: str, labels: Sequence[Label], is_given: bool, is_vouched: bool = True
) -> Time | None:
    """The best of this time and all its continuations.

    `is_vouched` says that names have shown each part so far for what it is. A part that only its
    place suggests could be a station's number, so it must make the steps even across the unit
    before it: hours must run on into the next day.
    """
    found = [time] if is_vouched or is_given or _is_regular(time) else []
    is_settled = False
    for label in (label for label in labels if unit and label not in time.parts):
        for longer, finer, is_named in _extensions(time, unit, label, is_given):
            if is_settled and not is_named:
                continue
            best = _continued(longer, finer, labels, is_given, is_vouched and is_named)
            if best and (best is not longer or is_named or _runs_on(time, longer)):
                found.append(best)
                is_settled |= is_named or best.evenness > 0.9

    def merit(own: Time) -> tuple[float, ...]:
        """On the first of January, each column fits the part after its own too."""
        named = sum(is_given or any(names.means(k, name) for k in KINDS) for name in own.names)
        return named * is_given, own.count, own.evenness, named, steps.usual(own.known)

    return max(found, key=merit) if found[1:] else next(iter(found), None)


def _runs_on(coarse: Time, fine: Time) -> bool:
    """Whether the finer time steps evenly where the coarse one changes."""
    known = ~np.isnan(fine.numbers)
    times, first = np.unique(fine.numbers[known], return_index=True)
    across = np.diff(times)[np.diff(coarse.numbers[known][first]) != 0]
    is_even = not len(across) or steps.are_usual(across, steps.usual(times)).mean() >= 0.5
    is_finer = coarse.count == 1 or steps.usual(times) < 0.6 * steps.usual(coarse.known)
    return bool(is_finer and is_even and _is_regular(fine))


def likeliest(labels: Sequence[Label]) -> Label | None:
    """Where no time was found, the column that the user might name as one."""

    def promise(label: Label) -> float:
        is_named = names.means("time", label.name) or names.means("axis", label.name)
        if not is_named and any(names.means(k, label.name) for k in ("subject", "flag")):
            return 0
        return is_named + (steps.order(label.known, True) if len(label.known) > 3 else 0)

    named = [label for label in labels[: 4 * _LEADING] if label.name is not None]
    best = max(named, key=promise, default=None)
    return best if best and promise(best) > 0.9 else None
