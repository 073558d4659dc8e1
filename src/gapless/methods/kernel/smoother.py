"""Puts the pieces together for `smooth`, in the caller's axes."""

from dataclasses import dataclass

import numpy as np

from gapless.methods.kernel import bandwidth, estimator, samples, uncertainty
from gapless.methods.kernel.estimator import Data, Queries
from gapless.methods.kernel.gauss import summary
from gapless.methods.kernel.gauss.moments import Grid
from gapless.methods.kernel.geometry import Geometry, geometry
from gapless.methods.kernel.local import Request
from gapless.numerics.arrays import Floats, Ints

# Rows shorter than this would be mostly padding on the grid path.
_SHORTEST_ROW = 6


@dataclass(frozen=True)
class Shape:
    """Which axes wrap around, and which two are longitude and latitude."""

    periods: dict[int, float]
    lonlat: tuple[int, int] | None


@dataclass(frozen=True, eq=False)
class Smoother:
    """Columns of y that have the same gaps form a group, and are fitted in one pass."""

    groups: list[tuple[list[int], Data]]
    geometry: Geometry
    columns: int
    places: Floats | None  # of every scattered sample, those without a value too

    def choose_bandwidth(self, degree: int) -> Floats:
        chosen = bandwidth.choose([data for _, data in self.groups], degree)
        h = np.empty(len(chosen) - (self.geometry.lonlat is not None))
        h[list(self.geometry.axes)] = chosen
        if self.geometry.lonlat is not None:
            h[list(self.geometry.lonlat)] = chosen[0]
        return h

    def evaluate(self, request: Request, where: Queries | None, errors: bool) -> Floats:
        """The estimates or their standard errors, (c, q). By default at the scattered samples.

        A grid's axes may come in any order.
        """
        compute = uncertainty.standard_errors if errors else estimator.estimate
        request = request._replace(h=self.geometry.widths(request.h))
        queries, orders = self._queries(where)
        parts = [compute(data, request, _same_or(data.places, queries)) for _, data in self.groups]
        rows = parts[0]
        if len(rows) < self.columns:
            rows = np.full((self.columns, rows.shape[1]), np.nan)
            for (columns, _), part in zip(self.groups, parts, strict=True):
                rows[columns] = part
        for k, order in orders.items():
            assert isinstance(queries, Grid)
            rows = rows.reshape(-1, *queries.shape).take(np.argsort(order), axis=k + 1)
        return rows.reshape(self.columns, -1)

    def _queries(self, where: Queries | None) -> tuple[Queries, dict[int, Ints]]:
        if where is None:
            assert self.places is not None
            return self.places, {}
        if not isinstance(where, Grid):
            return self.geometry.embed(where), {}
        if _suits_grid(where, self.geometry.lonlat):
            return _rising(where, self.geometry.periods)
        return self.geometry.embed(where.points()), {}


def scattered(x: Floats, y: Floats, weights: Floats | None, shape: Shape) -> Smoother:
    """x is (d, n), finite, and kept. y is (c, n) with NaN for gaps, and has a usable value."""
    usable = None
    if weights is not None or summary.of(y).size < y.size:
        usable = ~np.isnan(y) if weights is None else ~np.isnan(y) & (weights > 0)
    known = x if usable is None or shape.lonlat is None else x.compress(usable.any(axis=0), axis=1)
    space = geometry(known, shape.periods, shape.lonlat)
    points = space.embed(x)
    if usable is None or usable.all():
        data = estimator.data(samples.scattered(points, y, weights), space)
        return Smoother([(list(range(len(y))), data)], space, len(y), points)
    alike: dict[bytes, list[int]] = {}
    for c in np.flatnonzero(usable.any(axis=1)).tolist():
        alike.setdefault(usable[c].tobytes(), []).append(c)
    groups = []
    for columns in alike.values():
        kept = np.flatnonzero(usable[columns[0]])
        part = samples.scattered(
            points.take(kept, axis=1),
            y[columns].take(kept, axis=1),
            None if weights is None else weights[kept],
        )
        groups.append((columns, estimator.data(part, space)))
    return Smoother(groups, space, len(y), points)


def gridded(grid: Grid, y: Floats, weights: Floats | None, shape: Shape) -> Smoother:
    """y and the weights have the grid's shape. Its axes may come in any order."""
    if not _suits_grid(grid, shape.lonlat):
        return scattered(
            grid.points(), y.reshape(1, -1), None if weights is None else weights.ravel(), shape
        )
    grid, orders = _rising(grid, shape.periods)
    y = y if weights is None else np.where(weights > 0, y, np.nan)
    for k, order in orders.items():
        y = y.take(order, axis=k)
        weights = None if weights is None else weights.take(order, axis=k)
    space = Geometry(tuple(range(y.ndim)), shape.periods)
    return Smoother(
        [([0], estimator.data(samples.gridded(grid, y, weights), space))], space, 1, None
    )


def _suits_grid(grid: Grid, lonlat: tuple[int, int] | None) -> bool:
    return lonlat is None and len(grid.axes) > 1 and grid.shape[-1] >= _SHORTEST_ROW


def _rising(grid: Grid, periods: dict[int, float]) -> tuple[Grid, dict[int, Ints]]:
    """The grid within one period and sorted, and the order of each axis that had to be."""
    axes = [axis % periods[k] if k in periods else axis for k, axis in enumerate(grid.axes)]
    orders = {k: np.argsort(axis) for k, axis in enumerate(axes) if (axis[1:] < axis[:-1]).any()}
    return Grid(tuple(axis[orders.get(k, slice(None))] for k, axis in enumerate(axes))), orders


def _same_or(places: Queries, queries: Queries) -> Queries:
    """The samples' own grid where the queries are equal to it, which saves a fit."""
    if (
        isinstance(places, Grid)
        and isinstance(queries, Grid)
        and all(map(np.array_equal, places.axes, queries.axes, strict=False))
    ):
        return places
    return queries
