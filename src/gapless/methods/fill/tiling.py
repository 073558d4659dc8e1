"""Cuts many variables into tiles, each of which gets a small model of its own.

A covariance of p variables costs p³, and tiles of a fixed size make that linear in p. A tile fills
its core. It also holds the variables around the core, and ever sparser ones further out, which
carry the large scales into gaps that are wider than the core.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from gapless.numerics.arrays import Floats, Ints

# The variables of a core, the nearest ones that are all taken, and the sparser ones beyond those.
CORE, _HALO, _FAR = 96, 60, 50
# The sparser ones are picked among this many nearest, and then among this many of a coarse level.
_NEAR_CANDIDATES, _COARSE_CANDIDATES = 500, 128
# Data that are read in pieces keep one variable in this many for the coarse level. On a grid, a
# tile then reaches about 50 pixels. Other tiles reach across all the data.
_WIDEST_STRIDE = 64


class Tile(NamedTuple):
    """The variables of a small model. It fills the first `core`, and for the seams a `rim` more."""

    columns: Ints
    core: int
    rim: int = 0

    @property
    def answered(self) -> Ints:
        return self.columns[: self.core + self.rim]


def cut(points: Floats, placed: bool, local: bool) -> list[Tile]:
    """Tiles of the variables that have a point, in an order that keeps neighbours together.

    Only real places have seams, and so a rim. `local` tiles hold no variable from far away.
    """
    order = np.lexsort(points.T)  # So that the caller's order of the variables breaks no tie.
    order = order[~np.isnan(points[order, 0])]
    points, p = points[order], len(order)
    cores = _halve(points, np.arange(p), math.ceil(p / CORE))
    stride = max(min(p // _COARSE_CANDIDATES, _WIDEST_STRIDE if local else p), 1)
    coarse = np.concatenate(cores)[::stride]
    tree, coarse_tree, found = KDTree(points), KDTree(points[coarse]), []
    for core in cores:
        centre = points[core].mean(axis=0)
        radii, near = tree.query(centre, min(p, _NEAR_CANDIDATES))
        near = near[~np.isin(near, core)]
        distances = cdist(points[near], points[core]).min(axis=1)
        apart, far = coarse_tree.query(centre, min(len(coarse), _COARSE_CANDIDATES))
        far = coarse[far[apart > radii[-1]]]
        around = np.append(near[np.argsort(distances, kind="stable")], far[~np.isin(far, core)])
        step = np.sort(distances)[:20].max()
        rim = min(int(np.sum(distances < 1.5 * step)), _HALO) * placed
        chosen = around[_thinned(len(near), len(around), stride)]
        found.append(Tile(order[np.append(core, chosen)], len(core), rim))
    return found


def _thinned(near: int, count: int, stride: int) -> Ints:
    """Which of `count` candidates, in order of distance, a tile takes: its halo, and then equally
    many from each doubling of the area. After the `near` ones, each stands for `stride` others."""
    ranks = np.cumsum(np.where(np.arange(count) < near, 1, stride))
    wanted = np.append(np.arange(1, _HALO + 1), np.geomspace(_HALO + 1, ranks[-1], _FAR))
    return np.unique(ranks.searchsorted(wanted).clip(max=count - 1))


def _halve(points: Floats, which: Ints, parts: int) -> list[Ints]:
    """Compact sets of equal size, by cutting again and again across the longest side."""
    if parts == 1:
        return [which]
    along = points[which, np.argmax(np.ptp(points[which], axis=0))]
    left, right = np.split(
        which[np.argsort(along, kind="stable")], [len(which) * (parts // 2) // parts]
    )
    return _halve(points, left, parts // 2) + _halve(points, right, parts - parts // 2)


def compact_runs(numbers: range, most: int) -> list[range]:
    """Splits the tiles' numbers where `cut` split the places, into runs of at most so many."""
    if len(numbers) <= most:
        return [numbers]
    half = len(numbers) // 2
    return compact_runs(numbers[:half], most) + compact_runs(numbers[half:], most)


def likeness(Z: Floats) -> Floats:
    """Stand-ins for places, from standardized records: their loadings on the leading modes.

    Variables that vary together, in the same or in opposite senses, get points near each other.
    """
    records = np.nan_to_num(Z)
    d, U = np.linalg.eigh(records @ records.T)
    loadings = records.T @ U[:, :-9:-1]
    loadings *= np.copysign(1, (loadings**3).sum(axis=0))
    return loadings * np.copysign(1, loadings[:, :1]) / math.sqrt(d[-1] or 1)
