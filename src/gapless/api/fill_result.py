"""What `fill` returns."""

import functools
import os
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from gapless.api import levels
from gapless.api.fill_input import Job, times
from gapless.api.fill_options import Options
from gapless.api.summary import Row, Summary, Validation, rms
from gapless.data import checks
from gapless.data.matrix import Matrix
from gapless.methods.fill.calibration import Estimate, Hidden
from gapless.methods.fill.marginals import mean_and_spread
from gapless.methods.fill.model import Model
from gapless.methods.fill.plan import Plan
from gapless.methods.fill.validation import FEWEST
from gapless.numerics.arrays import Bools, Floats

# Columns whose spreads differ by more than this factor are taken to be in different units.
_SAME_UNIT = 10


class Method(Protocol):
    """A fitted method, on the job's modelled columns."""

    @property
    def estimate(self) -> Estimate: ...
    @property
    def hidden(self) -> Hidden | None: ...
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
        self.filled = wanted & np.isnan(matrix.X) & (job.modelled | ~np.isnan(job.constants))
        if estimate is not None:
            self.filled[self.gaps] &= ~np.isnan(estimate.values)

    def errors(self) -> Floats:
        errors = np.zeros(self.gaps.shape)
        if self.estimate is not None:
            errors[self.gaps] = self.estimate.errors
        unfilled = np.isnan(self.matrix.X) & ~self.filled
        errors[unfilled] = 0 * self.matrix.given[unfilled]  # NaN, but for a wild value.
        return errors

    def at(self, distance: float | Floats) -> Floats:
        """The data, with each gap so many standard errors from its estimate."""
        values = np.broadcast_to(self.job.constants, self.gaps.shape).copy()
        if self.estimate is not None:
            errors, moved = self.estimate.errors, np.not_equal(distance, 0)
            shift = np.multiply(distance, errors, out=np.zeros(len(errors)), where=moved)
            values[self.gaps] = self.estimate.values + shift
        return np.where(self.filled, values.clip(*self.job.bounds), self.matrix.given)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        lower, upper = self.estimate.calibration.ends(level) if self.estimate else (0.0, 0.0)
        return self.at(lower), self.at(upper)


class Filled:
    """Data with their gaps filled. Each array has the input's type, shape and labels."""

    def __init__(self, cells: Cells) -> None:
        self._cells, self._form = cells, cells.matrix.form

    @functools.cached_property
    def values(self) -> Any:
        """Observed values are untouched. Gaps that were left empty are NaN."""
        return self._form.values(self._cells.at(0.0))

    @functools.cached_property
    def stderr(self) -> Any:
        """The standard error of each filled value; 0 where observed."""
        return self._form.errors(self._cells.errors())

    @property
    def filled(self) -> Any:
        """True where a value was estimated."""
        return self._form.flags(self._cells.filled.copy())

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """The lower and upper ends of intervals that hold this share of the true values."""
        lower, upper = self._cells.interval(checks.share("level", level))
        return self._form.values(lower), self._form.values(upper)


class FillResult(Filled):
    def __init__(
        self,
        matrix: Matrix,
        job: Job,
        options: Options,
        method: Method | None,
        fit_later: Callable[[], Method | None] | None,
    ) -> None:
        super().__init__(Cells(matrix, job, method.estimate if method else None, job.wanted))
        self._options, self._fitted, self._fit_later = options, method, fit_later
        self.method, self.seed = options.method, options.seed
        self.empty_columns = np.flatnonzero(~job.modelled & np.isnan(job.constants))
        """The numbers of the variables that were never observed, and stay empty."""

    @functools.cached_property
    def _method(self) -> Method | None:
        return self._fit_later() if self._fit_later else self._fitted

    @functools.cached_property
    def model(self) -> "FillModel":
        """The fitted model: its mean, its covariance, and `fill` for new records."""
        return FillModel(self._cells, self._method)

    @property
    def plan(self) -> Plan | None:
        """What the default method chose for these data, to be printed. None for other methods."""
        return self._method.problem.plan if isinstance(self._method, Model) else None

    @functools.cached_property
    def _hidden(self) -> Hidden | None:
        """With the matrix's own column numbers."""
        if self._method is None or (hidden := self._method.hidden) is None:
            return None
        return hidden._replace(columns=np.flatnonzero(self._cells.job.modelled)[hidden.columns])

    @functools.cached_property
    def validation(self) -> Validation:
        if (hidden := self._hidden) is None:
            return Validation(0, np.nan, np.nan, np.nan, np.nan, np.nan)
        cells, spread = self._cells, spreads(self._cells.matrix)
        real, measured = cells.filled & cells.gaps, (hidden.errors, hidden.columns)
        expected = (cells.errors()[real], real.nonzero()[1]) if real.any() else measured
        (error, rmse), (hidden_error, hidden_rmse) = (
            (rms(errors / spread[columns]), rms(errors) if shares_a_unit(cells) else np.nan)
            for errors, columns in (expected, measured)
        )
        coverage = hidden.coverage(0.9)
        return Validation(len(hidden.errors), error, rmse, hidden_error, hidden_rmse, coverage)

    @functools.cached_property
    def summary(self) -> Summary:
        """What was found and done, and each variable's counts and error. It prints as a table."""
        cells, matrix = self._cells, self._cells.matrix
        empty = matrix.gaps & ~cells.filled
        busy = bool(cells.filled.any())
        if matrix.absent is not None:
            empty &= ~matrix.absent
        long = empty & (cells.job.modelled | ~np.isnan(cells.job.constants))
        too_long = np.sum(long if matrix.mask is None else long & ~matrix.mask)
        validated = busy and self._options.validates
        return Summary(
            _rows(cells, empty, self._hidden if validated else None),
            self.validation if validated else None,
            matrix.notes,
            matrix.passed_through,
            len(self.empty_columns),
            int(too_long) if self._options.max_gap is not None else 0,
            any(len(quantity.shape) > 1 for quantity in matrix.quantities),
            matrix.skipped,
        )

    def draws(self, count: int, seed: int | None = 0) -> Any:
        """Completed copies of the data for multiple imputation.

        In each, the gaps miss their estimates as the true values might, neighbours together.
        They come along a new first axis, which xarray data call "draw"; for pandas, as a list.
        """
        copies = self._draws(checks.whole("count", count, 1), seed)
        return self._form.stacked([self._form.values(copy) for copy in copies])

    def _draws(self, count: int, seed: int | None) -> list[Floats]:
        rng = np.random.default_rng(None if seed is None else checks.whole("seed", seed, 0))
        checks.fits_in_memory(f"{count:,} draws", 40.0 * max(count, 16) * self._cells.gaps.size)
        if self._fitted is None:
            return [self._cells.at(0.0) for _ in range(count)]
        calibration = self._fitted.estimate.calibration
        scores = self._fitted.scores(count, rng)
        return [self._cells.at(calibration.from_normal(draw)) for draw in scores]

    def report(self, path: str | os.PathLike[str], title: str | None = None) -> None:
        """Write one self-contained HTML page that shows the fill and how far to trust it."""
        from gapless import report

        report.write(self, path, title)

    def __repr__(self) -> str:
        return str(self.summary)

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()


