"""NetCDF and Zarr inputs, and results written beside their variables by the CF conventions."""

import datetime
import shutil
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from gapless.api.smooth import SmoothResult
from gapless.data.matrix import Hints
from gapless.data.xarray import cf, storage
from gapless.errors import InputError
from gapless.files import document, formats
from gapless.files.document import STATUS, Target
from gapless.files.grids import joining as series
from gapless.files.grids import netcdf
from gapless.files.tables import measured, numbers
from gapless.files.tables.table import Reading

_COMPRESSION = "zlib", "complevel", "shuffle", "chunksizes", "chunks", "compressors"


class Gridded:
    def __init__(
        self, paths: Sequence[Path], reading: Reading, holds: Callable[[int], bool]
    ) -> None:
        """`holds` says whether so many cells can be worked on at once. Else they stay lazy."""
        self.paths, self.reading = paths, reading
        parts, origins = zip(*map(netcdf.open_lazily, paths), strict=True)
        names = cf.data_variables(parts[0], reading.columns or None)
        cells = sum(part[name].size for part in parts for name in names if name in part)
        self.origin, self.is_lazy = origins[0], not holds(cells)
        opened = []
        for part, path in zip(parts, paths, strict=True):
            with formats.reading(path, self.origin.kind):
                opened.append(netcdf.loaded(part, () if self.is_lazy else names))
        self.stored = opened[0] if len(opened) == 1 else series.joined(opened, paths)
        self.data = without_codes(self.stored, reading, str(paths[0]), self.is_lazy)
        sizes = ", ".join(f"{dim} {size:,}" for dim, size in self.data.sizes.items())
        self.notes = [f"Read {document.named(paths)}: {self.origin.kind}, {repr(sizes)[1:-1]}."]

    def hints(self, given: Hints) -> Hints:
        return given._replace(variables=self.reading.columns or None)

    def prepare(self, target: Target, given: Hints, add_rows: bool) -> None:
        refuse_table_flags(given, add_rows)

    def write_smooth(self, target: Target, result: SmoothResult, moved: bool) -> None:
        """`moved` says that the estimates lie at other points than the samples."""
        dataset = result.values.drop_vars(list(result.bandwidth)) if moved else self.stored.copy()
        for name in result.bandwidth:
            dataset = cf.with_declared_axes(dataset, result.values[name].dims)
            variable = storage.unpacked(name, result.values.variables[name])
            variable.attrs.pop("ancillary_variables", None)
            variable.attrs["long_name"] = f"{variable.attrs.get('long_name', name)}, smoothed"
            errors = {f"{name}_stderr": result.stderr.variables[name]}
            attach(dataset, free_name(dataset, f"{name}_smooth"), variable, errors)
        write(target, dataset, self.origin)

    def write_fill(self, target: Target, result: Any, draws: int) -> None:
        source, kind = self.paths[0], formats.of(target.output)
        if not result.summary.filled and len(self.paths) == 1 and kind == self.origin.kind:
            (shutil.copytree if source.is_dir() else shutil.copyfile)(
                source, target.drafts[target.output]
            )
            return
        names = [row.name for row in result.summary.rows if row.filled]
        dataset = with_fill(self.stored, names, result.values, result.stderr, result.filled)
        if draws and names:
            copies = result.draws(draws, result.seed)
            for name in names:
                variable = copies.variables[name].copy(deep=False)
                variable.attrs = {
                    k: v for k, v in variable.attrs.items() if k != "ancillary_variables"
                }
                variable.attrs["long_name"] = f"completed copies of {name}, for multiple imputation"
                dataset[free_name(dataset, f"{name}_draws")] = variable
        write(target, dataset, self.origin)


def refuse_table_flags(given: Hints, add_rows: bool) -> None:
    if given.lonlat is not None or add_rows:
        raise InputError(
            "--stations and --add-rows are for tables. This file holds its own places."
        )


def write(target: Target, dataset: xr.Dataset, origin: netcdf.Origin | None) -> None:
    draft = target.drafts[target.output]
    kind = formats.of(target.output)
    netcdf.write(draft, kind, with_history(dataset, target.about), origin)


def with_history(dataset: xr.Dataset, about: str) -> xr.Dataset:
    line = f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%SZ} {about}"
    before = str(dataset.attrs.get("history", "")).rstrip("\n")
    return dataset.assign_attrs(history="\n".join(filter(None, [before, line])))


def without_codes(
    dataset: xr.Dataset, reading: Reading, where: str, lazy: bool = False
) -> xr.Dataset:
    """With its measurements decoded. Codes for gaps that no attribute declares are refused."""
    variables = {}
    for name in cf.data_variables(dataset, reading.columns or None):
        variable = storage.decoded(name, dataset.variables[name])
        if reading.missing:
            is_code = measured.is_code(variable.data, reading)
            variable = variable.copy(data=np.where(is_code, np.nan, variable.data))
        if not lazy:
            refuse_codes(variable.values, reading, f"{where}, variable {name!r}")
        variables[name] = variable
    return dataset.assign(variables)


def refuse_codes(values: NDArray[Any], reading: Reading, place: str) -> None:
    if not reading.trust_values and (code := numbers.suspect_code(values.ravel())):
        raise numbers.suspicion(place, code)


def with_fill(
    stored: xr.Dataset, names: Sequence[Hashable], values: Any, stderr: Any, filled: Any
) -> xr.Dataset:
    dataset = stored.copy()
    for name in names:
        dataset = cf.with_declared_axes(dataset, stored[name].dims)
        variable = values.variables[name].copy(deep=False)
        if "actual_range" in stored[name].attrs and variable.chunks is not None:
            ends = xr.Dataset({"low": variable.min(), "high": variable.max()}).compute()
            variable.attrs["actual_range"] = ends.to_dataarray().values
        status = xr.Variable(
            variable.dims,
            filled[name].data.astype(np.int8) + np.int8(2) * np.isnan(variable.data),
            {
                "standard_name": "status_flag",
                "long_name": f"origin of each value of {name}",
                "flag_values": np.arange(len(STATUS), dtype=np.int8),
                "flag_meanings": " ".join(STATUS),
            }
            | {
                key: variable.attrs[key]
                for key in ("coordinates", "grid_mapping")
                if key in variable.attrs
            },
        )
        attach(
            dataset,
            name,
            variable,
            {f"{name}_stderr": stderr.variables[name], f"{name}_status": status},
        )
    return dataset


def attach(
    dataset: xr.Dataset, name: Hashable, variable: xr.Variable, ancillary: dict[str, xr.Variable]
) -> None:
    """Put a variable into the dataset, with others that describe it and are stored likewise."""
    linked = str(variable.attrs.get("ancillary_variables", "")).split()
    for wanted, other in ancillary.items():
        linked.append(free_name(dataset, wanted))
        other = other.copy(deep=False)
        other.encoding = {
            key: variable.encoding[key] for key in _COMPRESSION if key in variable.encoding
        }
        if other.dtype.kind == "f":
            other.encoding["_FillValue"] = other.dtype.type(np.nan)
        dataset[linked[-1]] = other
    variable.attrs = variable.attrs | {"ancillary_variables": " ".join(linked)}
    dataset[name] = variable


def free_name(dataset: Any, wanted: str) -> str:
    return next(
        name
        for k in range(1, len(dataset) + 99)
        if (name := wanted + str(k) * (k > 1)) not in dataset
    )
