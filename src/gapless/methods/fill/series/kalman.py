"""The Kalman filter and smoother of one series, in continuous time.

A value is y = level + transient + noise. The level moves with a slope, and the slope and the
transient are Ornstein-Uhlenbeck processes: each is pushed by white noise and decays towards 0.
The state is (level, slope, transient), and an observation sees h = (1, 0, 1) of it.

Nothing is assumed about the level, so the filter starts from the first value.
"""

import math
from typing import NamedTuple

from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inline, inner, kernel

Vector = tuple[float, float, float]
# The upper triangle of a symmetric matrix, row by row.
Symmetric = tuple[float, float, float, float, float, float]


class Dynamics(NamedTuple):
    """One series' parameters. Times are in usual steps."""

    slope_variance: float
    slope_time: float  # in which the slope decays to 1 / e
    transient_variance: float
    transient_time: float
    noise_variance: float


class _Step(NamedTuple):
    """Over some time the state becomes F x plus noise, with F = [[1, reach, 0], [0, slope, 0],
    [0, 0, transient]]. The q are the entries of that noise's covariance."""

    reach: float
    slope: float
    transient: float
    q_level: float
    q_both: float
    q_slope: float
    q_transient: float


@inline
def _dynamics(row: Floats) -> Dynamics:
    return Dynamics(row[0], row[1], row[2], row[3], row[4])


@inner
def _step(model: Dynamics, dt: float) -> _Step:
    x, time = dt / model.slope_time, model.slope_time
    lost, gone = -math.expm1(-x), -math.expm1(-dt / model.transient_time)
    # For short steps the closed form cancels, and its Taylor series takes over.
    spread = x**3 * (2 / 3 - x / 2 + 7 / 30 * x * x) if x < 0.01 else 2 * (x - lost) - lost**2
    return _Step(
        time * lost,
        1 - lost,
        1 - gone,
        model.slope_variance * time**2 * spread,
        model.slope_variance * time * lost**2,
        model.slope_variance * lost * (2 - lost),
        model.transient_variance * gone * (2 - gone),
    )


@inline
def _start(model: Dynamics, y: float) -> tuple[Vector, Symmetric]:
    """Given only this value, the level is y − transient − noise."""
    a = model.transient_variance
    return (y, 0.0, 0.0), (a + model.noise_variance, 0.0, -a, model.slope_variance, 0.0, a)


@inline
def _moved(x: Vector, step: _Step) -> Vector:
    return x[0] + step.reach * x[1], step.slope * x[1], step.transient * x[2]


@inline
def _spread(P: Symmetric, step: _Step) -> Symmetric:
    """F P Fᵀ + Q."""
    both = P[1] + step.reach * P[3]
    return (
        P[0] + step.reach * (P[1] + both) + step.q_level,
        step.slope * both + step.q_both,
        step.transient * (P[2] + step.reach * P[4]),
        step.slope**2 * P[3] + step.q_slope,
        step.slope * step.transient * P[4],
        step.transient**2 * P[5] + step.q_transient,
    )


@inline
def _seen(P: Symmetric) -> Vector:
    """P h: the state's covariance with the value."""
    return P[0] + P[2], P[1] + P[4], P[2] + P[5]


@inline
def _updated(x: Vector, P: Symmetric, c: Vector, miss: float, w: float) -> tuple[Vector, Symmetric]:
    """After a value that missed its forecast, whose precision was w. c is P h."""
    k = c[0] * w, c[1] * w, c[2] * w
    return (x[0] + k[0] * miss, x[1] + k[1] * miss, x[2] + k[2] * miss), (
        P[0] - k[0] * c[0],
        P[1] - k[0] * c[1],
        P[2] - k[0] * c[2],
        P[3] - k[1] * c[1],
        P[4] - k[1] * c[2],
        P[5] - k[2] * c[2],
    )


# The likelihood is worked out for this many models at once, in vector registers.
LANES = 16
# The rows of its work space: the state, its covariance, the noise, and three sums.
_NOISE, SQUARES, _PRODUCT, LOGS = 9, 10, 11, 12
ROWS = 13
STEP_ROWS = len(_Step._fields)


@kernel
def likelihoods(
    y: Floats, kinds: Ints, lengths: Floats, models: Floats, steps: Floats, w: Floats
) -> None:
    """For a series without gaps, whose value i + 1 follows value i after `lengths[kinds[i]]`.

    `models` is (LANES, 5). `steps` is space for (length, STEP_ROWS · LANES), and w for ROWS rows
    of LANES. Its row SQUARES gets Σ v² / f and its row LOGS gets Σ log f, where v is a forecast's
    miss and f is its variance.
    """
    for lane in range(LANES):
        model = _dynamics(models[lane])
        for kind in range(len(lengths)):
            step = _step(model, lengths[kind])
            for k in range(STEP_ROWS):
                steps[kind, k * LANES + lane] = step[k]
        x, P = _start(model, y[0])
        first = (*x, *P, model.noise_variance, 0.0, 1.0, 0.0)
        for k in range(ROWS):
            w[k * LANES + lane] = first[k]
    for i in range(1, len(y)):
        _advance(y[i], steps[kinds[i - 1]], w)
        if i % 8 == 0 or i == len(y) - 1:  # One logarithm serves many factors.
            for lane in range(LANES):
                w[LOGS * LANES + lane] += math.log(w[_PRODUCT * LANES + lane])
                w[_PRODUCT * LANES + lane] = 1.0


