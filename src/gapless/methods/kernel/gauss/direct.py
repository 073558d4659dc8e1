"""The direct path: every pair of a query and a sample within reach, a block of samples at a time.

A register of queries walks the tree together, so that a block is read from memory once for all of
them. Differences are taken in the caller's own coordinates, which loses no digits near 10⁹.
"""

import math
from typing import NamedTuple

import numpy as np

from gapless.methods.kernel.gauss.moments import Moments, products
from gapless.methods.kernel.gauss.tree import Tree, after, squared_distances
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inline, kernel
from gapless.numerics.simd import (
    SPAN,
    WIDTH,
    Lanes,
    absolute,
    aligned,
    fold,
    if_less,
    item,
    load,
    load_block,
    nearest,
    power_of_two,
    splat,
    splat_block,
    store,
    total,
)

# 2ᵗ on [−½, ½], to 2e-14, highest power first.
_EXP2 = tuple(
    np.polynomial.Chebyshev.interpolate(np.exp2, 9, (-0.5, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .tolist()
)
_HALF_LOG2_E = 0.5 / math.log(2)


class _Space(NamedTuple):
    weights: Floats  # of a block, for each query near it
    factors: Floats  # of a block, for one query: each axis's u, then each term
    totals: Floats  # (query, term, lane)
    group: Floats  # the queries' coordinates, their shifts, and whether they are near
    lanes: Ints  # the queries that are near


def pair_seconds(d: int, terms: int) -> float:
    return 2.5e-10 + 4.5e-11 * d + 5e-11 * terms


def sums(
    tree: Tree, moments: Moments, z: Floats, out: Floats, shifts: Floats | None = None
) -> None:
    """Write the terms at the queries z, (d, q), into the rows of `out`.

    A query's squared distances are first reduced by its shift, so that far ones do not underflow.
    """
    count, d = len(moments.terms), len(z)
    blocks = aligned(WIDTH + d + count, SPAN)
    totals, group = aligned(WIDTH, count, WIDTH), aligned(d + 2, WIDTH)
    space = _Space(blocks[:WIDTH], blocks[WIDTH:], totals, group, np.empty(WIDTH, np.int64))
    shape = np.array([1 / moments.h, moments.centre, 1 / moments.scale])
    shifts = np.empty(0) if shifts is None else shifts
    _sums(
        tree.rows, tree.boxes, shape, products(moments.terms), moments.reach, z, shifts, space, out
    )


@inline
def gaussian(squares: Lanes) -> Lanes:
    """exp(−squares / 2), and exactly 0 well before subnormal numbers would slow things down."""
    exponent = if_less(squares, 1000.0, squares, 1000.0) * -_HALF_LOG2_E
    whole = nearest(exponent)
    rest, value = exponent - whole, splat_block(_EXP2[0])
    for i in range(1, len(_EXP2)):
        value = value * rest + _EXP2[i]
    return if_less(squares, 1000.0, value * power_of_two(whole), 0.0)


@kernel
def _sums(
    rows: Floats,
    boxes: Floats,
    shape: Floats,
    steps: Ints,
    reach: float,
    z: Floats,
    shifts: Floats,
    space: _Space,
    out: Floats,
) -> None:
    _, _, totals, group, lanes = space
    d, leaves = len(z), len(boxes) // 2
    for first in range(0, z.shape[1], WIDTH):
        count = min(WIDTH, z.shape[1] - first)
        for lane in range(WIDTH):
            query = first + min(lane, count - 1)
            for k in range(d):
                group[k, lane] = z[k, query]
            group[d, lane] = shifts[query] if len(shifts) else 0.0
            for t in range(len(steps)):
                store(totals, (lane, t), splat(0.0))
        node = 1
        while node:
            squares = squared_distances(boxes, node, group, shape[0]) - load(group, (d,))
            within = if_less(squares, reach * reach, 1.0, 0.0)
            if total(within) > 0 and node < leaves:
                node *= 2
                continue
            store(group, (d + 1,), within)
            near = 0
            for lane in range(count):
                lanes[near], near = lane, near + (group[d + 1, lane] > 0)
            if near:
                _add_block(rows, (node - leaves) * SPAN, shape, steps, space, near)
            node = after(node)
        for t in range(len(steps)):
            for lane in range(count):
                out[t, first + lane] = total(load(totals, (lane, t)))


@inline
def _add_block(
    rows: Floats,
    at: int,
    shape: Floats,
    steps: Ints,
    space: _Space,
    near: int,
) -> None:
    """Each stage runs over all the near queries, so that their chains of arithmetic overlap."""
    (weights, factors, totals, group, lanes), d = space, shape.shape[1]
    for i in range(0, near, 2):
        one, other = lanes[i], lanes[min(i + 1, near - 1)]
        first, second = splat_block(-item(group, (d, one))), splat_block(-item(group, (d, other)))
        for k in range(d):
            x = load_block(rows, (k, at))
            a = (x - item(group, (k, one))) * shape[0, k]
            b = (x - item(group, (k, other))) * shape[0, k]
            first, second = first + a * a, second + b * b
        store(weights, (i,), first)
        store(weights, (i + 1,), second)
    for i in range(near):
        store(weights, (i,), gaussian(load_block(weights, (i,))))
    if steps[len(steps) - 1, 0] < 0:  # No moments.
        for t in range(len(steps)):
            column = load_block(rows, (d + steps[t, 1], at))
            for i in range(near):
                sums = fold(load_block(weights, (i,)) * column)
                store(totals, (lanes[i], t), load(totals, (lanes[i], t)) + sums)
        return
    for i in range(near):
        lane = lanes[i]
        for k in range(d):
            centre = shape[1, k] if shape[1, k] == shape[1, k] else item(group, (k, lane))
            store(factors, (k,), (load_block(rows, (k, at)) - centre) * shape[2, k])
        for t in range(len(steps)):
            earlier, factor = steps[t, 0], steps[t, 1]
            if earlier < 0:
                term = load_block(weights, (i,)) * load_block(rows, (d + factor, at))
            else:
                term = load_block(factors, (d + earlier,)) * load_block(factors, (factor,))
            store(factors, (d + t,), term)
            store(totals, (lane, t), load(totals, (lane, t)) + fold(term))


def nearest_in_box(tree: Tree, h: Floats, z: Floats, side: float) -> Floats:
    """The squared distance from each query to its nearest sample, in bandwidths.

    It is infinite where no sample lies within `side` bandwidths along every axis.
    """
    squares = np.empty(z.shape[1])
    _nearest_in_box(tree.rows, tree.boxes, 1 / h, z, side, aligned(2, SPAN), squares)
    return squares


@kernel
def _nearest_in_box(
    rows: Floats,
    boxes: Floats,
    inverse_h: Floats,
    z: Floats,
    side: float,
    work: Floats,
    out: Floats,
) -> None:
    d, leaves = len(z), len(boxes) // 2
    for query in range(z.shape[1]):
        least, boxed, node = d * side * side * (1 + 1e-9), False, 1
        while node:
            distance = widest = 0.0
            for k in range(d):
                gap = max(boxes[node, 0, k] - z[k, query], z[k, query] - boxes[node, 1, k], 0.0)
                distance = distance + (gap * inverse_h[k]) ** 2
                widest = max(widest, gap * inverse_h[k])
            wanted = distance < least or (widest <= side and not boxed)
            if wanted and node >= leaves:
                squares, sides = splat_block(0.0), splat_block(0.0)
                for k in range(d):
                    x = load_block(rows, (k, (node - leaves) * SPAN))
                    apart = absolute(x - z[k, query]) * inverse_h[k]
                    squares = squares + apart * apart
                    sides = if_less(sides, apart, apart, sides)
                store(work, (0,), squares)
                store(work, (1,), sides)
                for lane in range(SPAN):
                    least = min(least, work[0, lane])
                    boxed = boxed or work[1, lane] <= side
            node = 2 * node if wanted and node < leaves else after(node)
        out[query] = least if boxed else np.inf
