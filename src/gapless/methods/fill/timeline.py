"""Records at uneven times on an even axis, where a skipped step is a record without values."""

import numpy as np
import scipy.fft

from gapless.numerics.arrays import Floats, Ints

# Long breaks are shortened so that the axis has at most this many steps for each record.
_MOST_STEPS = 4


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
        counts = np.maximum(np.rint(apart / usual_step(time)), 1)
        while counts.sum() > _MOST_STEPS * len(time):
            counts = np.minimum(counts, max(counts.max() // 2, _MOST_STEPS))
        places[order[1:]] = np.cumsum(counts)
    length = int(places.max()) + 1
    return places, length if length < 500 else scipy.fft.next_fast_len(length)


def on_axis(X: Floats, time: Floats | None) -> tuple[Ints, Floats]:
    """Each record's step, and the records at their steps, with NaN at the others."""
    if time is None:
        return np.arange(len(X)), X
    rows, length = steps(time)
    even = np.full((length, X.shape[1]), np.nan)
    even[rows] = X
    return rows, even
