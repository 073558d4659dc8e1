"""What each path would cost, in one core's seconds, and the lattice's step."""

import functools
import math
from typing import NamedTuple

import numpy as np

from gapless.methods.kernel import cubic
from gapless.methods.kernel.gauss import direct, lattice, tree
from gapless.methods.kernel.gauss.moments import Box, highest_order
from gapless.methods.kernel.gauss.window import STEPS, design
from gapless.methods.kernel.local import Local
from gapless.methods.kernel.samples import Scattered
from gapless.numerics.arrays import Floats

# One lattice holds at most this many doubles: 256 MiB.
_MOST_VALUES = 2**25
# Each further try at queries that the bound turned away goes this many rungs down: 84 times finer
# in error.
_RUNGS_PER_TRY = 4
# The side of the tiles, in bandwidths, into which scattered clusters could be cut.
_TILE = 24
# A usual query's bound, over the error that `window` measures times d · 2.1^d. With half of this,
# the rims of clusters needed a second lattice.
_USUAL = 4.0
# In bandwidths. A fit that passes from one sample to another, across all of the reach, takes more.
_LONGEST_CURVE_STEP = 0.05
# A node of a curve costs as much as reading this many queries, and setting out as much as this.
_QUERIES_PER_NODE, _FEW_QUERIES = 6, 20_000


class Lattice(NamedTuple):
    step: float
    sources: Box
    targets: Box
    point_seconds: float
    seconds: float  # infinite if it would be too large
    complete: bool = True  # whether it covers every query within reach of a sample


