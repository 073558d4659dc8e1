"""The data made ready for the stages: on an even time axis, standardized, and with a plan."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gapless.methods.fill import layers, marginals, plan, space, timeline
from gapless.methods.fill.covariance.terms import Prior
from gapless.methods.fill.layers import Layers
from gapless.methods.fill.marginals import Choices, Marginals
from gapless.methods.fill.plan import Plan
from gapless.methods.fill.stages import protocol
from gapless.methods.fill.stages.protocol import Shared, Stage, Training
from gapless.methods.fill.timeline import Axis
from gapless.numerics.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Problem:
    plan: Plan
    Z: Floats
    axis: Axis
    marginals: Marginals
    points: Floats | None
    layers: Layers
    order: Ints  # of the variables. Random choices go by it, and so ignore the caller's order.

    def fit(self, columns: Ints, starts: Mapping[str, Shared] | None = None) -> list[Stage]:
        """The plan's stages, for these variables in this order."""
        plan = self.plan
        data = Training(
            self.Z.take(columns, axis=1),
            [transform.of(columns) for transform in self.marginals.transforms],
            self._prior(columns),
            self.axis,
            plan.timed,
            plan.ordered,
            *plan.cross_fitting(len(columns)),
            plan.forgetting,
            plan.has_many_tiles,
            plan.seed,
        )
        return protocol.fit(plan.stages, data, starts)

    def _prior(self, columns: Ints) -> Prior:
        kernels = None if self.points is None else space.kernels(self.points[columns])
        scale, stack = self.marginals.scale[columns], self.layers.of(columns)
        unit = stack.signs[stack.numbers] / scale
        for own in (groups := layers.groups(stack.numbers)):
            unit[own] *= np.median(scale[own])
        if kernels is not None and len(groups) > 1:
            kernels *= stack.kernel()
        return Prior(kernels, unit, self.plan.pooled)


def pose(
    X: Floats,
    points: Floats | None,
    time: Floats | None,
    seed: int,
    layer: Ints | Layers | None = None,
    choices: Choices | None = None,
) -> Problem:
    """A column of X may be empty only if there are points, and its layer has a value.

    `layer` has each variable's number. For tiles, which see too little of the data to tell how
    the layers go together, it has that too; and `choices` are those made on a sample of tiles.
    """
    timed = plan.is_series(time)
    axis, even = timeline.on_axis(X, time if timed else None)
    chosen = plan.choose(
        np.isnan(even),
        axis.rows,
        placed=points is not None,
        timed=timed,
        seed=seed,
        tiled=isinstance(layer, Layers),
        pooled=None if choices is None else choices.pooled is not None,
    )
    numbers = layer.numbers if isinstance(layer, Layers) else layers.numbered(layer, points, X)
    scales, Z = marginals.fit(X, even, points, numbers, chosen.pooled, choices)
    # A fingerprint of each variable, which depends on neither its place in X nor its unit.
    key = np.sin(np.arange(len(Z)) ** 2 + 1.0) @ np.nan_to_num(Z, nan=0.3)
    order = np.lexsort([key.round(7), *([] if points is None else points.T)])
    stack = layer if isinstance(layer, Layers) else layers.find(Z, points, numbers)
    return Problem(chosen, Z, axis, scales, points, stack, order)


def peak_bytes(X: Floats, timed: bool) -> float:
    """About the most memory that one model takes. Along time it keeps a block for each record."""
    blocks = float(np.sum(np.isnan(X).sum(axis=1) ** 2.0)) * 4 * timed
    return 8 * ((50 if timed else 25) * X.size + blocks)
