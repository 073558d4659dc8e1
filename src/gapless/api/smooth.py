"""`smooth`: local polynomial regression with a Gaussian kernel."""

from collections.abc import Hashable, Sequence
from typing import Any

from gapless.api.smoothing import arrays
from gapless.api.smoothing.arrays import Options, SmoothResult
from gapless.data import checks, matrix
from gapless.data.codes import Screen
from gapless.data.matrix import Hints
from gapless.errors import InputError

__all__ = ["SmoothResult", "smooth"]


def smooth(
    y: Any,
    x: Any = None,
    *,
    at: Any = None,
    grid: Any = None,
    bandwidth: Any = None,
    degree: int = 1,
    tol: float = 1e-6,
    weights: Any = None,
    periodic: Any = None,
    sphere: bool | tuple[int, int] | None = None,
    dim: Hashable | Sequence[Hashable] | None = None,
    by: Hashable | Sequence[Hashable] | None = None,
    missing: Any = None,
    trust_values: bool = False,
) -> SmoothResult:
    """Smooth noisy values, and fill their gaps, by local polynomial regression.

    Parameters
    ----------
    y : array, Series, DataFrame, DataArray or Dataset
        With x: (n,), or (n, c) for several columns. Without: an array of any dimension, smoothed
        on its own grid, or labelled data, smoothed along their labels. NaN or a mask marks a gap.
    x : (n,) or (n, d) array, DataFrame, or tuple of d vectors, or names in y, optional
        The samples' coordinates: numbers, dates or durations. A sample with a missing coordinate
        is left out, and its result is NaN.
    at : like x, optional
        Points at which to estimate. By default the samples.
    grid : sequence of d vectors, optional
        With x: estimate on the product of these axes. Without: the array's own axes, which are
        otherwise 0, 1, 2, ….
    bandwidth : one value or d values, optional
        The kernel's standard deviation; a duration along time. By default cross-validated.
    degree : {0, 1, 2}, default 1
        A local mean, line or parabola.
    tol : float, default 1e-6
        A bound on the numerical error at every point, in standard deviations of y.
    weights : (n,) array, or of y's shape without x, optional
        Each sample's precision, 1 / variance, in any units. 0 or NaN leaves a sample out.
    periodic : dict of axis to period, optional
        Axes that wrap around. With one axis, the period alone will do.
    sphere : bool or (int, int), optional
        The axes of longitude and latitude in degrees; True stands for (0, 1). They share one
        bandwidth, in degrees of arc. By default, those that xarray data declare.
    dim : name or names, optional
        The dimensions of xarray data to smooth along; by default all, or those of `bandwidth`.
        For labelled data, `at`, `grid`, `bandwidth` and `periodic` may be dicts by name.
    by : name or names, optional
        The columns of a DataFrame that name groups of rows to smooth apart. Along its time, those
        that tell the rows of a long table apart.
    missing, trust_values
        Codes for gaps, as for `fill`.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.arange(5.0)
    >>> print(smooth([1, 3, np.nan, 7, 9], x, bandwidth=1).values.round(3))
    [1. 3. 5. 7. 9.]
    """
    options = Options(at, grid, bandwidth, degree, tol, weights, periodic, sphere)
    hints = Hints(by=matrix.names_of(by), missing=missing, trust_values=bool(trust_values))
    if (library := matrix.library_of(y)) != "pandas" and by is not None:
        raise InputError("by names columns, so it needs a DataFrame.")
    if library == "xarray":
        from gapless.api.smoothing import cubes

        return cubes.run(y, x, dim, options, hints)
    if dim is not None:
        raise InputError("dim names dimensions, so it needs data from xarray.")
    if library == "pandas":
        from gapless.api.smoothing import frames

        return frames.run(y, x, options, hints)
    screen, values = Screen(missing, trust_values), checks.converted("y", y)
    cleared = screen.cleared_array(values, is_table=values.ndim == 2 and x is not None)
    return arrays.run(checks.like(y, cleared) if screen.report() else y, x, options)
