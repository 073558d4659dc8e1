"""Across variables: Gaussian EM with a covariance that kernels regularize.

The expected sample covariance S is split into its leading modes L and the rest R, whose standard
deviations are D. The model is a sum of parts with non-negative weights:

    S, D², L, and R ∘ A for each taper A; with places also D K D and K itself, for each kernel K

With places the tapers are those kernels of distance. Without, they are powers of R's correlation.

A model that has seen its own filled values trusts them. So the records are split into folds, each
filled with an S made from the others, and the weights climb the likelihood of held-out records.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gapless.numerics import linalg, threads
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.conditional import Conditional, condition, inverse
from gapless.numerics.patterns import Patterns, group

_RUNS_PER_FOLD = 6
# So many folds are filled side by side, and the next ones see their new values. All at once would
# be Jacobi's iteration, which is slower and diverges on long gaps in strongly trending data.
_AT_ONCE = 2
_MODES = 8
_POWERS = 2, 8, 32
_LEAST_WEIGHT = 1e-9


class Prior(NamedTuple):
    kernels: Floats | None
    unit: Floats  # each variable's standardized size of one step in the data's common unit
    # With too few records for a variable's own mean and spread, all variables share those, S is
    # taken about 0, and D is 1.
    pooled: bool


class Schedule(NamedTuple):
    learning: int  # iterations that move the weights
    settling: int  # iterations after those
    hold_out: bool  # whether a fifth of the folds stays out of every S while they move
    easing: int = 0  # iterations from equal weights to the given ones


@dataclass(frozen=True, eq=False)
class Gaussian:
    mean: Floats
    covariance: Floats

    @functools.cached_property
    def precision(self) -> Floats:
        return inverse(self.covariance.copy())

    @functools.cached_property
    def whitener(self) -> Floats:
        """Σ^(−½). Being symmetric, it is nearly the same in every fold and in overlapping tiles."""
        d, V = np.linalg.eigh(self.covariance)
        root = V * d.clip(_LEAST_WEIGHT**1.5) ** -0.25
        return root @ root.T

    def complete(self, Z: Floats, patterns: Patterns) -> tuple[Floats, Conditional]:
        """The records less the mean, with their gaps at the conditional mean."""
        given, x = condition(self.precision, patterns), np.nan_to_num(Z - self.mean)
        return x - given.times(x @ self.precision), given


class _Moments(NamedTuple):
    """Of a fold's completed records."""

    records: float
    sums: Floats
    squares: Floats

    def less(self, other: "_Moments") -> "_Moments":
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
    count = 3 + (len(_POWERS) if prior.kernels is None else 3 * len(prior.kernels))
    # The gaps start at the mean of what is known. 0 would recall values hidden for validation.
    counts = np.sum([np.sum(~np.isnan(Z), axis=0) for Z in parts], axis=0).clip(1)
    mean = np.sum([np.nansum(Z, axis=0) for Z in parts], axis=0) / counts * (not prior.pooled)
    moments = []
    for Z in parts:
        x = np.where(np.isnan(Z), mean, Z)
        moments.append(_Moments(len(x), x.sum(axis=0), x.T @ x + np.diag(np.isnan(Z).sum(axis=0))))
    guesses = [np.nan_to_num(parts[f - 1][: 2 * _MODES]).T for f in range(len(parts))]
    start = Covariance(
        [], np.full(count, 1 / count) if weights is None else weights, prior, moments, guesses
    )
    return iterate(start, parts, schedule, [np.ones(len(Z)) for Z in parts])


def iterate(
    model: Covariance, parts: list[Floats], schedule: Schedule, repeats: list[Floats]
) -> Covariance:
    """Go on from a model, with each record counted so many times."""
    folds = [_Fold(Z, group(np.isnan(Z)), counts) for Z, counts in zip(parts, repeats, strict=True)]
    pace, before = np.ones(len(model.weights)), np.zeros(len(model.weights))
    for iteration in range(schedule.learning + schedule.settling):
        learning = iteration < schedule.learning
        held = len(parts) // 5 * (learning and schedule.hold_out)
        # Known weights are eased into, since the first fills are too rough for a sharp model.
        eased = min(iteration / schedule.easing, 1) if schedule.easing else 1
        weights = model.weights**eased / len(pace) ** (1 - eased)
        judges = range(0 if not learning else held or len(parts))
        passed, (fits, expected) = _pass(model, weights, folds, held, judges)
        # The plain step multiplies w by the ratio of the two terms. It is lengthened while it
        # keeps its direction.
        change = np.log(
            np.divide(fits, expected, out=np.ones(len(fits)), where=(fits > 0) & (expected > 0))
        )
        pace = np.where(change * before > 0, np.minimum(1.5 * pace, 6), np.maximum(pace / 3, 1))
        weights = np.maximum(model.weights * np.exp(np.clip(pace * change, -2.5, 1)), _LEAST_WEIGHT)
        model, before = replace(passed, weights=weights), change
    return model


class _Fold(NamedTuple):
    Z: Floats
    patterns: Patterns
    repeats: Floats


class _Step(NamedTuple):
    gaussian: Gaussian
    moments: _Moments
    guess: Floats
    terms: Floats


