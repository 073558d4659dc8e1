"""The Dask graph of a fill of xarray data: from their columns to lazy arrays in their own shape."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from gapless.blocks import graph, windows
from gapless.blocks.mosaic import Mosaic
from gapless.blocks.windows import Part, Span
from gapless.data.clock import Clock
from gapless.data.xarray.cubes import Block, CubeForm
from gapless.errors import InputError
from gapless.methods.fill import tiling
from gapless.methods.fill.division import SHORTEST_WINDOW
from gapless.numerics.arrays import Bools, Floats, Ints

# Takes the tasks of the batches of tiles, and gives tasks that have the same results.
Keep = Callable[[list[Any]], list[Any]]


@dataclass(frozen=True, eq=False)
class Columns:
    """Reads any columns of a dataset, numbered as in its matrix, as a task."""

    form: CubeForm
    variables: Mapping[Hashable, xr.Variable]

    def read(self, records: Ints, columns: Ints) -> Any:
        """(record, column). Each variable is read in the smallest box that holds its columns."""
        dim, parts, places = self.form.dim, [], []
        for name, sizes, own, _ in self.form.blocks:
            if len(which := np.flatnonzero((columns >= own.start) & (columns < own.stop))):
                cells = np.unravel_index(columns[which] - own.start, (1, *sizes.values()))[1:]
                box = [np.unique(along, return_inverse=True) for along in cells]
                index = {dim: records} if dim is not None else {}
                index |= {d: unique for d, (unique, _) in zip(sizes, box, strict=True)}
                pick = functools.partial(_pick, name, len(records), [at for _, at in box])
                parts.append(graph.take(self.variables[name], index, pick))
                places.append(which)
        if len(parts) == 1:
            return parts[0]
        return graph.task(functools.partial(_side_by_side, np.concatenate(places)), *parts)

    def computed(self, records: Ints, sets: list[Ints]) -> list[NDArray[Any]]:
        return list(dask.compute(*(self.read(records, columns) for columns in sets)))

    def apart(self) -> Columns:
        """For another pass over the data, which then keeps no chunk in memory for this one."""
        variables = {name: graph.apart(variable) for name, variable in self.variables.items()}
        return dataclasses.replace(self, variables=variables)


def _pick(name: Hashable, n: int, cells: list[Ints], box: NDArray[Any]) -> NDArray[Any]:
    index: Any = (..., *cells)
    values = box[index].reshape(n, -1)
    if np.isinf(values).any():
        raise InputError(f"{name!r} has an infinite value. Mark a gap with NaN.")
    return values if values.dtype == np.float32 else values.astype(float, copy=False)


def _side_by_side(places: Ints, *parts: NDArray[Any]) -> NDArray[Any]:
    return np.hstack(parts).take(np.argsort(places), axis=1)


class Chunk(NamedTuple):
    """One variable's cells in a chunk of the result, apart from its records."""

    block: Block
    numbers: tuple[int, ...]  # along each of the block's dimensions
    spans: tuple[Span, ...]

    @property
    def indexers(self) -> dict[Hashable, Ints]:
        return {dim: span.read for dim, span in zip(self.block.sizes, self.spans, strict=True)}

    @property
    def columns(self) -> Ints:
        cells = np.ix_(np.arange(1), *self.indexers.values())
        numbers = np.ravel_multi_index(cells, (1, *self.block.sizes.values()))
        return self.block.columns.start + numbers.ravel()


def chunks(form: CubeForm, side: float | None) -> Iterator[Chunk]:
    """Squares of this side in space, level by level. Without a side, each variable is whole."""
    for block in form.blocks:
        placed = {dim for place in block.places for dim in place.dims} or set(block.sizes)
        cuts = []
        for dim, size in block.sizes.items():
            length = size if side is None else side ** (2 / len(placed)) if dim in placed else 1
            cuts.append(list(enumerate(windows.spans(size, max(round(length), 1), 0))))
        for picks in itertools.product(*cuts):
            yield Chunk(block, tuple(k for k, _ in picks), tuple(span for _, span in picks))


