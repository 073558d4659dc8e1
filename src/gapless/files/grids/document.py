"""NetCDF and Zarr inputs, and results written beside their variables by the CF conventions."""

import shutil
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from gapless.api.smooth import SmoothResult
from gapless.data.matrix import Hints
from gapless.data.xarray import cf, samples, storage
from gapless.errors import InputError
from gapless.files import formats
from gapless.files.document import STATUS, Target, named
from gapless.files.grids import joining, writing
from gapless.files.grids import tree as trees
from gapless.files.grids.writing import Patch
from gapless.wording import free_name

# How a variable lies on disk, in NetCDF and in Zarr. Its companions are stored likewise.
_CHUNKING = "chunksizes", "chunks", "shards"
_COMPRESSION = "zlib", "zstd", "bzip2", "szip", "blosc", "complevel", "shuffle", "compressors"


class GridFile:
    def __init__(self, paths: Sequence[Path], given: Hints, holds: Callable[[int], bool]) -> None:
        """`holds` says whether so many cells can be worked on at once. Else they stay lazy."""
        self.paths, self.kind = paths, formats.of(paths[0])
        parts = list(map(trees.open_lazily, paths))
        names = cf.data_variables(parts[0].root, given.variables)
        cells = sum(part.root[name].size for part in parts for name in names if name in part.root)
        self.is_lazy = not holds(cells) and samples.find(parts[0].root) is None
        for k, path in enumerate(paths):
            with formats.reading(path, self.kind):
                parts[k] = trees.loaded(parts[k], () if self.is_lazy else names)
        self._tree, notes = (parts[0], []) if len(parts) == 1 else joining.joined(parts)
        self.data = trees.with_text(self._tree.root)
        sizes = ", ".join(f"{dim} {size:,}" for dim, size in self.data.sizes.items())
        self.notes = [f"Read {named(paths)}: {self.kind}, {repr(sizes)[1:-1]}.", *notes]

    def hints(self, given: Hints) -> Hints:
        return given

    def prepare(self, target: Target, given: Hints, add_rows: bool) -> None:
        refuse_table_flags(given, add_rows)

    def write_smooth(self, target: Target, result: SmoothResult, moved: bool) -> None:
        """`moved` says that the estimates lie at other points than the samples."""
        tree = self._tree
        if moved:
            axes = {name for own in result.bandwidth.values() for name in own}
            gone = {dim for name in axes for dim in self.data[name].dims}
            points = encoded({name: result.values.variables[name] for name in axes})
            tree = tree.with_root(tree.root.drop_dims(gone).assign_coords(points))
        additions = _Additions(tree)
        for name in result.bandwidth:
            variable = storage.widened(name, result.values.variables[name])
            like = {} if moved else tree.root.variables[name].encoding
            errors = additions.add(f"{name}_stderr", result.stderr.variables[name], like)
            title = f"{variable.attrs.get('long_name', name)}, smoothed"
            variable.attrs |= {"long_name": title, "ancillary_variables": errors}
            additions.add(f"{name}_smooth", variable, like)
        self.notes += writing.write(target, tree, {}, additions.variables)

    def write_fill(self, target: Target, result: Any, draws: int) -> None:
        names = [row.name for row in result.summary.rows if row.filled]
        if not names and self._tree.is_file and formats.of(target.output) == self.kind:
            copy = shutil.copytree if self.paths[0].is_dir() else shutil.copyfile
            copy(self.paths[0], target.drafts[target.output])
            return
        additions, patches = _Additions(self._tree), {}
        copies = result.draws(draws, result.options.seed) if draws and names else None
        flags = result.filled
        for name in names:
            stored = self._tree.root.variables[name]
            values, filled = result.values.variables[name], flags.variables[name]
            linked = [
                *str(stored.attrs.get("ancillary_variables", "")).split(),
                additions.add(f"{name}_stderr", result.stderr.variables[name], stored.encoding),
                additions.add(f"{name}_status", _status(name, values, filled), stored.encoding),
            ]
            attrs: dict[str, Any] = {"ancillary_variables": " ".join(linked)}
            if "actual_range" in stored.attrs:
                attrs["actual_range"] = _range(values)
            patches[name] = Patch(values, filled, attrs)
            if copies is not None:
                additions.add_draws(name, copies.variables[name], stored.encoding)
        self.notes += writing.write(target, self._tree, patches, additions.variables)


class _Additions:
    """New variables, under names that the file does not use."""

    def __init__(self, tree: trees.Tree) -> None:
        groups = [path.strip("/") for path in tree.groups]
        self._taken = {*tree.root.variables, *tree.root.dims, *groups}
        self._draw = free_name(self._taken, "draw")
        self.variables: dict[Hashable, xr.Variable] = {}

    def add(self, wanted: str, variable: xr.Variable, like: Mapping[Any, Any]) -> str:
        name = free_name({*self._taken, *self.variables}, wanted)
        self.variables[name] = variable = variable.copy(deep=False)
        variable.encoding = {key: like[key] for key in (*_CHUNKING, *_COMPRESSION) if key in like}
        if variable.dtype.kind == "f":
            variable.attrs = {"_FillValue": variable.dtype.type(np.nan)} | variable.attrs
        return name

    def add_draws(self, name: Hashable, copies: xr.Variable, like: Mapping[Any, Any]) -> None:
        attrs = storage.widened(name, copies).attrs
        attrs.pop("ancillary_variables", None)
        attrs["long_name"] = f"completed copies of {name}, for multiple imputation"
        variable = xr.Variable((self._draw, *copies.dims[1:]), copies.data, attrs)
        self.add(f"{name}_draws", variable, {k: v for k, v in like.items() if k not in _CHUNKING})


def _status(name: Hashable, values: xr.Variable, filled: xr.Variable) -> xr.Variable:
    attrs = {
        "standard_name": "status_flag",
        "long_name": f"origin of each value of {name}",
        "flag_values": np.arange(len(STATUS), dtype=np.int8),
        "flag_meanings": " ".join(STATUS),
    }
    attrs |= {
        key: values.attrs[key] for key in ("coordinates", "grid_mapping") if key in values.attrs
    }
    return xr.Variable(values.dims, np.int8(2) * np.isnan(values.data) + filled.data, attrs)


def _range(values: xr.Variable) -> Any:
    """The fill has worked it out, unless it is lazy."""
    if "actual_range" in values.attrs:
        return values.attrs["actual_range"]
    return xr.Dataset({"low": values.min(), "high": values.max()}).compute().to_dataarray().values


def encoded(axes: Mapping[Any, xr.Variable]) -> dict[Any, xr.Variable]:
    """New coordinates as a file holds them, with dates as numbers."""
    stored = {}
    for name, axis in axes.items():
        axis = axis.to_base_variable().copy(deep=False)
        axis.encoding = {"_FillValue": None}
        if axis.dtype.kind == "M":
            axis.attrs = {k: v for k, v in axis.attrs.items() if k not in ("units", "calendar")}
            axis.encoding["dtype"] = np.dtype(float)
        stored[name] = xr.conventions.encode_cf_variable(axis, name=name)
    return stored


def refuse_table_flags(given: Hints, add_rows: bool) -> None:
    if given.lonlat is not None or given.by or add_rows:
        raise InputError(
            "--stations, --by and --add-rows are for tables. This file holds its own places."
        )
