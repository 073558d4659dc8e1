"""`ksrmv`: Gaussian kernel regression under its MATLAB name."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gapless.data import checks
from gapless.data.coordinates import Axes, columns
from gapless.errors import InputError
from gapless.methods.kernel import nadaraya
from gapless.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class KsrmvResult:
    x: Floats
    """The points z: a vector in one dimension, else (q, d)."""
    f: NDArray[Any]
    """The estimate at each. NaN where no sample lies within 5 bandwidths along every axis."""
    h: Floats
    """The bandwidth along each axis."""
    n: int
    """The number of samples used."""


def ksrmv(
    x: ArrayLike,
    y: ArrayLike,
    h: ArrayLike | None = None,
    z: ArrayLike | None = None,
    *,
    tol: float = 1e-6,
) -> KsrmvResult:
    """The Nadaraya-Watson estimate with a Gaussian kernel, as in Yi Cao's MATLAB routine.

    New code should prefer `smooth`, which has less bias, a better bandwidth and standard errors.

    Parameters
    ----------
    x : (n, d) array, or (n,) for d = 1
    y : array of n values
        A matrix is read column by column, as MATLAB's y(:) is.
        Samples whose y is NaN are left out, but still get an estimate.
    h : float or d floats, optional
        The bandwidth. By default the rule of Bowman and Azzalini, which depends on y's units.
    z : (q, d) array, optional
        Where to estimate. By default at all of x.
    tol : float, default 1e-6
        A bound on the error at every point, in standard deviations of y.

    Examples
    --------
    >>> print(ksrmv([0, 1, 2], [1.0, np.nan, 3.0], h=1).f.round(2))
    [1.24 2.   2.76]
    """
    values, given = checks.floats("y", y).ravel("F"), columns("x", x)
    if len(given) == len(values) > 1 and len(given[0]) == 1:  # A row vector, as MATLAB has them.
        given = columns("x", np.ravel(x))
    axes = Axes((None,) * len(given))
    points = queries = axes.points("x", given.T if isinstance(given, np.ndarray) else x)
    if points.shape[1] != len(values):
        raise InputError(f"x has {points.shape[1]} samples, but y has {len(values)} values.")
    if z is None or (isinstance(z, list) and not z):  # [] leaves an argument unset, as for h.
        pass
    elif not np.size(z):
        queries = np.empty((len(points), 0))
    else:
        queries = axes.points(
            "z", np.ravel(z) if len(points) == 1 and np.shape(z)[:1] == (1,) else z
        )
    if (used := checks.complete_columns(points, values[None])) is not None:
        points, values = points.compress(used, axis=1), values[used]
    if not len(values):
        raise InputError("There is no valid sample: none has both its x and its y.")
    widths = (
        nadaraya.rule_of_thumb(points, values)
        if h is None or not np.size(h)
        else axes.lengths("h", h)
    )
    tolerance = checks.tolerance(tol)
    if not queries.size:
        f = np.empty(0)
    elif (placed := checks.complete_columns(queries)) is None:
        f = nadaraya.estimate(points, values, widths, queries, tolerance)
    else:
        f = np.full(len(placed), np.nan)
        f[placed] = nadaraya.estimate(
            points, values, widths, queries.compress(placed, axis=1), tolerance
        )
    return KsrmvResult(
        queries[0] if len(queries) == 1 else queries.T, checks.like(y, f), widths, len(values)
    )
