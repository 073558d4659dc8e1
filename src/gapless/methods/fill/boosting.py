"""Boosted trees, which correct the weighted sum of the stages for what is not linear.

They are trained on the values that validation hid, and so on gaps like the real ones. They see
the stages' candidates, features and inputs. The hidden values are split in two by their stretch of
time, and each half's corrections come from trees that were grown on the other half.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapless.methods.fill.predictions import Predictions, Role
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints

# Trees find nothing in fewer hidden values than the first number, and get at most the second.
FEWEST, _MOST = 4000, 40_000
# The first few trees are a quick trial. They must take this share off the squared error.
_TRIAL_TREES, _TRIAL_GAIN = 10, 0.004
_TREES, _GAIN = 60, 0.01
_SETTINGS = {
    "learning_rate": 0.12,
    "max_leaf_nodes": 20,
    "min_samples_leaf": 30,
    "l2_regularization": 10.0,
    "max_features": 0.3,
    "max_bins": 48,
    "early_stopping": False,
    "warm_start": True,
}
# The errors that the trees learn are clipped at this many times their rms.
_OUTLYING = 3.0
# A variable's weight on the trees differs from the common one by about the first number, and about
# so many of its hidden values count as one.
_OWN_SPREAD, _ALIKE, _MOST_WEIGHT = 0.3, 10, 1.3


@dataclass(frozen=True, eq=False)
class Booster:
    forests: list[Any]  # one for each half
    used: Ints  # the columns of the design that vary
    weights: Floats  # of the correction, for each variable

    def correction(self, predictions: Predictions, values: Floats, columns: Ints) -> Floats:
        """What to add to the weighted sums of the candidates."""
        design, unit = _design(predictions, values, columns)

        def ask(forest: Any) -> Floats:
            with threads.serial_openmp():
                return np.asarray(forest.predict(design[:, self.used]))

        if not len(values):
            return values
        return self.weights[columns] * unit * np.mean(list(threads.imap(ask, self.forests)), axis=0)


def _design(predictions: Predictions, values: Floats, columns: Ints) -> tuple[Floats, Floats]:
    """The trees' inputs (cell, input), and each cell's unit of distances and of corrections."""
    unit = np.exp(predictions.log_spread / 2)
    parts = [columns, values, predictions.log_spread]
    for key, mean in predictions.means.items():
        parts.append((mean - values * (key.role is Role.ESTIMATE)) / unit)
    for name, own in predictions.inputs.items():
        parts.append((own - values) / unit if name.is_level else own)
    # Single precision keeps the rounding errors of equal values from being told apart.
    return np.array(parts, np.float32).T.astype(float, order="C"), unit


def learn(
    predictions: Predictions,
    values: Floats,
    truth: Floats,
    columns: Ints,
    stretches: Ints,
    p: int,
    seed: int,
) -> tuple[Booster, Floats] | None:
    """Also returns the hidden values' own corrections. None if the trees do not pay."""
    halves = [np.flatnonzero(stretches % 2 == k) for k in (0, 1)]
    if not predictions.inputs or min(map(len, halves)) < FEWEST // 3:
        return None
    from sklearn.ensemble import HistGradientBoostingRegressor

    design, unit = _design(predictions, values, columns)
    varies = [np.fmax.reduce(design[half]) > np.fmin.reduce(design[half]) for half in halves]
    used = np.flatnonzero(np.all(varies, axis=0))
    design, errors = design[:, used], (truth - values) / unit
    size = math.sqrt(np.mean(errors**2))
    if not (len(used) and size > 1e-9):
        return None
    targets, found = (errors / size).clip(-_OUTLYING, _OUTLYING), np.zeros(len(errors))
    centred = targets - targets.mean()
    forests = [
        HistGradientBoostingRegressor(random_state=seed % 2**32, **_SETTINGS) for _ in halves
    ]

    def grow(k: int) -> None:
        own, other = halves[k][:: 2 * len(halves[k]) // _MOST + 1], halves[1 - k]
        with threads.serial_openmp():
            found[other] = forests[k].fit(design[own], centred[own]).predict(design[other])

    for trees, needed in (_TRIAL_TREES, _TRIAL_GAIN), (_TREES, _GAIN):
        for forest in forests:
            forest.set_params(max_iter=trees)
        threads.each(grow, range(2))
        if found @ centred <= math.sqrt(needed * (found @ found) * (centred @ centred)):
            return None
    # Each variable takes as much of the correction as its own hidden values bear out. One that is
    # filled almost exactly takes none.
    common = found @ centred / (found @ found)
    noise = np.bincount(columns, targets**2, p) / np.bincount(columns, None, p).clip(1)
    firmness = noise * _ALIKE / _OWN_SPREAD**2 + 1e-300
    agreed, evidence = (np.bincount(columns, found * own, p) for own in (targets, found))
    weights = size * ((agreed + firmness * common) / (evidence + firmness)).clip(0, _MOST_WEIGHT)
    return Booster(forests, used, weights), weights[columns] * unit * found
