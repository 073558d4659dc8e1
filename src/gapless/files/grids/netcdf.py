"""A NetCDF file that is open for writing. Values go in as given, never packed or rounded."""

import contextlib
import json
import shutil
import warnings
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from gapless.errors import InputError
from gapless.files import formats
from gapless.files.grids.tree import ROOT, Tree

# The oldest format cannot address more bytes than this, and the next no more in one variable.
_CLASSIC_LIMIT = 2**31 - 2**20
# A classic file moves all its data whenever its header grows. Room is made once, by an attribute
# of this many bytes for each variable to come, which is deleted again.
_ROOM = 2048


def can_be_copied(tree: Tree, added_bytes: int) -> bool:
    assert tree.path is not None
    with tree.released(), netCDF4.Dataset(tree.path) as source:
        return _version(source, tree.root.nbytes + added_bytes) == source.data_model


def _version(source: Any, size: int) -> str:
    limited = source.data_model in ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET")
    most = _CLASSIC_LIMIT * (1 if source.data_model == "NETCDF3_CLASSIC" else 2)
    return "NETCDF4" if limited and size > most else source.data_model


@contextlib.contextmanager
def copy_of(tree: Tree, path: Path, added: Mapping[Hashable, xr.Variable]) -> Iterator[Store]:
    assert tree.path is not None
    shutil.copyfile(tree.path, path)
    with _opened(path, "a", "NETCDF4") as file:
        _make_room(file, len(added))
        yield Store(file)


@contextlib.contextmanager
def like(tree: Tree, path: Path, added: Mapping[Hashable, xr.Variable]) -> Iterator[Store]:
    """A new file with the tree's groups, dimensions, attributes and variables, but no values."""
    with contextlib.ExitStack() as stack:
        source, version = None, "NETCDF4"
        if tree.path and formats.of(tree.path) == "NetCDF":
            stack.enter_context(tree.released())
            source = stack.enter_context(_whole(tree.path))
            version = _version(source, tree.root.nbytes + sum(v.nbytes for v in added.values()))
        file = stack.enter_context(_opened(path, "w", version))
        store = Store(file)
        for name, dataset in tree.groups.items():
            old = source if name == ROOT or source is None else source[name]
            store.add_group(name, dataset, old, len(added))
        yield store


