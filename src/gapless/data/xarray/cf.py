"""What the CF conventions say about a dataset: its time, its places and its measurements."""

import re
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from cf_xarray.criteria import coordinate_criteria, regex

from gapless.data import names
from gapless.errors import InputError
from gapless.numerics.arrays import Floats
from gapless.wording import listed

# Attributes whose words name variables that describe the data, and are none themselves.
_LINKS = (
    *("bounds", "climatology", "coordinates", "grid_mapping", "ancillary_variables"),
    *("cell_measures", "formula_terms", "geometry"),
)
_SECONDS = {"d": 86400, "h": 3600, "min": 60, "s": 1}
# Axes without a longitude and a latitude are laid on the equator, across this many degrees.
_PATCH = 1.0


def attribute(variable: xr.Variable | xr.DataArray, name: str, default: Any = None) -> Any:
    """xarray moves those that it has acted on into the encoding."""
    return variable.attrs.get(name, variable.encoding.get(name, default))


def _declares(variable: xr.Variable, kind: str) -> bool:
    criteria = coordinate_criteria[kind].items()
    return any(str(variable.attrs.get(key)) in values for key, values in criteria)


def is_time(name: Hashable, variable: xr.Variable) -> bool:
    if variable.dtype.kind == "O":
        return bool(variable.size) and hasattr(variable.values.flat[0], "calendar")
    since = " since " in str(variable.attrs.get("units"))
    named = _declares(variable, "time") or names.means("time", name)
    return variable.dtype.kind == "M" or (variable.dtype.kind in "iufm" and (since or named))


def times(dataset: xr.Dataset, dim: Hashable) -> tuple[Hashable, xr.Variable] | None:
    """The time along a dimension: its own coordinate, if that is one."""
    found = [
        (name, variable)
        for name, variable in dataset.variables.items()
        if variable.dims == (dim,) and is_time(name, variable)
        if name == dim or len(np.unique(variable.values)) == variable.size
    ]
    return min(
        found, key=lambda pair: (pair[0] != dim, pair[0] not in dataset.coords), default=None
    )


def steps(variable: xr.Variable) -> Any:
    """Dates, durations or numbers. Differences are the same in any calendar, so none is needed."""
    values = variable.values
    if values.dtype.kind == "O":
        return (values - values[0]).astype("m8[us]")
    unit = re.match(r"(?i)\s*(d|h|min|s)\w* since ", str(variable.attrs.get("units")))
    if not unit or values.dtype.kind in "Mm" or not np.isfinite(values).all():
        return values
    seconds = (values - values[0]).astype(float) * _SECONDS[unit[1].lower()]
    return np.rint(seconds * 1e6).astype("m8[us]") if abs(seconds).max() < 1e12 else values


