"""NetCDF and Zarr files that are too large for memory, from the input to the output in blocks."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import dask
import dask.array
import xarray as xr

from gapless.api.chunked import fill
from gapless.api.chunked.result import LazyFillResult
from gapless.api.fill import Options
from gapless.api.smooth import SmoothResult
from gapless.api.smoothing import arrays as smooth_arrays
from gapless.api.smoothing import cubes as smooth_cubes
from gapless.data.matrix import Hints
from gapless.data.xarray import cf, cubes
from gapless.files import formats
from gapless.files.grids import document as gridded
from gapless.files.grids.document import Gridded
from gapless.files.grids.workspace import Workspace

# Files are read and written in pieces of about this many cells.
_PIECE = 2**23


def start_fill(source: Gridded, hints: Hints, options: Options, work: Workspace) -> LazyFillResult:
    form = cubes.form_of(source.data, source.hints(hints))
    names = [block.name for block in form.blocks]
    staged = _staged(source, {name: form.dataset.variables[name] for name in names}, work)
    return fill.run(
        _over(form.dataset, staged),
        form.hints._replace(reject=None, variables=names),
        options,
        staged,
    )


def finish_fill(result: LazyFillResult, work: Workspace) -> LazyFillResult:
    """The same, with its arrays in the workspace."""
    names = list(result.stderr)
    parts = (result.values, result.stderr, result.filled)
    arrays = {(k, name): part.variables[name] for k, part in enumerate(parts) for name in names}
    stored = work.stored("fill", "Filling", arrays)
    return result.with_arrays(
        *(part.assign({name: stored[k, name] for name in names}) for k, part in enumerate(parts))
    )


def run_smooth(
    source: Gridded, dataset: xr.Dataset, x: Any, options: smooth_arrays.Options, work: Workspace
) -> SmoothResult:
    large = [
        name
        for name in cf.data_variables(dataset, None)
        if dataset[name].chunks and name not in (x or ())
    ]
    staged = _staged(source, {name: dataset.variables[name] for name in large}, work)
    result = smooth_cubes.run(_over(dataset, staged), x, None, options, staged)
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


def _staged(source: Gridded, variables: dict[Hashable, xr.Variable], work: Workspace) -> xr.Dataset:
    """A decoded copy in small chunks. A block of a file of whole images would read them all."""
    import zarr

    store, done = work.folder / "input.zarr", work.folder / "input.done"
    if not done.exists():
        group = zarr.open_group(store, mode="w")
        for k, (name, variable) in enumerate(variables.items()):
            chunks = _sides(variable.shape, 2**17, 128)
            array = group.create_array(
                str(k),
                shape=variable.shape,
                chunks=chunks,
                dtype=variable.dtype,
                dimension_names=list(map(str, variable.dims)),
                compressors=zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle"),
            )
            _copy(source, name, variable, array)
        done.touch()
    opened = xr.open_dataset(store, engine="zarr", consolidated=False, cache=False, decode_cf=False)
    return opened.rename_vars({str(k): name for k, name in enumerate(variables)})


def _sides(shape: Sequence[int], cells: int, most: int) -> tuple[int, ...]:
    """Of a chunk: the last two up to `most`, and the first takes the remaining cells."""
    sides = [min(size, most if k >= len(shape) - 2 else 1) for k, size in enumerate(shape)]
    sides[0] = min(shape[0], max(cells // math.prod(sides[1:]), 1))
    return tuple(sides)


def _copy(source: Gridded, name: Hashable, variable: xr.Variable, array: Any) -> None:
    """In pieces that are whole chunks of the copy, with the search for codes such as −9999."""
    piece = list(array.chunks)
    for k in reversed(range(len(piece))):
        piece[k] *= max(min(-(-array.shape[k] // piece[k]), 2 * _PIECE // math.prod(piece)), 1)
    for index in _pieces(array.shape, piece):
        with formats.reading(source.paths[0], source.origin.kind):
            values = variable[index].values
        gridded.refuse_codes(values, source.reading, f"{source.paths[0]}, variable {name!r}")
        array[index] = values


def _pieces(shape: Sequence[int], piece: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    yield from dask.array.core.slices_from_chunks(
        dask.array.core.normalize_chunks(tuple(piece), tuple(shape))
    )
