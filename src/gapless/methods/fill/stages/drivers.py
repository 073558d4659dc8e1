"""Each variable from the others' past: a regression on their running means and delayed values.

A river follows the rain of the last days and months, and a sensor downstream repeats one upstream.
The other stages see only the same record, or treat past and future alike. Each effect may change
through the table's cycle, as warmth melts snow only in spring. What the regression leaves over is
smoothed like any series.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import scipy.linalg

from gapless.methods.fill.predictions import Candidate, Feature, Prediction, Predictions
from gapless.methods.fill.series import lags
from gapless.methods.fill.series.decomposition import Decomposition
from gapless.methods.fill.stages.own_series import SERIES, OwnSeries
from gapless.methods.fill.stages.protocol import Query, Shared, Stage, Training, find
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints

_MOST_DRIVERS = 5
_MEMORIES = 1, 4, 16, 64, 256  # of the running means, in steps
# The ridge, for inputs of unit variance: this much for each record, and this much more.
_RIDGE, _LEAST_RIDGE = 0.003, 2.0
_MOST_RECORDS = 6000  # that a regression is fitted to


@dataclass(frozen=True, eq=False)
class Drivers:
    name: ClassVar[str] = "drivers"
    needs_time: ClassVar[bool] = True

    own: OwnSeries
    drivers: Ints  # (variable, rank): the others that it goes with most closely
    delays: Ints  # of each of those, in steps
    coefficients: Floats | None = None  # (variable, input), for new records
    residuals: Decomposition | None = None

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> "Drivers":
        own = find(OwnSeries, earlier)
        fit = own.across.fits[-1]
        (delays, of_changes), C = lags.delays(fit.Z), fit.model.overall.covariance
        closeness = np.maximum(of_changes, abs(C) / np.sqrt(np.outer(C.diagonal(), C.diagonal())))
        np.fill_diagonal(closeness, -1)
        drivers = np.argsort(-closeness, axis=1)[:, : min(len(C) - 1, _MOST_DRIVERS)]
        draft = cls(own, drivers, np.take_along_axis(delays, drivers, axis=1))
        query = Query(data.Z, data.axis.time, np.ones(data.Z.shape, bool), new=False)
        fitted, coefficients = draft._regress(query)
        periods = [cycle.period for cycle in own.cycles]
        residuals = Decomposition.fit(fit.Z - fitted, query.time, periods)
        return replace(draft, coefficients=coefficients, residuals=residuals)

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> "Drivers":
        """The regression is fitted again to each query of the same records."""
        return replace(self, own=find(OwnSeries, earlier))

    def _regress(self, query: Query) -> tuple[Floats, Floats]:
        """The regression's values for the variables that are asked about, and its coefficients.

        The drivers' own gaps are filled from their own series, so that none echoes the target.
        """
        X = query.once(self.own.smoothed)[self.own.key(SERIES)].values
        n, steps = len(X), np.arange(len(X))
        # (variable, kind, step)
        past = np.array([X, *(lags.running_mean(X, memory) for memory in _MEMORIES)])
        past = np.ascontiguousarray(past.transpose(2, 0, 1))
        waves = np.ones((1, n))
        if self.own.cycles:
            angles = 2 * np.pi * query.time / self.own.cycles[0].beat
            waves = np.array([waves[0], np.cos(angles), np.sin(angles)])
        fitted, width = np.zeros(X.shape), self.drivers.shape[1] * (past.shape[1] * len(waves) + 5)
        coefficients = np.zeros((X.shape[1], width + len(waves)))

        def regress(j: int) -> None:
            shifts = np.column_stack(
                [self.delays[j, :, None] + [-1, 0, 1], 0 * self.delays[j, :, None] + [-1, 1]]
            )
            shifted = X[(steps - shifts[..., None]).clip(0, n - 1), self.drivers[j, :, None, None]]
            inputs = np.vstack(
                [
                    (past[self.drivers[j], :, None] * waves).reshape(-1, n),
                    shifted.reshape(-1, n),
                    waves,
                ]
            )
            if query.new:
                assert self.coefficients is not None
                coefficients[j] = self.coefficients[j]
            else:
                known = np.flatnonzero(~np.isnan(query.Z[:, j]))
                known = known[:: len(known) // _MOST_RECORDS + 1]
                coefficients[j] = _ridge(inputs[:, known], X[known, j])
            fitted[:, j] = coefficients[j] @ inputs

        threads.each(regress, np.flatnonzero(query.asked.any(axis=0)).tolist())
        return fitted, coefficients

    def predict(self, query: Query) -> Prediction:
        assert self.residuals is not None
        fits, asked, fitted = self.own.across.fits, query.asked, self._regress(query)[0]
        left = self.residuals.smooth(
            fits[-1].transform.forward(query.Z) - fitted, query.time, query.new
        )
        transform, variances = fits[-1].transform.of(asked.nonzero()[1]), left.variances[asked]
        values, slope = transform.back((fitted + left.values)[asked], variances.clip(max=1))
        spread = np.log(variances * slope**2) / 2
        features = {Feature(self.name, "spread"): spread - Predictions(query.earlier).log_spread}
        key = Candidate(self.name, "regression", transform=len(fits) - 1, usual=False)
        return Prediction({key: values}, None, features, rivals={key: spread})

    def shared(self) -> Shared:
        return {}

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        return "a ridge regression on the other variables' running means and delayed values"


def _ridge(inputs: Floats, y: Floats) -> Floats:
    """`inputs` is (input, record). Each is penalized as if it had been standardized."""
    gram, count = inputs @ inputs.T, max(len(y), 1)
    variances = gram.diagonal() / count - (inputs.sum(axis=1) / count) ** 2
    gram.flat[:: len(gram) + 1] += (_RIDGE * count + _LEAST_RIDGE) * variances.clip(1e-3)
    return np.asarray(scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), inputs @ y))
