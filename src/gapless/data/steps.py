"""How evenly times follow each other, and which steps they skip. Times are floats in any unit."""

import numpy as np

from gapless.numerics.arrays import Bools, Floats, Ints

# Steps count as equal within this share, which covers months of 28 and of 31 days.
_ALIKE = 0.12


def usual(times: Floats) -> float:
    """The commonest step between distinct times. 1 if there is none."""
    steps = np.sort(np.diff(np.unique(times)))
    if not len(steps):
        return 1.0
    ends = steps.searchsorted(steps * (1 + _ALIKE), "right")
    first = (ends - np.arange(len(steps))).argmax()
    return float(np.median(steps[first : ends[first]]))


def are_usual(steps: Floats, step: float) -> Bools:
    return abs(steps / step - 1) < _ALIKE


def evenness(times: Floats) -> float:
    """The share of the steps between distinct times that are of the usual length."""
    steps = np.diff(np.unique(times))
    return float(are_usual(steps, usual(times)).mean()) if len(steps) else 0.0


def order(times: Floats, strictly: bool = False) -> float:
    """The share of the rows that go on in the commoner direction: 1 if sorted, ½ if shuffled."""
    steps = np.diff(times)
    steps = steps if strictly else steps[steps != 0]
    return float(max(np.mean(steps > 0), np.mean(steps < 0))) if len(steps) else 1.0


def skipped(times: Floats) -> Ints:
    """After each of these sorted times but the last, how many steps are absent.

    None are if the times keep to no grid, as those of samples taken by hand.
    """
    counts = np.diff(times) / usual(times)
    if len(counts) < 3 or (is_usual := are_usual(counts, 1)).mean() < 0.5:
        return np.zeros(len(counts), np.int64)
    counts /= counts[is_usual].mean()  # The mean month, so that a gap of years is counted right.
    return np.maximum(np.rint(counts) - 1, 0).astype(np.int64)
