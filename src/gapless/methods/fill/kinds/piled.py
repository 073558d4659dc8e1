"""Variables whose values pile up at a floor or a ceiling, as rain does at 0 and humidity at 100.

A mean is never exactly there, so a plain fill drizzles on every dry day. The hidden values show how
the chance of lying on the limit falls with the estimate's distance from it. The gaps with the least
estimates are then put on the limit, as many as the truth has there, and the rest are scaled up to
keep the total. A draw lies on the limit with that chance, and else follows a gamma distribution.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import gammaincinv, ndtr

from gapless.methods.fill.kinds.reading import Continuous, Distribution, Parts, Tested
from gapless.numerics.arrays import Bools, Floats

# With fewer hidden values than this, the chance comes from the standard error.
_FEWEST = 50
# Putting gaps on the limit may add this share to the hidden values' squared error. Where it would
# add more, the model cannot tell which they are, and fewer are put there.
_MOST_COST = 0.04
# The fit gives little weight to downpours, so a total of its estimates may be off by such a share.
_USUAL_BIAS = 0.2
# Below this chance of lying on the limit, a gap has the ordinary distribution.
_NEGLIGIBLE = 0.01
# The gamma distribution is no more skewed than this shape makes it.
_LEAST_SHAPE = 0.6
# Draws and intervals reach at most this multiple of the farthest known value's distance, or
# of their estimate's.
_REACH = 1.3


class _Rule(NamedTuple):
    """Distances from the limit are in units of each column's mean distance."""

    distances: Floats  # of the hidden values' estimates, rising
    chances: Floats  # of lying on the limit, at those
    means: Floats  # of a draw's distance, at those
    threshold: float  # up to which a gap is put on the limit
    factor: float  # on the other gaps' distances
    balance: float  # on the draws' means, so that they add up to what the values do

    @staticmethod
    def learn(estimates: Floats, truth: Floats) -> _Rule:
        order = np.argsort(estimates, kind="stable")
        estimates, truth = estimates[order], truth[order]
        bias = _bias(estimates.clip(0), truth)
        plain = np.sum((bias * estimates.clip(0) - truth) ** 2)
        for share in np.mean(truth <= 0) * np.array([1, 0.85, 0.7, 0.5, 0.25, 0]):
            threshold = max(float(np.quantile(estimates, share)), 0) if share else 0.0
            kept = estimates * (estimates > threshold)
            factor = bias * float(np.clip(estimates.sum() / (kept.sum() + 1e-300), 0.9, 1.2))
            if np.sum((factor * kept - truth) ** 2) <= (1 + _MOST_COST) * plain:
                break
        chances = isotonic_regression(1.0 * (truth <= 0), increasing=False).x
        means, near = isotonic_regression(truth).x, chances >= _NEGLIGIBLE
        total = np.where(kept > 0, estimates, means)[near].sum()
        balance = max(factor * kept[near].sum() / total, 0.5) if total > 0 else 1.0
        return _Rule(estimates, chances, means, threshold, factor, balance)


def _bias(estimates: Floats, truth: Floats) -> float:
    """The factor that gives the estimates the true total, as far as that differs beyond chance."""
    if not (total := float(estimates.sum())):
        return 1.0
    # Neighbours miss alike and a value may be hidden twice, so each counts as half.
    doubt = 2 * np.sum((truth - estimates) ** 2) / total**2
    return float(1 + (truth.sum() / total - 1) * _USUAL_BIAS**2 / (_USUAL_BIAS**2 + doubt))


