"""Regularized EM and kernel regression behind the interface of the default fill."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from gapless.methods.fill import calibration, draws, validation
from gapless.methods.fill.calibration import Estimate, Hidden
from gapless.methods.fill.covariance import completion
from gapless.methods.fill.covariance.gaussian import Gaussian
from gapless.methods.kernel import smoother, sphere
from gapless.methods.kernel.local import Request
from gapless.methods.regem import em
from gapless.numerics.arrays import Floats

_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Classic:
    """With the method's own standard errors. It is validated, but not calibrated."""

    X: Floats
    lonlat: Floats | None
    time: Floats | None
    seed: int

    plan = None  # Only the default method has one.

    def complete(self, X: Floats, time: Floats | None) -> tuple[Floats, Floats]:
        """The values and their standard errors, in X's shape."""
        raise NotImplementedError

    @functools.cached_property
    def _completed(self) -> tuple[Floats, Floats]:
        return self.complete(self.X, self.time)

    @functools.cached_property
    def estimate(self) -> Estimate:
        return _at_gaps(self.X, *self._completed)

    @functools.cached_property
    def hidden(self) -> Hidden | None:
        gaps = np.isnan(self.X)
        rng = np.random.default_rng(self.seed)
        parts = []
        points = None if self.lonlat is None else sphere.directions(*self.lonlat.T).T
        masks = validation.rounds(
            gaps, np.ones(len(gaps), bool), self.time is not None, points, rng
        )
        for mask in masks[:_ROUNDS]:
            mask &= (~gaps & ~mask).any(axis=0 if len(gaps) > 1 else None)
            values, errors = self.complete(np.where(mask, np.nan, self.X), self.time)
            mask &= ~np.isnan(values)
            parts.append((mask.nonzero()[1], self.X[mask], (self.X - values)[mask], errors[mask]))
        columns, truth, misses, errors = map(np.concatenate, zip(*parts, strict=True))
        if min(len(columns), int(np.sum(~gaps))) < validation.FEWEST:
            return None
        return Hidden(columns, truth, misses, calibration.normal().level(misses, errors))

    def fill(self, X: Floats, time: Floats | None) -> Estimate:
        return _at_gaps(X, *self.complete(X, time))

    def covariance(self) -> Floats | None:
        return None

    def scores(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.normal(size=(count, len(self.estimate.values)))


def _at_gaps(X: Floats, values: Floats, errors: Floats) -> Estimate:
    return Estimate(values[np.isnan(X)], errors[np.isnan(X)], calibration.normal())


@dataclass(frozen=True, eq=False)
class Regem(Classic):
    fit: em.Fit

    def complete(self, X: Floats, time: Floats | None) -> tuple[Floats, Floats]:
        again = dataclasses.replace(self.fit.settings, first_fill=None, truth=None)
        fit = self.fit if X is self.X else em.fit(X, again)
        return fit.values, fit.errors

    def covariance(self) -> Floats:
        return self.fit.scaled_covariance * np.outer(self.fit.scale, self.fit.scale)

    def _as_gaussian(self, X: Floats) -> tuple[Floats, completion.Folds]:
        """Ridge regression with the median h is conditioning on C + h² I."""
        fit, step = self.fit, self.fit.last_step
        found = np.empty(0) if step is None else step.parameter[~np.isnan(step.parameter)]
        ridge = max(float(np.median(found)) ** 2, 1e-9) if len(found) else X.shape[1] / len(self.X)
        gaussian = Gaussian(
            np.zeros(X.shape[1]), fit.scaled_covariance + ridge * np.eye(X.shape[1])
        )
        return (X - fit.mean) / fit.scale, [(np.arange(len(X)), gaussian)]

    def fill(self, X: Floats, time: Floats | None) -> Estimate:
        done, fit = completion.complete(*self._as_gaussian(X)), self.fit
        return _at_gaps(X, fit.mean + fit.scale * done.values, fit.scale * np.sqrt(done.variances))

    def scores(self, count: int, rng: np.random.Generator) -> Floats:
        (Z, folds), gaps = self._as_gaussian(self.X), np.isnan(self.X)
        noise = draws.conditional_noise(Z, folds, rng.normal(size=(count, *Z.shape)))
        return noise[:, gaps] / np.sqrt(completion.complete(Z, folds).variances[gaps])


class Kernel(Classic):
    """Each record over its places, if there are any, and otherwise each variable along time."""

    def complete(self, X: Floats, time: Floats | None) -> tuple[Floats, Floats]:
        along = np.arange(len(X), dtype=float) if time is None else time
        x, y = (along[None], X.T) if self.lonlat is None else (self.lonlat.T, X)
        shape = smoother.Shape({}, None if self.lonlat is None else (0, 1))
        fitted = smoother.scattered(np.ascontiguousarray(x), np.ascontiguousarray(y), None, shape)
        request = Request(fitted.choose_bandwidth(1), 1, 1e-6)
        values, errors = (fitted.evaluate(request, None, wanted) for wanted in (False, True))
        # A gap's value has its own noise, beside the curve's error.
        noise = np.nansum((y - values) ** 2, axis=1) / np.maximum(np.sum(~np.isnan(y), axis=1), 1)
        errors = np.sqrt(errors**2 + noise[:, None])
        return (values.T, errors.T) if self.lonlat is None else (values, errors)
