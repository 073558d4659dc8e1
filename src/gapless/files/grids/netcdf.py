"""NetCDF files and Zarr stores as datasets that are not decoded, so that they write back alike."""

import contextlib
import json
import warnings
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from gapless.errors import InputError
from gapless.files import formats

_RAW: dict[str, Any] = {
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
    "decode_coords": False,
}
# The classic formats may not hold more bytes than this.
_CLASSIC_LIMIT = 2**31 - 2**20
_LARGE, _CHUNK = 2**27, 2**24
_PORTABLE = "dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"


class Origin(NamedTuple):
    kind: formats.Format
    version: Any  # NetCDF's data model, or Zarr's format
    groups: dict[str, xr.Dataset]  # below the root


def open_lazily(path: Path) -> tuple[xr.Dataset, Origin]:
    kind = formats.of(path)
    with formats.reading(path, kind):
        if kind == "Zarr":
            import numcodecs.registry

            numcodecs.registry.codec_registry.pop("pickle", None)  # A store could ask for it.
            version: Any = 3 if (path / "zarr.json").exists() else 2
        else:
            version = _data_model(path)
        groups = xr.open_groups(
            path, engine="zarr" if kind == "Zarr" else "netcdf4", cache=False, **_RAW
        )
    return groups.pop("/"), Origin(kind, version, groups)


def loaded(dataset: xr.Dataset, needed: Sequence[Hashable]) -> xr.Dataset:
    """With these variables in memory, and small ones with them. The rest stay in the file."""
    large = {}
    for name, variable in dataset.variables.items():
        if (
            name in needed
            or variable.ndim < 2
            or (needed and variable.nbytes < _LARGE)
            or variable.dtype.kind not in "iuf"
        ):
            variable.load()
        else:
            import dask.array

            stored = variable.encoding.get("preferred_chunks", {})
            before = tuple(
                stored.get(dim, size if k else 1)
                for k, (dim, size) in enumerate(variable.sizes.items())
            )
            chunks = dask.array.core.normalize_chunks(
                "auto", variable.shape, _CHUNK, variable.dtype, before
            )
            large[name] = variable.chunk(dict(zip(variable.dims, chunks, strict=True)))
    return dataset.assign(large)


def _data_model(path: Path) -> str:
    import netCDF4

    if _is_damaged_classic(path):
        raise ValueError("it does not hold what its header says.")
    with netCDF4.Dataset(path) as file:
        return file.data_model


def _is_damaged_classic(path: Path) -> bool:
    """The C library reads zeros past the end of such a file, or crashes. SciPy's reader objects."""
    import scipy.io

    with path.open("rb") as file:
        if file.peek()[:4] in (b"CDF\x01", b"CDF\x02"):
            try:
                scipy.io.netcdf_file(file, mmap=True).close()
            except (ValueError, LookupError):
                return True
    return False


def write(path: Path, kind: formats.Format, dataset: xr.Dataset, origin: Origin | None) -> None:
    same = origin is not None and origin.kind == kind
    version = origin.version if origin and same else None
    if str(version).startswith("NETCDF3") and dataset.nbytes > _CLASSIC_LIMIT:
        version = "NETCDF4"
    groups: dict[Any, Any] = {None: dataset} | (origin.groups if origin else {})
    with warnings.catch_warnings(action="ignore"), _one_by_one(dataset):
        for name, group in groups.items():
            ready, mode = _prepared(group, kind, same), "a" if name else "w"
            try:
                if kind == "Zarr":
                    ready.to_zarr(path, group=name, mode=mode, zarr_format=version)
                else:
                    ready.to_netcdf(path, mode, version, name, "netcdf4")
            except RuntimeError as error:  # It is how the NetCDF library reports a full disk.
                raise OSError(f"Writing failed, perhaps for lack of space ({error}).") from None
            except AttributeError as error:
                if "NetCDF" not in str(error):
                    raise
                raise InputError(f"An attribute cannot be written ({error}).") from None


def _prepared(dataset: xr.Dataset, kind: formats.Format, same: bool) -> Any:
    dataset = dataset.copy()
    parts: list[Any] = [dataset, *dataset.variables.values()]
    for part in parts:
        if not same and kind == "NetCDF":
            part.attrs = {key: _plain(value) for key, value in part.attrs.items()}
    for variable in dataset.variables.values():
        if not same:
            variable.encoding = {k: v for k, v in variable.encoding.items() if k in _PORTABLE}
        if variable.chunks is not None:
            _align_chunks(variable, kind)
        if not {"_FillValue"} & {*variable.attrs, *variable.encoding}:
            variable.encoding["_FillValue"] = None  # Or else xarray adds one.
    return dataset


def _one_by_one(dataset: xr.Dataset) -> contextlib.AbstractContextManager[Any]:
    """Chunks are copied in this thread, so that few are in memory at once."""
    if all(variable.chunks is None for variable in dataset.variables.values()):
        return contextlib.nullcontext()
    import dask

    return dask.config.set(scheduler="synchronous")


def _align_chunks(variable: xr.Variable, kind: formats.Format) -> None:
    """The file's chunks must lie within Dask's, or each would be rewritten many times."""
    sides = [max(along) for along in variable.data.chunks]
    variable.data = variable.data.rechunk(sides)
    stale = "chunks", "chunksizes", "preferred_chunks", "shards", "contiguous", "original_shape"
    variable.encoding = {key: value for key, value in variable.encoding.items() if key not in stale}
    if kind == "NetCDF":
        variable.encoding["chunksizes"] = (*[1] * (len(sides) - 2), *sides[-2:])


def _plain(value: Any) -> Any:
    """Zarr's attributes may be any JSON, but NetCDF's only text and numbers."""
    if isinstance(value, str | bytes | np.ndarray | np.number):
        return value
    flat = value if isinstance(value, list | tuple) else [value]
    numeric = all(isinstance(item, int | float) and not isinstance(item, bool) for item in flat)
    return value if flat and numeric else json.dumps(value)
