"""The data made ready for the stages, and the choice of which stages there will be."""

from dataclasses import dataclass

import numpy as np

from gapless.methods.fill import space, stages, timeline, views
from gapless.methods.fill.covariance import Prior
from gapless.methods.fill.space import Tile
from gapless.methods.fill.stages import Stages
from gapless.numerics.arrays import Floats, Ints

# With places, and typically fewer values than this for each, variables share a mean and a scale.
_POOLED_BELOW = 12
# Fewer records than this say too little about time.
_SHORTEST_SERIES = 5
# Similar records are looked for among up to so many variables. With places or times, they gained
# 2 % on 12 stations and nothing on 36 or more.
_WIDEST_TABLE, _WIDEST_NETWORK = 200, 20


@dataclass(frozen=True, eq=False)
class Problem:
    """The data on an even time axis, standardized, and how they are to be modelled."""

    Z: Floats
    rows: Ints  # of Z, for each of the caller's records
    centre: Floats
    scale: Floats
    doubt: (
        Floats  # for each variable: the variance of its centre, in Z, beyond what the model knows
    )
    views: list[views.View]
    points: Floats | None
    order: Ints
    tiles: list[Tile]
    pooled: bool
    timed: bool
    seed: int

    @property
    def by_likeness(self) -> bool:
        table = self.points is None and not self.timed
        return 1 < self.Z.shape[1] <= (_WIDEST_TABLE if table else _WIDEST_NETWORK)

    def fit_tile(self, tile: Tile, weights: list[Floats] | None) -> list[Stages]:
        Z = self.Z.take(tile.columns, axis=1)
        kernels = None if self.points is None else space.kernels(self.points[tile.columns])
        scale = self.scale[tile.columns]
        prior = Prior(kernels, np.median(scale) / scale, self.pooled)
        noise = np.random.default_rng(self.seed).normal(size=Z.shape if self.timed else 0)
        return [
            stages.fit(
                Z,
                view.of(tile.columns),
                prior,
                self.timed,
                noise,
                self.seed,
                weights[v] if weights else None,
            )
            for v, view in enumerate(self.views)
        ]


def pose(X: Floats, points: Floats | None, time: Floats | None, seed: int) -> Problem:
    """A column of X may be empty only if there are points."""
    counts = np.count_nonzero(~np.isnan(X), axis=0)
    pooled = points is not None and bool(np.median(counts) < _POOLED_BELOW)
    centre, scale = mean_and_spread(X.reshape(-1, 1) if pooled else X)
    centre, scale = (np.broadcast_to(part, len(counts)).copy() for part in (centre, scale))
    # A handful of values says little about the next.
    doubt = np.where((counts > 0) & (counts < 10) & (not pooled), 4 / np.maximum(counts, 1) ** 2, 0)
    lacking, having = np.flatnonzero(~(scale > 0)), np.flatnonzero(scale > 0)
    if points is not None and len(lacking) and len(having):
        near, weights = space.neighbours(points, lacking, having, 6)
        scale[lacking] = (scale[near] * weights).sum(axis=1)
        centre[lacking] = np.where(
            counts[lacking] > 0, centre[lacking], (centre[near] * weights).sum(axis=1)
        )
        doubt[lacking] += (centre[near] / scale[lacking, None]).var(axis=1)
    centre = np.where(np.isnan(centre), np.fmax.reduce(centre), centre)
    scale = np.where(scale > 0, scale, np.maximum(abs(centre), 1))
    timed = time is not None and len(X) >= _SHORTEST_SERIES
    rows, Z = on_axis((X - centre) / scale, time if timed else None)
    # Random choices go by this order, which depends on neither the caller's order nor the units.
    key = np.sin(np.arange(len(Z)) ** 2 + 1.0) @ np.nan_to_num(Z, nan=0.3)
    order = np.lexsort([key.round(7), *([] if points is None else points.T)])
    tiles = space.tiles(space.likeness(Z) if points is None else points, order)
    chosen = views.views(Z, -centre / scale, together=points is not None)
    return Problem(Z, rows, centre, scale, doubt, chosen, points, order, tiles, pooled, timed, seed)


def peak_bytes(X: Floats, timed: bool) -> float:
    """About the most memory that a fill takes. Along time it keeps a block for each record."""
    share = min(space.WHOLE / X.shape[1], 1)
    blocks = float(np.sum((np.isnan(X).sum(axis=1) * share) ** 2.0)) * 4 * timed
    return 8 * ((50 if timed else 25) * X.size + blocks)


def mean_and_spread(X: Floats) -> tuple[Floats, Floats]:
    """Of each column; NaN if it is empty."""
    low = np.fmin.reduce(X)
    span = np.fmax.reduce(X) - low
    unit = (X - low) / np.where(span > 0, span, 1)  # So that no square overflows.
    counts = np.maximum(np.count_nonzero(~np.isnan(X), axis=0), 1)
    mean = np.nansum(unit, axis=0) / counts
    return low + span * mean, span * np.sqrt(
        np.nansum((unit - mean) ** 2, axis=0) / np.maximum(counts - 1, 1)
    )


def on_axis(Z: Floats, time: Floats | None) -> tuple[Ints, Floats]:
    if time is None:
        return np.arange(len(Z)), Z
    rows, length = timeline.steps(time)
    even = np.full((length, Z.shape[1]), np.nan)
    even[rows] = Z
    return rows, even
