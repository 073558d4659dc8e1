"""The records' times as numbers, and which gaps are too long to be filled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapless.data import checks, coordinates
from gapless.errors import InputError
from gapless.methods.fill import timeline
from gapless.numerics.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Clock:
    time: Floats | None
    longest: float | None = None  # the longest gap that may be filled, in steps
    origin: Any = None  # the date or duration from which `time` counts seconds, if it has one

    @staticmethod
    def of(time: Any, n: int, max_gap: Any = None) -> Clock:
        """From the caller's `time` and `max_gap`, for n records."""
        when, axes = _times(time, n)
        longest = None if max_gap is None else _longest(when, axes, max_gap)
        return Clock(when, longest, None if axes is None else axes.origins[0])

    def since(self, other: Clock) -> Floats | None:
        """Its times, counted from the other clock's origin if both have the same kind."""
        if self.time is None or self.origin is None or type(self.origin) is not type(other.origin):
            return self.time
        return self.time + float((self.origin - other.origin) / np.timedelta64(1, "s"))

    @property
    def is_sorted(self) -> bool:
        """In either direction."""
        return self.time is None or abs(np.sign(np.diff(self.time)).sum()) == len(self.time) - 1

    def check_sorted(self) -> None:
        if not self.is_sorted:
            raise InputError("Data that are filled in pieces must be sorted by their time.")

    def of_records(self, records: Ints | slice) -> Clock:
        return Clock(None if self.time is None else self.time[records], self.longest, self.origin)

    def too_long(self, gaps: Bools, series: Ints | None = None) -> Bools:
        """Those of the gaps, with records along their first axis, that are to stay empty."""
        if self.longest is None:
            return np.zeros(gaps.shape, bool)
        found = _too_long(gaps.reshape(len(gaps), -1), self.time, self.longest, series)
        return found.reshape(gaps.shape)


def _times(time: Any, n: int) -> tuple[Floats | None, coordinates.Axes | None]:
    if time is None:
        return None, None
    if np.shape(time) != (n,):
        raise InputError(f"time must have shape ({n},), one for each record, not {np.shape(time)}.")
    axes = coordinates.axes_of([time])
    values = axes.floats("time", 0, time).copy()
    if np.isnan(values).any():
        raise InputError(f"time[{np.isnan(values).argmax()}] is missing.")
    order = np.argsort(values, kind="stable")
    if len(same := np.flatnonzero(np.diff(values[order]) == 0)):
        raise InputError(
            f"time[{order[same[0]]}] and time[{order[same[0] + 1]}] are equal, "
            "but each record needs its own."
        )
    return values, axes


def _longest(time: Floats | None, axes: coordinates.Axes | None, max_gap: Any) -> float:
    """`max_gap` in steps."""
    if np.asarray(max_gap).dtype.kind not in "mOU":
        return checks.whole("max_gap", max_gap, 0)
    if time is None or axes is None or not axes.has_times:
        raise InputError(
            "max_gap must be a number of steps here. A duration needs dates, "
            f"and these records have {'no time' if time is None else 'plain numbers as times'}."
        )
    step = timeline.usual_step(time) if len(time) > 1 else 1.0
    return axes.length("max_gap", 0, max_gap) / step * (1 + 1e-9)


def _too_long(gaps: Bools, time: Floats | None, most: float, series: Ints | None = None) -> Bools:
    """Gaps of more than so many steps. Skipped steps count, but no break between two series."""
    if series is not None and time is not None:
        found = np.empty_like(gaps)
        for rows in np.split(np.argsort(series), np.cumsum(np.bincount(series))[:-1]):
            found[rows] = _too_long(gaps[rows], time[rows], most)
        return found
    n = len(gaps)
    step = timeline.usual_step(time) if time is not None and n > 1 else 1.0
    order = np.arange(n) if time is None else np.argsort(time)
    apart = np.ones(n - 1) if time is None else np.maximum(np.rint(np.diff(time[order]) / step), 1)
    places = np.append(0, np.cumsum(apart))[:, None]
    gaps = gaps[order]
    before = np.maximum.accumulate(np.where(gaps, -1, places))
    after = np.minimum.accumulate(np.where(gaps, places[-1] + 1, places)[::-1])[::-1]
    return (after - before - 1 > most)[np.argsort(order)]
