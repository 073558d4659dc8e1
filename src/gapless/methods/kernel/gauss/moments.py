"""What every path computes, and the shapes of its input."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapless.methods.kernel.gauss import summary
from gapless.numerics.arrays import Bools, Floats, Ints

# A column of weights, and the exponent of each axis's coordinate.
Term = tuple[int, tuple[int, ...]]

# From here on, one pass over an axis is quicker than NumPy's two.
_MANY_POINTS = 2**16


class Moments(NamedTuple):
    """For each term (c, α) and query z, the sum over the samples x of

        column_c · exp(−½ Σ ((x_k − z_k) / h_k)²) · Π u_k^α_k,     u_k = (x_k − centre_k) / scale_k

    A centre of NaN stands for z_k. Samples more than `reach` bandwidths away may be left out.
    With any term, the list holds all those of its column with lower exponents, before it.
    """

    terms: tuple[Term, ...]
    h: Floats
    centre: Floats
    scale: Floats
    reach: float


class Box(NamedTuple):
    low: Floats
    high: Floats

    @staticmethod
    def around(points: Floats) -> Box:
        if points.shape[1] < _MANY_POINTS:
            return Box(points.min(axis=1), points.max(axis=1))
        return Box(*np.array([summary.of(row)[2:] for row in points]).T.copy())

    def near(self, other: Box, margin: Floats) -> Box:
        """The part of this box within the margin of the other. It may be inverted, if empty."""
        return Box(
            np.maximum(self.low, other.low - margin), np.minimum(self.high, other.high + margin)
        )

    def holds(self, points: Floats) -> Bools:
        return np.all((points >= self.low[:, None]) & (points <= self.high[:, None]), axis=0)


@dataclass(frozen=True, eq=False)
class Grid:
    """The product of some rising axes."""

    axes: tuple[Floats, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def box(self) -> Box:
        return Box(*np.array([(axis[0], axis[-1]) for axis in self.axes]).T)

    def points(self, index: Ints | None = None) -> Floats:
        """The coordinates of these flat indices, or of all, as (d, n)."""
        places = np.unravel_index(np.arange(self.size) if index is None else index, self.shape)
        return np.array([axis[place] for axis, place in zip(self.axes, places, strict=True)])


@functools.cache
def products(terms: tuple[Term, ...]) -> Ints:
    """Each term as an earlier term times one axis's u: rows of (term, axis), or (−1, column)."""
    steps, number = [], {term: i for i, term in enumerate(terms)}
    for column, exponents in terms:
        axis = max((k for k, power in enumerate(exponents) if power), default=None)
        if axis is None:
            steps.append((-1, column))
        else:
            lower = tuple(power - (k == axis) for k, power in enumerate(exponents))
            steps.append((number[column, lower], axis))
    return np.array(steps)


@functools.cache
def contractions(terms: tuple[Term, ...]) -> tuple[Ints, ...]:
    """The terms as sums over one axis after another, sharing the partial sums that they can.

    For each axis, rows of (source, exponent). The sources of the first axis are the columns, and
    those of each later one are the results of the axis before. The last axis's are the terms.
    """
    paths = [(column, *exponents) for column, exponents in terms]
    levels = []
    number = {path[:1]: path[0] for path in paths}
    for depth in range(2, len(paths[0]) + 1):
        prefixes = [path[:depth] for path in paths]
        prefixes = prefixes if depth == len(paths[0]) else list(dict.fromkeys(prefixes))
        levels.append(np.array([(number[prefix[:-1]], prefix[-1]) for prefix in prefixes]))
        number = {prefix: i for i, prefix in enumerate(prefixes)}
    return tuple(levels)


def gaussian_moments(mean: Floats, variance: float, order: int) -> Floats:
    """E[Xᵏ] for k up to `order`, stacked. A variance of −1 gives the Hermite polynomials."""
    moments = [np.ones_like(mean), mean]
    for k in range(1, order):
        moments.append(mean * moments[k] + k * variance * moments[k - 1])
    return np.array(moments[: order + 1])


def highest_order(terms: tuple[Term, ...]) -> int:
    return max(max(exponents) for _, exponents in terms)
