"""Forms of feature that more than one stage offers to calibration."""

import numpy as np

from gapless.methods.fill.predictions import Predictions
from gapless.methods.fill.stages.protocol import Query
from gapless.numerics.arrays import Floats, Ints


def disagreement(estimate: Floats, first: Floats, log_spread: Floats) -> Floats:
    """How far an estimate lies from the first, in that one's standard errors, as a logarithm."""
    return np.log1p(((estimate - first) * np.exp(-log_spread)) ** 2) / 2


def advantage(log_spread: Floats, query: Query) -> Floats:
    """How far a rival's standard error lies below the earlier stages', as a logarithm.

    Where it lies far above, the rival has no say, and so it tells nothing about the error.
    """
    return np.minimum(log_spread - Predictions(query.earlier).log_spread, 1.0)


def log_rms(squares: Floats, counts: Floats | Ints) -> Floats:
    """The logarithm of the rms of standardized residuals, from the sum of their squares.

    Two made-up residuals of moderate size are added, so that few real ones give no extreme value.
    """
    return np.log((np.maximum(squares, 0) + 1) / (np.maximum(counts, 0) + 2)) / 2
