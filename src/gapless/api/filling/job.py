"""The arguments of `fill`, checked: which cells are to be filled, from what, and within what."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapless.api.filling import levels
from gapless.api.filling.options import Options
from gapless.data import kinds, matrix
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


def with_levels(hints: Hints, options: Options) -> Hints:
    """The default method takes a table's categories for variables. The others know no kinds."""
    if hints.kinds == "continuous":
        return hints
    if options.method == "auto":
        return hints._replace(levels={})
    if hints.kinds is not None:
        raise InputError(f'The method "{options.method}" takes every variable to be continuous.')
    return hints


def with_cell_bounds(data: Matrix, given: Any) -> tuple[Matrix, Any, tuple[Floats, Floats] | None]:
    """Splits the bounds into those for each variable and those for each cell, if there are any.

    A gap whose own bound is tighter than the others' in its column is a censored value.
    """
    if not isinstance(given, tuple | list) or len(given) != 2:
        return data, given, None
    open_ends = -np.inf, np.inf
    each = list(map(data.form.for_each_cell, given, open_ends, strict=True))
    if each[0] is None and each[1] is None:
        return data, given, None
    lower, upper = (
        np.full(data.X.shape, end) if own is None else np.where(np.isnan(own), end, own)
        for own, end in zip(each, open_ends, strict=True)
    )
    if len(wrong := np.argwhere((lower > data.X) | (upper < data.X) | (lower > upper))):
        i, j = wrong[0].tolist()
        raise InputError(
            f"At {data.form.cell_name(i, j)}, the bounds {lower[i, j]:g} and {upper[i, j]:g} "
            + ("cross." if lower[i, j] > upper[i, j] else f"exclude the observed {data.X[i, j]:g}.")
        )
    stated, gaps = data.censoring or open_ends, data.gaps
    cuts = gaps & (lower > np.fmin.reduce(data.X)), gaps & (upper < np.fmax.reduce(data.X))
    is_censored = (cuts[0] & (lower > lower.min(axis=0))) | (cuts[1] & (upper < upper.max(axis=0)))
    is_censored &= lower < upper
    if is_censored.any():
        limits = np.where(is_censored, lower, stated[0]), np.where(is_censored, upper, stated[1])
        data = dataclasses.replace(data, censoring=limits)
    by_variable = tuple(end if own is None else None for end, own in zip(given, each, strict=True))
    return (
        data,
        by_variable if any(end is not None for end in by_variable) else None,
        (lower, upper),
    )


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
    # A few equal values among many gaps are no proof of a constant.
    modelled = (high > low) | (counts == 1) | ((counts > 0) & (counts < min(4, len(X) / 2)))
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
    concentrations, if most lie below the mean and the least is near 0. A name may imply a
    percentage."""
    X = data.X

    def total(cells: Any) -> Floats:
        return data.in_layer(np.add, np.nansum(cells, axis=0, dtype=float))

    counts = total(~np.isnan(X))
    lowest = data.in_layer(np.fmin, np.fmin.reduce(X))
    mean = total(X) / np.maximum(counts, 1)
    piled = total(mean / 50 >= X) >= np.maximum(counts / 50, 2)
    piled |= (total(mean > X) > 0.55 * counts) & (lowest < mean / 5)
    lower, upper = np.where((lowest >= 0) & piled, 0.0, -np.inf), np.full(len(mean), np.inf)
    for quantity in data.quantities:
        if kinds.is_percentage(quantity, X):
            lower[quantity.columns], upper[quantity.columns] = 0, 100
    return lower, upper


def _given_bounds(data: Matrix, bounds: Any) -> tuple[Floats, Floats]:
    """A variable that a dict leaves out keeps its default bounds."""
    accepts = "bounds must be (lower, upper), each None, a number, or one for each variable"
    try:
        lower, upper = (
            np.full(data.X.shape[1], default)
            if end is None
            else data.form.for_each_column(end, default)
            for end, default in zip(bounds, (-np.inf, np.inf), strict=True)
        )
    except InputError:
        raise
    except TypeError, ValueError:
        raise InputError(f"{accepts}.") from None
    if not (lower <= upper).all():
        raise InputError(f"{accepts}, with the lower one at most the upper one and neither NaN.")
    if all(end is None or isinstance(end, Mapping) for end in bounds):
        named = {name for end in bounds for name in end or ()}
        natural = _natural_bounds(data)
        for name, _, own, *_ in data.quantities if named else ():
            if name not in named:
                lower[own], upper[own] = natural[0][own], natural[1][own]
    return lower, upper
