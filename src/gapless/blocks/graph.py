"""Dask's tasks: reading a part of a variable, running a function, and joining the results."""

import functools
import itertools
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import dask
import dask.array
import numpy as np
import xarray as xr
from dask.graph_manipulation import clone

from gapless.data import checks
from gapless.methods.fill.division import SHORTEST_WINDOW, Sizes
from gapless.numerics import threads
from gapless.numerics.arrays import Floats


def setting(name: str) -> int:
    """A block's side in pixels, its length in records, or the cells that a fit may read."""
    usual = {"side": 128, "window": SHORTEST_WINDOW, "sample": Sizes().sample}[name]
    return checks.whole(f"gapless.{name}", dask.config.get(f"gapless.{name}", usual), 8)


def sizes() -> Sizes:
    """What Dask's settings say about the division of a fill."""
    is_set = dask.config.get("gapless.window", None) is not None
    return Sizes(setting("sample"), setting("window") if is_set else None)


def float_type(variable: xr.Variable) -> Any:
    return variable.dtype if variable.dtype.kind == "f" else np.dtype(np.float64)


def goes_around(lon: Floats, axis: int) -> bool:
    """Whether the last longitude along this axis lies one step short of the first."""
    steps = (np.diff(lon, axis=axis, append=lon.take([0], axis)) + 180) % 360 - 180
    return lon.shape[axis] > 8 and bool(np.all(abs(steps / (np.median(steps) or np.nan) - 1) < 0.1))


def take(
    variable: xr.Variable, index: Mapping[Hashable, Any], then: Callable[[Any], Any] = np.asarray
) -> Any:
    """These cells, lazily, with the dimensions in the index's order. Numbers are taken modulo.

    A variable that lies in a file is read by the task itself, so that no chunk waits in memory.
    The task returns what `then` makes of the cells.
    """
    places = {dim: _simplest(which, variable.sizes[dim]) for dim, which in index.items()}
    part = variable.isel(places)
    order = [part.dims.index(dim) for dim in index if dim in part.dims]
    if part.chunks is not None:
        return task(then, part.data.transpose(order))
    return task(functools.partial(_load, part, order, then))


def _load(part: xr.Variable, order: list[int], then: Callable[[Any], Any]) -> Any:
    return then(np.asarray(part.values).transpose(order))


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


def shared(value: Any) -> Any:
    """For a large argument of many tasks, which is then sent to each worker only once."""
    return task(functools.partial(_itself, value))


def _itself(value: Any) -> Any:
    return value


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
