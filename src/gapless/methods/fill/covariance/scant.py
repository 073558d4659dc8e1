"""Variables with far fewer values than the rest get a regression of their own.

EM learns about a variable only at the pace of its known share, since its own fills outvote its
values. A ridge regression on the other variables, over the records that have it, needs no
iterations. The two are weighed by their errors on values that they have not seen.
"""

from typing import NamedTuple

import numpy as np

from gapless.methods.fill.covariance.conditional import Gaps
from gapless.methods.fill.covariance.gaussian import Gaussian
from gapless.methods.fill.covariance.terms import Prior
from gapless.numerics import linalg
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.numerics.inverses import inverse

# A variable is scant if it has less than this share of the fullest variable's values. At that share
# EM and the regression fill equally well. With fewer values than the second number, neither can.
_SHARE, _FEWEST = 0.6, 3
# With places, the kernels of distance help EM. A variable is then scant only below this share, and
# below this number of values.
_SHARE_WITH_PLACES, _MOST_WITH_PLACES = 0.08, 40
# The predictors are this many leading modes of the other variables. To test the regression, the
# values are cut into this many runs, which are left out in turn.
_MODES, _RUNS = 64, 8
# The ridges to choose among, for each record.
_RIDGES = np.geomspace(1e-7, 1e3, 41)
# Bounds on the regression's residual variance, as multiples of the variable's own variance.
_LEAST_VARIANCE, _MOST_VARIANCE = 1e-7, 4.0


class _Split(NamedTuple):
    """A Gaussian as that of the rest, and the scant variables' regression on them."""

    rest: Gaussian
    coefficients: Floats  # the intercepts, and under them the slopes
    residual: Floats  # a covariance

    @staticmethod
    def of(whole: Gaussian, scant: Bools) -> _Split:
        rest = Gaussian(whole.mean[~scant], whole.covariance[np.ix_(~scant, ~scant)])
        residual = inverse(whole.precision[np.ix_(scant, scant)])
        slopes = -whole.precision[np.ix_(~scant, scant)] @ residual
        return _Split(rest, np.vstack([whole.mean[scant] - rest.mean @ slopes, slopes]), residual)

    def joined(
        self, scant: Bools, coefficients: Floats, variances: Floats, kept: Floats
    ) -> Gaussian:
        """With another regression, whose residuals keep these shares of their correlations."""
        rest, slopes = self.rest, coefficients[1:]
        across = rest.covariance @ slopes
        scale = np.sqrt(kept * variances / self.residual.diagonal())
        within = slopes.T @ across + self.residual * np.outer(scale, scale)
        within += np.diag((1 - kept) * variances + _LEAST_VARIANCE * within.diagonal())
        mean = np.append(rest.mean, coefficients[0] + rest.mean @ slopes)
        C = np.block([[rest.covariance, across], [across.T, linalg.mirror(within)]])
        back = np.argsort(np.argsort(scant, kind="stable"))
        return Gaussian(mean[back], C[np.ix_(back, back)])


