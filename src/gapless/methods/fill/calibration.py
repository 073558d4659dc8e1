"""What the hidden values teach: how to weigh the stages, and how large their errors are."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from gapless.methods.fill import boosting, stacking
from gapless.methods.fill.boosting import Booster
from gapless.methods.fill.predictions import Feature, Predictions, Role
from gapless.methods.fill.stacking import Stack, alike
from gapless.numerics.arrays import Bools, Floats, Ints

# The features' factors and each variable's own scale have defaults. Each default counts as much as
# this many hidden values, so it matters only where those are few.
_FEATURE_PRIOR, _VARIABLE_PRIOR = 10.0, 40.0
# The errors' distribution is half Student's t and half their own at this many independent errors.
_SHAPE_PRIOR = 15.0
# The probabilities at which its quantiles are kept, closer together in the tails.
_LEVELS = np.concatenate([np.geomspace(1e-6, 0.01, 20)[:-1], np.linspace(0.01, 0.5, 50)])
_LEVELS = np.concatenate([_LEVELS, 1 - _LEVELS[-2::-1]])


@dataclass(frozen=True, eq=False)
class Calibration:
    stages: frozenset[str]  # the names of those whose predictions it needs
    stack: Stack
    factors: dict[Feature, float]  # in the logarithm of the standard error
    ranges: dict[Feature, tuple[float, float]]  # among the hidden values; beyond, nothing is known
    offsets: Floats  # for each variable, in that logarithm
    quantiles: Floats  # at _LEVELS, of the error in standard errors
    # The logarithm of the largest standard error among the hidden values. The factors may lift no
    # error beyond it, since nothing has shown that they hold there.
    ceiling: float = math.inf
    booster: Booster | None = None
    roughness: Floats | None = None  # of each variable's errors along time; see `roughness.py`

    def apply(self, predictions: Predictions, columns: Ints) -> tuple[Floats, Floats]:
        """The means and standard errors of cells in these variables, without their margins."""
        values, features = self.stack.sum(predictions, columns), predictions.features
        if self.booster:
            values += self.booster.correction(predictions, values, columns)
        logs = predictions.log_spread + self.offsets[columns]
        for feature, factor in self.factors.items():
            logs += factor * features[feature].clip(*self.ranges[feature])
        return values, np.exp(np.minimum(logs, np.maximum(self.ceiling, predictions.log_spread)))

    def leading_transform(self) -> int:
        """The one whose estimates have the most weight."""
        estimates = [key for key in self.stack.weights if key.role is Role.ESTIMATE]
        weights = [self.stack.weights[key].mean() for key in estimates]
        return int(np.bincount([key.transform for key in estimates], weights).argmax())

    def quantile(self, level: float | Floats) -> Floats:
        return np.asarray(np.interp(level, _LEVELS, self.quantiles))

    def level(self, errors: Floats, standard_errors: Floats) -> Floats:
        """The inverse of `quantile`. Where quantiles are tied, it is their middle level."""
        scores = errors / np.maximum(standard_errors, 1e-300)
        from_above = np.interp(-scores, -self.quantiles[::-1], _LEVELS[::-1])
        return (np.interp(scores, self.quantiles, _LEVELS) + from_above) / 2

    def ends(self, share: float) -> tuple[float, float]:
        """Of the interval that holds this share, in standard errors. It holds the estimate too."""
        lower, upper = self.quantile(np.array([1 - share, 1 + share]) / 2).tolist()
        return min(lower, 0.0), max(upper, 0.0)

    def from_normal(self, scores: Floats) -> Floats:
        """Errors in standard errors, with a mean of 0, so that draws average to the estimate."""
        middles = (self.quantiles[1:] + self.quantiles[:-1]) / 2
        return self.quantile(ndtr(scores)) - middles @ np.diff(_LEVELS)


class Estimate(NamedTuple):
    """For the gaps, row by row, in the data's units."""

    values: Floats
    errors: Floats
    calibration: Calibration
    # Where the values are not simply the estimates plus quantiles of the calibration: their own,
    # by the level and whether they are to be the ends of intervals.
    quantile: Callable[[float, bool], Floats] | None = None


