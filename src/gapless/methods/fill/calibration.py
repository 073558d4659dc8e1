"""What the hidden values teach: how to weigh the stages, and how large their errors are."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtr, ndtri, stdtrit

from gapless.methods.fill.stages import REPLACING, Opinions
from gapless.numerics.arrays import Bools, Floats, Ints

# With fewer hidden values than this, nothing is learnt from them.
FEWEST = 30
# The weights and the clues' factors are drawn towards their defaults, as by so many values.
_WEIGHT_PRIOR, _CLUE_PRIOR, _VARIABLE_PRIOR = 10.0, 10.0, 40.0
# Those defaults, where they are not 0: about what most real data give.
_USUAL_FACTORS = {"record": 0.5, "variable": 0.25, "level": 0.3}
# How much a variable's own factor on the similar records' correction is expected to vary.
_FACTOR_SPREAD = 0.3
_LEVELS = np.concatenate([np.geomspace(1e-6, 0.01, 20)[:-1], np.linspace(0.01, 0.5, 50)])
_LEVELS = np.concatenate([_LEVELS, 1 - _LEVELS[-2::-1]])


@dataclass(frozen=True, eq=False)
class Calibration:
    weights: dict[str, Floats]  # of each stage, for each variable
    factors: dict[str, float]  # of the clues, in the logarithm of the standard error
    ranges: dict[str, tuple[float, float]]  # of the clues, beyond which nothing is known
    offsets: Floats  # for each variable, in that logarithm
    quantiles: Floats  # at _LEVELS, of the error in standard errors

    def estimate(self, opinions: Opinions, columns: Ints) -> Floats:
        values = np.zeros(len(columns))
        for name, weights in self.weights.items():
            if weights.any():
                values += weights[columns] * opinions.estimates[name]
        return values

    def standard_error(self, opinions: Opinions, columns: Ints) -> Floats:
        logs = _base(opinions) + self.offsets[columns] + opinions.clues.get("time drift", 0.0)
        for name, factor in self.factors.items():
            logs += factor * opinions.clues[name].clip(*self.ranges[name])
        return np.exp(logs)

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
    return Calibration({}, {}, {}, np.empty(0), ndtri(_LEVELS))


class Trial(NamedTuple):
    """The hidden values, standardized, and what the stages made of them."""

    opinions: Opinions
    truth: Floats
    columns: Ints
    stretches: Ints  # of neighbouring records, within which errors may be alike

    def part(self, which: Bools) -> "Trial":
        opinions = Opinions(*({k: v[which] for k, v in kind.items()} for kind in self.opinions))
        return Trial(opinions, self.truth[which], self.columns[which], self.stretches[which])


def without_idle_corrections(trial: Trial, p: int) -> Trial:
    """Similar records take most of a long table's time, so they must lower its error by 1 %."""
    whole = {k: v for k, v in trial.opinions.estimates.items() if not k.startswith("similar")}
    plain = trial._replace(opinions=Opinions(whole, trial.opinions.clues))
    with_them, without = (np.linalg.norm(cross_checked(t, p)[0]) for t in (trial, plain))
    return trial if with_them < 0.99 * without else plain


def cross_checked(trial: Trial, p: int) -> tuple[Floats, Floats]:
    """Each value's error and that error's level, as calibrated on the other half."""
    half = trial.stretches % 2 == 0
    if not 0.25 < half.mean() < 0.75:
        half = np.arange(len(half)) % 2 == 0
    errors, levels = np.empty((2, len(half)))
    for tested in half, ~half:
        how = calibrate(trial.part(~tested), p)
        opinions, truth, columns, _ = trial.part(tested)
        errors[tested] = truth - how.estimate(opinions, columns)
        levels[tested] = how.level(errors[tested], how.standard_error(opinions, columns))
    return errors, levels


def _base(opinions: Opinions) -> Floats:
    """The logarithm of the model's own standard error."""
    spreads = [clue for name, clue in opinions.clues.items() if name.startswith("spread")]
    return np.mean(spreads, axis=0) + opinions.clues.get("time spread", 0.0)


def _defaults(names: list[str]) -> Floats:
    """Equal weights on the last stage that is a whole estimate."""
    last = "time" if any(name.startswith("time") for name in names) else "variables"
    chosen = np.array([name.startswith(last) for name in names], float)
    return chosen / chosen.sum()


