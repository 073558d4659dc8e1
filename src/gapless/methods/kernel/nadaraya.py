"""The Nadaraya-Watson estimate as `ksrmv` defines it: no wider kernel in holes, but NaN."""

import math

import numpy as np

from gapless.methods.kernel import engine, samples
from gapless.methods.kernel.estimator import data
from gapless.methods.kernel.gauss.direct import nearest_in_box
from gapless.methods.kernel.geometry import geometry
from gapless.methods.kernel.local import COVERAGE, Request, local, reach
from gapless.numerics import threads
from gapless.numerics.arrays import Floats

# A query without a sample within this many bandwidths along every axis has no estimate.
BOX = 5.0
# The median absolute deviation of a unit normal, to the digits that the MATLAB routine has.
_NORMAL_MAD = 0.6745


def rule_of_thumb(x: Floats, y: Floats) -> Floats:
    """After Bowman and Azzalini (1997), for x of shape (d, n)."""
    d, n = x.shape

    def spread(values: Floats) -> float:
        deviation = np.median(abs(values - np.median(values))) / _NORMAL_MAD
        # A constant needs no bandwidth in particular.
        return float(deviation or (np.ptp(values) and values.std(ddof=1)) or 1.0)

    spreads = np.sqrt(list(threads.imap(spread, [y, *x]) if n > 20_000 else map(spread, [y, *x])))
    return spreads[0] * spreads[1:] * (4 / ((d + 2) * n)) ** (1 / (d + 4))


def estimate(x: Floats, y: Floats, h: Floats, z: Floats, tolerance: float) -> Floats:
    """x is (d, n), and z is (d, q) or x itself. All are finite."""
    known = samples.scattered(x, y[None], None)
    whole = data(known, geometry(x, {}, None))
    request = Request(h, 0, tolerance)
    if z is not x:  # Above this coverage, some sample must lie in the box.
        sure = max(2 * len(y) * math.exp(-(BOX**2) / 2), COVERAGE[1])
        request = request._replace(coverage=(0.9 * sure, sure))
    result = whole.fit(request, z)
    f, far = result.rows[0], result.holes()[0]
    if len(far):
        tree, z = known.sorted(h)[1], z.take(far, axis=1)
        parts = threads.split(len(far), len(far) * 1e-6 * len(x))
        shifts = np.concatenate(
            [*threads.imap(lambda part: nearest_in_box(tree, h, z[:, part].copy(), BOX), parts)]
        )
        boxed, request = np.isfinite(shifts), Request(h, 0, tolerance)
        fit = local(known, whole.extent, request, reach(len(y), 1, known.units.spread, request))
        f[far] = np.nan
        if boxed.any():
            f[far[boxed]] = engine.far_from_samples(
                fit, known, z.compress(boxed, axis=1), shifts[boxed]
            )[0]
    return f
