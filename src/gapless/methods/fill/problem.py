"""The data made ready for the stages: on an even time axis, standardized, and cut into tiles."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gapless.methods.fill import layers, marginals, plan, space, timeline
from gapless.methods.fill.covariance.terms import Prior
from gapless.methods.fill.layers import Layers
from gapless.methods.fill.marginals import Choices, Marginals
from gapless.methods.fill.plan import Plan
from gapless.methods.fill.space import Tile
from gapless.methods.fill.stages import protocol
from gapless.methods.fill.stages.protocol import Shared, Stage, Training
from gapless.numerics.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Problem:
    plan: Plan
    Z: Floats
    rows: Ints  # of Z, for each of the caller's records
    marginals: Marginals
    points: Floats | None
    layers: Layers | None
    order: Ints  # of the variables. Random choices go by it, and so ignore the caller's order.
    tiles: list[Tile]

    def fit_tile(self, tile: Tile, starts: Mapping[str, Shared] | None) -> list[Stage]:
        columns, plan = tile.columns, self.plan
        data = Training(
            self.Z.take(columns, axis=1),
            [transform.of(columns) for transform in self.marginals.transforms],
            self._prior(columns),
            plan.timed,
            *plan.cross_fitting(len(columns)),
            plan.forgetting,
            plan.seed,
        )
        return protocol.fit(plan.stages, data, starts)

    def _prior(self, columns: Ints) -> Prior:
        kernels = None if self.points is None else space.kernels(self.points[columns])
        scale = self.marginals.scale[columns]
        if self.layers is None or kernels is None:
            return Prior(kernels, np.median(scale) / scale, self.plan.pooled)
        unit = self.layers.signs[self.layers.numbers[columns]] / scale
        for own in layers.groups(self.layers.numbers[columns], len(columns)):
            unit[own] *= np.median(scale[own])
        return Prior(kernels * self.layers.kernel(columns), unit, self.plan.pooled)


def pose(
    X: Floats,
    points: Floats | None,
    time: Floats | None,
    seed: int,
    layer: Ints | None = None,
    tiles: list[Tile] | None = None,
    choices: Choices | None = None,
) -> Problem:
    """A column of X may be empty only if there are points, and its layer has a value.

    For a part of a larger grid, the `tiles` are given, and perhaps the `choices` made on a sample.
    """
    timed = plan.is_series(time)
    rows, even = timeline.on_axis(X, time if timed else None)
    chosen = plan.choose(
        np.isnan(even),
        rows,
        placed=points is not None,
        timed=timed,
        seed=seed,
        part_of_grid=tiles is not None,
        pooled=None if choices is None else choices.pooled is not None,
    )
    groups = layers.groups(layer, X.shape[1])
    scales, Z = marginals.fit(X, even, points, groups, chosen.pooled, choices)
    # A fingerprint of each variable, which depends on neither its place in X nor its unit.
    key = np.sin(np.arange(len(Z)) ** 2 + 1.0) @ np.nan_to_num(Z, nan=0.3)
    order = np.lexsort([key.round(7), *([] if points is None else points.T)])
    stack = None
    if points is not None and layer is not None and len(groups) > 1:
        stack = layers.find(Z, points, np.unique(layer, return_inverse=True)[1])
    if tiles is None:
        where = space.likeness(Z) if points is None else stack.placed(points) if stack else points
        tiles = space.tiles(where, order, placed=points is not None)
    return Problem(chosen, Z, rows, scales, points, stack, order, tiles)


def peak_bytes(X: Floats, timed: bool) -> float:
    """About the most memory that a fill takes. Along time it keeps a block for each record."""
    share = min(space.WHOLE / X.shape[1], 1)
    blocks = float(np.sum((np.isnan(X).sum(axis=1) * share) ** 2.0)) * 4 * timed
    return 8 * ((50 if timed else 25) * X.size + blocks)
