"""The truncation by K-fold cross-validation over the records."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gapless.methods.regem.estimates import Advance
from gapless.methods.regem.projection import find_gains, refine
from gapless.methods.regem.sample import Sample
from gapless.methods.regem.settings import Settings
from gapless.numerics import linalg, threads
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.numerics.jit import inline, kernel
from gapless.numerics.patterns import Patterns, slots_of
from gapless.numerics.simd import SPAN, aligned, load_block, padded, store, total

# Takes how many records of each pattern to count, and gives the lower triangle of their Σ S.
Residual = Callable[[Ints], Floats]

_CANDIDATES = 30


class _Fold(NamedTuple):
    """The held-out records, one in each column, and the eigenvectors of the others' covariance."""

    vectors: Floats  # (q, p)
    values: Floats  # (p, records) centred on the others' mean
    observed: Floats  # (p, records) 1 where a value was observed
    scores: Floats  # (q, records)


def kept_eigenpairs(C: Floats, Z: Floats, count: int | None) -> tuple[Floats, Floats]:
    """At most `count` eigenpairs of the covariance C of Z, less those lost in rounding."""
    dof = len(Z) - 1
    d, V, _ = linalg.leading_eigenpairs(C, Z[:dof].T, min(dof, len(C)), spare=8, tolerance=1e-7)
    kept = min(linalg.rank(d, len(C)), dof, count or dof)
    return d[:kept], V[:, :kept]


def folds(n: int, settings: Settings) -> list[Ints]:
    """The records that each fold holds out, in the caller's order."""
    shuffled = np.random.default_rng(settings.seed).permutation(settings.held_out or n)
    return np.array_split(shuffled, min(settings.folds, len(shuffled)))


def choose(
    sample: Sample,
    settings: Settings,
    residual: Residual,
    most: Ints,
    held: Ints | None,
    advance: Advance,
) -> tuple[Ints, Floats]:
    """Each pattern's best truncation up to its `most`, or its `held` one; each slot's error."""
    patterns, (n, p) = sample.patterns, sample.Z.shape
    place = np.argsort(patterns.order)
    observed, counted, fitted = ~patterns.mask(p), np.zeros(p), []
    for records in folds(n, settings):
        rows = np.sort(place[records])
        counts = patterns.repeats - np.diff(np.searchsorted(rows, patterns.first_record))
        fitted.append(_fit_fold(sample.Z, rows, observed[rows], residual(counts), settings))
        counted += observed[rows].sum(axis=0)

    largest = max(min(p - 1, int(most.max()), *(len(fold.vectors) for fold in fitted)), 1)
    spaced = np.geomspace(1, largest, _CANDIDATES).round().astype(np.int64)
    candidates = np.unique(settings.truncations or spaced)
    chosen, errors = np.empty(patterns.size, np.int64), np.empty(len(patterns.variables))

    def task(part: slice) -> int:
        which = np.arange(part.start, part.stop)
        limits = most[part, None]
        tried = np.minimum(candidates if held is None else held[part, None], limits)
        slots = slice(patterns.first_slot[part.start], patterns.first_slot[part.stop])
        sums = np.zeros((slots.stop - slots.start, tried.shape[1]))
        m, q = int(patterns.widths[part].max()), int(tried.max())
        space = aligned(2, q, m), aligned(q), aligned(m, SPAN), aligned(SPAN)
        for fold in fitted:
            _add_errors(fold, patterns, which, tried, settings.norm, space, sums)
        best = np.add.reduceat(sums, patterns.first_slot[part] - slots.start).argmin(axis=1)
        chosen[part] = tried[np.arange(len(best)), best]
        least = sums[np.arange(len(sums)), np.repeat(best, patterns.widths[part])]
        count = counted[patterns.variables[slots]]
        mean = np.divide(least, count, out=np.full(len(least), np.nan), where=count > 0)
        errors[slots] = mean ** (1 / settings.norm)
        return len(which)

    columns = sum(fold.values.shape[1] for fold in fitted)
    seconds = 5e-11 * (patterns.widths + 4) * (most + 1) * (columns + len(fitted) * most * 2.0)
    for done in threads.imap(task, threads.split_unevenly(seconds)):
        advance(done)
    return chosen, errors


def _fit_fold(Z: Floats, rows: Ints, observed: Bools, C: Floats, settings: Settings) -> _Fold:
    others = np.delete(Z, rows, axis=0)
    centre = others.mean(axis=0)
    others -= centre
    C += linalg.lower_gram(others)
    C /= max(len(others) - 1, 1)
    V = kept_eigenpairs(linalg.mirror(C), others, settings.eigenpairs)[1]
    values, p = Z[rows] - centre, Z.shape[1]
    if settings.norm == 2 and len(rows) > p**2:
        # A variable's squared errors are a quadratic form in the records that observed it, so
        # the p rows of a square root of their second moments can stand for them all.
        moments = (values[seen].T @ values[seen] for seen in observed.T)
        roots = [(W * np.sqrt(np.maximum(d, 0))).T for d, W in map(linalg.eigenpairs, moments)]
        values = np.vstack(roots)
        observed = np.repeat(np.eye(p, dtype=bool), p, axis=0)

    def columns(matrix: Floats | Bools) -> Floats:
        turned = aligned(matrix.shape[1], padded(len(matrix), SPAN))
        turned[:, : len(matrix)] = matrix.T
        return turned

    scores = columns(linalg.product(values, V))
    return _Fold(np.ascontiguousarray(V.T), columns(values), columns(observed), scores)


@kernel
def _add_errors(
    fold: _Fold,
    patterns: Patterns,
    which: Ints,
    tried: Ints,
    norm: float,
    space: tuple[Floats, Floats, Floats, Floats],
    sums: Floats,
) -> None:
    """Add Σ |error|^norm over the fold's observed values, for each slot and rising truncation."""
    gains, pivots, errors, spare = space
    slot = 0
    for row in range(len(which)):
        missing = patterns.variables[slots_of(patterns, which[row])]
        m, most = len(missing), min(tried[row, -1], len(fold.vectors))
        find_gains(fold.vectors, missing, most, gains, pivots)
        for at in range(0, fold.values.shape[1], SPAN):
            for i in range(m):
                store(errors, (i,), load_block(fold.values, (missing[i], at)))
            q = 0
            for candidate in range(tried.shape[1]):
                while q < min(tried[row, candidate], most):
                    refine(errors, m, gains, q, fold.scores, at)
                    q += 1
                for i in range(m):
                    store(
                        spare,
                        (0,),
                        load_block(errors, (i,)) * load_block(fold.observed, (missing[i], at)),
                    )
                    sums[slot + i, candidate] += _sum_of_powers(spare, norm)
        slot += m


@inline
def _sum_of_powers(values: Floats, norm: float) -> float:
    if norm == 2:
        return total(load_block(values, (0,)) * load_block(values, (0,)))
    result = 0.0
    for value in values:
        result += abs(value) if norm == 1 else abs(value) ** norm
    return result