def some(points: Floats, count: int, start: int = 0) -> Floats:
    """About so many of the points. The odd stride keeps clear of the rows of a grid."""
    return points[:, min(start, points.shape[1] - 1) :: points.shape[1] // count | 1]


def pair_seconds(fit: Local) -> float:
    return sum(direct.pair_seconds(len(part.h), len(part.terms)) for part in fit.moments)


def direct_seconds(fit: Local, samples: Scattered, z: Floats, count: int) -> float:
    """For so many queries, of which z are all or some."""
    (d, n), moments = samples.points.shape, fit.moments[0]
    x, z = some(samples.points, 160, 1), some(z, 100)
    with np.errstate(over="ignore"):
        squares = sum(((x[k] - z[k, :, None]) / moments.h[k]) ** 2 for k in range(d))
    # Whole blocks are summed, which widens the ball by about a block.
    near = min(((np.mean(squares < moments.reach**2) * n) ** (1 / d) + 100 ** (1 / d)) ** d, n)
    sorting = 0 if samples.is_sorted else n * tree.SECONDS_PER_SAMPLE
    return float(sorting + count * (1e-7 + near * pair_seconds(fit)))


def lattice_plan(
    fit: Local, samples: Scattered, box: Box, count: int, tries: int, on_grid: bool = False
) -> Lattice:
    """For so many queries in this box, which the bound has turned away `tries` times."""
    moments = fit.moments[0]
    margin = moments.reach * moments.h
    sources = samples.box.near(box, margin)
    targets = box.near(samples.box, margin)
    with np.errstate(over="ignore"):
        extents = np.minimum(
            [(part.high - part.low) / moments.h for part in (sources, targets)], 1e12
        )
    extent = extents.mean(axis=0)
    points = sum(
        samples.points.shape[1] * spread + count * (2e-9 * len(part.terms) if on_grid else read)
        for part in fit.moments
        for spread, read in [lattice.point_seconds(part)]
    )
    order = highest_order(lattice.layout(moments).terms)
    tolerance = fit.request.tolerance / (10**fit.request.degree if fit.anchored else 1)
    rung = _first_rung(len(extent), order, tolerance, on_grid) + _RUNGS_PER_TRY * tries
    rung = finer = min(rung, len(STEPS) - 1)
    # Where nodes cost next to nothing, a finer step leaves fewer queries for another try.
    least = _node_seconds(fit, extent, STEPS[rung])
    while (
        finer < min(rung + 2, len(STEPS) - 1)
        and _node_seconds(fit, extent, STEPS[finer + 1]) < least + 0.1 * points
    ):
        finer += 1
    seconds = points + _node_seconds(fit, extent, STEPS[finer])
    if (
        lattice.node_values(moments, extents.max(axis=0), STEPS[finer]) > _MOST_VALUES
        or (sources.low > sources.high).any()
    ):
        seconds = math.inf
    return Lattice(STEPS[finer], sources, targets, points, seconds)


def best_lattice(fit: Local, samples: Scattered, z: Floats, tries: int) -> Lattice:
    """A lattice over all the queries, or over their bulk where outliers would blow it up."""
    box = samples.box if z is samples.points else Box.around(z)
    count = z.shape[1]
    best = lattice_plan(fit, samples, box, count, tries)
    if best.seconds < 1.3 * best.point_seconds + 1e-3:
        return best
    few, others = some(z, 500), some(z, 2000, 1)
    low, high = np.quantile(few, [0.02, 0.98], axis=1)
    least = 0.9 * best.seconds
    for bulk in Box.around(few), Box.around(few).near(Box(low, high), (high - low) / 2):
        plan = lattice_plan(fit, samples, bulk, count, tries)
        if plan.seconds < least:
            strays = np.hstack([others[:, ~bulk.holds(others)], bulk.high[:, None]])
            rest = direct_seconds(fit, samples, strays, count * strays.shape[1] // others.shape[1])
            if (seconds := plan.seconds + min(rest, plan.seconds)) < least:
                best, least = plan._replace(complete=False), seconds
    return best


def curve_nodes(fit: Local, box: Box, count: int) -> cubic.Nodes | None:
    """Nodes along a line, if so many queries crowd them. Their step suits a wave of y's size and
    of the kernel's width, whose fourth differences are then a fifth of the tolerance."""
    step = fit.moments[0].h[0] * min(fit.request.tolerance**0.25 / 2, _LONGEST_CURVE_STEP)
    nodes = cubic.Nodes.over(box.low[0], box.high[0], step)
    return nodes if count > _QUERIES_PER_NODE * nodes.size + _FEW_QUERIES else None


def tiled_seconds(fit: Local, plan: Lattice, z: Floats) -> float:
    """What lattices over only the places that hold queries would cost."""
    moments, z = fit.moments[0], some(z, 500)
    with np.errstate(over="ignore"):
        tiles = np.unique(
            np.floor((z - z[:, :1]) / (_TILE * moments.h[:, None]) + 0.5), axis=1
        ).shape[1]
        extent = np.minimum((plan.targets.high - plan.targets.low) / moments.h, 1e12)
    if tiles > 0.7 * z.shape[1]:  # Too many to count from so few queries.
        tiles = int(np.prod(np.maximum(extent / _TILE, 1)))
    return 2 * plan.point_seconds + tiles * _node_seconds(
        fit, np.minimum(extent, _TILE + moments.reach), plan.step
    )


def _node_seconds(fit: Local, extent: Floats, step: float) -> float:
    widths = fit.moments[0].h
    return sum(
        lattice.node_seconds(part, extent * (widths[0] / part.h[0]), step) for part in fit.moments
    )


@functools.lru_cache(maxsize=256)
def _first_rung(d: int, order: int, tolerance: float, on_grid: bool) -> int:
    """The coarsest step at which a usual query's bound should pass.

    The tally overstates the weights about 2.1 times along each axis, and each order of the moments
    is damped by an offset or a slope.
    """
    for rung, step in enumerate(STEPS):
        window = design(step, order)
        errors = window.spread_errors if on_grid else window.read_errors
        if _USUAL * d * 2.1**d * (errors @ 0.2 ** np.arange(order + 1)) <= tolerance:
            return rung
    return len(STEPS) - 1
