"""Very many records of few variables: one model, fitted to a sample, fills window after window."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless.api.filling.cells import Cells
from gapless.api.filling.in_memory import InMemory
from gapless.blocks import in_memory
from gapless.blocks.windows import Part, Span
from gapless.data import codes
from gapless.data.clock import Clock
from gapless.data.matrix import Matrix
from gapless.methods.fill import calibration
from gapless.methods.fill.calibration import Calibration, Estimate, Hidden
from gapless.methods.fill.division import Division
from gapless.methods.fill.model import Advance
from gapless.methods.fill.plan import Plan
from gapless.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Sample:
    fitted: InMemory
    fit: Callable[[Matrix], InMemory]
    is_trusted: bool  # or else each window is searched for wild values, to leave them out

    @staticmethod
    def of(records: Matrix, fit: Callable[[Matrix], InMemory], is_trusted: bool) -> Sample:
        fitted = fit(_like(records, records.X, records.time, is_trusted))
        assert fitted.model is not None  # It is fitted now, even if the sample has no gap.
        return Sample(fitted, fit, is_trusted)

    @property
    def calibration(self) -> Calibration:
        method = self.fitted.method
        return method.estimate.calibration if method else calibration.normal()

    def plan(self, division: Division) -> Plan | None:
        return self.fitted.plan and dataclasses.replace(self.fitted.plan, division=division)

    def window(self, X: NDArray[Any], time: Floats | None) -> Matrix:
        return _like(self.fitted.cells.matrix, X.astype(float, copy=False), time, self.is_trusted)

    def fill(self, X: NDArray[Any], time: Floats | None) -> Part:
        """By the sample's model, unless that took for empty or constant what varies here."""
        matrix, job, method = self.window(X, time), self.fitted.cells.job, self.fitted.method
        others = matrix.X[:, ~job.modelled]
        if ((others != job.constants[~job.modelled]) & ~np.isnan(others)).any():
            cells = self.fit(matrix).cells
        else:
            estimate = method.fill(job.for_method(matrix), time) if method else None
            cells = Cells(matrix, job, estimate, np.isnan(X))
        gaps = np.isnan(X)
        return Part(
            np.where(gaps, cells.at(0.0), X), np.where(gaps, cells.errors(), 0), cells.filled & gaps
        )


def _like(sample: Matrix, X: Floats, time: Floats | None, is_trusted: bool) -> Matrix:
    """Other records of the same variables. Its mask only says which are never to be filled."""
    if not is_trusted:
        alike = np.zeros(X.shape[1], np.int64) if sample.layers is None else sample.layers
        X = codes.without_wild(X, None if sample.lonlat is None else alike)
    mask = None if sample.mask is None else np.broadcast_to(sample.mask.all(axis=0), X.shape)
    return dataclasses.replace(sample, X=X, time=time, mask=mask, is_trusted=True)


@dataclass(frozen=True, eq=False)
class Windowed:
    """The method of data that lie in memory, and are too many to be fitted whole."""

    sample: Sample
    X: Floats
    clock: Clock
    spans: list[Span]
    plan: Plan | None
    estimate: Estimate

    @staticmethod
    def of(
        sample: Sample,
        X: Floats,
        clock: Clock,
        spans: list[Span],
        plan: Plan | None,
        advance: Advance,
    ) -> Windowed:
        def part(span: Span) -> Part:
            advance(1 / len(spans))
            return sample.fill(X[span.low : span.high], clock.of_records(span.read).time)

        estimate = in_memory.gathered(map(part, spans), spans, X, sample.calibration)
        return Windowed(sample, X, clock, spans, plan, estimate)

    @property
    def hidden(self) -> Hidden | None:
        return self.sample.fitted.hidden

    def covariance(self) -> Floats:
        return self.sample.fitted.model.covariance

    def fill(self, X: Floats, time: Floats | None) -> Estimate:
        part, gaps = self.sample.fill(X, time), np.isnan(X)
        return Estimate(part.values[gaps], part.stderr[gaps], self.sample.calibration)

    def scores(self, count: int, rng: np.random.Generator) -> Floats:
        """Each window's own model says how its errors vary together."""
        found = []
        for span in self.spans:
            X = self.X[span.low : span.high]
            scores = np.zeros((count, *X.shape))
            if np.isnan(X).any() and not np.isnan(X).all():
                own = self.sample.fit(self.sample.window(X, self.clock.of_records(span.read).time))
                if own.method is not None:
                    scores[:, own.cells.gaps] = own.method.scores(count, rng)
            found.append(scores[:, span.own][:, np.isnan(X[span.own])])
        return np.hstack(found)
