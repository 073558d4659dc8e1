"""What the hidden values teach: how to weigh the stages, and how large their errors are."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtr, ndtri, stdtrit

from gapless.methods.fill.predictions import Candidate, Feature, Predictions, Role
from gapless.numerics.arrays import Bools, Floats, Ints

# The candidates' weights, the features' factors and each variable's own scale have defaults. Each
# default counts as much as this many hidden values, so it matters only where those are few.
_WEIGHT_PRIOR, _FEATURE_PRIOR, _VARIABLE_PRIOR = 10.0, 10.0, 40.0
# Each variable scales the corrections by a factor of its own, with this prior standard deviation.
_FACTOR_SPREAD = 0.3
_LEVELS = np.concatenate([np.geomspace(1e-6, 0.01, 20)[:-1], np.linspace(0.01, 0.5, 50)])
_LEVELS = np.concatenate([_LEVELS, 1 - _LEVELS[-2::-1]])


@dataclass(frozen=True, eq=False)
class Calibration:
    stages: frozenset[str]  # the names of those whose predictions it needs
    weights: dict[Candidate, Floats]  # for each variable
    factors: dict[Feature, float]  # in the logarithm of the standard error
    ranges: dict[Feature, tuple[float, float]]  # among the hidden values; beyond, nothing is known
    offsets: Floats  # for each variable, in that logarithm
    quantiles: Floats  # at _LEVELS, of the error in standard errors

    def apply(self, predictions: Predictions, columns: Ints) -> tuple[Floats, Floats]:
        """The means and standard errors of cells in these variables."""
        means, features = predictions.means, predictions.features
        values = np.zeros(len(columns))
        for candidate, weights in self.weights.items():
            if weights.any():
                values += weights[columns] * means[candidate]
        logs = predictions.log_spread + self.offsets[columns] + predictions.log_margin
        for feature, factor in self.factors.items():
            logs += factor * features[feature].clip(*self.ranges[feature])
        return values, np.exp(logs)

    def leading_transform(self) -> int:
        """The one whose estimates have the most weight."""
        estimates = [key for key in self.weights if key.role is Role.ESTIMATE]
        weights = [self.weights[key][0] for key in estimates]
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
        return self.quantile(ndtr(scores))


class Estimate(NamedTuple):
    """For the gaps, row by row, in the data's units."""

    values: Floats
    errors: Floats
    calibration: Calibration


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
    return Calibration(frozenset(), {}, {}, {}, np.empty(0), ndtri(_LEVELS))


class Trial(NamedTuple):
    """The hidden values, standardized, and what the stages made of them."""

    predictions: Predictions
    truth: Floats
    columns: Ints
    stretches: Ints  # of neighbouring records, within which errors may be alike

    def part(self, which: Bools) -> "Trial":
        return Trial(
            self.predictions.part(which),
            self.truth[which],
            self.columns[which],
            self.stretches[which],
        )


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
        predictions, truth, columns, _ = trial.part(tested)
        means, standard_errors = how.apply(predictions, columns)
        errors[tested] = truth - means
        levels[tested] = how.level(errors[tested], standard_errors)
    return errors, levels


def _defaults(candidates: list[Candidate]) -> Floats:
    """Equal weights on the estimates of the last stage that has any, which builds on the rest."""
    estimates = [key for key in candidates if key.role is Role.ESTIMATE]
    chosen = np.array([key in estimates and key.stage == estimates[-1].stage for key in candidates])
    return np.asarray(chosen / chosen.sum())


def _needed(predictions: Predictions, weights: dict[Candidate, Floats]) -> frozenset[str]:
    """The stages that have a weight, or a say in the standard errors."""
    return frozenset(
        name
        for name, own in predictions.stages.items()
        if own.log_spread is not None
        or own.log_margin is not None
        or own.features
        or any(weights[key].any() for key in own.means)
    )


def unvalidated(predictions: Predictions, values: int, p: int) -> Calibration:
    """The model's own errors, widened, with the tails of Student's t."""
    candidates = list(predictions.means)
    weights = dict(zip(candidates, np.outer(_defaults(candidates), np.ones(p)), strict=True))
    offsets, tails = np.full(p, math.log(1.5)), stdtrit(min(max(values / 4, 2.5), 6), _LEVELS)
    return Calibration(_needed(predictions, weights), weights, {}, {}, offsets, tails)