class Hidden(NamedTuple):
    """For each value that was hidden for validation."""

    columns: Ints
    truth: Floats  # in the data's units
    errors: Floats
    levels: Floats  # each error's place in its predicted distribution, from 0 to 1

    def coverage(self, share: float) -> float:
        """How many of the intervals that should hold this share did."""
        return float(np.mean(abs(self.levels - 0.5) <= share / 2))


def normal() -> Calibration:
    """For a method that brings its own standard errors."""
    return Calibration(frozenset(), Stack({}, {}), {}, {}, np.empty(0), ndtri(_LEVELS))


class Trial(NamedTuple):
    """The hidden values, standardized, and what the stages made of them."""

    predictions: Predictions
    truth: Floats
    columns: Ints
    stretches: Ints  # of neighbouring records, within which errors may be alike
    boosts: Floats  # the corrections by trees that have not seen the value

    def part(self, which: Bools) -> Trial:
        arrays: list[Any] = [array[which] for array in self[1:]]
        return Trial(self.predictions.part(which), *arrays)

    def stacked(self, p: int) -> tuple[Stack, Floats]:
        """The weights, and the weighted sums."""
        stack = stacking.fit(self.predictions, self.truth, self.columns, self.stretches, p)
        return stack, stack.sum(self.predictions, self.columns)


def boosted(trial: Trial, p: int, seed: int) -> tuple[Trial, Booster | None]:
    """With trees, if a stage offers inputs and they pay. Nothing else needs the inputs."""
    predictions, truth, columns, stretches, _ = trial
    trial = trial._replace(predictions=predictions.without_inputs())
    if not predictions.inputs or len(truth) < boosting.FEWEST:
        return trial, None
    found = boosting.learn(predictions, trial.stacked(p)[1], truth, columns, stretches, p, seed)
    return (trial._replace(boosts=found[1]), found[0]) if found else (trial, None)


def unless_idle(stage: str, trial: Trial, p: int) -> Trial:
    """The trial without this stage, unless the stage lowers its error by 1 %."""
    plain = trial._replace(predictions=trial.predictions.without(stage))
    with_it, without = (np.linalg.norm(cross_checked(t, p)[0]) for t in (trial, plain))
    return trial if with_it < 0.99 * without else plain


def cross_checked(trial: Trial, p: int) -> tuple[Floats, Floats]:
    """Each value's error and that error's level, as calibrated on the other half."""
    half = trial.stretches % 2 == 0
    if not 0.25 < half.mean() < 0.75:
        half = np.arange(len(half)) % 2 == 0
    errors, levels = np.empty((2, len(half)))
    for tested in half, ~half:
        how = calibrate(trial.part(~tested), p)
        predictions, truth, columns, _, boosts = trial.part(tested)
        means, standard_errors = how.apply(predictions, columns)
        errors[tested] = truth - means - boosts
        levels[tested] = how.level(errors[tested], standard_errors)
    return errors, levels


def _needed(predictions: Predictions, stack: Stack) -> frozenset[str]:
    """The stages that have a weight, or a say in the standard errors."""
    return frozenset(
        name
        for name, own in predictions.stages.items()
        if own.log_spread is not None
        or own.margin is not None
        or own.features
        or any(stack.weights[key].any() for key in own.means)
    )


def unvalidated(trial: Trial, values: int, p: int) -> Calibration:
    """For too few hidden values: the model's own errors, widened, with the tails of Student's t."""
    stack = trial.stacked(p)[0]
    offsets, tails = np.full(p, math.log(1.5)), stdtrit(min(max(values / 4, 2.5), 6), _LEVELS)
    return Calibration(_needed(trial.predictions, stack), stack, {}, {}, offsets, tails)


