"""Directions, whose parts are their cosine and their sine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gapless.methods.fill.kinds.reading import Distribution, Parts, Tested
from gapless.numerics.arrays import Floats


@dataclass(frozen=True)
class Circular:
    start: float  # of the range that the data use, such as 0 or −180
    period: float

    def encode(self, X: Floats) -> list[Floats]:
        angles = 2 * np.pi / self.period * X
        return [np.cos(angles), np.sin(angles)]

    def _in_range(self, angles: Floats) -> Floats:
        return (angles * self.period / (2 * np.pi) - self.start) % self.period + self.start

    def mean(self, X: Floats) -> Floats:
        cosines, sines = self.encode(X)
        return self._in_range(np.arctan2(sines.mean(axis=0), cosines.mean(axis=0)))

    def read(self, parts: Parts, tested: Sequence[Tested]) -> Distribution:
        """An interval may wrap, so that its lower end is the greater number."""
        means, errors, _, calibration = parts
        angles = np.arctan2(means[1], means[0])
        # A direction is a unit vector, so the two errors together are about the angle of the miss.
        spread = np.hypot(*errors)

        def missed(distance: Floats) -> Floats:
            return np.asarray(np.pi * np.tanh(spread * distance / np.pi))

        def symmetric(u: Floats | float) -> Floats:
            """Nothing tells a miss to the left from one to the right."""
            return (calibration.quantile(u) - calibration.quantile(1 - u)) / 2

        def draw(scores: Floats) -> Floats:
            score = scores[1] * np.cos(angles) - scores[0] * np.sin(angles)
            distance = (calibration.from_normal(score) - calibration.from_normal(-score)) / 2
            return self._in_range(angles + missed(distance))

        return Distribution(
            self._in_range(angles),
            missed(np.ones(1)) * self.period / (2 * np.pi),
            lambda u: self._in_range(angles + missed(symmetric(u))),
            draw,
            is_on_a_line=False,
        )
