"""Each series' own level, where several lie end to end in the same columns.

Subjects differ far more than one subject does from visit to visit, and a model along time would
take the steps between them for roughness. So it sees each value less its series' mean.
"""

from typing import NamedTuple

import numpy as np

from gapless.data.matrix import Matrix
from gapless.methods.fill.calibration import Estimate
from gapless.numerics.arrays import Bools, Floats

# A hidden value is part of its series' mean, which flatters the validation of shorter series.
_FEWEST = 5


class Levels(NamedTuple):
    """Both have the matrix's shape."""

    means: Floats
    doubt: Floats  # of a mean that is borrowed from the other series, for lack of any value

    def restored(self, estimate: Estimate, gaps: Bools) -> Estimate:
        errors = np.hypot(estimate.errors, self.doubt[gaps])
        return Estimate(estimate.values + self.means[gaps], errors, estimate.calibration)


def are_known(matrix: Matrix) -> bool:
    """Whether there are several series, and long enough ones."""
    return matrix.series is not None and int(np.median(np.bincount(matrix.series))) >= _FEWEST


def of(matrix: Matrix) -> Levels:
    import pandas as pd

    series = np.zeros(len(matrix.X), np.int64) if matrix.series is None else matrix.series
    own = pd.DataFrame(matrix.X).groupby(series).mean()
    doubt = own.isna() * own.std().fillna(0)
    return Levels(*(part.loc[series].to_numpy() for part in (own.fillna(own.mean()), doubt)))
