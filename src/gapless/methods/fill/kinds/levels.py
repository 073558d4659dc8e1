"""Variables with a few levels: ordered ones, and categories.

The model gives a mean m and a standard error s for a variable whose own mean and variance are ȳ and
V. As in linear discriminant analysis, the chance of a level l with the share π is then

    π · N(l; m, s²) / N(l; ȳ, V)

up to a factor. For two levels that is a logistic curve in m, whose place and slope the hidden
values correct. For more levels, the chances are tilted until their mean is m.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr, softmax

from gapless.methods.fill.kinds.reading import Distribution, Parts, Tested
from gapless.numerics.arrays import Floats, Ints

# A standard error counts as at least this share of the variable's own spread.
_LEAST_ERROR = 0.02
# The two values of an indicator. A negative one keeps it from being modelled by its logarithm.
_NO_AND_YES = np.array([-1.0, 1.0])
# With fewer hidden values than this, the logistic curve stays as it is. Else a ridge of this size
# holds its place and its slope.
_FEWEST, _RIDGE = 20, 3.0
# The tilt aims for a mean that lies at least this share of a step inside the outermost levels.
_INSIDE = 0.02


def chance_of_yes(
    levels: Floats, share: float, means: Floats, errors: Floats, tested: Tested
) -> Floats:
    """Of the higher of two levels, which has this share of the known values."""
    variance, width = share * (1 - share), levels[1] - levels[0]

    def odds(estimates: Floats, squares: Floats | float) -> Floats:
        squares = np.clip(squares / width**2, _LEAST_ERROR**2 * variance, variance)
        fit = ((estimates - levels[0]) / width - 0.5) / squares - (share - 0.5) / variance
        return np.asarray(logit(share) + fit)

    if len(tested.truth) < _FEWEST:
        return expit(odds(means, errors**2))
    usual = float(np.mean((tested.truth - tested.means) ** 2))
    design = np.column_stack([np.ones(len(tested.truth)), odds(tested.means, usual) - logit(share)])
    is_yes, prior = tested.truth > levels.mean(), np.array([logit(share), 1.0])
    found = prior * [1, 0]  # From a flat curve, Newton's method does not overshoot.
    for _ in range(15):
        chances = expit(design @ found)
        curvature = design.T * (chances * (1 - chances)) @ design + _RIDGE * np.eye(2)
        found += np.linalg.solve(curvature, (is_yes - chances) @ design - _RIDGE * (found - prior))
    return expit(found[0] + max(found[1], 0) * (odds(means, usual) - logit(share)))


def chances(levels: Floats, shares: Floats, means: Floats, errors: Floats) -> Floats:
    """(gap, level), for three levels or more."""
    spread = np.sqrt(shares @ (levels - shares @ levels) ** 2)
    inside = _INSIDE * np.diff(levels)[[0, -1]]
    apart = (levels - means.clip(levels[0] + inside[0], levels[-1] - inside[1])[:, None]) / spread
    sharpness = (errors / spread).clip(5 * _LEAST_ERROR, 1)[:, None] ** -2.0 - 1
    logs = np.log(shares) - sharpness * apart**2 / 2
    # The mean rises with the tilt, so bisection finds it. Its sinh spans all sizes.
    tilt = np.zeros((len(means), 1))
    for step in 4 * 0.5 ** np.arange(12):
        each = softmax(logs + np.sinh(tilt) * apart, axis=1)
        tilt -= step * np.sign(np.sum(each * apart, axis=1, keepdims=True))
    return np.asarray(each)


def _picked(chances: Floats, u: Floats | float) -> Ints:
    """Each row's level at the probability u."""
    below = np.cumsum(chances[:, :-1], axis=1) < np.reshape(u, (-1, 1))
    return np.asarray(below.sum(axis=1))


@dataclass(frozen=True, eq=False)
class Ordinal:
    levels: Floats  # rising
    shares: Floats

    def encode(self, X: Floats) -> list[Floats]:
        return [X]

    def nearest(self, values: Floats) -> Floats:
        return np.asarray(self.levels[abs(self.levels - values[:, None]).argmin(axis=1)])

    def read(self, parts: Parts, tested: Sequence[Tested]) -> Distribution:
        """A gap gets the level nearest to its mean."""
        levels = self.levels
        if len(levels) == 2:
            yes = chance_of_yes(levels, self.shares[1], parts.means[0], parts.errors[0], tested[0])
            each = np.column_stack([1 - yes, yes])
        else:
            each = chances(levels, self.shares, parts.means[0], parts.errors[0])
        values = self.nearest(each @ levels)
        return Distribution(
            values,
            np.sqrt(np.sum(each * (levels - values[:, None]) ** 2, axis=1)),
            lambda u: levels[_picked(each, u)],
            lambda scores: levels[_picked(each, ndtr(scores[0]))],
        )


@dataclass(frozen=True, eq=False)
class Category:
    """Its parts are indicators of all levels but the first, which the others imply."""

    levels: Floats  # the commonest first
    shares: Floats

    def encode(self, X: Floats) -> list[Floats]:
        no, yes = _NO_AND_YES
        return [
            np.where(np.isnan(X), np.nan, np.where(level == X, yes, no))
            for level in self.levels[1:]
        ]

    def read(self, parts: Parts, tested: Sequence[Tested]) -> Distribution:
        """A gap gets the likeliest level, and its error is the chance that this is wrong."""
        own = zip(self.shares[1:], parts.means, parts.errors, tested, strict=True)
        others = np.column_stack([chance_of_yes(_NO_AND_YES, *part) for part in own])
        # Each of those was judged alone, so they may leave nothing for the first level.
        first = np.maximum(1 - others.sum(axis=1), np.prod(1 - others, axis=1) / 4)
        each = np.column_stack([first, others])
        each /= each.sum(axis=1, keepdims=True)
        ranked, gaps = np.argsort(-each, axis=1, kind="stable"), np.arange(len(each))
        falling, values = np.take_along_axis(each, ranked, axis=1), self.levels[ranked[:, 0]]

        def draw(scores: Floats) -> Floats:
            # A high score of the likeliest level's indicator keeps that level. So the draw goes
            # with those of the record's other gaps.
            own = np.vstack([-scores[0], scores])[ranked[:, 0], gaps]
            return self.levels[ranked[gaps, _picked(falling, ndtr(-own))]]

        return Distribution(values, 1 - falling[:, 0], lambda u: values, draw, False)
