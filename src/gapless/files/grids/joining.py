"""Several files of one series, joined along their time."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from gapless.data.xarray import cf, storage
from gapless.errors import InputError
from gapless.wording import listed

_STORAGE = "scale_factor", "add_offset", "_FillValue", "missing_value", "valid_range"


def joined(datasets: Sequence[xr.Dataset], paths: Sequence[Path]) -> xr.Dataset:
    """In the order of their times. What does not lie along time comes from the earliest."""
    dim, time = _time(datasets[0], paths[0])
    datasets = [
        _in_units_of(_along_time(dataset, path), datasets[0], time, path)
        for dataset, path in zip(datasets, paths, strict=True)
    ]
    order = np.argsort([dataset[time].values.min() for dataset in datasets], kind="stable")
    datasets = [datasets[i] for i in order]
    paths = [paths[i] for i in order]
    first = datasets[0]
    for dataset, path in zip(datasets[1:], paths[1:], strict=True):
        _check_alike(first, dataset, dim, f"{paths[0]} and {path}")
    for name, variable in first.variables.items():
        if dim in variable.dims and len({_storage(dataset[name]) for dataset in datasets}) > 1:
            datasets = [
                d.assign({name: storage.unpacked(name, d.variables[name])}) for d in datasets
            ]
    whole = xr.concat(datasets, dim, "minimal", "minimal", "override", join="override")
    steps = np.sort(whole[time].values)
    if len(same := steps[1:][steps[1:] == steps[:-1]]):
        having = [
            str(path) for path, d in zip(paths, datasets, strict=True) if same[0] in d[time].values
        ]
        raise InputError(f"The time {same[0]} is repeated, in {listed(having)}.")
    whole.encoding = first.encoding
    ends = {k: v for k, v in datasets[-1].attrs.items() if k in ("time_coverage_end", "stop_time")}
    for name, variable in whole.variables.items():
        if dim in variable.dims and "actual_range" in variable.attrs:
            ranges = np.array(
                [
                    np.ravel(d[name].attrs.get("actual_range", variable.attrs["actual_range"]))
                    for d in datasets
                ]
            )
            variable.attrs["actual_range"] = np.array([ranges.min(), ranges.max()])
    return whole.assign_attrs(ends)


def _time(dataset: xr.Dataset, path: Path) -> tuple[Hashable, Hashable]:
    """The dimension and the variable. A file of one moment may have the variable alone."""
    found = [(dim, times[0]) for dim in dataset.dims if (times := cf.times(dataset, dim))]
    found += [
        (name, name) for name, v in dataset.variables.items() if not v.ndim and cf.is_time(name, v)
    ]
    if not found:
        raise InputError(f"{path} has no time, so it cannot be joined to other files.")
    return max(found, key=lambda pair: pair[1] == "time")


def _along_time(dataset: xr.Dataset, path: Path) -> xr.Dataset:
    dim, time = _time(dataset, path)
    if dim in dataset.dims:
        return dataset
    data = {
        name: dataset.variables[name].set_dims((dim, *dataset[name].dims))
        for name in cf.data_variables(dataset, None)
    }
    return (
        dataset.drop_vars([time])
        .assign(data)
        .assign_coords({time: dataset.variables[time].set_dims((dim,))})
    )


def _in_units_of(dataset: xr.Dataset, first: xr.Dataset, time: Hashable, path: Path) -> xr.Dataset:
    import cftime

    if time not in dataset.variables:
        raise InputError(f"{path} has no time named {time!r}, as the first file has.")
    own, wanted = dataset[time].attrs, first[time].attrs
    calendar = own.get("calendar", "standard")
    if len(
        {calendar, wanted.get("calendar", "standard")}
        - {"standard", "gregorian", "proleptic_gregorian"}
    ) and calendar != wanted.get("calendar"):
        raise InputError(f"{path} has another calendar than the first file.")
    if own.get("units") == wanted.get("units"):
        return dataset
    for name in (name for name in (time, own.get("bounds")) if name in dataset.variables):
        old = dataset.variables[name]
        try:
            values = cftime.date2num(
                cftime.num2date(old.values, own["units"], calendar), wanted["units"], calendar
            )
        except (ValueError, KeyError) as error:
            raise InputError(
                f"{path} counts its time otherwise than the first file: {error}"
            ) from None
        units = {"units": wanted["units"]} if "units" in old.attrs else {}
        attrs = {
            key: value
            for key, value in old.attrs.items()
            if key not in ("actual_range", "_FillValue")
        }
        dataset = dataset.assign(
            {name: xr.Variable(old.dims, np.asarray(values, float), attrs | units)}
        )
    return dataset


def _storage(array: xr.DataArray) -> tuple[Any, ...]:
    return array.dtype, *(repr(array.attrs.get(key)) for key in _STORAGE)


def _check_alike(first: xr.Dataset, other: xr.Dataset, dim: Hashable, both: str) -> None:
    along = [{name for name, v in d.variables.items() if dim in v.dims} for d in (first, other)]
    if odd := sorted(map(str, along[0] ^ along[1])):
        raise InputError(f"Only one of {both} has {listed(odd)}.")
    places = cf.lonlat(first, [d for d in first.dims if d != dim]) or ()
    for name in (*first.dims, *places):
        if name != dim and not (
            name in (*other.dims, *other.variables)
            and first[name].variable.equals(other[name].variable)
        ):
            raise InputError(f"{both} differ in {name!r}, so they are not of one grid.")
    for name in along[0] - {dim}:
        if first[name].attrs.get("units") != other[name].attrs.get("units"):
            raise InputError(f"{both} give {name!r} in different units.")
