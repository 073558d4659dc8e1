"""Many records' gaps under their folds' Gaussians, in pieces that fit in memory."""

from typing import NamedTuple

import numpy as np

from gapless.methods.fill.covariance.conditional import Gaps
from gapless.methods.fill.covariance.gaussian import Gaussian
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints

# A record with m gaps has a conditional covariance of m² entries. So many of those take 128 MiB.
_MOST_ENTRIES = 2**24

# Each fold's records, and the Gaussian that fills them.
Folds = list[tuple[Ints, Gaussian]]


class Completion(NamedTuple):
    values: Floats
    variances: Floats
    # Each value's leave-one-out residual: its distance from what the record's other cells predict.
    # It is 0 in the gaps.
    residuals: Floats
    squared_residuals: Floats  # in standard errors


def batches(Z: Floats, folds: Folds) -> Folds:
    """The folds in pieces whose conditional covariances fit in memory."""
    pieces = []
    for rows, gaussian in folds:
        entries = (np.isnan(Z[rows]).sum(axis=1) ** 2).sum()
        pieces += [
            (part, gaussian)
            for part in np.array_split(rows, entries // _MOST_ENTRIES + 1)
            if len(part)
        ]
    return pieces


def complete(Z: Floats, folds: Folds) -> Completion:
    out = Completion(*np.empty((4, *Z.shape)))
    pieces = batches(Z, folds)

    def task(number: int) -> None:
        rows, gaussian = pieces[number]
        part, P = Z[rows], gaussian.precision
        x, given = gaussian.complete(part, Gaps(np.isnan(part)))
        out.values[rows] = x + gaussian.mean
        out.variances[rows] = given.variances(Z.shape[1])
        out.residuals[rows] = residuals = x @ P / P.diagonal()
        out.squared_residuals[rows] = residuals**2 * P.diagonal()

    threads.spread_over(task, len(pieces), Z.size * (Z.shape[1] + 100) * 2e-10 * (len(folds) > 1))
    return out
