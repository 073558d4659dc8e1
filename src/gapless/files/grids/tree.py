"""A NetCDF file or a Zarr store as it is stored: nothing is unpacked, masked or made a date."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from gapless.files import formats

ROOT = "/"

# `open_groups` ignores `decode_cf=False`, so each kind of decoding is turned off by itself.
_RAW: dict[str, Any] = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords"), False
)
# A variable of more bytes stays in the file unless it is needed, and is read in pieces.
_LARGE, _PIECE = 2**27, 2**24


class Tree(NamedTuple):
    groups: dict[str, xr.Dataset]  # by their paths
    path: Path | None  # the file whose version, types and storage an output follows
    is_file: bool  # whether it is exactly that file, which an output can then start from
    opened: tuple[xr.Dataset, ...] = ()  # the groups as xarray gave them, which hold the file open

    @property
    def root(self) -> xr.Dataset:
        return self.groups[ROOT]

    def with_root(self, root: xr.Dataset) -> Tree:
        return Tree(self.groups | {ROOT: root}, self.path, False, self.opened)

    @contextlib.contextmanager
    def released(self) -> Iterator[None]:
        """For opening the file a second time. xarray opens it again whenever it needs to.

        HDF5 shares a file's variables between its handles. If one of those is closed while another
        stays open, a variable of strings points into freed memory, and the next reader may crash.
        """
        for group in self.opened:
            group.close()
        try:
            yield
        finally:
            for group in self.opened:
                group.close()


def open_lazily(path: Path) -> Tree:
    kind = formats.of(path)
    with formats.reading(path, kind):
        if kind == "Zarr":
            import numcodecs.registry

            numcodecs.registry.codec_registry.pop("pickle", None)  # A store could ask for it.
        elif _is_damaged_classic(path):
            raise ValueError("it does not hold what its header says.")
        engine = "zarr" if kind == "Zarr" else "netcdf4"
        groups = xr.open_groups(path, engine=engine, cache=False, concat_characters=False, **_RAW)
    if kind == "Zarr" and not (path / "zarr.json").exists():
        for group in groups.values():
            _keep_zeros(group)
    if kind != "NetCDF":
        return Tree(groups, path, True)
    tree = Tree(groups, path, True, tuple(groups.values()))
    with tree.released():
        _with_lists_as_objects(path, groups)
    return tree


def _with_lists_as_objects(path: Path, groups: dict[str, xr.Dataset]) -> None:
    """Until it reads them, xarray takes cells that are lists of numbers for plain numbers."""
    import netCDF4

    with formats.reading(path, "NetCDF"), netCDF4.Dataset(path) as file:
        for name, group in groups.items():
            for key, stored in (file if name == ROOT else file[name]).variables.items():
                if isinstance(stored.datatype, netCDF4.VLType) and stored.dtype is not str:
                    attrs, mark = group.variables[key].attrs, {"lists": True}
                    group[key] = xr.Variable(stored.dimensions, stored[...], attrs, mark)


def _keep_zeros(group: xr.Dataset) -> None:
    """xarray takes Zarr 2's `fill_value` for a gap. But 0 is only the library's default for chunks
    that were never written, unless the values are packed, and so kept away from it."""
    for variable in group.variables.values():
        attrs = variable.attrs
        if attrs.get("_FillValue") == 0 and "scale_factor" not in attrs:
            del attrs["_FillValue"]


def _is_damaged_classic(path: Path) -> bool:
    """The C library reads zeros past the end of such a file, or crashes. SciPy's reader objects."""
    import scipy.io

    with path.open("rb") as file:
        if file.peek()[:4] in (b"CDF\x01", b"CDF\x02"):
            try:
                scipy.io.netcdf_file(file, mmap=True).close()
            except ValueError, LookupError:
                return True
    return False


def loaded(tree: Tree, needed: Sequence[Hashable]) -> Tree:
    """With these variables of the root in memory, and small ones with them; the rest on Dask."""
    large = {}
    for name, variable in tree.root.variables.items():
        if name in needed or variable.ndim < 2 or (needed and variable.nbytes < _LARGE):
            variable.load()
        else:
            import dask.array

            stored = variable.encoding.get("preferred_chunks", {})
            before = tuple(
                stored.get(dim, size if k else 1)
                for k, (dim, size) in enumerate(variable.sizes.items())
            )
            chunks = dask.array.core.normalize_chunks("auto", variable.shape, _PIECE, "f4", before)
            large[name] = variable.chunk(dict(zip(variable.dims, chunks, strict=True)))
    return tree._replace(groups=tree.groups | {ROOT: tree.root.assign(large)})


def with_text(group: xr.Dataset) -> xr.Dataset:
    """With arrays of characters joined into names, and booleans restored. Numbers stay raw."""
    lists = [name for name, variable in group.variables.items() if "lists" in variable.encoding]
    return xr.decode_cf(group.drop_vars(lists), **_RAW)
