"""A DataArray or a Dataset as a matrix: each variable's cells are columns, side by side."""

import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from gapless.data import checks, matrix
from gapless.data.codes import Screen
from gapless.data.matrix import Hints, Matrix, Quantity
from gapless.data.xarray import cf, masks, storage
from gapless.errors import InputError
from gapless.numerics.arrays import Floats, Ints
from gapless.wording import listed

_UNNAMED = "data"
# The search for codes in lazy data reads about so many cells ahead, or one record.
_SAMPLE_CELLS = 2**12


class Block(NamedTuple):
    """One variable's columns."""

    name: Hashable
    sizes: dict[Hashable, int]  # of a record, with the dimensions that have places last
    columns: slice
    places: list[xr.Variable]  # longitude and latitude, or none


@dataclass(frozen=True, eq=False)
class CubeForm:
    dataset: xr.Dataset  # with the measured variables decoded
    blocks: list[Block]
    dim: Hashable | None
    array: tuple[Hashable] | None  # its name, if the data are a DataArray
    hints: Hints
    notes: Sequence[str] = ()  # on what was taken for a gap
    screen: Screen = dataclasses.field(default_factory=Screen)

    def flat(self, block: Block, variable: xr.Variable) -> NDArray[Any]:
        """(n, columns), from a variable along any of the block's dimensions."""
        sizes = self._records() | block.sizes
        spread = variable.set_dims(sizes).transpose(*sizes).values
        return spread.reshape(math.prod(self._records().values()), -1)

    def _records(self) -> dict[Hashable, int]:
        return {} if self.dim is None else {self.dim: self.dataset.sizes[self.dim]}

    def _shaped(self, block: Block, X: NDArray[Any]) -> NDArray[Any]:
        sizes = self._records() | block.sizes
        dims = self.dataset.variables[block.name].dims
        part = X[:, block.columns].reshape(*sizes.values())
        return part.transpose([list(sizes).index(dim) for dim in dims])

    def values(self, X: Floats) -> Any:
        return self.with_values({block.name: self._shaped(block, X) for block in self.blocks})

    def errors(self, X: Floats) -> Any:
        return self.with_errors({block.name: self._shaped(block, X) for block in self.blocks})

    def flags(self, X: NDArray[Any]) -> Any:
        return self.with_flags({block.name: self._shaped(block, X) for block in self.blocks})

    def with_values(self, arrays: Mapping[Hashable, Any]) -> Any:
        variables = {}
        for name, values in arrays.items():
            old = self.dataset.variables[name]
            same = old.dtype.kind != "f" and isinstance(values, np.ndarray)
            if not (same and np.array_equal(values, old.values)):
                variables[name] = storage.holding(old, checks.like(old, values))
        return self.like_input(self.dataset.assign(variables))

    def with_errors(self, arrays: Mapping[Hashable, Any]) -> Any:
        variables = {name: described(self.dataset[name], part) for name, part in arrays.items()}
        return self.like_input(xr.Dataset(variables, self.dataset.coords))

    def with_flags(self, arrays: Mapping[Hashable, Any]) -> Any:
        variables = {name: (self.dataset[name].dims, part) for name, part in arrays.items()}
        return self.like_input(xr.Dataset(variables, self.dataset.coords))

    def like_input(self, dataset: xr.Dataset) -> Any:
        if self.array is None:
            return dataset
        array = dataset[self.blocks[0].name]
        array.name = self.array[0]
        return array

    def stacked(self, copies: list[Any]) -> Any:
        arrays = {}
        for name in (block.name for block in self.blocks):
            old = self.dataset.variables[name]
            values = np.stack([(copy if self.array else copy[name]).values for copy in copies])
            arrays[name] = storage.holding(old, values, ("draw", *old.dims))
            for key in "chunksizes", "chunks", "preferred_chunks", "shards":
                arrays[name].encoding.pop(key, None)
        return self.like_input(self.dataset.assign(arrays))

    def record(self, row: Floats) -> Any:
        first = self.dataset if self.dim is None else self.dataset.isel({self.dim: 0}, drop=True)
        return dataclasses.replace(self, dataset=first, dim=None).flags(row[None])

    def column_name(self, j: int) -> str:
        block = next(block for block in self.blocks if j < block.columns.stop)
        index = np.unravel_index(j - block.columns.start, tuple(block.sizes.values()))
        labels = (self.dataset[dim].values[i] for dim, i in zip(block.sizes, index, strict=True))
        spelt = [f"{label:.6g}" if isinstance(label, np.number) else str(label) for label in labels]
        where = ", ".join(f"{dim} {text}" for dim, text in zip(block.sizes, spelt, strict=True))
        return f"{block.name} at {where}" if where else str(block.name)

    def record_name(self, i: int) -> str:
        return str(i)

    def cell_name(self, i: int, j: int) -> str:
        return self.column_name(j) + f", {self.dim} number {i + 1}" * (self.dim is not None)

    def for_each_column(self, given: Any, default: float) -> Floats:
        if isinstance(given, Mapping):
            cf.data_variables(self.dataset, list(given))
        parts = []
        for block in self.blocks:
            own = given.get(block.name, default) if isinstance(given, Mapping) else given
            dims = [dim for dim in self.dataset[block.name].dims if dim != self.dim]
            if isinstance(own, xr.DataArray):
                variable = self.aligned("bounds", own).variable
            else:
                shape = [block.sizes[dim] for dim in dims]
                variable = xr.Variable(dims, np.broadcast_to(np.asarray(own, float), shape))
            parts.append(variable.set_dims(block.sizes).transpose(*block.sizes).values.ravel())
        return np.concatenate(parts).astype(float)

    def varies_by_record(self, given: Any) -> bool:
        each = given.values() if isinstance(given, Mapping) else [given]
        return any(isinstance(own, xr.DataArray) and self.dim in own.dims for own in each)

    def for_each_cell(self, given: Any, default: float) -> Floats | None:
        each = [
            given.get(b.name, default) if isinstance(given, Mapping) else given for b in self.blocks
        ]
        if not self.varies_by_record(given):
            return None
        variables = (self.aligned("bounds", xr.DataArray(own)).variable for own in each)
        return np.hstack(list(map(self.flat, self.blocks, variables, strict=True))).astype(float)

    def aligned(self, name: str, array: xr.DataArray) -> xr.DataArray:
        try:
            xr.align(self.dataset, array, join="exact", copy=False)
        except ValueError:
            raise InputError(f"{name} must have the same coordinates as the data.") from None
        return array

    def read(self, data: Any, time: Any) -> Matrix:
        if not isinstance(data, xr.Dataset if self.array is None else xr.DataArray):
            kind = "Dataset" if self.array is None else "DataArray"
            raise InputError(f"The model was fitted to a {kind}, so it fills a {kind}.")
        if self.dim is not None and self.dim not in data.dims:
            raise InputError(f"The new records must lie along a dimension {self.dim!r}.")
        names = [block.name for block in self.blocks]
        dataset = data if isinstance(data, xr.Dataset) else as_dataset(data, names[0])
        hints = self.hints._replace(time=time, lonlat=None, missing=self.screen.learnt())
        dataset = decoded(dataset, cf.data_variables(dataset, names), hints).dataset
        for block in self.blocks:
            new, old = dataset[block.name], self.dataset[block.name]
            if {dim: size for dim, size in new.sizes.items() if dim != self.dim} != block.sizes or (
                not all(new[dim].variable.equals(old[dim].variable) for dim in block.sizes)
            ):
                raise InputError(
                    f"{block.name!r} must lie on the grid that the model was fitted to."
                )
        array = self.array and (data.name,)
        return as_matrix(CubeForm(dataset, self.blocks, self.dim, array, hints), None)


