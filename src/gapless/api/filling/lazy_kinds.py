"""Variables that are not plain numbers, in a fill whose data stay in Dask arrays.

As in memory, their parts are filled and then read back. Reading needs only a cell's own estimates,
so it is done chunk by chunk.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any

import dask.array
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from gapless.api.filling import encoding as encodings
from gapless.api.filling.encoding import Encoding
from gapless.api.filling.lazy import Lazy
from gapless.blocks import graph
from gapless.data import kinds
from gapless.data.kinds import Variable
from gapless.data.xarray.cubes import Block, CubeForm
from gapless.errors import InputError
from gapless.methods.fill.calibration import Calibration
from gapless.methods.fill.kinds.reading import Distribution, Kind, Parts, Tested
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.wording import free_name


def encoded(form: CubeForm, encoding: Encoding) -> CubeForm:
    """With the parts of directions and categories as its variables, in the encoding's order."""
    blocks, arrays = list(form.blocks), dict[Hashable, Any]()
    for k, rank in encoding.order:
        if not (variable := encoding.variables[k]).is_coded:
            continue
        block = next((own for own in form.blocks if own.columns == variable.columns), None)
        if block is None:
            raise InputError(
                f"On Dask, only a whole variable can be of the kind {variable.label!r}."
            )
        name, whole = block.name, form.dataset.variables[block.name].chunk()
        if rank:
            name = free_name({*map(str, form.dataset.variables), *map(str, arrays)}, f"{name} part")
            columns = encoding.parts[k][rank]
            blocks.append(block._replace(name=name, columns=slice(columns[0], columns[-1] + 1)))
        part = functools.partial(_part, variable.kind, rank)
        arrays[name] = xr.Variable(whole.dims, whole.data.map_blocks(part, meta=np.empty(0)))
    return dataclasses.replace(form, dataset=form.dataset.assign(arrays), blocks=blocks)


def _part(kind: Kind, rank: int, values: NDArray[Any]) -> Floats:
    return kind.encode(values.astype(float))[rank]


def decoded(parts: Lazy, form: CubeForm, encoding: Encoding, bounds: Floats) -> Lazy:
    """The fill of `form`, from that of its encoding."""
    fit = parts.fit

    def each(part: Callable[[Distribution], Floats], is_error: bool = False) -> dict[Hashable, Any]:
        return {
            b.name: _read(parts, form, b, encoding, part, None if is_error else bounds)
            for b in form.blocks
        }

    def quantile(level: float, is_end: bool) -> dict[Hashable, Any]:
        return each(operator.methodcaller("end" if is_end else "quantile", level))

    arrays = [
        each(operator.attrgetter("values")),
        each(operator.attrgetter("errors"), is_error=True),
        {block.name: parts.arrays[2][block.name] for block in form.blocks},
    ]
    validation = fit.validation
    if not encoding.on_a_line.all():
        validation = dataclasses.replace(validation, rmse=np.nan, hidden_rmse=np.nan)
    hidden = encoding.hidden_numbers(fit.hidden)
    fit = fit._replace(hidden=hidden, validation=validation, bounds=bounds, quantile=quantile)
    notes = parts.notes + kinds.described(encoding.variables)
    return dataclasses.replace(parts, form=form, arrays=arrays, fit=fit, notes=notes)


def _read(
    parts: Lazy,
    form: CubeForm,
    block: Block,
    encoding: Encoding,
    part: Callable[[Distribution], Floats],
    bounds: Floats | None,
) -> Any:
    """One part of the distributions in a block. Without bounds, it is their standard errors."""
    own, whole = block.columns, form.dataset.variables[block.name]
    variables = [
        (variable, encodings.tested(parts.fit.hidden, columns))
        for variable, columns in zip(encoding.variables, encoding.parts, strict=True)
        if own.start <= variable.columns.start < own.stop
    ]
    names = [b.name for b in parts.form.blocks if encoding.source[b.columns.start] == own.start]
    filled = parts.arrays[2][block.name]
    numbers = np.arange(own.start, own.stop).reshape([*block.sizes.values()])
    spread = xr.Variable(list(block.sizes), numbers).set_dims(whole.dims).data
    chunks = [
        own if dim in block.sizes else 1 for dim, own in zip(whole.dims, filled.chunks, strict=True)
    ]
    rest = parts.arrays[bounds is None][block.name]
    if bounds is not None and variables[0][0].is_coded:
        rest = whole.chunk(dict(zip(whole.dims, filled.chunks, strict=True))).data
    dtype = graph.float_type(whole)
    return dask.array.map_blocks(
        functools.partial(_in_chunk, variables, parts.fit.calibration, part, bounds),
        rest.astype(dtype),
        filled,
        dask.array.from_array(spread, tuple(chunks)),
        *(parts.arrays[k][name] for k in (0, 1) for name in names),
        meta=np.empty(0, dtype),
    )


def _in_chunk(
    variables: list[tuple[Variable, list[Tested]]],
    calibration: Calibration,
    part: Callable[[Distribution], Floats],
    bounds: Floats | None,
    rest: Floats,
    filled: Bools,
    columns: Ints,
    *parts: Floats,
) -> Floats:
    columns = np.broadcast_to(columns, filled.shape)[filled]
    means, errors = np.split(np.array([own[filled] for own in parts], float), 2)
    found, out = np.empty(len(columns)), rest.copy()
    for variable, tested in variables:
        start, stop = variable.columns.start, variable.columns.stop
        if (own := (columns >= start) & (columns < stop)).any():
            estimates = Parts(means[:, own], errors[:, own], columns[own] - start, calibration)
            found[own] = part(variable.kind.read(estimates, tested))
    out[filled] = found if bounds is None else found.clip(*bounds[:, columns])
    return out