@inner
def _advance(y: float, s: Floats, w: Floats) -> None:
    n = LANES
    for j in range(n):
        step = _Step(
            s[j], s[n + j], s[2 * n + j], s[3 * n + j], s[4 * n + j], s[5 * n + j], s[6 * n + j]
        )
        x = _moved((w[j], w[n + j], w[2 * n + j]), step)
        P = w[3 * n + j], w[4 * n + j], w[5 * n + j], w[6 * n + j], w[7 * n + j], w[8 * n + j]
        P = _spread(P, step)
        c, miss, noise = _seen(P), y - x[0] - x[2], w[_NOISE * n + j]
        variance = max(c[0] + c[2], 0.0) + noise
        precision = 1 / variance
        x, P = _updated(x, P, c, miss, precision)
        w[j], w[n + j], w[2 * n + j] = x
        w[3 * n + j], w[4 * n + j], w[5 * n + j], w[6 * n + j], w[7 * n + j], w[8 * n + j] = P
        w[SQUARES * n + j] += miss * miss * precision
        w[_PRODUCT * n + j] *= variance


@kernel
def smooth(
    Y: Floats, dt: Floats, models: Floats, work: Floats, means: Floats, variances: Floats
) -> None:
    """For each row of Y and each gap after its first value, the mean and the variance.

    `dt[i]` is the time from step i − 1 to i, and `work` is (step, 6).
    """
    for j in range(len(Y)):
        first = 0
        while first < Y.shape[1] and Y[j, first] != Y[j, first]:
            first += 1
        if first < Y.shape[1]:
            _filter(Y[j], first, dt, _dynamics(models[j]), work, means[j], variances[j])
            _look_back(Y[j], first, work, means[j], variances[j])


@inner
def _filter(
    y: Floats, first: int, dt: Floats, model: Dynamics, work: Floats, mean: Floats, variance: Floats
) -> None:
    """Each step's forecast from the values before it. `work` keeps its P h and its F."""
    x, P = _start(model, y[first])
    length, step = 1.0, _step(model, 1.0)
    for i in range(first + 1, len(y)):
        if abs(dt[i] - length) > 1e-9 * length:
            length, step = dt[i], _step(model, dt[i])
        x, P = _moved(x, step), _spread(P, step)
        c = _seen(P)
        mean[i], variance[i] = x[0] + x[2], max(c[0] + c[2], 0.0) + model.noise_variance
        work[i, 0], work[i, 1], work[i, 2] = c
        work[i, 3], work[i, 4], work[i, 5] = step.reach, step.slope, step.transient
        if y[i] == y[i]:
            x, P = _updated(x, P, c, y[i] - mean[i], 1 / variance[i])


@inner
def _look_back(y: Floats, first: int, work: Floats, mean: Floats, variance: Floats) -> None:
    """The modified Bryson-Frazier smoother. The later values are summed up in a vector r and its
    covariance N, by which a gap's mean gains c·r and its variance loses c N c, with c = P h."""
    r, N = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(len(y) - 1, first, -1):
        c = work[i, 0], work[i, 1], work[i, 2]
        m = (
            N[0] * c[0] + N[1] * c[1] + N[2] * c[2],
            N[1] * c[0] + N[3] * c[1] + N[4] * c[2],
            N[2] * c[0] + N[4] * c[1] + N[5] * c[2],
        )
        gain, loss = (
            c[0] * r[0] + c[1] * r[1] + c[2] * r[2],
            c[0] * m[0] + c[1] * m[1] + c[2] * m[2],
        )
        if y[i] == y[i]:
            w = 1 / variance[i]
            u, d = (y[i] - mean[i] - gain) * w, w + loss * w * w
            r = r[0] + u, r[1], r[2] + u
            N = (
                N[0] + d - 2 * w * m[0],
                N[1] - w * m[1],
                N[2] + d - w * (m[0] + m[2]),
                N[3],
                N[4] - w * m[1],
                N[5] + d - 2 * w * m[2],
            )
        else:
            mean[i] += gain
            variance[i] = max(variance[i] - loss, 1e-12 * variance[i])
        reach, slope, transient = work[i, 3], work[i, 4], work[i, 5]
        both = reach * N[0] + slope * N[1]
        r = r[0], reach * r[0] + slope * r[1], transient * r[2]
        N = (
            N[0],
            both,
            transient * N[2],
            reach * both + slope * (reach * N[1] + slope * N[3]),
            transient * (reach * N[2] + slope * N[4]),
            transient**2 * N[5],
        )