def unvalidated(names: list[str], values: int, p: int) -> Calibration:
    """The model's own errors, widened, with the tails of Student's t."""
    weights = dict(zip(names, np.outer(_defaults(names), np.ones(p)), strict=True))
    return Calibration(
        weights, {}, {}, np.full(p, math.log(1.5)), stdtrit(min(max(values / 4, 2.5), 6), _LEVELS)
    )


def calibrate(trial: Trial, p: int) -> Calibration:
    opinions, truth, columns, stretches = trial
    names = list(opinions.estimates)
    estimates = np.array(list(opinions.estimates.values())).T
    misses = (truth - estimates @ _defaults(names)) * np.exp(-_base(opinions))
    alike = _alike(misses, stretches)
    # Long gaps have the largest errors, but say the least about the weights that short ones need.
    say = np.exp(-opinions.clues.get("time spread", np.zeros(len(truth))))
    weights = _weigh(names, estimates * say[:, None], truth * say, _WEIGHT_PRIOR + 3 * alike)
    weights = _for_each_variable(names, estimates, truth, weights, columns, p)
    errors = truth - (estimates * weights[columns]).sum(axis=1)
    clues = np.array(list(opinions.clues.values())).T
    usual = np.array([_USUAL_FACTORS.get(name, 0.0) for name in opinions.clues])
    factors, offset = _scale_model(
        clues, abs(errors) * np.exp(-_base(opinions) - clues @ usual), _CLUE_PRIOR + alike
    )
    factors += usual
    spread = np.exp(_base(opinions) + clues @ factors + offset)
    own = _own_scales(abs(errors) / spread, columns, stretches, p)
    # The standard errors' squares add up to the errors' squares.
    own *= math.sqrt((errors @ errors + 1e-30) / np.sum((spread * own[columns]) ** 2))
    return Calibration(
        dict(zip(names, weights.T, strict=True)),
        dict(zip(opinions.clues, factors.tolist(), strict=True)),
        dict(
            zip(opinions.clues, zip(clues.min(axis=0), clues.max(axis=0), strict=True), strict=True)
        ),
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


def _is_whole(names: list[str]) -> Bools:
    """Whether each is an estimate, rather than a correction to one."""
    return np.array([not name.startswith("similar") for name in names])


def _weigh(names: list[str], estimates: Floats, truth: Floats, firmness: float) -> Floats:
    """Non-negative least squares, in which the whole estimates' weights add up to 1."""
    defaults, whole = _defaults(names), _is_whole(names)
    start = estimates @ defaults
    size = np.sqrt(np.mean((truth - start) ** 2)) + 1e-150
    changes = (estimates - start[:, None] * whole) / size
    firm = 1e3 * math.sqrt(len(truth))
    prior = np.diag(np.sqrt(firmness * np.mean(changes**2, axis=0)).clip(1e-3))
    targets = np.concatenate([(truth - start) / size, prior @ defaults, [firm]])
    # A correction that replaces the first estimate can take away no more than that one's weight.
    basis = np.eye(len(names))
    basis[0] += [name in REPLACING for name in names]
    weights = basis @ nnls(np.vstack([changes, prior, firm * whole]) @ basis, targets)[0]
    return np.where(whole, weights / weights[whole].sum(), weights)


def _for_each_variable(
    names: list[str], estimates: Floats, truth: Floats, weights: Floats, columns: Ints, p: int
) -> Floats:
    """(p, stage). Similar records help some variables more, so each scales their part."""
    whole = _is_whole(names)
    correction, misses = estimates @ (weights * ~whole), truth - estimates @ weights
    noise = np.bincount(columns, misses**2, p) / np.maximum(np.bincount(columns, minlength=p), 1)
    evidence = np.bincount(columns, correction**2, p) + noise / _FACTOR_SPREAD**2 + 1e-300
    factors = (1 + np.bincount(columns, correction * misses, p) / evidence).clip(0, 2)
    return np.where(whole, weights, weights * factors[:, None])


def _scale_model(clues: Floats, sizes: Floats, firmness: float) -> tuple[Floats, float]:
    """E[size] = exp(clues · factors + offset), by gamma regression with a ridge."""
    centre = clues.mean(axis=0)
    sizes = sizes + 1e-12 + 1e-3 * sizes.mean()
    design = np.column_stack([clues - centre, np.ones(len(sizes))])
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
