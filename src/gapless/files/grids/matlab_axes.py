"""A MATLAB file has no dimensions, so its arrays are matched to the data's by name and length."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from gapless.data import names
from gapless.errors import InputError
from gapless.wording import listed

Arrays = dict[str, NDArray[Any]]
Axes = dict[str, list[int]]  # for each array, the data's axes along which it lies


def choose(arrays: Arrays, where: str) -> str:
    """The array to fill, if the user names none."""
    kinds = "time", "longitude", "latitude"
    data = [
        name
        for name, array in arrays.items()
        if array.dtype != bool and not any(names.means(kind, name) for kind in kinds)
    ]
    gappy = [name for name in data if np.isnan(arrays[name]).any()]
    if not data:
        raise InputError(f"{where} has no array of numbers.")
    if "X" in gappy:
        return "X"
    if len(gappy) > 1:
        raise InputError(f"{where} has gaps in {listed(gappy)}. Name those to use with --var.")
    return max(gappy or data, key=lambda name: arrays[name].size)


def dataset(
    arrays: Arrays, data: Sequence[str], others: Sequence[str], time: Any, dim: Any
) -> xr.Dataset:
    """The records' dimension is called "time" or "record", if it is known."""
    shape = arrays[data[0]].shape
    if odd := [name for name in data if arrays[name].shape != shape]:
        raise InputError(f"{odd[0]!r} must have the shape of {data[0]!r}, {shape}.")
    rest = {name: array for name, array in arrays.items() if name not in data}
    every, axes = list(range(len(shape))), Axes()
    records = [_axis_number(dim, len(shape))] if dim else None
    time = _named("time", rest) if time is None else time
    # Cubes usually have their time last, and matrices first.
    if time and (
        found := _claim(shape, [rest[time].size], records or every[:: 1 if len(shape) < 3 else -1])
    ):
        axes[time] = records = found
    axes |= _places(shape, rest, [k for k in every if [k] != records])
    if records is None and len(shape) < 3 and not any(0 in along for along in axes.values()):
        records = [0]
    for name in set(others) - set(axes):
        if not (found := _claim(shape, rest[name].shape, every)):
            raise InputError(f"{name!r} has shape {rest[name].shape}, but the data have {shape}.")
        axes[name] = found
    first = "time" if time in axes else "record"
    dims = [first if [k] == records else f"axis {k + 1}" for k in every]
    variables: dict[str, Any] = {name: (dims, arrays[name]) for name in data}
    for name, along in axes.items():
        attrs = {"standard_name": "time"} if name == time else {}
        variables[name] = [dims[k] for k in along], rest[name], attrs
    return xr.Dataset(variables)


def _named(kind: str, arrays: Arrays) -> str | None:
    found = (name for name in arrays if names.means(kind, name) or (kind, name) == ("time", "t"))
    return next(found, None)


def _axis_number(given: Any, count: int) -> int:
    if not (str(given).isdecimal() and 1 <= int(given) <= count):
        raise InputError(f"For a MATLAB file, --dim is a number from 1 to {count}, not {given!r}.")
    return int(given) - 1


def _claim(shape: Sequence[int], lengths: Sequence[int], among: list[int]) -> list[int] | None:
    """The first of these axes that have these lengths."""
    taken: list[int] = []
    for length in lengths:
        taken += [k for k in among if shape[k] == length and k not in taken][:1]
    return taken if len(taken) == len(lengths) else None


def _places(shape: Sequence[int], arrays: Arrays, free: list[int]) -> Axes:
    """Longitude and latitude are a grid's two axes, or lie together along stations or a grid."""
    if not ((lon := _named("longitude", arrays)) and (lat := _named("latitude", arrays))):
        return {}
    east, north = arrays[lon].shape, arrays[lat].shape
    grid = _claim(shape, east + north, free) if len(east + north) == 2 else None
    together = _claim(shape, east, free[:: -1 if len(east) == 1 else 1]) if east == north else None
    if grid and (len(shape) > 2 or not together):
        return {lon: grid[:1], lat: grid[1:]}
    return {lon: together, lat: together} if together else {}
