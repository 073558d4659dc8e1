"""Each series' trend, transient and noise (see `kalman.py`): their fit, and the gaps under them.

The model contains the usual ways to interpolate. A transient that never decays gives the straight
line, a slope that never decays gives the cubic spline, and noise alone gives the mean.
"""

import itertools
from typing import NamedTuple

import numpy as np

from gapless.methods.fill.series import kalman
from gapless.methods.fill.series.kalman import LANES
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints

# A long series is judged by this many runs of this many values. The jumps between the runs show
# how it behaves across long gaps.
_RUNS, _RUN = 64, 32

# The search is over four logarithms: of the slope's variance, of its time and the transient's, and
# of the noise's variance. Variances are relative to what the transient gains in a step.
_LOWEST, _HIGHEST = np.array([-30.0, 0, -1, -16]), np.array([30.0, 20, 16, 16])
# Where a few values cannot tell, the model stays near the straight line.
_USUAL, _LEEWAY = np.array([-2.0, 3, 4, -2]), np.array([6.0, 4, 3, 4])
_STARTS = np.array(
    [
        (slope, slope_time, transient_time, noise)
        for slope, slope_time in [(-12, 6), (-4, 4), (2, 1), (8, 12)]
        for transient_time, noise in itertools.product((1, 6), (-4, 2))
    ],
    float,
)
# Single parameters, and the pairs that trade off against each other.
_MOVES = np.vstack([np.eye(4), [[1, 1, 0, 0], [1, 0, 0, 1], [1, -1, 0, 0], [0, 0, 1, 1]]])
_MOVES = np.vstack([_MOVES, -_MOVES])
_FIRST_MOVE, _LAST_MOVE, _MOST_MOVES = 2.0, 0.4, 30
# Of a step, in variances of the variable: an exact line or a constant has no error to measure.
_LEAST_VARIANCE = 1e-24


def _models(shapes: Floats) -> Floats:
    """(…, 5) as `kalman.Dynamics`, with a step's variance of about 1."""
    slope, slope_time, time, noise = np.exp(np.moveaxis(shapes, -1, 0))
    size = 1 + slope + noise
    transient = 1 / -np.expm1(-2 / time)
    return np.stack([slope / size, slope_time, transient / size, time, noise / size], axis=-1)


class _Sample(NamedTuple):
    y: Floats
    kinds: Ints
    lengths: Floats

    @staticmethod
    def of(series: Floats, time: Floats) -> _Sample:
        known = np.flatnonzero(~np.isnan(series))
        if (spare := len(known) - _RUNS * _RUN) > 0:
            # The jumps take a few different lengths, so that few transitions are worked out.
            jumps = np.resize([1, 8, 2, 32], _RUNS - 1)
            skipped = np.append(0, np.cumsum(jumps * spare // jumps.sum()))
            known = known[np.arange(_RUNS * _RUN) + skipped.repeat(_RUN)]
        lengths, kinds = np.unique(np.diff(time[known]).astype(np.float32), return_inverse=True)
        return _Sample(series[known], kinds, lengths.astype(float))

    def deviances(self, models: Floats) -> tuple[Floats, Floats]:
        """−2 log-likelihood of LANES models, each with the factor on its variances that is best."""
        count, work = len(self.y) - 1, np.empty((kalman.ROWS, LANES))
        steps = np.empty((len(self.lengths), kalman.STEP_ROWS * LANES))
        kalman.likelihoods(*self, models, steps, work.reshape(-1))
        factors = work[kalman.SQUARES] / count + _LEAST_VARIANCE
        return count * np.log(factors) + work[kalman.LOGS], factors


def fit(Y: Floats, time: Floats) -> Floats:
    """(column, 5): each one's `kalman.Dynamics`, at the mode of their posterior.

    It is a pattern search. All columns move at once, each until no short move does it any good.
    """
    samples = [_Sample.of(column, time) for column in Y.T]
    shapes, factors = np.tile(_USUAL, (len(samples), 1)), np.ones(len(samples))
    best, moves = np.full(len(samples), np.inf), np.full(len(samples), _FIRST_MOVE)
    active = np.flatnonzero([len(sample.y) > 1 for sample in samples])
    tried = np.broadcast_to(_STARTS, (len(active), *_STARTS.shape))
    for _ in range(_MOST_MOVES):
        if not len(active):
            break
        found = [samples[j].deviances(m) for j, m in zip(active, _models(tried), strict=True)]
        deviances, sizes = np.array(found).swapaxes(0, 1)
        deviances += np.sum(((tried - _USUAL) / _LEEWAY) ** 2, axis=-1)
        picks = np.arange(len(active)), np.nan_to_num(deviances, nan=np.inf).argmin(axis=1)
        better = deviances[picks] < best[active] - 0.1
        moved = active[better]
        best[moved], factors[moved] = deviances[picks][better], sizes[picks][better]
        shapes[moved] = tried[picks][better]
        moves[active[~better]] /= 2
        active = active[moves[active] > _LAST_MOVE]
        tried = (shapes[active, None] + moves[active, None, None] * _MOVES).clip(_LOWEST, _HIGHEST)
    models = _models(shapes)
    models[:, ::2] *= factors[:, None]
    return models


def interpolate(Y: Floats, time: Floats, models: Floats) -> tuple[Floats, Floats]:
    """The means and variances of Y's gaps. Other cells hold nothing of use.

    A column without a value gets 0 and 1, which for standardized data is all that is known.
    """
    series = np.ascontiguousarray(Y.T)
    found = _smoothed(series, time, models)
    # The model is the same backwards, which serves the gaps before a series' first value.
    if len(late := np.flatnonzero(np.isnan(Y[0]))):
        backwards = _smoothed(series[late, ::-1].copy(), -time[::-1], models[late])[..., ::-1]
        leading = np.logical_and.accumulate(np.isnan(series[late]), axis=1)
        found[:, late] = np.where(leading, backwards, found[:, late])
    return found[0].T, found[1].T


def _smoothed(series: Floats, time: Floats, models: Floats) -> Floats:
    out, dt = np.zeros((2, *series.shape)), np.diff(time, prepend=time[0])
    out[1] = 1

    def task(part: slice) -> None:
        work = np.empty((len(time), 6))
        kalman.smooth(series[part], dt, models[part], work, out[0, part], out[1, part])

    threads.each(task, threads.split(len(series), 3e-8 * series.size))
    return out
