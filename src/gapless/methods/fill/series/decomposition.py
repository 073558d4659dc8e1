"""Series as their seasons plus a trend: the two fits together, and the gaps under them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapless.methods.fill.series import seasons, trend
from gapless.methods.fill.series.seasons import Seasons
from gapless.numerics.arrays import Floats


class Smoothed(NamedTuple):
    """Each has the data's shape."""

    values: Floats  # the data, with their gaps filled
    variances: Floats  # of use in the gaps only
    seasons: Floats


@dataclass(frozen=True, eq=False)
class Decomposition:
    seasons: Seasons
    dynamics: Floats  # of each column's trend

    @staticmethod
    def fit(Y: Floats, time: Floats, periods: Sequence[float]) -> Decomposition:
        found = seasons.fit(Y, time, periods)
        return Decomposition(found, trend.fit(Y - found.at(time), time))

    def smooth(self, Y: Floats, time: Floats, new: bool) -> Smoothed:
        """The seasons of the fitted records are found again, so that they recall no hidden value.

        So are those of `new` ones that the fitted seasons make rougher: their clock is another.
        """
        cycles = self.seasons.at(time) if new else 0.0
        if not new or _roughness(Y - cycles) > 1.1 * _roughness(Y):
            cycles = seasons.fit(Y, time, self.seasons.periods).at(time)
        means, variances = trend.interpolate(Y - cycles, time, self.dynamics)
        values = np.where(np.isnan(Y), means + cycles, Y)
        return Smoothed(values, variances, np.broadcast_to(cycles, Y.shape))


def _roughness(Y: Floats) -> float:
    return float(np.nansum(np.diff(Y, axis=0) ** 2))
