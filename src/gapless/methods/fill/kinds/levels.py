"""Variables with a few levels: ordered ones, and categories.

The model gives a mean m and a standard error s for a variable y whose own mean and variance are ȳ
and V. As in linear discriminant analysis, the chance of a level l with the share π is then

    π · N(l; m, s²) / N(l; ȳ, V)

up to a factor. For two levels that is a logistic curve in m.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, softmax

from gapless.methods.fill.kinds.reading import Distribution, Parts, Tested
from gapless.numerics.arrays import Floats, Ints

# A standard error counts as at least this share of the variable's own spread.
_LEAST_ERROR = 1e-3
# The two values of an indicator. A negative one keeps it from being modelled by its logarithm.
_NO_AND_YES = np.array([-1.0, 1.0])


def chances(levels: Floats, shares: Floats, means: Floats, errors: Floats) -> Floats:
    """(gap, level)."""
    centre = shares @ levels
    variance = shares @ (levels - centre) ** 2
    errors = errors.clip(_LEAST_ERROR * variance**0.5)[:, None]
    fits = (levels - centre) ** 2 / variance - ((levels - means[:, None]) / errors) ** 2
    return np.asarray(softmax(np.log(shares) + fits / 2, axis=1))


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

    def read(self, parts: Parts, tested: Tested) -> Distribution:
        """A gap gets the level nearest to its mean."""
        levels = self.levels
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

    def read(self, parts: Parts, tested: Tested) -> Distribution:
        """A gap gets the likeliest level, and its error is the chance that this is wrong."""
        spreads = np.sqrt(self.shares * (1 - self.shares))
        # The indicators add up to a constant. The first is taken to be as well known as the others.
        first = 2 - len(self.levels) - parts.means.sum(axis=0)
        unknown = np.sqrt(np.sum(parts.errors**2, axis=0) / np.sum(spreads[1:] ** 2))
        means, errors = [first, *parts.means], [unknown * spreads[0], *parts.errors]
        each = np.column_stack(
            [
                chances(_NO_AND_YES, np.array([1 - share, share]), mean, error)[:, 1] + 1e-300
                for share, mean, error in zip(self.shares, means, errors, strict=True)
            ]
        )
        each /= each.sum(axis=1, keepdims=True)
        ranked, gaps = np.argsort(-each, axis=1, kind="stable"), np.arange(len(each))
        falling, values = np.take_along_axis(each, ranked, axis=1), self.levels[ranked[:, 0]]

        def draw(scores: Floats) -> Floats:
            # A high score of the likeliest level's indicator keeps that level. So the draw goes
            # with those of the record's other gaps.
            own = np.vstack([-scores[0], scores])[ranked[:, 0], gaps]
            return self.levels[ranked[gaps, _picked(falling, ndtr(-own))]]

        return Distribution(values, 1 - falling[:, 0], lambda u: values, draw, False)
