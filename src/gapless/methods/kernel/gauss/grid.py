"""The grid path: sums onto a grid, from values on a grid or on a coarse lattice.

A narrow kernel is applied as it is, axis by axis. A wide one is split in two:

    exp(−(z − x)² / 2) ∝ ∫ exp(−(z − m)²) exp(−(m − x)²) dm

and the trapezoid rule for that integral has the same tiny relative error at every distance, with
nodes m nearly half a bandwidth apart. So the values go down to those nodes and up again.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gapless.methods.kernel.gauss import bands
from gapless.methods.kernel.gauss.bands import Band
from gapless.methods.kernel.gauss.moments import (
    Grid,
    Moments,
    contractions,
    gaussian_moments,
    highest_order,
)
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints


class Separable(NamedTuple):
    """The arguments of `bands.contract` that give the terms on a grid."""

    source: Floats
    bands: list[Band]
    levels: tuple[Ints, ...]


def sums(values: Floats, sources: Grid, targets: Grid, moments: Moments) -> Separable:
    """By whichever form costs less. `values` has the columns, or one channel with NaN for gaps."""
    channels = ([bands.PRESENT, bands.VALUE] if len(values) == 1 else [0, 1])[
        : 1 + max(moments.terms)[0]
    ]
    exact, split = _costs(sources, targets, moments)
    if exact <= split:
        matrices = _for_each_axis(
            lambda k: _exact_band(sources.axes[k], targets.axes[k], moments, k), targets.axes
        )
        first, *rest = contractions(moments.terms)
        first = np.column_stack([np.take(channels, first[:, 0]), first[:, 1]])
        return Separable(values, matrices, (first, *rest))
    x, z = (in_bandwidths(grid, sources.box.low, moments.h) for grid in (sources, targets))
    matrices, nodes = descent(x, z, 0.5, 0.5, moments.reach)
    return ascend(bands.apply(values, matrices, channels), nodes, z, moments)


def seconds(sources: Grid, targets: Grid, moments: Moments) -> float:
    return min(_costs(sources, targets, moments))


def in_bandwidths(grid: Grid, origin: Floats, h: Floats) -> list[Floats]:
    return [(axis - start) / width for axis, start, width in zip(grid.axes, origin, h, strict=True)]


def blur(
    sources: Sequence[Floats],
    targets: Sequence[Floats],
    variance: float,
    reach: float,
    factor: float = 1.0,
) -> list[Band]:
    """factor · exp(−r² / 2 variance) along each axis, cut where it is exp(−reach² / 2)."""

    def entries(x: Floats, z: Floats) -> Floats:
        return factor * np.exp((x - z) ** 2 * (-0.5 / variance))[None]

    radius, last = reach * math.sqrt(variance), len(sources) - 1
    return _for_each_axis(
        lambda k: bands.band(sources[k], targets[k], radius, entries, k == last), sources
    )


def node_step(down: float, up: float, reach: float) -> float:
    """The step at which the trapezoid rule joins these variances to within exp(−reach² / 2)."""
    return 2 * math.pi * math.sqrt(down * up / (down + up)) / reach


def descent(
    sources: Sequence[Floats],
    targets: Sequence[Floats],
    down: float,
    up: float,
    reach: float,
) -> tuple[list[Band], list[Floats]]:
    """The first half of a blur of variance `down + up`, and its nodes. Axes are in bandwidths."""
    step, margin = node_step(down, up, reach), reach * math.sqrt(up)
    nodes = []
    for x, z in zip(sources, targets, strict=True):
        # A node matters within reach of both, and half that beyond the outermost of either.
        low = max(max(x[0], z[0]) - margin, min(x[0], z[0]) - reach / 2)
        high = min(min(x[-1], z[-1]) + margin, max(x[-1], z[-1]) + reach / 2)
        nodes.append(low + step * np.arange(max(math.ceil((high - low) / step), 0) + 1))
    factor = step / math.sqrt(2 * math.pi * down * up / (down + up))
    return blur(sources, nodes, down, reach, factor), nodes


def ascend(
    coarse: Floats, nodes: Sequence[Floats], targets: Sequence[Floats], moments: Moments
) -> Separable:
    """The second half, of variance ½. With u = m − z, the Hermite polynomial He_α(2u) averages to
    (x − z)^α under the integral, which gives the moments about the query."""
    order = highest_order(moments.terms)
    radius = moments.reach / math.sqrt(2)

    def along(k: int) -> Band:
        ratio = moments.h[k] / moments.scale[k]

        def entries(m: Floats, z: Floats) -> Floats:
            return gaussian_moments(2 * ratio * (m - z), -(ratio**2), order) * np.exp(
                -((m - z) ** 2)
            )

        return bands.band(nodes[k], targets[k], radius, entries, k == len(nodes) - 1)

    return Separable(coarse, _for_each_axis(along, targets), contractions(moments.terms))


def _for_each_axis(make: Callable[[int], Band], axes: Sequence[Floats]) -> list[Band]:
    return threads.spread_over(make, len(axes), 2.5e-7 * sum(map(len, axes)))


def _exact_band(sources: Floats, targets: Floats, moments: Moments, k: int) -> Band:
    h = moments.h[k]
    centre = moments.centre[k]
    order = highest_order(moments.terms)

    def entries(x: Floats, z: Floats) -> Floats:
        apart = np.clip(x - z, -40 * h, 40 * h)
        u = apart if np.isnan(centre) else np.broadcast_to(x - centre, apart.shape)
        return gaussian_moments(u / moments.scale[k], 0, order) * np.exp(-0.5 * (apart / h) ** 2)

    return bands.band(sources, targets, moments.reach * h, entries, k == len(moments.h) - 1)


def _costs(sources: Grid, targets: Grid, moments: Moments) -> tuple[float, float]:
    results = [len(level) for level in contractions(moments.terms)]
    extent = (sources.box.high - sources.box.low) / moments.h
    # The most samples that lie within reach of one place, along each axis.
    taps = [
        float((axis.searchsorted(axis + 2 * moments.reach * h) - np.arange(len(axis))).max())
        for axis, h in zip(sources.axes, moments.h, strict=True)
    ]
    exact = bands.seconds(results, sources.shape, targets.shape, taps)
    anchored = ~np.isnan(moments.centre)
    if extent.max() > 1e6 or any(np.dot(exponents, anchored) for _, exponents in moments.terms):
        return exact, math.inf
    step = node_step(0.5, 0.5, moments.reach)
    channels = 1 + max(moments.terms)[0]
    nodes = [int(count) for count in (extent + moments.reach) / step + 1]
    down = bands.seconds([channels] * len(nodes), sources.shape, nodes, [0.71 * t for t in taps])
    up = bands.seconds(results, nodes, targets.shape, [1.42 * moments.reach / step] * len(nodes))
    return exact, down + up + 2e-9 * channels * math.prod(nodes)
