"""Notices when the filled values have run away from the data.

Truncated total least squares has no damping. Where a pattern's available variables barely span the
kept eigenvectors, its fill is huge; that inflates the covariance, and the next fill is worse. The
published algorithm does the same, so there is no better value to give, and the run is refused.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gapless.errors import DivergenceError
from gapless.methods.regem.sample import Sample
from gapless.methods.regem.settings import Settings
from gapless.numerics.arrays import Floats
from gapless.wording import counted

# A result is refused if a completed variable spreads this many times as widely as its observed
# values. A trend that was observed over only a tenth of its length reaches 10.
_ABSURD = 30.0
# An early iteration may overshoot and come back, so only this much ends the run on the spot.
_HOPELESS = 1e6


@dataclass(frozen=True)
class Guard:
    observed_spread: Floats
    settings: Settings

    @classmethod
    def of(cls, first: Sample, settings: Settings) -> Self:
        """From the first guess, whose gaps hold the mean and so add nothing to the variance."""
        patterns, (n, p) = first.patterns, first.Z.shape
        gaps = np.bincount(patterns.variables, patterns.repeats.repeat(patterns.widths), p)
        return cls(_spread(first) * np.sqrt(n / (n - gaps)), settings)

    def check(self, sample: Sample, iteration: int, is_last: bool) -> None:
        limit = (_ABSURD if is_last else _HOPELESS) * self.observed_spread
        # The covariance is at hand, but also holds the residuals. The values themselves decide.
        suspects = np.flatnonzero(~(_spread(sample) <= limit) & (limit > 0))
        spread = sample.Z[:, suspects].std(axis=0) * sample.scale[suspects]
        if (spread <= limit[suspects]).all():
            return
        advice = (
            'Give a smaller truncation as regpar, or use truncslct "kcv" or ridge regression.'
            if self.settings.regress == "ttls"
            else "Give a larger ridge parameter as regpar, or leave it unset."
        )
        raise DivergenceError(
            f"regem diverged: after {counted(iteration, 'iteration')}, a filled variable spreads "
            f"{max(spread / self.observed_spread[suspects]):.2g} times as widely as its observed "
            f"values. More iterations will not help. {advice}"
        )


def _spread(sample: Sample) -> Floats:
    return np.sqrt(sample.C.diagonal()) * sample.scale
