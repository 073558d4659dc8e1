"""Far beyond the ends of a short series in a panel, the fill follows the panel's common course.

Five years of a country's fertility say nothing of how far it moved in the fifty before. The stages
work in each series' own standard deviations, so they would keep it near those five values and be
sure of it. No hidden value can show that fault, but the other series show how far such a series
moves in fifty years, and in which direction.
"""

import numpy as np

from gapless.numerics.arrays import Bools, Floats

# A series is one of the panel's kind if its usual change from value to value is within this
# factor of the panel's.
_ALIKE = 10.0
# Where this share of the series is positive throughout, changes are measured as ratios.
_MOSTLY = 0.8
# The variogram is measured at so many lags, each from at least so many pairs of values.
_LAGS, _FEWEST_PAIRS = 12, 10


def extended(
    X: Floats, time: Floats, asked: Bools, values: Floats, errors: Floats
) -> tuple[Floats, Floats]:
    """The values and standard errors of the asked cells of X, row by row, in the data's units."""
    positive = np.fmin.reduce(X) > 0
    is_logged = positive.mean() >= _MOSTLY
    Y = np.log(np.where(positive & (X > 0), X, np.nan)) if is_logged else X
    Y = np.where(_are_alike(Y), Y, np.nan)
    known, (rows, columns) = ~np.isnan(Y), asked.nonzero()
    first, last = known.argmax(axis=0), len(Y) - 1 - known[::-1].argmax(axis=0)
    ends = rows.clip(first[columns], last[columns])
    if not len(beyond := np.flatnonzero(ends != rows)):
        return values, errors
    rows, columns, ends = rows[beyond], columns[beyond], ends[beyond]
    changes = np.diff(Y, axis=0, prepend=Y[:1])
    course = np.cumsum(np.nansum(changes, axis=1) / np.sum(~np.isnan(changes), axis=1).clip(1))
    lags, variogram = _variogram(Y - course[:, None], time)

    # Of what a series varies over its span and the gap together, the share that it has not shown.
    span, distance = (time[last] - time[first])[columns], abs(time[rows] - time[ends])
    shown, whole = (np.interp(length, lags, variogram) for length in (span, span + distance))
    share = 1 - np.divide(shown, whole, out=np.ones(len(rows)), where=whole > 0)
    mean = Y[ends, columns] + course[rows] - course[ends]
    variance = np.interp(distance, lags, variogram)
    if is_logged:
        mean, variance = np.exp(mean), np.exp(2 * mean) * variance
    values, errors = values.copy(), errors.copy()
    values[beyond] += share * (mean - values[beyond])
    errors[beyond] = np.sqrt((1 - share) * errors[beyond] ** 2 + share * variance)
    return values, errors


def _are_alike(Y: Floats) -> Bools:
    """A series with too few values to tell is given the benefit of the doubt."""
    steps = np.full(Y.shape[1], np.nan)
    for j, series in enumerate(Y.T):
        if len(own := series[~np.isnan(series)]) > 2:
            steps[j] = abs(np.diff(own)).mean()
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else np.nan
    return ~((steps < usual / _ALIKE) | (steps > usual * _ALIKE))


def _variogram(Y: Floats, time: Floats) -> tuple[Floats, Floats]:
    """Some lengths of time, and the mean square of a series' change over each. It never falls."""
    lags, squares = [0.0], [0.0]
    for lag in np.unique(np.geomspace(1, len(Y) - 1, _LAGS).round().astype(int)):
        changes = Y[lag:] - Y[:-lag]
        if len(changes := changes[~np.isnan(changes)]) >= _FEWEST_PAIRS:
            lags.append(np.mean(time[lag:] - time[:-lag]))
            squares.append(np.mean(changes**2))
    return np.array(lags), np.maximum.accumulate(squares)
