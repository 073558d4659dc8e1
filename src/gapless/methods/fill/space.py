"""Where the variables lie: kernels of their distance, and each one's neighbours."""

import math

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from gapless.numerics.arrays import Floats, Ints

# The kernels have this many length scales.
_SCALES = 4
# The zonal kernels fall off this many times faster from north to south than from east to west.
_ZONAL = 2.5


def kernels(points: Floats) -> Floats:
    """(kernel, p, p), for points on the unit sphere.

    Matérn 3/2 and Gaussian kernels from the neighbours' distance to half the domain, and the middle
    ones again, drawn out from east to west as climate fields often are.
    """
    stack = np.empty((_SCALES + 2, 2, len(points), len(points)))
    _isotropic(points, slice(None), stack[:_SCALES])
    _isotropic(points * [1, 1, _ZONAL], slice(1, -1), stack[_SCALES:])
    return stack.reshape(-1, *stack.shape[2:])


def _isotropic(points: Floats, which: slice, out: Floats) -> None:
    distances = cdist(points, points)
    nearest = np.min(distances, axis=1, where=distances > 0, initial=np.inf)
    finest = np.median(nearest) if np.isfinite(nearest).all() else 1.0
    scales = np.geomspace(finest, max(distances.max() / 2, 2 * finest), _SCALES)
    for scale, (matern, gaussian) in zip(scales[which], out, strict=True):
        r = np.minimum(distances * (math.sqrt(3) / scale), 60)  # Subnormal numbers are slow.
        np.multiply(1 + r, np.exp(-r), out=matern)
        np.exp(np.maximum(r * r / -6, -60), out=gaussian)


def neighbours(points: Floats, of: Ints, among: Ints, count: int) -> tuple[Ints, Floats]:
    """For each of some variables, its nearest among others, and weights that fall with distance."""
    distances, nearest = KDTree(points[among]).query(
        points[of], [*range(1, min(count, len(among)) + 1)]
    )
    weights = 1 / (distances + 1e-12) ** 2
    return among[nearest], weights / weights.sum(axis=1, keepdims=True)
