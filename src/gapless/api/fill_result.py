"""What `fill` returns."""

import functools
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gapless.api import checks
from gapless.api.fill_input import Job, Table, as_table, times
from gapless.errors import InputError
from gapless.methods.fill.calibration import Estimate, Hidden
from gapless.methods.fill.problem import mean_and_spread
from gapless.numerics.arrays import Bools, Floats


class Method(Protocol):
    """A fitted method, on the job's modelled columns."""

    @property
    def estimate(self) -> Estimate: ...
    @property
    def hidden(self) -> Hidden | None: ...
    def fill(self, X: Floats, time: Floats | None) -> Estimate: ...
    def covariance(self) -> Floats | None: ...
    def scores(self, count: int, rng: np.random.Generator) -> Floats: ...


@dataclass(frozen=True)
class Validation:
    """How wrong the fill is, judging by known values hidden in gaps like the real ones."""

    count: int
    """How many values were hidden. With 0 the data were too few, and the errors are unvalidated."""
    error: float
    """The rms error to expect in the real gaps, in their columns' standard deviations."""
    rmse: float
    """The same in the data's units."""
    hidden_error: float
    """`error` on the hidden values. Their gaps add to the real ones, so it is often larger."""
    hidden_rmse: float
    coverage: float
    """The share of the hidden values inside 90 % intervals that were calibrated without them."""

    @property
    def validated(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        if not self.validated:
            return (
                "Unvalidated: there are too few values to hide any. The intervals are wide guesses."
            )
        return (
            f"Expected error {self.rmse:.3g} rms ({self.error:.2g} standard deviations). "
            f"On {self.count:,} hidden values it was {self.hidden_rmse:.3g}, "
            f"and the 90 % intervals held {100 * self.coverage:.0f} %."
        )


class Filled:
    """Data with their gaps filled. Arrays have the input's shape, and are masked if it was."""

    def __init__(self, table: Table, job: Job, estimate: Estimate | None, wanted: Bools) -> None:
        self._table, self._job, self._estimate = table, job, estimate
        self._gaps = np.isnan(table.X) & job.modelled
        self._filled = wanted & np.isnan(table.X) & (job.modelled | ~np.isnan(job.constants))
        if estimate is not None:
            self._filled[self._gaps] &= ~np.isnan(estimate.values)
        self.values: NDArray[Any] = self._at(0.0)
        """Observed values are untouched. Gaps that were left empty are NaN."""

    @functools.cached_property
    def stderr(self) -> NDArray[Any]:
        """The standard error of each filled value; 0 where observed."""
        return self._table.restore(self._errors())

    @property
    def filled(self) -> Bools:
        """True where a value was estimated."""
        return self._filled.reshape(self._table.shape).copy()

    def interval(self, level: float = 0.9) -> tuple[NDArray[Any], NDArray[Any]]:
        """The lower and upper ends of intervals that hold this share of the true values."""
        level = checks.number(
            "level", level, "a share between 0 and 1, such as 0.9", lambda x: 0 < x < 1
        )
        if self._estimate is None:
            return self._at(0.0), self._at(0.0)
        lower, upper = self._estimate.calibration.quantile(np.array([1 - level, 1 + level]) / 2)
        return self._at(min(lower, 0.0)), self._at(max(upper, 0.0))

    def _errors(self) -> Floats:
        errors = np.zeros(self._gaps.shape)
        if self._estimate is not None:
            errors[self._gaps] = self._estimate.errors
        return np.where(np.isnan(self._table.X) & ~self._filled, np.nan, errors)

    def _at(self, distance: float | Floats) -> NDArray[Any]:
        """The data, with each gap so many standard errors from its estimate."""
        X, values = self._table.X, np.broadcast_to(self._job.constants, self._gaps.shape).copy()
        if self._estimate is not None:
            shift = np.multiply(
                distance,
                self._estimate.errors,
                out=np.zeros(len(self._estimate.errors)),
                where=np.not_equal(distance, 0),
            )
            values[self._gaps] = self._estimate.values + shift
        return self._table.restore(np.where(self._filled, values.clip(*self._job.bounds), X))


class FillResult(Filled):
    def __init__(self, table: Table, job: Job, method: Method | None) -> None:
        super().__init__(table, job, method.estimate if method else None, job.wanted)
        self._method = method
        self.model = FillModel(self, job, method)
        """The fitted model: its mean, its covariance, and `fill` for new records."""
        self.empty_columns = np.flatnonzero(~job.modelled & np.isnan(job.constants))
        """The variables that were never observed, and stay empty."""

    @functools.cached_property
    def validation(self) -> Validation:
        X, columns = self._table.X, np.flatnonzero(self._job.modelled)
        if self._method is None or (hidden := self._method.hidden) is None:
            return Validation(0, *[np.nan] * 5)
        spread = _spread(X.reshape(-1, 1) if len(X) == 1 else X) * np.ones(X.shape[1])
        real = self._filled & self._gaps
        expected = (self._errors()[real], real.nonzero()[1]) if real.any() else None
        measured = hidden.errors, columns[hidden.columns]
        sizes = [
            _rms(errors / unit)
            for errors, which in (expected or measured, measured)
            for unit in (spread[which], 1.0)
        ]
        return Validation(len(hidden.errors), *sizes, hidden.coverage(0.9))  # type: ignore[call-arg]

    def draws(self, count: int, seed: int | None = 0) -> NDArray[Any]:
        """Completed copies of the data for multiple imputation, stacked along a new first axis.

        In each, the gaps miss their estimates as the true values might, neighbours together.
        """
        count, rng = (
            checks.whole("count", count, 1),
            np.random.default_rng(None if seed is None else checks.whole("seed", seed, 0)),
        )
        checks.fits_in_memory(f"{count:,} draws", 40.0 * max(count, 16) * self._gaps.size)
        stack = np.ma.stack if np.ma.isMaskedArray(self.values) else np.stack
        if self._method is None:
            return stack([self._at(0.0)] * count)
        calibration = self._method.estimate.calibration
        return stack(
            [
                self._at(calibration.from_normal(scores))
                for scores in self._method.scores(count, rng)
            ]
        )

    def __repr__(self) -> str:
        text = f"Filled {self._filled.sum():,} of {self._filled.size:,} values."
        if left := int(np.sum(np.isnan(self._table.X) & ~self._filled)):
            text += (
                f" {left:,} stay empty, with {len(self.empty_columns):,} variables never observed."
            )
        return f"<FillResult: {text} {self.validation}>"


class FillModel:
    def __init__(self, result: Filled, job: Job, method: Method | None) -> None:
        self._job, self._method, self._shape = job, method, result._table.record_shape
        self._completed = np.where(np.isnan(result._table.X), job.constants, result._table.X)
        if method is not None:
            self._completed[result._gaps] = method.estimate.values
        self._errors = result._errors()

    @functools.cached_property
    def mean(self) -> Floats:
        """Of each variable, in a record's shape."""
        return self._completed.mean(axis=0).reshape(self._shape)

    @functools.cached_property
    def covariance(self) -> Floats:
        """(p, p). For thousands of variables it is that of the filled data, plus their errors."""
        X, modelled = self._completed, self._job.modelled
        checks.fits_in_memory(f"The covariance of {X.shape[1]:,} variables", 24.0 * X.shape[1] ** 2)
        centred = X - X.mean(axis=0)
        C = (centred.T @ centred + np.diag(np.nansum(self._errors**2, axis=0))) / max(len(X) - 1, 1)
        if self._method is not None and (fitted := self._method.covariance()) is not None:
            C[np.ix_(modelled, modelled)] = fitted
        return C

    def fill(self, data: ArrayLike, *, time: ArrayLike | None = None) -> Filled:
        """Fill new records of the same variables, without fitting again.

        Each is filled on its own, unless their `time` is given, in steps like the fitted ones.
        """
        table, job = as_table(data, one_record=np.shape(data) == self._shape != ()), self._job
        if table.record_shape != self._shape:
            raise InputError(
                f"The model's records have shape {self._shape}, "
                f"but these have {table.record_shape}."
            )
        when = times(time, table)[0]
        X = table.X.compress(job.modelled, axis=1)
        estimate = self._method.fill(X, when) if self._method else None
        return Filled(table, job, estimate, np.broadcast_to(job.wanted.any(axis=0), table.X.shape))


def _spread(X: Floats) -> Floats:
    """Of each column. A few values may agree by chance, so they get at least the usual one."""
    spread, few = np.nan_to_num(mean_and_spread(X)[1]), np.sum(~np.isnan(X), axis=0) < 10
    usual = np.median(spread[spread > 0]) if spread.any() else 1.0
    return np.where(few | (spread == 0), np.maximum(spread, usual), spread)


def _rms(values: Floats) -> float:
    largest = abs(values).max()
    return (
        float(largest * np.sqrt(np.mean((values / largest) ** 2)))
        if 0 < largest < np.inf
        else float(largest)
    )
