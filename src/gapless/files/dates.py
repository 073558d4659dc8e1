"""Dates as people write them."""

import datetime
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless.errors import InputError
from gapless.files.numbers import GAP_WORDS

_DAYS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y-%m", "%Y/%m", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %Y"),
)
_CLOCKS = "", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"
_ISO = "ISO 8601"
_FORMS = _ISO, *map("".join, itertools.product(_DAYS, _CLOCKS))


def looks_like_one(cell: str, form: str | None) -> bool:
    return any(_moment(cell, candidate) for candidate in ([form] if form else _FORMS))


def parse(cells: Sequence[str], where: str, form: str | None = None) -> NDArray[Any]:
    """All in one form, which is found unless given in `strptime`'s codes. Gaps give NaT."""
    written = [cell for cell in dict.fromkeys(cells) if cell.lower() not in GAP_WORDS]
    readings, furthest = [], 0
    for candidate in [form] if form else _FORMS:
        moments = list(itertools.takewhile(bool, (_moment(cell, candidate) for cell in written)))
        furthest = max(furthest, len(moments))
        if len(moments) == len(written) and moments not in readings:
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
    known = dict(zip(written, readings[0], strict=True))
    return np.array([known.get(cell) for cell in cells], "datetime64[us]")


def _moment(cell: str, form: str) -> datetime.datetime | None:
    try:
        moment = (
            datetime.datetime.fromisoformat(cell)
            if form == _ISO
            else datetime.datetime.strptime(cell, form)
        )
    except ValueError:
        return None
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment
