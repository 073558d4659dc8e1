"""Longitude and latitude as points in space, and moments in the plane that touches the sphere.

The engine's first three axes are then Cartesian, with a radius that makes a short chord as long
as its arc in degrees. The samples' mean direction is turned to the third axis and moved to the
origin, so that a region's points make a thin slab and keep their digits.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from gapless.methods.kernel.gauss.moments import Term, products
from gapless.numerics.arrays import Floats

RADIUS = 180 / math.pi


def directions(lon: Floats, lat: Floats) -> Floats:
    lon, lat = np.radians(lon), np.radians(lat)
    return np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def orientation(units: Floats) -> Floats:
    """The rotation whose last row is the mean of these directions."""
    mean = units.mean(axis=1, keepdims=True)
    length = np.linalg.norm(mean)
    pole = mean / length if length > 1e-9 else np.array([[0.0], [0.0], [1.0]])
    return np.hstack([*_tangents(pole), pole]).T


def embed(units: Floats, rotation: Floats) -> Floats:
    return RADIUS * (rotation @ (units - rotation[2:].T))


def _tangents(units: Floats) -> tuple[Floats, Floats]:
    """Two unit vectors at right angles to each direction and to each other."""
    x, y, z = units
    sign = np.copysign(1.0, z)
    factor = -1 / (sign + z)
    across = x * y * factor
    return np.array([1 + x * x * factor * sign, across * sign, -x * sign]), np.array(
        [across, sign + y * y * factor, -y]
    )


def tangents(points: Floats) -> Floats:
    """(2, 3, q), at embedded points."""
    return np.array(_tangents(points[:3] / RADIUS + [[0], [0], [1]]))


def to_tangent(
    sums: Floats, spatial: tuple[Term, ...], wanted: tuple[Term, ...], frames: Floats
) -> Floats:
    """From the terms in three spatial axes to those in the two tangent ones."""
    row = {term: i for i, term in enumerate(spatial)}
    out = np.zeros((len(wanted), sums.shape[1]))
    expansions: list[dict[Term, Any]] = []
    for into, (earlier, axis) in zip(out, products(wanted).tolist(), strict=True):
        # Each wanted monomial is an earlier one times an axis, which is a sum of spatial axes.
        expansion: dict[Term, Any] = defaultdict(float)
        if earlier < 0:
            expansion[axis, (0,) * len(spatial[0][1])] = 1.0
        else:
            for k, factor in enumerate(frames[axis]) if axis < 2 else [(axis + 1, 1.0)]:
                for (column, powers), weight in expansions[earlier].items():
                    raised = (*powers[:k], powers[k] + 1, *powers[k + 1 :])
                    expansion[column, raised] += weight * factor
        expansions.append(expansion)
        for term, weight in expansion.items():
            into += weight * sums[row[term]]
    return out


def tangent_errors(errors: Floats, spatial: tuple[Term, ...], wanted: tuple[Term, ...]) -> Floats:
    """A unit vector's entries add up to at most √3."""
    worst: dict[tuple[int, ...], float] = defaultdict(float)
    for error, (column, powers) in zip(errors, spatial, strict=True):
        key = column, sum(powers[:3]), *powers[3:]
        worst[key] = max(worst[key], error * 3 ** (key[1] / 2))
    return np.array([worst[column, sum(powers[:2]), *powers[2:]] for column, powers in wanted])
