"""NetCDF and Zarr files that are too large for memory, from the input to the output in blocks."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from gapless.api.filling import chunked
from gapless.api.filling.in_memory import InMemory
from gapless.api.filling.lazy import Lazy
from gapless.api.filling.options import Options
from gapless.api.smooth import SmoothResult
from gapless.api.smoothing import arrays
from gapless.api.smoothing import cubes as smooth_cubes
from gapless.data.codes import Screen
from gapless.data.matrix import Hints
from gapless.data.xarray import cf, cubes
from gapless.files import formats
from gapless.files.grids.document import GridFile
from gapless.files.grids.writing import slabs
from gapless.files.workspace import Workspace

# Files are read and written in pieces of about this many cells.
_PIECE = 2**23


def start_fill(
    source: GridFile, hints: Hints, options: Options, work: Workspace
) -> Lazy | InMemory:
    """Copies the input to the workspace, and fits to a sample."""
    form = cubes.form_of(source.data, hints._replace(trust_values=True))
    names = [block.name for block in form.blocks]
    staged = _staged(source, {name: form.dataset.variables[name] for name in names}, hints, work)
    done = hints._replace(reject=None, variables=names, missing=None)
    return chunked.run(_over(form.dataset, staged), done, options, staged, work.later)


def finish_fill(result: Lazy, work: Workspace) -> Lazy:
    """The same, with its arrays computed into the workspace."""
    variables = {
        (k, name): xr.Variable(result.form.dataset[name].dims, array)
        for k, own in enumerate(result.arrays)
        for name, array in own.items()
    }
    stored = work.stored("fill", "Filling", variables)
    arrays = [{name: stored[k, name].data for name in own} for k, own in enumerate(result.arrays)]
    return dataclasses.replace(result, arrays=arrays)


def run_smooth(
    source: GridFile, x: Any, options: arrays.Options, hints: Hints, work: Workspace
) -> SmoothResult:
    names = [
        name for name in cf.data_variables(source.data, hints.variables) if name not in (x or ())
    ]
    dataset = cubes.decoded(source.data, names, hints._replace(trust_values=True)).dataset
    large = {name: dataset.variables[name] for name in names if dataset[name].chunks}
    staged = _staged(source, large, hints, work)
    done = hints._replace(missing=None, trust_values=True)
    result = smooth_cubes.run(_over(dataset, staged), x, None, options, done, staged)
    names = list(result.bandwidth)
    parts = (result.values, result.stderr)
    arrays = {(k, name): part.variables[name] for k, part in enumerate(parts) for name in names}
    stored = work.stored("smooth", "Smoothing", arrays)
    values, stderr = (part.assign({n: stored[k, n] for n in names}) for k, part in enumerate(parts))
    return SmoothResult(values, result.bandwidth, lambda: stderr)


def _over(dataset: xr.Dataset, staged: xr.Dataset) -> xr.Dataset:
    """The dataset, with these variables read from their copies."""
    copies = {
        name: copy.chunk(dict(zip(copy.dims, _sides(copy.shape, _PIECE // 2, 512), strict=True)))
        for name, copy in staged.items()
    }
    return dataset.assign(
        {n: dataset.variables[n].copy(data=copy.data) for n, copy in copies.items()}
    )


def _staged(
    source: GridFile, variables: dict[Hashable, xr.Variable], hints: Hints, work: Workspace
) -> xr.Dataset:
    """A decoded copy in small chunks. A block of a file of whole images would read them all."""
    import zarr

    store, done = work.folder / "input.zarr", work.folder / "input.done"
    if not done.exists():
        group, screen = zarr.open_group(store, mode="w"), Screen(None, hints.trust_values)
        for k, (name, variable) in enumerate(variables.items()):
            chunks = _sides(variable.shape, 2**17, 128)
            array = group.create_array(
                str(k),
                shape=variable.shape,
                chunks=chunks,
                dtype=np.result_type(variable.dtype, np.float32),
                dimension_names=list(map(str, variable.dims)),
                compressors=zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle"),
            )
            _copy(source, name, variable, array, screen)
        done.write_text("\n".join(screen.report()), "utf_8")
    work.notes.extend(done.read_text("utf_8").splitlines())
    opened = xr.open_dataset(store, engine="zarr", consolidated=False, cache=False, decode_cf=False)
    return opened.rename_vars({str(k): name for k, name in enumerate(variables)})


def _sides(shape: Sequence[int], cells: int, most: int) -> tuple[int, ...]:
    """Of a chunk: the last two up to `most`, and the first takes the remaining cells."""
    sides = [min(size, most if k >= len(shape) - 2 else 1) for k, size in enumerate(shape)]
    sides[0] = min(shape[0], max(cells // math.prod(sides[1:]), 1))
    return tuple(sides)


def _copy(
    source: GridFile, name: Hashable, variable: xr.Variable, array: Any, screen: Screen
) -> None:
    """In pieces that are whole chunks of the copy, each searched for codes such as −9999."""
    for index in slabs(array.shape, array.chunks, 2 * _PIECE):
        with formats.reading(source.paths[0], source.kind):
            values = variable[index].values
        array[index] = screen.cleared([(name, values)])[0]
