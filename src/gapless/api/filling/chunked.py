"""`fill` on Dask-backed xarray data."""

import dataclasses
import functools
import operator
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from gapless.api.filling import divided, fitting, lazy_kinds, mixed
from gapless.api.filling import job as jobs
from gapless.api.filling.encoding import Encoding
from gapless.api.filling.in_memory import InMemory, validation_of
from gapless.api.filling.lazy import Fit, Lazy
from gapless.api.filling.mixed import Mixed
from gapless.api.filling.options import Options
from gapless.api.filling.sampled import Sample
from gapless.blocks import cubes as lazily
from gapless.blocks import graph, mosaic, windows
from gapless.blocks.cubes import Chunk, Columns, Keep
from gapless.blocks.mosaic import Mosaic, Source
from gapless.blocks.windows import Part
from gapless.data import kinds
from gapless.data.clock import Clock
from gapless.data.matrix import Hints, Matrix
from gapless.data.xarray import cubes, samples
from gapless.errors import InputError
from gapless.methods.fill import division
from gapless.methods.fill.division import Division
from gapless.numerics.arrays import Bools, Floats, Ints

# The error to expect in the real gaps is judged by filling this many of the sample's tiles.
_FORESEEN_TILES = 12


def run(
    data: Any, hints: Hints, options: Options, stored: xr.Dataset | None = None, keep: Keep = list
) -> Lazy | InMemory:
    """`stored` holds the same measurements in a file, decoded, from which tasks read directly.

    Data that are not large are read and filled at once, as are ragged and padded series.
    """
    options, hints = options._replace(sizes=graph.sizes()), jobs.with_levels(hints, options)
    dataset = cubes.as_dataset(data) if isinstance(data, xr.DataArray) else data
    if samples.find(dataset) is not None:
        return fitting.run(data.compute(), hints, options)
    shape = cubes.shape_of(data, hints)
    parts = division.divide(shape, options.sizes, may_tile=options.method == "auto")
    if parts is None or not parts.is_large:
        return fitting.run(data.compute(), hints, options)
    # The codes in a stored copy were found when it was made.
    form = cubes.form_of(data, hints if stored is None else hints._replace(trust_values=True))
    form = dataclasses.replace(form, hints=hints)
    mask_name, mask = cubes.find_mask(form) or (None, None)
    time, notes = cubes.find_time(form)
    notes += [
        *form.notes,
        *[f"Mask: {mask_name!r}. Its land stays empty."] * (mask_name is not None),
    ]
    (clock := Clock.of(time, parts.records, options.max_gap)).check_sorted()
    variables = (form.dataset if stored is None else stored).variables
    cube = _Cube(Columns(form, {b.name: variables[b.name] for b in form.blocks}), clock, mask)
    if options.method != "auto":
        return _fill(cube, parts, options, keep, notes, {b.name: "continuous" for b in form.blocks})
    if any(form.varies_by_record(end) for end in options.bounds or ()):
        raise InputError("Bounds for each cell need the data in memory. Use .load() first.")
    judged = cube.records(windows.glance(parts, time is not None))
    found = kinds.find(judged, hints.kinds, is_sample=True)
    labels = {own.name: own.label for own in found}
    if all(own.is_plain for own in found):
        return _fill(cube, parts, options, keep, notes, labels)
    return _mixed(cube, judged, Encoding(found), options, keep, notes, labels)


def _fill(
    cube: _Cube,
    parts: Division,
    options: Options,
    keep: Keep,
    notes: list[str],
    labels: dict[Any, str],
) -> Lazy:
    form, clock, mask = cube.columns.form, cube.clock, cube.mask
    fit, tasks = (
        _tiled(cube, parts, options, keep) if parts.is_tiled else _whole(cube, parts, options)
    )
    if clock.time is None and form.dim is not None and options.method != "regem":
        mask = _blank_records(cube) if mask is None else mask | _blank_records(cube)
    arrays = lazily.arrays(form, tasks, windows.cut(parts, clock), clock, mask)
    return Lazy(form, arrays, fit, options, notes, labels)


def _mixed(
    cube: _Cube,
    judged: Matrix,
    encoding: Encoding,
    options: Options,
    keep: Keep,
    notes: list[str],
    labels: dict[Any, str],
) -> Lazy:
    """Fills the variables' parts, and reads those back."""
    form, variables = cube.columns.form, cube.columns.variables
    wider = lazy_kinds.encoded(form, encoding)
    coded = {own.name for own in encoding.variables if own.is_coded}
    variables = {
        name: variables[name] if name in variables.keys() - coded else wider.dataset.variables[name]
        for name, *_ in wider.blocks
    }
    parts = division.divide(
        (form.dataset.sizes.get(form.dim, 1), len(encoding.source)), options.sizes
    )
    assert parts is not None
    original, cube = cube, cube._replace(columns=Columns(wider, variables))
    filled = _fill(cube, parts, mixed.unbounded(options), keep, notes, labels)
    bounds = jobs.bounds_of(judged, options.bounds)
    result = lazy_kinds.decoded(filled, form, encoding, np.array(encoding.bounds(bounds)))
    fitted = None
    if (sample := filled.fit.sample) is not None:
        rows = windows.sample(parts, cube.clock.time is not None)
        fitted = Mixed(original.records(rows), encoding, options, bounds, None, lambda *_: sample)
    return dataclasses.replace(result, options=options, fit=result.fit._replace(sample=fitted))