def calibrate(trial: Trial, p: int) -> Calibration:
    """First the weights of the candidates, and then a model of the errors that those leave."""
    predictions, truth, columns, stretches = trial
    candidates, names = list(predictions.means), list(predictions.features)
    means, log_spread = np.array(list(predictions.means.values())).T, predictions.log_spread
    alike = _alike((truth - means @ _defaults(candidates)) * np.exp(-log_spread), stretches)
    # Long gaps have the largest errors, but say the least about the weights that short ones need.
    # So a value counts the more, the more the later stages narrow its spread.
    say = np.exp(-sum(predictions.log_spreads[1:], np.zeros(len(truth))))
    weights = _weigh(candidates, means * say[:, None], truth * say, _WEIGHT_PRIOR + 3 * alike)
    weights = _for_each_variable(candidates, means, truth, weights, columns, p)
    errors = truth - (means * weights[columns]).sum(axis=1)

    features = np.array(list(predictions.features.values())).T
    usual = np.array([name.usual for name in names])
    sizes = abs(errors) * np.exp(-log_spread - features @ usual)
    factors, offset = _scale_model(features, sizes, _FEATURE_PRIOR + alike)
    factors += usual
    spread = np.exp(log_spread + features @ factors + offset)
    own = _own_scales(abs(errors) / spread, columns, stretches, p)
    # The standard errors' squares add up to the errors' squares.
    own *= math.sqrt((errors @ errors + 1e-30) / np.sum((spread * own[columns]) ** 2))
    named = dict(zip(candidates, weights.T, strict=True))
    ranges = zip(features.min(axis=0), features.max(axis=0), strict=True)
    return Calibration(
        _needed(predictions, named),
        named,
        dict(zip(names, factors.tolist(), strict=True)),
        dict(zip(names, ranges, strict=True)),
        offset + np.log(own) + math.log1p(3 * alike / len(truth)) / 2,  # Few gaps leave doubt.
        _quantiles(errors / (spread * own[columns])),
    )


def _alike(values: Floats, groups: Ints) -> float:
    """Errors in one gap are alike: it takes this many values to tell as much as one alone would."""
    return max(float(np.sum(np.bincount(groups, values) ** 2) / (values @ values + 1e-300)), 1)


def _own_scales(sizes: Floats, columns: Ints, stretches: Ints, p: int) -> Floats:
    """Each variable's mean size of error, drawn towards 1."""
    sums, counts = np.bincount(columns, sizes, p), np.bincount(columns, minlength=p)
    gaps = np.unique(stretches * p + columns, return_inverse=True)[1]
    prior = _VARIABLE_PRIOR * _alike(sizes - (sums / counts.clip(1))[columns], gaps)
    return (sums + prior) / (counts + prior)


def _have(role: Role, candidates: list[Candidate]) -> Bools:
    return np.array([key.role is role for key in candidates])


def _weigh(
    candidates: list[Candidate], estimates: Floats, truth: Floats, firmness: float
) -> Floats:
    """Non-negative least squares, in which the estimates' weights add up to 1."""
    defaults, whole = _defaults(candidates), _have(Role.ESTIMATE, candidates)
    start = estimates @ defaults
    size = np.sqrt(np.mean((truth - start) ** 2)) + 1e-150
    changes = (estimates - start[:, None] * whole) / size
    firm = 1e3 * math.sqrt(len(truth))
    prior = np.diag(np.sqrt(firmness * np.mean(changes**2, axis=0)).clip(1e-3))
    targets = np.concatenate([(truth - start) / size, prior @ defaults, [firm]])
    # A correction that replaces the first estimate can take away no more than that one's weight.
    basis = np.eye(len(candidates))
    basis[0] += _have(Role.REPLACEMENT, candidates)
    weights = basis @ nnls(np.vstack([changes, prior, firm * whole]) @ basis, targets)[0]
    return np.where(whole, weights / weights[whole].sum(), weights)


def _for_each_variable(
    candidates: list[Candidate],
    estimates: Floats,
    truth: Floats,
    weights: Floats,
    columns: Ints,
    p: int,
) -> Floats:
    """(p, candidate). Corrections help some variables more, so each variable scales them."""
    whole = _have(Role.ESTIMATE, candidates)
    correction, misses = estimates @ (weights * ~whole), truth - estimates @ weights
    noise = np.bincount(columns, misses**2, p) / np.maximum(np.bincount(columns, minlength=p), 1)
    evidence = np.bincount(columns, correction**2, p) + noise / _FACTOR_SPREAD**2 + 1e-300
    factors = (1 + np.bincount(columns, correction * misses, p) / evidence).clip(0, 2)
    return np.where(whole, weights, weights * factors[:, None])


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


def _quantiles(scores: Floats) -> Floats:
    """The empirical ones, continued by the tails of Student's t where they run out of values."""
    edge, tails = max(5 / len(scores), 1e-3), stdtrit(5, _LEVELS)
    levels = _LEVELS.clip(edge, 1 - edge)
    found = np.quantile(scores, levels, method="weibull")
    beyond = np.divide(tails, stdtrit(5, levels), out=np.ones(len(levels)), where=levels != _LEVELS)
    return np.maximum.accumulate(found * beyond)
