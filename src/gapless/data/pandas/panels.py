"""Recognizes a wide panel: a row for each series, and years or dates as the columns."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapless.data.pandas import time as times
from gapless.data.pandas.columns import Columns, Label

# A year as agencies and programs head a column: 1960, "Y1960", "X1960" or "1960 [YR1960]".
_YEAR = re.compile(r"(?:[XYxy]|YR|F)?(1[5-9]\d\d|2[01]\d\d)(?:\.0)?(?: \[YR\1\])?")
_FEWEST_TIMES = 3


def times_of(headings: Sequence[Any], form: str | None) -> pd.Series | None:
    """The headings that are times, by their places. None unless most are, and they are in order."""
    if len(headings) < _FEWEST_TIMES:
        return None
    texts = [str(heading).strip() for heading in headings]
    found = pd.Series([float(m[1]) if (m := _YEAR.fullmatch(text)) else np.nan for text in texts])
    # Other plain numbers are wavelengths, depths or the names of stations.
    is_number = pd.to_numeric(pd.Series(texts), errors="coerce").notna()
    if (is_number & found.isna()).any():
        return None
    if found.isna().all() and any(char.isdecimal() for char in texts[len(texts) // 2]):
        dated = times.find(Columns(pd.DataFrame({"headings": texts})).labels[1:], form)
        if dated and dated.values.dtype.kind == "M":
            found = pd.Series(dated.values)
    found = found.dropna()
    is_in_order = found.is_monotonic_increasing or found.is_monotonic_decreasing
    is_enough = len(found) >= max(_FEWEST_TIMES, len(headings) / 2)
    return found if is_enough and is_in_order and found.is_unique else None


def key(labels: Sequence[Label], rows: Any) -> pd.Index:
    """The first label that tells the rows apart, best one in words; or else their numbers."""
    keys = [label.values[rows].rename(label.name) for label in labels]
    unique = [key for key in keys if key.is_unique and not key.hasnans]
    return min(unique, key=lambda key: key.dtype.kind in "iuf", default=pd.Index(rows))
