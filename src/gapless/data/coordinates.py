"""Coordinates as callers give them, numbers or dates, as plain floats; and lengths along them."""

import datetime
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from gapless.data import checks
from gapless.errors import InputError
from gapless.numerics.arrays import Floats

_SECOND = np.timedelta64(1, "s")
# Kernels are doubled and squared, and that must not overflow.
_LEAST_LENGTH, _MOST_LENGTH = 1e-150, 1e150


class Axes(NamedTuple):
    """For each axis of dates or durations, the moment from which its seconds count; else None."""

    origins: tuple[Any, ...]

    def floats(self, name: str, k: int, values: Any) -> Floats:
        """Coordinates along axis k."""
        times, origin = _times(values), self.origins[k]
        kinds = {None: "numbers", "M": "dates", "m": "durations"}
        given, wanted = (kinds[None if t is None else t.dtype.kind] for t in (times, origin))
        if given != wanted:
            raise InputError(
                f"{name} must hold {wanted} along axis {k}, as the samples do, not {given}."
            )
        return checks.floats(name, values) if times is None else (times - origin) / _SECOND

    def points(self, name: str, data: Any) -> Floats:
        """(d, n), in a new array. NaN stays."""
        given = columns(name, data, len(self.origins))
        if len(given) != len(self.origins):
            raise InputError(
                f"{name} has {len(given)} coordinates a point, "
                f"but the samples have {len(self.origins)}."
            )
        if isinstance(given, np.ndarray) and given.dtype.kind != "O" and not self.has_times:
            return checks.transposed(name, given.T)
        return np.array([self.floats(name, k, column) for k, column in enumerate(given)])

    @property
    def has_times(self) -> bool:
        return any(origin is not None for origin in self.origins)

    def length(self, name: str, k: int, value: Any) -> float:
        """A bandwidth or a period along axis k."""
        if self.origins[k] is not None:
            span = _times([_spelt_duration(value) if isinstance(value, str) else value])
            if span is None or span.dtype.kind != "m":
                raise InputError(
                    f"{name} along axis {k}, which is time, must be a duration such as "
                    f"'3D' or np.timedelta64(3, 'D'), not {value!r}."
                )
            value = span[0] / _SECOND
        length = checks.number(name, value, "a number above 0", lambda x: x > 0)
        if not _LEAST_LENGTH <= length <= _MOST_LENGTH:
            raise InputError(
                f"{name} must lie between {_LEAST_LENGTH} and {_MOST_LENGTH}, not {length}."
            )
        return length

    def lengths(self, name: str, value: Any) -> Floats:
        """One for all axes, or one for each."""
        d = len(self.origins)
        values = (
            [value]
            if isinstance(value, float | int) or np.ndim(value) == 0
            else list(value.ravel() if isinstance(value, np.ndarray) else value)
        )
        if len(values) not in (1, d):
            raise InputError(
                f"{name} must be one value or one for each of {d} axes, not {len(values)}."
            )
        if len(values) == 1 and not self.has_times:
            return np.full(d, self.length(name, 0, values[0]))
        return np.array([self.length(name, k, values[k % len(values)]) for k in range(d)])

    def restore(self, lengths: Floats) -> NDArray[Any]:
        """Lengths as `lengths` takes them: durations along time."""
        if not self.has_times:
            return lengths
        restored = np.empty(len(lengths), object)
        restored[:] = list(lengths)
        for k in (k for k, origin in enumerate(self.origins) if origin is not None):
            unit, count = ("ns", lengths[k] * 1e9) if lengths[k] < 1e9 else ("s", lengths[k])
            restored[k] = np.int64(math.ceil(count)).astype(f"m8[{unit}]")
        return restored


def columns(name: str, data: Any, d: int | None = None) -> Sequence[Any]:
    """The coordinates along each axis: of a tuple of them, a DataFrame, or an (n,) or (n, d) array.

    Where d axes are expected, a vector of d numbers is one point.
    """
    if isinstance(data, tuple) and data and all(np.ndim(part) == 1 for part in data):
        if len({len(part) for part in data}) > 1:
            raise InputError(
                f"{name} holds coordinates of different lengths: {[len(part) for part in data]}."
            )
        return data
    if hasattr(data, "iloc") and data.ndim == 2:
        return [data.iloc[:, k] for k in range(data.shape[1])]
    if hasattr(data, "tz_localize") and np.ndim(data) == 1:
        return [data]
    try:
        array = np.asanyarray(data)
    except ValueError:
        raise InputError(f"{name} must be an array, but its rows differ in length.") from None
    if array.ndim > 2 or 0 in array.shape[1:]:
        raise InputError(f"{name} must have shape (n,) or (n, d), not {array.shape}.")
    if array.ndim < 2:
        array = array.reshape(1, -1) if d == array.size else array.reshape(-1, 1)
    return cast(Sequence[Any], array.T)


def axes_of(given: Sequence[Any]) -> Axes:
    origins = []
    for column in given:
        times = _times(column)
        known = None if times is None else times[~np.isnat(times)]
        origins.append(
            None if known is None else known[0] if len(known) else np.zeros((), known.dtype)[()]
        )
    return Axes(tuple(origins))


def _times(values: Any) -> NDArray[Any] | None:
    """The values as NumPy dates or durations of a fixed unit, if that is what they are."""
    if getattr(getattr(values, "dtype", None), "tz", None) is not None:
        return values.to_numpy(f"datetime64[{values.dtype.unit}]")  # In UTC.
    array = np.asarray(values)
    if array.dtype.kind == "O" and array.size:
        first = next((item for item in array.flat if item is not None), None)
        if isinstance(first, datetime.date | np.datetime64):
            in_utc = [_naive(item) for item in array.flat]
            array = np.array(in_utc, "datetime64[us]").reshape(array.shape)
        elif isinstance(first, datetime.timedelta | np.timedelta64):
            array = array.astype("timedelta64[us]")
    if array.dtype.kind not in "Mm":
        return None
    return (
        array.astype(f"{array.dtype.kind}8[s]")
        if np.datetime_data(array.dtype)[0] in "YM"
        else array
    )


def _spelt_duration(text: str) -> Any:
    """Such as "3D" or "6h". A bare number would be nanoseconds, which nobody means."""
    import pandas as pd

    try:
        return None if text.strip().isdecimal() else pd.Timedelta(text).to_pytimedelta()
    except ValueError, AttributeError:
        return None


def _naive(moment: Any) -> Any:
    if getattr(moment, "tzinfo", None) is None:
        return moment if moment == moment else None  # pandas' NaT differs from itself.
    return moment.astimezone(datetime.UTC).replace(tzinfo=None)
