"""Across variables: a record's gaps from its own values, under a Gaussian model.

The model is fitted once for each transform of the data. The later stages build on these fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gapless.methods.fill.covariance import em, terms
from gapless.methods.fill.covariance.completion import Completion, Folds, complete
from gapless.methods.fill.covariance.em import Covariance, Schedule
from gapless.methods.fill.marginals import Transform
from gapless.methods.fill.predictions import Candidate, Feature, Prediction
from gapless.methods.fill.stages.features import disagreement, log_rms
from gapless.methods.fill.stages.protocol import Forgetting, Query, Shared, Stage, Training
from gapless.numerics.arrays import Floats, Ints

# The covariance is learnt from at most this many records, or 20 for each variable.
_MOST_RECORDS = 10_000

# EM from scratch, where the weights of the covariance's terms are known already.
_WITH_KNOWN_WEIGHTS = Schedule(learning=0, settling=6, hold_out=False, easing=4)
# EM from a fitted model, until it has mostly forgotten the values that are now hidden.
_ONWARD = Schedule(learning=0, settling=3, hold_out=False)


@dataclass(frozen=True, eq=False)
class Fit:
    """The Gaussian model of the data under one transform."""

    transform: Transform
    Z: Floats  # transformed
    rows: list[Ints]  # of each fold
    training: list[Ints]  # those of them that the covariance is learnt from
    model: Covariance
    completion: Completion
    stationary: Floats | None  # the kernels' weights in the model that it started from, if any

    def folds(self, new: int | None = None) -> Folds:
        """Of the fitted records; or of so many `new` ones, which no fold has seen."""
        if new is not None:
            return [(np.arange(new), self.model.overall)]
        return list(zip(self.rows, self.model.folds, strict=True))

    def completed(self, query: Query) -> Completion:
        if not query.new and np.array_equal(np.isnan(query.Z), np.isnan(self.Z)):
            return self.completion
        folds = self.folds(len(query.Z) if query.new else None)
        return complete(self.transform.forward(query.Z), folds)

    def refitted(self, data: Floats, afresh: bool) -> Fit:
        """To the same records with more gaps. `afresh`, only the terms' weights are remembered."""
        Z, old = self.transform.forward(data), self.model
        parts = [Z[fold] for fold in self.training]
        if afresh and self.stationary is not None:
            model = em.fit_from(parts, old.prior, old.weights, self.stationary)
        elif afresh:
            model = em.fit(parts, old.prior, _WITH_KNOWN_WEIGHTS, old.weights)
        else:
            model = em.iterate(old, parts, _ONWARD, [np.ones(len(part)) for part in parts])
        completion = complete(Z, list(zip(self.rows, model.folds, strict=True)))
        return replace(self, Z=Z, model=model, completion=completion)


def _fit(data: Training, number: int, start: Shared) -> Fit:
    transform, (n, p) = data.transforms[number], data.Z.shape
    Z = transform.forward(data.Z)
    rows = em.split(n, data.folds, data.ordered, np.random.default_rng(data.seed))
    informative = np.any(~np.isnan(Z), axis=1)
    most = max(_MOST_RECORDS, 20 * p)
    training = [fold[informative[fold]][:: n // most + 1] for fold in rows]
    parts = [Z[fold] for fold in training]
    weights, stationary = start.get(("weights", number)), start.get(("stationary", number))
    if weights is None:
        model = em.fit(parts, data.prior, data.schedule)
    elif stationary is None:
        schedule = _WITH_KNOWN_WEIGHTS._replace(settling=4, easing=2)
        model = em.fit(parts, data.prior, schedule, weights)
    else:
        model = em.fit_from(parts, data.prior, weights, stationary)
    completion = complete(Z, list(zip(rows, model.folds, strict=True)))
    return Fit(transform, Z, rows, training, model, completion, stationary)


@dataclass(frozen=True, eq=False)
class Across:
    name: ClassVar[str] = "across variables"
    needs_time: ClassVar[bool] = False

    fits: list[Fit]  # one for each transform
    forgetting: Forgetting
    has_many_tiles: bool

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> Across:
        fits = [_fit(data, number, start or {}) for number in range(len(data.transforms))]
        return cls(fits, data.forgetting, data.has_many_tiles)

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> Across:
        if self.forgetting is Forgetting.FOLDS:
            return self
        afresh = self.forgetting is Forgetting.REFIT
        return replace(self, fits=[fit.refitted(Z, afresh) for fit in self.fits])

    def predict(self, query: Query) -> Prediction:
        asked, means, log_spreads = query.asked, {}, []
        for number, fit in enumerate(self.fits):
            done = query.once(fit.completed)
            values, slope = fit.transform.back(done.values, done.variances)
            means[Candidate(self.name, "conditional mean", transform=number)] = values[asked]
            log_spreads.append(np.log(done.variances[asked] * slope[asked] ** 2) / 2)
        log_spread = np.mean(log_spreads, axis=0)
        features = self._features(query)
        first = next(iter(means.values()))
        for number, (mean, own) in enumerate(zip(means.values(), log_spreads, strict=True)):
            features[Feature(self.name, f"spread under transform {number}")] = own
            if number:
                key = Feature(self.name, f"disagreement of transform {number}")
                features[key] = disagreement(mean, first, log_spread)
        return Prediction(means, log_spread, features)

    def _features(self, query: Query) -> dict[Feature, Floats]:
        """From the last transform, under which the data are nearest to Gaussian."""
        fit, asked, known = self.fits[-1], query.asked, ~np.isnan(query.Z)
        done, (rows, columns) = query.once(fit.completed), asked.nonzero()
        of_record = log_rms((done.squared_residuals * known).sum(axis=1), known.sum(axis=1))
        source, seen = (fit.completion, ~np.isnan(fit.Z)) if query.new else (done, known)
        squares = (source.squared_residuals * seen).sum(axis=0)
        of_variable = log_rms(squares + 4, seen.sum(axis=0) + 3)
        unexplained = done.variances[asked] / fit.model.overall.covariance.diagonal()[columns]
        # The usual factors are about what most real data give.
        return {
            Feature(self.name, "residuals of the record", 0.5): of_record[rows],
            Feature(self.name, "residuals of the variable", 0.25): of_variable[columns],
            Feature(self.name, "unexplained share"): np.sqrt(unexplained),
            Feature(self.name, "size of the value", 0.3): np.log1p(done.values[asked] ** 2) / 2,
        }

    def shared(self) -> Shared:
        found = {}
        for number, fit in enumerate(self.fits):
            found["weights", number] = fit.model.weights
            if self.has_many_tiles and fit.model.prior.kernels is not None:
                covariance = fit.model.overall.covariance
                found["stationary", number] = terms.stationary(covariance, fit.model.prior)
        return found

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        if variables == 1:
            return "the mean of a Gaussian model"
        return (
            "the conditional mean of a Gaussian model, whose covariance between variables was "
            f"{'tapered by distance' if placed else 'regularized'} and fitted by "
            "expectation-maximization"
        )
