"""Clues to the size of each gap's error, in logarithms. Calibration learns what each is worth."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from gapless.numerics.arrays import Bools, Floats, Ints

# Beyond the end of a series that wanders, errors grow by up to this share. On economic and river
# series that took the 90 % intervals from 79 % to 87 %, and did not worsen their interval score.
_DRIFT = 0.7
# It is reached this far out, as a share of the variable's values, of which there must be so many.
_FULL_DRIFT, _FEWEST_VALUES = 0.2, 12


def discord(estimates: dict[str, Floats], clues: dict[str, Floats]) -> dict[str, Floats]:
    """How far the other stages move the first estimate, in its standard errors."""
    unit = np.exp(-np.mean([v for k, v in clues.items() if k.startswith("spread")], axis=0))
    return {
        f"{name} differs": np.log1p(((estimates[name] - estimates["variables 0"]) * unit) ** 2) / 2
        for name in ("variables 1", "time 0")
        if name in estimates
    }


def log_mean(sums: Floats, counts: Floats | Ints) -> Floats:
    """Half the logarithm of a mean of squared surprises, drawn towards 1 where they are few."""
    return np.log((np.maximum(sums, 0) + 1) / (np.maximum(counts, 0) + 2)) / 2


def along_time(gaps: Bools, asked: Bools, gain: Floats, surprises: Floats) -> dict[str, Floats]:
    steps, n = np.arange(len(gaps))[:, None], len(gaps)
    since = (steps - np.maximum.accumulate(np.where(gaps, -2 * n, steps)))[asked]
    until = (np.minimum.accumulate(np.where(gaps, 3 * n, steps)[::-1])[::-1] - steps)[asked]
    depth, (rows, _) = 2 / (1 / since + 1 / until), asked.nonzero()
    seen, surprises = (~gaps).astype(np.float64), surprises * ~gaps

    def nearby(width: int, *parts: Floats) -> Floats:
        return log_mean(
            *(width * uniform_filter1d(part, width, axis=0, mode="constant") for part in parts)
        )

    lost = 1 - seen.mean(axis=1)
    return {
        # As for a random walk, the variance grows with the depth, until time is of no more use.
        "time spread": np.log(-np.expm1(depth * np.log1p(-0.999 * np.exp(2 * gain)))) / 2,
        "time gain": gain,
        "time gain near data": gain / np.sqrt(depth),
        "time gain in lost records": gain * lost[rows] ** 4,
        "time depth": np.log(depth),
        "time depth in lost records": np.log(depth) * lost[rows] ** 4,
        "time unrest": nearby(7, surprises.sum(axis=1), seen.sum(axis=1))[rows],
        "time unrest of the variable": nearby(25, surprises, seen)[asked],
    }


def drift(Z: Floats, asked: Bools) -> Floats:
    """For gaps at the ends of a series, which no hidden value can test.

    The more of a variable's variance lies between its quarters, the less they say about a fifth.
    """
    seen = ~np.isnan(Z)
    count, steps = seen.sum(axis=0), np.arange(len(Z))[:, None]
    beyond = np.maximum(seen.argmax(axis=0) - steps, steps + seen[::-1].argmax(axis=0) + 1 - len(Z))
    share = np.zeros(len(count))
    for j in np.flatnonzero((count >= _FEWEST_VALUES) & (50 * beyond[[0, -1]].max(axis=0) > count)):
        values = Z[seen[:, j], j]
        quarters = [quarter.mean() for quarter in np.array_split(values, 4)]
        share[j] = np.var(quarters) / (values.var() + 1e-12)
    columns = asked.nonzero()[1]
    depth = (beyond[asked] / (_FULL_DRIFT * count[columns] + 1)).clip(0, 1)
    return np.log1p(_DRIFT * share[columns] ** 2 * depth)
