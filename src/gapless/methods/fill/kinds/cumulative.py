"""Totals that never fall, such as a meter's, unless they are reset."""

import itertools

import numpy as np

from gapless.numerics.arrays import Floats


def rising(filled: Floats, known: Floats) -> Floats:
    """The filled series, made never to fall. Both are in the order of time.

    A gap across which the known values fall holds a reset, and is left as it is.
    """
    seen, out = np.flatnonzero(~np.isnan(known)), filled.copy()
    resets = np.flatnonzero(np.diff(known[seen]) < 0)
    edges = [0, *np.column_stack([seen[resets] + 1, seen[resets + 1]]).ravel(), len(known)]
    for start, stop in itertools.batched(edges, 2, strict=True):
        given = known[start:stop]
        before, after = np.fmax.accumulate(given), np.fmin.accumulate(given[::-1])[::-1]
        between = np.fmin(np.fmax(filled[start:stop], before), after)
        # Either running extreme alone would push every dip, or every peak, one way.
        both = np.fmax.accumulate(between) + np.fmin.accumulate(between[::-1])[::-1]
        out[start:stop] = np.where(np.isnan(given), both / 2, given)
    return np.where(np.isnan(filled), np.nan, out)
