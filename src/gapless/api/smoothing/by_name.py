"""The options of `smooth` that labelled data may give by the names of their coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gapless.api.smoothing.arrays import Options
from gapless.errors import InputError
from gapless.wording import listed


def as_names(x: Any) -> list[Any] | None:
    """x as a list, if it is one name or several."""
    if isinstance(x, str):
        return [x]
    named = isinstance(x, list | tuple) and x and all(isinstance(part, str) for part in x)
    return list(x) if named else None


def by_position(options: Options, names: list[Any]) -> Options:
    """With each dict or table turned into a sequence in the order of these coordinates."""

    def in_order(option: str, given: Any) -> Any:
        table = hasattr(given, "columns") and all(name in given for name in names)
        if not (table or isinstance(given, Mapping)):
            return given
        extra = option != "at" and set(given) - set(names)
        if extra or not all(name in given for name in names):
            raise InputError(f"{option} must name {listed(names)}, not {listed(list(given))}.")
        return tuple(
            given[name] if option == "bandwidth" else _vector(given[name]) for name in names
        )

    periodic = options.periodic
    if isinstance(periodic, Mapping):
        periodic = {names.index(k) if k in names else k: period for k, period in periodic.items()}
    return options._replace(
        at=in_order("at", options.at),
        grid=in_order("grid", options.grid),
        bandwidth=in_order("bandwidth", options.bandwidth),
        periodic=periodic,
    )


def _vector(values: Any) -> Any:
    return values if np.ndim(values) else np.atleast_1d(values)


def grid_axes(grid: Any, d: int) -> list[Any]:
    return [grid] if d == 1 and np.ndim(next(iter(grid))) == 0 else list(grid)
