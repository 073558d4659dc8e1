"""Points on the card, in tiles of neighbours. A tile that is out of reach is passed over."""

from typing import NamedTuple

import cupy

from gapless.numerics.arrays import Floats
from gapless.numerics.cuda import card
from gapless.numerics.cuda.card import OnCard

TILE = 256
# A group is halved along the axis on which so many of its points spread most.
_PROBES = 64


class Tiles(NamedTuple):
    order: OnCard  # the number that each point had
    points: OnCard  # (d, tiles · TILE), filled up with copies of the last
    columns: OnCard  # (c, tiles · TILE), filled up with zeros
    boxes: OnCard  # (tile, low or high, axis)

    @property
    def size(self) -> int:
        return len(self.boxes)


def build(points: Floats, columns: Floats, h: Floats) -> Tiles:
    """From points (d, n) and columns (c, n) on the host. Queries have no columns."""
    (d, n), x = points.shape, card.upload(points)
    order = _spatial_order(x, cupy.asarray(h))
    filled = order[cupy.minimum(cupy.arange(-(-n // TILE) * TILE), n - 1)]
    x, weights = x.take(filled, axis=1), cupy.zeros((len(columns), len(filled)))
    if len(columns):
        weights[:, :n] = card.upload(columns).take(order, axis=1)
    tiled = x.reshape(d, -1, TILE)
    boxes = cupy.stack([tiled.min(axis=2).T, tiled.max(axis=2).T], axis=1)
    return Tiles(order, x, weights, cupy.ascontiguousarray(boxes))


def _spatial_order(x: OnCard, h: OnCard) -> OnCard:
    """The order of a k-d tree's leaves. One sort halves all the groups of a level.

    Numbers past the last point fill the tree up to a power of two, and always sort to the end.
    """
    n = x.shape[1]
    levels = ((n - 1) // TILE).bit_length()
    order = cupy.arange(TILE << levels)
    for level in range(levels):
        members = cupy.minimum(order, n - 1).reshape(1 << level, -1)
        groups = cupy.arange(len(members))
        probes = x[:, members[:, :: members.shape[1] // _PROBES]]
        spread, middle = probes.std(axis=2), probes.mean(axis=2)
        axis = (spread / h[:, None]).argmax(axis=0)
        along = x[axis[:, None], members] - middle[axis, groups][:, None]
        # The angle rises with the coordinate and stays within ±2, so the groups keep apart.
        angle = cupy.nan_to_num(cupy.arctan2(along, spread[axis, groups][:, None] + 1e-300))
        keys = cupy.where(order.reshape(members.shape) < n, angle, 1.9) + 4 * groups[:, None]
        order = order[keys.ravel().argsort()]
    return order[:n]
