"""Gaussian EM with the regularized covariance of `terms.py`.

A model that has seen its own filled values trusts them. So the records are split into folds, each
filled with an S made from the others, and the weights climb the likelihood of held-out records.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gapless.methods.fill.covariance import scant, terms
from gapless.methods.fill.covariance.conditional import Gaps
from gapless.methods.fill.covariance.gaussian import Gaussian
from gapless.methods.fill.covariance.terms import Prior
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints

# Neighbouring records are alike, so in a series each fold is made of this many runs of records.
_RUNS_PER_FOLD = 6
# This many folds are filled side by side, and the next ones see their new values. Filling all at
# once would be Jacobi's iteration, which is slower and diverges on long gaps in trending data.
_AT_ONCE = 2
# With fewer records than this, the sample covariance gets a ridge.
_HANDFUL = 8
# A gap adds its conditional variance to S, but at most this multiple of its variable's variance.
_MOST_VARIANCE = 2.0
# In the S of any fold, a variable has at least this share of its variance over all records.
_LEAST_SHARE = 0.2
# The terms' weights change by factors, so a weight that reached 0 could never come back.
_LEAST_WEIGHT = 1e-9


class Schedule(NamedTuple):
    learning: int  # iterations that move the weights
    settling: int  # iterations after those
    hold_out: bool  # whether a fifth of the folds stays out of every S while they move
    easing: int = 0  # iterations in which equal weights turn into the given ones


class _Fold(NamedTuple):
    Z: Floats
    gaps: Gaps
    repeats: Floats


class _Moments(NamedTuple):
    """Of a fold's completed records."""

    records: float
    sums: Floats
    squares: Floats

    @property
    def variances(self) -> Floats:
        count = max(self.records, 1e-9)
        return self.squares.diagonal() / count - (self.sums / count) ** 2

    def less(self, other: _Moments) -> _Moments:
        return _Moments(
            self.records - other.records, self.sums - other.sums, self.squares - other.squares
        )


@dataclass(frozen=True, eq=False)
class Covariance:
    """A Gaussian for each fold, and what it takes to go on iterating."""

    folds: list[Gaussian]
    weights: Floats
    prior: Prior
    moments: list[_Moments]
    guesses: list[Floats]  # at each fold's leading modes

    @functools.cached_property
    def overall(self) -> Gaussian:
        """For records that none of the folds has seen."""
        means, covariances = zip(
            *((fold.mean, fold.covariance) for fold in self.folds), strict=True
        )
        return Gaussian(np.mean(means, axis=0), sum(covariances[1:], covariances[0]) / len(means))


def fit(
    parts: list[Floats], prior: Prior, schedule: Schedule, weights: Floats | None = None
) -> Covariance:
    """`parts` holds each fold's standardized records."""
    count = prior.size
    # The gaps start at the mean of the known values. They could start at 0, the mean by which the
    # data were standardized, but that mean has seen the values that validation hides.
    counts = np.sum([np.sum(~np.isnan(Z), axis=0) for Z in parts], axis=0).clip(1)
    mean = np.sum([np.nansum(Z, axis=0) for Z in parts], axis=0) / counts * (not prior.pooled)
    moments = []
    for Z in parts:
        x = np.where(np.isnan(Z), mean, Z)
        moments.append(_Moments(len(x), x.sum(axis=0), x.T @ x + np.diag(np.isnan(Z).sum(axis=0))))
    start = Covariance(
        [],
        np.full(count, 1 / count) if weights is None else weights,
        prior,
        moments,
        _guesses(parts),
    )
    return iterate(start, parts, schedule, [np.ones(len(Z)) for Z in parts])


