"""A matrix with estimates for its gaps, and the scales by which its errors are judged."""

from typing import Protocol

import numpy as np

from gapless.api.filling import levels
from gapless.api.filling.job import Job
from gapless.data.matrix import Matrix
from gapless.methods.fill.calibration import Estimate, Hidden
from gapless.methods.fill.marginals import mean_and_spread
from gapless.methods.fill.plan import Plan
from gapless.numerics.arrays import Bools, Floats

# Columns whose spreads differ by more than this factor are taken to be in different units.
_SAME_UNIT = 10


class Method(Protocol):
    """A fitted method, on the job's modelled columns."""

    @property
    def estimate(self) -> Estimate: ...
    @property
    def hidden(self) -> Hidden | None: ...
    @property
    def plan(self) -> Plan | None: ...
    def fill(self, X: Floats, time: Floats | None) -> Estimate: ...
    def covariance(self) -> Floats | None: ...
    def scores(self, count: int, rng: np.random.Generator) -> Floats: ...


class Cells:
    """A matrix with estimates for its gaps, before it gets the caller's labels back."""

    def __init__(self, matrix: Matrix, job: Job, estimate: Estimate | None, wanted: Bools) -> None:
        self.gaps = np.isnan(matrix.X) & job.modelled
        if estimate is not None and job.is_centred:
            estimate = levels.of(matrix).restored(estimate, self.gaps)
        self.matrix, self.job, self.estimate = matrix, job, estimate
        self.estimated = np.isnan(matrix.X) & ~np.isnan(job.constants)
        if estimate is not None:
            self.estimated[self.gaps] = ~np.isnan(estimate.values)
        self.filled = wanted & self.estimated

    def errors(self) -> Floats:
        errors = np.zeros(self.gaps.shape)
        if self.estimate is not None:
            errors[self.gaps] = self.estimate.errors
        unfilled = np.isnan(self.matrix.X) & ~self.filled
        errors[unfilled] = 0 * self.matrix.given[unfilled]  # NaN, but for a wild value.
        return errors

    def at(self, distance: float | Floats) -> Floats:
        """The data, with each gap so many standard errors from its estimate."""
        if self.estimate is None:
            return self.holding(np.nan)
        errors, moved = self.estimate.errors, np.not_equal(distance, 0)
        shift = np.multiply(distance, errors, out=np.zeros(len(errors)), where=moved)
        return self.holding(self.estimate.values + shift)

    def holding(self, estimates: float | Floats, where: Bools | None = None) -> Floats:
        """The data with these values for the gaps, in the filled cells or `where` it says."""
        values = np.broadcast_to(self.job.constants, self.gaps.shape).copy()
        values[self.gaps] = estimates
        where = self.filled if where is None else where
        return np.where(where, values.clip(*self.job.bounds), self.matrix.given)

    def quantile(self, level: float) -> Floats:
        if self.estimate is not None and self.estimate.quantile:
            return self.holding(self.estimate.quantile(level, False))
        return self.at(self.estimate.calibration.quantile(level) if self.estimate else 0.0)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        if self.estimate is not None and self.estimate.quantile:
            low, high = (self.estimate.quantile((1 + side) / 2, True) for side in (-level, level))
            return self.holding(low), self.holding(high)
        lower, upper = self.estimate.calibration.ends(level) if self.estimate else (0.0, 0.0)
        return self.at(lower), self.at(upper)


def spreads(matrix: Matrix) -> Floats:
    """Of each column. A few values may agree by chance, so they get at least the usual one."""
    X = matrix.X
    spread = np.nan_to_num(mean_and_spread(X)[1])
    few = np.sum(~np.isnan(X), axis=0) < 10
    if len(X) == 1:
        for quantity in matrix.quantities:
            spread[quantity.columns] = np.nan_to_num(mean_and_spread(X[:, quantity.columns].T)[1])
    for columns in [q.columns for q in matrix.quantities if q.shape != (1,)] or [slice(None)]:
        own = spread[columns]
        usual = np.median(own[own > 0]) if own.any() else 1.0
        spread[columns] = np.where(few[columns] | (own == 0), np.maximum(own, usual), own)
    return np.where(spread > 0, spread, 1.0)


def shares_a_unit(matrix: Matrix) -> bool:
    if len(matrix.quantities) == 1 or (matrix.lonlat is not None and matrix.layers is None):
        return True
    if matrix.layers is not None or len({quantity.units for quantity in matrix.quantities}) > 1:
        return False
    spread = spreads(matrix)[np.fmax.reduce(matrix.X) > np.fmin.reduce(matrix.X)]
    return bool(spread.max(initial=0) <= _SAME_UNIT * spread.min(initial=np.inf))