def _pass(
    model: Covariance, weights: Floats, folds: list[_Fold], held: int, judges: range
) -> tuple[Covariance, Floats]:
    """Fill each fold from the others, less the first `held`. The `judges` give the gradient."""
    prior, p = model.prior, len(model.prior.unit)
    mixed, total = _mix(weights, prior), _add(model.moments[held:])

    def step(f: int) -> _Step:
        Z, patterns, repeats = folds[f]
        mean, S = _sample_covariance(total if f < held else total.less(model.moments[f]), prior)
        W, guess = _leading(S, model.guesses[f])
        L = W @ W.T
        R = np.subtract(S, L, out=S)
        gaussian = Gaussian(
            mean, _regularized(R, weights, mixed, prior) + (weights[0] + weights[2]) * L
        )
        x, given = gaussian.complete(Z, patterns)
        Q, terms = given.summed(p), np.zeros((2, len(weights)))
        if f in judges:
            terms = _likelihood_terms(R, L, gaussian.precision, x, Q, prior)
        x += mean
        Q *= repeats.sum() / max(len(Z), 1)
        Q += (x.T * repeats) @ x
        return _Step(gaussian, _Moments(repeats.sum(), repeats @ x, Q), guess, terms)

    seconds = sum(fold.Z.size + 2 * p * p for fold in folds) * p * 1e-10 / len(folds)
    steps: list[_Step] = []
    for first in range(0, len(folds), _AT_ONCE):
        count = min(_AT_ONCE, len(folds) - first)
        steps.extend(threads.spread_over(lambda k: step(len(steps) + k), count, seconds * count))
        for f in range(max(first, held), len(steps)):
            total = total.less(model.moments[f].less(steps[f].moments))
    gaussians, moments, guesses, terms = (list(part) for part in zip(*steps, strict=True))
    return Covariance(gaussians, weights, prior, moments, guesses), np.sum(terms, axis=0)


def _add(moments: list[_Moments]) -> _Moments:
    return _Moments(*(sum(parts[1:], parts[0]) for parts in zip(*moments, strict=True)))


def _sample_covariance(moments: _Moments, prior: Prior) -> tuple[Floats, Floats]:
    count, sums, squares = moments
    if count < 1.5 and (count < 0.5 or not prior.pooled):
        return np.zeros(len(sums)), np.eye(len(sums))
    mean = 0 * sums if prior.pooled else sums / count
    S = (squares - np.outer(count * mean, mean)) / (count - (not prior.pooled))
    S.flat[:: len(S) + 1] += 1e-10
    return mean, S


def _leading(S: Floats, guess: Floats) -> tuple[Floats, Floats]:
    """W such that W Wᵀ is what the leading modes hold above the next one's level; and S V.

    W is built from S V, so that S − W Wᵀ is positive semidefinite however rough V is.
    """
    count = min(_MODES, len(S) // 4)
    d, _, image = linalg.leading_eigenpairs(S, guess, count, spare=8, tolerance=0.05)
    d = d.clip(1e-9)
    return image[:, :count] * np.sqrt((1 - d[count] / d[:count]) / d[:count]), image


def _mix(weights: Floats, prior: Prior) -> tuple[Floats, ...] | None:
    """The weighted sums of the tapers and of the kernels, where they do not depend on S."""
    if prior.kernels is None:
        return None
    tapers, smooth, even = np.tensordot(weights[3:].reshape(3, -1), prior.kernels, 1)
    return tapers + weights[0], smooth, even * np.outer(prior.unit, prior.unit)


def _tapers(R: Floats) -> Floats:
    """Even powers of the correlation, which are positive semidefinite as it is."""
    stack, power, squares = [], 2, R**2 / np.outer(R.diagonal(), R.diagonal())
    for wanted in _POWERS:
        while power < wanted:
            squares, power = np.where(squares > 1e-30, squares, 0) ** 2, 2 * power
        stack.append(squares)
    return np.array(stack)


def _deviations(R: Floats, prior: Prior) -> Floats:
    return np.ones(len(R)) if prior.pooled else np.sqrt(R.diagonal())


def _regularized(
    R: Floats, weights: Floats, mixed: tuple[Floats, ...] | None, prior: Prior
) -> Floats:
    D = _deviations(R, prior)
    if mixed is None:
        covariance = R * (weights[0] + np.tensordot(weights[3:], _tapers(R), 1))
    else:
        covariance = R * mixed[0] + mixed[1] * np.outer(D, D) + mixed[2]
    covariance.flat[:: len(R) + 1] += weights[1] * D**2
    return covariance


def _likelihood_terms(
    R: Floats, L: Floats, P: Floats, x: Floats, Q: Floats, prior: Prior
) -> Floats:
    """For each part B, the gradient's two terms: Σ αᵀBα, and its expectation tr((nP − PQP) B)."""
    alpha, D = x @ P, _deviations(R, prior)
    sides = np.array([alpha.T @ alpha, len(x) * P - linalg.product(linalg.product(P, Q), P)])
    tapered, tapers = (
        (sides * R).reshape(2, -1),
        _tapers(R) if prior.kernels is None else prior.kernels,
    )
    led = sides.reshape(2, -1) @ L.ravel()
    terms = [
        tapered.sum(axis=1) + led,
        sides.diagonal(0, 1, 2) @ D**2,
        led,
        *(tapers.reshape(len(tapers), -1) @ tapered.T),
    ]
    for size in () if prior.kernels is None else (D, prior.unit):
        terms.extend(
            tapers.reshape(len(tapers), -1) @ (sides * np.outer(size, size)).reshape(2, -1).T
        )
    return np.array(terms).T


def split(n: int, folds: int, timed: bool, rng: np.random.Generator) -> list[Ints]:
    """Each fold's records: several runs of them in a series, else any."""
    fold = (
        np.arange(n) // max(n // (_RUNS_PER_FOLD * folds), 1) % folds
        if timed
        else rng.permutation(n) % folds
    )
    return [np.flatnonzero(fold == f) for f in range(min(folds, n))]