def fit_from(parts: list[Floats], prior: Prior, weights: Floats, stationary: Floats) -> Covariance:
    """With known weights, from one fill by other tiles' `stationary` model.

    A further pass of EM moved the error by 1.5 % either way, and took a sixth of a tile's time.
    """
    moments = _first_moments(parts, terms.of_kernels(stationary, prior), prior.pooled)
    mixed, total = terms.mix(weights, prior), _add(moments)
    gaussians, guesses = [], _guesses(parts)[:1]
    for own in moments:
        gaussian, _, _, guess = _gaussian(total.less(own), total, guesses[-1], mixed, prior)
        gaussians.append(gaussian)
        guesses.append(guess)
    gaussians = scant.mended(gaussians, parts, [np.ones(len(Z)) for Z in parts], prior)
    return Covariance(gaussians, weights, prior, moments, guesses[1:])


def _first_moments(parts: list[Floats], covariance: Floats, pooled: bool) -> list[_Moments]:
    """Of the records as a fixed covariance completes them, about the mean that is then likeliest.

    A variable that was seen in one season only has the wrong mean, which EM is slow to mend.
    """
    p = len(covariance)
    first, mean = Gaussian(np.zeros(p), covariance), np.zeros(p)
    done = [first.complete(Z, Gaps(np.isnan(Z))) for Z in parts]
    P = first.precision
    summed = [given.summed(p) for _, given in done]
    n = sum(map(len, parts))
    if not pooled:  # Generalized least squares, with a tenth of a record's worth of pull to 0.
        information = (n + 0.1) * np.eye(p) - sum(summed) @ P
        mean = np.linalg.solve(information, sum(x.sum(axis=0) for x, _ in done))
    moments = []
    for (x, given), Q in zip(done, summed, strict=True):
        x += given.times(np.broadcast_to(mean @ P, x.shape).copy())
        moments.append(_Moments(len(x), x.sum(axis=0), x.T @ x + Q))
    return moments


def _guesses(parts: list[Floats]) -> list[Floats]:
    return [np.nan_to_num(parts[f - 1][: 2 * terms.MODES]).T for f in range(len(parts))]


def iterate(
    model: Covariance, parts: list[Floats], schedule: Schedule, repeats: list[Floats]
) -> Covariance:
    """Go on from a model, with each record counted so many times."""
    folds = [_Fold(Z, Gaps(np.isnan(Z)), counts) for Z, counts in zip(parts, repeats, strict=True)]
    pace = np.ones(len(model.weights))
    before = np.zeros(len(model.weights))
    for iteration in range(schedule.learning + schedule.settling):
        learning = iteration < schedule.learning
        held = len(parts) // 5 * (learning and schedule.hold_out)
        # The first fills are too rough for a sharp model, so known weights are reached gradually.
        eased = min(iteration / schedule.easing, 1) if schedule.easing else 1
        weights = model.weights**eased / len(pace) ** (1 - eased)
        judges = range(0 if not learning else held or len(parts))
        passed, (fits, expected) = _pass(model, weights, folds, held, judges)
        # Each weight is multiplied by how much of its term the held-out records show, over how much
        # the model expects. While a weight keeps moving the same way, its `pace` grows.
        change = np.log(
            np.divide(fits, expected, out=np.ones(len(fits)), where=(fits > 0) & (expected > 0))
        )
        pace = np.where(change * before > 0, np.minimum(1.5 * pace, 6), np.maximum(pace / 3, 1))
        weights = np.maximum(model.weights * np.exp(np.clip(pace * change, -2.5, 1)), _LEAST_WEIGHT)
        model, before = replace(passed, weights=weights), change
    return replace(model, folds=scant.mended(model.folds, parts, repeats, model.prior))


class _Step(NamedTuple):
    gaussian: Gaussian
    moments: _Moments
    guess: Floats
    gradient: Floats


