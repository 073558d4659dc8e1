"""Each series' mean course through its cycles, which keeps its phase across any gap."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.sparse
from scipy.ndimage import uniform_filter1d

from gapless.numerics.arrays import Floats

# A cycle is cut into one phase for each step, but at most this many.
_MOST_PHASES = 1024
_ITERATIONS = 3
# Folded over this many periods, the frequencies between the harmonics show the noise.
_FOLDS = 3
# A harmonic is shrunk as if its noise were this many times as strong. Most are only noise.
_CAUTION = 2.0


class Seasons(NamedTuple):
    periods: Sequence[float]
    profiles: list[Floats]  # (phase, column), for each period

    def at(self, time: Floats) -> Floats | float:
        """(step, column): the sum of the cycles."""
        pairs = zip(self.periods, self.profiles, strict=True)
        return sum((_tents(time / p * len(own), len(own)) @ own for p, own in pairs), 0.0)


def fit(Y: Floats, time: Floats, periods: Sequence[float]) -> Seasons:
    """Each cycle is fitted in turn to what the others and a running mean leave over."""
    if not periods:
        return Seasons([], [])
    known = 1.0 * ~np.isnan(Y)
    left, cycles = np.nan_to_num(Y), [_Cycle(time, period, known) for period in periods]
    for turn in range(_ITERATIONS):
        for cycle in cycles:
            left -= known * cycle.improve(left, is_last=turn == _ITERATIONS - 1)
    return Seasons(periods, [cycle.profile for cycle in cycles])


class _Cycle:
    def __init__(self, time: Floats, period: float, known: Floats) -> None:
        self.phases = min(math.ceil(period - 1e-6), _MOST_PHASES)
        self.width, self.known = max(round(period), 2), known
        self.folded = _tents(time * (self.phases / period), _FOLDS * self.phases)
        self.at = _tents(time * (self.phases / period), self.phases)
        self.nearby = self._running(known) + 1e-9
        self.counts = self.at.T @ known
        self.profile = np.zeros(self.counts.shape)

    def _running(self, values: Floats) -> Floats:
        return uniform_filter1d(values, self.width, axis=0, mode="constant")

    def improve(self, left: Floats, is_last: bool) -> Floats:
        """Moves the profile towards what is `left`, and returns the change at each step."""
        misses = left - self.known * (self._running(left) / self.nearby)
        sums = self.folded.T @ misses
        by_phase = sums.reshape(_FOLDS, self.phases, -1).sum(axis=0)
        harmonics = scipy.fft.rfft(self.profile + by_phase / self.counts.clip(1), axis=0)
        harmonics[0] = 0
        if is_last:
            harmonics *= self._kept(harmonics, sums)
        before, self.profile = self.profile, scipy.fft.irfft(harmonics, self.phases, axis=0)
        return self.at @ (self.profile - before)

    def _kept(self, harmonics: Floats, sums: Floats) -> Floats:
        """The share of each harmonic that is signal, as in a Wiener filter."""
        power = abs(scipy.fft.rfft(sums, axis=0)) ** 2
        between = np.ones((len(power), 1))
        between[::_FOLDS] = 0
        power, count = (uniform_filter1d(a, 9, axis=0) for a in (power * between, between))
        noise = (power / count)[::_FOLDS] / self.counts.mean(axis=0).clip(1e-9) ** 2
        # A phase that has a single value or none cannot be told from noise at all.
        repeated = self.counts.mean(axis=0) > 1.2
        return (1 - _CAUTION * noise / (abs(harmonics) ** 2 + 1e-300)).clip(0) * repeated


def _tents(places: Floats, count: int) -> scipy.sparse.csr_array:
    """(step, phase): the weights that interpolate between phases around a circle."""
    below, share = np.divmod(places + 1e-9, 1)
    phases = (below.astype(np.int64)[:, None] + [0, 1]) % count
    weights, starts = np.column_stack([1 - share, share]), np.arange(0, phases.size + 1, 2)
    return scipy.sparse.csr_array((weights.ravel(), phases.ravel(), starts), (len(places), count))
