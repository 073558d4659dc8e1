"""A large grid: a sample of its tiles teaches a recipe, by which every block fills its own."""

import functools
import itertools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from gapless.api import fill_input
from gapless.api.batches import Clock
from gapless.api.chunked import blocks, layer, windows
from gapless.api.chunked.blocks import Span
from gapless.api.chunked.layer import Layer
from gapless.api.chunked.patch import Patch, Window
from gapless.api.chunked.windows import Stretch
from gapless.api.summary import Validation, rms
from gapless.data import matrix
from gapless.data.xarray import storage
from gapless.data.xarray.cubes import CubeForm
from gapless.errors import InputError
from gapless.methods.fill import mosaic, recipe
from gapless.methods.fill.calibration import Estimate, Hidden
from gapless.methods.fill.marginals import mean_and_spread
from gapless.methods.fill.mosaic import COARSE, CORE, Axis
from gapless.methods.fill.space import Tile
from gapless.numerics.arrays import Floats, Ints

_FEWEST_TILES, _MOST_TILES = 16, 100
_TILE_COLUMNS = 170


@dataclass(frozen=True, eq=False)
class Grid:
    name: Hashable
    variable: xr.Variable
    mask: xr.Variable | None
    dims: tuple[Any, Hashable, Hashable]  # of the records, if there are any; the rows; the columns
    lon: Floats
    lat: Floats

    @functools.cached_property
    def axes(self) -> tuple[Axis, Axis]:
        down, across = (
            Axis(size, blocks.goes_around(self.lon, k)) for k, size in enumerate(self.lon.shape)
        )
        return down, across

    def take(self, variable: xr.Variable, records: Any, rows: Any, columns: Any) -> Any:
        pairs = zip(self.dims, (records, rows, columns), strict=True)
        return blocks.take(variable, {dim: which for dim, which in pairs if dim in variable.dims})

    def window(self, pixels: Any, rows: Ints, columns: Ints) -> Any:
        """These pixels, with their numbers and places."""
        index = np.ix_(rows % len(self.lon), columns % self.lon.shape[1])
        numbers = np.ravel_multi_index(index, self.lon.shape)
        return blocks.task(
            functools.partial(Window.of, self.name, numbers, self.lon[index], self.lat[index]),
            pixels,
        )

    def patch(self, coarse: Any, records: Ints, rows: Span, columns: Span) -> Any:
        """What the tiles of a block read. `coarse` is the coarse level of these records."""
        fine = self.window(
            self.take(self.variable, records, rows.read, columns.read), rows.read, columns.read
        )
        near = [
            axis.near(s.start, s.stop, COARSE, mosaic.reach())
            for axis, s in zip(self.axes, (rows, columns), strict=True)
        ]
        far = self.window(
            blocks.task(functools.partial(_cut, near[0] // COARSE, near[1] // COARSE), coarse),
            *near,
        )
        return blocks.task(functools.partial(Patch, self.axes, rows, columns), fine, far)

    def coarse(self, variable: xr.Variable, records: Ints) -> Any:
        every = slice(None, None, COARSE)
        return blocks.task(np.array, self.take(variable, records, every, every))

    def cut(self, side: int) -> list[list[Span]]:
        return [
            blocks.spans(axis.length, side, mosaic.margin(), axis.wraps and side < axis.length)
            for axis in self.axes
        ]


def _cut(rows: Ints, columns: Ints, pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels[..., rows[:, None], columns]


def given_bounds(form: CubeForm, name: Hashable, bounds: Any) -> Any:
    """Those of one variable."""
    if not isinstance(bounds, tuple | list):
        return bounds
    ends: list[Any] = [end.get(name) if isinstance(end, Mapping) else end for end in bounds]
    if any(np.ndim(end) for end in ends):
        raise InputError("For a large lazy grid, each bound must be one number for each variable.")
    return ends


def run(grid: Grid, clock: Clock, bounds: Any, seed: int) -> Layer:
    dim = grid.dims[0]
    side = -(-blocks.setting("side") // CORE) * CORE
    spans = windows.cut(grid.variable.sizes.get(dim, 1), blocks.setting("window"), clock)
    stretches = [windows.stretch(span, spans[-1].stop, clock) for span in spans]
    X, points, tiles, time = _sample(grid, stretches)
    how, estimate, hidden = recipe.learn(X, points, time, tiles, seed)
    sample = matrix.from_array(X.reshape(-1, 1), matrix.Hints(trust_values=True))
    ends = np.clip(
        np.ravel(fill_input.bounds_of(sample, bounds)), *storage.valid_range(grid.variable)
    )
    apart, cuts = blocks.apart(grid.variable), grid.cut(side)
    parts: dict[tuple[int, ...], Any] = {}
    coarse = [grid.coarse(apart, stretch.records) for stretch in stretches]
    shared = blocks.task(functools.partial(_itself, how))
    for (i, rows), (j, columns) in itertools.product(*map(enumerate, cuts)):
        seen = None
        if grid.mask is None and len(spans) > 1:
            reads = (
                grid.take(apart, np.arange(s.start, s.stop), rows.read, columns.read) for s in spans
            )
            seen = blocks.task(
                np.logical_or.reduce, [blocks.task(_any_value, read) for read in reads]
            )
        fills = [
            blocks.task(
                functools.partial(Patch.fill, stretch=stretch, bounds=ends),
                grid.patch(level, stretch.records, rows, columns),
                shared,
                seen,
                None
                if grid.mask is None
                else grid.take(grid.mask, span.read, rows.read, columns.read),
            )
            for span, stretch, level in zip(spans, stretches, coarse, strict=True)
        ]
        parts |= {(k, i, j): part for k, part in enumerate(windows.stitched(fills, spans))}
    sizes = [[span.size for span in along] for along in (spans, *cuts)]
    arrays = layer.arrays(
        parts, sizes, [dim or "_record", *grid.dims[1:]], layer.float_type(grid.variable)
    )
    return Layer(*arrays, how.calibration, tuple(ends), _validation(X, estimate, hidden), hidden)


def _itself(how: recipe.Recipe) -> recipe.Recipe:
    return how


def _any_value(pixels: NDArray[Any]) -> Any:
    return ~np.isnan(pixels).all(axis=0)


class _Sample(NamedTuple):
    X: Floats
    points: Floats
    tiles: list[Tile]
    time: Floats | None


def _sample(grid: Grid, stretches: list[Stretch]) -> _Sample:
    """Tiles that are spread over the sea, in the window nearest the middle that has values."""
    for k in np.argsort(abs(np.arange(len(stretches)) - (len(stretches) - 1) / 2), kind="stable"):
        records, n = stretches[k].records, len(stretches[k].records)
        count = int(
            np.clip(blocks.setting("sample") // (n * _TILE_COLUMNS), _FEWEST_TILES, _MOST_TILES)
        )
        (coarse,) = dask.compute(grid.coarse(grid.variable, records))
        # A single image's gaps are moved in space for validation, so its tiles must adjoin.
        regions, cuts = (
            (count, grid.cut(CORE)) if n > 1 else (1, grid.cut(CORE * math.isqrt(count)))
        )
        for places in _places(coarse.reshape(n, *coarse.shape[-2:]), cuts, regions):
            patches = dask.compute(*(grid.patch(coarse, records, *place) for place in places))
            if found := Patch.sample(patches):
                return _Sample(*found, stretches[k].time)
    raise InputError(f"There is no data: every value of {grid.name!r} that was sampled is missing.")


def _places(coarse: NDArray[Any], cuts: list[list[Span]], count: int) -> Any:
    """Groups of regions, best first: those where the coarse level has values, and then any."""
    seen = np.mean(~np.isnan(coarse), axis=0)
    middles = [
        [min(round((s.start + s.stop) / 2 / COARSE), size - 1) for s in along]
        for along, size in zip(cuts, seen.shape, strict=True)
    ]
    score = seen[np.ix_(*middles)].ravel()
    if count == 1:  # It needs both values and gaps.
        score = 1 - abs(uniform_filter(seen, 7)[np.ix_(*middles)].ravel() - 0.7)
    every = list(itertools.product(*cuts))
    shuffled = np.argsort(np.arange(len(every)) * 0.618034 % 1)
    order = shuffled[
        np.argsort(-score[shuffled] if count == 1 else score[shuffled] == 0, kind="stable")
    ]
    return (
        [every[k] for k in order[start : start + count]]
        for start in range(0, min(len(order), 64 * count), count)
    )


def _validation(X: Floats, estimate: Estimate, hidden: Hidden | None) -> Validation:
    if hidden is None:
        return Validation(0, np.nan, np.nan, np.nan, np.nan, np.nan)
    spread = np.nan_to_num(mean_and_spread(X if len(X) > 1 else X.T)[1])
    usual = np.median(spread[spread > 0]) if spread.any() else 1.0
    measured = rms(hidden.errors)
    errors = estimate.errors[~np.isnan(estimate.errors)]
    expected = rms(errors) if len(errors) else measured
    return Validation(
        len(hidden.errors),
        float(expected / usual),
        expected,
        float(measured / usual),
        measured,
        hidden.coverage(0.9),
    )
