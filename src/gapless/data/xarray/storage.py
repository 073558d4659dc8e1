"""How CF variables store their gaps and their values, and how to store filled ones safely.

A variable may be raw, with its packing in its attributes, or decoded by xarray, which moves the
packing into the encoding. The functions here take either.
"""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from gapless.data.xarray.cf import attribute
from gapless.numerics import threads
from gapless.wording import counted

# What NetCDF writes where nothing was written. Bytes use their whole range, and have none.
_DEFAULT_FILLS = {
    "i2": -(2**15) + 1,
    "i4": -(2**31) + 1,
    "i8": -(2**63) + 2,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
}
_DEFAULT_FLOAT = 9.969209968386869e36
_GAPS = "_FillValue", "missing_value"
_PACKING = "scale_factor", "add_offset", "_Unsigned", *_GAPS
_RANGES = "valid_range", "valid_min", "valid_max"
# A publisher's valid range cuts off a few bad values. One that cuts off more than this share, in
# many different values, was made for other units.
_MOST_INVALID, _MOST_CODES = 0.1, 3


def decoded(name: Hashable, variable: xr.Variable, notes: list[str] | None = None) -> xr.Variable:
    """Unpacked, with NaN for every kind of gap. `notes` gains what xarray would not have done."""
    notes = [] if notes is None else notes
    if variable.dtype.kind not in "iuf":
        return variable
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        if set(_PACKING) & set(variable.attrs):
            variable = xr.conventions.decode_cf_variable(
                name, variable, decode_times=False, decode_timedelta=False
            )
    values, stored = variable.data, _stored_type(variable)
    slack = abs(_scale(variable)[0]) / 2 if stored.kind in "iu" else 0
    # xarray masks the declared codes, but not a negative one that stands for an unsigned one.
    is_declared = any(attribute(variable, key) is not None for key in _GAPS)
    has_more = stored.kind == "u" or (stored.kind == "i" and "_FillValue" not in variable.encoding)
    codes = [_unpacked(variable, code) for code in _codes(variable)] if has_more else []
    low, high = valid_range(variable)
    limits = low - slack, min(high + slack, 0.999 * _DEFAULT_FLOAT)
    if isinstance(values, np.ndarray) and not codes and _within(values, *limits):
        return variable
    with np.errstate(over="ignore"):
        unwritten = (values > 0.999 * _DEFAULT_FLOAT) & (values != np.inf)
        for code in codes:
            unwritten |= abs(values - code) < slack
        outside = ((values < limits[0]) | (values > limits[1])) & (values != np.inf) & ~unwritten
    if (ranges := [key for key in _RANGES if key in variable.attrs]) and _is_stale(
        variable, outside
    ):
        notes.append(f"The {ranges[0]} of {name!r} does not fit its values, and is not applied.")
        variable, outside = variable.copy(deep=False), np.zeros_like(outside)
        variable.attrs = {key: v for key, v in variable.attrs.items() if key not in _RANGES}
    if isinstance(values, np.ndarray):
        default = "an unsigned missing_value" if is_declared and codes else "NetCDF's default fill"
        for where, cause in (
            (unwritten, f"that hold {default}"),
            (outside, "outside its valid range"),
        ):
            if count := int(where.sum()):
                notes.append(f"Taken for gaps: {counted(count, 'cell')} of {name!r} {cause}.")
        if not (unwritten.any() or outside.any()):
            return variable
    variable = variable.copy(data=np.where(unwritten | outside, np.nan, values))
    variable.encoding.setdefault("dtype", stored)
    return variable


