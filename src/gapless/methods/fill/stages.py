"""The stages on one tile of variables: fitted once, and then asked about any gaps."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gapless.methods.fill import clues, covariance, mixture, similar, temporal
from gapless.methods.fill.covariance import Covariance, Schedule
from gapless.methods.fill.gaussian import Gaussian
from gapless.methods.fill.mixture import Prior
from gapless.methods.fill.views import View
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.numerics.conditional import Gaps
from gapless.numerics.inverses import inverses
from gapless.numerics.patterns import group

# The covariance is learnt from at most this many records, or 20 for each variable.
_MOST_RECORDS = 10_000
# Records are completed about this many entries of their T at a time: 128 MiB.
_MOST_ENTRIES = 2**24

# With the weights known.
_AGAIN = Schedule(learning=0, settling=6, hold_out=False, easing=4)
# From a fitted model, until it has mostly forgotten the values that are now hidden.
_ONWARD = Schedule(learning=0, settling=3, hold_out=False)

# These corrections lead from the first estimate to one kriged from the values themselves.
REPLACING = {f"similar {kind}" for kind in range(similar.KINDS, similar.CORRECTIONS)}

Folds = list[tuple[Ints, Gaussian]]


class Opinions(NamedTuple):
    """For some cells: each stage's estimate, and clues to its error, in logarithms.

    The names of those that look along time start with "time".
    """

    estimates: dict[str, Floats]
    clues: dict[str, Floats]


class Start(NamedTuple):
    """What one tile can take over from others, in one view."""

    weights: Floats
    stationary: Floats | None
    power: Floats | None

    @staticmethod
    def mean(starts: "list[Start]") -> "Start":
        parts: list[Any] = list(zip(*starts, strict=True))
        return Start(*(None if part[0] is None else np.mean(part, axis=0) for part in parts))  # type: ignore[arg-type]


class Completion(NamedTuple):
    values: Floats
    variances: Floats
    surprises: Floats  # each cell's distance from what the record's others predict, squared


@dataclass(frozen=True, eq=False)
class Stages:
    """In one view. `rows` are the folds of the records that it was fitted to."""

    view: View
    Z: Floats
    rows: list[Ints]
    training: list[Ints]
    model: Covariance
    completion: Completion
    spectra: temporal.Spectra | None
    stationary: Floats | None  # the weights of the model that it started from, if there was one

    @property
    def start(self) -> Start:
        power = None if self.spectra is None else self.spectra.by_rank()
        return Start(
            self.model.weights,
            mixture.stationary(self.model.overall.covariance, self.model.prior),
            power,
        )

    def folds(self, n: int, new: bool) -> Folds:
        return (
            [(np.arange(n), self.model.overall)]
            if new
            else list(zip(self.rows, self.model.folds, strict=True))
        )

    def series(self, gaps: Bools, new: bool) -> temporal.Series:
        assert self.spectra is not None
        series = temporal.Series(gaps, self.folds(len(gaps), new), self.spectra.modes)
        series.use((self.spectra.at_length(len(gaps)) if new else self.spectra).power)
        return series


def fit(
    Z: Floats,
    view: View,
    prior: Prior,
    timed: bool,
    noise: Floats,
    seed: int,
    start: Start | None = None,
) -> Stages:
    """With a start from similar tiles, it keeps their weights."""
    Z, rng, (n, p) = view.forward(Z), np.random.default_rng(seed), Z.shape
    folds, schedule = _plan(n, p, prior)
    rows = covariance.split(n, folds, timed, rng)
    informative = np.any(~np.isnan(Z), axis=1)
    most = max(_MOST_RECORDS, 20 * p)
    training = [fold[informative[fold]][:: n // most + 1] for fold in rows]
    parts = [Z[fold] for fold in training]
    stationary = None if start is None else start.stationary
    if start is None:
        model = covariance.fit(parts, prior, schedule)
    elif stationary is None:
        model = covariance.fit(parts, prior, _AGAIN._replace(settling=4, easing=2), start.weights)
    else:
        model = covariance.fit_from(parts, prior, start.weights, stationary)
    completion = complete(Z, list(zip(rows, model.folds, strict=True)))
    spectra = None
    if timed:
        spectra = temporal.fit(
            completion.values,
            np.isnan(Z),
            model,
            rows,
            noise,
            None if start is None else start.power,
        )
    return Stages(view, Z, rows, training, model, completion, spectra, stationary)


def _plan(n: int, p: int, prior: Prior) -> tuple[int, Schedule]:
    """The number of folds, and the iterations. More folds leave each S more records."""
    if prior.kernels is not None or 2 * p > n:
        # With few records for each variable, a record's values reach its own S through the other
        # folds' fills, and the weights would learn to lean on that.
        return 10 if n < 100 and not prior.pooled else 5, Schedule(10, 5, hold_out=True)
    cheap = p**2 * (n + 5 * p) < 2e7
    return 20 if cheap else 5, Schedule(20 if cheap else 12, 1, hold_out=False)


def refit(stages: Stages, data: Floats, afresh: bool) -> Stages:
    """With more gaps. `afresh`, only the weights and the spectra are remembered."""
    Z, old = stages.view.forward(data), stages.model
    parts = [Z[fold] for fold in stages.training]
    if afresh and stages.stationary is not None:
        model = covariance.fit_from(parts, old.prior, old.weights, stages.stationary)
    elif afresh:
        model = covariance.fit(parts, old.prior, _AGAIN, old.weights)
    else:
        model = covariance.iterate(old, parts, _ONWARD, [np.ones(len(part)) for part in parts])
    completion = complete(Z, list(zip(stages.rows, model.folds, strict=True)))
    return dataclasses.replace(stages, Z=Z, model=model, completion=completion)


def batches(Z: Floats, folds: Folds) -> Folds:
    """The folds in pieces whose conditional covariances fit in memory."""
    pieces = []
    for rows, gaussian in folds:
        entries = (np.isnan(Z[rows]).sum(axis=1) ** 2).sum()
        pieces += [
            (part, gaussian)
            for part in np.array_split(rows, entries // _MOST_ENTRIES + 1)
            if len(part)
        ]
    return pieces


def complete(Z: Floats, folds: Folds) -> Completion:
    out = Completion(*np.empty((3, *Z.shape)))

    pieces = batches(Z, folds)

    def task(number: int) -> None:
        rows, gaussian = pieces[number]
        part = Z[rows]
        x, given = gaussian.complete(part, Gaps(np.isnan(part)))
        out.values[rows] = x + gaussian.mean
        out.variances[rows] = given.variances(Z.shape[1])
        out.surprises[rows] = (x @ gaussian.precision) ** 2 / gaussian.precision.diagonal()

    threads.spread_over(task, len(pieces), Z.size * (Z.shape[1] + 100) * 2e-10 * (len(folds) > 1))
    return out


def opinions(
    all_stages: list[Stages], data: Floats, asked: Bools, new: bool, timed: bool, by_likeness: bool
) -> Opinions:
    """About the `asked` gaps of the standardized data: `new` records, or the fitted ones."""
    gaps, estimates, found = np.isnan(data), {}, {}
    for number, stages in enumerate(all_stages):
        Z = stages.view.forward(data)
        view = stages.view
        last = stages is all_stages[-1]
        unchanged = not new and np.array_equal(gaps, np.isnan(stages.Z))
        done = stages.completion if unchanged else complete(Z, stages.folds(len(Z), new))
        values, slope = view.back(done.values, done.variances)
        estimates[f"variables {number}"] = values[asked]
        found[f"spread {number}"] = np.log(done.variances[asked] * slope[asked] ** 2) / 2
        if number == 0 and by_likeness:
            for kind, change in enumerate(_from_similar(stages, Z, done, asked, new)):
                # Beyond its ends a series may leave the range of its values, which then mislead.
                if timed and f"similar {kind}" in REPLACING:
                    change *= _between_values(gaps)
                estimates[f"similar {kind}"] = change[asked]
        if last:
            found |= _clues_across(stages, done, gaps, asked, new)
        if timed:
            series = stages.series(gaps, new)
            mean, surprises = temporal.conditional_mean(series, done.values)
            least = np.minimum(series.variances(), done.variances)
            estimates[f"time {number}"] = view.back(mean, least)[0][asked]
            if last:
                gain = np.log(least[asked] / done.variances[asked]) / 2
                found |= clues.along_time(gaps, asked, gain, surprises)
                found["time drift"] = clues.drift(data, asked)
    return Opinions(estimates, found | clues.discord(estimates, found))


def _clues_across(
    stages: Stages, done: Completion, gaps: Bools, asked: Bools, new: bool
) -> dict[str, Floats]:
    rows, columns = asked.nonzero()
    source, seen = (stages.completion, ~np.isnan(stages.Z)) if new else (done, ~gaps)
    record = clues.log_mean((done.surprises * ~gaps).sum(axis=1), (~gaps).sum(axis=1))
    variable = clues.log_mean((source.surprises * seen).sum(axis=0) + 4, seen.sum(axis=0) + 3)
    variances = stages.model.overall.covariance.diagonal()
    return {
        "record": record[rows],
        "variable": variable[columns],
        "unexplained": np.sqrt(done.variances[asked] / variances[columns]),
        "level": np.log1p(done.values[asked] ** 2) / 2,
    }


def _between_values(gaps: Bools) -> Bools:
    return np.logical_or.accumulate(~gaps) & np.logical_or.accumulate(~gaps[::-1])[::-1]


def _from_similar(stages: Stages, Z: Floats, done: Completion, asked: Bools, new: bool) -> Floats:
    gaussian = stages.model.overall
    wanted = np.flatnonzero(asked.any(axis=1))
    source = stages.completion
    chosen = np.arange(0, len(source.values), len(source.values) // similar.MOST_DONORS + 1)
    values = source.values[chosen]
    out = np.zeros((similar.CORRECTIONS, *Z.shape))
    pulls = (values - gaussian.mean) @ gaussian.precision
    for rows, _ in batches(Z, [(wanted, gaussian)]):
        place = np.full(max(len(Z), len(source.values)), -1)
        place[rows] = -1 if new else np.arange(len(rows))
        donors = similar.Donors(
            values.T.copy(), source.variances[chosen].T.copy(), pulls, place[chosen]
        )
        given = inverses(gaussian.precision, group(np.isnan(Z[rows])))
        out[:, rows] = similar.corrections(Z[rows], given, donors)
    out[similar.KINDS :] -= done.values * np.any(~np.isnan(Z), axis=1, keepdims=True)
    return out
