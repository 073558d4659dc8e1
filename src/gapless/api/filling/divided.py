"""The default method on data in memory that have too many variables or records for one model."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gapless.api.filling import job as jobs
from gapless.api.filling.cells import Method
from gapless.api.filling.in_memory import InMemory
from gapless.api.filling.job import Job
from gapless.api.filling.options import Options
from gapless.api.filling.sampled import Sample, Windowed
from gapless.blocks import in_memory, mosaic, windows
from gapless.blocks.mosaic import Mosaic, Source
from gapless.data import checks
from gapless.data.clock import Clock
from gapless.data.matrix import Matrix
from gapless.methods.fill.calibration import Estimate, Hidden
from gapless.methods.fill.division import Division
from gapless.methods.fill.model import Advance
from gapless.methods.fill.plan import Plan
from gapless.numerics.arrays import Bools, Floats, Ints

# What a divided fill and its result take, in copies of the data.
_COPIES = 15


def in_tiles(matrix: Matrix, job: Job, division: Division, seed: int, advance: Advance) -> Method:
    """Data that are not large. The tiles are cut from the job's modelled columns alone."""
    X, bounds = job.for_method(matrix), np.array(job.bounds)[:, job.modelled]
    if job.is_centred:
        bounds[0], bounds[1] = -np.inf, np.inf
    data = _InOrder.of(dataclasses.replace(matrix, X=X, lonlat=job.lonlat, layers=job.layers), job)
    asked = np.ones(X.shape[1], bool)
    found = data.mosaic(division, asked, True, seed, _share(advance, 0.6))
    return data.restored(in_memory.fill(found, data.X, asked, bounds, _share(advance, 0.4)))


def large(
    matrix: Matrix,
    job: Job,
    division: Division,
    options: Options,
    on_sample: Callable[[Options], Callable[[Matrix], InMemory]],
    advance: Advance,
) -> tuple[Job, Method]:
    """Lazy data can be judged only by a sample, and these are to get the same values. So here too
    all columns take part, and a sample gives the default bounds. Returns the job that says so."""
    n, p = matrix.X.shape
    checks.fits_in_memory(f"fill on {n:,} records of {p:,} variables", 8.0 * _COPIES * n * p)
    job = dataclasses.replace(
        job,
        modelled=np.ones(p, bool),
        constants=np.full(p, np.nan),
        lonlat=matrix.lonlat,
        layers=matrix.layers,
    )
    data = _InOrder.of(dataclasses.replace(matrix, X=job.for_method(matrix)), job)
    if job.is_centred:  # Its bounds hold only once the series have their levels back.
        data = dataclasses.replace(data, matrix=dataclasses.replace(data.matrix, limits=None))
        options = options._replace(bounds=(None, None))
    method: Method
    if division.is_tiled:
        asked = asked_columns(data.masked, n, p)
        found = data.mosaic(division, asked, matrix.is_trusted, options.seed, _share(advance, 0.2))
        bounds = jobs.bounds_of(found.survey, options.bounds)
        method = in_memory.fill(found, data.X, asked, np.array(bounds), _share(advance, 0.8))
    else:
        chosen = windows.sample(division, job.time is not None)
        sample = Sample.of(data.records(chosen), on_sample(options), matrix.is_trusted)
        bounds, spans = sample.fitted.cells.job.bounds, windows.cut(division, data.clock)
        method = Windowed.of(sample, data.X, data.clock, spans, sample.plan(division), advance)
    return job if job.is_centred else dataclasses.replace(job, bounds=bounds), data.restored(method)


def asked_columns(masked: Bools | None, n: int, p: int) -> Bools:
    """Those to fill though they were never observed: all that a mask leaves, or a whole image."""
    return np.full(p, n == 1) if masked is None else ~masked


def _share(advance: Advance, share: float) -> Advance:
    return lambda done: advance(share * done)


@dataclass(frozen=True, eq=False)
class _InOrder:
    """A matrix whose records are sorted by time, as windows need them."""

    matrix: Matrix
    X: Floats
    clock: Clock
    order: Ints | None  # None if they were sorted already

    @staticmethod
    def of(matrix: Matrix, job: Job) -> _InOrder:
        if job.time is None or job.clock.is_sorted:
            return _InOrder(matrix, matrix.X, job.clock, None)
        order = np.argsort(job.time)
        return _InOrder(matrix, matrix.X[order], job.clock.of_records(order), order)

    @property
    def masked(self) -> Bools | None:
        """The columns that the mask covers in every record."""
        return None if self.matrix.mask is None else np.asarray(self.matrix.mask.all(axis=0))

    def records(self, which: Ints) -> Matrix:
        time, masked = self.clock.of_records(which).time, self.masked
        return dataclasses.replace(
            self.matrix,
            X=self.X[which],
            time=time,
            mask=None if masked is None else masked[None],
            notes=[],
            **dict.fromkeys(["dates", "absent", "series", "withheld", "wild"]),  # type: ignore[arg-type]
        )

    def mosaic(
        self, division: Division, asked: Bools, is_trusted: bool, seed: int, advance: Advance
    ) -> Mosaic:
        def columns(records: Ints, sets: list[Ints]) -> list[Floats]:
            return [self.X[np.ix_(records, own)] for own in sets]

        source = Source(division, self.clock, self.records, columns, asked, is_trusted)
        return mosaic.prepare(source, seed, advance)

    def restored(self, method: Method) -> Method:
        if self.order is None:
            return method
        numbers, gaps = np.full(self.X.shape, -1), np.isnan(self.X)
        numbers[gaps] = np.arange(np.count_nonzero(gaps))
        numbers = numbers[np.argsort(self.order)]
        return _Reordered(method, numbers[numbers >= 0])


@dataclass(frozen=True, eq=False)
class _Reordered:
    """A method that was fitted to the sorted records, with its gaps in the caller's order."""

    method: Method
    order: Ints

    @property
    def estimate(self) -> Estimate:
        values, errors, calibration, _ = self.method.estimate
        return Estimate(values[self.order], errors[self.order], calibration)

    @property
    def hidden(self) -> Hidden | None:
        return self.method.hidden

    @property
    def plan(self) -> Plan | None:
        return self.method.plan

    def fill(self, X: Floats, time: Floats | None) -> Estimate:
        return self.method.fill(X, time)

    def covariance(self) -> Floats | None:
        return self.method.covariance()

    def scores(self, count: int, rng: np.random.Generator) -> Floats:
        return self.method.scores(count, rng)[:, self.order]
