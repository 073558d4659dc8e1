"""The compiled loops of the lattice path. A point's eight nodes along the last axis are one load.

Each stage runs over a small batch of points before the next begins. One point's stages would wait
for each other; a batch's points do not.
"""

from typing import NamedTuple

import numpy as np

from gapless.methods.kernel.gauss.window import NODES
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inline, inner, kernel
from gapless.numerics.simd import aligned, item, load_eight, store, total


class Frame(NamedTuple):
    """Along each axis, x lies in cell ⌊(x − origin) · inverse_step − first⌋.

    Cell i has nodes i to i + 7, and one node is spare. A tally cell is 2^shift cells wide.
    """

    origin: Floats
    inverse_step: Floats
    first: Floats
    shape: Ints  # in nodes
    shift: int
    strides: Ints  # a row for the nodes, and one for the tally
    rows: Ints  # from a point's first node to each of its rows, over the axes between the ends


class Batch(NamedTuple):
    """One thread's work space."""

    found: Ints  # for each point: its first node, its tally cell, and whether it is outside
    places: Floats  # (axis, point) in the cell, from −½ to ½
    weights: Floats  # (axis, exponent, point, node)
    lined: Floats  # the last axis's weights, with eight zeros before and after each point's
    partial: Floats  # (step, point, row · node)


def batch(d: int, exponents: int, steps: int) -> Batch:
    size = {1: 128, 2: 64, 3: 16}.get(d, 4)  # So that the weights and partial sums stay in L1.
    return Batch(
        np.empty((3, size), np.int64),
        np.empty((d, size)),
        aligned(d, exponents, size, NODES, zeroed=False),
        aligned(size + 1, 2 * NODES),
        aligned(steps, size, NODES ** max(d - 1, 1), zeroed=False),
    )


@inner
def _locate(
    points: Floats, start: int, count: int, frame: Frame, slab: tuple[int, int], work: Batch
) -> None:
    """A point is outside unless it is on the lattice, with its first axis's cell in the slab."""
    nodes, cells, outside = work.found[0], work.found[1], work.found[2]
    for i in range(count):
        nodes[i] = cells[i] = outside[i] = 0
    for k in range(len(points)):
        x, places = points[k, start : start + count], work.places[k]
        low, high = slab if k == 0 else (0, frame.shape[k] - NODES)
        origin, inverse, first = frame.origin[k], frame.inverse_step[k], frame.first[k]
        stride, tally_stride = frame.strides[0, k], frame.strides[1, k]
        for i in range(count):
            t = (x[i] - origin) * inverse - first
            inside = (t >= low) & (t < high)
            t = t if inside else 0.0
            cell = np.int64(t)
            places[i] = t - cell - 0.5
            nodes[i] += cell * stride
            cells[i] += (cell >> frame.shift) * tally_stride
            outside[i] |= not inside


@inner
def _weigh(polynomials: Floats, places: Floats, count: int, weights: Floats, at: int) -> None:
    c7, c6 = load_eight(polynomials, (0,)), load_eight(polynomials, (1,))
    c5, c4 = load_eight(polynomials, (2,)), load_eight(polynomials, (3,))
    c3, c2 = load_eight(polynomials, (4,)), load_eight(polynomials, (5,))
    c1, c0 = load_eight(polynomials, (6,)), load_eight(polynomials, (7,))
    for i in range(count):
        t = places[i]
        store(
            weights,
            (i, at),
            ((((((c7 * t + c6) * t + c5) * t + c4) * t + c3) * t + c2) * t + c1) * t + c0,
        )


@kernel
def spread_points(
    points: Floats,
    channels: Floats,
    plain: Ints,
    samples: tuple[int, int],
    frame: Frame,
    slab: tuple[int, int],
    polynomials: Floats,
    work: Batch,
    lattice: tuple[Floats, Floats],
) -> None:
    """Add those of this range of samples that lie in the slab. Each channel is one flat row."""
    values, tally = lattice
    d = len(points)
    size = work.places.shape[1]
    cells, numbers = work.found[1], work.found[2]
    for start in range(samples[0], samples[1], size):
        located = min(size, samples[1] - start)
        _locate(points, start, located, frame, slab, work)
        count = _keep_inside(work, start, located)
        for k in range(d):
            into, at = (work.weights[k, 0], 0) if k < d - 1 else (work.lined, NODES)
            _weigh(polynomials, work.places[k], count, into, at)
        for c in range(len(plain)):
            column, sums = channels[plain[c]], tally[min(c, 1)]
            for i in range(count):
                sums[np.uint64(cells[i])] += abs(column[np.uint64(numbers[i])])
        for c in range(len(channels)):
            column = channels[c]
            for i in range(count if d == 1 else 0):
                at, low, high = _lined_up(work, i)
                _add_row(values, c, at, column[np.uint64(numbers[i])], low, high)
            for i in range(count if d > 1 else 0):
                at, low, high = _lined_up(work, i)
                for r in range(len(frame.rows)):
                    weight = column[np.uint64(numbers[i])]
                    for k in range(1, d - 1):
                        weight *= item(work.weights, (k, 0, i, (r >> 3 * (d - 2 - k)) & 7))
                    start_at, stride = at + frame.rows[r], frame.strides[0, 0]
                    left, right = weight * low, weight * high
                    for j in range(NODES):
                        _add_row(
                            values,
                            c,
                            start_at + j * stride,
                            item(work.weights, (0, 0, i, j)),
                            left,
                            right,
                        )