@dataclass(frozen=True, eq=False)
class Limit:
    value: float
    sign: float  # 1 for a floor, −1 for a ceiling
    units: Floats  # each column's mean distance from it
    farthest: float  # of the known values

    @staticmethod
    def of(X: Floats, is_floor: bool) -> Limit:
        value = float(np.nanmin(X) if is_floor else np.nanmax(X))
        distances, counts = np.nan_to_num(abs(X - value)), np.count_nonzero(~np.isnan(X), axis=0)
        # A column with few values leans on the others.
        usual = distances.sum() / counts.sum()
        units = (distances.sum(axis=0) + 10 * usual) / (counts + 10)
        return Limit(value, 1.0 if is_floor else -1.0, units, float(distances.max()))

    @property
    def room(self) -> float:
        """The greatest distance that is possible. What was never negative does not become so."""
        return self.value if self.sign < 0 and self.farthest <= self.value else np.inf

    def read(self, parts: Parts, tested: Tested) -> Distribution:
        plain, unit = Continuous().read(parts, [tested]), self.units[parts.columns]
        estimates, errors = self.sign * (plain.values - self.value) / unit, plain.errors / unit
        values = means = estimates.clip(0)
        chances = ndtr(-estimates / errors.clip(1e-300))
        if len(tested.truth) >= _FEWEST:
            scale = self.sign / self.units[tested.columns]
            rule = _Rule.learn(
                (tested.means - self.value) * scale, (tested.truth - self.value) * scale
            )
            values = rule.factor * estimates * (estimates > rule.threshold)
            chances = np.interp(estimates, rule.distances, rule.chances, right=0)
            means = np.where(values > 0, means, np.interp(estimates, rule.distances, rule.means))
            means *= rule.balance
        is_near = chances >= _NEGLIGIBLE
        off = _off_the_limit(chances[is_near], means[is_near], errors[is_near])
        shift = self.value + self.sign * unit * values - plain.values

        def at(u: Floats, ordinary: Floats) -> Floats:
            distances = self.sign * (ordinary + shift - self.value)
            distances[is_near] = unit[is_near] * off((u if self.sign > 0 else 1 - u)[is_near])
            most = (_REACH * np.maximum(self.farthest, unit * values)).clip(max=self.room)
            return self.value + self.sign * distances.clip(0, most)

        return Distribution(
            self.value + self.sign * (unit * values).clip(max=self.room),
            plain.errors,
            lambda u: at(np.full(len(values), u), plain.quantile(u)),
            lambda scores: at(ndtr(scores[0]), plain.draw(scores)),
        )


def _off_the_limit(chances: Floats, means: Floats, errors: Floats) -> Callable[[Floats], Floats]:
    """The quantile function of a distance that is 0 with these chances, and has these moments."""
    free = (1 - chances).clip(1e-9)
    mean = means / free + 1e-150
    variance = np.maximum(
        (errors**2 + means**2) / free - mean**2, np.minimum(errors, mean) ** 2 / 4
    )
    shape = (mean**2 / (variance + 1e-300)).clip(_LEAST_SHAPE, 1e6)

    def quantile(u: Floats) -> Floats:
        within = ((u - chances) / free).clip(0, 1 - 1e-9)
        return np.asarray(gammaincinv(shape, within) * mean / shape)

    return quantile


@dataclass(frozen=True, eq=False)
class Piled:
    limits: list[Limit]  # a floor, a ceiling, or both in that order

    def encode(self, X: Floats) -> list[Floats]:
        return [X]

    def read(self, parts: Parts, each: Sequence[Tested]) -> Distribution:
        (tested,) = each
        if len(self.limits) == 1:
            return self.limits[0].read(parts, tested)
        floor, ceiling = self.limits
        middle = (floor.value + ceiling.value) / 2
        lower, upper = (
            limit.read(parts, Tested(tested.truth[own], tested.means[own], tested.columns[own]))
            for limit, own in ((floor, tested.means < middle), (ceiling, tested.means >= middle))
        )
        is_low: Bools = parts.means[0] < middle

        def nearer(low: Floats, high: Floats) -> Floats:
            return np.where(is_low, low, high).clip(floor.value, ceiling.value)

        return Distribution(
            nearer(lower.values, upper.values),
            lower.errors,
            lambda u: nearer(lower.quantile(u), upper.quantile(u)),
            lambda scores: nearer(lower.draw(scores), upper.draw(scores)),
        )
