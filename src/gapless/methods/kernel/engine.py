"""Gives each query to the path that costs least, and tries again those whose bound was too wide."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from gapless.methods.kernel import costs, cubic
from gapless.methods.kernel.gauss import bands, direct, grid, lattice, tree
from gapless.methods.kernel.gauss.moments import Box, Grid
from gapless.methods.kernel.local import Local
from gapless.methods.kernel.polynomial import EXACT, UNSURE, Sums, work_space
from gapless.methods.kernel.samples import Gridded, Scattered
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.numerics.simd import SPAN, aligned, padded

# Work of less than this is not worth planning.
_SMALL_SECONDS = 1e-3
_MOST_TRIES = 3
# From this many dimensions, a point meets so many nodes that sorting pays for itself in the cache.
_SORTED_FROM = 3
# The sums of this many doubles' worth of queries are held at a time: 512 KiB.
_CHUNK = 2**16
_NONE = np.empty(0, np.int64)


@dataclass
class Result:
    """A column for each query, with `polynomial.solve`'s rows; and the queries in holes."""

    rows: Floats
    _holes: list[tuple[Ints, Floats]] = field(default_factory=list)

    def holes(self) -> tuple[Ints, Floats]:
        """The queries whose share of this fit is less than 1, and that share."""
        if not self._holes:
            return _NONE, np.empty(0)
        index, share = map(np.concatenate, zip(*self._holes, strict=True))
        return index, share

    def replace(self, index: Ints, other: Result, places: Ints) -> None:
        """Take these queries, which include all the holes, from these places of another result."""
        self.rows[:, index] = other.rows[:, places]
        self._holes.clear()
        self.note(index, other.shares()[places])

    def shares(self) -> Floats:
        shares = np.ones(self.rows.shape[1])
        index, partly = self.holes()
        shares[index] = partly
        return shares

    def note(self, index: Ints, status: Floats) -> Ints:
        """Keep the holes among these queries, and return the places of the unsure ones."""
        if len(hole := np.flatnonzero((status < 1) & (status != UNSURE))):
            self._holes.append((index[hole], status[hole]))
        return np.flatnonzero(status == UNSURE)


def evaluate(fit: Local, samples: Scattered | Gridded, queries: Floats | Grid) -> Result:
    """Queries are points, (d, q), or a grid of two or more dimensions."""
    result = Result(
        np.empty((fit.rows, queries.size if isinstance(queries, Grid) else queries.shape[1]))
    )
    if isinstance(samples, Gridded):
        if isinstance(queries, Grid) and _suits_grid_path(fit, samples, queries):
            parts = [grid.sums(samples.packed, samples.grid, queries, part) for part in fit.moments]
            _on_grid(fit, parts, None, queries, result)
            return result
        samples = samples.scattered
    if isinstance(queries, Grid):
        _scattered_to_grid(fit, samples, queries, result)
    elif queries.shape[1]:
        _at_points(fit, samples, queries, None, 0, result)
    return result


def far_from_samples(fit: Local, samples: Scattered, z: Floats, shifts: Floats) -> Floats:
    """The rows at queries whose nearest samples lie at these squared distances."""
    result = Result(np.empty((fit.rows, z.shape[1])))
    _direct(fit, samples, z, None, result, shifts)
    return result.rows


def _suits_grid_path(fit: Local, samples: Gridded, queries: Grid) -> bool:
    """It does unless fixed centres rule out its form for wide kernels."""
    if not fit.anchored or len(queries.axes) > lattice.MOST_DIMENSIONS:
        return True
    spread, read = lattice.point_seconds(fit.moments[0])
    by_lattice = samples.grid.size * (spread + 3e-8) + queries.size * read
    return grid.seconds(samples.grid, queries, fit.moments[0]) < by_lattice + 5 * _SMALL_SECONDS


def _scattered_to_grid(fit: Local, samples: Scattered, queries: Grid, result: Result) -> None:
    if len(queries.axes) <= lattice.MOST_DIMENSIONS:
        plan = costs.lattice_plan(fit, samples, queries.box, queries.size, 0, on_grid=True)
        z = queries.points(np.random.default_rng(0).integers(queries.size, size=100))
        if plan.seconds < costs.direct_seconds(fit, samples, z, queries.size):
            raised = [
                lattice.Raised(part, queries, plan.targets) for part in _spread(fit, samples, plan)
            ]
            unsure = _on_grid(fit, [part.sums for part in raised], raised, queries, result)
            if len(unsure):
                _at_points(fit, samples, queries.points(unsure), unsure, 0, result)
            return
    _at_points(fit, samples, queries.points(), None, 0, result)


