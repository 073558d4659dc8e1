"""Dates and clocks as people write them, and how to write further ones in the same way."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gapless.data import names, numbers
from gapless.errors import InputError
from gapless.numerics.arrays import Floats

_CLOCK = r"(?P<hour>\d{1,3})[:h](?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
_HALF = r"(?: ?(?P<half>[AaPp])\.?[Mm]\.?)?"
_ZONE = r"(?: ?\(?[A-Z]{1,5}\)?)?(?: ?(?P<zone>[-+]\d\d?(?::?\d\d)?))?"
_FIELD = r"(?:\d{1,4}|[^\x00-@\[-`]{3,9})"  # A number, or the letters of a month.
_WEEKDAY = r"(?:(?P<weekday>Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
# Each form is tried on a few cells with Python's `re`, and then run on all by Arrow's.
_FORMS = (
    rf"^{_WEEKDAY}(?P<a>{_FIELD})[-/., ]+(?P<b>{_FIELD})(?:[-/., ]+(?P<c>\d{{1,4}}))?"
    rf"(?:[ T_,:-]+{_CLOCK}{_HALF}{_ZONE})?$",
    r"^(?P<a>\d\d):(?P<b>\d\d):(?P<c>\d{4})$",
    r"^(?P<a>\d{4})(?P<b>\d\d)(?P<c>\d\d)(?:[ T:_-]?(?P<hour>\d\d)"
    rf"(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:\.\d+)?))?)?{_ZONE})?$",
    rf"^(?P<a>\d\d?)(?P<b>[A-Za-z]{{3}})(?P<c>\d\d|\d{{4}})(?:[ :]{_CLOCK})?$",
    r"^(?P<a>\d{4})[- ]?[Q](?P<quarter>[1-4])$",
    r"^(?P<a>\d{4})-?(?P<doy>[0-3]\d\d)$",
    r"^(?P<a>\d{4})M?(?P<b>[01]\d)$",
)
_CLOCKS = rf"^{_CLOCK}{_HALF}{_ZONE}$", r"^(?P<hour>\d\d)(?P<minute>\d\d) ?(?:Z|[A-Z]{3})$"
# ISO 8601 writes a period as its start and its end.
_PERIOD = r"^(\d{4}-[-\dT:.Z]+)/(\d{4}-[-\dT:.Z]+)$"
_SAMPLE = 30

Moments = NDArray[np.datetime64]
Speller = Callable[[pd.Index], Any]


class Reading(NamedTuple):
    """One way to read a column."""

    moments: NDArray[Any]  # dates in UTC, or durations; NaT where a cell does not fit
    spell: Speller  # gives the cells for other moments
    is_usual: bool = True  # of equally even readings, one that is usual for its separator wins


def composed(year: Floats, month: Any = 1.0, day: Any = 1.0) -> Moments:
    """NaT for a date that does not exist."""
    with np.errstate(invalid="ignore"):
        valid = (
            (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day < 32)
        )
        valid &= (year % 1 == 0) & (month % 1 == 0) & (day % 1 == 0)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("M8[M]")
    days = months + np.where(valid, day - 1, 0).astype(np.int64).astype("m8[D]")
    ends = months + np.timedelta64(1, "M")
    return np.where(valid & (days < ends), days, np.datetime64("NaT", "D")).astype("M8[us]")


def duration(seconds: Floats) -> NDArray[np.timedelta64]:
    """NaT for NaN."""
    return np.where(abs(seconds) < 9e12, np.rint(seconds * 1e6), np.nan).astype("m8[us]")


def with_century(years: Floats) -> Floats:
    """Years of two digits, as the shortest run that holds them all and ends before 2069."""
    known = np.unique(years[years < 100])
    if not len(known):
        return years
    last = known[np.diff(known, append=known[0] + 100).argmax()]
    return np.where(
        years < 100, years + (2000 if last < 69 else 1900) - 100 * (years > last), years
    )


def readings(cells: pa.Array, form: str | None = None) -> Iterator[Reading]:
    """Each way in which this text could be dates. `form` is one in `strptime`'s codes."""
    if form is not None:
        yield Reading(_by_form(cells, form), lambda moments: moments.strftime(form))
    elif found := _form_of(cells, [_PERIOD]):
        for start in readings(pc.replace_substring_regex(cells, "/.*", "")):
            length = pd.Timestamp(found[2]) - pd.Timestamp(found[1])
            yield start._replace(spell=functools.partial(_periods, start.spell, length))
    elif found := _form_of(cells, _FORMS):
        example = found[0]
        if re.fullmatch(r"\d{4}-\d\d-\d\d([ T][\d:]+)?", example):
            try:  # The same as below, thirty times as fast.
                moments = cells.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
                yield Reading(moments, _speller(found, "abc"))
                return
            except pa.ArrowInvalid:
                pass
        yield from _in_each_order(_fields(cells, found.re), found)


def _periods(spell: Speller, length: pd.Timedelta, starts: pd.Index) -> list[str]:
    return list(map("/".join, zip(spell(starts), spell(starts + length), strict=True)))


def clock(cells: pa.Array) -> Reading | None:
    """Times of day, as durations."""
    if not (found := _form_of(cells, _CLOCKS)):
        return None
    return Reading(duration(_seconds(_fields(cells, found.re))), _speller(found, ""))