class _Cube(NamedTuple):
    columns: Columns
    clock: Clock
    mask: xr.Variable | None

    @property
    def is_trusted(self) -> bool:
        return self.columns.form.hints.trust_values

    def masked(self) -> Bools | None:
        """The columns that the mask covers in every record."""
        if self.mask is None:
            return None
        form = self.columns.form
        always = (self.mask.all([form.dim]) if form.dim in self.mask.dims else self.mask).compute()
        return np.concatenate(
            [
                always.set_dims(sizes).transpose(*sizes).values.ravel()
                if set(self.mask.dims) <= set(form.dataset[name].dims)
                else np.zeros(columns.stop - columns.start, bool)
                for name, sizes, columns, _ in form.blocks
            ]
        )

    def records(self, which: Ints) -> Matrix:
        form, time = self.columns.form, self.clock.of_records(which).time
        index: dict[Hashable, Ints] = {} if form.dim is None else {form.dim: which}
        some = form.dataset[[block.name for block in form.blocks]].isel(index)
        read = {name: own.isel(index).compute() for name, own in self.columns.variables.items()}
        some = some.assign({n: some.variables[n].copy(data=own.data) for n, own in read.items()})
        hints = form.hints._replace(time=False if time is None else time)
        matrix = cubes.as_matrix(dataclasses.replace(form, dataset=some, hints=hints), None)
        if matrix.lonlat is not None:
            jobs.are_placed(matrix.lonlat, ~np.isnan(np.fmin.reduce(matrix.X)))
        return matrix


def _blank_records(cube: _Cube) -> xr.Variable:
    """`job.blank_records`, lazily."""
    dim, variables = cube.columns.form.dim, cube.columns.variables.values()
    each = (own.isnull().all([other for other in own.dims if other != dim]) for own in variables)
    return functools.reduce(operator.and_, each)


Tasks = list[tuple[Chunk, list[Any]]]


def _tiled(cube: _Cube, parts: Division, options: Options, keep: Keep) -> tuple[Fit, Tasks]:
    asked = divided.asked_columns(cube.masked(), parts.records, parts.variables)
    source = Source(parts, cube.clock, cube.records, cube.columns.computed, asked, cube.is_trusted)
    found = mosaic.prepare(source, options.seed, lambda share: None)
    bounds, how = np.array(jobs.bounds_of(found.survey, options.bounds)), found.recipe
    validation = validation_of(found.hidden, *_foreseen(found, source), found.survey)
    fit = Fit(how.plan, how.calibration, found.hidden, validation, bounds, None)
    return fit, lazily.tiled(found, cube.columns, asked, bounds, keep)


def _foreseen(found: Mosaic, source: Source) -> tuple[Floats, Ints]:
    """The standard errors of some tiles' real gaps, and their columns."""
    stretch, numbers = found.sampled
    step, errors, columns = -(-len(numbers) // _FORESEEN_TILES), [], []
    batches = [found.tiling.batch([k]) for k in numbers[::step]]
    data = source.columns(stretch.records, [batch.columns for batch in batches])
    for batch, X in zip(batches, data, strict=True):
        own = batch.fill(found.recipe, stretch, X, source.asked[batch.columns])[:, 1]
        errors.append(own[own > 0])
        columns.append(batch.columns[batch.tiles[0].answered[(own > 0).nonzero()[0]]])
    return np.concatenate(errors).astype(float), np.concatenate(columns)


def _whole(cube: _Cube, parts: Division, options: Options) -> tuple[Fit, Tasks]:
    """One model for all the variables."""
    records, masked = (
        cube.records(windows.sample(parts, cube.clock.time is not None)),
        cube.masked(),
    )
    records = dataclasses.replace(records, mask=None if masked is None else masked[None])
    sample = Sample.of(records, fitting.on_sample(options), cube.is_trusted)
    held, everything, fitted = graph.shared(sample), np.arange(parts.variables), sample.fitted
    fills = [
        graph.task(
            functools.partial(Sample.fill, time=cube.clock.of_records(span.read).time),
            held,
            cube.columns.read(span.read, everything),
        )
        for span in windows.cut(parts, cube.clock)
    ]
    tasks = [
        (chunk, [graph.task(functools.partial(_columns, chunk.block.columns), f) for f in fills])
        for chunk in lazily.chunks(cube.columns.form, None)
    ]
    bounds = np.array(fitted.cells.job.bounds)
    fit = Fit(
        sample.plan(parts), sample.calibration, fitted.hidden, fitted.validation, bounds, fitted
    )
    return fit, tasks


def _columns(columns: slice, part: Part) -> Part:
    return Part(*(array[:, columns] for array in part))