def tiled(
    mosaic: Mosaic, data: Columns, asked: Bools, bounds: Floats, keep: Keep
) -> list[tuple[Chunk, list[Any]]]:
    """For each chunk, the task of its `Part` in each window."""
    # Windows that are longer than the usual ones get narrower blocks, which take as much memory.
    side = graph.setting("side") * min(math.sqrt(SHORTEST_WINDOW / mosaic.windows[0].size), 1)
    tiles = mosaic.tiling.tiles
    runs = tiling.compact_runs(range(len(tiles)), max(int(side**2 / (2 * tiling.CORE)), 1))
    how, again, fills = graph.shared(mosaic.recipe), data.apart(), []
    for batch in map(mosaic.tiling.batch, runs):
        wanted = asked[batch.columns]
        for span in mosaic.windows if len(mosaic.windows) > 1 else ():
            seen = graph.task(_any_value, again.read(span.read[span.own], batch.columns))
            wanted = graph.task(np.logical_or, wanted, seen)
        held = graph.shared(batch)
        fills += [
            graph.task(
                _fill, held, how, graph.shared(s), data.read(s.records, batch.columns), wanted
            )
            for s in mosaic.stretches
        ]
    fills, count = keep(fills), len(mosaic.windows)
    # Where each tile's piece lies: in which batch, and from which of its rows.
    ends = np.cumsum([0, *(len(tile.answered) for tile in tiles)])
    batch_of = np.repeat(np.arange(len(runs)), list(map(len, runs)))
    found = []
    for chunk in chunks(data.form, side):
        join = mosaic.tiling.join(chunk.columns, bounds)
        rows: dict[int, list[int]] = {}
        for k in join.numbers.tolist():
            first = ends[runs[batch_of[k]].start]
            rows.setdefault(batch_of[k], []).extend(range(ends[k] - first, ends[k + 1] - first))
        takes = {b: functools.partial(_rows, np.array(own)) for b, own in rows.items()}
        held, parts = graph.shared(join), []
        for k, span in enumerate(mosaic.windows):
            pieces = [graph.task(take, fills[b * count + k]) for b, take in takes.items()]
            X = again.read(span.read, chunk.columns)
            parts.append(graph.task(type(join).part, held, X, *pieces))
        found.append((chunk, parts))
    return found


def _any_value(X: NDArray[Any]) -> Any:
    return ~np.isnan(X).all(axis=0)


def _fill(batch: Any, *arguments: Any) -> Any:
    return batch.fill(*arguments)


def _rows(rows: Ints, pieces: Any) -> Any:
    return pieces[rows]


def arrays(
    form: CubeForm,
    parts: Sequence[tuple[Chunk, list[Any]]],
    spans: list[Span],
    clock: Clock,
    mask: xr.Variable | None,
) -> list[dict[Hashable, Any]]:
    """The values, standard errors and flags of each variable, in its own order of dimensions."""
    found: list[dict[Hashable, Any]] = [{}, {}, {}]
    for name, group in itertools.groupby(parts, lambda pair: pair[0].block.name):
        variable, finished = form.dataset.variables[name], {}
        dtype, lengths = graph.float_type(variable), dict[tuple[int, int], int]()
        for chunk, own in group:
            lengths |= {(axis, k): chunk.spans[axis].size for axis, k in enumerate(chunk.numbers)}
            covers = mask is not None and set(mask.dims) <= set(variable.dims)
            shaped = [
                _finished(form, chunk, part, span, clock, mask if covers else None, dtype)
                for part, span in zip(own, spans, strict=True)
            ]
            for k, part in enumerate(windows.stitched(shaped, spans, graph.task)):
                finished[k, *chunk.numbers] = part
        dims = [form.dim, *chunk.block.sizes]
        sizes = [[span.size for span in spans]]
        sizes += [
            [n for (a, _), n in lengths.items() if a == axis] for axis in range(len(dims) - 1)
        ]
        for k, kind in enumerate((dtype, dtype, bool)):
            whole = graph.joined({key: part[k] for key, part in finished.items()}, sizes, kind)
            own_dims = dims[1:] if form.dim is None else dims
            whole = whole[0] if form.dim is None else whole
            found[k][name] = whole.transpose([own_dims.index(dim) for dim in variable.dims])
    return found


def _finished(
    form: CubeForm,
    chunk: Chunk,
    part: Any,
    span: Span,
    clock: Clock,
    mask: xr.Variable | None,
    dtype: Any,
) -> Any:
    """The task that gives a part the chunk's shape, and leaves empty what is to stay so."""
    index = {form.dim: span.read} | chunk.indexers
    shape = [len(along) for along in index.values()]
    finish = functools.partial(_finish, shape, dtype, clock.of_records(span.read))
    if mask is None:
        return graph.task(finish, part, False)
    spread = [size if dim in mask.dims else 1 for dim, size in zip(index, shape, strict=True)]
    own = {dim: along for dim, along in index.items() if dim in mask.dims}
    return graph.task(finish, part, graph.take(mask, own, functools.partial(_reshaped, spread)))


def _reshaped(shape: list[int], values: NDArray[Any]) -> NDArray[Any]:
    return values.reshape(shape)


def _finish(shape: list[int], dtype: Any, clock: Clock, part: Part, masked: Any) -> Part:
    kinds = zip(part, (dtype, dtype, bool), strict=True)
    part = Part(*(array.astype(kind, order="C").reshape(shape) for array, kind in kinds))
    return part.without(masked | clock.too_long(part.filled | np.isnan(part.values)))