def _at_points(
    fit: Local, samples: Scattered, z: Floats, index: Ints | None, tries: int, result: Result
) -> None:
    """`index` numbers the queries in the result, if they are not all of them."""
    (d, n), count = samples.points.shape, z.shape[1]
    if (
        d > lattice.MOST_DIMENSIONS
        or tries == _MOST_TRIES
        or n * count * costs.pair_seconds(fit) < _SMALL_SECONDS
    ):
        return _direct(fit, samples, z, index, result)
    plan = costs.best_lattice(fit, samples, z, tries)
    by_pairs = costs.direct_seconds(fit, samples, z, count)
    if (part := _better_apart(fit, z, plan, by_pairs)) is not None:
        for chosen in np.flatnonzero(part), np.flatnonzero(~part):
            some = z.take(chosen, axis=1)
            _at_points(fit, _near(fit, samples, some), some, _of(index, chosen), tries, result)
        return None
    if by_pairs <= plan.seconds:
        return _direct(fit, samples, z, index, result)
    if d >= _SORTED_FROM:
        z, index, _ = _in_order(samples, fit.moments[0].h, z, index)
    blurred = [
        lattice.Blurred(part, plan.targets, plan.complete) for part in _spread(fit, samples, plan)
    ]
    if d == 1 and (nodes := costs.curve_nodes(fit, plan.targets, count)):
        left = _along_curve(fit, blurred, nodes, z[0], index, result)
        z, index = z.take(left, axis=1), _of(index, left)
    unsure = _read(fit, blurred, z, index, result)
    del blurred
    if len(unsure):
        # What a lattice over the bulk leaves out is not for that in need of a finer one.
        tries += plan.complete or 2 * len(unsure) > count
        _at_points(fit, samples, z.take(unsure, axis=1), _of(index, unsure), tries, result)
    return None


def _read(
    fit: Local, blurred: list[lattice.Blurred], z: Floats, index: Ints | None, result: Result
) -> Ints:
    """Returns the places in z of the unsure queries."""
    if not z.size:
        return _NONE

    def read(k: int, queries: slice, out: Floats) -> Sums:
        blurred[k].read(z, queries, out)
        return out[:-2], out[-2:], blurred[k].errors

    seconds = z.shape[1] * sum(lattice.point_seconds(part)[1] for part in fit.moments)
    return _in_chunks(fit, read, z, index, seconds, result)


def _along_curve(
    fit: Local,
    blurred: list[lattice.Blurred],
    nodes: cubic.Nodes,
    z: Floats,
    index: Ints | None,
    result: Result,
) -> Ints:
    """Fit at the nodes only, and interpolate. Returns the places in z that need their own fit."""
    curve = Result(np.empty((fit.rows, nodes.size)))
    unsure = _read(fit.at_nodes(), blurred, nodes.places[None], None, curve)
    curve.rows[:, unsure] = curve.rows[:, curve.holes()[0]] = np.nan
    out = result.rows if index is None else np.empty((fit.rows, len(z)))
    left = cubic.interpolate(nodes, curve.rows, fit.between_nodes(curve.rows), z, out)
    if index is not None:
        result.rows[:, index] = out
    return left


def _better_apart(fit: Local, z: Floats, plan: costs.Lattice, by_pairs: float) -> Bools | None:
    """Half of the queries, if separate clusters or sheer size rule out one lattice for them all."""
    best, h = min(plan.seconds, by_pairs), fit.moments[0].h
    if best < 3 * plan.point_seconds + 2 * _SMALL_SECONDS:
        return None
    low, high = plan.targets
    widest = int(np.argmax((high - low) * (h.min() / h)))
    gain = 1 if plan.seconds == math.inf else 2
    if (
        high[widest] - low[widest] < 12 * h[widest]
        or gain * costs.tiled_seconds(fit, plan, z) > best
    ):
        return None
    part = z[widest] < low[widest] / 2 + high[widest] / 2
    return part if 0 < np.count_nonzero(part) < len(part) else None


def _near(fit: Local, samples: Scattered, z: Floats) -> Scattered:
    """The samples within reach of the queries' box, if that leaves many of them out."""
    moments = fit.moments[0]
    near = np.flatnonzero(
        samples.box.near(Box.around(z), moments.reach * moments.h).holds(samples.points)
    )
    if 4 * len(near) > 3 * samples.points.shape[1]:
        return samples
    near = near if len(near) else np.zeros(1, np.int64)
    return samples.moved(samples.points.take(near, axis=1), near)


def _spread(fit: Local, samples: Scattered, plan: costs.Lattice) -> Iterator[lattice.Spread]:
    points, columns = samples.points, samples.columns
    if len(points) >= _SORTED_FROM:
        points, columns = np.split(samples.sorted(fit.moments[0].h)[1].rows, [len(points)])
    return (lattice.spread(points, columns, plan.sources, part, plan.step) for part in fit.moments)