def _whole(path: Path) -> Any:
    """netCDF4 skips, with a warning, what is of a type that it does not know."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as skipped:
        file = netCDF4.Dataset(path)
    if lost := [warning for warning in skipped or () if "skipping" in str(warning.message)]:
        file.close()
        raise InputError(f"{path} must be written anew, which would lose a part: {lost[0].message}")
    return file


@contextlib.contextmanager
def _opened(path: Path, mode: Any, version: Any) -> Iterator[Any]:
    try:
        file = netCDF4.Dataset(path, mode, format=version)
        try:
            file.set_fill_off()  # Every value is written, so nothing need be written before it.
            yield file
        finally:
            try:
                file.close()
            finally:  # After a failure netCDF4 would close it again when it is freed, and crash.
                vars(netCDF4.Dataset)["_isopen"].__set__(file, 0)
    except (RuntimeError, AttributeError) as error:  # How the library reports any failure.
        if "NetCDF: Name contains illegal" in str(error) or "name in use" in str(error):
            raise InputError(f"A name cannot be written to NetCDF ({error}).") from None
        if isinstance(error, AttributeError) and "NetCDF" not in str(error):
            raise
        raise OSError(f"{error}. The disk may be full.") from None


def _make_room(file: Any, variables: int) -> None:
    if file.data_model.startswith("NETCDF3"):
        file.setncattr("gapless_room", " " * _ROOM * (variables + 1))
        if file.variables:  # Else it waits for the first, which fixes where the data begin.
            file.delncattr("gapless_room")


class Store:
    def __init__(self, file: Any) -> None:
        self._file = file
        self._sizes = {(ROOT, name): len(dim) for name, dim in file.dimensions.items()}

    def add_group(self, path: str, dataset: xr.Dataset, old: Any, to_come: int) -> None:
        """`old` is the same group in the input, if that is NetCDF too."""
        group = self._file if path == ROOT else self._file.createGroup(path)
        order = list(old.variables if old else ())
        for name, dim in old.dimensions.items() if old else ():
            size = self._sizes[path, name] = dataset.sizes.get(name, len(dim))
            group.createDimension(name, None if dim.isunlimited() else size)
        if old:
            for kind in old.cmptypes.values():
                group.createCompoundType(kind.dtype, kind.name)
            for kind in old.vltypes.values():
                group.createVLType(kind.dtype, kind.name)
            for kind in old.enumtypes.values():
                group.createEnumType(kind.dtype, kind.name, kind.enum_dict)
        _set(group, dataset.attrs, old)
        _make_room(group, len(dataset.variables) + to_come)
        for name in dict.fromkeys([*order, *dataset.variables]):
            if name in dataset.variables:
                was = old.variables[name] if name in order else None
                self.add(path, name, dataset.variables[name], was)
                if "gapless_room" in group.ncattrs():
                    group.delncattr("gapless_room")

    def add(self, path: str, name: Hashable, variable: xr.Variable, old: Any = None) -> None:
        group, stored = self._group(path), variable.encoding
        if self._file.data_model != "NETCDF4":  # There, an unlimited dimension must come first.
            dims = group.dimensions
            first = [dim for dim in variable.dims if dim in dims and dims[dim].isunlimited()]
            variable = variable.transpose(*first, ...)
        for dim, size in variable.sizes.items():
            owners = [p for p in (path, *map(str, Path(path).parents)) if (p, dim) in self._sizes]
            if not owners or self._sizes[owners[0], dim] != size:
                self._sizes[path, str(dim)] = size
                group.createDimension(dim, size)
        attrs = dict(variable.attrs)
        if "least_significant_digit" in stored:  # xarray has moved it there.
            attrs["least_significant_digit"] = stored["least_significant_digit"]
        filters = [kind for kind in ("zlib", "zstd", "bzip2", "szip", "blosc") if stored.get(kind)]
        chunks = stored.get("chunksizes")
        created = group.createVariable(
            name,
            _type(group, name, variable, old),
            variable.dims,
            # The last two fail on chunks that are small, or that they cannot shrink.
            compression={"szip": "zlib", "blosc": "zlib"}.get(filters[0], filters[0])
            if filters
            else None,
            complevel=stored.get("complevel") or 4,
            shuffle=bool(stored.get("shuffle")),
            fletcher32=bool(stored.get("fletcher32")),
            chunksizes=chunks and np.minimum(chunks, np.maximum(variable.shape, 1)),
            fill_value=attrs.pop("_FillValue", None),
            endian=old.endian() if old is not None and old.dtype == variable.dtype else "native",
        )
        _set(created, attrs, old)

    def annotate(self, name: Hashable | None, attrs: Mapping[str, Any]) -> None:
        """Set attributes of a variable of the root, or for None of the root itself."""
        _set(self._file if name is None else self._file.variables[name], attrs, None)

    def layout(self, path: str, name: Hashable) -> tuple[tuple[Hashable, ...], Any]:
        """A variable's dimensions, and the shape of its chunks if it has any."""
        variable = self._group(path).variables[name]
        chunks = variable.chunking()
        return variable.dimensions, chunks if isinstance(chunks, list) else None

    def put(self, path: str, name: Hashable, index: tuple[slice, ...], raw: NDArray[Any]) -> None:
        variable = self._group(path).variables[name]
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        if raw.ndim and raw.dtype.kind in "iuf" and isinstance(variable.datatype, np.dtype):
            # An assignment would round them all, if there is a `least_significant_digit`.
            variable._put(raw, [part.start for part in index], list(raw.shape), [1] * raw.ndim)
        elif variable.dtype is str:
            text = np.array([_text(item) for item in raw.flat], object).reshape(raw.shape)
            variable[index or ...] = text if raw.ndim else text.item()
        else:
            variable[index or ...] = raw

    def _group(self, path: str) -> Any:
        return self._file if path == ROOT else self._file[path]


def _text(item: Any) -> str:
    return item.decode() if isinstance(item, bytes) else str(item)


def _type(group: Any, name: Hashable, variable: xr.Variable, old: Any) -> Any:
    dtype = variable.dtype
    if old is not None and old.dtype is not str and not isinstance(old.datatype, np.dtype):
        while group is not None:  # A type of the user's own is defined here or further up.
            if own := (group.cmptypes | group.vltypes | group.enumtypes).get(old.datatype.name):
                return own
            group = group.parent
    if dtype.kind in "OUT" or (dtype.kind == "S" and dtype.itemsize > 1):
        return str
    if dtype.kind not in "biufS":
        raise InputError(f"NetCDF has no type for {name!r}, which holds {dtype}. Write .zarr.")
    return {"b1": "i1", "f2": "f4"}.get(dtype.str[1:], dtype.str[1:])


def _set(part: Any, attrs: Mapping[Any, Any], old: Any) -> None:
    plain = {key: _plain(value) for key, value in attrs.items()}
    for key in set(plain) & set(old.ncattrs() if old is not None else ()):
        if isinstance(plain[key], str) and "\ufffd" in plain[key]:  # It was not UTF-8.
            plain[key] = old.getncattr(key, "latin-1").encode("latin-1")
    for key, value in plain.items():
        if isinstance(value, list) and isinstance(value[0], str):
            part.setncattr_string(key, value)
        else:
            part.setncatts({key: value})


def _plain(value: Any) -> Any:
    """Zarr's attributes may be any JSON, but NetCDF's only text and numbers."""
    if isinstance(value, str | bytes | np.ndarray | np.number | np.void):
        return value
    kinds = {type(item) for item in (value if isinstance(value, list | tuple) else [value])}
    return value if kinds and (kinds <= {int, float} or kinds == {str}) else json.dumps(value)
