"""What the CF conventions say about a dataset: its time, its places and its measurements."""

import re
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from cf_xarray.criteria import coordinate_criteria, regex
from numpy.typing import NDArray

from gapless.data import names
from gapless.errors import InputError
from gapless.numerics.arrays import Floats
from gapless.wording import listed

# Attributes whose words name variables that describe the data, and are none themselves.
# With such a word in its names, a variable of classes says how other values came about.
_ABOUT_VALUES = r"(?i)flag|mask|qual|status|source|origin|valid|confid|\bq[acf]?\b|\blsm\b"
_LINKS = (
    *("bounds", "climatology", "coordinates", "grid_mapping", "ancillary_variables"),
    *("cell_measures", "formula_terms", "geometry"),
)
# The first letters of a unit of time. Months and years have no fixed length, and stay numbers.
_SECONDS: dict[str, float] = {"d": 86400, "h": 3600, "min": 60, "s": 1, "w": 604800}
_SECONDS |= {"ms": 1e-3, "milli": 1e-3, "us": 1e-6, "micro": 1e-6, "ns": 1e-9, "nano": 1e-9}
# Axes without a longitude and a latitude are laid on the equator, across this many degrees.
_PATCH = 1.0


def attribute(variable: xr.Variable | xr.DataArray, name: str, default: Any = None) -> Any:
    """xarray moves those that it has acted on into the encoding."""
    return variable.attrs.get(name, variable.encoding.get(name, default))


def _declares(variable: xr.Variable, kind: str) -> bool:
    criteria = coordinate_criteria[kind].items()
    return any(str(variable.attrs.get(key)) in values for key, values in criteria)


def is_vertical(variable: xr.Variable) -> bool:
    attrs = variable.attrs
    is_named = attrs.get("standard_name") in ("depth", "altitude", "height")
    return variable.dtype.kind in "iuf" and (
        attrs.get("axis") == "Z" or "positive" in attrs or is_named
    )


def is_time(name: Hashable, variable: xr.Variable) -> bool:
    if variable.dtype.kind == "O":
        first = variable.values.flat[0] if variable.size else None
        return hasattr(first, "calendar") or isinstance(first, pd.Period)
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


def steps(variable: xr.Variable, points: Any = None) -> Any:
    """Dates, durations or numbers. Differences are the same in any calendar, so none is needed.

    With `points`, which are further times of the variable's own kind or dates, those on its scale.
    """
    own = _plain(variable)
    values = own if points is None else _plain(xr.Variable("point", points))
    if own.dtype.kind == "O":
        return (values - own[0]).astype("m8[us]") if values.dtype.kind == "O" else values
    unit = re.match(rf"(?i)\s*({'|'.join(_SECONDS)})\w* since ", str(variable.attrs.get("units")))
    if not unit or own.dtype.kind in "Mm" or not np.isfinite(own).all():
        return values
    if values.dtype.kind in "Mm":
        known = dates(variable) if values.dtype.kind == "M" else None
        return values if known is None else values - known[0]
    seconds = (
        np.subtract(values, own[0], dtype=np.result_type(values, "i8")) * _SECONDS[unit[1].lower()]
    )
    return np.rint(seconds * 1e6).astype("m8[us]") if abs(seconds).max() < 1e12 else values


def _plain(variable: xr.Variable) -> NDArray[Any]:
    """With pandas' periods, and its dates in a time zone, as NumPy's dates."""
    if isinstance(variable.dtype, np.dtype):
        return variable.values
    times = pd.Index(variable.data)
    if isinstance(times, pd.PeriodIndex):
        return times.to_timestamp().to_numpy()
    return (times.tz_convert(None) if hasattr(times.dtype, "tz") else times).to_numpy()


def moments(name: Hashable, variable: xr.Variable) -> NDArray[Any]:
    """As dates of its calendar; or as numbers, where its units give none."""
    if variable.dtype.kind not in "iuf":
        return _plain(variable)
    with warnings.catch_warnings(action="ignore"):
        stored = xr.conventions.decode_cf_variable(
            name, variable.to_base_variable(), decode_times=False
        )
        try:
            return xr.coders.CFDatetimeCoder().decode(stored).values
        except ValueError, OverflowError:
            return stored.values


def dates(variable: xr.Variable) -> Any:
    """As NumPy's dates, if the calendar is the usual one."""
    values = moments("time", variable)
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
        xr.Variable([d], (axis.astype(float) - axis.min()) * (_PATCH / span))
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
    describing = linked(dataset)
    found = [name for name in numeric if name not in describing and _is_data(name, dataset)]
    if not found:
        raise InputError(f"There is no variable of measurements among {listed(list(dataset))}.")
    # Beside maps, what shares no dimension with them is a palette or a table of calibration.
    dims = [dataset.variables[name].dims for name in found]
    mapped = {dim for own in set(dims) if lonlat(dataset, own) for dim in own}
    return [name for name, own in zip(found, dims, strict=True) if not mapped or mapped & set(own)]


def categories(dataset: xr.Dataset, beside: Sequence[Hashable]) -> list[Hashable]:
    """The variables whose `flag_values` name classes of what is observed, such as kinds of ice.

    They lie on the grid of a measurement. Most variables with that attribute only describe others.
    """
    shapes, describing, found = {dataset.variables[n].dims for n in beside}, linked(dataset), []
    for name, array in dataset.data_vars.items():
        attrs = array.attrs
        if "flag_values" in attrs and "flag_masks" not in attrs and array.dims in shapes:
            words = " ".join(map(str, (name, attrs.get("long_name"), attrs.get("standard_name"))))
            if name not in describing and not re.search(_ABOUT_VALUES, words.replace("_", " ")):
                found.append(name)
    return found


def linked(dataset: xr.Dataset, links: Sequence[str] = _LINKS) -> set[str]:
    """The variables that these attributes of others name."""
    return {
        word
        for variable in dataset.variables.values()
        for link in links
        for word in str(attribute(variable, link, "")).replace(":", " ").split()
    }


def _is_data(name: Hashable, dataset: xr.Dataset) -> bool:
    variable = dataset.variables[name]
    marks = {"flag_values", "flag_masks", "flag_meanings", "cf_role", "sample_dimension"}
    marks |= {"instance_dimension", "axis"}
    standard = str(variable.attrs.get("standard_name"))
    return not (
        marks & set(variable.attrs)
        or re.search(r"(_flag|_mask| standard_error)$", standard)
        or re.search(r"(?i)mask|(^|_)(bnds|bounds|flags?|qc|id)(_|$)", str(name))
        or _place(name, variable)
        or " since " in str(variable.attrs.get("units"))
        or (variable.ndim == 1 and names.means("time", name))
    )
