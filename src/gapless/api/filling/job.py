"""The arguments of `fill`, checked: which cells are to be filled, from what, and within what."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapless.api.filling import levels
from gapless.data import matrix
from gapless.data.clock import Clock
from gapless.data.matrix import Hints, Matrix
from gapless.errors import InputError
from gapless.numerics.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Job:
    modelled: Bools  # the columns that a method sees
    constants: Floats  # the value of each other column, or NaN if it stays empty
    wanted: Bools  # the cells that may be filled
    bounds: tuple[Floats, Floats]
    lonlat: Floats | None  # of the modelled columns
    layers: Ints | None  # likewise
    clock: Clock
    is_centred: bool  # on each series' own level
    is_regem: bool

    @property
    def time(self) -> Floats | None:
        return self.clock.time

    def for_method(self, data: Matrix) -> Floats:
        X = data.X - levels.of(data).means if self.is_centred else data.X
        return X if self.modelled.all() else X.compress(self.modelled, axis=1)

    def fillable(self, X: Floats) -> Bools:
        return self.wanted & np.isnan(X) & (self.modelled | ~np.isnan(self.constants))


def read(data: Any, hints: Hints) -> Matrix:
    if (library := matrix.library_of(data)) == "pandas":
        from gapless.data.pandas import frames

        found = frames.read(data, hints)
    elif library == "xarray":
        from gapless.data.xarray import cubes, samples

        found = samples.read(data, hints) or cubes.read(data, hints)
    else:
        found = matrix.from_array(data, hints)
    return found.without_wild_values()


def job_of(data: Matrix, bounds: Any, max_gap: Any, is_regem: bool = False) -> Job:
    """RegEM fills no variable from its neighbours alone, and gives an empty record the mean."""
    X = data.X
    where = data.lonlat
    clock = Clock.of(data.time, len(X), max_gap)
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    counts = np.count_nonzero(~np.isnan(X), axis=0)
    if not counts.any():
        raise InputError("There is no data: every value is missing.")
    wanted = np.ones(X.shape, bool) if data.mask is None else ~data.mask
    modelled = (high > low) | (counts == 1)
    if where is not None:
        placed = are_placed(where, counts > 0)
        # Among neighbours, a few equal values are no proof of a constant.
        lowest, highest = data.in_layer(np.fmin, low), data.in_layer(np.fmax, high)
        modelled |= (counts > 0) & (counts < 12) & (highest > lowest)
        if not is_regem and (data.mask is not None or len(X) == 1):
            modelled |= (counts == 0) & placed & wanted.any(axis=0) & ~np.isnan(lowest)
    if not is_regem:
        wanted &= ~blank_records(X, clock.time, data.series)[:, None]
    if max_gap is not None:
        wanted &= ~clock.too_long(data.gaps, data.series)
    for unwanted in data.absent, data.withheld:
        if unwanted is not None:
            wanted &= ~unwanted
    return Job(
        modelled,
        np.where(modelled, np.nan, low),
        wanted,
        bounds_of(data, bounds),
        None if where is None else where[modelled],
        None if data.layers is None else data.layers[modelled],
        clock,
        levels.are_known(data),
        is_regem,
    )


def blank_records(X: Floats, time: Floats | None, series: Ints | None = None) -> Bools:
    """Those that nothing can be estimated from: they have no value, nor has any other record of
    their series. Without times, a record has no series."""
    blank = np.isnan(np.fmax.reduce(X, axis=1))
    if series is not None:
        return np.bincount(series, ~blank)[series] == 0
    return blank & (time is None)


def are_placed(lonlat: Floats, observed: Bools) -> Bools:
    """Which variables have a place. One that was never observed may lack it, as land often does."""
    placed = ~np.isnan(lonlat[:, 0]) & (abs(lonlat[:, 1]) <= 90 + 1e-4)
    if len(bad := np.flatnonzero(~placed & observed)):
        raise InputError(
            f"lonlat[{bad[0]}] is {lonlat[bad[0]].tolist()}, "
            "which is no longitude and latitude in degrees."
        )
    return placed


def bounds_of(data: Matrix, given: Any) -> tuple[Floats, Floats]:
    """The caller's or the default ones, within the range that the data declare valid."""
    lower, upper = _natural_bounds(data) if given is None else _given_bounds(data, given)
    return (
        (lower, upper)
        if data.limits is None
        else (lower.clip(*data.limits), upper.clip(*data.limits))
    )


def _natural_bounds(data: Matrix) -> tuple[Floats, Floats]:
    """Data pile up at zero if a fiftieth lie within a fiftieth of their mean from it, or, for
    concentrations, if most lie below the mean and the least is near 0."""
    X = data.X

    def total(cells: Any) -> Floats:
        return data.in_layer(np.add, np.nansum(cells, axis=0, dtype=float))

    counts = total(~np.isnan(X))
    lowest = data.in_layer(np.fmin, np.fmin.reduce(X))
    mean = total(X) / np.maximum(counts, 1)
    piled = total(mean / 50 >= X) >= np.maximum(counts / 50, 2)
    piled |= (total(mean > X) > 0.55 * counts) & (lowest < mean / 5)
    return np.where((lowest >= 0) & piled, 0.0, -np.inf), np.full(len(mean), np.inf)


def _given_bounds(data: Matrix, bounds: Any) -> tuple[Floats, Floats]:
    accepts = "bounds must be (lower, upper), each None, a number, or one for each variable"
    try:
        lower, upper = (
            data.form.for_each_column(default if end is None else end, default)
            for end, default in zip(bounds, (-np.inf, np.inf), strict=True)
        )
    except InputError:
        raise
    except TypeError, ValueError:
        raise InputError(f"{accepts}.") from None
    if not (lower <= upper).all():
        raise InputError(f"{accepts}, with the lower one at most the upper one and neither NaN.")
    return lower, upper
