"""Each variable from the others' past: a regression on their running means and delayed values.

A river follows the rain of the last days and months, and a sensor downstream repeats one upstream.
The other stages see only the same record, or treat past and future alike. Each effect may change
through the table's cycle, as warmth melts snow only in spring. What the regression leaves over is
smoothed like any series.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np
import scipy.linalg

from gapless.methods.fill.predictions import Candidate, Feature, Prediction
from gapless.methods.fill.series import lags
from gapless.methods.fill.series.decomposition import Decomposition
from gapless.methods.fill.stages.features import advantage
from gapless.methods.fill.stages.own_series import SERIES, OwnSeries
from gapless.methods.fill.stages.protocol import Query, Shared, Stage, Training, find
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats, Ints

_MOST_DRIVERS = 5
_MEMORIES = 1, 4, 16, 64, 256  # of the running means, in steps
# The ridge, for inputs of unit variance: this much for each record, and this much more.
_RIDGE, _LEAST_RIDGE = 0.003, 2.0
_MOST_RECORDS = 6000  # that a regression is fitted to


class _Regression(NamedTuple):
    coefficients: Floats
    # The squared length of this matrix times some inputs is their leverage: how far they lie from
    # the inputs that were fitted to, where 1 is as far as the regression can be trusted at all.
    whitener: Floats

    @staticmethod
    def fit(inputs: Floats, y: Floats) -> _Regression:
        """`inputs` is (input, record). Each is penalized as if it had been standardized."""
        gram, count = inputs @ inputs.T, max(len(y), 1)
        variances = gram.diagonal() / count - (inputs.sum(axis=1) / count) ** 2
        gram.flat[:: len(gram) + 1] += (_RIDGE * count + _LEAST_RIDGE) * variances.clip(1e-3)
        whitener = scipy.linalg.solve_triangular(
            np.linalg.cholesky(gram), np.eye(len(gram)), lower=True
        )
        return _Regression(whitener.T @ (whitener @ (inputs @ y)), whitener)


@dataclass(frozen=True, eq=False)
class Drivers:
    name: ClassVar[str] = "drivers"
    needs_time: ClassVar[bool] = True

    own: OwnSeries
    drivers: Ints  # (variable, rank): the others that it goes with most closely
    delays: Ints  # of each of those, in steps
    regressions: dict[int, _Regression] = field(default_factory=dict)  # for new records
    residuals: Decomposition | None = None

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> Drivers:
        own = find(OwnSeries, earlier)
        fit = own.across.fits[-1]
        (delays, of_changes), C = lags.delays(fit.Z), fit.model.overall.covariance
        closeness = np.maximum(of_changes, abs(C) / np.sqrt(np.outer(C.diagonal(), C.diagonal())))
        np.fill_diagonal(closeness, -1)
        drivers = np.argsort(-closeness, axis=1)[:, : min(len(C) - 1, _MOST_DRIVERS)]
        draft = cls(own, drivers, np.take_along_axis(delays, drivers, axis=1))
        query = Query(data.Z, data.axis.time, np.ones(data.Z.shape, bool), new=False)
        fitted, _, regressions = draft._regress(query, np.zeros(data.Z.shape, bool))
        periods = [cycle.period for cycle in own.cycles]
        residuals = Decomposition.fit(fit.Z - fitted, query.time, periods)
        return replace(draft, regressions=regressions, residuals=residuals)

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> Drivers:
        """The regression is fitted again to each query of the same records."""
        return replace(self, own=find(OwnSeries, earlier))

    def _regress(self, query: Query, asked: Bools) -> tuple[Floats, Floats, dict[int, _Regression]]:
        """For the variables that the query asks about: the regression's values, the leverage of
        the `asked` cells, and the regressions.

        The drivers' own gaps are filled from their own series, so that none echoes the target.
        """
        X = query.once(self.own.smoothed)[self.own.key(SERIES)].values
        past = np.array([X, *(lags.running_mean(X, memory) for memory in _MEMORIES)])
        past = np.ascontiguousarray(past.transpose(2, 0, 1))  # (variable, memory, step)
        waves = np.ones((1, len(X)))
        if self.own.cycles:
            angles = 2 * np.pi * query.time / self.own.cycles[0].beat
            waves = np.array([waves[0], np.cos(angles), np.sin(angles)])
        fitted, leverage = np.zeros((2, *X.shape))

        def regress(j: int) -> _Regression:
            inputs, known = self._inputs(j, past, waves), np.flatnonzero(~np.isnan(query.Z[:, j]))
            known = known[:: len(known) // _MOST_RECORDS + 1]
            own = (
                self.regressions[j] if query.new else _Regression.fit(inputs[:, known], X[known, j])
            )
            fitted[:, j] = own.coefficients @ inputs
            leverage[asked[:, j], j] = np.sum((own.whitener @ inputs[:, asked[:, j]]) ** 2, axis=0)
            return own

        wanted = np.flatnonzero(query.asked.any(axis=0)).tolist()
        return fitted, leverage, dict(zip(wanted, threads.imap(regress, wanted), strict=True))

    def _inputs(self, j: int, past: Floats, waves: Floats) -> Floats:
        """(input, step): the drivers' running means through the cycle, and their shifted values."""
        drivers, delays, n = self.drivers[j], self.delays[j, :, None], past.shape[-1]
        shifts = np.hstack([delays + np.arange(-1, 2), np.tile([-1, 1], (len(drivers), 1))])
        shifted = past[drivers[:, None, None], 0, (np.arange(n) - shifts[..., None]).clip(0, n - 1)]
        parts = past[drivers, :, None] * waves, shifted, waves
        return np.vstack([part.reshape(-1, n) for part in parts])

    def predict(self, query: Query) -> Prediction:
        assert self.residuals is not None
        fits, asked = self.own.across.fits, query.asked
        fitted, leverage, _ = self._regress(query, asked)
        left = self.residuals.smooth(
            fits[-1].transform.forward(query.Z) - fitted, query.time, query.new
        )
        transform, variances = fits[-1].transform.of(asked.nonzero()[1]), left.variances[asked]
        values, slope = transform.back((fitted + left.values)[asked], variances.clip(max=1))
        spread = np.log((variances + leverage[asked] ** 2) * slope**2) / 2
        features = {Feature(self.name, "spread"): advantage(spread, query)}
        key = Candidate(self.name, "regression", transform=len(fits) - 1, usual=False)
        return Prediction({key: values}, None, features, rivals={key: spread})

    def shared(self) -> Shared:
        return {}

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        return "a ridge regression on the other variables' running means and delayed values"
