"""Samples in blocks of neighbours, under a binary tree of bounding boxes.

The tree is implicit: node 1 is the root, the children of node i are 2i and 2i + 1, and the leaves
are the second half. Leaf b holds samples SPAN · b onward.
"""

from typing import NamedTuple

import numpy as np

from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inline, kernel
from gapless.numerics.simd import SPAN, Lanes, aligned, if_less, load, padded, splat

SECONDS_PER_SAMPLE = 4e-8
# Fewer samples than this are summed over faster than they are sorted.
_SORTED_FROM = 400


class Tree(NamedTuple):
    rows: Floats  # the coordinates, then the columns; padded with samples that weigh nothing
    boxes: Floats  # (node, low or high, axis)


def spatial_order(points: Floats, h: Floats) -> Ints:
    """An order in which neighbours, as measured in bandwidths, mostly come together."""
    order = np.arange(points.shape[1])
    if len(order) >= _SORTED_FROM:
        _sort(points, 1 / h, order, np.empty((66, 2), np.int64), np.empty((66, 2, len(points))))
    return order


def build(points: Floats, columns: Floats, order: Ints) -> Tree:
    d, n = points.shape
    rows = aligned(d + len(columns), padded(n, SPAN))
    boxes = np.empty((2 << ((n - 1) // SPAN).bit_length(), 2, d))
    _fill(points, columns, order, rows, boxes)
    return Tree(rows, boxes)


@inline
def squared_distances(boxes: Floats, node: int, z: Floats, inverse_h: Floats) -> Lanes:
    """From each of a register of queries to a node's box, in bandwidths."""
    squares = splat(0.0)
    for k in range(len(inverse_h)):
        below = boxes[node, 0, k] - load(z, (k,))
        above = load(z, (k,)) - boxes[node, 1, k]
        gap = if_less(below, above, above, below) * inverse_h[k]
        squares += if_less(0.0, gap, gap * gap, 0.0)
    return squares


@inline
def after(node: int) -> int:
    """The next node in depth-first order that is not below this one; 0 at the end."""
    while node & 1:
        node >>= 1
    return node + 1 if node else 0


@kernel
def _sort(points: Floats, inverse_h: Floats, order: Ints, ranges: Ints, boxes: Floats) -> None:
    """Halve boxes along their longest side. The smaller half goes first, to bound the stack."""
    top, loose = 0, True
    ranges[0, 0], ranges[0, 1] = 0, len(order)
    while top >= 0:
        start, stop, box = ranges[top, 0], ranges[top, 1], boxes[top]
        if stop - start <= SPAN // 2:
            top -= 1
            continue
        axis = 0
        for k in range(len(points)):
            if loose:
                box[0, k], box[1, k] = np.inf, -np.inf
                for i in order[start:stop]:
                    box[0, k], box[1, k] = (
                        min(box[0, k], points[k, i]),
                        max(box[1, k], points[k, i]),
                    )
            if (box[1, k] - box[0, k]) * inverse_h[k] > (box[1, axis] - box[0, axis]) * inverse_h[
                axis
            ]:
                axis = k
        middle = box[0, axis] / 2 + box[1, axis] / 2
        along = points[axis]
        cut = np.uint64(start)
        for i in range(np.uint64(start), np.uint64(stop)):
            sample = order[i]
            order[i], order[cut] = order[cut], sample
            cut += np.uint64(along[np.uint64(sample)] < middle)
        split = np.int64(cut)
        if split in (start, stop):  # Shrink the box to its samples; if it was, they all coincide.
            top, loose = top - loose, not loose
            continue
        lower, upper = (top + 1, top) if split - start < stop - split else (top, top + 1)
        for k in range(len(points)):
            boxes[top + 1, 0, k], boxes[top + 1, 1, k] = box[0, k], box[1, k]
        boxes[lower, 1, axis] = boxes[upper, 0, axis] = middle
        ranges[lower, 0], ranges[lower, 1] = start, split
        ranges[upper, 0], ranges[upper, 1] = split, stop
        top, loose = top + 1, False


@kernel
def _fill(points: Floats, columns: Floats, order: Ints, rows: Floats, boxes: Floats) -> None:
    d, n, leaves = len(points), len(order), len(boxes) // 2
    for c in range(len(columns)):
        for i in range(n):
            rows[d + c, i] = columns[c, order[i]]
    for k in range(d):
        for i in range(rows.shape[1]):
            rows[k, i] = points[k, order[min(i, n - 1)]]
        for leaf in range(leaves):
            low, high = np.inf, -np.inf
            for x in rows[k, leaf * SPAN : (leaf + 1) * SPAN]:
                low, high = min(low, x), max(high, x)
            boxes[leaves + leaf, 0, k], boxes[leaves + leaf, 1, k] = low, high
        for node in range(leaves - 1, 0, -1):
            boxes[node, 0, k] = min(boxes[2 * node, 0, k], boxes[2 * node + 1, 0, k])
            boxes[node, 1, k] = max(boxes[2 * node, 1, k], boxes[2 * node + 1, 1, k])
