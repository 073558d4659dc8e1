"""A Gaussian model of a whole series, in which each mode of the covariance has its own spectrum.

Whitened and turned to the modes, the records are p independent series, and the cosine transform
makes each one's covariance diagonal. So the precision of all cells together is two rotations and
two transforms, and conjugate gradients on the gaps give their conditional mean.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.fft
import scipy.sparse

from gapless.methods.fill.covariance.conditional import Conditional, Gaps, condition
from gapless.methods.fill.covariance.em import Covariance
from gapless.methods.fill.covariance.gaussian import Gaussian
from gapless.numerics import linalg, threads
from gapless.numerics.arrays import Bools, Floats, Ints

# The spectra are refined in this many rounds, each of which draws the gaps under the last spectra.
_ROUNDS = 4
# Tiles of different sizes share their spectra at this many ranks of the modes.
_RANKS = 40
# From this many steps, a tile takes other tiles' spectra as they are. A round of its own gained
# 0.5 % on 365 days, at 1.4 times the time, but 4 % on 54 months.
_SHARED_FROM = 128
# Conjugate gradients stop at this rms residual over the gaps, in standard errors. It must be small,
# since long gaps converge last. The draws that only refine the spectra can be rougher.
_TOLERANCE, _ROUGH_TOLERANCE, _MOST_STEPS = 1.5e-3, 5e-3, 60
# Widths of the periodogram's smoothing, in the logarithms of the frequency and of the mode's rank.
_BANDWIDTH, _MODE_WIDTH = 0.25, 0.12


@dataclass(frozen=True, eq=False)
class Spectra:
    modes: Floats  # (p, p)
    power: Floats  # (frequency, mode), with a mean of 1

    def at_length(self, n: int) -> Spectra:
        """For a series of another length: the mean power in each of its bands."""
        if n == len(self.power):
            return self
        edges = np.linspace(0, len(self.power), n + 1)
        sums = np.vstack([0 * self.power[0], np.cumsum(self.power, axis=0)])
        bands = np.diff([np.interp(edges, np.arange(len(sums)), mode) for mode in sums.T])
        return Spectra(self.modes, np.maximum(bands.T * (n / len(self.power)), 1e-7))

    def by_rank(self) -> Floats:
        """The power at _RANKS ranks, even in their logarithm: what tiles of any size can share."""
        return _interpolated(self.power, _ranks(len(self.modes)), np.linspace(0, 1, _RANKS))


def _ranks(p: int) -> Floats:
    return np.log1p(np.arange(p)) / math.log(max(p, 2))


def _interpolated(power: Floats, given: Floats, wanted: Floats) -> Floats:
    return power @ np.array([np.interp(wanted, given, unit) for unit in np.eye(len(given))])


class Series:
    """A series with gaps under a model: its precision A, and solves with the part A_mm."""

    def __init__(self, gaps: Bools, folds: list[tuple[Ints, Gaussian]], modes: Floats) -> None:
        self.gaps = gaps
        self.modes = modes
        self.rows = [rows for rows, _ in folds]
        self.turns = [gaussian.whitening(modes) for _, gaussian in folds]
        self.grouped = [Gaps(gaps[rows]) for rows in self.rows]
        self.mean = np.mean([gaussian.mean for _, gaussian in folds], axis=0)
        self.inverse_power = np.ones(gaps.shape)
        self.blocks: list[Conditional] = []
        self.diagonal = np.empty(gaps.shape)
        self._seconds = gaps.size * (gaps.shape[1] + 100) * 1.5e-10

    def use(self, power: Floats) -> None:
        """A's diagonal blocks, one for each record, precondition the solves."""
        self.inverse_power = 1 / power
        root = np.sqrt(self.inverse_power.mean(axis=0))

        def prepare(f: int) -> Conditional:
            half = self.turns[f] * root
            block = half @ half.T
            self.diagonal[self.rows[f]] = block.diagonal()
            return condition(block, self.grouped[f])

        self.blocks = threads.spread_over(prepare, len(self.rows), 10 * self._seconds)

    def _by_fold(self, function: Callable[[int, Floats], Floats], x: Floats) -> Floats:
        out = np.empty(x.shape)

        def task(f: int) -> None:
            out[self.rows[f]] = function(f, x[self.rows[f]])

        threads.spread_over(task, len(self.rows), self._seconds)
        return out

    def _transform(self, y: Floats, kind: int) -> Floats:
        workers = threads.count() if y.size > 50_000 else 1
        return scipy.fft.dct(y, kind, axis=0, norm="ortho", overwrite_x=True, workers=workers)

    def forward(self, x: Floats) -> Floats:
        return self._transform(self._by_fold(lambda f, part: part @ self.turns[f], x), 2)

    def backward(self, y: Floats) -> Floats:
        return self._by_fold(lambda f, part: part @ self.turns[f].T, self._transform(y, 3))

    def times(self, x: Floats) -> Floats:
        return self.backward(self.forward(x) * self.inverse_power)

    def push(self, noise: Floats) -> Floats:
        """A^½ times white noise. As a right-hand side it turns the mean into a draw."""
        white = self._transform(linalg.product(noise, self.modes), 2)
        return self.backward(white * np.sqrt(self.inverse_power))

    def solve(self, x: Floats, residual: Floats, tolerance: float = _TOLERANCE) -> Floats:
        """x plus A_mm⁻¹ times the residual's entries in the gaps. It updates the residual."""
        x, direction, before = x.copy(), np.zeros(x.shape), math.inf
        enough = tolerance**2 * np.count_nonzero(self.gaps)
        for _ in range(_MOST_STEPS):
            step = self._by_fold(lambda f, part: self.blocks[f].times(part), residual)
            if (size := float(np.vdot(residual, step))) <= enough:
                break
            direction *= size / before
            direction += step
            image = self.times(direction)
            length, before = size / np.vdot(direction, image), size
            x += length * direction
            residual -= length * image
        return x

    def variances(self) -> Floats:
        """Of each gap, if all other records were complete."""
        return self._by_fold(lambda f, part: self.blocks[f].variances(part.shape[1]), self.diagonal)


