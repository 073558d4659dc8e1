"""Standard errors: the equivalent kernel's sum of squares, times the local residual variance.

In a hole, the wider fit's own variance would be smaller than that outside, which is the wrong way
round. What is unknown there is the detail that the wide kernel smooths away, so the residual
variance about a fit as wide as the distance to the samples is added in full.
"""

import math

import numpy as np

from gapless.methods.kernel import correlation, samples
from gapless.methods.kernel.engine import Result
from gapless.methods.kernel.estimator import Data, Queries, estimate, wider_levels
from gapless.methods.kernel.gauss.moments import Grid
from gapless.methods.kernel.local import Extra, Request
from gapless.methods.kernel.samples import Gridded
from gapless.numerics.arrays import Floats

# The residual variance is averaged over a kernel wide enough for this many degrees of freedom,
# which makes a standard error good to about 8 %.
_DEGREES_OF_FREEDOM = 80
_LEAST_WIDENING = 1.5
# A query that needs a wider kernel lies up to three of its bandwidths from the nearest samples. In
# holes cut out of random fields, 90 % intervals then held 85 to 88 %; with 1 here, 56 to 79 %.
_HOLE_WIDENING = 3.0
# The tolerance of those averages and wide fits, whose own noise is far greater.
_ROUGH = 1e-2
# That of the fit, whatever the caller's: a residual divides its error by 1 − the leverage.
_FINE = 1e-5


def standard_errors(data: Data, request: Request, queries: Queries) -> Floats:
    """A row for each column of y."""
    request = request._replace(extra=Extra.VARIANCE, tolerance=_FINE)
    noise = correlation.along_axes(data.samples)
    first = data.fit(request, queries)
    holes, share = first.holes()
    at_samples = first if queries is data.places else data.fit(request, data.places)
    variance = _residual_variance(data, request, noise, at_samples, queries)
    factor = first.rows[-1] * noise.inflation(request.h * math.sqrt(2))
    errors = np.sqrt(variance * np.maximum(factor, 1e-300))  # The variance may be infinite.
    errors[:, holes] = np.where(share > 0, errors[:, holes], 0) * share
    for level in wider_levels(data, request, queries, holes, 1 - share):
        widths = data.geometry.capped(level.h * _HOLE_WIDENING)
        wider = request._replace(h=widths, tolerance=_ROUGH)
        at_samples = data.fit(wider, data.places)
        variance = _residual_variance(
            data, wider, correlation.Correlation(), at_samples, level.queries
        )
        errors[:, level.numbers] += (
            level.weight * np.sqrt(variance * (1 + level.rows[-1]))[:, level.picked]
        )
    return errors * data.samples.units.radius[:, None]


def _residual_variance(
    data: Data, request: Request, noise: correlation.Correlation, fit: Result, queries: Queries
) -> Floats:
    """Of a sample of unit weight, in scaled y, at the queries. `fit` is at the samples."""
    known, units, h = data.samples, data.samples.units, request.h
    columns = known.columns.reshape(len(known.columns), -1)
    v, (leverage, squares) = columns[0], fit.rows[-2:] * columns[0]
    # A residual's expected square is this share of its sample's variance.
    free = 1 - 2 * leverage + squares
    usable = (v > 0) & (free > 1e-3)
    usable[fit.holes()[0]] = False
    if (
        free[usable].sum() < 1
    ):  # The fit all but passes through the samples: all y's spread may be noise.
        spread = (
            np.var(columns[1:, v > 0] / v[v > 0], axis=1)
            if np.count_nonzero(v) > 1
            else np.full(len(columns) - 1, np.inf)
        )
        return np.repeat(
            spread[:, None], queries.size if isinstance(queries, Grid) else queries.shape[1], axis=1
        )

    v = v[usable]
    free = free[usable]
    leverage = leverage[usable].mean()
    squares = squares[usable].mean()
    fitted = (fit.rows[:-2, usable] - units.centre[:, None]) / units.radius[:, None]
    shared = 1 - 2 * leverage * noise.inflation(h) + squares * noise.inflation(h * math.sqrt(2))
    estimates = (
        (columns[1:, usable] / v - fitted) ** 2
        * (v / free)
        * (free.mean() / max(shared, 0.1 * free.mean()))
    )
    if isinstance(known, Gridded):
        spread_out = np.full((2, len(usable)), np.nan)
        spread_out[:, usable] = estimates[0], free
        residuals: Gridded | samples.Scattered = samples.gridded(
            known.grid, *spread_out.reshape(2, *known.grid.shape)
        )
    else:
        residuals = samples.scattered(known.points.compress(usable, axis=1), estimates, free)
    dimensions = max(int(np.count_nonzero(data.extent.span)) - data.extent.on_sphere, 1)
    short = _DEGREES_OF_FREEDOM * squares * noise.inflation(h) / free.mean()
    widths = data.geometry.capped(h * max(short ** (1 / dimensions), _LEAST_WIDENING))
    return estimate(
        Data(residuals, data.geometry, data.extent), Request(widths, 0, _ROUGH), queries
    ).clip(0)
