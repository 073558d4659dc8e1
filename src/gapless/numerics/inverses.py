"""For each pattern of a mask, the inverse of a positive definite matrix's part that it picks."""

import functools
from dataclasses import dataclass

import numpy as np

from gapless.numerics import lapack, linalg, threads
from gapless.numerics.arrays import Floats, Ints, offsets
from gapless.numerics.jit import kernel
from gapless.numerics.patterns import Patterns, add_blocks, slots_of, submatrix
from gapless.numerics.simd import SPAN, WIDTH, aligned, load_block, padded, splat_block, store
from gapless.numerics.sweep import panel_space, row_start, sweep, triangle_size

# From this many rows, LAPACK inverts one matrix faster than `sweep` does its share.
_LAPACK_FROM = 180


@dataclass(frozen=True, eq=False)
class Inverses:
    """Each record's inverse T counts as p × p, with 0 at the variables that it does not pick.

    Matrices of records are (n, p), in the caller's order.
    """

    patterns: Patterns
    blocks: Floats  # each pattern's T, row by row, end to end
    starts: Ints

    def times(self, records: Floats) -> Floats:
        """T times each record."""
        out, patterns = np.zeros(records.shape), self.patterns

        def task(part: slice) -> None:
            space = np.empty(records.shape[1])
            _times(patterns, part.start, part.stop, self.blocks, self.starts, records, space, out)

        threads.each(task, self._shares)
        return out

    @functools.cached_property
    def _shares(self) -> list[slice]:
        """The patterns of each task of `times`, which an iteration calls over and over."""
        widths = self.patterns.widths
        return threads.split_unevenly(3e-10 * widths * (widths + 12) * self.patterns.repeats)

    def diagonals(self, p: int) -> Floats:
        """Of each record's T."""
        out = np.zeros((len(self.patterns.order), p))
        _diagonals(self.patterns, self.blocks, self.starts, out)
        return out

    def diagonals_between(self, A: Floats) -> Floats:
        """Of each record's Aᵀ T A."""
        patterns, p = self.patterns, A.shape[1]
        wide, out = (aligned(rows, padded(p, SPAN)) for rows in (len(A), len(patterns.order)))
        wide[:, :p] = A

        def task(part: slice) -> None:
            which, space = (part.start, part.stop), aligned(len(A), SPAN)
            _diagonals_between(patterns, which, self.blocks, self.starts, wide, space, out)

        threads.each(task, threads.split_unevenly(2e-11 * p * patterns.widths**2))
        return out[:, :p]

    def summed(self, p: int) -> Floats:
        """The sum of the records' T."""
        total = np.zeros((p, p))
        add_blocks(total, self.patterns, np.arange(self.patterns.size), self.blocks)
        return linalg.mirror(total)


def inverses(P: Floats, patterns: Patterns) -> Inverses:
    widths = patterns.widths
    starts = offsets(widths**2)
    blocks = np.empty(starts[-1])
    by_width = np.argsort(-widths, kind="stable")

    def task(part: slice) -> None:
        which = by_width[part]
        for k in which[widths[which] >= _LAPACK_FROM]:
            chosen = patterns.variables[patterns.slots(k)]
            blocks[starts[k] : starts[k + 1]] = inverse(submatrix(P, chosen, chosen)).ravel()
        if len(small := which[widths[which] < _LAPACK_FROM]):
            m = int(widths[small[0]])
            space = aligned(triangle_size(m), WIDTH), panel_space(m), np.empty(WIDTH)
            _invert(P, 1 / P.diagonal().max(), patterns, small, space, starts, blocks)

    seconds = 2e-11 * (widths[by_width] + 100) * (widths[by_width] + 2.0) ** 2
    threads.each(task, threads.split_unevenly(seconds))
    return Inverses(patterns, blocks, starts)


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
            chosen = patterns.variables[slots_of(patterns, k)]
            for i in range(len(chosen)):
                row, into = P[chosen[i]], A[row_start(i) :]
                for j in range(i + 1):
                    into[j, lane] = scale * row[np.uint64(chosen[j])]
            for i in range(len(chosen), size):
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
        chosen = patterns.variables[slots_of(patterns, k)]
        m = len(chosen)
        for record in patterns.order[patterns.first_record[k] : patterns.first_record[k + 1]]:
            for j in range(m):
                entries[j] = records[record, chosen[j]]
            for i in range(m):
                row, value = blocks[starts[k] + i * m :], 0.0
                for j in range(m):
                    value += row[j] * entries[j]
                out[record, chosen[i]] = value


@kernel
def _diagonals(patterns: Patterns, blocks: Floats, starts: Ints, out: Floats) -> None:
    for k in range(len(starts) - 1):
        chosen = patterns.variables[slots_of(patterns, k)]
        for record in patterns.order[patterns.first_record[k] : patterns.first_record[k + 1]]:
            for i in range(len(chosen)):
                out[record, chosen[i]] = blocks[starts[k] + i * (len(chosen) + 1)]


@kernel
def _diagonals_between(
    patterns: Patterns,
    which: tuple[int, int],
    blocks: Floats,
    starts: Ints,
    A: Floats,
    rows: Floats,
    out: Floats,
) -> None:
    """A strip of A's chosen rows at a time, which stays in the cache."""
    for k in range(which[0], which[1]):
        chosen = patterns.variables[slots_of(patterns, k)]
        for first in range(0, A.shape[1], SPAN):
            half = splat_block(0.0)
            for i in range(len(chosen)):
                T = blocks[starts[k] + i * len(chosen) :]
                own = load_block(A, (chosen[i], first))
                store(rows, (i,), own)
                earlier = own * (T[i] / 2)
                for j in range(i):
                    earlier += load_block(rows, (j,)) * T[j]
                half += earlier * own
            for record in patterns.order[patterns.first_record[k] : patterns.first_record[k + 1]]:
                store(out, (record, first), half + half)
