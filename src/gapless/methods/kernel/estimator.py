"""The estimator: a local fit, which gives way to ever wider ones in the holes between samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapless.methods.kernel import engine
from gapless.methods.kernel.gauss.moments import Grid
from gapless.methods.kernel.geometry import Geometry
from gapless.methods.kernel.local import Extent, Request, local, reach
from gapless.methods.kernel.samples import Gridded, Scattered
from gapless.numerics.arrays import Floats, Ints

Queries = Floats | Grid

_WELL_COVERED = 0.05  # of the usual coverage; an image's corner has a quarter
_LARGE_GRID = 2**14


@dataclass(frozen=True, eq=False)
class Data:
    """Samples, in the engine's axes."""

    samples: Scattered | Gridded
    geometry: Geometry
    extent: Extent

    @property
    def places(self) -> Queries:
        return self.samples.grid if isinstance(self.samples, Gridded) else self.samples.points

    def fit(self, request: Request, queries: Queries) -> engine.Result:
        """At one bandwidth."""
        samples, least = self.samples, request.coverage[1]
        if not (isinstance(samples, Gridded) and isinstance(queries, Grid)):
            least = max(least, samples.weights[0]) if queries is self.places else least
            return self._fit(request, queries, samples.count, least)
        # Most of an array is well covered, and needs a shorter reach than the rim of a hole does.
        most, usual = _weights_in_a_kernel(samples, request.h)
        if (covered := _WELL_COVERED * usual) < 10 * least or queries.size < _LARGE_GRID:
            return self._fit(request, queries, most, least)
        result = self._fit(
            request._replace(coverage=(covered / 2, covered)), queries, most, covered
        )
        if len(thin := result.holes()[0]):
            some, places = _including(queries, thin, keep_grid=True)
            result.replace(thin, self._fit(request, some, most, least), places)
        return result

    def _fit(
        self, request: Request, queries: Queries, weight: float, least: float
    ) -> engine.Result:
        samples = self.samples
        distance = reach(weight, least, samples.units.spread, request)
        if self.geometry.periods:
            samples = self.geometry.with_images(samples, distance * request.h)
        return engine.evaluate(local(samples, self.extent, request, distance), samples, queries)


def data(samples: Scattered | Gridded, geometry: Geometry) -> Data:
    return Data(samples, geometry, geometry.extent(samples))


class Level(NamedTuple):
    """What the fit at one bandwidth adds to the estimate."""

    h: Floats
    queries: Queries
    rows: Floats  # at those queries
    picked: Ints  # those of them that it adds to
    numbers: Ints  # their numbers among all the queries
    weight: Floats


def estimate(data: Data, request: Request, queries: Queries) -> Floats:
    """A row for each column of y."""
    first = data.fit(request, queries)
    holes, share = first.holes()
    if len(holes):
        first.rows[:, holes] = np.where(share > 0, first.rows[:, holes], 0) * share
        for level in wider_levels(data, request, queries, holes, 1 - share):
            first.rows[:, level.numbers] += level.weight * level.rows[:, level.picked]
    return first.rows


def wider_levels(
    data: Data, request: Request, queries: Queries, index: Ints, left: Floats
) -> Iterator[Level]:
    """Double the bandwidth until these queries have received the weight that is left of each."""
    request = request._replace(tolerance=request.tolerance / 2)
    while len(index):
        request = request._replace(h=data.geometry.capped(2 * request.h))
        some, places = _including(queries, index, isinstance(data.samples, Gridded))
        result = data.fit(request, some)
        share = result.shares()[places]
        if len(adding := np.flatnonzero(share > 0)):
            yield Level(
                request.h, some, result.rows, places[adding], index[adding], (left * share)[adding]
            )
        index, left = index[share < 1], (left * (1 - share))[share < 1]


def _including(queries: Queries, index: Ints, keep_grid: bool) -> tuple[Queries, Ints]:
    """Queries that include these, and their places among them."""
    if not isinstance(queries, Grid):
        return queries.take(index, axis=1), np.arange(len(index))
    along = np.unravel_index(index, queries.shape)
    used = [np.bincount(places, minlength=1) > 0 for places in along]
    part = Grid(
        tuple(axis[: len(mask)][mask] for axis, mask in zip(queries.axes, used, strict=True))
    )
    if not keep_grid and part.size > 5 * len(index):
        return queries.points(index), np.arange(len(index))
    renumbered = tuple(
        (np.cumsum(mask) - 1)[places] for mask, places in zip(used, along, strict=True)
    )
    return part, np.ravel_multi_index(renumbered, part.shape)


def _weights_in_a_kernel(samples: Gridded, h: Floats) -> tuple[float, float]:
    """At most what a cut at the reach leaves out, over exp(−reach² / 2); and the usual coverage.

    Along one axis the two tails hold 2 h / (reach · step) + 2 times that, and the reach is above 4.
    """
    grid = samples.grid
    densest, tails, usual = np.ones((3, len(h)))
    for k, axis in enumerate(grid.axes):
        if (span := axis[-1] - axis[0]) > 0:
            cells = h[k] / max(np.diff(axis).min(), h[k] / (20 * len(axis)))
            densest[k], tails[k] = 2.51 * cells + 1, cells / 2 + 2
            usual[k] = np.clip(2.5 * h[k] / span, 1 / len(axis), 1) * len(axis)
    most = samples.weights[1] * densest.prod() * (tails / densest).sum()
    return float(most), float(usual.prod()) * samples.count / grid.size
