"""Long tables, which have a row for each time and station, as wide ones."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gapless.data.pandas.columns import Label
from gapless.numerics.arrays import Floats, Ints

# A table is long only if it has a row for at least this share of its times and stations.
_LEAST_DENSITY = 0.05
_MOST_KEYS, _MOST_CANDIDATES = 3, 8
# This share of the rows may repeat a time, as happens when the clocks go back.
_MOST_REPEATS = 0.02


@dataclass(frozen=True, eq=False)
class Pivot:
    """Row i lies in record `records[i]` and belongs to station `stations[i]`."""

    keys: list[Any]  # the labels that name a station
    names: pd.MultiIndex  # of the stations
    times: pd.Index
    records: Ints
    stations: Ints

    def widen(self, block: NDArray[Any], empty: Any) -> NDArray[Any]:
        """From (rows, m) to (records, m · stations)."""
        wide = np.full((len(self.times), block.shape[1], len(self.names)), empty, block.dtype)
        wide[self.records, :, self.stations] = block
        return wide.reshape(len(wide), -1)

    def lengthen(self, wide: NDArray[Any]) -> NDArray[Any]:
        return wide.reshape(len(wide), -1, len(self.names))[self.records, :, self.stations]

    def for_each_station(self, column: Floats) -> Floats | None:
        """The column's value at each station, if it never varies there."""
        groups = pd.Series(column).groupby(self.stations)
        low, high = groups.min().to_numpy(), groups.max().to_numpy()
        return low if (low == high).all() else None


def distinct(times: pd.Index, stations: Ints | None = None) -> pd.Index | None:
    """The times, with each rare repeat just after its twin; None if many repeat."""
    rows = pd.DataFrame({"time": times, "station": 0 if stations is None else stations})
    if not (repeats := int(rows.duplicated().sum())):
        return times
    if repeats > _MOST_REPEATS * len(rows):
        return None
    step = np.diff(times.unique().sort_values()).min() / 1000
    return times + pd.Index(rows.groupby(["time", "station"]).cumcount().to_numpy() * step)


def find(times: pd.Index, candidates: list[Label]) -> Pivot | None:
    """By the fewest stations that give each row a cell of its own."""
    count = times.nunique()
    coded = [(label, *pd.factorize(label.values)) for label in candidates if _may_be_key(label)]
    coded = [
        (label, codes, len(levels))
        for label, codes, levels in coded
        if 1 < len(levels) <= len(times) / (count * _LEAST_DENSITY)
    ]
    coded = sorted(coded, key=lambda entry: entry[2])[:_MOST_CANDIDATES]
    for size in range(1, _MOST_KEYS + 1):
        for chosen in itertools.combinations(coded, size):
            labels, codes, counts = zip(*chosen, strict=True)
            if math.prod(counts) * count < (1 - _MOST_REPEATS) * len(times):
                continue
            stations, kinds = pd.factorize(np.ravel_multi_index(codes, counts))
            dense = _LEAST_DENSITY * count * len(kinds) <= len(times)
            if dense and (own := distinct(times, stations)) is not None:
                return _pivot(own, list(labels), stations)
    return None


def _may_be_key(label: Label) -> bool:
    return label.name is not None and not label.values.hasnans


def by_keys(times: pd.Index, keys: list[Label], names: pd.MultiIndex) -> Pivot | None:
    """For new rows of known stations; None if a station is not known or times repeat."""
    stations = names.get_indexer(pd.MultiIndex.from_arrays([key.values for key in keys]))
    if (stations < 0).any() or (own := distinct(times, stations)) is None:
        return None
    records, steps = pd.factorize(own, sort=True)
    return Pivot([key.name for key in keys], names, steps, records, stations)


def _pivot(times: pd.Index, keys: list[Label], stations: Ints) -> Pivot:
    first = pd.Series(stations).drop_duplicates().index
    names = pd.MultiIndex.from_arrays(
        [key.values[first] for key in keys], names=[key.name for key in keys]
    )
    records, steps = pd.factorize(times, sort=True)
    return Pivot([key.name for key in keys], names, steps, records, stations)
