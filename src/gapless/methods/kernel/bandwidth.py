"""A bandwidth for each axis, by leave-one-out cross-validation.

With L a sample's weight in its own fit, leaving it out turns its residual r into r / (1 − L), so
a candidate costs one fit. A scan from wide to narrow kernels finds the right octave, and a few
parabolic steps, first along all axes together and then along each, find the minimum.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gapless.methods.kernel import correlation, costs
from gapless.methods.kernel.estimator import Data, Queries
from gapless.methods.kernel.gauss.direct import pair_seconds
from gapless.methods.kernel.gauss.lattice import MOST_DIMENSIONS
from gapless.methods.kernel.gauss.moments import Grid
from gapless.methods.kernel.local import Extra, Request
from gapless.methods.kernel.samples import Gridded, Scattered, distinct
from gapless.numerics.arrays import Floats

# Plain cross-validation now and then picks far too narrow a kernel, since chance moves its score
# by about the square root of the fit's degrees of freedom. So many times that are charged on top.
_CHARGE = 2.0
# Samples that are left out in turn during the scan, and afterwards.
_SCANNED, _REFINED = 4000, 200_000
# Where every pair is summed, so many are left out that a candidate takes about this long.
_CANDIDATE_SECONDS = 0.05
# Samples at one place are left out together, if that leaves this many places.
_FEWEST_PLACES = 30
# Of columns with different gaps, such as images, no more take part.
_MOST_GROUPS = 100
_TOLERANCE = 1e-2

# Takes log₂ of the bandwidths to the score, and to the mean of L.
Score = Callable[[Floats], tuple[float, float]]


def choose(groups: Sequence[Data], degree: int) -> Floats:
    """In the engine's axes. The groups are columns of y with different gaps, and share it."""
    subjects = [_subject(group) for group in groups[:: len(groups) // _MOST_GROUPS + 1]]
    first = max(subjects, key=lambda subject: subject.data.samples.count)
    axes = np.array(first.data.geometry.axes)
    together = np.unique(axes)[:, None] == axes  # The sphere's three axes have one bandwidth.
    scale, span = ((together * part).max(axis=1) @ together for part in _scales(first.data))
    periods = first.data.geometry.capped(np.full(len(axes), np.inf))
    highest = np.log2(np.minimum(np.maximum(2 * span, scale), periods / 4))
    lowest = np.minimum(np.log2(np.maximum(_finest(first.data), scale * 2.0**-40)), highest)

    def scorer(count: int) -> Score:
        parts = [subject.scorer(count, degree) for subject in subjects]
        known: dict[bytes, tuple[float, float]] = {}

        def score(octaves: Floats) -> tuple[float, float]:
            octaves = octaves.clip(lowest, highest)
            if (key := octaves.tobytes()) not in known:
                scores, leverages = zip(*(part(2**octaves) for part in parts), strict=True)
                known[key] = sum(scores), max(leverages)
            return known[key]

        return score

    best = _scan(scorer(_SCANNED), np.log2(scale) + 1, lowest)
    score = scorer(_REFINED)
    varying = [direction for direction in together if span @ direction > 0]
    best = _descend(score, best.clip(lowest, highest), np.ones(len(axes))).clip(lowest, highest)
    for _ in range(3 * (len(varying) > 1)):
        before = best
        for direction in varying:
            best = _descend(score, best, direction * 1.0).clip(lowest, highest)
        if abs(best - before).max() < 0.5:
            break
    return 2**best


def _scan(score: Score, start: Floats, lowest: Floats) -> Floats:
    """The best octave. It goes on past a first minimum: finer structure may yet come into view."""
    octaves, best, least = start, start, math.inf
    while True:
        value, leverage = score(octaves)
        if value < least - 1e-9:
            best, least = octaves, value
        if leverage > 2 ** -min(len(start), 3) or (octaves <= lowest).all():
            return best
        octaves = octaves - 1


def _descend(score: Score, start: Floats, direction: Floats) -> Floats:
    """Walk downhill in half octaves, then ever faster, and end on the vertex of a parabola."""

    def at(step: float) -> float:
        return score(start + step * direction)[0]

    a, b, c = (-0.5, 0.0, 0.5) if at(0.5) <= at(-0.5) + 1e-9 else (0.5, 0.0, -0.5)
    while at(c) < at(b) - 1e-9:
        a, b, c = b, c, c + (c - b) * (1.5 if abs(c) > 1 else 1)
    near, far = (b - a) * (at(b) - at(c)), (b - c) * (at(b) - at(a))
    if math.isfinite(near - far) and abs(near - far) > 1e-9:
        b -= ((b - a) * near - (b - c) * far) / (2 * (near - far))
    return start + b * direction


@dataclass(frozen=True)
class _Subject:
    data: Data
    noise: correlation.Correlation

    def scorer(self, count: int, degree: int) -> Callable[[Floats], tuple[float, float]]:
        samples, units = self.data.samples, self.data.samples.units
        queries, columns = _left_out(samples, count, degree)
        present = np.flatnonzero(columns[0])
        weights = columns[0, present]
        y = columns[1:, present] / weights
        n = samples.count
        which = present if len(present) < columns.shape[1] else slice(None)
        # Residuals that are this small are rounding, and no reason to prefer a narrower kernel.
        floor = (1e-7 * units.spread) ** 2

        def score(h: Floats) -> tuple[float, float]:
            result = self.data.fit(Request(h, degree, _TOLERANCE, Extra.LEVERAGE), queries)
            result.rows[-1, result.holes()[0]] = np.inf
            free = (1 - weights * result.rows[-1, which]).clip(0, 1)
            misses = (result.rows[:-1, which] - units.centre[:, None]) / units.radius[:, None] - y
            # Each square r² / (1 − L)² counts by 1 − L, so that lone samples do not rule the sum.
            counted = np.divide(weights, free, out=np.zeros(len(free)), where=free > 1e-4)
            leverage = 1 - free.mean()
            squares = np.nan_to_num(misses**2) @ counted
            shared = leverage * self.noise.inflation(h)
            # Near interpolation, the correction for correlated noise would hang on the exact φ.
            if not shared < (0.5 if any(self.noise.neighbours) else 0.98):
                return math.inf, 1.0
            charge = _CHARGE * math.sqrt(shared * self.noise.inflation(h) / n) + math.log(
                (1 - leverage) / (1 - shared)
            )
            return float(np.sum(np.log(squares / free.sum() + floor) + 2 * charge)), leverage

        return score


def _subject(data: Data) -> _Subject:
    if isinstance(data.samples, Scattered):
        places = distinct(data.samples)
        if places.points.shape[1] >= _FEWEST_PLACES:
            data = dataclasses.replace(data, samples=places)
    return _Subject(data, correlation.along_axes(data.samples))


def _left_out(samples: Scattered | Gridded, count: int, degree: int) -> tuple[Queries, Floats]:
    """About so many of the samples' places, evenly spread, and their columns."""
    if isinstance(samples, Gridded):
        grid, present = samples.grid, samples.count
        strides = [1] * len(grid.axes)
        while present > 4 * count * math.prod(strides):
            strides[int(np.argmax(np.divide(grid.shape, strides)))] += 2
        picks = [
            slice(stride // 2, length, stride)
            for stride, length in zip(strides, grid.shape, strict=True)
        ]
        if (columns := samples.columns[:, *picks].reshape(2, -1))[0].any():
            return Grid(
                tuple(axis[pick] for axis, pick in zip(grid.axes, picks, strict=True))
            ), columns
        samples = samples.scattered
    d, n = samples.points.shape
    if d > MOST_DIMENSIONS - degree // 2 - 1:
        terms = math.comb(d + 2 * degree, d) + math.comb(d + degree, d)
        count = min(count, max(int(_CANDIDATE_SECONDS / (n * pair_seconds(d, terms))), 1000))
    if n < 2 * count:
        return samples.points, samples.columns
    return costs.some(samples.points, count).copy(), costs.some(samples.columns, count)


def _scales(data: Data) -> tuple[Floats, Floats]:
    """For each axis, a spread that outliers do not move and that is never 0; and the span."""
    samples = data.samples
    span = samples.box.high - samples.box.low
    spread = span / 3
    if isinstance(samples, Scattered):
        low, high = np.quantile(costs.some(samples.points, 5000), [0.1, 0.9], axis=1)
        spread = np.where(high > low, (high - low) / 2.5, spread)
    return np.where(spread > 0, spread, span.max() or 1.0), span


def _finest(data: Data) -> Floats:
    """Where samples are few or in rows, a kernel narrower than this sees only one of them."""
    samples = data.samples
    axes = samples.grid.axes if isinstance(samples, Gridded) else map(np.unique, samples.points)
    finest = np.array(
        [np.quantile(np.diff(axis), 0.1) / 3 if len(axis) > 1 else 0 for axis in axes]
    )
    finest[: 3 * data.extent.on_sphere] = 0
    return finest
