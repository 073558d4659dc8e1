"""Samples as the engine takes them: columns of weights, with y brought into [−1, 1].

Column 0 holds each sample's weight v, with a mean of 1, and each further one v · y.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapless.methods.kernel.gauss import bands, summary, tree
from gapless.methods.kernel.gauss.moments import Box, Grid
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import kernel

_NOTHING = np.empty((0, 0))


class Units(NamedTuple):
    """Each y is `centre + radius * scaled`."""

    centre: Floats
    radius: Floats
    spread: float  # the least standard deviation among the scaled columns that vary


@dataclass(frozen=True, eq=False)
class Scattered:
    points: Floats  # (d, n)
    columns: Floats  # (1 + c, n)
    units: Units
    box: Box
    weights: tuple[float, float]  # the least and the greatest
    _sorted: list[tuple[Ints, tree.Tree]] = dataclasses.field(default_factory=list, init=False)

    def sorted(self, h: Floats) -> tuple[Ints, tree.Tree]:
        """The samples' spatial order and their tree. Those made for one bandwidth serve all."""
        if not self._sorted:
            order = tree.spatial_order(self.points, h)
            self._sorted.append((order, tree.build(self.points, self.columns, order)))
        return self._sorted[0]

    @property
    def count(self) -> int:
        return self.points.shape[1]

    @property
    def is_sorted(self) -> bool:
        return bool(self._sorted)

    def moved(self, points: Floats, origins: Ints) -> Scattered:
        """The samples numbered `origins`, at these points."""
        columns = self.columns.take(origins, axis=1)
        return Scattered(points, columns, self.units, Box.around(points), self.weights)


@dataclass(frozen=True, eq=False)
class Gridded:
    """An array of two or more dimensions. Its gaps weigh nothing."""

    grid: Grid
    packed: Floats  # for `bands`: the two columns, or without weights just y, with NaN for gaps
    units: Units
    box: Box  # of the samples that are present
    weights: tuple[float, float]
    count: int

    @functools.cached_property
    def columns(self) -> Floats:
        """(2, *grid.shape)."""
        packed = self.packed[..., : self.grid.shape[-1]]
        return packed if len(packed) == 2 else np.vstack([~np.isnan(packed), np.nan_to_num(packed)])

    @functools.cached_property
    def scattered(self) -> Scattered:
        columns = self.columns.reshape(2, -1)
        present = np.flatnonzero(columns[0])
        points = self.grid.points(present)
        weights = (columns[0, present].min(), self.weights[1])
        return Scattered(points, columns.take(present, axis=1), self.units, self.box, weights)


def scattered(points: Floats, y: Floats, weights: Floats | None) -> Scattered:
    """From points (d, n), y (c, n) and positive weights (n,), all finite. It keeps `points`."""
    columns = np.empty((1 + len(y), 1, y.shape[1]))
    scaled, limits = _NOTHING, (1.0, 1.0)
    if weights is not None:
        scaled = (weights / weights.max())[None]
        scaled /= scaled.mean()
        limits = float(scaled.min()), float(scaled.max())
    centre, radius, spread, _ = zip(
        *(
            _fill(column[None], scaled, columns[0], into)
            for column, into in zip(y, columns[1:], strict=True)
        ),
        strict=True,
    )
    units = Units(np.array(centre), np.array(radius), min(spread))
    return Scattered(points, columns[:, 0], units, Box.around(points), limits)


def distinct(samples: Scattered) -> Scattered:
    """Samples at one place made into one, with their weights added. A series comes out sorted."""
    points, (low, high) = samples.points, samples.box
    key = points[0]
    if len(points) > 1:  # Different places hardly ever agree along an irrational direction.
        direction = np.sqrt(np.arange(len(points)) + np.pi) / np.where(high > low, high - low, 1)
        key = direction @ (points - low[:, None])
    if (key[1:] > key[:-1]).all():
        return samples
    order = np.argsort(key)
    points = points.take(order, axis=1)
    starts = np.flatnonzero(np.append(True, (points[:, 1:] != points[:, :-1]).any(axis=0)))
    if len(starts) == len(order) and len(points) > 1:
        return samples
    columns = np.add.reduceat(samples.columns.take(order, axis=1), starts, axis=1)
    columns *= len(starts) / len(order)
    weights = float(columns[0].min()), float(columns[0].max())
    return Scattered(points.take(starts, axis=1), columns, samples.units, samples.box, weights)


def gridded(grid: Grid, y: Floats, weights: Floats | None) -> Gridded:
    """From an array with NaN for its gaps and some value, and positive weights of its shape."""
    columns = bands.empty(1 + (weights is not None), y.shape)
    rows = y.reshape(-1, y.shape[-1])
    scaled, greatest = _NOTHING, 1.0
    if weights is not None:
        scaled = np.where(np.isnan(rows), 0, weights.reshape(rows.shape))
        scaled /= scaled.max()
        scaled *= (greatest := np.count_nonzero(scaled) / scaled.sum())
    flat = columns.reshape(len(columns), len(rows), -1)
    centre, radius, spread, count = _fill(
        rows, scaled, flat[0] if len(flat) > 1 else _NOTHING, flat[-1]
    )
    box = np.empty((2, y.ndim))
    for k, axis in enumerate(grid.axes):
        slices = np.moveaxis(y, k, 0)
        box[0, k] = next(axis[i] for i in range(len(axis)) if not np.isnan(slices[i]).all())
        box[1, k] = next(
            axis[i] for i in reversed(range(len(axis))) if not np.isnan(slices[i]).all()
        )
    units = Units(np.array([centre]), np.array([radius]), spread)
    return Gridded(grid, columns, units, Box(*box), (0.0, greatest), count)


def _fill(
    y: Floats, weights: Floats, first: Floats, second: Floats
) -> tuple[float, float, float, int]:
    """Write v and v · scaled y, row by row; or, if `first` is empty, scaled y with its NaN.

    Returns y's centre, radius, scaled spread and count.
    """
    count, total, low, high = summary.of(y)
    centre = min(max(total / max(count, 1), low), high)
    radius = max(high - centre, centre - low) or 1.0

    def write(part: slice) -> float:
        at = np.s_[:, part] if len(y) == 1 else np.s_[part, :]
        return _write(y[at], weights[at], centre, 1 / radius, first[at], second[at])

    squares = sum(threads.one_pass(write, y.size if len(y) == 1 else len(y), y.size * 1e-9))
    return centre, radius, math.sqrt(squares / max(count, 1)) or 1.0, count


@kernel
def _write(
    y: Floats, weights: Floats, centre: float, inverse: float, first: Floats, second: Floats
) -> float:
    squares = 0.0
    for i in range(len(y)):
        for j in range(y.shape[1]):
            scaled = second[i, j] = (y[i, j] - centre) * inverse
            squares += scaled * scaled if scaled == scaled else 0.0
        for j in range(y.shape[1], second.shape[1]):
            second[i, j] = 0.0
        for j in range(first.shape[1]):
            first[i, j] = 1.0 if j < y.shape[1] else 0.0
        for j in range(weights.shape[1]):
            first[i, j] = weights[i, j]
            second[i, j] = second[i, j] * weights[i, j] if weights[i, j] > 0 else 0.0
    return squares