def _by_form(cells: pa.Array, form: str) -> Moments:
    try:
        found = pd.to_datetime(pd.Index(cells.to_pandas()), format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format {form!r} is no form of a date: {error}") from None
    return found.tz_localize(None).to_numpy("M8[us]")


def _form_of(cells: pa.Array, forms: Any) -> re.Match[str] | None:
    """The fullest match of the first form that fits most of a sample."""
    spread = np.linspace(0, len(cells) - 1, min(len(cells), _SAMPLE)).astype(np.int64)
    sample = [cell for cell in cells.take(spread).to_pylist() if cell and not numbers.is_gap(cell)]
    for form in forms:
        found = [match for cell in sample if (match := re.match(form, cell[:80], re.ASCII))]
        if 2 * len(found) > len(sample):
            return max(found, key=lambda match: len(match[0]))
    return None


def _fields(cells: pa.Array, form: re.Pattern[str]) -> dict[str, Floats]:
    """Each named group as numbers: NaN where the form does not fit, or the group is left out."""

    def number(name: str, text: str) -> float:
        if name == "half":
            return float(text in "Pp")
        if name == "zone":
            hours, minutes = re.findall(r"(\d\d?):?(\d\d)?$", text)[0]
            return float(text[0] + "1") * (3600 * int(hours) + 60 * int(minutes or 0))
        return (
            float(text.replace(",", ".")) if text[0].isdecimal() else names.month_number(text) or 0
        )

    parts, fields = pc.extract_regex(cells, form.pattern), {}
    for name in form.groupindex:
        coded = pc.struct_field(parts, name).fill_null("").dictionary_encode()
        values = [number(name, text) if text else np.nan for text in coded.dictionary.to_pylist()]
        fields[name] = np.array(values, float)[coded.indices.to_numpy()]
    return fields


def _seconds(fields: dict[str, Floats]) -> Floats:
    """Since midnight in UTC. NaN without a clock."""
    nothing = np.full(len(next(iter(fields.values()))), np.nan)
    hour, minute, second, half, zone = (
        fields.get(name, nothing) for name in ("hour", "minute", "second", "half", "zone")
    )
    hour = np.where(np.isnan(half), hour, hour % 12 + 12 * half)
    total = 3600 * hour + 60 * np.nan_to_num(minute) + np.nan_to_num(second) - np.nan_to_num(zone)
    return np.where((minute >= 60) | (second >= 61), np.inf, total)


def _in_each_order(fields: dict[str, Floats], example: re.Match[str]) -> Iterator[Reading]:
    """An order names the groups of the year, the month and the day, in turn."""
    typed = {key: text for key, text in example.groupdict().items() if key in "abc" and text}
    seconds = np.where(fields.get("hour", 0) > 24, np.inf, _seconds(fields))
    time = duration(np.where(np.isnan(seconds), 0, seconds))
    if "doy" in fields:
        time = duration(np.where(fields["doy"] <= 366, 86400 * (fields["doy"] - 1), np.nan))
    for order in {1: ["a"], 2: ["ab", "ba"], 3: ["abc", "cba", "cab"]}[len(typed)]:
        year, *rest = (typed[key] for key in order)
        has_name = bool(rest) and rest[0].isalpha()
        if not year.isdecimal() or any(not part.isdecimal() for part in rest[1:]):
            continue
        if len(year) != 4 and not (len(year) == 2 and (has_name or len(order) == 3)):
            continue
        parts = [with_century(fields[order[0]]), *(fields[key] for key in order[1:])]
        parts += [3 * fields["quarter"] - 2] if "quarter" in fields else []
        # A short year seldom comes first, and nobody who writes dots puts the month first.
        is_odd = (order == "abc" and len(year) == 2) or (
            order == "cab" and not has_name and example[0][example.end("a")] == "."
        )
        yield Reading(composed(*parts) + time, _speller(example, order), not is_odd)


def _speller(example: re.Match[str], order: str) -> Speller:
    """It puts a moment's fields in the places of the example's, and keeps all else."""
    typed = {key: text for key, text in example.groupdict().items() if text}
    zone = _fields(pa.array([example[0]]), example.re).get("zone", np.zeros(1))

    def spell(moment: pd.Timestamp) -> str:
        values: dict[str, Any] = dict(zip(order, moment.timetuple(), strict=False))
        values |= {"hour": moment.hour, "minute": moment.minute, "second": moment.second}
        values |= {
            "weekday": moment.day_name()[:3],
            "quarter": moment.quarter,
            "doy": moment.day_of_year,
        }
        if "half" in typed:
            half = "AP"[moment.hour // 12]
            values |= {"hour": (moment.hour - 1) % 12 + 1}
            values |= {"half": half if typed["half"].isupper() else half.lower()}
        text = example[0]
        for key in sorted(set(typed) & set(values), key=example.start, reverse=True):
            old, new = typed[key], str(values[key])
            if old.isalpha() and key in order:
                new = moment.month_name()[: None if len(old) > 4 else 3]
                new = new.upper() if old.isupper() else new
            elif key == "second":
                new = f"{moment.second:02}{old[2:3]}{moment.microsecond:06}000"[: len(old)]
            elif key == order[:1]:
                new = new.zfill(4)[-len(old) :]
            else:
                new = new.zfill(len(old))
            text = text[: example.start(key)] + new + text[example.end(key) :]
        return text

    return lambda moments: list(map(spell, moments + duration(np.nan_to_num(zone))[0]))
