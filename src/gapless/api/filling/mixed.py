"""The default fill of data in which some variables are not plain numbers.

Each variable is encoded as continuous parts, those are filled as any others, and their estimates
are read back as the variable's kind says. `methods/fill/kinds` has the statistics.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gapless.api.filling import job as jobs
from gapless.api.filling.cells import Cells
from gapless.api.filling.encoding import Encoding, Piece, gathered
from gapless.api.filling.in_memory import FillModel, InMemory, validation_of
from gapless.api.filling.job import Job
from gapless.api.filling.options import Options
from gapless.api.filling.summary import Validation
from gapless.data import kinds
from gapless.data.matrix import Matrix
from gapless.methods.fill import calibration
from gapless.methods.fill.calibration import Calibration, Estimate, Hidden
from gapless.methods.fill.kinds import censored, cumulative
from gapless.methods.fill.kinds.circular import Circular
from gapless.methods.fill.kinds.levels import Category, Ordinal
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.wording import counted


class _Records:
    """A matrix on its way through the model. Censored cells are estimated before that, and go in
    as if they had been observed."""

    def __init__(self, matrix: Matrix, encoding: Encoding, seed: int) -> None:
        self.original, self._encoding = matrix, encoding
        self._in_time = np.arange(len(matrix.X))
        if matrix.time is not None:
            self._in_time = np.argsort(np.asarray(matrix.time), kind="stable")
        X, rng = encoding.values(matrix.X), np.random.default_rng(seed)
        self._censored, self.is_censored = list(self._tobits(X)), np.zeros(matrix.X.shape, bool)
        for rows, (columns,), distribution in self._censored_pieces():
            X[rows, columns] = distribution.draw(rng.normal(size=(1, len(rows))))
            self.is_censored[rows, columns] = True
        self.encoded = encoding.matrix(matrix, X)

    def _tobits(self, X: Floats) -> Iterator[tuple[Ints, int, censored.Tobit]]:
        if (limits := self.original.censoring) is None:
            return
        order, is_series = self._in_time, self.original.time is not None
        X, lower, upper = X[order], limits[0][order], limits[1][order]
        cells = (np.isfinite(lower) | np.isfinite(upper)) & self._encoding.on_a_line
        for j in np.flatnonzero(cells.any(axis=0)).tolist():
            own = cells[:, j]
            tobit = censored.fit(X, j, own, lower[own, j], upper[own, j], is_series)
            yield order[own], j, tobit

    def pieces(self, filled: Cells, hidden: Hidden | None) -> list[Piece]:
        """From the fill of the encoded matrix."""
        estimate, errors = filled.estimate, np.zeros(filled.gaps.shape)
        means = filled.holding(estimate.values if estimate else np.nan, filled.estimated)
        errors[filled.gaps] = estimate.errors if estimate else 0
        pieces = self._encoding.pieces(means, errors, filled.estimated, _tails(filled), hidden)
        return pieces + self._censored_pieces()

    def _censored_pieces(self) -> list[Piece]:
        return [
            Piece(rows, np.full((1, len(rows)), j), own.distribution())
            for rows, j, own in self._censored
        ]

    def estimate(self, filled: Cells, hidden: Hidden | None) -> Estimate:
        pieces, X = self.pieces(filled, hidden), self.original.X
        return Estimate(
            self._possible(gathered(pieces, X, lambda own: own.values)),
            gathered(pieces, X, lambda own: own.errors)[np.isnan(X)],
            _tails(filled),
            functools.partial(self._quantile, filled, hidden),
        )

    def _quantile(self, filled: Cells, hidden: Hidden | None, level: float, is_end: bool) -> Floats:
        part = operator.methodcaller("end" if is_end else "quantile", level)
        return self._possible(gathered(self.pieces(filled, hidden), self.original.X, part))

    def draw(self, pieces: list[Piece], scores: Floats) -> Floats:
        """`scores` has a standard normal number for each cell of the encoded matrix."""
        X = self.original.X.copy()
        for rows, columns, distribution in pieces:
            X[rows, columns[0]] = distribution.draw(scores[rows, columns])
        return self._possible(X)

    def _possible(self, X: Floats) -> Floats:
        """The gaps of X, with totals made never to fall."""
        order, known = self._in_time, self.original.X
        for variable, parts in zip(self._encoding.variables, self._encoding.parts, strict=True):
            for j in parts[0] if variable.label == "cumulative" else ():
                X[order, j] = cumulative.rising(X[order, j], known[order, j])
        return X[np.isnan(known)]


def _tails(filled: Cells) -> Calibration:
    return filled.estimate.calibration if filled.estimate else calibration.normal()


class Mixed(InMemory):
    """`FillResult` documents what it offers."""

    def __init__(
        self,
        matrix: Matrix,
        encoding: Encoding,
        options: Options,
        bounds: tuple[Floats, Floats],
        cell_bounds: tuple[Floats, Floats] | None,
        fill: Callable[[Matrix, Options], InMemory],
    ) -> None:
        self.options, self.form, self.encoding = options, matrix.form, encoding
        self._records = _Records(matrix, encoding, options.seed)
        self.parts = fill(self._records.encoded, unbounded(options)._replace(max_gap=None))
        # Without gaps nothing has been fitted, and there is no need to.
        self._tested = self.parts.hidden if self.parts.cells.estimate else None
        estimate = self._records.estimate(self.parts.cells, self._tested)
        self.job = job = _job(matrix, options, encoding.bounds(bounds))
        if cell_bounds is not None:
            ends = (
                np.maximum(job.bounds[0], cell_bounds[0]),
                np.minimum(job.bounds[1], cell_bounds[1]),
            )
            job = dataclasses.replace(job, bounds=ends)
        is_censored = self._records.is_censored
        self.cells = Cells(
            matrix, job, estimate, job.wanted | (is_censored & options.fill_censored)
        )
        matrix.notes.extend(kinds.described(encoding.variables))
        if count := int(is_censored.sum()):
            is_kept = (is_censored & ~self.cells.filled).any()
            fate = "They inform the fit, and are kept as typed" if is_kept else "They are estimated"
            matrix.notes.append(f"Censored: {counted(count, 'cell')} beyond a limit. {fate}.")

    @property
    def kinds(self) -> dict[Any, str]:
        return {variable.name: variable.label for variable in self.encoding.variables}

    @functools.cached_property
    def method(self) -> Any:
        return self.parts.method

    @functools.cached_property
    def model(self) -> FillModel:
        return _Model(self)

    @functools.cached_property
    def hidden(self) -> Hidden | None:
        return self.encoding.hidden_numbers(self.parts.hidden)

    @functools.cached_property
    def validation(self) -> Validation:
        """Of the numbers. If only directions or categories have gaps, then of their parts."""
        cells = self.cells
        real = cells.filled & self.encoding.on_a_line
        if self.hidden is not None and real.any():
            return validation_of(self.hidden, cells.errors()[real], real.nonzero()[1], cells.matrix)
        found = self.parts.validation
        if self.encoding.on_a_line.all():
            return found
        return dataclasses.replace(found, rmse=np.nan, hidden_rmse=np.nan)

    @property
    def drawn_cells(self) -> Bools:
        return self.cells.filled | self._records.is_censored

    def drawn(self, count: int, seed: int | None) -> list[Floats]:
        each, rng = self.parts.scores(count, seed), np.random.default_rng(seed).spawn(1)[0]
        scores, copies = np.zeros(self.parts.cells.gaps.shape), []
        pieces = self._records.pieces(self.parts.cells, self._tested)
        alone, where = self._records.is_censored.nonzero(), self.drawn_cells
        for own in each:
            scores[self.parts.cells.gaps], scores[alone] = own, rng.normal(size=len(alone[0]))
            copies.append(self.cells.holding(self._records.draw(pieces, scores), where))
        return copies


def unbounded(options: Options) -> Options:
    """For the parts. Bounds hold only once those are read back."""
    return options._replace(bounds=(None, None))


def _job(matrix: Matrix, options: Options, bounds: tuple[Floats, Floats]) -> Job:
    """Every column counts as modelled, since the reading has a value or NaN for every gap."""
    job, p = jobs.job_of(matrix, (None, None), options.max_gap), matrix.X.shape[1]
    return dataclasses.replace(
        job,
        modelled=np.ones(p, bool),
        constants=np.full(p, np.nan),
        bounds=bounds,
        is_centred=False,
    )


class _Model(FillModel):
    def __init__(self, fitted: Mixed) -> None:
        self._fitted, self._form, cells = fitted, fitted.form, fitted.cells
        assert cells.estimate is not None
        self._completed = cells.holding(cells.estimate.values, cells.gaps)

    @functools.cached_property
    def means(self) -> Floats:
        """For a direction it is the mean direction. A category has its commonest level."""
        means = self._completed.mean(axis=0)
        for variable in self._fitted.encoding.variables:
            if isinstance(kind := variable.kind, Circular):
                means[variable.columns] = kind.mean(self._completed[:, variable.columns])
            elif isinstance(kind, Category):
                means[variable.columns] = kind.levels[0]
        return means

    @property
    def typical(self) -> Floats:
        values = self.means.copy()
        for variable in self._fitted.encoding.variables:
            if isinstance(kind := variable.kind, Ordinal):
                values[variable.columns] = kind.nearest(values[variable.columns])
        return values

    @functools.cached_property
    def covariance(self) -> Floats:
        """It is NaN for directions and categories."""
        own = self._fitted.encoding.on_a_line
        C = self._fitted.parts.model.covariance[: len(own), : len(own)]
        return np.where(np.outer(own, own), C, np.nan)

    def cells_of(self, matrix: Matrix) -> Cells:
        fitted = self._fitted
        records = _Records(matrix, fitted.encoding, fitted.options.seed)
        parts = fitted.parts.model.cells_of(records.encoded)
        wanted = parts.filled[:, : fitted.encoding.width]
        wanted = wanted | (records.is_censored & fitted.options.fill_censored)
        return Cells(matrix, fitted.job, records.estimate(parts, fitted.parts.hidden), wanted)
