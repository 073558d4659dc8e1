"""The arguments of `fill`, checked and turned into a matrix of records by variables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless.api import checks, coordinates
from gapless.errors import InputError
from gapless.methods.fill import timeline
from gapless.numerics.arrays import Bools, Floats


@dataclass(frozen=True, eq=False)
class Table:
    X: Floats
    shape: tuple[int, ...]
    record_shape: tuple[int, ...]
    like: NDArray[Any] | None  # an empty array of the input's kind

    def restore(self, values: Floats) -> NDArray[Any]:
        array = checks.like(self.like, values.reshape(self.shape))
        return (
            np.ma.masked_array(array, np.isnan(array)) if np.ma.isMaskedArray(self.like) else array
        )


@dataclass(frozen=True, eq=False)
class Job:
    modelled: Bools  # the columns that a method sees
    constants: Floats  # the value of each other column, or NaN if it stays empty
    wanted: Bools  # the cells that may be filled
    bounds: tuple[Floats, Floats]
    lonlat: Floats | None  # of the modelled columns
    time: Floats | None


def as_table(data: Any, one_record: bool) -> Table:
    values = checks.floats("data", data)
    if values.ndim == 0 or values.size == 0:
        raise InputError(f"There is no data: its shape is {values.shape}.")
    record_shape = values.shape if one_record else values.shape[1:]
    like = data.ravel()[:0].copy() if isinstance(data, np.ndarray) else None
    return Table(
        values.reshape(1 if one_record else len(values), -1).copy(),
        values.shape,
        record_shape,
        like,
    )


def places(lonlat: Any, table: Table) -> Floats | None:
    """(p, 2)."""
    if lonlat is None:
        return None
    given, p = checks.floats("lonlat", lonlat), table.X.shape[1]
    if given.shape not in ((p, 2), (*table.record_shape, 2)):
        raise InputError(
            f"lonlat must have shape ({p}, 2), a longitude and a latitude "
            f"for each variable, not {given.shape}."
        )
    given = given.reshape(p, 2)
    if len(bad := np.flatnonzero(np.isnan(given[:, 0]) | ~(abs(given[:, 1]) <= 90 + 1e-4))):
        raise InputError(
            f"lonlat[{bad[0]}] is {given[bad[0]].tolist()}, "
            "which is no longitude and latitude in degrees."
        )
    return given.copy()


def times(time: Any, table: Table) -> tuple[Floats | None, coordinates.Axes | None]:
    """A vector of data is a series even without them."""
    n = len(table.X)
    if time is None:
        return np.arange(n, dtype=float) if table.record_shape == () else None, None
    if np.shape(time) != (n,):
        raise InputError(f"time must have shape ({n},), one for each record, not {np.shape(time)}.")
    axes = coordinates.axes_of([time])
    values = axes.floats("time", 0, time).copy()
    if np.isnan(values).any():
        raise InputError(f"time[{np.isnan(values).argmax()}] is missing.")
    order = np.argsort(values, kind="stable")
    if len(same := np.flatnonzero(np.diff(values[order]) == 0)):
        raise InputError(
            f"time[{order[same[0]]}] and time[{order[same[0] + 1]}] are equal, "
            "but each record needs its own."
        )
    return values, axes


def job(
    table: Table, lonlat: Any, time: Any, bounds: Any, max_gap: Any, mask: Any, fills_empty: bool
) -> Job:
    """`fills_empty` says whether the method can fill a variable from its neighbours alone."""
    X, (when, axes), where = table.X, times(time, table), places(lonlat, table)
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    counts = np.count_nonzero(~np.isnan(X), axis=0)
    if not counts.any():
        raise InputError("There is no data: every value is missing.")
    wanted = ~_mask(mask, table)
    modelled = (high > low) | (counts == 1)
    if where is not None:  # Among neighbours, a few equal values are no proof of a constant.
        modelled |= (counts > 0) & (counts < 12) & (np.fmax.reduce(high) > np.fmin.reduce(low))
        if fills_empty and (mask is not None or len(X) == 1):
            modelled |= (counts == 0) & wanted.any(axis=0)
    if max_gap is not None:
        wanted &= ~_too_long(np.isnan(X), when, axes, max_gap)
    return Job(
        modelled,
        np.where(modelled, np.nan, low),
        wanted,
        _bounds(bounds, table),
        None if where is None else where[modelled],
        when,
    )


def _mask(mask: Any, table: Table) -> Bools:
    if mask is None:
        return np.zeros(table.X.shape, bool)
    given = np.asarray(mask)
    if given.dtype != bool:
        raise InputError(
            f"mask must be boolean, True for the cells to leave empty, not {given.dtype}."
        )
    try:
        return np.broadcast_to(given, table.shape).reshape(table.X.shape)
    except ValueError:
        raise InputError(
            f"mask must have the data's shape {table.shape} or a record's, not {given.shape}."
        ) from None


def _bounds(bounds: Any, table: Table) -> tuple[Floats, Floats]:
    X, p = table.X, table.X.shape[1]
    if bounds is None:
        # Data pile up at zero if a fiftieth lie within a fiftieth of their mean from it, or, for
        # concentrations, if most lie below the mean and the least is near 0.
        pooled = X.reshape(-1, 1) if len(X) == 1 else X
        counts, lowest = np.count_nonzero(~np.isnan(pooled), axis=0), np.fmin.reduce(pooled)
        mean = np.nansum(pooled, axis=0) / np.maximum(counts, 1)
        piled = (np.sum(pooled <= mean / 50, axis=0) >= np.maximum(counts / 50, 2)) | (
            (np.sum(pooled < mean, axis=0) > 0.55 * counts) & (lowest < mean / 5)
        )
        return np.where((lowest >= 0) & piled, 0.0, -np.inf) * np.ones(p), np.full(p, np.inf)
    accepts = "bounds must be (lower, upper), each None, a number, or one for each variable"
    try:
        lower, upper = (
            np.broadcast_to(
                np.asarray(default if end is None else end, float), table.record_shape
            ).reshape(p)
            for end, default in zip(bounds, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError):
        raise InputError(f"{accepts}.") from None
    if not (lower <= upper).all():
        raise InputError(f"{accepts}, with the lower one at most the upper one and neither NaN.")
    return lower.copy(), upper.copy()


def _too_long(
    gaps: Bools, time: Floats | None, axes: coordinates.Axes | None, max_gap: Any
) -> Bools:
    """Gaps of more steps than `max_gap`, or of a longer time. Skipped steps count."""
    n = len(gaps)
    step = timeline.usual_step(time) if time is not None and n > 1 else 1.0
    order = np.arange(n) if time is None else np.argsort(time)
    apart = np.ones(n - 1) if time is None else np.maximum(np.rint(np.diff(time[order]) / step), 1)
    if axes is not None and axes.has_times and np.asarray(max_gap).dtype.kind in "mO":
        most = axes.length("max_gap", 0, max_gap) / step * (1 + 1e-9)
    else:
        most = checks.whole("max_gap", max_gap, 0)
    places, gaps = np.append(0, np.cumsum(apart))[:, None], gaps[order]
    before = np.maximum.accumulate(np.where(gaps, -1, places))
    after = np.minimum.accumulate(np.where(gaps, places[-1] + 1, places)[::-1])[::-1]
    return (after - before - 1 > most)[np.argsort(order)]
