"""Wider errors where a gap's record is unlike all those in which its variable was seen.

How a variable goes with the others is learnt where it overlaps with them. If it was only measured
late, or only in summer, its other gaps are filled by extrapolation. Hidden values cannot show how
that fails, since they lie in the overlap too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gapless.methods.fill.predictions import Prediction
from gapless.methods.fill.stages.protocol import Query, Shared, Stage, Training
from gapless.numerics.arrays import Floats

# The variance of the error grows by this share for each unit of the excess squared distance.
_GROWTH = 0.5
# A distance is in excess beyond this many times the record's distance from all records, plus 1.
_TOLERANCE = 2.0
# The moments in an overlap are drawn towards those of all records, as by this many records.
_PRIOR_RECORDS = 1.0


@dataclass(frozen=True, eq=False)
class Novelty:
    """Its matrices are (predictor, variable), over the records that have both."""

    name: ClassVar[str] = "extrapolation"
    needs_time: ClassVar[bool] = False

    means: Floats  # of the predictor
    variances: Floats
    weights: Floats  # the squared correlation

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> "Novelty":
        return cls._of(data.Z)

    @classmethod
    def _of(cls, Z: Floats) -> "Novelty":
        known, Z = 1.0 * ~np.isnan(Z), np.nan_to_num(Z)
        counts = known.T @ known + _PRIOR_RECORDS
        means = Z.T @ known / counts
        variances = ((Z**2).T @ known + _PRIOR_RECORDS) / counts - means**2
        weights = (Z.T @ Z / counts - means * means.T) ** 2 / (variances * variances.T) + 0.01
        return cls(means, variances, weights - np.diag(weights.diagonal()))

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> "Novelty":
        return self._of(Z)

    def predict(self, query: Query) -> Prediction:
        known, Z = 1.0 * ~np.isnan(query.Z), np.nan_to_num(query.Z)
        # Weighted sums over the known predictors of (z − mean)² / variance, and of z².
        precise = self.weights / self.variances
        excess = Z**2 @ (precise - _TOLERANCE * self.weights) - 2 * Z @ (precise * self.means)
        excess += known @ (precise * self.means**2 - self.weights)
        excess = excess[query.asked] / ((known @ self.weights)[query.asked] + 1e-9)
        return Prediction({}, np.log1p(_GROWTH * excess.clip(0)) / 2)

    def shared(self) -> Shared:
        return {}

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        return ""
