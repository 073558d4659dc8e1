"""The data made ready for the stages, and the choice of which stages there will be."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapless.methods.fill import layers, space, stages, timeline, views
from gapless.methods.fill.calibration import Calibration
from gapless.methods.fill.layers import Layers
from gapless.methods.fill.mixture import Prior
from gapless.methods.fill.space import Tile
from gapless.methods.fill.stages import Opinions, Stages, Start
from gapless.numerics.arrays import Floats, Ints

# With places, and typically fewer values than this for each, variables share a mean and a scale.
_POOLED_BELOW = 12
# Fewer records than this say too little about time.
_SHORTEST_SERIES = 5
# Similar records are looked for among up to so many variables. With places or times, they gained
# 2 % on 12 stations and nothing on 36 or more.
_WIDEST_TABLE, _WIDEST_NETWORK = 200, 20


class Choices(NamedTuple):
    """What a sample decides for all tiles."""

    pooled: tuple[float, float] | None  # the centre and the scale
    logged: bool


@dataclass(frozen=True, eq=False)
class Problem:
    """The data on an even time axis, standardized, and how they are to be modelled."""

    Z: Floats
    rows: Ints  # of Z, for each of the caller's records
    centre: Floats
    scale: Floats
    doubt: Floats  # the variance of each centre, in Z, beyond what the model knows
    views: list[views.View]
    points: Floats | None
    layers: Layers | None
    order: Ints
    tiles: list[Tile]
    pooled: bool
    timed: bool
    by_likeness: bool
    seed: int

    @property
    def choices(self) -> Choices:
        pooled = (float(self.centre[0]), float(self.scale[0])) if self.pooled else None
        return Choices(pooled, len(self.views) > 1)

    def fit_tile(self, tile: Tile, starts: list[Start] | None) -> list[Stages]:
        Z = self.Z.take(tile.columns, axis=1)
        prior = self._prior(tile.columns)
        noise = np.random.default_rng(self.seed).normal(size=Z.shape if self.timed else 0)
        return [
            stages.fit(
                Z,
                view.of(tile.columns),
                prior,
                self.timed,
                noise,
                self.seed,
                starts[v] if starts else None,
            )
            for v, view in enumerate(self.views)
        ]

    def _prior(self, columns: Ints) -> Prior:
        kernels = None if self.points is None else space.kernels(self.points[columns])
        scale = self.scale[columns]
        if self.layers is None or kernels is None:
            return Prior(kernels, np.median(scale) / scale, self.pooled)
        unit = self.layers.signs[self.layers.numbers[columns]] / scale
        for own in layers.groups(self.layers.numbers[columns], len(columns)):
            unit[own] *= np.median(scale[own])
        return Prior(kernels * self.layers.kernel(columns), unit, self.pooled)

    def restored(
        self, how: Calibration, opinions: Opinions, columns: Ints, calibrated_as: Ints
    ) -> tuple[Floats, Floats]:
        """Some cells' values and standard errors, in the data's units."""
        scale = self.scale[columns]
        errors = how.standard_error(opinions, calibrated_as)
        values = self.centre[columns] + scale * how.estimate(opinions, calibrated_as)
        return values, scale * np.sqrt(errors**2 + self.doubt[columns])


def pose(
    X: Floats,
    points: Floats | None,
    time: Floats | None,
    seed: int,
    layer: Ints | None = None,
    tiles: list[Tile] | None = None,
    choices: Choices | None = None,
) -> Problem:
    """A column of X may be empty only if there are points, and its layer has a value."""
    counts = np.count_nonzero(~np.isnan(X), axis=0)
    groups = layers.groups(layer, X.shape[1])
    few = np.median(counts) < _POOLED_BELOW if choices is None else choices.pooled is not None
    pooled = points is not None and bool(few)
    centre, scale, doubt = np.zeros((3, len(counts)))
    for own in groups:
        part = X if len(groups) == 1 else X[:, own]
        if pooled:
            centre[own], scale[own] = (choices and choices.pooled) or mean_and_spread(
                part.reshape(-1, 1)
            )
        else:
            centre[own], scale[own], doubt[own] = _own_units(
                part, None if points is None else points[own]
            )
    scale = np.where(scale > 0, scale, np.maximum(abs(centre), 1))
    timed = time is not None and len(X) >= _SHORTEST_SERIES
    rows, Z = on_axis((X - centre) / scale, time if timed else None)
    # Random choices go by this order, which depends on neither the caller's order nor the units.
    key = np.sin(np.arange(len(Z)) ** 2 + 1.0) @ np.nan_to_num(Z, nan=0.3)
    order = np.lexsort([key.round(7), *([] if points is None else points.T)])
    stack = None
    if points is not None and layer is not None and len(groups) > 1:
        stack = layers.find(Z, points, np.unique(layer, return_inverse=True)[1])
    alike = tiles is None and 1 < X.shape[1] <= (
        _WIDEST_NETWORK if timed or points is not None else _WIDEST_TABLE
    )
    if tiles is None:
        where = space.likeness(Z) if points is None else stack.placed(points) if stack else points
        tiles = space.tiles(where, order, placed=points is not None)
    chosen = views.views(
        Z, -centre / scale, [] if points is None else groups, choices and choices.logged
    )
    return Problem(
        Z,
        rows,
        centre,
        scale,
        doubt,
        chosen,
        points,
        stack,
        order,
        tiles,
        pooled,
        timed,
        alike,
        seed,
    )


def _own_units(X: Floats, points: Floats | None) -> tuple[Floats, Floats, Floats]:
    """Each variable's centre, scale and doubt. What it cannot tell comes from its neighbours."""
    counts = np.count_nonzero(~np.isnan(X), axis=0)
    centre, scale = mean_and_spread(X)
    # A handful of values says little about the next.
    doubt = np.where((counts > 0) & (counts < 10), 4 / np.maximum(counts, 1) ** 2, 0)
    lacking, having = np.flatnonzero(~(scale > 0)), np.flatnonzero(scale > 0)
    if points is not None and len(lacking) and len(having):
        near, weights = space.neighbours(points, lacking, having, 6)
        scale[lacking] = (scale[near] * weights).sum(axis=1)
        centre[lacking] = np.where(
            counts[lacking] > 0, centre[lacking], (centre[near] * weights).sum(axis=1)
        )
        doubt[lacking] += (centre[near] / scale[lacking, None]).var(axis=1)
    return np.where(np.isnan(centre), np.fmax.reduce(centre), centre), scale, doubt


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
