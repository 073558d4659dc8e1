"""`smooth` on plain arrays: its arguments checked, and its result."""

import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapless.data import checks, coordinates
from gapless.data.coordinates import Axes
from gapless.errors import EmptyColumnWarning, InputError
from gapless.methods.kernel import smoother
from gapless.methods.kernel.gauss.moments import Grid
from gapless.methods.kernel.local import Request
from gapless.methods.kernel.smoother import Shape, Smoother
from gapless.numerics.arrays import Bools, Floats

# A fit needs a sum for each monomial up to twice its degree. This allows degree 2 in 28 dimensions.
_MOST_MONOMIALS = 40_000


@dataclass(frozen=True, eq=False, repr=False)
class SmoothResult:
    values: Any
    """The estimate at each point, or on the grid; then an axis for y's columns, if it has them."""
    bandwidth: Any
    """The kernel's standard deviation along each axis; for xarray data, in a dict by name."""
    _errors: Callable[[], Any] = field(repr=False)
    notes: Sequence[str] = ()
    """What was decided about labelled data, in words."""

    @functools.cached_property
    def stderr(self) -> Any:
        """The standard error of each value, computed when first read."""
        return self._errors()

    def __repr__(self) -> str:
        size = dict(self.values.sizes) if hasattr(self.values, "sizes") else self.values.shape
        return f"<SmoothResult of shape {size}, bandwidth {self.bandwidth}>"


@dataclass(frozen=True, eq=False)
class _Place:
    """Where the estimates are wanted."""

    queries: Floats | Grid | None  # None for the scattered samples themselves
    shape: tuple[int, ...]
    kept: Bools | None = None  # the points that have all their coordinates, if some do not


class Options(NamedTuple):
    """As `smooth` documents them."""

    at: Any = None
    grid: Any = None
    bandwidth: Any = None
    degree: int = 1
    tol: float = 1e-6
    weights: Any = None
    periodic: Any = None
    sphere: Any = None


def run(y: Any, x: Any, options: Options, warns: bool = True) -> SmoothResult:
    """`warns` of columns without values. In a labelled grid those are ordinary, as on land."""
    at, grid, bandwidth, degree, tol, weights, periodic, sphere = options
    values = checks.converted("y", y)
    degree = checks.whole("degree", degree, 0, 2)
    tolerance = checks.tolerance(tol)
    if values.ndim == 0 or values.size == 0:
        raise InputError(f"There is no valid sample: y has shape {values.shape}.")
    prepare = _array if x is None else functools.partial(_scattered, warns=warns)
    axes, place, fitted = prepare(values, x, grid, weights, (periodic, sphere))
    # The range of the values that are used shows any infinity, without a pass of its own.
    radii = np.concatenate([data.samples.units.radius for _, data in fitted.groups])
    if weights is not None or place.kept is not None or not np.isfinite(radii).all():
        checks.floats("y", values)
    if at is not None:
        if x is not None and grid is not None:
            raise InputError("Give either at or grid, not both.")
        place = _points(axes.points("at", at))
    columns = values.shape[1:] if x is not None else ()
    _check_job(fitted, place, len(axes.origins), degree)
    h = (
        fitted.choose_bandwidth(degree)
        if bandwidth is None
        else _bandwidth(axes, bandwidth, fitted)
    )
    evaluate = functools.partial(
        _evaluate,
        fitted,
        Request(h, degree, tolerance),
        place,
        columns,
        np.empty(0, getattr(y, "dtype", None)) if isinstance(y, np.ndarray) else None,
    )
    return SmoothResult(evaluate(False), axes.restore(h.copy()), functools.partial(evaluate, True))


def _evaluate(
    fitted: Smoother,
    request: Request,
    place: _Place,
    columns: tuple[int, ...],
    like: Any,
    errors: bool,
) -> NDArray[Any]:
    rows = fitted.evaluate(request, place.queries, errors)
    if place.kept is not None:
        some, rows = rows, np.full((len(rows), len(place.kept)), np.nan)
        rows[:, place.kept] = some
    return checks.like(like, rows.T.reshape(place.shape + columns))


def _points(points: Floats) -> _Place:
    kept = checks.complete_columns(points)
    return _Place(points if kept is None else points.compress(kept, axis=1), points.shape[1:], kept)


def _scattered(
    y: Floats, x: Any, grid: Any, weights: Any, wrapping: tuple[Any, Any], warns: bool
) -> tuple[Axes, _Place, Smoother]:
    axes = coordinates.axes_of(coordinates.columns("x", x))
    place = _points(axes.points("x", x))
    if y.ndim > 2 or y.shape[:1] != place.shape:
        raise InputError(
            f"x has {place.shape[0]} samples, so y must have shape ({place.shape[0]},) "
            f"or ({place.shape[0]}, c), not {y.shape}."
        )
    rows = np.ascontiguousarray(y.reshape(len(y), -1).T)
    precision = _weights(weights, place.shape)
    if place.kept is not None:
        rows = rows.compress(place.kept, axis=1)
        precision = None if precision is None else precision[place.kept]
    if (empty := _empty_rows(rows, precision)) and warns:
        message = f"These columns of y have no value and stay NaN: {empty}."
        warnings.warn(message, EmptyColumnWarning, stacklevel=4)
    assert isinstance(place.queries, np.ndarray)
    fitted = smoother.scattered(
        place.queries, rows, precision, _shape(axes, place.queries, *wrapping)
    )
    if grid is None:
        return axes, _Place(None, place.shape, place.kept), fitted
    onto = _grid(axes, _grid_axes(grid, len(axes.origins)))
    return axes, _Place(onto, onto.shape), fitted


