"""The weight of each candidate in each variable's filled values, from hidden values.

The weights are not negative, and those of the estimates add up to 1. They minimize the squared
error plus a penalty on their distance from a default. First one set is fitted to all variables.
That is then the default of each variable's own, so that a variable departs from it only as far as
its own hidden values demand.

One weight cannot suit every cell: a variable's own series is good at the edge of a gap and useless
in its middle. So each rival of the Gaussian model is first drawn towards that model's estimate,
wherever its own standard error is the larger.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit

from gapless.methods.fill.predictions import Candidate, Predictions, Role
from gapless.numerics.arrays import Bools, Floats, Ints

# The prior standard deviations of the common weights, and of a variable's own around those.
_COMMON_SPREAD, _OWN_SPREAD = 0.5, 0.1
# An error of more than this many times its variable's rms counts linearly, as in Huber's loss.
_OUTLYING = 1.5
# A rival keeps half of its say where the logarithm of its standard error is larger by the first
# number, and loses the rest at the pace of the second.
_HALF_SAY, _PACE = 0.5, 3.0
# A rival's standard errors are taken to be as honest as the Gaussian model's, as if so many hidden
# values had shown that.
_HONESTY_PRIOR = 10.0


class Stack(NamedTuple):
    """Each array has an entry for each variable."""

    weights: dict[Candidate, Floats]
    # How much more a rival understates its errors than the Gaussian model does, as a logarithm.
    handicaps: dict[Candidate, Floats]

    def sum(self, predictions: Predictions, columns: Ints) -> Floats:
        """The filled values of cells in these variables."""
        means = _restrained(predictions, self.handicaps, columns)
        parts = (own[columns] * means[key] for key, own in self.weights.items() if own.any())
        return sum(parts, np.zeros(len(columns)))


def fit(predictions: Predictions, truth: Floats, columns: Ints, stretches: Ints, p: int) -> Stack:
    """Errors within one of the `stretches` of a variable may be alike."""
    handicaps = _handicaps(predictions, truth, columns, p)
    means = _restrained(predictions, handicaps, columns)
    weights = _weigh(predictions, means, truth, columns, stretches, p)
    return Stack(dict(zip(means, weights.T, strict=True)), handicaps)


def _handicaps(
    predictions: Predictions, truth: Floats, columns: Ints, p: int
) -> dict[Candidate, Floats]:
    def honesty(mean: Floats, log_spread: Floats) -> Floats:
        """The logarithm of each variable's mean error, in standard errors."""
        sizes = abs(mean - truth) * np.exp(-log_spread)
        common = (sizes.sum() + _HONESTY_PRIOR) / (len(sizes) + _HONESTY_PRIOR)
        sums, counts = np.bincount(columns, sizes, p), np.bincount(columns, None, p)
        return np.log((sums + _HONESTY_PRIOR * common) / (counts + _HONESTY_PRIOR))

    gaussian, means = predictions.gaussian, predictions.means
    usual = honesty(gaussian.usual_mean, gaussian.log_spread)
    return {key: honesty(means[key], own) - usual for key, own in predictions.rivals.items()}


def _restrained(
    predictions: Predictions, handicaps: dict[Candidate, Floats], columns: Ints
) -> dict[Candidate, Floats]:
    """The means, with each rival's drawn towards the Gaussian model's."""
    gaussian, means = predictions.gaussian, predictions.means
    base, spread = gaussian.usual_mean, gaussian.log_spread
    for key, own in predictions.rivals.items():
        say = expit(_PACE * (_HALF_SAY - (own + handicaps[key][columns] - spread)))
        means[key] = base + say * (means[key] - base)
    return means


def _weigh(
    predictions: Predictions,
    means: dict[Candidate, Floats],
    truth: Floats,
    columns: Ints,
    stretches: Ints,
    p: int,
) -> Floats:
    """(p, candidate)."""
    keys = list(means)
    usual = np.array([key in predictions.usual for key in keys]) / len(predictions.usual)
    if len(keys) == 1 or not len(truth):
        return np.tile(usual, (p, 1))
    is_estimate = np.array([key.role is Role.ESTIMATE for key in keys])
    # The estimates' weights add up to 1, so the error of the sum is the sum of these, weighted.
    parts = np.array(list(means.values())) - np.outer(is_estimate, truth)
    # Values deep in long gaps have the largest errors, and would alone decide the weights.
    parts *= np.exp((predictions.log_spread.mean() - predictions.log_spread) / 2)

    def for_all(parts: Floats) -> Floats:
        return _fit(keys, parts, 0 * columns, stretches, usual[None], _COMMON_SPREAD)

    errors = for_all(parts)[0] @ parts
    size = np.sqrt(np.bincount(columns, errors**2, p) / np.bincount(columns, None, p).clip(1))
    parts /= np.sqrt(np.maximum(abs(errors) / (_OUTLYING * size[columns] + 1e-150), 1))
    return _fit(keys, parts, columns, stretches, for_all(parts).repeat(p, axis=0), _OWN_SPREAD)


def _fit(
    keys: list[Candidate],
    parts: Floats,
    groups: Ints,
    stretches: Ints,
    priors: Floats,
    spread: float,
) -> Floats:
    """Each group's weights. `parts` is (candidate, value), and `priors` is (group, candidate)."""
    is_estimate: Bools = np.array([key.role is Role.ESTIMATE for key in keys])
    # A replacement can take away no more than the first estimate's weight. So the unknowns, which
    # may not be negative, are what is left of that one, and the other weights.
    basis = np.eye(len(keys))
    basis[0] += [key.role is Role.REPLACEMENT for key in keys]
    total, found, order = is_estimate @ basis, priors.copy(), np.argsort(groups, kind="stable")
    ends = np.flatnonzero(np.diff(groups[order])) + 1
    for own in np.split(order, ends):
        prior, errors = priors[groups[own[0]]], parts[:, own]
        # The noise is judged by the best fill at hand, so that a far worse one gets no weight.
        at_hand = np.vstack([prior @ errors, errors[is_estimate]])
        best = at_hand[np.einsum("ki,ki->k", at_hand, at_hand).argmin()]
        noise = max(float(best @ best) / len(own), 1e-24) * alike(best, stretches[own])
        away = (np.eye(len(keys)) - np.outer(prior, is_estimate)) / spread
        root = np.linalg.qr(np.vstack([errors.T / noise**0.5, away]), "r") @ basis
        # The loss is a square of the weights, so any pull towards a sum of 1 gives their ratios.
        pull = len(own) ** 0.5
        unknowns = nnls(np.vstack([root, pull * total]), np.append(0 * prior, pull), maxiter=300)[0]
        found[groups[own[0]]] = basis @ unknowns / (total @ unknowns)
    return found


def alike(values: Floats, groups: Ints) -> float:
    """Errors in one gap are alike: it takes this many values to tell as much as one alone would."""
    return max(float(np.sum(np.bincount(groups, values) ** 2) / (values @ values + 1e-300)), 1)
