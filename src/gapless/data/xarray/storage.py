"""How CF variables store their gaps and their values, and how to store filled ones safely."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from gapless.numerics import threads

# What NetCDF writes where nothing was written. Bytes use their whole range, and have none.
_DEFAULT_FILLS = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
_DEFAULT_FLOAT = 9.969209968386869e36
_PACKING = "dtype", "scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value"
_RANGES = "valid_range", "valid_min", "valid_max"


def decoded(name: Hashable, variable: xr.Variable) -> xr.Variable:
    """Unpacked, with NaN for every kind of gap. It may have been decoded in part already."""
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        if set(_PACKING[1:]) & set(variable.attrs):
            variable = xr.conventions.decode_cf_variable(
                name, variable, decode_times=False, decode_timedelta=False
            )
    low, high = valid_range(variable)
    stored = _stored_type(variable)
    slack = abs(_scale(variable)[0]) / 2 if stored.kind in "iu" else 0
    low = low - slack
    high = min(high + slack, 0.999 * _DEFAULT_FLOAT)
    values = variable.data
    unwritten = "_FillValue" not in variable.encoding and stored.str[1:] in _DEFAULT_FILLS
    if isinstance(values, np.ndarray) and not unwritten and _within(values, low, high):
        return variable
    with np.errstate(over="ignore"):
        invalid = (values < low) | ((values > high) & (values != np.inf))
    if unwritten:
        invalid |= abs(values - _unpacked(variable, _DEFAULT_FILLS[stored.str[1:]])) < slack
    if isinstance(invalid, np.ndarray) and not invalid.any():
        return variable
    variable = variable.copy(data=np.where(invalid, np.nan, values))
    variable.encoding.setdefault("dtype", stored)
    return variable


def _within(values: NDArray[Any], low: float, high: float) -> bool:
    def holds(rows: slice) -> bool:
        part = values[rows]
        below = low > -np.inf and float(np.fmin.reduce(part, None)) < low
        return not (below or float(np.fmax.reduce(part, None)) > high)

    return all(list(threads.imap(holds, threads.split(len(values), values.size * 4e-10))))


def _stored_type(variable: xr.Variable) -> np.dtype[Any]:
    dtype = np.dtype(variable.encoding.get("dtype", variable.dtype))
    unsigned = str(variable.encoding.get("_Unsigned")).lower() == "true" and dtype.kind == "i"
    return np.dtype(f"u{dtype.itemsize}") if unsigned else dtype


def _scale(variable: xr.Variable) -> tuple[float, float]:
    scale, offset = variable.encoding.get("scale_factor", 1), variable.encoding.get("add_offset", 0)
    return float(np.ravel(scale)[0]), float(np.ravel(offset)[0])


def _unpacked(variable: xr.Variable, number: float) -> float:
    scale, offset = _scale(variable)
    return number * scale + offset


def valid_range(variable: xr.Variable) -> tuple[float, float]:
    """Unpacked. Limits are packed like the data, unless they are floats and the data are not."""
    attrs, stored = variable.attrs, _stored_type(variable)
    given = list(np.ravel(attrs.get("valid_range", []))[:2])
    ends, packed = [], False
    for k, default in enumerate((-np.inf, np.inf)):
        end = np.ravel(given[k] if len(given) == 2 else attrs.get(_RANGES[k + 1], default))[0]
        if end.dtype.kind not in "iuf":
            end = np.float64(default)
        if end.dtype.kind == "i" and stored.kind == "u" and end < 0:
            end = end.astype(stored)
        if stored.kind == "f" and abs(end) < np.finfo(stored).max:
            end = end.astype(stored)  # A float32 value at a float64 limit is within it.
        packed |= bool(np.isfinite(end)) and (end.dtype.kind in "iu" or stored.kind == "f")
        ends.append(float(end))
    if not ends[0] <= ends[1]:
        return -np.inf, np.inf
    low, high = sorted(_unpacked(variable, end) for end in ends) if packed else ends
    return low, high


def holding(variable: xr.Variable, values: NDArray[Any], dims: Any = None) -> xr.Variable:
    """The variable with new values, and an encoding under which none of them is lost.

    Where one would not fit the packed type, or would read as a gap, all are stored unpacked.
    """
    attrs, encoding = dict(variable.attrs), dict(variable.encoding)
    stored = _stored_type(variable)
    scale, offset = _scale(variable)
    codes = [
        code
        for key in _PACKING[-2:]
        for code in np.ravel(encoding.get(key, []))
        if code is not None
    ]
    if not codes and stored.str[1:] in _DEFAULT_FILLS:
        codes = [_DEFAULT_FILLS[stored.str[1:]]]
    if "actual_range" in attrs and isinstance(values, np.ndarray):
        ends = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
        attrs["actual_range"] = np.array(ends, values.dtype)
    elif "actual_range" in attrs:
        del attrs["actual_range"]
    if stored.kind == "f" and (scale, offset) == (1, 0):
        pass
    elif stored.kind in "iu" and "dtype" in encoding and _packs(values, variable, codes):
        if "actual_range" in attrs:
            steps = np.rint((attrs["actual_range"] - offset) / scale)
            attrs["actual_range"] = (steps * scale + offset).astype(values.dtype)
        if codes and not set(_PACKING[-2:]) & set(encoding):
            encoding["_FillValue"] = stored.type(codes[0])
    else:
        attrs, encoding = _without_packing(variable, attrs, values.dtype)
    if "missing_value" in encoding and len(codes) > 1:  # xarray can encode by only one code.
        attrs["missing_value"] = encoding.pop("missing_value")
        encoding.setdefault("_FillValue", codes[0])
    return xr.Variable(dims or variable.dims, values, attrs, encoding)


def unpacked(name: Hashable, variable: xr.Variable) -> xr.Variable:
    """Decoded, and to be stored as it is."""
    variable = decoded(name, variable)
    return xr.Variable(
        variable.dims, variable.data, *_without_packing(variable, variable.attrs, variable.dtype)
    )


def _without_packing(
    variable: xr.Variable, attrs: dict[Any, Any], dtype: Any
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    low, high = np.array(valid_range(variable)).astype(np.result_type(dtype, np.float32))
    ranges = {"valid_range": np.array([low, high]), "valid_min": low, "valid_max": high}
    encoding = {key: value for key, value in variable.encoding.items() if key not in _PACKING}
    if dtype.kind == "f":
        encoding["_FillValue"] = dtype.type(np.nan)
    return attrs | {key: ranges[key] for key in _RANGES if key in attrs}, encoding


def _packs(values: NDArray[Any], variable: xr.Variable, codes: list[Any]) -> bool:
    if not isinstance(values, np.ndarray):  # What lazy values will be is not known yet.
        return False
    stored = _stored_type(variable)
    scale, offset = _scale(variable)
    if values.dtype.kind in "iu":
        return True
    packed = np.rint((values - offset) / scale)  # In the precision in which xarray will pack them.
    low = np.fmin.reduce(packed, None)
    high = np.fmax.reduce(packed, None)
    if float(low) < np.iinfo(stored).min or float(high) > np.iinfo(stored).max:
        return False
    taken = [code for code in np.array(codes).astype(stored) if low <= code <= high]
    return not any((packed == code).any() for code in taken) and bool(
        codes or not np.isnan(packed).any()
    )
