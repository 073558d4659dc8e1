"""The regularized covariance: a weighted sum of named terms, and the gradient of their weights.

The expected sample covariance S is too noisy to use as it is. It is split into its leading modes L
and the rest R, whose standard deviations are D. `Terms` lists what is made from those.
"""

from typing import NamedTuple

import numpy as np

from gapless.numerics import linalg
from gapless.numerics.arrays import Floats
from gapless.numerics.inverses import inverse

MODES = 8
_POWERS = 2, 8, 32
_STATIONARY_STEPS, _LEAST_STATIONARY = 30, 1e-7


class Terms(NamedTuple):
    """A number for each term of the covariance, such as its weight. None of those is negative."""

    sample: Floats  # S
    diagonal: Floats  # D²
    modes: Floats  # L
    # The rest have several terms each. R ∘ A, for each taper A: with places the kernels of
    # distance, and without them powers of R's correlation.
    tapered: Floats
    scaled_kernels: Floats  # D K D, for each kernel K, if there are places
    kernels: Floats  # K itself, in the data's unit

    @staticmethod
    def of(vector: Floats, prior: Prior) -> Terms:
        """The inverse of `stacked`."""
        sample, diagonal, modes = vector[:3]
        if prior.kernels is None:
            return Terms(sample, diagonal, modes, vector[3:], np.empty(0), np.empty(0))
        return Terms(sample, diagonal, modes, *vector[3:].reshape(3, -1))

    def stacked(self) -> Floats:
        """With one entry for each term along the first axis, as EM's update takes them."""
        return np.concatenate([self[:3], *self[3:]])


class Mixed(NamedTuple):
    """The weights, and with places the weighted sums of the kernels, which all folds share."""

    weights: Terms
    sums: tuple[Floats, Floats, Floats] | None  # to be multiplied by R, by D Dᵀ and by nothing


class Prior(NamedTuple):
    """What is assumed about a tile's covariance before its data are seen."""

    kernels: Floats | None
    unit: Floats  # each variable's standardized size of one step in its layer's unit, with a sign
    # With too few records for a variable's own mean and spread, all variables share those, S is
    # taken about 0, and D is 1.
    pooled: bool

    @property
    def size(self) -> int:
        """The number of terms."""
        return 3 + (len(_POWERS) if self.kernels is None else 3 * len(self.kernels))


def leading(S: Floats, guess: Floats) -> tuple[Floats, Floats]:
    """W such that W Wᵀ is what the leading modes hold above the next one's level; and S V.

    W is built from S V, so that S − W Wᵀ is positive semidefinite however rough V is.
    """
    count = min(MODES, len(S) // 4)
    d, _, image = linalg.leading_eigenpairs(S, guess, count, spare=8, tolerance=0.05)
    d = d.clip(1e-9)
    return image[:, :count] * np.sqrt((1 - d[count] / d[:count]) / d[:count]), image


def mix(vector: Floats, prior: Prior) -> Mixed:
    weights = Terms.of(vector, prior)
    if prior.kernels is None:
        return Mixed(weights, None)
    families = [weights.tapered, weights.scaled_kernels, weights.kernels]
    taper, scaled, plain = np.tensordot(families, prior.kernels, 1)
    plain = plain * np.outer(prior.unit, prior.unit)
    return Mixed(weights, (taper + weights.sample, scaled, plain))


def _tapers(R: Floats) -> Floats:
    """Even powers of the correlation, which are positive semidefinite as it is."""
    stack = []
    power = 2
    squares = R**2 / np.outer(R.diagonal(), R.diagonal())
    for wanted in _POWERS:
        while power < wanted:
            squares = np.where(squares > 1e-30, squares, 0) ** 2
            power = 2 * power
        stack.append(squares)
    return np.array(stack)


def _deviations(R: Floats, prior: Prior) -> Floats:
    return np.copysign(1.0 if prior.pooled else np.sqrt(R.diagonal()), prior.unit)


def covariance(R: Floats, L: Floats, mixed: Mixed, prior: Prior) -> Floats:
    """The weighted sum of all terms."""
    weights, D = mixed.weights, _deviations(R, prior)
    if mixed.sums is None:
        total = R * (weights.sample + np.tensordot(weights.tapered, _tapers(R), 1))
    else:
        taper, scaled, plain = mixed.sums
        total = R * taper + scaled * np.outer(D, D) + plain
    total.flat[:: len(R) + 1] += weights.diagonal * D**2
    return total + (weights.sample + weights.modes) * L


def gradient(R: Floats, L: Floats, P: Floats, x: Floats, Q: Floats, prior: Prior) -> Floats:
    """(2, term). For a term B, the log-likelihood's slope is half the first row less the second.

    Those are Σ αᵀBα with α = P x, and its expectation tr((nP − PQP) B). Both are inner products of
    B with a matrix that all terms share. x holds completed records, and Q sums their covariances.
    """
    alpha, D = x @ P, _deviations(R, prior)
    sides = np.array([alpha.T @ alpha, len(x) * P - linalg.product(linalg.product(P, Q), P)])
    tapers = _tapers(R) if prior.kernels is None else prior.kernels

    def with_tapers(weighted: Floats) -> Floats:
        return tapers.reshape(len(tapers), -1) @ weighted.reshape(2, -1).T

    def with_kernels(size: Floats) -> Floats:
        if prior.kernels is None:
            return np.empty((0, 2))
        return with_tapers(sides * np.outer(size, size))

    of_rest, of_modes = sides * R, sides.reshape(2, -1) @ L.ravel()
    slopes = Terms(
        sample=of_rest.reshape(2, -1).sum(axis=1) + of_modes,
        diagonal=sides.diagonal(0, 1, 2) @ D**2,
        modes=of_modes,
        tapered=with_tapers(of_rest),
        scaled_kernels=with_kernels(D),
        kernels=with_kernels(prior.unit),
    )
    return slopes.stacked().T


def of_kernels(weights: Floats, prior: Prior) -> Floats:
    """The stationary covariance with these weights on I and on each kernel."""
    assert prior.kernels is not None
    total = np.tensordot(weights[1:], prior.kernels, 1) * np.outer(prior.unit, prior.unit)
    total.flat[:: len(total) + 1] += weights[0]
    return total


def stationary(target: Floats, prior: Prior) -> Floats:
    """The weights for `of_kernels` that are likeliest under this covariance."""
    assert prior.kernels is not None
    count = len(prior.kernels) + 1
    units = np.outer(prior.unit, prior.unit)
    weights = np.full(count, 1 / count)
    for _ in range(_STATIONARY_STEPS):
        P = inverse(of_kernels(weights, prior))
        fits, expected = (
            np.append(side.trace(), np.tensordot(prior.kernels, side * units))
            for side in (P @ target @ P, P)
        )
        weights = np.maximum(weights * fits / expected, _LEAST_STATIONARY * weights.sum())
    return weights
