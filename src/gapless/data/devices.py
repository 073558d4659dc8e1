"""The `device` option, and arrays that arrive on a GPU.

CuPy arrays are brought to the host, where they are checked and prepared like any others, and the
results go back. CuPy is imported only when a GPU is asked for.
"""

import functools
import sys
from typing import Any, get_args

from gapless.data import checks
from gapless.errors import InputError
from gapless.numerics.arrays import Device


def is_on_card(value: Any) -> bool:
    """Whether it is a CuPy array, or a few of them in a tuple or a list."""
    if (cupy := sys.modules.get("cupy")) is None:
        return False
    parts = value if isinstance(value, tuple | list) else [value]
    return any(isinstance(part, cupy.ndarray) for part in parts)


def to_host(value: Any) -> Any:
    """With NumPy arrays in place of CuPy's. Anything else stays as it is."""
    if not is_on_card(value):
        return value
    return type(value)(map(to_host, value)) if isinstance(value, tuple | list) else value.get()


def returned(values: Any, on_card: bool) -> Any:
    """A NumPy array of results, as a CuPy array if the input was one."""
    return sys.modules["cupy"].asarray(values) if on_card else values


def chosen(device: Any, on_card: bool = False) -> Device:
    """The device that was asked for; by default, the one that holds the data."""
    if device is None:
        return "cuda" if on_card else "cpu"
    name: Device = checks.choice("device", device, get_args(Device.__value__))
    if name == "cuda":
        _check_card()
    return name


@functools.cache
def _check_card() -> None:
    try:
        import cupy
    except ImportError as error:
        raise InputError(
            f'Device "cuda" needs CuPy, which could not be imported ({error}). '
            'Install gapless with its extra "gpu".'
        ) from None
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise InputError(
            f'Device "cuda" needs an NVIDIA GPU and its driver, and CuPy found none ({error}).'
        ) from None
