"""The outcome of a fill whose data lie in memory, and the model that fills new records."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gapless.api.filling import unlike
from gapless.api.filling.cells import Cells, Method, shares_a_unit, spreads
from gapless.api.filling.job import Job, blank_records
from gapless.api.filling.options import Options
from gapless.api.filling.summary import Row, Summary, Validation, rms
from gapless.data import checks, kinds
from gapless.data.clock import Clock
from gapless.data.matrix import Matrix
from gapless.methods.fill.calibration import Hidden
from gapless.methods.fill.kinds.reading import within_reach
from gapless.methods.fill.plan import Plan
from gapless.methods.fill.validation import FEWEST
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.wording import counted

_MOST_NAMED = 10


class Filled:
    """Data with their gaps filled. Each array has the input's type, shape and labels."""

    def __init__(self, cells: Cells) -> None:
        self.cells, self.form = cells, cells.matrix.form

    @functools.cached_property
    def values(self) -> Any:
        """Observed values are untouched. Gaps that were left empty are NaN."""
        return self.form.values(self.cells.at(0.0))

    @functools.cached_property
    def stderr(self) -> Any:
        """The standard error of each filled value; 0 where observed."""
        return self.form.errors(self.cells.errors())

    @property
    def filled(self) -> Any:
        """True where a value was estimated."""
        return self.form.flags(self.cells.filled.copy())

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """The lower and upper ends of intervals that hold this share of the true values."""
        lower, upper = self.cells.interval(checks.share("level", level))
        return self.form.values(lower), self.form.values(upper)

    def quantile(self, level: float) -> Any:
        """The data, with each gap at the value that this share of its possibilities lie below."""
        return self.form.values(self.cells.quantile(checks.share("level", level)))


class InMemory(Filled):
    """`FillResult` documents what it offers."""

    def __init__(
        self,
        matrix: Matrix,
        job: Job,
        options: Options,
        method: Method | None,
        fit_later: Callable[[], Method | None] | None,
    ) -> None:
        super().__init__(Cells(matrix, job, method.estimate if method else None, job.wanted))
        self.options, self._fitted, self._fit_later = options, method, fit_later

    @property
    def empty_columns(self) -> Any:
        cells = self.cells
        is_empty = np.isnan(cells.matrix.X).all(axis=0)
        return np.flatnonzero(is_empty & ~cells.estimated.any(axis=0))

    def excerpt(self) -> InMemory:
        """What a report shows, which here is everything."""
        return self

    @functools.cached_property
    def method(self) -> Method | None:
        return self._fit_later() if self._fit_later else self._fitted

    @functools.cached_property
    def model(self) -> FillModel:
        return FillModel(self.cells, self.method)

    @property
    def plan(self) -> Plan | None:
        return None if self.method is None else self.method.plan

    @functools.cached_property
    def hidden(self) -> Hidden | None:
        """With the matrix's own column numbers."""
        if self.method is None or (hidden := self.method.hidden) is None:
            return None
        return hidden._replace(columns=np.flatnonzero(self.cells.job.modelled)[hidden.columns])

    @functools.cached_property
    def validation(self) -> Validation:
        cells = self.cells
        real = cells.filled & cells.gaps
        return validation_of(self.hidden, cells.errors()[real], real.nonzero()[1], cells.matrix)

    @functools.cached_property
    def summary(self) -> Summary:
        cells, matrix = self.cells, self.cells.matrix
        empty = matrix.gaps & ~cells.filled
        busy = bool(cells.filled.any())
        if matrix.absent is not None:
            empty &= ~matrix.absent
        blank = blank_records(matrix.X, cells.job.time, matrix.series) & ~cells.filled.any(axis=1)
        long = empty & cells.estimated & ~blank[:, None]
        too_long = np.sum(long if matrix.mask is None else long & ~matrix.mask)
        validated = busy and self.options.validates
        return Summary(
            _rows(cells, empty, self.hidden if validated else None),
            self.validation if validated else None,
            matrix.notes + _blanks_named(matrix, blank, self.empty_columns) + unlike.notes(cells),
            matrix.passed_through,
            len(self.empty_columns) * (matrix.absent is None),
            int(too_long) if self.options.max_gap is not None else 0,
            any(len(quantity.shape) > 1 for quantity in matrix.quantities),
            matrix.skipped,
        )

    def draws(self, count: int, seed: int | None = 0) -> Any:
        copies = self.drawn(checks.whole("count", count, 1), seed)
        return self.form.stacked([self.form.values(copy) for copy in copies])

    @property
    def kinds(self) -> dict[Any, str]:
        return {own.name: "continuous" for own in kinds.quantities(self.cells.matrix, {})}

    @property
    def drawn_cells(self) -> Bools:
        return self.cells.filled

    def scores(self, count: int, seed: int | None) -> Floats:
        """(draw, gap): standard normal numbers that vary together as the gaps' errors do."""
        rng = np.random.default_rng(None if seed is None else checks.whole("seed", seed, 0))
        checks.fits_in_memory(f"{count:,} draws", 40.0 * max(count, 16) * self.cells.gaps.size)
        if self._fitted is None:
            return np.zeros((count, np.count_nonzero(self.cells.gaps)))
        return self._fitted.scores(count, rng)

    def drawn(self, count: int, seed: int | None) -> list[Floats]:
        scores, estimate = self.scores(count, seed), self.cells.estimate
        if estimate is None:
            return [self.cells.at(0.0) for _ in scores]
        matrix, (means, errors, calibration, _) = self.cells.matrix, estimate
        columns = self.cells.gaps.nonzero()[1]
        records = [
            matrix.in_layer(end, end.reduce(matrix.X))[columns] for end in (np.fmin, np.fmax)
        ]
        draws = (means + errors * calibration.from_normal(own) for own in scores)
        if self.options.method == "auto":
            draws = (within_reach(draw, means, errors, *records) for draw in draws)
        return list(map(self.cells.holding, draws))


