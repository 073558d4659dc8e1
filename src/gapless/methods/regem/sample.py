"""The completed data and their covariance: the M step of EM, in the scaled units of the E step."""

from dataclasses import dataclass

import numpy as np

from gapless.methods.regem.settings import Settings
from gapless.numerics import linalg, threads
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import kernel
from gapless.numerics.patterns import Patterns, group, slots_of

_SECONDS_PER_VALUE = 5e-10


@dataclass
class Sample:
    """The data are `mean + scale * Z`, their records sorted by pattern. C is Z's covariance."""

    patterns: Patterns
    Z: Floats
    mean: Floats
    scale: Floats
    C: Floats
    dof: int  # of C


def start(X: Floats, settings: Settings) -> Sample:
    """The first guess. Every column of X has a value."""
    patterns, p = group(np.isnan(X)), X.shape[1]
    summary = np.tile([[0.0], [0.0], [np.inf], [-np.inf]], p)
    _summarize(X, summary)
    sums, counts, lowest, highest = summary
    # A constant column is centred exactly, so that rounding never passes for variance.
    mean = np.where(highest > lowest, sums / counts, lowest)
    scale = np.where(highest > lowest, highest - lowest, 1.0)
    if settings.first_fill is not None:
        X = np.where(np.isnan(X), settings.first_fill, X)
    Z = np.empty(X.shape)
    threads.each(
        lambda rows: _standardize(X, patterns.order[rows], mean, 1 / scale, Z[rows]),
        threads.split(len(X), 4 * X.size * _SECONDS_PER_VALUE),
    )
    sample = Sample(patterns, Z, mean, scale, np.empty((0, 0)), len(X) - 1)
    shift = Z.mean(axis=0) if settings.first_fill is not None else np.zeros(p)
    if settings.first_covariance is None or patterns.size == 0:
        renew(sample, shift, np.zeros((p, p)), settings)
    else:
        _rescale(sample, shift, settings.first_covariance / np.outer(scale, scale), settings)
    return sample


def replace_gaps(sample: Sample, fills: Floats) -> tuple[Floats, float, float]:
    """Put new values in the gaps, and leave in `fills` how far each moved.

    Returns the shift of each column's mean, and the norms of the change and of the old anomalies,
    both in column standard deviations. A constant column's gaps stay as they are.
    """
    variance = sample.C.diagonal()
    weights = np.divide(1, variance, out=np.zeros(len(variance)), where=variance > 0)
    sums = np.zeros(len(variance))
    change, size = _replace(sample.Z, sample.patterns, fills, weights, sums)
    return sums / len(sample.Z), change**0.5, size**0.5


def renew(sample: Sample, shift: Floats, residual: Floats, settings: Settings) -> None:
    """Centre again, and set C from the data and the lower triangle of Σ S, which it overwrites."""
    gram, n = linalg.lower_gram(sample.Z), len(sample.Z)
    threads.each(
        lambda rows: _covariance(gram, shift, n, settings.inflation, residual, *_ends(rows)),
        threads.split_unevenly(np.arange(len(gram), dtype=float) * _SECONDS_PER_VALUE),
    )
    _rescale(sample, shift, residual, settings)


def _rescale(sample: Sample, shift: Floats, lower: Floats, settings: Settings) -> None:
    variance = lower.diagonal()
    factor = np.sqrt(variance, out=np.ones(len(variance)), where=variance > 0)
    if settings.scale is not None:
        factor = settings.scale / sample.scale
    Z, inverse = sample.Z, 1 / factor
    threads.each(
        lambda rows: _shift_and_scale(Z[rows], shift, inverse),
        threads.split(len(Z), Z.size * _SECONDS_PER_VALUE),
    )
    _scale_triangle(lower, inverse)
    sample.C = linalg.mirror(lower)
    sample.mean = sample.mean + shift * sample.scale
    sample.scale = sample.scale * factor


def completed(sample: Sample, X: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """X with its gaps filled, and each slot's error in its cells, in the caller's order."""
    filled, spread = X.copy(), np.zeros(X.shape)
    _restore(sample.Z, sample.patterns, sample.mean, sample.scale, errors, filled, spread)
    return filled, spread


def distance(sample: Sample, truth: Floats) -> float:
    """The rms error of the filled values where the truth is known, in column deviations."""
    gaps = sample.patterns.mask(len(sample.C))
    anomalies = (truth[sample.patterns.order] - sample.mean) / sample.scale
    variance = np.where(sample.C.diagonal() > 0, sample.C.diagonal(), 1)
    squares = ((sample.Z - anomalies) ** 2 / variance)[gaps & ~np.isnan(anomalies)]
    return float(np.sqrt(squares.mean())) if squares.size else np.nan


def _ends(rows: slice) -> tuple[int, int]:
    return rows.start, rows.stop


@kernel
def _summarize(X: Floats, summary: Floats) -> None:
    sums, counts, lowest, highest = summary[0], summary[1], summary[2], summary[3]
    for i in range(len(X)):
        for j in range(X.shape[1]):
            x = X[i, j]
            sums[j] += x if x == x else 0.0
            counts[j] += 1.0 if x == x else 0.0
            lowest[j] = x if x < lowest[j] else lowest[j]
            highest[j] = x if x > highest[j] else highest[j]


@kernel
def _standardize(X: Floats, order: Ints, mean: Floats, inverse: Floats, Z: Floats) -> None:
    for i in range(len(order)):
        for j in range(X.shape[1]):
            z = (X[order[i], j] - mean[j]) * inverse[j]
            Z[i, j] = z if z == z else 0.0


@kernel
def _shift_and_scale(Z: Floats, shift: Floats, inverse: Floats) -> None:
    for i in range(len(Z)):
        for j in range(Z.shape[1]):
            Z[i, j] = (Z[i, j] - shift[j]) * inverse[j]


@kernel
def _scale_triangle(lower: Floats, inverse: Floats) -> None:
    for i in range(len(lower)):
        for j in range(i + 1):
            lower[i, j] *= inverse[i] * inverse[j]


@kernel
def _covariance(
    gram: Floats, shift: Floats, n: int, inflation: float, residual: Floats, start: int, stop: int
) -> None:
    for i in range(start, stop):
        for j in range(i + 1):
            scatter = gram[i, j] - n * shift[i] * shift[j] + inflation * residual[i, j]
            residual[i, j] = scatter * (1 / (n - 1))


@kernel
def _replace(
    Z: Floats, patterns: Patterns, fills: Floats, weights: Floats, sums: Floats
) -> tuple[float, float]:
    change = size = 0.0
    cell = 0
    for k in range(len(patterns.first_record) - 1):
        for i in range(patterns.first_record[k], patterns.first_record[k + 1]):
            for j in patterns.variables[slots_of(patterns, k)]:
                step = fills[cell] = fills[cell] - Z[i, j] if weights[j] > 0 else 0.0
                change += weights[j] * step * step
                size += weights[j] * Z[i, j] * Z[i, j]
                sums[j] += step
                Z[i, j] += step
                cell += 1
    return change, size


@kernel
def _restore(
    Z: Floats,
    patterns: Patterns,
    mean: Floats,
    scale: Floats,
    errors: Floats,
    filled: Floats,
    spread: Floats,
) -> None:
    for k in range(len(patterns.first_record) - 1):
        for i in range(patterns.first_record[k], patterns.first_record[k + 1]):
            for slot in range(patterns.first_slot[k], patterns.first_slot[k + 1]):
                record, j = patterns.order[i], patterns.variables[slot]
                filled[record, j] = mean[j] + scale[j] * Z[i, j]
                spread[record, j] = errors[slot]
