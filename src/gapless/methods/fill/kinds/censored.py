"""Values that are known only to lie below or above a limit, such as "<0.5".

Left out, they would make their variable look larger than it is. So they are estimated first, by a
censored (Tobit) regression on the other variables. A draw from that then stands in for each while
the model is fitted.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import boxcox, inv_boxcox, log_ndtr, ndtr, ndtri_exp

from gapless.methods.fill.kinds.reading import Distribution
from gapless.numerics.arrays import Bools, Floats

# The regression is fitted to draws of the censored values, again and again. The first half of
# those rounds is for settling, and the second is averaged.
_ROUNDS, _MOST_PREDICTORS = 60, 20
# The ridge on each standardized predictor counts as this many records.
_RIDGE = 1.0
# A positive variable is regressed by the likeliest of these powers, where 0 is the logarithm.
_POWERS = 0.0, 0.25, 0.5, 1.0
# That is judged on about this many records.
_JUDGED = 3000
# Along time, the neighbours explain most of a value's spread, and what is left is the instrument's
# noise. That counts for more at a detection limit than above it, where it was learnt.
_WIDER = 1.3
# A predictor comes by its logarithm if it is this skewed.
_LEAST_SKEW = 0.3
# A cell's mean is taken over these probabilities.
_LEVELS = (np.arange(32) + 0.5) / 32


class Tobit(NamedTuple):
    """The normal distribution of each censored cell, before it is cut to its limits."""

    means: Floats
    spreads: Floats
    lower: Floats
    upper: Floats
    power: float | None  # If there is one, all of those are of the Box–Cox transform.
    likelihood: float  # Its logarithm, for all the variable's values.

    def quantile(self, u: Floats | float) -> Floats:
        values = cut_normal(u, self.means, self.spreads, self.lower, self.upper)
        return values if self.power is None else np.nan_to_num(inv_boxcox(values, self.power))

    def distribution(self) -> Distribution:
        values = self.quantile(_LEVELS[:, None])
        return Distribution(
            values.mean(axis=0),
            values.std(axis=0),
            self.quantile,
            lambda z: self.quantile(ndtr(z[0])),
        )


def fit(X: Floats, j: int, cells: Bools, lower: Floats, upper: Floats, ordered: bool) -> Tobit:
    """For these cells of column j, which lie between these limits.

    If the records are `ordered` in time, the neighbours of each are predictors too.
    """
    y = np.where(cells, np.nan, X[:, j])
    limits = np.zeros((2, len(y)))
    limits[:, cells] = lower, upper
    design = _predictors(np.delete(X, j, axis=1), np.where(cells, _nearest(*limits), y))
    power = None
    if np.fmin.reduce(np.append(y, upper)) > 0:
        limits, some = limits.clip(0), slice(None, None, len(y) // _JUDGED + 1)
        few = design[some], y[some], cells[some], limits[:, some]
        is_enough = np.count_nonzero(~np.isnan(y[some])) >= 10
        power = max(_POWERS, key=lambda own: _fit(*few, own).likelihood) if is_enough else 0.0
    return _fit(design, y, cells, limits, power, ordered)


def _nearest(lower: Floats, upper: Floats) -> Floats:
    return np.where(np.isfinite(upper), upper, lower)


def _fit(
    design: Floats,
    y: Floats,
    cells: Bools,
    limits: Floats,
    power: float | None,
    ordered: bool = False,
) -> Tobit:
    """By stochastic EM."""
    known, rows, stretch = ~np.isnan(y), np.flatnonzero(cells), 0.0
    if power is not None:
        stretch = (power - 1) * np.log(y[known]).sum()
        y, limits = boxcox(y, power), boxcox(limits, power)
    lower, upper = limits[:, cells]
    y, used, rng = y.copy(), known | cells, np.random.default_rng(0)
    y[cells] = _nearest(lower, upper)
    A = np.column_stack([design, np.zeros(len(y))])[used]
    own, gram = cells[used], A.T @ A + _RIDGE * np.diag(np.arange(A.shape[1]) > 0)
    prior, fits, squares = np.var(y[used]) or 1.0, np.zeros((2, len(A))), 0.0
    for turn in range(_ROUNDS):
        if ordered:
            A[:, -1] = _neighbours(y)[used]
            gram[-1] = gram[:, -1] = A[:, -1] @ A + _RIDGE * (np.arange(len(gram)) == len(gram) - 1)
        fitted = A @ np.linalg.solve(gram, y[used] @ A)
        variance = (np.sum((y[used] - fitted) ** 2) + prior) / max(len(A) - len(gram) + 2, 2)
        drawn = cut_normal(rng.random(len(rows)), fitted[own], np.sqrt(variance), lower, upper)
        # Neighbours take turns, so that each is drawn given the other.
        y[cells] = np.where(ordered & (rows % 2 == turn % 2), y[cells], drawn)
        if 2 * turn >= _ROUNDS:
            fits += np.array([fitted, fitted**2]) / (_ROUNDS / 2)
            squares += variance / (_ROUNDS / 2)
    means, spreads = fits[0], np.sqrt(squares + (fits[1] - fits[0] ** 2).clip(0))
    scores = ((y[used] - means) / spreads)[~own]
    likelihood = stretch - np.sum(scores**2 / 2 + np.log(spreads[~own]))
    low, high = _lower_tail(means[own], spreads[own], lower, upper)[1:]
    likelihood += np.sum(high + np.log1p(-np.exp(low - high).clip(max=1 - 1e-12)))
    return Tobit(
        means[own],
        spreads[own] * (_WIDER if ordered else 1),
        lower,
        upper,
        power,
        float(likelihood),
    )


def _lower_tail(
    means: Floats, spreads: Floats, lower: Floats, upper: Floats
) -> tuple[Bools, Floats, Floats]:
    """The logarithms of the probabilities below each limit. Only the lower tail keeps its digits,
    so limits that lie above their mean are mirrored. The first result says which."""
    a, b = (lower - means) / spreads, (upper - means) / spreads
    turned = a > -b
    return turned, log_ndtr(np.where(turned, -b, a)), log_ndtr(np.where(turned, -a, b))


def cut_normal(
    u: Floats | float, means: Floats, spreads: Floats, lower: Floats, upper: Floats
) -> Floats:
    """The quantiles of normal distributions within limits."""
    turned, low, high = _lower_tail(means, spreads, lower, upper)
    u = np.where(turned, 1 - u, u).clip(1e-6, 1 - 1e-6)
    scores = ndtri_exp(np.logaddexp(low + np.log1p(-u), high + np.log(u)))
    return np.asarray(means + spreads * np.where(turned, -scores, scores)).clip(lower, upper)


def _skew(values: Floats) -> float:
    centred = values - values.mean()
    return float(np.mean(centred**3) / (np.mean(centred**2) ** 1.5 + 1e-300))


def _standardized(values: Floats) -> Floats:
    """With 0 in the gaps."""
    known = values[~np.isnan(values)]
    if len(known) < 2:
        return np.zeros(len(values))
    return np.nan_to_num((values - known.mean()) / (known.std() or 1))


def _predictors(others: Floats, y: Floats) -> Floats:
    """Ones, and the other variables that go most with y. Skewed ones come by their logarithm."""
    columns = []
    for values in others.T:
        known = values[~np.isnan(values)]
        is_skewed = len(known) > 2 and known.min() >= 0 and _skew(known) > _LEAST_SKEW
        columns.append(_standardized(np.log(values + known.mean() / 10) if is_skewed else values))
    closest = np.argsort([-abs(column @ _standardized(y)) for column in columns], kind="stable")
    return np.column_stack([np.ones(len(y)), *(columns[k] for k in closest[:_MOST_PREDICTORS])])


def _neighbours(y: Floats) -> Floats:
    own = np.pad(_standardized(y), 1)
    return (own[:-2] + own[2:]) / 2