def dates(variable: xr.Variable) -> Any:
    """As NumPy's dates, if the calendar is the usual one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            values = xr.coders.CFDatetimeCoder().decode(variable.to_base_variable()).values
    except (ValueError, OverflowError):
        return None
    return values if values.dtype.kind == "M" else None


def record_dim(dataset: xr.Dataset, data: Sequence[Hashable], dim: Hashable | None) -> Any:
    """The dimension along which the records lie, or None for an image."""
    dims = list(dict.fromkeys(d for name in data for d in dataset.variables[name].dims))
    if dim is not None:
        if dim not in dims:
            raise InputError(f"There is no dimension {dim!r}. The data have {listed(dims)}.")
        return dim
    if timed := [d for d in dims if times(dataset, d)]:
        return max(timed, key=lambda d: (names.means("time", d), dataset.sizes[d]))
    largest = max((dataset.variables[name].dims for name in data), key=len)
    placed = lonlat(dataset, largest)
    if named := [d for d in dims if names.means("record", d)]:
        return None if placed and len(largest) == 1 and len(data) == 1 else named[0]
    if placed or _declared_plane(dataset, largest):
        return None
    numeric = [d for d in largest if dataset[d].dtype.kind in "iuf"]
    return None if len(numeric) == len(largest) == 2 else (numeric or largest)[0]


def _place(name: Hashable, variable: xr.Variable) -> str | None:
    for kind in "longitude", "latitude":
        if _declares(variable, kind):
            return kind
    units = str(variable.attrs.get("units", "degrees")).lower()
    degrees = variable.dtype.kind in "iuf" and units.startswith(("deg", "°", "decimal", "rad"))
    return next((k for k in ("longitude", "latitude") if degrees and names.means(k, name)), None)


def lonlat(dataset: xr.Dataset, dims: Sequence[Hashable]) -> tuple[Hashable, Hashable] | None:
    """The variables that give a place to cells along these dimensions."""
    found: dict[str | None, Hashable] = {}
    for name, variable in dataset.variables.items():
        if variable.dims and set(variable.dims) <= set(dims):
            found.setdefault(_place(name, variable), name)
    both = "longitude" in found and "latitude" in found
    return (found["longitude"], found["latitude"]) if both else None


def with_declared_axes(dataset: xr.Dataset, dims: Sequence[Hashable]) -> xr.Dataset:
    """Times and places that only their names gave away get the attributes that CF asks for.

    Readers could otherwise not place the variables that are added along them.
    """
    dataset, pair = dataset.copy(), lonlat(dataset, dims) or ()
    for name, kind, units in zip(pair, ("longitude", "latitude"), ("east", "north"), strict=False):
        attrs = dataset.variables[name].attrs
        if str(old := attrs.get("units")) not in coordinate_criteria[kind]["units"]:
            if str(old).startswith("rad"):
                continue
            attrs |= {"units": f"degrees_{units}"} | ({"original_units": old} if old else {})
        attrs.setdefault("standard_name", kind)
    for dim in dims:
        if dim in dataset.variables and " since " in str(dataset.variables[dim].attrs.get("units")):
            dataset.variables[dim].attrs.setdefault("standard_name", "time")
    return dataset


def degrees(dataset: xr.Dataset, name: Hashable) -> xr.Variable:
    stored = dataset.variables[name].to_base_variable()
    variable = xr.conventions.decode_cf_variable(name, stored, decode_times=False).astype(float)
    in_radians = str(stored.attrs.get("units")).startswith("rad")
    return variable * (180 / np.pi) if in_radians else variable


def _declared_plane(dataset: xr.Dataset, dims: Sequence[Hashable]) -> list[Hashable]:
    found = [
        [d for d in dims if _declares(dataset[d].variable, k) or regex[k].fullmatch(str(d).lower())]
        for k in "XY"
    ]
    return [each[0] for each in found] if all(found) else []


def places(dataset: xr.Dataset, dims: Sequence[Hashable], image: bool) -> list[xr.Variable]:
    """The longitude and the latitude along some of these dimensions, or stand-ins, or none."""
    if pair := lonlat(dataset, dims):
        return [degrees(dataset, name) for name in pair]
    plane = _declared_plane(dataset, dims) or (list(dims) if image and len(dims) == 2 else [])
    axes: list[Floats] = [dataset[d].values for d in plane]
    if not axes or any(axis.dtype.kind not in "iuf" for axis in axes):
        return []
    if dataset[plane[0]].attrs.get("units") != dataset[plane[1]].attrs.get("units") or not (
        _declared_plane(dataset, dims)
    ):  # Lengths in different units cannot be compared, so their steps are taken to be alike.
        axes = [axis / (np.ptp(axis) / len(axis) or 1) for axis in axes]
    span = max(float(np.ptp(axis)) for axis in axes) or 1.0
    return [
        xr.Variable(d, (axis.astype(float) - axis.min()) * (_PATCH / span))
        for d, axis in zip(plane, axes, strict=True)
    ]


def data_variables(dataset: xr.Dataset, chosen: Sequence[Any] | None) -> list[Hashable]:
    """Those that are `chosen`, or else all that hold measurements."""
    numeric = [
        name
        for name, array in dataset.data_vars.items()
        if array.dtype.kind in "iuf" and array.ndim and array.size
    ]
    if chosen is not None:
        if unknown := [name for name in chosen if name not in numeric]:
            raise InputError(
                f"There is no variable {unknown[0]!r} of numbers. There are {listed(numeric, 20)}."
            )
        return list(dict.fromkeys(chosen))
    linked = {
        word
        for variable in dataset.variables.values()
        for link in _LINKS
        for word in str(attribute(variable, link, "")).replace(":", " ").split()
    }
    found = [name for name in numeric if name not in linked and _is_data(name, dataset)]
    if not found:
        raise InputError(f"There is no variable of measurements among {listed(list(dataset))}.")
    return found


def _is_data(name: Hashable, dataset: xr.Dataset) -> bool:
    variable = dataset.variables[name]
    marks = {"flag_values", "flag_masks", "flag_meanings", "cf_role", "sample_dimension"}
    standard = str(variable.attrs.get("standard_name"))
    return not (
        marks & set(variable.attrs)
        or re.search(r"(_flag|_mask| standard_error)$", standard)
        or re.search(r"(?i)mask|(^|_)(bnds|bounds|flags?|qc|id)(_|$)", str(name))
        or _place(name, variable)
        or " since " in str(variable.attrs.get("units"))
        or (variable.ndim == 1 and names.means("time", name))
    )
