"""Where the variables lie: kernels of their distance, and tiles for when they are many."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from gapless.numerics.arrays import Floats, Ints

_SCALES = 4
_ZONAL = 2.5
# Up to this many variables are modelled together, and more in tiles of these sizes.
WHOLE = 600
_CORE, _HALO, _FAR = 140, 100, 70


class Tile(NamedTuple):
    """The variables of a small model. It fills the first `core`, and for the seams a `rim` more."""

    columns: Ints
    core: int
    rim: int = 0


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


def tiles(points: Floats, order: Ints, placed: bool) -> list[Tile]:
    """Compact cores, each with its nearest variables and ever sparser ones further out.

    The far ones carry the large scales into gaps that are wider than a tile. Ties go by `order`.
    """
    p = len(points)
    if p <= WHOLE:
        return [Tile(order, p)]
    points, found = points[order], []
    tree, rng = KDTree(points), np.random.default_rng(0)
    for core in _halve(points, np.arange(p), math.ceil(p / _CORE)):
        centre = points[core].mean(axis=0)
        around = tree.query(centre, min(p, 12 * _CORE))[1]
        around = around[~np.isin(around, core)]
        distances = KDTree(points[core]).query(points[around])[0]
        around = around[np.argsort(distances, kind="stable")]
        step = np.partition(distances, 20)[20]
        rim = min(int(np.sum(distances < 1.5 * step)), _HALO * 2 // 3) * placed
        beyond = np.setdiff1d(rng.integers(p, size=_FAR // 5), np.append(around, core))
        ranks = np.geomspace(_HALO + 1, len(around), _FAR - len(beyond)).astype(int) - 1
        columns = np.concatenate([core, around[:_HALO], around[np.unique(ranks)], beyond])
        found.append(Tile(order[columns], len(core), rim))
    return found


def _halve(points: Floats, which: Ints, parts: int) -> list[Ints]:
    if parts == 1:
        return [which]
    along = points[which, np.argmax(np.ptp(points[which], axis=0))]
    left, right = np.split(
        which[np.argsort(along, kind="stable")], [len(which) * (parts // 2) // parts]
    )
    return _halve(points, left, parts // 2) + _halve(points, right, parts - parts // 2)


def likeness(Z: Floats) -> Floats:
    """Stand-ins for places: variables that vary together get points near each other."""
    if Z.shape[1] <= WHOLE:
        return np.zeros((Z.shape[1], 1))
    records = np.nan_to_num(Z[:: len(Z) // 300 + 1])
    d, U = np.linalg.eigh(records @ records.T)
    loadings = records.T @ U[:, :-9:-1]
    loadings *= np.copysign(1, (loadings**3).sum(axis=0))
    return loadings * np.copysign(1, loadings[:, :1]) / math.sqrt(d[-1] or 1)


def neighbours(points: Floats, of: Ints, among: Ints, count: int) -> tuple[Ints, Floats]:
    """For each of some variables, its nearest among others, and weights that fall with distance."""
    distances, nearest = KDTree(points[among]).query(
        points[of], [*range(1, min(count, len(among)) + 1)]
    )
    weights = 1 / (distances + 1e-12) ** 2
    return among[nearest], weights / weights.sum(axis=1, keepdims=True)
