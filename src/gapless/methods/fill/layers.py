"""Several quantities or levels at the same places. Each is a layer, with a unit of its own.

Two variables are as alike as their places are near, times the correlation of their layers.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gapless.numerics.arrays import Floats, Ints

# The correlations are taken over about this many values.
_MOST_VALUES = 2_000_000
# Tiles take unrelated layers to lie this many neighbours' distances apart.
_APART = 7


class Layers(NamedTuple):
    numbers: Ints  # of each variable's layer
    signs: Floats  # of each layer, which make most correlations positive
    coupling: Floats  # the correlations, with those signs

    def of(self, columns: Ints) -> Layers:
        return self._replace(numbers=self.numbers[columns])

    def kernel(self) -> Floats:
        return self.coupling[np.ix_(self.numbers, self.numbers)]

    def placed(self, points: Floats) -> Floats:
        """With further coordinates, in which layers that are alike lie near each other."""
        if len(self.signs) == 1:
            return points
        spots = np.unique(points[~np.isnan(points[:, 0])], axis=0)
        step = np.median(KDTree(spots).query(spots, 2)[0][:, 1]) if len(spots) > 1 else 1.0
        d, V = np.linalg.eigh(self.coupling)
        offsets = (V * np.sqrt(d.clip(0) / 2))[:, -4:] * (_APART * step)
        return np.hstack([points, offsets[self.numbers]])


def numbered(layer: Ints | None, points: Floats | None, X: Floats) -> Ints:
    """Each variable's layer, counted from 0. Without places there is only one."""
    if layer is None or points is None:
        return np.zeros(X.shape[1], np.int64)
    return np.unique(layer, return_inverse=True)[1]


def find(Z: Floats, points: Floats | None, numbers: Ints) -> Layers:
    """From standardized values that two layers have at the same place and time."""
    if points is None or not numbers.any():
        return Layers(numbers, np.ones(1), np.ones((1, 1)))
    spots = np.unique(np.nan_to_num(points), axis=0, return_inverse=True)[1].ravel()
    count = numbers.max() + 1
    some = Z[:: len(Z) * (spots.max() + 1) * count // _MOST_VALUES + 1]
    table = np.full((len(some), spots.max() + 1, count), np.nan)
    table[:, spots, numbers] = some
    values = np.nan_to_num(table).reshape(-1, count)
    known = 1.0 * ~np.isnan(table).reshape(-1, count)
    squares = (values**2).T @ known
    d, V = np.linalg.eigh(values.T @ values / (np.sqrt(squares * squares.T) + 1))
    coupling = (V * d.clip(0)) @ V.T + 1e-3 * np.eye(count)
    signs = np.where(V[:, -1] < 0, -1.0, 1.0)
    scale = signs / np.sqrt(coupling.diagonal())
    return Layers(numbers, signs, coupling * np.outer(scale, scale))


def groups(numbers: Ints) -> list[Ints]:
    """Each layer's variables."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