def _in_order(
    samples: Scattered, h: Floats, z: Floats, index: Ints | None
) -> tuple[Floats, Ints, Ints]:
    """The queries with neighbours together, their numbers in the result, and the order."""
    order = samples.sorted(h)[0] if z is samples.points else tree.spatial_order(z, h)
    return z.take(order, axis=1), _of(index, order), order


def _of(index: Ints | None, places: Ints) -> Ints:
    return places if index is None else index[places]


def _direct(
    fit: Local,
    samples: Scattered,
    z: Floats,
    index: Ints | None,
    result: Result,
    shifts: Floats | None = None,
) -> None:
    h, count = fit.moments[0].h, z.shape[1]
    blocks = samples.sorted(h)[1]
    seconds = samples.points.shape[1] * count * costs.pair_seconds(fit)
    if seconds > _SMALL_SECONDS:  # Neighbouring queries share their walk through the tree.
        seconds = costs.direct_seconds(fit, samples, z, count)
        z, index, order = _in_order(samples, h, z, index)
        shifts = None if shifts is None else shifts[order]

    def add_up(k: int, queries: slice, out: Floats) -> Sums:
        part = np.ascontiguousarray(z[:, queries])
        direct.sums(blocks, fit.moments[k], part, out, None if shifts is None else shifts[queries])
        return out[:-2], *EXACT

    _in_chunks(fit, add_up, z, index, seconds, result)


def _in_chunks(
    fit: Local,
    add_up: Callable[[int, slice, Floats], Sums],
    z: Floats,
    index: Ints | None,
    seconds: float,
    result: Result,
) -> Ints:
    """Sum and solve, on all threads. Returns the places in z of the unsure queries."""
    most = padded(_CHUNK // (len(fit.moments[0].terms) + 2) + 1, SPAN)

    def task(part: slice) -> list[tuple[Ints, Floats]]:
        size = padded(min(most, part.stop - part.start), SPAN)
        buffers = [aligned(len(moments.terms) + 2, size) for moments in fit.moments]
        out = aligned(fit.rows + 1, size, zeroed=False)
        space = work_space(len(fit.polynomial.exponents))
        flagged = []
        for start in range(part.start, part.stop, size):
            queries = slice(start, min(start + size, part.stop))
            sums = [add_up(k, queries, buffer) for k, buffer in enumerate(buffers)]
            count = queries.stop - start
            places = (
                z.take(np.arange(start, start + size), axis=1, mode="clip")
                if fit.needs_places
                else z
            )
            if fit.solve(sums, places, space, out) and out[-1, :count].min() < 1:
                odd = np.flatnonzero(out[-1, :count] < 1)
                flagged.append((start + odd, out[-1, odd]))
            result.rows[:, queries if index is None else index[queries]] = out[:-1, :count]
        return flagged

    unsure = [
        places[result.note(_of(index, places), status)]
        for flagged in threads.imap(task, threads.split(z.shape[1], seconds))
        for places, status in flagged
    ]
    return np.concatenate(unsure) if unsure else _NONE


def _on_grid(
    fit: Local,
    parts: list[grid.Separable],
    raised: list[lattice.Raised] | None,
    queries: Grid,
    result: Result,
) -> Ints:
    """Sum and solve strip by strip, on all threads. Returns the unsure queries."""
    target = result.rows.reshape(fit.rows, *queries.shape)
    width = queries.shape[-1]
    last = np.pad(queries.axes[-1], (0, bands.row_length(width) - width), "edge")

    def task(rows: slice) -> list[tuple[Ints, Floats]]:
        out = np.empty((0, 0))
        space = work_space(len(fit.polynomial.exponents))
        flagged = []
        for strips in zip(*(bands.contract(*part, rows) for part in parts), strict=True):
            strip, shape, sums = strips[0][0], strips[0][1].shape[1:], []
            for k, (_, terms) in enumerate(strips):
                bounds = (
                    (raised[k].tallies(strip).reshape(2, -1), raised[k].errors) if raised else EXACT
                )
                sums.append((terms.reshape(len(terms), -1), *bounds))
            if out.shape[1] != math.prod(shape):
                out = aligned(fit.rows + 1, math.prod(shape), zeroed=False)
            places = (
                Grid((queries.axes[0][strip], *queries.axes[1:-1], last)).points()
                if fit.needs_places
                else out
            )
            cropped = out.reshape(-1, *shape)[..., :width]
            if fit.solve(sums, places, space, out):
                status = cropped[-1].ravel()
                odd = np.flatnonzero(status < 1)
                flagged.append((strip.start * target[0, 0].size + odd, status[odd]))
            target[:, strip] = cropped[:-1]
        return flagged

    tasks = bands.strips(parts[0].bands, parts[0].source, parts[0].levels)
    unsure = [
        index[result.note(index, status)]
        for flagged in threads.imap(task, tasks)
        for index, status in flagged
    ]
    return np.concatenate(unsure) if unsure else _NONE
