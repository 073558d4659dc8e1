"""How strongly the noise is correlated along a series, or along each axis of an array.

Cross-validation takes correlated noise for signal, and standard errors that ignore it are too
small. The noise is modelled as AR(1). A sample's distance from the line through its neighbours at
lag k then has a variance V_k ∝ (1 − φᵏ)(3 − φᵏ), which levels off, while a smooth signal adds
a term in k⁴. So φ follows from V_1 and the first level stretch.
"""

import math
from typing import NamedTuple

import numpy as np

from gapless.methods.kernel.samples import Gridded, Scattered, distinct
from gapless.numerics.arrays import Floats

# V at most doubles with the lag under this model, and trebles under a moving average. A steeper
# rise is the signal's.
_SIGNAL_RATIO = 3.3
_LEVEL_RATIO = 1.1
# Enough values to tell φ to about 0.01.
_MOST_VALUES = 2**17


class Correlation(NamedTuple):
    """For each axis: φ, and the spacing of the samples that it holds between."""

    neighbours: tuple[float, ...] = ()
    spacing: tuple[float, ...] = ()

    def inflation(self, h: Floats) -> float:
        """Σ φ^|k| exp(−(k · spacing)² / 2h²): how many samples share a sample's noise."""
        factor = 1.0
        for phi, spacing, width in zip(self.neighbours, self.spacing, h.tolist(), strict=False):
            if phi > 0:
                lags = np.arange(1, int(min(6 * width / spacing, 20 / (1 - phi))) + 1)
                factor *= 1 + 2 * float(phi**lags @ np.exp(-0.5 * (lags * spacing / width) ** 2))
        return factor


def along_axes(samples: Scattered | Gridded) -> Correlation:
    """Scattered samples in several dimensions have no series, and count as uncorrelated."""
    if isinstance(samples, Gridded):
        columns, axes = samples.columns, samples.grid.axes
        lines = [_lines(np.moveaxis(columns, k + 1, -1)) for k in range(len(axes))]
    elif len(samples.points) == 1:
        series = distinct(samples)
        axes, lines = (series.points[0],), [series.columns[1:] / series.columns[0]]
    else:
        return Correlation()
    spacing = tuple(float(np.ptp(axis)) / max(len(axis) - 1, 1) for axis in axes)
    return Correlation(tuple(map(_neighbours, axes, lines, strict=False)), spacing)


def _lines(columns: Floats) -> Floats:
    """Some lines of the array along its last axis, with NaN for gaps."""
    count = math.prod(columns.shape[1:-1])
    chosen = np.arange(0, count, columns[0].size // _MOST_VALUES + 1)
    weights, weighted = (part[np.unravel_index(chosen, part.shape[:-1])] for part in columns)
    return np.divide(weighted, weights, out=np.full(weights.shape, np.nan), where=weights > 0)


def _neighbours(x: Floats, lines: Floats) -> float:
    x, lines = x[:_MOST_VALUES], lines[:, :_MOST_VALUES]
    if len(x) < 32:
        return 0.0
    first, count = _roughness(x, lines, 1)
    lag, variance, least, level = 1, first, math.inf, first
    while variance > 0 and 12 * lag <= len(x):
        following = _roughness(x, lines, 2 * lag)[0]
        ratio = following / variance
        if not ratio < _SIGNAL_RATIO:
            break
        # Chance moves the ratio by about 1.5 / √(independent values).
        if lag == 1 and ratio < 1.03 + 3 / math.sqrt(count):
            return 0.0
        if ratio < 1.15 * least:
            least = min(least, ratio)
            level = variance if lag == 1 else math.sqrt(variance * following)
        if ratio < _LEVEL_RATIO:
            break
        lag, variance = 2 * lag, following
    return 2 - math.sqrt(1 + 3 * first / level) if level > first > 0 else 0.0


def _roughness(x: Floats, lines: Floats, lag: int) -> tuple[float, int]:
    """V_k, scaled to the variance of white noise, and how many values it rests on."""
    with np.errstate(invalid="ignore", divide="ignore"):
        after = (x[lag:-lag] - x[: -2 * lag]) / (x[2 * lag :] - x[: -2 * lag])
    miss = lines[:, lag:-lag] - (1 - after) * lines[:, : -2 * lag] - after * lines[:, 2 * lag :]
    squares = miss**2 / (1 + after**2 + (1 - after) ** 2)
    squares = squares[~np.isnan(squares)]
    return float(squares.sum()) / max(len(squares), 1), len(squares)