def fit(
    completed: Floats,
    gaps: Bools,
    model: Covariance,
    rows: list[Ints],
    noise: Floats,
    start: Floats | None,
) -> Spectra:
    """Stochastic EM: draw the gaps, and smooth the periodogram. `start` is others' `by_rank`."""
    modes = linalg.eigenpairs(model.overall.covariance)[1]
    n, p = gaps.shape
    if start is not None:
        shared = Spectra(modes, _interpolated(start, np.linspace(0, 1, _RANKS), _ranks(p)))
        if n >= _SHARED_FROM:
            return shared.at_length(n)
    series = Series(gaps, list(zip(rows, model.folds, strict=True)), modes)
    x = completed - series.mean
    if start is None:
        power = _smoothed(series.forward(_carried(x, gaps)) ** 2)
        rounds = _ROUNDS
    else:
        power, rounds = shared.at_length(n).power, 1
    for turn in range(rounds if gaps.any() else 0):
        series.use(power)
        x = series.solve(
            x, series.push(np.roll(noise, 7 * turn, axis=0)) - series.times(x), _ROUGH_TOLERANCE
        )
        power = _smoothed(series.forward(x) ** 2)
    return Spectra(modes, power)


def _carried(x: Floats, gaps: Bools) -> Floats:
    """A first guess in which wholly missing records lie on the line between their neighbours."""
    lost = gaps.all(axis=1)
    if lost.any() and not lost.all():
        at, known = np.flatnonzero(lost), np.flatnonzero(~lost)
        x[lost] = np.transpose([np.interp(at, known, column) for column in x[~lost].T])
    return x


def conditional_mean(series: Series, completed: Floats) -> tuple[Floats, Floats]:
    """The completed series, and each cell's squared leave-one-out residual, standardized."""
    x = _carried(completed - series.mean, series.gaps)
    residual = -series.times(x)
    return series.solve(x, residual) + series.mean, residual**2 / series.diagonal


def _smoothed(periodogram: Floats) -> Floats:
    """Smooth over frequency and over neighbouring modes, but keep sharp peaks such as the year."""
    n, p = periodogram.shape
    shape = periodogram / (periodogram.mean(axis=0) + 1e-300) + 1e-12
    octaves = np.log1p(np.arange(n) * (_BANDWIDTH / 4))
    bins = max(int(2 * octaves[-1] / _BANDWIDTH), 1)
    below, above = np.divmod(octaves * (bins * (1 - 1e-9) / (octaves[-1] or 1)), 1)
    places = np.tile(np.arange(n), 2), np.concatenate([below, below + 1]).astype(int)
    tents = scipy.sparse.csr_array((np.concatenate([1 - above, above]), places), (n, bins + 1))
    ranks = np.log(np.arange(p) + 1.5) / _MODE_WIDTH
    steps = np.arange(bins + 1.0)
    modes, nearby = (np.exp(np.maximum(-0.5 * (x[:, None] - x) ** 2, -60)) for x in (ranks, steps))
    modes /= modes.sum(axis=0)

    def smooth(values: Floats) -> Floats:
        return tents @ (nearby @ (tents.T @ values) @ modes / (nearby @ tents.sum(axis=0))[:, None])

    power = smooth(shape)
    for _ in range(2):
        power = smooth(np.minimum(shape, 10 * power))
    spread = (modes**2).sum(axis=0)  # 1 / the degrees of freedom
    peaks = (shape / power) @ modes > 1 + 3.5 * np.sqrt(2 * spread) + 10 * spread
    power = np.where(peaks, shape @ modes, smooth(np.where(peaks, power, shape)))
    return np.maximum(power / power.mean(axis=0), 1e-7)