def _is_stale(variable: xr.Variable, outside: Any) -> bool:
    """Arithmetic in xarray keeps a variable's attributes, but drops its encoding."""
    is_from_a_file = "dtype" in variable.encoding or "chunks" in variable.encoding
    if not isinstance(outside, np.ndarray):
        return not is_from_a_file
    values = variable.values
    if is_from_a_file and outside.sum() <= _MOST_INVALID * np.count_nonzero(values == values):
        return False
    if not outside.any():
        return False
    inside, beyond = values[~outside & (values == values)], np.unique(values[outside])
    if not inside.size or len(beyond) > _MOST_CODES:
        return len(beyond) > _MOST_CODES
    # A code lies well apart from the valid values. A measurement continues them.
    distance = np.maximum(inside.min() - beyond, beyond - inside.max()).min()
    return not is_from_a_file and bool(distance < np.ptp(inside) / 4)


def _within(values: NDArray[Any], low: float, high: float) -> bool:
    def holds(rows: slice) -> bool:
        part = values[rows]
        below = low > -np.inf and float(np.fmin.reduce(part, None)) < low
        return not (below or float(np.fmax.reduce(part, None)) > high)

    if not (values.ndim and values.size):
        return False
    return all(list(threads.imap(holds, threads.split(len(values), values.size * 4e-10))))


def _stored_type(variable: xr.Variable) -> np.dtype[Any]:
    dtype = np.dtype(variable.encoding.get("dtype", variable.dtype))
    unsigned = str(attribute(variable, "_Unsigned")).lower() == "true" and dtype.kind == "i"
    return np.dtype(f"u{dtype.itemsize}") if unsigned else dtype


def _scale(variable: xr.Variable) -> tuple[float, float]:
    scale, offset = attribute(variable, "scale_factor", 1), attribute(variable, "add_offset", 0)
    return float(np.ravel(scale)[0]), float(np.ravel(offset)[0])


def _unpacked(variable: xr.Variable, number: float) -> float:
    scale, offset = _scale(variable)
    return float(number) * scale + offset


def _codes(variable: xr.Variable) -> list[Any]:
    """The stored numbers that read as a gap. The default is one only in data from NetCDF."""
    stored = _stored_type(variable)
    codes: list[Any] = [
        code
        for key in _GAPS
        for code in np.ravel(attribute(variable, key, []))
        if isinstance(code, np.number) and (stored.kind == "f" or np.isfinite(code))
    ]
    if stored.kind == "u":
        codes = [int(code) % 2 ** (8 * stored.itemsize) for code in codes]
    is_default = "source" in variable.encoding and attribute(variable, "_FillValue") is None
    if is_default and not attribute(variable, "_Unsigned") and stored.str[1:] in _DEFAULT_FILLS:
        codes.append(_DEFAULT_FILLS[stored.str[1:]])
    return codes


def valid_range(variable: xr.Variable) -> tuple[float, float]:
    """Unpacked. Limits are packed like the data, unless they are floats and the data are not."""
    attrs, stored = variable.attrs, _stored_type(variable)
    given = list(np.ravel(attrs.get("valid_range", []))[:2])
    ends, is_packed = [], False
    for k, default in enumerate((-np.inf, np.inf)):
        end = np.ravel(given[k] if len(given) == 2 else attrs.get(_RANGES[k + 1], default))[0]
        if not isinstance(end, np.number):
            end = np.float64(default)
        if end.dtype.kind == "i" and stored.kind == "u" and end < 0:
            end = end.astype(stored)
        if stored.kind == "f" and abs(end) < np.finfo(stored).max:
            end = end.astype(stored)  # A float32 value at a float64 limit is within it.
        is_packed |= bool(np.isfinite(end)) and (end.dtype.kind in "iu" or stored.kind == "f")
        ends.append(float(end))
    if not ends[0] <= ends[1]:
        return -np.inf, np.inf
    low, high = sorted(_unpacked(variable, end) for end in ends) if is_packed else ends
    return low, high


def can_hold(variable: xr.Variable, values: NDArray[Any]) -> bool:
    """Whether these values pack into the variable's integers, with none that reads as a gap.

    Integers of 64 bits always must, since floats would round the observed ones.
    """
    stored, (scale, offset) = _stored_type(variable), _scale(variable)
    if values.dtype.kind in "iu" or stored.itemsize == 8 or not values.size:
        return True
    steps = np.rint((values - offset) / scale)  # In the precision in which xarray will pack them.
    low, high = float(np.fmin.reduce(steps, None)), float(np.fmax.reduce(steps, None))
    if low < np.iinfo(stored).min or high > np.iinfo(stored).max:
        return False
    return not any((steps == code).any() for code in _codes(variable) if low <= code <= high)


