"""The E step of truncated total least squares."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gapless.methods.regem import criteria, validation
from gapless.methods.regem.estimates import Advance, Estimates, blank
from gapless.methods.regem.projection import find_gains, refine
from gapless.methods.regem.sample import Sample
from gapless.methods.regem.settings import Settings
from gapless.numerics import linalg, threads
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import kernel
from gapless.numerics.patterns import Patterns, slots_of
from gapless.numerics.simd import SPAN, aligned


@dataclasses.dataclass(frozen=True)
class Truncated:
    """One iteration's model: C's eigenpairs and each pattern's truncation."""

    d: Floats
    V: Floats
    q: Ints
    scale: Floats
    held_out_error: Floats | None  # for each slot, where cross-validation measured it

    def residual(self, patterns: Patterns, counts: Ints, total: Floats, variance: Floats) -> None:
        """Add each pattern's S, `counts` times, to a lower triangle; write each slot's S_jj."""
        tail, end = None, len(self.d)
        for q in np.unique(self.q)[::-1]:
            part = linalg.lower_gram((self.V[:, q:end] * np.sqrt(self.d[q:end])).T)
            tail = part if tail is None else np.add(tail, part, out=tail)
            end = q
            _add_residuals(tail, patterns, np.flatnonzero(self.q == q), counts, total, variance)


def estimate(
    sample: Sample, settings: Settings, before: Truncated | None, keep: bool, advance: Advance
) -> tuple[Estimates, Truncated]:
    """`before` is the model of the iteration before, whose truncations `keep` holds fixed."""
    patterns, out = sample.patterns, blank(sample)
    d, V = validation.kept_eigenpairs(sample.C, sample.Z, settings.eigenpairs)
    most = np.minimum(len(sample.C) - patterns.widths, len(d))
    listed, errors = settings.truncations, None
    if listed is not None and len(listed) == 1:
        q = np.minimum(listed[0], most)
    elif settings.criterion == "kcv":
        residual = _residual_of(before, sample, settings)
        held = before.q if keep and before else None
        q, errors = validation.choose(sample, settings, residual, most, held, advance)
        advance = lambda done: None  # noqa: E731 - Validation was nearly all of the work.
    # A truncation that has come to explain all the variance is beyond what a criterion can pick.
    elif before and (keep or before.q.max() >= len(d)):
        q = np.minimum(before.q, most)
    else:
        q = criteria.choose(settings.criterion, d, sample.Z.shape, listed, most)

    model = Truncated(d, V, q, sample.scale, errors)
    model.residual(patterns, patterns.repeats, out.residual, out.variance)
    out.parameter[:] = out.peff[:] = np.repeat(q, patterns.widths)
    _fill(sample, model, out.fills, advance)
    return out, model


def apply(sample: Sample, model: Truncated) -> Floats:
    """The fills of other records than the model's, at its median truncation."""
    q = np.minimum(int(np.median(model.q)), len(model.V) - sample.patterns.widths)
    fills = np.empty(sample.patterns.first_cell[-1])
    _fill(sample, dataclasses.replace(model, q=q), fills, lambda done: None)
    return fills


def regression(model: Truncated, k: int, a: Ints, m: Ints) -> tuple[Floats, Floats]:
    """Pattern k's B and S."""
    p, q = len(model.V), model.q[k]
    # Row i of B is the fill of a record that holds 1 at available variable i, and 0 elsewhere.
    records, slots, cells = (np.array([0, size]) for size in (len(a), len(m), len(a) * len(m)))
    alone = Patterns(np.arange(len(a)), records, slots, cells, m)
    units = Sample(alone, np.eye(p)[a], model.scale, model.scale, np.empty((0, 0)), 0)
    B = np.empty((len(a), len(m)))
    _fill(units, dataclasses.replace(model, q=model.q[k : k + 1]), B.ravel(), lambda done: None)
    return B, (model.V[m, q:] * model.d[q:]) @ model.V[m, q:].T


def _residual_of(
    before: Truncated | None, sample: Sample, settings: Settings
) -> validation.Residual:
    """Σ S over any subset of the records, in the present scaling."""

    def residual(counts: Ints) -> Floats:
        total = np.zeros(sample.C.shape)
        if before is not None:
            before.residual(
                sample.patterns, counts, total, np.empty(len(sample.patterns.variables))
            )
            change = before.scale / sample.scale
            total *= settings.inflation * change[:, None]
            total *= change
        return total

    return residual


class _Space(NamedTuple):
    gains: Floats
    pivots: Floats
    errors: Floats
    scores: Floats


def _fill(sample: Sample, model: Truncated, fills: Floats, advance: Advance) -> None:
    patterns, most = sample.patterns, int(model.q.max())
    vectors = np.ascontiguousarray(model.V[:, :most].T)
    scores = linalg.product(sample.Z, vectors.T)

    def task(part: slice) -> int:
        m = int(patterns.widths[part].max())
        space = _Space(aligned(2, most, m), aligned(most), aligned(m, SPAN), aligned(most, SPAN))
        which = np.arange(part.start, part.stop)
        _fill_patterns(sample.Z, scores, vectors, patterns, which, model.q, space, fills)
        return len(which)

    steps = (model.q + 1) * (model.q / 4 + 6 * np.ceil(patterns.repeats / SPAN))
    seconds = 2e-10 * steps * (patterns.widths + 8) + 2e-9 * patterns.widths * patterns.repeats
    for done in threads.imap(task, threads.split_unevenly(seconds)):
        advance(done)


@kernel
def _fill_patterns(
    Z: Floats,
    scores: Floats,
    vectors: Floats,
    patterns: Patterns,
    which: Ints,
    q: Ints,
    space: _Space,
    fills: Floats,
) -> None:
    for k in which:
        missing = patterns.variables[slots_of(patterns, k)]
        cell = patterns.first_cell[k]
        m, end = len(missing), patterns.first_record[k + 1]
        find_gains(vectors, missing, q[k], space.gains, space.pivots)
        for first in range(patterns.first_record[k], end, SPAN):
            count = min(SPAN, end - first)
            for lane in range(count):
                for i in range(m):
                    space.errors[i, lane] = Z[first + lane, missing[i]]
                for c in range(q[k]):
                    space.scores[c, lane] = scores[first + lane, c]
            for c in range(q[k]):
                refine(space.errors, m, space.gains, c, space.scores, 0)
            for lane in range(count):
                for i in range(m):
                    fills[cell] = Z[first + lane, missing[i]] - space.errors[i, lane]
                    cell += 1


@kernel
def _add_residuals(
    tail: Floats, patterns: Patterns, which: Ints, counts: Ints, total: Floats, variance: Floats
) -> None:
    for k in which:
        missing = patterns.variables[slots_of(patterns, k)]
        for i in range(len(missing)):
            source, target = tail[missing[i]], total[missing[i]]
            variance[patterns.first_slot[k] + i] = source[missing[i]]
            for j in range(i + 1):
                column = np.uint64(missing[j])
                target[column] += counts[k] * source[column]
