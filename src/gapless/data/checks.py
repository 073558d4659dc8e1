"""Turns what callers pass into float arrays and plain numbers, or says what is wrong with it."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless.errors import InputError
from gapless.numerics import machine, threads
from gapless.numerics.arrays import Bools, Floats

# A job smaller than this is not worth asking the system about.
_SMALL_JOB = 2**28


def floats(name: str, data: Any) -> Floats:
    """C-contiguous float64 with NaN for each gap. Never write to it: it may be the caller's."""
    values = converted(name, data)
    flat = values.reshape(-1)
    _refuse_infinity(name, values, lambda part: flat[part], len(flat))
    return values


def transposed(name: str, data: Any) -> Floats:
    """`floats(name, data).T.copy()`, for a matrix, in one pass on all threads."""
    values = converted(name, data)
    turned = np.empty(values.shape[::-1])

    def copy(rows: slice) -> Floats:
        turned[:, rows] = values[rows].T
        return turned[:, rows]

    _refuse_infinity(name, values, copy, len(values))
    return turned


def _refuse_infinity(
    name: str, values: Floats, part: Callable[[slice], Floats], length: int
) -> None:
    if any(threads.one_pass(lambda rows: np.isinf(part(rows)).any(), length, values.size * 7e-10)):
        place = ", ".join(map(str, np.argwhere(np.isinf(values))[0]))
        raise InputError(f"{name}[{place}] is infinite. Mark a gap with NaN.")


def converted(name: str, data: Any) -> Floats:
    """`floats`, without its search for infinity."""
    if hasattr(data, "toarray"):
        data = data.toarray()
    try:
        array = np.asanyarray(data)
        if array.dtype.kind == "O" and hasattr(data, "iloc"):  # pandas marks gaps with NA.
            array = data.to_numpy(dtype=object, na_value=np.nan)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it holds {_describe(array.dtype)}")
        if np.ma.isMaskedArray(array):
            array = np.ma.filled(array.astype(np.float64), np.nan)
        return np.require(array, np.float64, ["C", "A", "W", "E"])
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers, but {error}") from None


def complete_columns(*arrays: Floats) -> Bools | None:
    """Which columns of these matrices have no NaN in any of them; None if all do."""
    if not any(array.size and math.isnan(array.min()) for array in arrays):
        return None
    return ~np.any([np.isnan(array).any(axis=0) for array in arrays], axis=0)


def tolerance(value: Any) -> float:
    return number("tol", value, "a number from 1e-10 to 0.1", lambda x: 1e-10 <= x <= 0.1)


def share(name: str, value: Any) -> float:
    return number(name, value, "a share between 0 and 1, such as 0.9", lambda x: 0 < x < 1)


def _describe(dtype: np.dtype[Any]) -> str:
    kinds = {"c": "complex numbers", "M": "dates", "m": "durations", "U": "text", "S": "text"}
    return kinds.get(dtype.kind, str(dtype))


def like(data: Any, values: Floats) -> NDArray[Any]:
    """The values in the data's own precision, if that is float32 or float16."""
    dtype = getattr(data, "dtype", None)
    narrow = isinstance(dtype, np.dtype) and dtype.kind == "f" and dtype.itemsize < 8
    return values.astype(dtype) if narrow else values


def number(name: str, value: Any, accepts: str, holds: Callable[[float], bool]) -> float:
    """One finite number for which `holds` is true; `accepts` says that in words."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bool) or not (
        isinstance(value, numbers.Real) and math.isfinite(value) and holds(float(value))
    ):
        raise InputError(f"{name} must be {accepts}, not {_show(value)}.")
    return float(value)


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """A whole number, which may come as a float, as it does from MATLAB."""
    accepts = f"a whole number from {least} " + ("up" if most == math.inf else f"to {most}")
    return int(number(name, value, accepts, lambda x: x.is_integer() and least <= x <= most))


def choice[Word: str](name: str, value: Any, choices: Sequence[Word]) -> Word:
    """One of the choices, in any letter case."""
    for word in choices:
        if isinstance(value, str) and value.lower() == word:
            return word
    raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {_show(value)}.")


def _show(value: Any) -> str:
    return repr(value.tolist() if isinstance(value, np.generic | np.ndarray) else value)[:80]


def fits_in_memory(job: str, size: float) -> None:
    """Refuse a job of this many bytes now, before the system kills it half way."""
    if size > _SMALL_JOB and size > (free := machine.free_memory()):
        raise InputError(
            f"{job} needs about {size / 2**30:,.1f} GiB of memory, "
            f"and {free / 2**30:,.1f} GiB are free."
        )
