"""Cutting a variable into overlapping blocks, and joining their results into a Dask array."""

import functools
import itertools
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np
import xarray as xr
from dask.graph_manipulation import clone
from numpy.typing import NDArray

from gapless.data import checks
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints

_DEFAULTS = {"side": 128, "window": 384, "sample": 1_000_000}


def setting(name: str) -> int:
    """A block's side in pixels, its length in records, or the cells that a fit may read."""
    return checks.whole(f"gapless.{name}", dask.config.get(f"gapless.{name}", _DEFAULTS[name]), 8)


class Span(NamedTuple):
    """A block's own range along one dimension, within the range that it reads."""

    low: int
    start: int
    stop: int
    high: int

    @property
    def read(self) -> Ints:
        """Around a circle, these may lie beyond either end."""
        return np.arange(self.low, self.high)

    @property
    def own(self) -> slice:
        """Among those that are read."""
        return slice(self.start - self.low, self.stop - self.low)

    @property
    def size(self) -> int:
        return self.stop - self.start


def spans(length: int, size: int, margin: int, wraps: bool = False) -> list[Span]:
    """All but the last have this size, as Zarr's chunks must."""
    cores = [(start, min(start + size, length)) for start in range(0, length, size)]
    if wraps:
        return [Span(start - margin, start, stop, stop + margin) for start, stop in cores]
    return [Span(max(a - margin, 0), a, b, min(b + margin, length)) for a, b in cores]


def goes_around(lon: Floats, axis: int) -> bool:
    """Whether the last longitude along this axis lies one step short of the first."""
    steps = (np.diff(lon, axis=axis, append=lon.take([0], axis)) + 180) % 360 - 180
    return lon.shape[axis] > 8 and bool(np.all(abs(steps / (np.median(steps) or np.nan) - 1) < 0.1))


def take(variable: xr.Variable, index: Mapping[Hashable, Any]) -> Any:
    """These cells, lazily, with the dimensions in the index's order. Numbers are taken modulo.

    A variable that lies in a file is read by the task itself, so that no chunk waits in memory.
    """
    places = {dim: _simplest(which, variable.sizes[dim]) for dim, which in index.items()}
    part = variable.isel(places)
    order = [part.dims.index(dim) for dim in index if dim in part.dims]
    if part.chunks is not None:
        return part.data.transpose(order)
    return dask.delayed(functools.partial(_load, part, order), name=None, pure=False)()


def _load(part: xr.Variable, order: list[int]) -> NDArray[Any]:
    return np.asarray(part.values).transpose(order)


def _simplest(which: Any, length: int) -> Any:
    if not isinstance(which, np.ndarray):
        return which
    step = int(which[1] - which[0]) if len(which) > 1 else 1
    if (
        len(which)
        and which[0] >= 0
        and which[-1] < length
        and step > 0
        and (np.diff(which) == step).all()
    ):
        return slice(int(which[0]), int(which[-1]) + 1, step)
    return which % length


def apart(variable: xr.Variable) -> xr.Variable:
    """For a pass over all of it, which would else keep every chunk until the blocks have run."""
    return variable if variable.chunks is None else variable.copy(data=clone(variable.data))


def task(function: Callable[..., Any], *arguments: Any) -> Any:
    """Dask supplies the threads, so the function starts none."""
    return dask.delayed(_alone, pure=False)(function, *arguments, dask_key_name=_key(function))


def _key(function: Any) -> str:
    return f"{getattr(function, 'func', function).__name__.strip('_')}-{uuid.uuid4().hex}"


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with threads.alone():
        return function(*arguments)


def joined(parts: Mapping[tuple[int, ...], Any], sizes: Sequence[Sequence[int]], dtype: Any) -> Any:
    """From a delayed array for each block, by its numbers along the dimensions."""
    nested = np.empty([len(along) for along in sizes], object)
    for numbers in itertools.product(*map(range, nested.shape)):
        shape = [along[k] for along, k in zip(sizes, numbers, strict=True)]
        nested[numbers] = dask.array.from_delayed(parts[numbers], shape, dtype)
    return dask.array.block(nested.tolist())
