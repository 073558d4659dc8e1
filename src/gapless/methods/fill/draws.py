"""How the gaps' errors vary together: the conditional noise, and the model's own uncertainty."""

from collections.abc import Sequence

import numpy as np

from gapless.methods.fill.covariance import em
from gapless.methods.fill.covariance.completion import Folds, batches, complete
from gapless.methods.fill.covariance.conditional import Gaps, condition
from gapless.methods.fill.covariance.em import Schedule
from gapless.methods.fill.stages.across import Across
from gapless.methods.fill.stages.along_time import AlongTime
from gapless.methods.fill.stages.protocol import Stage, find
from gapless.numerics.arrays import Bools, Floats

# Along time a gap's variance is known only from the draws, so at least this many are made.
_FEWEST = 16
_MOST_ITERATIONS = 25


def white_noise(
    count: int, shape: tuple[int, ...], timed: bool, rng: np.random.Generator
) -> Floats:
    """What `scores` needs for so many draws of records that have this shape."""
    return rng.normal(size=(max(count, _FEWEST * timed), *shape))


def scores(
    stages: Sequence[Stage], transform: int, asked: Bools, noise: Floats, seed: int | None
) -> Floats:
    """(draw, cell), of unit variance, from white noise (draw, n, p) and the Gaussian model.

    With a seed, each draw also refits the mean and the covariance by the Bayesian bootstrap.
    """
    fit = find(Across, stages).fits[transform]
    Z, variances = fit.Z, fit.completion.variances[asked]
    if not any(isinstance(stage, AlongTime) for stage in stages):
        found = conditional_noise(Z, fit.folds(), noise)[:, asked] / np.sqrt(variances)
    else:
        series = find(AlongTime, stages).series(transform, np.isnan(Z))
        found = np.array(
            [series.solve(np.zeros(Z.shape), series.push(white))[asked] for white in noise]
        )
        found /= np.sqrt(np.mean(found**2, axis=0))
    if seed is None or not found.size:
        return found
    rng = np.random.default_rng(seed)
    parts = [Z[fold] for fold in fit.training]
    # EM forgets its start by about the share that is missing, at each iteration.
    known = max(float(np.mean(~np.isnan(np.vstack(parts)), axis=0).min()), 0.01)
    schedule = Schedule(
        0, min(1 + round(2 / known), _MOST_ITERATIONS if Z.shape[1] < 100 else 4), False
    )
    shifts = np.empty(found.shape)
    for shift in shifts:
        repeats = [rng.exponential(size=len(part)) for part in parts]
        refitted = em.iterate(fit.model, parts, schedule, repeats)
        values = complete(Z, list(zip(fit.rows, refitted.folds, strict=True))).values
        shift[:] = (values - fit.completion.values)[asked] / np.sqrt(variances)
    shares = np.mean(shifts**2, axis=0) if len(shifts) >= 10 else np.mean(shifts**2)
    return (found + shifts) / np.sqrt(1 + shares)


def conditional_noise(Z: Floats, folds: Folds, noise: Floats) -> Floats:
    """T (Σ^(−½) ξ)_m, whose covariance is T, for each draw ξ of the white noise."""
    out = np.empty(noise.shape)
    for rows, gaussian in batches(Z, folds):
        given = condition(gaussian.precision, Gaps(np.isnan(Z[rows])), gaussian.covariance)
        for white, into in zip(noise, out, strict=True):
            into[rows] = given.times(white[rows] @ gaussian.whitener)
    return out