def packed(variable: xr.Variable, values: NDArray[Any]) -> NDArray[Any]:
    """Values that a raw variable can hold, as it stores them."""
    stored, (scale, offset) = _stored_type(variable), _scale(variable)
    steps = values if (scale, offset) == (1, 0) else (values - offset) / scale
    if stored.kind == "f":
        raw = steps.astype(stored)
        for code in _codes(variable):  # The next float up is the same fill, and reads as no gap.
            raw[raw == code] = np.nextafter(stored.type(code), stored.type(np.inf))
        return raw
    ends = np.iinfo(stored).min, np.nextafter(float(np.iinfo(stored).max), 0)
    raw = np.rint(steps.astype(float).clip(*ends)).astype(stored)
    raw[np.isin(raw, _codes(variable))] += 1  # Only integers of 64 bits can have come to that.
    return raw.astype(variable.dtype)


def holding(variable: xr.Variable, values: NDArray[Any], dims: Any = None) -> xr.Variable:
    """A decoded variable with new values, and an encoding under which none of them is lost.

    Where one would not fit the packed type, or would read as a gap, all are stored unpacked.
    """
    attrs, encoding = dict(variable.attrs), dict(variable.encoding)
    stored, (scale, offset), codes = _stored_type(variable), _scale(variable), _codes(variable)
    is_known = isinstance(values, np.ndarray)  # What lazy values will be is not.
    if "actual_range" in attrs and is_known:
        ends = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
        attrs["actual_range"] = np.array(ends, values.dtype)
    elif "actual_range" in attrs:
        del attrs["actual_range"]
    if stored.kind == "f" and (scale, offset) == (1, 0):
        pass
    elif (
        stored.kind in "iu"
        and "dtype" in encoding
        and is_known
        and can_hold(variable, values)
        and (codes or not np.isnan(values).any())
    ):
        if "actual_range" in attrs:
            steps = np.rint((attrs["actual_range"] - offset) / scale)
            attrs["actual_range"] = (steps * scale + offset).astype(values.dtype)
        if codes and not set(_GAPS) & set(encoding):
            encoding["_FillValue"] = stored.type(codes[0])
    else:
        attrs, encoding = _without_packing(variable, attrs, values.dtype)
        if values.dtype.kind == "f":
            encoding["_FillValue"] = values.dtype.type(np.nan)
    if "missing_value" in encoding and len(codes) > 1:  # xarray can encode by only one code.
        attrs["missing_value"] = encoding.pop("missing_value")
        encoding.setdefault("_FillValue", codes[0])
    return xr.Variable(dims or variable.dims, values, attrs, encoding)


def widened(name: Hashable, variable: xr.Variable) -> xr.Variable:
    """A raw variable of floats that reads as this one does, with NaN for its gaps."""
    variable = decoded(name, variable)
    dtype = np.result_type(variable.dtype, np.float32)
    attrs, encoding = _without_packing(variable, variable.attrs, dtype)
    values = variable.data.astype(dtype, copy=False)
    return xr.Variable(variable.dims, values, attrs | {"_FillValue": dtype.type(np.nan)}, encoding)


def _without_packing(
    variable: xr.Variable, attrs: dict[Any, Any], dtype: Any
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    low, high = np.array(valid_range(variable)).astype(np.result_type(dtype, np.float32))
    ranges = {"valid_range": np.array([low, high]), "valid_min": low, "valid_max": high}
    attrs = {key: ranges.get(key, value) for key, value in attrs.items() if key not in _GAPS}
    return attrs, {k: v for k, v in variable.encoding.items() if k not in ("dtype", *_PACKING)}
