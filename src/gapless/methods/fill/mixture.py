"""The regularized covariance: a sum of parts, and the gradient of their weights.

The expected sample covariance S is split into its leading modes L and the rest R, whose standard
deviations are D. The model is a sum of parts with non-negative weights:

    S, D², L, and R ∘ A for each taper A; with places also D K D and K itself, for each kernel K

With places the tapers are those kernels of distance. Without, they are powers of R's correlation.
"""

from typing import NamedTuple

import numpy as np

from gapless.numerics import linalg
from gapless.numerics.arrays import Floats
from gapless.numerics.inverses import inverse

MODES = 8
_POWERS = 2, 8, 32
_STATIONARY_STEPS, _LEAST_STATIONARY = 30, 1e-7


class Prior(NamedTuple):
    kernels: Floats | None
    unit: Floats  # each variable's standardized size of one step in its layer's unit, with a sign
    # With too few records for a variable's own mean and spread, all variables share those, S is
    # taken about 0, and D is 1.
    pooled: bool

    @property
    def parts(self) -> int:
        return 3 + (len(_POWERS) if self.kernels is None else 3 * len(self.kernels))


def leading(S: Floats, guess: Floats) -> tuple[Floats, Floats]:
    """W such that W Wᵀ is what the leading modes hold above the next one's level; and S V.

    W is built from S V, so that S − W Wᵀ is positive semidefinite however rough V is.
    """
    count = min(MODES, len(S) // 4)
    d, _, image = linalg.leading_eigenpairs(S, guess, count, spare=8, tolerance=0.05)
    d = d.clip(1e-9)
    return image[:, :count] * np.sqrt((1 - d[count] / d[:count]) / d[:count]), image


def mix(weights: Floats, prior: Prior) -> tuple[Floats, ...] | None:
    """The weighted sums of the tapers and of the kernels, where they do not depend on S."""
    if prior.kernels is None:
        return None
    tapers, smooth, even = np.tensordot(weights[3:].reshape(3, -1), prior.kernels, 1)
    return tapers + weights[0], smooth, even * np.outer(prior.unit, prior.unit)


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


def regularized(
    R: Floats, weights: Floats, mixed: tuple[Floats, ...] | None, prior: Prior
) -> Floats:
    D = _deviations(R, prior)
    if mixed is None:
        covariance = R * (weights[0] + np.tensordot(weights[3:], _tapers(R), 1))
    else:
        covariance = R * mixed[0] + mixed[1] * np.outer(D, D) + mixed[2]
    covariance.flat[:: len(R) + 1] += weights[1] * D**2
    return covariance


def likelihood_terms(R: Floats, L: Floats, P: Floats, x: Floats, Q: Floats, prior: Prior) -> Floats:
    """For each part B, the gradient's two terms: Σ αᵀBα, and its expectation tr((nP − PQP) B)."""
    alpha, D = x @ P, _deviations(R, prior)
    sides = np.array([alpha.T @ alpha, len(x) * P - linalg.product(linalg.product(P, Q), P)])
    tapered = (sides * R).reshape(2, -1)
    tapers = _tapers(R) if prior.kernels is None else prior.kernels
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


def of_kernels(weights: Floats, prior: Prior) -> Floats:
    """The stationary covariance with these weights on I and on each kernel."""
    assert prior.kernels is not None
    covariance = np.tensordot(weights[1:], prior.kernels, 1) * np.outer(prior.unit, prior.unit)
    covariance.flat[:: len(covariance) + 1] += weights[0]
    return covariance


def stationary(target: Floats, prior: Prior) -> Floats | None:
    """The weights for `of_kernels` that are likeliest under this covariance."""
    if prior.kernels is None:
        return None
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