def calibrate(trial: Trial, p: int, booster: Booster | None = None) -> Calibration:
    """First the weights of the candidates, and then a model of the errors that those leave."""
    predictions, truth, columns, stretches, boosts = trial
    names, log_spread = list(predictions.features), predictions.log_spread
    stack, values = trial.stacked(p)
    errors = truth - values - boosts
    repeats = alike(errors * np.exp(-log_spread), stretches)

    features = np.array(list(predictions.features.values())).T
    usual = np.array([name.usual for name in names])
    sizes = abs(errors) * np.exp(-log_spread - features @ usual)
    factors, offset = _scale_model(features, sizes, _FEATURE_PRIOR + repeats)
    factors += usual
    spread = np.exp(log_spread + features @ factors + offset)
    own = _own_scales(abs(errors) / spread, columns, stretches, p)
    # The standard errors' squares add up to the errors' squares.
    own *= math.sqrt((errors @ errors + 1e-30) / np.sum((spread * own[columns]) ** 2))
    doubt = math.log1p(3 * repeats / len(truth)) / 2  # Few gaps leave doubt about the scale.
    ranges = zip(features.min(axis=0), features.max(axis=0), strict=True)
    return Calibration(
        frozenset(predictions.stages) if booster else _needed(predictions, stack),
        stack,
        dict(zip(names, factors.tolist(), strict=True)),
        dict(zip(names, ranges, strict=True)),
        offset + np.log(own) + doubt,
        _quantiles(errors / (spread * own[columns]), len(truth) / repeats),
        math.log(np.max(spread * own[columns])) + doubt,
        booster,
    )


def _own_scales(sizes: Floats, columns: Ints, stretches: Ints, p: int) -> Floats:
    """Each variable's mean size of error, drawn towards 1."""
    sums, counts = np.bincount(columns, sizes, p), np.bincount(columns, minlength=p)
    gaps = np.unique(stretches * p + columns, return_inverse=True)[1]
    prior = _VARIABLE_PRIOR * alike(sizes - (sums / counts.clip(1))[columns], gaps)
    return (sums + prior) / (counts + prior)


def _scale_model(features: Floats, sizes: Floats, firmness: float) -> tuple[Floats, float]:
    """E[size] = exp(features · factors + offset), by gamma regression with a ridge."""
    centre = features.mean(axis=0)
    sizes = sizes + 1e-12 + 1e-3 * sizes.mean()
    design = np.column_stack([features - centre, np.ones(len(sizes))])
    ridge = np.append(np.full(len(centre), firmness), 0)
    beta = np.append(0 * centre, np.log(sizes.mean()))
    information = np.linalg.inv(design.T @ design + np.diag(ridge))
    for _ in range(25):
        ratios = np.minimum(sizes * np.exp(-design @ beta), 10)
        beta += information @ (design.T @ (ratios - 1) - ridge * beta)
    return beta[:-1], float(beta[-1] - centre @ beta[:-1])


def _quantiles(scores: Floats, independent: float) -> Floats:
    """The empirical ones, continued by the tails of Student's t where they run out of values.

    A few `independent` errors may all lie on one side. So the quantiles are drawn towards those of
    a t distribution of the same rms, as by _SHAPE_PRIOR such errors.
    """
    edge, tails = np.clip(5 / len(scores), 1e-3, 0.25), stdtrit(5, _LEVELS)
    levels = _LEVELS.clip(edge, 1 - edge)
    found = np.quantile(scores, levels, method="weibull")
    beyond = np.divide(tails, stdtrit(5, levels), out=np.ones(len(levels)), where=levels != _LEVELS)
    usual = tails * math.sqrt(0.6 * np.mean(scores**2))
    share = independent**2 / (independent**2 + _SHAPE_PRIOR**2)
    return share * np.maximum.accumulate(found * beyond) + (1 - share) * usual