def _pass(
    model: Covariance, weights: Floats, folds: list[_Fold], held: int, judges: range
) -> tuple[Covariance, Floats]:
    """Fill each fold from the others, less the first `held`. The `judges` give the gradient."""
    prior, p = model.prior, len(model.prior.unit)
    mixed = terms.mix(weights, prior)
    total = _add(model.moments[held:])
    whole = _add([total, *model.moments[:held]])

    def step(f: int) -> _Step:
        Z, gaps, repeats = folds[f]
        others = total if f < held else total.less(model.moments[f])
        gaussian, R, L, guess = _gaussian(others, whole, model.guesses[f], mixed, prior)
        x, given = gaussian.complete(Z, gaps)
        Q, gradient = given.summed(p), np.zeros((2, len(weights)))
        if f in judges:
            gradient = terms.gradient(R, L, gaussian.precision, x, Q, prior)
        x += gaussian.mean
        _cap_variances(Q, gaps, prior)
        Q *= repeats.sum() / max(len(Z), 1)
        Q += (x.T * repeats) @ x
        return _Step(gaussian, _Moments(repeats.sum(), repeats @ x, Q), guess, gradient)

    seconds = sum(fold.Z.size + 2 * p * p for fold in folds) * p * 1e-10 / len(folds)
    steps: list[_Step] = []
    for first in range(0, len(folds), _AT_ONCE):
        count = min(_AT_ONCE, len(folds) - first)
        steps.extend(threads.spread_over(lambda k: step(len(steps) + k), count, seconds * count))
        for f in range(max(first, held), len(steps)):
            total = total.less(model.moments[f].less(steps[f].moments))
    gaussians, moments, guesses, gradients = (list(part) for part in zip(*steps, strict=True))
    return Covariance(gaussians, weights, prior, moments, guesses), np.sum(gradients, axis=0)


def _cap_variances(Q: Floats, gaps: Gaps, prior: Prior) -> None:
    """Σ is wider than S, as it allows for S's own error. A variable that is mostly gaps would get
    that back through Q in every iteration, and its variance would grow without end."""
    most = _MOST_VARIANCE * gaps.counts
    if prior.kernels is not None:
        most *= np.maximum(prior.unit**2, 1)
    if (over := Q.diagonal() > most).any():
        shrunk = np.sqrt(np.divide(most, Q.diagonal(), out=np.ones(len(Q)), where=over))
        Q *= np.outer(shrunk, shrunk)


def _gaussian(
    moments: _Moments,
    whole: _Moments,
    guess: Floats,
    mixed: terms.Mixed,
    prior: Prior,
) -> tuple[Gaussian, Floats, Floats, Floats]:
    """The model for this part of the `whole`; then R, L and a better guess at the leading modes."""
    mean, S = _sample_covariance(moments, prior)
    # A variable may be constant but for one event. The other folds then give it no variance, and
    # the fold that holds the event would take it for impossible.
    np.fill_diagonal(S, np.maximum(S.diagonal(), _LEAST_SHARE * whole.variances))
    W, guess = terms.leading(S, guess)
    L = W @ W.T
    R = np.subtract(S, L, out=S)
    return Gaussian(mean, terms.covariance(R, L, mixed, prior)), R, L, guess


def _add(moments: list[_Moments]) -> _Moments:
    return _Moments(*(sum(parts[1:], parts[0]) for parts in zip(*moments, strict=True)))


def _sample_covariance(moments: _Moments, prior: Prior) -> tuple[Floats, Floats]:
    count, sums, squares = moments
    if count < 1.5 and (count < 0.5 or not prior.pooled):
        return np.zeros(len(sums)), np.eye(len(sums))
    mean = 0 * sums if prior.pooled else sums / count
    S = (squares - np.outer(count * mean, mean)) / (count - (not prior.pooled))
    # A few records may agree on a variable by chance. The fill would divide by its tiny variance.
    S.flat[:: len(S) + 1] += 1e-10 + max(_HANDFUL - count, 0) / (4 * count) * (not prior.pooled)
    return mean, S


def split(n: int, folds: int, ordered: bool, rng: np.random.Generator) -> list[Ints]:
    """Each fold's records: several runs of them in a series, else any."""
    fold = (
        np.arange(n) // max(n // (_RUNS_PER_FOLD * folds), 1) % folds
        if ordered
        else rng.permutation(n) % folds
    )
    return [np.flatnonzero(fold == f) for f in range(min(folds, n))]
