"""`fill` on Dask-backed xarray data."""

import dataclasses
import itertools
from collections.abc import Hashable
from typing import Any

import xarray as xr

from gapless.api.batches import Clock
from gapless.api.chunked import grids, records
from gapless.api.chunked.layer import Layer
from gapless.api.chunked.result import LazyFillResult
from gapless.api.fill_options import Options
from gapless.data import checks
from gapless.data.matrix import Hints
from gapless.data.xarray import cubes, samples
from gapless.data.xarray.cubes import Block, CubeForm
from gapless.methods.fill.space import WHOLE


def suits(data: Any) -> bool:
    """Ragged and padded series have no blocks, and are filled in memory."""
    return samples.find(cubes.as_dataset(data) if isinstance(data, xr.DataArray) else data) is None


def run(
    data: Any, hints: Hints, options: Options, stored: xr.Dataset | None = None
) -> LazyFillResult:
    """`stored` holds the same measurements in a file, decoded, from which blocks read directly."""
    form = cubes.form_of(data, hints)
    mask_name, mask = cubes.find_mask(form) or (None, None)
    time, notes = cubes.find_time(form)
    clock = Clock.of(time, form.dataset.sizes.get(form.dim, 1), options.max_gap)
    notes += form.notes
    notes += [f"Mask: {mask_name!r}. Its land stays empty."] * (mask_name is not None)
    tiled = [block for block in form.blocks if options.method == "auto" and _is_large_grid(block)]
    found: dict[Hashable, list[Layer]] = {}
    for block in tiled:
        variable = (form.dataset if stored is None else stored).variables[block.name]
        own = mask if mask is not None and set(mask.dims) <= set(variable.dims) else None
        found[block.name] = _by_level(form, block, variable, own, clock, options)
    if others := [block for block in form.blocks if block.name not in found]:
        layers = records.run(_only(form, others), mask, clock, options)
        found |= {name: [layer] for name, layer in layers.items()}
    return LazyFillResult(form, found, options, notes)


def _is_large_grid(block: Block) -> bool:
    """A small one fits a single model, which tiles would not match."""
    sides = [block.sizes[dim] for dim in {dim for place in block.places for dim in place.dims}]
    return len(sides) == 2 and sides[0] * sides[1] > WHOLE


def _only(form: CubeForm, some: list[Block]) -> CubeForm:
    ends = [0, *itertools.accumulate(b.columns.stop - b.columns.start for b in some)]
    moved = [
        b._replace(columns=slice(*pair))
        for b, pair in zip(some, itertools.pairwise(ends), strict=True)
    ]
    return dataclasses.replace(form, blocks=moved)


def _by_level(
    form: CubeForm,
    block: Block,
    variable: xr.Variable,
    mask: xr.Variable | None,
    clock: Clock,
    options: Options,
) -> list[Layer]:
    """Each level of a grid has a model of its own."""
    *levels, y, x = block.sizes
    sizes = {dim: block.sizes[dim] for dim in (y, x)}
    lon, lat = (place.compute().set_dims(sizes).transpose(y, x).values for place in block.places)
    bounds = grids.given_bounds(form, block.name, options.bounds)
    layers = []
    for numbers in itertools.product(*(range(block.sizes[dim]) for dim in levels)):
        level = dict(zip(levels, numbers, strict=True))
        own = None if mask is None else mask.isel(level, missing_dims="ignore")
        own = None if own is None else own.set_dims(dict(own.sizes) | sizes)
        grid = grids.Grid(block.name, variable.isel(level), own, (form.dim, y, x), lon, lat)
        layers.append(grids.run(grid, clock, bounds, checks.whole("seed", options.seed, 0)))
    return layers
