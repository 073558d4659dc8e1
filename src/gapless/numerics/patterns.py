"""Records grouped by which variables they lack, and sums over those groups' blocks."""

from typing import NamedTuple

import numpy as np

from gapless.numerics.arrays import Bools, Floats, Ints, offsets
from gapless.numerics.jit import inline, kernel


class Patterns(NamedTuple):
    """The patterns of gaps in a matrix whose records are sorted by `order`.

    Complete records come first and belong to no pattern. Three kinds of thing are numbered,
    pattern after pattern, and pattern k owns those from `first_*[k]` up to `first_*[k + 1]`:
    the sorted records; the slots, one for each variable that a pattern lacks; and the cells, one
    for each gap, row by row.
    """

    order: Ints
    first_record: Ints
    first_slot: Ints
    first_cell: Ints
    variables: Ints  # of each slot, rising within a pattern

    @property
    def size(self) -> int:
        return len(self.first_record) - 1

    @property
    def repeats(self) -> Ints:
        """How many records have each pattern."""
        return self.first_record[1:] - self.first_record[:-1]

    @property
    def widths(self) -> Ints:
        """How many variables each pattern lacks."""
        return self.first_slot[1:] - self.first_slot[:-1]

    def records(self, k: int) -> slice:
        return slice(self.first_record[k], self.first_record[k + 1])

    def slots(self, k: int) -> slice:
        return slots_of(self, k)

    def cells(self, k: int) -> slice:
        return slice(self.first_cell[k], self.first_cell[k + 1])

    def of_record(self, record: int) -> int:
        """The pattern of a record, numbered as it was before sorting; −1 if it is complete."""
        return int(self.first_record.searchsorted(np.argmax(self.order == record), "right")) - 1

    def mask(self, p: int) -> Bools:
        """The gaps of the sorted records."""
        lacks = np.zeros((self.size + 1, p), bool)
        lacks[np.repeat(np.arange(self.size), self.widths) + 1, self.variables] = True
        return np.repeat(lacks, np.diff(self.first_record, prepend=0), axis=0)

    def split(self, k: int, p: int) -> tuple[Ints, Ints]:
        """The available and the missing ones among p variables."""
        missing = self.variables[self.slots(k)]
        available = np.ones(p, bool)
        available[missing] = False
        return available.nonzero()[0], missing


def group(gaps: Bools) -> Patterns:
    """Group the records of an (n, p) mask."""
    n, p = gaps.shape
    bits = np.zeros((n, -(-p // 16) * 16), bool)
    bits[:, :p] = gaps
    words = np.packbits(bits).view(np.uint16).reshape(n, bits.shape[1] // 16)
    order = np.lexsort(words.T)  # NumPy radix-sorts 16-bit keys.
    words = words[order]
    starts = np.flatnonzero(np.diff(words, axis=0, prepend=np.uint16(0)).any(axis=1))
    masks = gaps[order[starts]]
    first_record, widths = np.append(starts, n), masks.sum(axis=1)
    first_cell = offsets(widths * np.diff(first_record))
    return Patterns(order, first_record, offsets(widths), first_cell, np.flatnonzero(masks) % p)


@inline
def slots_of(patterns: Patterns, k: int) -> slice:
    """`Patterns.slots`, for kernels, which cannot call methods."""
    return slice(patterns.first_slot[k], patterns.first_slot[k + 1])


def submatrix(matrix: Floats, rows: Ints, columns: Ints) -> Floats:
    """`matrix[np.ix_(rows, columns)]`, several times as fast."""
    part = np.empty((len(rows), len(columns)))
    _gather(matrix, rows, columns, part)
    return part


@kernel
def _gather(matrix: Floats, rows: Ints, columns: Ints, part: Floats) -> None:
    for i in range(len(rows)):
        row = matrix[rows[i]]
        for j in range(len(columns)):
            part[i, j] = row[np.uint64(columns[j])]


@kernel
def add_blocks(matrix: Floats, patterns: Patterns, which: Ints, blocks: Floats) -> None:
    """For each record of these patterns, add its p_m × p_m block to the lower triangle.

    The blocks lie end to end, row by row. Only their lower triangles are read.
    """
    start = 0
    for k in which:
        missing = patterns.variables[slots_of(patterns, k)]
        repeats = patterns.first_record[k + 1] - patterns.first_record[k]
        for i in range(len(missing)):
            row, block_row = matrix[missing[i]], blocks[start : start + i + 1]
            for j in range(i + 1):
                row[np.uint64(missing[j])] += repeats * block_row[j]
            start += len(missing)