def described(of: xr.DataArray, errors: Any, dims: Any = None) -> xr.Variable:
    """Standard errors, with the attributes that CF gives them."""
    attrs = {
        key: of.attrs[key] for key in ("units", "coordinates", "grid_mapping") if key in of.attrs
    }
    attrs["long_name"] = f"standard error of {of.attrs.get('long_name', of.name)}"
    if " " not in (standard := str(of.attrs.get("standard_name", " "))):
        attrs["standard_name"] = f"{standard} standard_error"
    return xr.Variable(dims or of.dims, checks.like(of, errors), attrs)


def as_dataset(array: xr.DataArray, name: Hashable | None = None) -> xr.Dataset:
    name = array.name if name is None else name
    return array.to_dataset(name=_UNNAMED if name is None or name in array.coords else name)


class Decoded(NamedTuple):
    dataset: xr.Dataset
    notes: list[str]
    screen: Screen


def decoded(
    dataset: xr.Dataset, data: Sequence[Hashable], hints: Hints, may_read: bool = True
) -> Decoded:
    """With these variables unpacked, and NaN for every kind of gap: declared, rejected or coded.

    `may_read` allows a small sample of lazy ones to be computed.
    """
    notes, screen = list[str](), Screen(hints.missing, hints.trust_values)
    screen.check_names(list(dataset.data_vars))
    variables = {name: storage.decoded(name, dataset.variables[name], notes) for name in data}
    for flag, values in (hints.reject or {}).items():
        for name, bad in masks.rejected(dataset, data, flag, values).items():
            old = variables[name]
            variables[name] = old.copy(data=old.where(~bad).transpose(*old.dims).data)
    axes = {name: _column_axis(dataset, name, hints) for name in data if not variables[name].chunks}
    parts = {
        name: [variables[name].values] if k is None else list(variables[name].values.swapaxes(0, k))
        for name, k in axes.items()
    }
    cleared = iter(screen.cleared([(name, part) for name in parts for part in parts[name]]))
    for name, variable in variables.items():
        if name in parts:
            own, axis = [next(cleared) for _ in parts[name]], axes[name]
            if name in screen.found:
                variables[name] = variable.copy(
                    data=own[0] if axis is None else np.stack(own, axis)
                )
        else:
            sample = _sample(variable) if may_read and not hints.trust_values else np.empty(0)
            variables[name] = variable.copy(data=screen.cleared_lazily(name, variable.data, sample))
    return Decoded(dataset.assign(variables), notes + screen.report(), screen)


