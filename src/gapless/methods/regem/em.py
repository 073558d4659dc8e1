"""The iteration: regress, fill, and estimate the mean and covariance again."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np

from gapless.methods.regem import cycles, divergence, ridge, spectral, ttls
from gapless.methods.regem import sample as samples
from gapless.methods.regem.estimates import Estimates
from gapless.methods.regem.sample import Sample
from gapless.methods.regem.settings import Settings
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.patterns import Patterns, group

# An rms change below this many standard deviations is rounding, and counts as none.
_NO_CHANGE = 1e-14
# The fast forms are chosen by the whole batch, and move a fill by a hundredth of its error. New
# records of up to so many variables do without them, at under a millisecond for each pattern.
_FEW_VARIABLES = 64
# So many patterns are enough for the median of their truncations.
_PROBES = 32


@dataclass(frozen=True)
class Iteration:
    """One line of the history. Changes and errors are rms, in column standard deviations."""

    peff: float
    """The effective number of parameters, averaged over the filled values."""
    change: float
    relative_change: float
    """The change over the filled values' anomalies: what `stagtol` bounds."""
    error: float | None
    """Against `Xcmp`, where that is given."""
    remedy: cycles.Remedy | None
    """What this iteration did to end a cycle, if anything."""


class Monitor(Protocol):
    """Watches a run."""

    def advance(self, share: float) -> None:
        """This much more of the current iteration is done."""

    def record(self, iteration: Iteration) -> None:
        """An iteration has ended."""


@dataclass(frozen=True)
class LastStep:
    """Enough of the last E step to make any pattern's regression again."""

    patterns: Patterns
    mean: Floats
    scale: Floats
    model: Floats | ttls.Truncated  # C, for ridge regression
    parameter: Floats
    inflation: float

    def regression(self, k: int) -> tuple[Ints, Ints, Floats, Floats, Floats]:
        """The available and the missing variables, and B, S and peff in the data's units."""
        a, m = self.patterns.split(k, len(self.mean))
        peff = parameter = self.parameter[self.patterns.slots(k)]
        if isinstance(self.model, ttls.Truncated):
            B, S = ttls.regression(self.model, k, a, m)
        else:
            dof = len(self.patterns.order) - 1
            components = spectral.exact_components(self.model, np.eye(len(a)), a, m, dof)
            B, S, peff = spectral.regress(components, parameter)
        scale = self.scale[m]
        return (
            a,
            m,
            B * scale / self.scale[a, None],
            self.inflation * S * np.outer(scale, scale),
            peff,
        )


