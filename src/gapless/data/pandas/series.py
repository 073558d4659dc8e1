"""Which rows are one series, and so where each cell of a table lies in the matrix."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gapless.data import names, steps
from gapless.data.pandas.columns import Label
from gapless.data.pandas.dates import composed, duration
from gapless.data.pandas.time import as_numbers
from gapless.numerics.arrays import Floats, Ints

_MOST_KEYS, _MOST_CANDIDATES = 3, 8
# This share of the rows may repeat a time, as happens when the clocks go back.
_MOST_REPEATS = 0.02
# Series lie side by side if they have a row at this share of their common times; or at the
# smaller share, if those times are even.
_DENSE, _SPARSE = 0.6, 0.05
# Series that lie end to end are at most so many usual steps apart.
_BREAK = 48


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Row i is record `records[i]` of series `series[i]`. The latter are named by `keys`.

    Series with common times lie side by side: each measurement has a column for each series. Series
    with times of their own lie end to end, with a break between them, and share their columns.
    Two kinds of table have a record for each cell. One of years by months is a single series. In a
    wide panel, whose columns are times, each row is a series, and they lie side by side.
    """

    times: pd.Index | None  # of the records
    records: Ints  # (rows,), or (rows, columns) where each cell is a record
    series: Ints
    keys: list[Any] = field(default_factory=list)
    names: pd.MultiIndex | None = None
    side_by_side: bool = False

    @property
    def width(self) -> int:
        """How many columns each measurement has."""
        return len(self.names) if self.side_by_side and self.names is not None else 1

    @property
    def length(self) -> int:
        return len(self.records) if self.times is None else len(self.times)

    @property
    def is_plain(self) -> bool:
        """Whether the matrix is the table itself."""
        return not self.side_by_side and self.records.ndim == 1

    @property
    def is_wide_panel(self) -> bool:
        return self.side_by_side and self.records.ndim > 1

    def widen(self, block: NDArray[Any], empty: Any) -> NDArray[Any]:
        """From (rows, m) to (records, m · width)."""
        if not self.side_by_side:
            return block if self.is_plain else block.reshape(-1, 1)
        if self.is_wide_panel:
            return block.T
        wide = np.full((self.length, block.shape[1], self.width), empty, block.dtype)
        wide[self.records, :, self.series] = block
        return wide.reshape(len(wide), -1)

    def lengthen(self, wide: NDArray[Any]) -> NDArray[Any]:
        if not self.side_by_side:
            return wide if self.is_plain else wide.reshape(self.records.shape)
        if self.is_wide_panel:
            return wide.T
        return wide.reshape(len(wide), -1, self.width)[self.records, :, self.series]

    def for_each_series(self, column: Floats) -> Floats | None:
        """The column's value in each series, if it never varies within one."""
        groups = pd.Series(column).groupby(self.series)
        low, high = groups.min().to_numpy(), groups.max().to_numpy()
        return low if (low == high).all() else None

    def rows_of_each(self) -> dict[str, Ints]:
        """By the series' names."""
        rows = pd.Series(self.series).groupby(self.series).indices
        return {self.name(k): rows[k] for k in rows}

    def name(self, k: int) -> str:
        return "all" if self.names is None else ", ".join(map(str, self.names[k]))


def single(rows: int, times: pd.Index | None) -> Arrangement:
    return Arrangement(times, np.arange(rows), np.zeros(rows, np.int64))


def years_by_months(years: Floats) -> Arrangement:
    months = composed(years.repeat(12), np.tile(np.arange(1.0, 13), len(years)))
    records = np.arange(len(months)).reshape(-1, 12)
    return Arrangement(pd.Index(months), records, np.zeros(len(years), np.int64))


def wide_panel(times: pd.Index, key: pd.Index) -> Arrangement:
    """The columns have these times, and `key` names the rows."""
    records = np.broadcast_to(np.arange(len(times)), (len(key), len(times)))
    labels = pd.MultiIndex.from_arrays([key])
    return Arrangement(times, records, np.arange(len(key)), [key.name], labels, True)


def distinct(times: pd.Index, series: Ints | None = None) -> pd.Index | None:
    """The times, with each rare repeat just after its twin; None if many repeat."""
    if series is None and times.is_unique:
        return times
    rows = pd.DataFrame({"time": times, "series": 0 if series is None else series})
    if not (repeats := int(rows.duplicated().sum())):
        return times
    if repeats > _MOST_REPEATS * len(rows):
        return None
    step = np.diff(times.unique().sort_values()).min() / 1000
    return times + pd.Index(rows.groupby(["time", "series"]).cumcount().to_numpy() * step)


def in_turn(times: pd.Index) -> pd.Index | None:
    """For sorted rows whose clock is coarser than their pace: those of one time share its step."""
    numbers = as_numbers(times)
    runs = 1 + np.count_nonzero(np.diff(numbers))
    if not 5 <= runs <= 1.02 * times.nunique() or steps.order(numbers) < 0.98:
        return None
    levels, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    room = np.minimum(np.diff(levels, append=np.inf), steps.usual(numbers))
    shifts = pd.Series(codes).groupby(codes).cumcount().to_numpy() * (room / counts)[codes]
    spread = times + (duration(shifts) if times.dtype.kind in "Mm" else shifts)
    return spread if spread.is_unique else None


