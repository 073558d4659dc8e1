"""The Gaussian distribution of each record's gaps, given its other values.

With precision P and a centred record x that holds 0 in its gaps, they have the mean −T (P x)_m and
the covariance T = (P_mm)⁻¹. Records with the same gaps share T.
"""

from dataclasses import dataclass

import numpy as np

from gapless.numerics import lapack, linalg, threads
from gapless.numerics.arrays import Floats, Ints, offsets
from gapless.numerics.jit import kernel
from gapless.numerics.patterns import Patterns, add_blocks, slots_of, submatrix
from gapless.numerics.simd import WIDTH, aligned
from gapless.numerics.sweep import panel_space, row_start, sweep, triangle_size

# From this many gaps in a record, LAPACK inverts one matrix faster than `sweep` does its share.
_LAPACK_FROM = 180
# Under a cloud most of a record is missing. From this share and this count, its few values are
# quicker to eliminate than its gaps are to invert.
_SCANT, _SCHUR_FROM = 0.7, 130
# Of a variable's variance to what all the others leave of it.
_WORST_RATIO = 1e6


@dataclass(frozen=True, eq=False)
class Conditional:
    """Matrices of records are (n, p), in the caller's order."""

    patterns: Patterns
    blocks: Floats  # each pattern's T, row by row, end to end
    starts: Ints

    def times(self, records: Floats) -> Floats:
        """T times each record's entries in its gaps, and 0 elsewhere."""
        out, patterns = np.zeros(records.shape), self.patterns

        def task(part: slice) -> None:
            space = np.empty(records.shape[1])
            _times(patterns, part.start, part.stop, self.blocks, self.starts, records, space, out)

        widths = patterns.widths
        threads.each(
            task, threads.split_unevenly(3e-10 * widths * (widths + 12) * patterns.repeats)
        )
        return out

    def variances(self, p: int) -> Floats:
        """Of each cell: 0 where it was observed."""
        out = np.zeros((len(self.patterns.order), p))
        _variances(self.patterns, self.blocks, self.starts, out)
        return out

    def summed(self, p: int) -> Floats:
        """The sum of the records' covariances, as a p × p matrix."""
        total = np.zeros((p, p))
        add_blocks(total, self.patterns, np.arange(self.patterns.size), self.blocks)
        return linalg.mirror(total)


def condition(P: Floats, patterns: Patterns) -> Conditional:
    widths = patterns.widths
    starts = offsets(widths**2)
    blocks, by_width = np.empty(starts[-1]), np.argsort(-widths, kind="stable")
    scant = by_width[widths[by_width] >= max(_SCANT * len(P), _SCHUR_FROM)]
    if len(scant) > 2 and _by_schur(P, patterns, scant, starts, blocks):
        by_width = by_width[len(scant) :]

    def task(part: slice) -> None:
        which = by_width[part]
        for k in which[widths[which] >= _LAPACK_FROM]:
            missing = patterns.variables[patterns.slots(k)]
            blocks[starts[k] : starts[k + 1]] = inverse(submatrix(P, missing, missing)).ravel()
        if len(small := which[widths[which] < _LAPACK_FROM]):
            m = int(widths[small[0]])
            space = aligned(triangle_size(m), WIDTH), panel_space(m), np.empty(WIDTH)
            _invert(P, 1 / P.diagonal().max(), patterns, small, space, starts, blocks)

    seconds = 2e-11 * (widths[by_width] + 100) * (widths[by_width] + 2.0) ** 2
    threads.each(task, threads.split_unevenly(seconds))
    return Conditional(patterns, blocks, starts)


def _by_schur(P: Floats, patterns: Patterns, which: Ints, starts: Ints, blocks: Floats) -> bool:
    """T = Σ_mm − Σ_ma Σ_aa⁻¹ Σ_am, if the difference keeps enough digits."""
    covariance = inverse(P.copy())
    if P.diagonal().max() * covariance.diagonal().max() > _WORST_RATIO:
        return False

    def task(part: slice) -> None:
        for k in which[part]:
            a, m = patterns.split(k, len(P))
            T, explained = (
                blocks[starts[k] : starts[k + 1]].reshape(len(m), -1),
                submatrix(covariance, m, a),
            )
            if len(a):
                lapack.whiten(submatrix(covariance, a, a), explained)
            np.matmul(-explained, explained.T, out=T)
            T += submatrix(covariance, m, m)

    threads.each(
        task, threads.split(len(which), len(which) * len(P) ** 2 * (2e-9 + 3e-12 * len(P)))
    )
    return True


def inverse(A: Floats) -> Floats:
    """Of a positive definite matrix, which is destroyed."""
    lapack.invert(A)
    return linalg.mirror(A)


@kernel
def _invert(
    P: Floats,
    scale: float,
    patterns: Patterns,
    which: Ints,
    space: tuple[Floats, Floats, Floats],
    starts: Ints,
    blocks: Floats,
) -> None:
    """Patterns of falling width, one in each lane. The identity pads the narrower ones."""
    A, panels, log_det = space
    for first in range(0, len(which), WIDTH):
        size = patterns.first_slot[which[first] + 1] - patterns.first_slot[which[first]]
        for lane in range(WIDTH):
            k = which[min(first + lane, len(which) - 1)]
            missing = patterns.variables[slots_of(patterns, k)]
            for i in range(len(missing)):
                row, into = P[missing[i]], A[row_start(i) :]
                for j in range(i + 1):
                    into[j, lane] = scale * row[np.uint64(missing[j])]
            for i in range(len(missing), size):
                for j in range(i + 1):
                    A[row_start(i) + j, lane] = 1.0 * (i == j)
        sweep(A, size, panels, log_det)
        for lane in range(min(WIDTH, len(which) - first)):
            k = which[first + lane]
            m, T = patterns.first_slot[k + 1] - patterns.first_slot[k], blocks[starts[k] :]
            for i in range(m):
                source = A[row_start(i) :]
                for j in range(i + 1):
                    T[np.uint64(i * m + j)] = T[np.uint64(j * m + i)] = -scale * source[j, lane]


@kernel
def _times(
    patterns: Patterns,
    first: int,
    stop: int,
    blocks: Floats,
    starts: Ints,
    records: Floats,
    entries: Floats,
    out: Floats,
) -> None:
    for k in range(first, stop):
        missing = patterns.variables[slots_of(patterns, k)]
        m = len(missing)
        for record in patterns.order[patterns.first_record[k] : patterns.first_record[k + 1]]:
            for j in range(m):
                entries[j] = records[record, missing[j]]
            for i in range(m):
                row, value = blocks[starts[k] + i * m :], 0.0
                for j in range(m):
                    value += row[j] * entries[j]
                out[record, missing[i]] = value


@kernel
def _variances(patterns: Patterns, blocks: Floats, starts: Ints, out: Floats) -> None:
    for k in range(len(starts) - 1):
        missing = patterns.variables[slots_of(patterns, k)]
        for record in patterns.order[patterns.first_record[k] : patterns.first_record[k + 1]]:
            for i in range(len(missing)):
                out[record, missing[i]] = blocks[starts[k] + i * (len(missing) + 1)]