@inline
def _lined_up(work: Batch, i: int) -> tuple[int, Floats, Floats]:
    """A point's weights shifted onto two whole cache lines, and the first one's node.

    Two aligned stores take half the time of one that straddles a line.
    """
    node = work.found[0, np.uint64(i)]
    low = load_eight(work.lined, (i, NODES - (node & 7)))
    return node & -8, low, load_eight(work.lined, (i, 2 * NODES - (node & 7)))


@inline
def _add_row(values: Floats, c: int, at: int, weight: float, low: Floats, high: Floats) -> None:
    store(values, (c, at), load_eight(values, (c, at)) + weight * low)
    store(values, (c, at + 8), load_eight(values, (c, at + 8)) + weight * high)


@inline
def _keep_inside(work: Batch, start: int, located: int) -> int:
    """Move the points that are inside to the front, and put their numbers in place of the flags."""
    found, count = work.found, 0
    for i in range(located):
        count += found[2, i] == 0
    if count == located:
        for i in range(located):
            found[2, i] = start + i
        return count
    kept = np.uint64(0)
    for i in range(located):
        inside = np.uint64(found[2, i] == 0)
        found[0, kept], found[1, kept], found[2, kept] = found[0, i], found[1, i], start + i
        for k in range(len(work.places)):
            work.places[k, kept] = work.places[k, i]
        kept += inside
    return count


@kernel
def read_points(
    z: Floats,
    queries: tuple[int, int],
    lattice: tuple[Floats, Floats],
    frame: Frame,
    polynomials: Floats,
    program: tuple[Ints, Ints],
    work: Batch,
    beyond: float,
    out: Floats,
) -> None:
    """Write the terms, and after them the two tallies, for this range of queries.

    The program is the levels of `moments.contractions` end to end, and where each starts.
    Off the lattice the terms are 0 and the tallies are `beyond`.
    """
    values, tally = lattice
    steps, levels = program
    d = len(z)
    size = work.places.shape[1]
    nodes, cells, outside = work.found[0], work.found[1], work.found[2]
    for start in range(queries[0], queries[1], size):
        count, done = min(size, queries[1] - start), start - queries[0]
        _locate(z, start, count, frame, (0, frame.shape[0] - NODES), work)
        for k in range(d):
            for power in range(work.weights.shape[1]):
                _weigh(polynomials[k, power], work.places[k], count, work.weights[k, power], 0)
            for s in range(levels[k], levels[k + 1]):
                source, weights = steps[s, 0], work.weights[k, steps[s, 1]]
                if k < d - 1:
                    _contract(values, frame, work, k, source, s, weights, count)
                    continue
                term = out[s - levels[k], done:]
                for i in range(count if d == 1 else 0):
                    term[i] = total(
                        load_eight(values, (source, nodes[i])) * load_eight(weights, (i,))
                    )
                for i in range(count if d > 1 else 0):
                    term[i] = total(
                        load_eight(work.partial, (source, i)) * load_eight(weights, (i,))
                    )
        strays = 0
        for c in range(2):
            term = out[len(out) - 2 + c, done:]
            for i in range(count):
                term[i] = tally[c, np.uint64(cells[i])]
        for i in range(count):
            strays += outside[i]
        for i in range(count if strays else 0):
            for t in range(len(out) if outside[i] else 0):
                out[t, done + i] = 0.0 if t < len(out) - 2 else beyond


@inline
def _contract(
    values: Floats,
    frame: Frame,
    work: Batch,
    k: int,
    source: int,
    s: int,
    weights: Floats,
    count: int,
) -> None:
    """Sum over axis k: of a channel of the lattice for the first, else of an earlier step."""
    rows, partial = len(frame.rows) >> 3 * k, work.partial
    for i in range(count if k == 0 else 0):
        for r in range(rows):
            at = work.found[0, i] + frame.rows[r]
            store(
                partial,
                (s, i, r * NODES),
                _combine(values, source, at, frame.strides[0, 0], weights[i]),
            )
    for i in range(count if k > 0 else 0):
        for r in range(rows):
            store(
                partial,
                (s, i, r * NODES),
                _combine(partial[source], i, r * NODES, rows * NODES, weights[i]),
            )


@inline
def _combine(rows: Floats, source: int, at: int, stride: int, weights: Floats) -> Floats:
    sums = weights[0] * load_eight(rows, (source, at))
    for j in range(1, NODES):
        sums += weights[j] * load_eight(rows, (source, at + j * stride))
    return sums