@dataclass(frozen=True)
class Fit:
    """The covariance is `scaled_covariance * np.outer(scale, scale)`."""

    values: Floats
    errors: Floats
    mean: Floats
    scale: Floats
    scaled_covariance: Floats
    history: tuple[Iteration, ...]
    converged: bool
    last_step: LastStep | None
    settings: Settings

    @property
    def outcome(self) -> str:
        if not self.history:
            return "nothing to fill"
        count = len(self.history)
        change = self.history[-1].relative_change
        verb = "converged" if self.converged else "did not converge"
        return f"{verb} in {count} iteration{'s' * (count > 1)} (last relative change {change:.2g})"

    @functools.cached_property
    def truncated(self) -> tuple[ttls.Truncated, Floats, Floats]:
        """The model of "ttls" for new records, with the mean and the scale that it refers to.

        Data without gaps needed no truncation. One is then chosen as if a few records each lacked
        one variable, with their true values as the first guess.
        """
        if (last := self.last_step) and isinstance(last.model, ttls.Truncated):
            return last.model, last.mean, last.scale
        (n, p), X = self.values.shape, self.values.copy()
        count = min(n, p, _PROBES)
        X[np.arange(count), np.arange(count) * p // count] = np.nan
        sample = samples.start(X, dataclasses.replace(self.settings, first_fill=self.values))
        model = ttls.estimate(sample, self.settings, None, False, lambda done: None)[1]
        return model, sample.mean, sample.scale


def fit(X: Floats, settings: Settings, monitor: Monitor | None = None) -> Fit:
    """Fill the NaN of X, which has two or more records and a value in every column."""
    with threads.serial_blas():
        sample = samples.start(X, settings)
        history: list[Iteration] = []
        last, errors = None, np.empty(0)
        before: Floats | ttls.Truncated | None = None
        watch, guard = cycles.Watch(settings), divergence.Guard.of(sample, settings)
        converged = sample.patterns.size == 0
        while not converged and last is None:
            estimates, before = _e_step(sample, settings, before, watch.remedy, monitor)
            model = before if isinstance(before, ttls.Truncated) else sample.C
            step = LastStep(
                sample.patterns,
                sample.mean,
                sample.scale,
                model,
                estimates.parameter,
                settings.inflation,
            )
            history.append(_m_step(sample, estimates, settings, watch.remedy))
            watch.observe(estimates.fills, history[-1].relative_change)
            if monitor:
                monitor.record(history[-1])
            converged = history[-1].relative_change <= settings.tolerance
            is_last = converged or len(history) == settings.most_iterations
            guard.check(sample, len(history), is_last)
            if is_last:
                last, errors = step, _standard_errors(step, estimates)
            del estimates, model, step  # Make room for the next iteration's.
        values, errors = samples.completed(sample, X, errors)
    return Fit(
        values,
        errors,
        sample.mean,
        sample.scale,
        sample.C,
        tuple(history),
        converged,
        last,
        settings,
    )


def apply(fitted: Fit, X: Floats) -> Floats:
    """New records, completed by one E step under the fitted mean and covariance."""
    patterns = group(np.isnan(X))
    settings = fitted.settings
    dof = len(fitted.values) - 1
    if not patterns.size:
        return X
    Z = np.nan_to_num((X[patterns.order] - fitted.mean) / fitted.scale)
    sample = Sample(patterns, Z, fitted.mean, fitted.scale, fitted.scaled_covariance, dof)
    with threads.serial_blas():
        if settings.regress == "ttls":
            model, sample.mean, sample.scale = fitted.truncated
            sample.Z = np.nan_to_num((X[patterns.order] - sample.mean) / sample.scale)
            fills = ttls.apply(sample, model)
        else:
            exactly = X.shape[1] <= _FEW_VARIABLES
            fills = ridge.estimate(sample, settings, None, False, lambda done: None, exactly).fills
    samples.replace_gaps(sample, fills)
    return samples.completed(sample, X, np.zeros(len(patterns.variables)))[0]


def peak_bytes(n: int, p: int) -> int:
    """About the most memory that `fit` takes. Wide data need no table of resolvents."""
    return 8 * (5 * n * p + (12 if p < 2 * n else 4) * p * p)


def _e_step(
    sample: Sample,
    settings: Settings,
    before: Floats | ttls.Truncated | None,
    remedy: cycles.Remedy | None,
    monitor: Monitor | None,
) -> tuple[Estimates, Floats | ttls.Truncated]:
    """The estimates, and what the next E step takes as `before`."""

    def advance(patterns: int) -> None:
        if monitor:
            monitor.advance(patterns / sample.patterns.size)

    keep = remedy == "parameters held"
    if settings.regress == "ttls":
        return ttls.estimate(sample, settings, cast(ttls.Truncated | None, before), keep, advance)
    if remedy == "lower bound dropped":
        settings = dataclasses.replace(settings, least_residual=0.0)
    estimates = ridge.estimate(sample, settings, cast(Floats | None, before), keep, advance)
    return estimates, estimates.parameter


def _standard_errors(step: LastStep, estimates: Estimates) -> Floats:
    """For each slot, in the data's units."""
    dof = len(step.patterns.order) - 1
    free = dof - estimates.peff
    spread = np.sqrt(step.inflation * estimates.variance.clip(0))
    errors = np.divide(dof * spread, free, out=np.full(len(free), np.inf), where=free > 0)
    if isinstance(step.model, ttls.Truncated) and step.model.held_out_error is not None:
        errors = np.where(np.isnan(step.model.held_out_error), errors, step.model.held_out_error)
    errors *= step.scale[step.patterns.variables]
    return errors


def _m_step(
    sample: Sample, estimates: Estimates, settings: Settings, remedy: cycles.Remedy | None
) -> Iteration:
    patterns, cells = sample.patterns, len(estimates.fills)
    shift, change, size = samples.replace_gaps(sample, estimates.fills)
    samples.renew(sample, shift, estimates.residual, settings)
    peff = np.add.reduceat(estimates.peff, patterns.first_slot[:-1]) @ patterns.repeats / cells
    change = change if change > _NO_CHANGE * cells**0.5 else 0.0
    relative = change / size if size > 0 else math.inf if change else 0.0
    error = None if settings.truth is None else samples.distance(sample, settings.truth)
    return Iteration(float(peff), change / cells**0.5, relative, error, remedy)