def _blanks_named(matrix: Matrix, records: Bools, columns: Ints) -> list[str]:
    """The rows of a table and the series of a panel that had no value, and so stay empty."""
    form, is_panel = matrix.form, matrix.absent is not None
    places = columns if is_panel else np.flatnonzero(records)
    if not (count := len(places)):
        return []
    some = map(form.column_name if is_panel else form.record_name, places[:_MOST_NAMED].tolist())
    more = f" and {count - _MOST_NAMED:,} more" * (count > _MOST_NAMED)
    what = f"{count:,} series" if is_panel else counted(count, "record")
    return [f"Left empty: {what} without any value ({', '.join(some)}{more})."]


def validation_of(hidden: Hidden | None, errors: Floats, columns: Ints, data: Matrix) -> Validation:
    """`errors` are the standard errors of the real gaps, or of a sample, in these columns."""
    if hidden is None:
        return Validation(0, np.nan, np.nan, np.nan, np.nan, np.nan)
    spread, measured = spreads(data), (hidden.errors, hidden.columns)
    (error, rmse), (hidden_error, hidden_rmse) = (
        (rms(sizes / spread[where]), rms(sizes) if shares_a_unit(data) else np.nan)
        for sizes, where in ((errors, columns) if len(errors) else measured, measured)
    )
    coverage = hidden.coverage(0.9)
    return Validation(len(hidden.errors), error, rmse, hidden_error, hidden_rmse, coverage)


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
    for name, units, columns, *_ in matrix.quantities:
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
    def means(self) -> Floats:
        """(p,), as in the matrix."""
        return self._completed.mean(axis=0)

    @property
    def typical(self) -> Floats:
        """Like `means`, but each a value that its variable can have."""
        return self.means

    @functools.cached_property
    def mean(self) -> Any:
        """Of each variable, with a record's shape and labels."""
        return self._form.record(self.means)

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
        return Filled(self.cells_of(self._form.read(data, time).without_wild_values()))

    def cells_of(self, matrix: Matrix) -> Cells:
        job = self._job
        when = Clock.of(matrix.time, len(matrix.X)).since(job.clock)
        estimate = self._method.fill(job.for_method(matrix), when) if self._method else None
        wanted = job.wanted.any(axis=0) & matrix.gaps
        if not job.is_regem:
            wanted &= ~blank_records(matrix.X, when, matrix.series)[:, None]
        return Cells(matrix, job, estimate, wanted)