def _column_axis(dataset: xr.Dataset, name: Hashable, hints: Hints) -> int | None:
    """Of a matrix without places, whose columns may each be in a unit of their own."""
    dims = dataset.variables[name].dims
    if len(dims) != 2 or hints.lonlat is not None or cf.lonlat(dataset, dims):
        return None
    records = cf.record_dim(dataset, [name], hints.dim if hints.dim in dims else None)
    return None if records is None else 1 - dims.index(records)


def _sample(variable: xr.Variable) -> NDArray[Any]:
    """From the middle of a lazy variable, where a fit reads too."""
    length = max(_SAMPLE_CELLS // math.prod(variable.shape[1:]), 1)
    start = max((len(variable) - length) // 2, 0)
    return variable[start : start + length].values


def form_of(data: xr.DataArray | xr.Dataset, hints: Hints) -> CubeForm:
    dataset = as_dataset(data) if isinstance(data, xr.DataArray) else data
    array = (data.name,) if isinstance(data, xr.DataArray) else None
    if array and not (data.ndim and data.size):
        raise InputError(f"There is no data: its shape is {data.shape}.")
    names, dim = _measured(dataset, list(dataset) if array else hints.variables, hints)
    if hints.by:
        raise InputError("by names columns, so it needs a DataFrame.")
    (dataset, notes, screen), blocks = decoded(dataset, names, hints), list[Block]()
    for name in names:
        sizes = {d: size for d, size in dataset.variables[name].sizes.items() if d != dim}
        if hints.lonlat is None:
            places = cf.places(dataset, list(sizes), image=dim is None)
        else:
            given = matrix.places(hints.lonlat, tuple(sizes.values()))
            places = [xr.Variable(list(sizes), part.reshape(*sizes.values())) for part in given.T]
        placed = {d for place in places for d in place.dims}
        start = blocks[-1].columns.stop if blocks else 0
        columns = slice(start, start + math.prod(sizes.values()))
        ordered = dict(sorted(sizes.items(), key=lambda item: item[0] in placed))
        blocks.append(Block(name, ordered, columns, places))
    return CubeForm(dataset, blocks, dim, array, hints, notes, screen)


def shape_of(data: xr.DataArray | xr.Dataset, hints: Hints) -> tuple[int, int]:
    """That of its matrix, without reading a value."""
    is_array = isinstance(data, xr.DataArray)
    dataset = as_dataset(data) if isinstance(data, xr.DataArray) else data
    names, dim = _measured(dataset, list(dataset) if is_array else hints.variables, hints)
    n = dataset.sizes.get(dim, 1)
    return n, max(sum(dataset[name].size for name in names) // max(n, 1), 1)


def _measured(dataset: xr.Dataset, chosen: Any, hints: Hints) -> tuple[list[Hashable], Any]:
    """The variables to fill, and the dimension of their records."""
    names, dim = cf.data_variables(dataset, chosen), hints.dim
    if chosen is None and hints.levels is not None:
        said = hints.kinds if isinstance(hints.kinds, Mapping) else {}
        labels = [n for n in cf.categories(dataset, names) if said.get(n) != "continuous"]
        names = [name for name in dataset.data_vars if name in (*names, *labels)]
    if chosen is None:
        marks = [hint for hint in (hints.mask, hints.time) if isinstance(hint, str)]
        names = [name for name in names if name not in (*marks, *(hints.reject or ()))] or names
    if dim is None and isinstance(hints.time, str) and hints.time in dataset.variables:
        dim = next(iter(dataset.variables[hints.time].dims), None)
    if (dim := cf.record_dim(dataset, names, dim)) is None:
        return names, None
    along = [name for name in names if dim in dataset.variables[name].dims]
    if chosen is not None and along != names:
        raise InputError(f"Each of {listed(names)} must lie along the records' {dim!r}.")
    return along, dim


def read(data: xr.DataArray | xr.Dataset, hints: Hints) -> Matrix:
    form = form_of(data, hints)
    return as_matrix(form, find_mask(form))


def find_mask(form: CubeForm) -> tuple[Hashable | None, xr.Variable] | None:
    """Its name, if it is one of the dataset's variables, and where it leaves cells empty."""
    mask = form.hints.mask
    data = [block.name for block in form.blocks]
    if mask is False:
        return None
    if mask is None or isinstance(mask, str):
        return masks.land(form.dataset, data, form.dim, mask)
    like = form.dataset[data[0]]
    if not isinstance(mask, xr.DataArray):
        return None, xr.Variable(like.dims, matrix.boolean_mask(mask, like.shape))
    matrix.boolean_mask(np.zeros((), mask.dtype), ())
    if not any(set(mask.dims) <= set(form.dataset[name].dims) for name in data):
        raise InputError(f"mask has dimensions {mask.dims}, but the data have {like.dims}.")
    return None, form.aligned("mask", mask).variable


def as_matrix(form: CubeForm, mask: tuple[Hashable | None, xr.Variable] | None) -> Matrix:
    dataset, blocks = form.dataset, form.blocks
    X = np.empty((dataset.sizes.get(form.dim, 1), blocks[-1].columns.stop))
    empty = mask and np.zeros(X.shape, bool)
    limits = np.empty((2, X.shape[1]))
    for block in blocks:
        variable = dataset.variables[block.name]
        X[:, block.columns] = form.flat(block, variable)
        if np.isinf(X[:, block.columns]).any():
            checks.floats(str(block.name), variable.values)
        limits[:, block.columns] = np.array(storage.valid_range(variable))[:, None]
        if mask and empty is not None and set(mask[1].dims) <= set(variable.dims):
            empty[:, block.columns] = form.flat(block, mask[1])
    time, notes = find_time(form)
    if mask and mask[0] is not None:
        notes.append(f"Mask: {mask[0]!r}. Its {int(mask[1].sum()):,} cells of land stay empty.")
    names = [block.name for block in blocks]
    clock = cf.times(dataset, form.dim)
    quantities = [
        Quantity(
            name,
            str(dataset[name].attrs.get("units", "")),
            columns,
            tuple(sizes.values()),
            dataset[name].attrs.get("standard_name"),
            "category" if "flag_values" in dataset[name].attrs else None,
        )
        for name, sizes, columns, _ in blocks
    ]
    declared = any(cf.lonlat(dataset, list(block.sizes)) for block in blocks)
    return Matrix(
        X,
        form,
        quantities,
        time,
        *places_of(blocks),
        in_degrees=declared or form.hints.lonlat is not None,
        dates=cf.dates(clock[1]) if clock and form.hints.time is None else None,
        mask=empty,
        limits=(limits[0], limits[1]),
        passed_through=[name for name in dataset.data_vars if name not in names],
        is_trusted=form.hints.trust_values,
        notes=[*notes, *form.notes],
    )


def find_time(form: CubeForm) -> tuple[Any, list[str]]:
    dataset, dim, time = form.dataset, form.dim, form.hints.time
    if dim is None:
        return None, ["No dimension holds records, so this is one image."]
    unused = f"The records lie along {dim!r}, and their order is unused."
    if isinstance(time, list) and isinstance(time[0], str):
        raise InputError("Only a table's time can have several columns. Name one variable.")
    if isinstance(time, str):
        if time not in dataset.variables or dataset.variables[time].dims != (dim,):
            raise InputError(f"There is no variable {time!r} of times along {dim!r}.")
        return cf.steps(dataset.variables[time]), [f"Time: {time!r}."]
    if time is not None:
        return (None, [unused]) if time is False else (np.asarray(time), [])
    if found := cf.times(dataset, dim):
        return cf.steps(found[1]), [f"Time: {found[0]!r}."]
    if form.blocks[-1].columns.stop == 1 or cf.is_time(dim, dataset[dim].variable):
        own = dataset[dim].values
        usable = own.dtype.kind in "iuf" and len(np.unique(own)) == len(own)
        return own if usable else np.arange(len(own)), [f"A series along {dim!r}."]
    return None, [unused]


def places_of(blocks: list[Block]) -> tuple[Any, Any]:
    """Each column's place and layer. A variable without places lies in the middle of the others."""
    if not any(block.places for block in blocks):
        return None, None
    lonlat = np.full((blocks[-1].columns.stop, 2), np.nan)
    layers = list[Ints]()
    for _, sizes, columns, places in blocks:
        for k, place in enumerate(places):
            lonlat[columns, k] = place.set_dims(sizes).transpose(*sizes).values.ravel()
        spots = math.prod(sizes[dim] for dim in {dim for place in places for dim in place.dims})
        first = layers[-1][-1] + 1 if layers else 0
        layers.append(first + np.arange(columns.stop - columns.start) // spots)
    known = lonlat[~np.isnan(lonlat).any(axis=1)]
    for block in blocks:
        if not block.places and len(known):
            lonlat[block.columns] = known[len(known) // 2]
    return lonlat, np.concatenate(layers)
