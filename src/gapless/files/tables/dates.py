"""Dates as people write them."""

import itertools
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gapless.errors import InputError
from gapless.files.tables.numbers import GAP_WORDS

_DAYS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y-%m", "%Y/%m", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %Y"),
)
_CLOCKS = "", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"
_ISO = "ISO8601"
_FORMS = _ISO, *map("".join, itertools.product(_DAYS, _CLOCKS))
# All of those forms have a digit, and two parts or eight digits in a row.
_HOPEFUL = re.compile(r"\w+[-/. ]+\d.*|\d+[- ][^\W\d]{3}.*\d|[12]\d{3}[01]\d[0-3]\d(T?\d{2,6}Z?)?")


def looks_like_one(cell: str, form: str | None) -> bool:
    if form is None and (not _HOPEFUL.fullmatch(cell) or re.fullmatch(r"\d+\.\d+", cell)):
        return False
    return any(_moments([cell], one).notna().all() for one in _candidates(cell, form))


def parse(cells: pd.Series, where: str, form: str | None = None) -> NDArray[Any]:
    """All in one form, which is found unless given in `strptime`'s codes. Gaps give NaT."""
    codes, written = pd.factorize(cells.where(~cells.str.lower().isin(GAP_WORDS)))
    readings: list[pd.DatetimeIndex] = []
    furthest = 0
    for candidate in _candidates(written[0], form) if len(written) else [_ISO]:
        if _moments(written[:1], candidate).hasnans:
            continue
        if (moments := _moments(written, candidate)).hasnans:
            furthest = max(furthest, int(moments.isna().argmax()))
        elif not any(map(moments.equals, readings)):
            readings.append(moments)
            if candidate == _ISO:
                break
    if not readings:
        raise InputError(
            f"{where} has {written[furthest]!r}, which is neither a number nor a date like the "
            "others. --date-format names a date's form, as in '%d/%m/%Y'."
        )
    if len(readings) > 1:
        raise InputError(
            f"{where} has dates such as {written[-1]!r}, in which day and month could be swapped. "
            "Name their form with --date-format, as in '%d/%m/%Y'."
        )
    return np.append(readings[0].to_numpy("datetime64[us]"), np.datetime64("NaT", "us"))[codes]


def _candidates(cell: str, form: str | None) -> list[str]:
    """Only a form with the cell's own separators can fit it."""
    if form or (
        cell.isdecimal()
        and (form := {10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}.get(len(cell)))
    ):
        return [form]
    marks = re.findall(r"[-/.:,]", cell)
    return [one for one in _FORMS if one == _ISO or re.findall(r"[-/.:,]", one) == marks]


def _moments(cells: Any, form: str) -> pd.DatetimeIndex:
    """In UTC. NaT where the form does not fit."""
    try:
        with warnings.catch_warnings(action="ignore"):
            found = pd.to_datetime(pd.Index(cells), format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format {form!r} is no form of a date: {error}") from None
    return found.tz_localize(None)