def _rows(cells: Cells, empty: Bools, hidden: Hidden | None) -> list[Row]:
    matrix, p = cells.matrix, cells.gaps.shape[1]
    spread, inside = spreads(matrix), np.zeros((2, p))
    squares = np.nansum((cells.errors() / spread) ** 2, axis=0)
    if hidden is not None:
        inside[:] = [
            np.bincount(hidden.columns, w, p) for w in (abs(hidden.levels - 0.5) <= 0.45, None)
        ]
    counts = np.array([part.sum(axis=0) for part in (~matrix.gaps, cells.filled, empty)])
    rows = []
    for name, units, columns, _ in matrix.quantities:
        (observed, filled, left), (held, tried) = (
            a[:, columns].sum(axis=1) for a in (counts, inside)
        )
        size = spread[columns] * np.sqrt(squares[columns])
        error = rms(size) * np.sqrt(len(size) / filled) if filled else np.nan
        coverage = held / tried if tried >= FEWEST else np.nan
        rows.append(
            Row(
                str(name),
                units,
                int(observed),
                int(filled),
                int(left),
                float(error),
                float(coverage),
            )
        )
    return rows


class FillModel:
    def __init__(self, cells: Cells, method: Method | None) -> None:
        self._job, self._method, self._form = cells.job, method, cells.matrix.form
        self._completed = np.where(np.isnan(cells.matrix.X), cells.job.constants, cells.matrix.X)
        if method is not None:
            fitted = Cells(cells.matrix, cells.job, method.estimate, cells.job.wanted).estimate
            self._completed[cells.gaps] = fitted and fitted.values
        self._errors = cells.errors()

    @functools.cached_property
    def mean(self) -> Any:
        """Of each variable, with a record's shape and labels."""
        return self._form.record(self._completed.mean(axis=0))

    @functools.cached_property
    def covariance(self) -> Floats:
        """(p, p). For thousands of variables it is that of the filled data, plus their errors."""
        X, modelled = self._completed, self._job.modelled
        checks.fits_in_memory(f"The covariance of {X.shape[1]:,} variables", 24.0 * X.shape[1] ** 2)
        centred = X - X.mean(axis=0)
        C = (centred.T @ centred + np.diag(np.nansum(self._errors**2, axis=0))) / max(len(X) - 1, 1)
        method = None if self._job.is_centred else self._method
        if method is not None and (fitted := method.covariance()) is not None:
            C[np.ix_(modelled, modelled)] = fitted
        return C

    def fill(self, data: Any, *, time: Any = None) -> Filled:
        """Fill new records of the same variables, without fitting again.

        Each is filled on its own, unless they have times, in steps like the fitted ones.
        """
        matrix, job = self._form.read(data, time).without_wild_values(), self._job
        when = times(matrix.time, len(matrix.X))[0]
        estimate = self._method.fill(job.for_method(matrix), when) if self._method else None
        wanted = job.wanted.any(axis=0) & matrix.gaps
        return Filled(Cells(matrix, job, estimate, wanted))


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


def shares_a_unit(cells: Cells) -> bool:
    matrix = cells.matrix
    if len(matrix.quantities) == 1 or (matrix.lonlat is not None and matrix.layers is None):
        return True
    if matrix.layers is not None or len({quantity.units for quantity in matrix.quantities}) > 1:
        return False
    spread = spreads(matrix)[cells.job.modelled]
    return bool(spread.max() <= _SAME_UNIT * spread.min())