def mended(
    folds: list[Gaussian], parts: list[Floats], repeats: list[Floats], prior: Prior
) -> list[Gaussian]:
    """`parts` holds each fold's records, which count `repeats` times."""
    counts = np.sum([np.count_nonzero(~np.isnan(Z), axis=0) for Z in parts], axis=0)
    most = _SHARE * counts.max()
    if prior.kernels is not None:
        most = min(_SHARE_WITH_PLACES * counts.max(), _MOST_WITH_PLACES)
    scant = (counts >= _FEWEST) & (counts < most)
    if prior.pooled or not scant.any():
        return folds
    splits = [_Split.of(fold, scant) for fold in folds]
    # The predictors' own gaps are all filled by one fold's Gaussian. If each fold used its own, the
    # regression would learn the differences between the folds.
    rest = splits[0].rest
    known = [_predictors(rest, Z.compress(~scant, axis=1)) for Z in parts]
    coefficients = np.array([split.coefficients for split in splits])
    Y = np.vstack(parts)[:, scant]
    em_misses = Y - np.vstack(list(map(np.matmul, known, coefficients, strict=False)))
    modes, neglected = _leading_modes(rest)
    if prior.kernels is None:
        # EM's errors look smaller than they are, since a value reaches its own fold's covariance
        # through the other folds' fills. That matters more, the fewer values there are.
        em_misses *= 1 + modes.shape[1] / counts[scant]
    records = _Records(
        np.vstack(known) @ modes,
        np.concatenate(repeats),
        np.repeat(np.arange(len(parts)), list(map(len, parts))),
    )
    variances, kept = np.empty((2, Y.shape[1]))
    for j, has in enumerate(~np.isnan(Y.T)):
        some = _Records(*(part[has] for part in records))
        own, own_misses = _regress(some, Y[has, j], len(folds), neglected)
        misses = np.array([own_misses, em_misses[has, j]])
        shares = 1 / (np.sum(misses**2, axis=1) + 1e-12)
        shares /= shares.sum()
        coefficients[..., j] = shares[0] * own @ modes.T + shares[1] * coefficients[..., j]
        variances[j] = np.sum((shares @ misses) ** 2) / max(len(own_misses) - 3, 1)
        # Where EM has not converged, its residuals still hold signal, and so look correlated. Their
        # correlations are kept only as far as EM's regression is trusted.
        kept[j] = min(2 * shares[1], 0.99)
    variances = variances.clip(_LEAST_VARIANCE, _MOST_VARIANCE)
    return [
        s.joined(scant, own, variances, kept) for s, own in zip(splits, coefficients, strict=True)
    ]


def _predictors(gaussian: Gaussian, Z: Floats) -> Floats:
    x = gaussian.complete(Z, Gaps(np.isnan(Z)))[0]
    return np.column_stack([np.ones(len(Z)), x + gaussian.mean])


def _leading_modes(gaussian: Gaussian) -> tuple[Floats, float]:
    """After a column for the intercept. Also the variance of all the other modes."""
    d, V = linalg.eigenpairs(gaussian.covariance)
    modes = np.eye(len(d) + 1, min(len(d), _MODES) + 1)
    modes[1:, 1:] = V[:, :_MODES]
    return modes, float(d[_MODES:].clip(0).sum())


class _Records(NamedTuple):
    design: Floats
    weights: Floats
    folds: Ints


def _regress(records: _Records, y: Floats, folds: int, least_ridge: float) -> tuple[Floats, Floats]:
    """Each fold's coefficients, and the error at each value when its run is left out.

    A fold's own values are left out of its coefficients, unless it holds most of them.
    """
    design, weights, fold_of = records
    A = np.column_stack([design, y]) * np.sqrt(weights / weights.mean())[:, None]
    gram = A.T @ A
    penalty = np.diag(np.append(0, np.full(design.shape[1] - 1, _ridge(gram, least_ridge))))

    def without(groups: Ints, count: int) -> Floats:
        parts = (A[groups == k] for k in range(count))
        G = np.array([gram - part.T @ part * (2 * len(part) <= len(A)) for part in parts])
        return np.linalg.solve(G[:, :-1, :-1] + penalty, G[:, :-1, -1:])[..., 0]

    run_of = np.arange(len(y)) * _RUNS // len(y)
    return without(fold_of, folds), y - np.sum(design * without(run_of, _RUNS)[run_of], axis=1)


def _ridge(gram: Floats, least: float) -> float:
    """By the posterior mean of its logarithm. `gram` is that of ones, the predictors and y."""
    n = gram[0, 0]
    centred = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:] / n)
    d, V = np.linalg.eigh(centred[:-1, :-1])
    d, ridges = d.clip(0), least + n * _RIDGES[:, None]
    left = centred[-1, -1] - np.sum((centred[-1, :-1] @ V) ** 2 / (d + ridges), axis=1)
    deviance = (n - 1) * np.log(left.clip(1e-12)) + np.log1p(d / ridges).sum(axis=1)
    return np.exp(np.average(np.log(ridges[:, 0]), weights=np.exp((deviance.min() - deviance) / 2)))
