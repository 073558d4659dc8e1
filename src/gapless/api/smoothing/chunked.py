"""`smooth` on Dask-backed xarray data.

A block reads 12 bandwidths beyond its own cells, which is all that an estimate needs within 6 of
a sample. Deeper in a hole it gives way to a fit to the means of coarse cells, which all blocks
share, so that no seam shows there either.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable
from typing import Any

import dask
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import ndimage

from gapless.api.smoothing import arrays
from gapless.api.smoothing.arrays import SmoothResult
from gapless.api.smoothing.plan import Plan
from gapless.blocks import graph, windows
from gapless.blocks.windows import Span
from gapless.data import checks, coordinates
from gapless.errors import InputError
from gapless.methods.kernel import sphere
from gapless.numerics.arrays import Floats

_MARGIN, _HOLE = 12, (5.0, 6.0)
_COARSE_CELLS = 50_000


def run(plan: Plan, variable: xr.Variable) -> SmoothResult:
    """With arrays in the order of `plan.sizes`."""
    if plan.onto is not None:
        raise InputError(
            "at and grid need the data in memory. Select a part, and .load() it first."
        )
    plan = dataclasses.replace(
        plan, axes={name: axis.compute() for name, axis in plan.axes.items()}
    )
    if plan.options.bandwidth is None:
        plan = _with(plan, bandwidth=_choose(plan, variable))
    axes = coordinates.axes_of([axis.values.ravel() for axis in plan.axes.values()])
    h = axes.lengths("bandwidth", plan.options.bandwidth)
    steps = {dim: _steps(plan, axes, h, dim) for dim in plan.along}
    cuts = _cuts(plan, steps, axes)
    usual = [float(np.median(steps[dim])) for dim in plan.along]
    cut_up = any(span.high - span.low < plan.sizes[dim] for dim in plan.along for span in cuts[dim])
    coarse, means = _coarsened(plan, variable, usual, axes, h) if cut_up else (None, None)
    dtype = graph.float_type(variable)

    def whole(errors: bool) -> Any:
        parts = {}
        for numbers in itertools.product(*(range(len(along)) for along in cuts.values())):
            spans = {dim: along[k] for (dim, along), k in zip(cuts.items(), numbers, strict=True)}
            index = {dim: span.read for dim, span in spans.items()}
            across = {dim: index[dim] if dim in plan.across else slice(None) for dim in spans}
            work = functools.partial(_block, plan.part(index), coarse, spans, usual, errors, dtype)
            parts[numbers] = graph.task(
                work,
                graph.take(variable, index),
                None if means is None else graph.take(means, across),
            )
        return graph.joined(
            parts, [[span.size for span in along] for along in cuts.values()], dtype
        )

    return SmoothResult(whole(False), axes.restore(h), functools.partial(whole, True))


def _with(plan: Plan, **options: Any) -> Plan:
    return dataclasses.replace(plan, options=plan.options._replace(**options))


def _shrunk(sizes: dict[Hashable, int], cells: float) -> dict[Hashable, int]:
    """Sides as equal as the sizes allow, with about this product."""
    sides = {}
    for k, (dim, size) in enumerate(sorted(sizes.items(), key=lambda item: item[1])):
        sides[dim] = max(min(size, int(cells ** (1 / (len(sizes) - k)) + 0.5)), 1)
        cells /= sides[dim]
    return {dim: sides[dim] for dim in sizes}


def _choose(plan: Plan, variable: xr.Variable) -> Any:
    """By cross-validation on one block: the first along the diagonal that is half observed."""
    cells, best = graph.setting("sample") / 4, None
    sides = _shrunk(plan.along, cells)
    sides |= _shrunk(plan.across, min(cells / math.prod(sides.values()), 16))
    for place in 0.5, 0.25, 0.75, 0.0, 1.0:
        index = {
            d: int(place * (plan.sizes[d] - side)) + np.arange(side) for d, side in sides.items()
        }
        (y,) = dask.compute(graph.take(variable, index))
        if (share := np.mean(~np.isnan(y))) > (best[0] if best else 0):
            best = share, index, y
        if share > 0.5 or sides == plan.sizes:
            break
    if best is None:
        raise InputError("No value was found from which to choose the bandwidth. Give one.")
    return plan.part(best[1]).run(xr.Variable(list(sides), best[2])).bandwidth


def _steps(plan: Plan, axes: coordinates.Axes, h: Floats, dim: Hashable) -> Floats:
    """The distances between neighbours along a dimension, in bandwidths."""
    given, pair = list(plan.axes.values()), list(plan.options.sphere or ())
    squares = np.zeros(1)
    own = [k for k, axis in enumerate(given) if dim in axis.dims]
    if plan.along[dim] < 2:
        return np.ones(1)
    if set(own) & set(pair):
        lon, lat = xr.broadcast(*(xr.DataArray(given[k]) for k in pair))
        chords = np.diff(sphere.directions(lon.values, lat.values), axis=1 + lon.dims.index(dim))
        squares = ((chords * sphere.RADIUS / h[pair[0]]) ** 2).sum(axis=0).ravel()
    for k in set(own) - set(pair):
        apart = np.diff(axes.floats("x", k, given[k].values), axis=given[k].dims.index(dim)) / h[k]
        if given[k].ndim == 1 and len(own) == 1 and not ((apart > 0).all() or (apart < 0).all()):
            raise InputError(f"Data that are smoothed in pieces must be sorted along {dim!r}.")
        squares = squares + np.nanmin(apart**2) if len(own) > 1 else apart.ravel() ** 2
    return np.sqrt(squares[~np.isnan(squares)]).clip(1e-9)


def _cuts(
    plan: Plan, steps: dict[Hashable, Floats], axes: coordinates.Axes
) -> dict[Hashable, list[Span]]:
    cells = graph.setting("side") ** 2 * graph.setting("window") / 2
    given = list(plan.axes.values())
    margins = {dim: min(math.ceil(_MARGIN / steps[dim].min()), plan.along[dim]) for dim in steps}
    periodic = plan.options.periodic
    periods = [] if periodic is None else list(periodic) if isinstance(periodic, dict) else [0]
    circles = {dim for k in periods for dim in given[k].dims}
    if pair := plan.options.sphere:
        lon = given[pair[0]]
        circles |= {dim for k, dim in enumerate(lon.dims) if graph.goes_around(lon.values, k)}
    cuts = {}
    for dim, side in _shrunk(plan.along, cells).items():
        length, margin = plan.along[dim], margins[dim]
        side = length if max(side, margin) + 2 * margin >= length else max(side, margin)
        cuts[dim] = windows.spans(length, side, margin, dim in circles and side < length)
    read = math.prod(max(span.high - span.low for span in along) for along in cuts.values())
    checks.fits_in_memory(f"With this bandwidth, a block of {read:,} cells", 200.0 * read)
    sides = _shrunk(plan.across, max(cells / read, 1))
    return cuts | {dim: windows.spans(plan.across[dim], side, 0) for dim, side in sides.items()}


def _coarsened(
    plan: Plan, variable: xr.Variable, steps: list[float], axes: coordinates.Axes, h: Floats
) -> tuple[Plan, xr.Variable]:
    """The plan for the coarse cells, and their means. Each is about as wide as its kernel."""
    widening = 4.0

    def factors() -> dict[Hashable, int]:
        pairs = zip(plan.along.items(), steps, strict=True)
        return {
            dim: int(np.clip(widening / step, 1, max(size // 3, 1))) for (dim, size), step in pairs
        }

    while (
        math.prod(plan.along[dim] / factor for dim, factor in factors().items()) > _COARSE_CELLS
        and widening < 1e9
    ):
        widening *= 1.25
    lazy = graph.apart(variable if variable.chunks else variable.chunk("auto"))
    means = xr.DataArray(lazy).coarsen(factors(), boundary="pad").mean()
    starts = {dim: np.arange(0, plan.along[dim], factor) for dim, factor in factors().items()}
    middles = {dim: (s + np.append(s[1:], plan.along[dim]) - 1) // 2 for dim, s in starts.items()}
    coarse = _with(plan.part(middles), bandwidth=axes.restore(widening * h), weights=None)
    return coarse, means.variable.chunk(dict.fromkeys(plan.along, -1))


def _block(
    plan: Plan,
    coarse: Plan | None,
    spans: dict[Hashable, Span],
    steps: list[float],
    errors: bool,
    dtype: Any,
    y: NDArray[Any],
    means: NDArray[Any] | None,
) -> NDArray[Any]:
    own = tuple(span.own for span in spans.values())
    d = len(plan.along)
    found = np.full(y.shape, np.nan)
    if not np.isnan(y).all():
        result = plan.run(xr.Variable(list(spans), y))
        found = (result.stderr if errors else result.values).reshape(y.shape).astype(float)
    if coarse is None or means is None:
        return found[own].astype(dtype)
    for column in np.ndindex(y.shape[d:]):
        here = (..., *column)
        share = np.zeros(y.shape[:d])
        share[own[:d]] = _depth(np.isnan(y[here]), steps)[own[:d]]
        if (deep := share > 0).any() and not np.isnan(means[here]).all():
            x, at = (
                tuple(p.spread(axis)[which].ravel() for axis in p.axes.values())
                for p, which in ((coarse, ...), (plan, deep))
            )
            wide = arrays.run(means[here].ravel(), x, coarse.options._replace(at=at))
            fine = np.nan_to_num(found[here][deep])
            far = wide.stderr if errors else wide.values
            found[here][deep] = fine + share[deep] * (far - fine)
    return found[own].astype(dtype)


def _depth(gaps: NDArray[np.bool_], steps: list[float]) -> Floats:
    """For each cell, the coarse fit's share: from 0 near a sample to 1 deep in a hole."""
    box = [2 * int(_HOLE[0] / (step * math.sqrt(len(steps)))) + 1 for step in steps]
    if (
        gaps.all()
        or not ndimage.minimum_filter(gaps, np.minimum(box, 2 * np.array(gaps.shape))).any()
    ):
        return np.full(gaps.shape, float(gaps.all()))
    return np.interp(ndimage.distance_transform_edt(gaps, steps), _HOLE, [0, 1])
