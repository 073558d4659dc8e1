"""Records at uneven times on an even axis, where a skipped step is a record without values."""

from typing import NamedTuple

import numpy as np
import scipy.fft

from gapless.numerics.arrays import Floats, Ints

# A break is shortened to this share of the records, or to this many steps if that is more. All
# breaks are shortened further until the axis has at most _MOST_STEPS steps for each record.
_LONGEST_BREAK, _SHORT_BREAK = 0.02, 64
_MOST_STEPS = 4
# New records' times are in the unit of the fitted ones if their steps agree within this factor.
_ALIKE = 8.0
# A month, a quarter and a year, in the seconds that dates come as. Their days vary in number.
_MONTHS = 86_400 * 365.2425 / 12 * np.array([1, 3, 12])


class Axis(NamedTuple):
    rows: Ints  # each record's step
    # Of every step, in usual steps. Unlike the steps' numbers, these are exact.
    time: Floats
    step: float  # the usual one, in the caller's unit
    origin: float  # the caller's time at which `time` is 0


def usual_step(time: Floats) -> float:
    """The mean of the short steps, which for months are not all alike."""
    apart = np.diff(np.sort(time))
    return float(apart[abs(apart / np.quantile(apart, 0.25, method="lower") - 1) < 0.3].mean())


def steps(time: Floats) -> tuple[Ints, int]:
    """Each record's step, and the axis's length. The times differ, and may come in any order."""
    order = np.argsort(time)
    apart = np.diff(time[order])
    places = np.zeros(len(time), np.int64)
    if len(apart):
        longest = max(int(_LONGEST_BREAK * len(time)), _SHORT_BREAK)
        counts = np.rint(apart / usual_step(time)).clip(1, longest)
        while counts.sum() > _MOST_STEPS * len(time):
            counts = np.minimum(counts, max(counts.max() // 2, _MOST_STEPS))
        places[order[1:]] = np.cumsum(counts)
    length = int(places.max()) + 1
    return places, length if length < 500 else scipy.fft.next_fast_len(length)


def on_axis(X: Floats, time: Floats | None, like: Axis | None = None) -> tuple[Axis, Floats]:
    """Also returns the records at their steps, with NaN at the other steps.

    New records go on the clock of the fitted ones, `like`, so that their cycles keep their phase.
    """
    if time is None:
        return Axis(np.arange(len(X)), np.arange(len(X), dtype=float), 1.0, 0.0), X
    (rows, length), origin = steps(time), float(time.min())
    step = usual_step(time) if len(time) > 1 else like.step if like else 1.0
    if like and 1 / _ALIKE < step / like.step < _ALIKE:  # Else it is in another unit.
        step, origin = like.step, like.origin
    elapsed = (time - origin) / step
    for usual in _MONTHS[abs(_MONTHS / step - 1) < 0.03].tolist():
        if abs((months := (time - origin) / usual) - months.round()).max() < 0.15:
            step, elapsed = usual, months.round()
    even = np.full((length, X.shape[1]), np.nan)
    even[rows] = X
    every, last = np.arange(length), rows.max()
    exact = np.interp(every, np.sort(rows), np.sort(elapsed))
    return Axis(rows, exact + (every - last).clip(0), step, origin), even
