"""Many records of few variables: one model, fitted to a sample, fills them window by window."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import xarray as xr

from gapless.api import batches, fitting
from gapless.api.batches import Clock, Part
from gapless.api.chunked import blocks, layer, windows
from gapless.api.chunked.layer import Layer
from gapless.api.fill_options import Options
from gapless.api.fill_result import Filled, FillResult
from gapless.data.codes import Screen
from gapless.data.matrix import Hints
from gapless.data.xarray import cubes
from gapless.data.xarray.cubes import CubeForm
from gapless.methods.fill import calibration


def run(
    form: CubeForm, mask: xr.Variable | None, clock: Clock, options: Options
) -> dict[Hashable, Layer]:
    names, dim = [block.name for block in form.blocks], form.dim
    data = form.dataset[names].assign({"_mask": mask} if mask is not None else {})
    form = dataclasses.replace(
        form, dataset=data, array=None, hints=Hints(trust_values=True), screen=Screen()
    )
    n = data.sizes.get(dim, 1)
    p = form.blocks[-1].columns.stop
    cells = blocks.setting("sample")
    chosen = batches.sample(n, p, cells, clock.time is not None)
    whole = len(chosen) == n
    time = clock.of_records(chosen).squeezed(chosen)
    sample = (data if whole else data.isel({dim: chosen})).compute()
    known = None if mask is None else (None, sample.variables["_mask"])
    matrix = cubes.as_matrix(
        dataclasses.replace(
            form, dataset=sample, hints=form.hints._replace(time=False if time is None else time)
        ),
        known,
    )
    fitted = fitting.on_matrix(matrix, options._replace(max_gap=None))
    spans = windows.cut(n, n if whole else max(cells // p, len(chosen)), clock)
    if whole:
        fills = [blocks.task(functools.partial(_parts, fitted, sample, form, clock))]
    else:
        assert fitted.model is not None  # So that the workers get it ready made.
        model = blocks.task(functools.partial(_itself, fitted))
        fills = [
            blocks.task(
                _fill,
                model,
                data.isel({dim: slice(span.low, span.high)}),
                clock.of_records(span.read),
            )
            for span in spans
        ]
    found, method = {}, fitted._method
    for name, sizes, columns, _ in form.blocks:
        parts = windows.stitched([each[name] for each in fills], spans)
        arrays = layer.arrays(
            {(k, *[0] * len(sizes)): part for k, part in enumerate(parts)},
            [[span.size for span in spans], *([size] for size in sizes.values())],
            [dim or "_record", *sizes],
            layer.float_type(data.variables[name]),
        )
        lower, upper = (
            xr.Variable(list(sizes), end[columns].reshape(tuple(sizes.values())))
            for end in fitted._cells.job.bounds
        )
        how = method.estimate.calibration if method else calibration.normal()
        found[name] = Layer(*arrays, how, (lower, upper), fitted.validation, fitted._hidden, fitted)
    return found


def _itself(fitted: FillResult) -> FillResult:
    return fitted


def _fill(fitted: FillResult, window: xr.Dataset, clock: Clock) -> dict[Hashable, Part]:
    form: Any = fitted._form
    return _parts(batches.filled(fitted, window, clock), window, form, clock)


def _parts(
    result: Filled, window: xr.Dataset, form: CubeForm, clock: Clock
) -> dict[Hashable, Part]:
    form = dataclasses.replace(form, dataset=window)
    whole = batches.part_of(result, clock)
    parts = {}
    for block in form.blocks:
        part = Part(*(array[:, block.columns] for array in whole))
        if "_mask" in window and set(window["_mask"].dims) <= set(window[block.name].dims):
            part = part.without(form.flat(block, window.variables["_mask"]))
        kinds = *[layer.float_type(window.variables[block.name])] * 2, bool
        shape = len(part.values), *block.sizes.values()
        parts[block.name] = Part(
            *(a.reshape(shape).astype(k) for a, k in zip(part, kinds, strict=True))
        )
    return parts