def _array(
    y: Floats, x: None, grid: Any, weights: Any, wrapping: tuple[Any, Any]
) -> tuple[Axes, _Place, Smoother]:
    given = (
        [np.arange(length, dtype=float) for length in y.shape]
        if grid is None
        else _grid_axes(grid, y.ndim)
    )
    axes = coordinates.axes_of(given)
    own, precision = _grid(axes, given), _weights(weights, y.shape)
    if own.shape != y.shape:
        raise InputError(
            f"Without x, grid gives y's own axes, "
            f"so it must have lengths {y.shape}, not {own.shape}."
        )
    _empty_rows(y.reshape(1, -1), None if precision is None else precision.ravel())
    fitted = smoother.gridded(own, y, precision, _shape(axes, own.axes, *wrapping))
    return axes, _Place(own if fitted.places is None else None, y.shape), fitted


def _grid_axes(grid: Any, d: int) -> list[Any]:
    try:
        given = [grid] if d == 1 and len(grid) and np.ndim(grid[0]) == 0 else list(grid)
    except TypeError:
        given = []
    if len(given) != d or any(np.ndim(axis) != 1 or len(axis) == 0 for axis in given):
        raise InputError(f"grid must be {d} vectors of coordinates, one for each axis.")
    return given


def _grid(axes: Axes, given: Sequence[Any]) -> Grid:
    grid = Grid(tuple(axes.floats("grid", k, axis).copy() for k, axis in enumerate(given)))
    for k, axis in enumerate(grid.axes):
        if np.isnan(axis).any():
            raise InputError(f"grid has a missing coordinate along axis {k}.")
    return grid


def _weights(weights: Any, shape: tuple[int, ...]) -> Floats | None:
    if weights is None:
        return None
    values = checks.floats("weights", weights)
    if values.shape != shape:
        raise InputError(
            f"weights must have shape {shape}, one for each sample, not {values.shape}."
        )
    if len(negative := np.argwhere(values < 0)):
        raise InputError(f"weights{negative[0].tolist()} is negative.")
    return values


def _empty_rows(rows: Floats, weights: Floats | None) -> list[int]:
    """Those without a value that counts. It is an error if all are."""
    counted = rows if weights is None else rows[:, weights > 0]
    if counted.size and not np.isnan(counted[:, 0]).any():
        return []
    empty = np.isnan(counted).all(axis=1)
    if empty.all():
        raise InputError(
            "There is no valid sample: none has its coordinates, a value and a weight."
        )
    return list(map(int, np.flatnonzero(empty)))


def _shape(axes: Axes, along: Sequence[Floats] | Floats, periodic: Any, sphere: Any) -> Shape:
    d, lonlat = len(axes.origins), None
    if periodic is not None and not isinstance(periodic, Mapping):
        if d > 1 or isinstance(periodic, bool):
            raise InputError(
                f"periodic must map axes to their periods, as in {{0: 360}}, not {periodic!r}."
            )
        periodic = {0: periodic}
    periods = {}
    for axis, period in (periodic or {}).items():
        k = checks.whole("An axis in periodic", axis, -d, d - 1) % d
        periods[k] = axes.length("The period", k, period)
    if sphere is not False and sphere is not None:
        pair = (0, 1) if sphere is True else sphere
        if d < 2 or np.shape(pair) != (2,):
            raise InputError(
                "sphere must be True or two axes, longitude and latitude, and x must have them."
            )
        lon, lat = (checks.whole("An axis in sphere", k, -d, d - 1) % d for k in pair)
        if lon == lat or any(k in periods or axes.origins[k] is not None for k in (lon, lat)):
            raise InputError(
                "sphere must name two different axes of numbers that are not periodic."
            )
        _check_latitudes(along[lat], lat)
        lonlat = lon, lat
    return Shape(periods, lonlat)


def _check_latitudes(values: Floats, axis: int) -> None:
    if len(beyond := values[abs(values) > 90 + 1e-4]):
        raise InputError(
            f"Axis {axis} is taken for latitude, but holds {beyond[0]:g}. "
            "sphere=(i, j) names the axes of longitude and latitude, in that order."
        )


def _check_job(fitted: Smoother, place: _Place, d: int, degree: int) -> None:
    if math.comb(d + 2 * degree, d) > _MOST_MONOMIALS:
        raise InputError(f"degree {degree} has too many terms in {d} dimensions. Use a lower one.")
    if (lonlat := fitted.geometry.lonlat) and place.queries is not None:
        along = place.queries.axes if isinstance(place.queries, Grid) else place.queries
        _check_latitudes(along[lonlat[1]], lonlat[1])
    count = math.prod(place.shape)
    checks.fits_in_memory(f"smooth at {count:,} points", 8 * count * (fitted.columns + 2))


def _bandwidth(axes: Axes, given: Any, fitted: Smoother) -> Floats:
    h = axes.lengths("bandwidth", given)
    if (lonlat := fitted.geometry.lonlat) and h[lonlat[0]] != h[lonlat[1]]:
        raise InputError("On the sphere, longitude and latitude must have the same bandwidth.")
    return h
