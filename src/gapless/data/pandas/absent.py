"""The rows that a table omits: what they would hold, and where they belong."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapless.data import steps
from gapless.data.pandas import time as times
from gapless.data.pandas.meaning import Meaning, shown
from gapless.errors import InputError
from gapless.numerics.arrays import Ints

# One mistyped year can leave millions of steps absent. Real outages stay well below these limits.
_MOST_PER_ROW, _ALWAYS_ALLOWED = 100, 100_000
_DAY = 86400


class Rows(NamedTuple):
    """In the order in which they are to be inserted."""

    before: Ints  # the row that each precedes, or the number of rows for the end
    copied: dict[
        int, Ints
    ]  # for a column that is fixed in a series or at a time: a row with its cell
    spelt: dict[int, Any]  # for a column of the time: its cells


def rows(table: Meaning) -> Rows:
    how, time = table.arrangement, table.time
    if how.is_wide_panel:
        raise InputError("--add-rows adds times, but here the times are the columns.")
    if time is None or how.times is None:
        raise InputError(
            "--add-rows needs a time, to see which rows are absent. Name it with --time."
        )
    own = time.values[table.rows]
    if (count := table.absent) > max(_MOST_PER_ROW * len(own), _ALWAYS_ALLOWED):
        raise InputError(
            f"--add-rows would add {count:,} rows to {len(own):,}. Check the first and the last "
            f"time, {shown(own.min())} and {shown(own.max())}."
        )
    common = _completed(own) if how.side_by_side else None
    each = list(how.rows_of_each().values())
    lacking = [(_completed(own[k]) if common is None else common).difference(own[k]) for k in each]
    new = lacking[0].append(lacking[1:])
    series = np.repeat(np.arange(len(each)), list(map(len, lacking)))
    numbers = times.as_numbers(own.append(new))
    before, order = _places(how.series, series, numbers[: len(own)], numbers[len(own) :])
    new, series = new[order], series[order]
    spellers = time.parts | times.restatements(time, table.labels)
    spelt = {label.place: spell(new) for label, spell in spellers.items()}
    moments, known = pd.factorize(own)
    groupings = (how.series, series), (moments, known.get_indexer(new))
    copied = {}
    for label in table.labels:
        cells = pd.factorize(label.values[table.rows])[0]
        for groups, wanted in () if label.place < 0 or label in spellers else groupings:
            first = np.unique(groups, return_index=True)[1]
            if (cells[first[groups]] == cells).all() and (wanted >= 0).all():
                copied[label.place] = table.rows[first[wanted]]
                break
    return Rows(np.append(table.rows, table.rows[-1] + 1)[before[order]], copied, spelt)


def _completed(given: pd.Index) -> pd.Index:
    """With a time for each skipped step."""
    given = given.unique().sort_values()
    numbers = times.as_numbers(given)
    counts = steps.skipped(numbers)
    left = np.repeat(np.arange(len(counts)), counts)
    k = np.arange(len(left)) - np.repeat(np.cumsum(counts) - counts, counts) + 1
    months = steps.usual(numbers) / (30.44 * _DAY)
    if (
        given.dtype.kind == "M"
        and months > 0.9
        and (given.day.nunique() == 1 or given.is_month_end.all())
    ):
        end = pd.offsets.MonthEnd(0) if given.day.nunique() > 1 else pd.Timedelta(0)
        later = (pd.DateOffset(months=int(count) * round(months)) for count in k)
        new = pd.Index(
            [t + by + end for t, by in zip(given[left], later, strict=True)], given.dtype
        )
    else:
        new = given[left] + (given[left + 1] - given[left]) / (counts[left] + 1) * k
        if given.dtype.kind in "Mm" and not (numbers % 1).any():
            new = new.round("s")
    return given.append(new).sort_values()


def _places(series: Ints, new_series: Ints, old: Any, new: Any) -> tuple[Ints, Ints]:
    """The old row before which each new one goes, and their order. It follows the table's own:
    series by series or time by time, with the times rising or falling."""
    sign = -1 if np.mean(np.diff(old) < 0) > np.mean(np.diff(old) > 0) else 1
    keys = [sign * np.append(old, new), np.append(series, new_series)]
    is_by_series = np.count_nonzero(np.diff(series)) <= np.count_nonzero(np.diff(old))
    merged = np.lexsort(keys if is_by_series else keys[::-1])
    is_new = merged >= len(old)
    previous = np.maximum.accumulate(np.where(is_new, -1, np.arange(len(merged))))
    before = np.empty(len(new), np.int64)
    before[merged[is_new] - len(old)] = np.where(previous < 0, 0, merged[previous] + 1)[is_new]
    order = merged[is_new] - len(old)
    return before, order[np.argsort(before[order], kind="stable")]
