"""Wider errors where a gap lies outside what its variable was seen in.

A variable is learnt where it was measured. If that was only late, or only in summer, its other gaps
are filled by extrapolation. Hidden values cannot show how that fails, since they lie in the same
period. So this stage predicts nothing, and adds a margin for each of two signs of extrapolation:
the other variables are unlike their values in the overlap, or the gap lies beyond the series' ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from gapless.methods.fill.predictions import Prediction, Predictions
from gapless.methods.fill.stages.along_time import AlongTime
from gapless.methods.fill.stages.own_series import ALONE
from gapless.methods.fill.stages.protocol import Query, Shared, Stage, Training
from gapless.numerics.arrays import Bools, Floats

# The margins were set on economic, river, air and proxy series whose first parts were hidden.
# The error's variance grows by this much for each unit of the predictors' excess squared distance.
_GROWTH = 0.1
# A distance is in excess beyond this many times the record's distance from all records, plus 1.
_TOLERANCE = 2.0
# The moments in an overlap are drawn towards those of all records, as if this many more were in it.
_PRIOR_RECORDS = 1.0
# As far beyond its end as a series is long, this share of the model's own variance is added.
_DOUBT = 0.8
# Series that wander go together by chance. So one that only wanders gets as its margin this
# multiple of the squared error that the fill would have if only its own series were right.
# That margin is whole from this share of the series' length beyond its end.
_DRIFT, _FULL_DRIFT = 3.2, 0.2
# Without times there is no own series, and that squared error is taken to be this many variances.
_WITHOUT_TIMES = 2.0
# A series with fewer values does not show whether it wanders.
_FEWEST_VALUES = 12


class _Overlaps(NamedTuple):
    """Each matrix is (predictor, variable), over the records that have both."""

    means: Floats  # of the predictor
    variances: Floats
    weights: Floats  # the squared correlation

    @staticmethod
    def of(Z: Floats) -> _Overlaps:
        known, Z = 1.0 * ~np.isnan(Z), np.nan_to_num(Z)
        counts = known.T @ known + _PRIOR_RECORDS
        means = Z.T @ known / counts
        variances = ((Z**2).T @ known + _PRIOR_RECORDS) / counts - means**2
        weights = (Z.T @ Z / counts - means * means.T) ** 2 / (variances * variances.T) + 0.01
        return _Overlaps(means, variances, weights - np.diag(weights.diagonal()))

    def excess(self, Z: Floats, asked: Bools) -> Floats:
        """How much further a cell's predictors lie from the overlaps than from all records."""
        known, Z = 1.0 * ~np.isnan(Z), np.nan_to_num(Z)
        # Weighted sums over the known predictors of (z − mean)² / variance, and of z².
        precise = self.weights / self.variances
        excess = Z**2 @ (precise - _TOLERANCE * self.weights) - 2 * Z @ (precise * self.means)
        excess += known @ (precise * self.means**2 - self.weights)
        return (excess[asked] / ((known @ self.weights)[asked] + 1e-9)).clip(0)


@dataclass(frozen=True, eq=False)
class Extrapolation:
    name: ClassVar[str] = "extrapolation"
    needs_time: ClassVar[bool] = False

    overlaps: _Overlaps | None  # None where there are places, whose kernels hold in any period
    ordered: bool

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> Extrapolation:
        return cls(_Overlaps.of(data.Z) if data.prior.kernels is None else None, data.ordered)

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> Extrapolation:
        """Validation makes no use of margins."""
        return self

    def predict(self, query: Query) -> Prediction:
        Z, asked, earlier = query.Z, query.asked, Predictions(query.earlier)
        margins = [np.zeros(np.count_nonzero(asked))]
        if self.overlaps:
            margins.append(_GROWTH * self.overlaps.excess(Z, asked))
        if AlongTime.name in query.earlier or (self.ordered and not query.new):
            beyond, memory, wanders = _ends(Z, asked)
            margins.append(_DOUBT * memory * np.exp(2 * earlier.log_spread) * beyond.clip(max=1))
            if self.overlaps:
                drift = (wanders * memory) ** 2 * (beyond / _FULL_DRIFT).clip(max=1)
                margins.append(_DRIFT * drift * _error_if_alone(earlier))
        # They are signs of one risk, so the largest counts.
        margin = np.max(margins, axis=0)
        return Prediction({}, margin=margin)

    def shared(self) -> Shared:
        return {}

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        return ""


def _ends(Z: Floats, asked: Bools) -> tuple[Floats, Floats, Floats]:
    """For each cell: how far it lies beyond its series' ends, as a share of that series' length;
    how like each value of the series is to the next; and how much the series wanders, which is the
    share of its variance that lies between its four quarters."""
    seen, (rows, columns) = ~np.isnan(Z), asked.nonzero()
    count, first, last = (
        seen.sum(axis=0),
        seen.argmax(axis=0),
        len(Z) - 1 - seen[::-1].argmax(axis=0),
    )
    (wanders, memory), farthest = np.zeros((2, len(count))), np.maximum(first, len(Z) - 1 - last)
    for j in np.flatnonzero((count >= _FEWEST_VALUES) & (50 * farthest > count)):
        values = Z[seen[:, j], j]
        quarters = [quarter.mean() for quarter in np.array_split(values, 4)]
        wanders[j] = np.var(quarters) / (values.var() + 1e-12)
        memory[j] = max(1 - np.mean(np.diff(values) ** 2) / (2 * values.var() + 1e-12), 0)
    length = (last - first + 1)[columns]
    beyond = abs(rows - rows.clip(first[columns], last[columns])) / length
    return beyond, memory[columns], wanders[columns]


def _error_if_alone(earlier: Predictions) -> Floats | float:
    """The Gaussian model's squared error, if each variable had nothing to do with the others."""
    if ALONE not in earlier.rivals:
        return _WITHOUT_TIMES
    apart = earlier.means[ALONE] - earlier.gaussian.usual_mean
    return np.exp(2 * earlier.rivals[ALONE]).clip(max=1) + apart**2