def numbered(keys: Sequence[pd.Index]) -> tuple[Ints, pd.MultiIndex]:
    """Each row's series, in the order of their first rows, and their names."""
    series = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        codes, levels = pd.factorize(key, use_na_sentinel=False)
        series = pd.factorize(series * len(levels) + codes)[0]
    first = np.unique(series, return_index=True)[1]
    return series, pd.MultiIndex.from_arrays([key[first] for key in keys])


def by_keys(times: pd.Index, keys: Sequence[pd.Index]) -> Arrangement | None:
    """None if the keys, which carry their names, do not give each row a time of its own."""
    series, labels = numbered(keys)
    if (own := distinct(times, series)) is None:
        return None
    density = len(own) / (own.nunique() * len(labels))
    if density >= _DENSE or (density >= _SPARSE and steps.evenness(as_numbers(own)) > 0.5):
        return side_by_side(own, series, labels)
    return end_to_end(own, series, labels)


def side_by_side(times: pd.Index, series: Ints, labels: pd.MultiIndex) -> Arrangement:
    records, common = pd.factorize(times, sort=True)
    return Arrangement(common, records, series, list(labels.names), labels, True)


def end_to_end(times: pd.Index, series: Ints, labels: pd.MultiIndex) -> Arrangement:
    numbers = as_numbers(times)
    order = np.lexsort([numbers, series])
    apart, within = np.diff(numbers[order]), np.diff(series[order]) == 0
    step = np.median(apart[within]) if within.any() else 1.0
    apart[~within] = step * np.clip(2 * len(times) // len(labels), 4, _BREAK)
    numbers = np.empty(len(times))
    numbers[order] = np.append(0, np.cumsum(apart))
    axis = pd.Index(duration(numbers) if times.dtype.kind in "Mm" else numbers)
    return Arrangement(axis, np.arange(len(times)), series, list(labels.names), labels)


def of_repeated_times(
    times: pd.Index, labels: Sequence[pd.Index], others: Sequence[pd.Index]
) -> Arrangement | None:
    """By the fewest series that give each row a time of its own.

    `others` could be measurements. One of those names series only if they are nearly complete,
    since any count would tell a few replicates apart.
    """
    count = times.nunique()
    for pool in [labels, [*labels, *others]][: 1 + bool(others)]:
        sized = [(key.array.unique().size, key) for key in pool if not key.hasnans]
        sized = [(size, key) for size, key in sized if 1 < size <= len(times) / 2]
        sized = sorted(sized, key=lambda pair: pair[0])[:_MOST_CANDIDATES]
        names_in_order = [key.name for key in pool]
        for size in range(1, _MOST_KEYS + 1):
            for chosen in itertools.combinations(sized, size):
                sizes, keys = zip(*chosen, strict=True)
                if math.prod(sizes) * count < (1 - _MOST_REPEATS) * len(times):
                    continue
                found = by_keys(times, sorted(keys, key=lambda k: names_in_order.index(k.name)))
                if not found or 2 * (series := found.series.max() + 1) > len(times):
                    continue
                is_dense = len(times) >= _DENSE * count * series
                if pool is labels or is_dense or _come_in_blocks(found.series):
                    return found
    return None


def _come_in_blocks(series: Ints) -> bool:
    return bool(np.count_nonzero(np.diff(series)) == series.max() < len(series) / 2)


def of_own_times(times: pd.Index, labels: Sequence[pd.Index], values: Floats) -> Arrangement | None:
    """Where no time repeats, the rows may still be of several subjects, each with its own times."""
    numbers = as_numbers(times)
    in_time = np.argsort(numbers)
    for key in labels:
        if key.hasnans or not 1 < key.nunique() <= len(times) / 2:
            continue
        series, named = numbered([key])
        switches = int(np.count_nonzero(np.diff(series[in_time])))
        if _come_in_blocks(series):  # Each block starts again, or is a subject's own campaign.
            is_apart = names.means("subject", key.name) and steps.evenness(numbers) < 0.9
            found = is_apart or switches > 2 * int(series.max())
        elif steps.evenness(numbers) > 0.9 and not names.means("subject", key.name):
            found = False  # One logger's clock, and a class of its values such as "moderate".
        else:  # They take turns, and a value is nearer to its own subject's last than to any's.
            in_series = np.lexsort([numbers, series])
            own, any_ = (
                pd.DataFrame(values[o]).diff().abs().median() for o in (in_series, in_time)
            )
            found = switches > len(times) / 4 and (own < 0.6 * any_).mean() >= 0.5
        if found:
            return end_to_end(times, series, named)
    return None


def key(label: Label, rows: Any) -> pd.Index:
    return label.values[rows].rename(label.name)
