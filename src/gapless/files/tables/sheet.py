"""Every cell of a text file or a worksheet as text, and roughly what each holds."""

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gapless.data import checks, numbers
from gapless.files.tables.splice import TEXT
from gapless.numerics.arrays import Bools, Ints
from gapless.numerics.jit import kernel

Bytes = NDArray[np.uint8]

# What a cell takes at the least, from its text to its standard error.
BYTES_PER_CELL = 40


class Kind(enum.IntEnum):
    EMPTY = 0
    FIGURE = 1  # a number, a date, a clock, or a result such as <0.5
    GAP = 2
    WORD = 3


_FIGURE = (
    r"^(?:[<>≤≥~]? ?[-+−]?[.,]?\d[-+−\d\s.,:/'’eEdDTZ\x{a0}\x{202f}]*(?:[AP]M|UTC|GMT|[*#]+)?"
    r"|(?i:[-+]?inf))$"
)
# A byte is a digit, may stand between digits, or is something else.
_DIGIT, _OTHER = 1, 2
_CLASSES = np.full(256, _OTHER, np.uint8)
_CLASSES[list(b"+-.,:/ ")], _CLASSES[list(b"0123456789")] = 0, _DIGIT


@dataclass(frozen=True, eq=False)
class Sheet:
    """Row i has the cells from `first[i]` up to `first[i + 1]`. An empty line has none."""

    cells: pa.Array
    first: Ints

    def __len__(self) -> int:
        return len(self.first) - 1

    @functools.cached_property
    def widths(self) -> Ints:
        return np.diff(self.first)

    def row(self, i: int) -> list[str]:
        return self.cells[self.first[i] : self.first[i + 1]].to_pylist()

    def column(self, j: int, rows: Ints) -> pa.Array:
        """Empty where a row ends before it."""
        index = pa.array(self.first[rows] + j, mask=self.widths[rows] <= j)
        return self.cells.take(index).fill_null("")

    @functools.cached_property
    def kinds(self) -> Bytes:
        """Of each cell. Most are plain digits, and only the others need a closer look."""
        kinds = np.empty(len(self.cells), np.uint8)
        _, offsets, text = self.cells.buffers()
        offsets = np.frombuffer(offsets, np.int64)[: len(kinds) + 1]
        _classes(np.frombuffer(text or b"", np.uint8), offsets, _CLASSES, kinds)
        odd = np.flatnonzero((kinds != _DIGIT) & (offsets[1:] > offsets[:-1]))
        coded = self.cells.take(odd).dictionary_encode()
        words = pc.utf8_trim_whitespace(coded.dictionary)
        tests = [numbers.matches(words, "^$"), numbers.gaps(words), numbers.matches(words, _FIGURE)]
        found = np.select(tests, [Kind.EMPTY, Kind.GAP, Kind.FIGURE], Kind.WORD)
        kinds[odd] = found[coded.indices.to_numpy()]
        return kinds

    def count(self, *kinds: Kind) -> Ints:
        """Of such cells in each row."""
        found = functools.reduce(np.logical_or, (self.kinds == kind.value for kind in kinds))
        counts = np.zeros(len(self), np.int64)
        _sums(found, self.first, counts)
        return counts

    def grid(self, width: int) -> Bytes:
        """The kinds of the first so many cells of each row."""
        size = f"A table of {len(self):,} × {width:,} cells"
        checks.fits_in_memory(size, BYTES_PER_CELL * len(self) * width)
        padded = np.append(self.kinds, np.zeros(width, np.uint8))
        found = np.lib.stride_tricks.sliding_window_view(padded, width)[self.first[:-1]]
        short = np.flatnonzero(self.widths < width)
        found[short] *= np.arange(width) < self.widths[short, None]
        return found


def of_rows(rows: Sequence[Sequence[str]]) -> Sheet:
    cells = pa.array([cell for row in rows for cell in row], TEXT)
    return Sheet(cells, np.cumsum([0, *map(len, rows)]))


@kernel
def _classes(text: Bytes, offsets: Ints, table: Bytes, out: Bytes) -> None:
    """The union of the classes of each cell's bytes."""
    for k in range(len(out)):
        found = 0
        for i in range(offsets[k], offsets[k + 1]):
            found |= table[text[i]]
        out[k] = found


@kernel
def _sums(flags: Bools, first: Ints, out: Ints) -> None:
    for i in range(len(out)):
        for k in range(first[i], first[i + 1]):
            out[i] += flags[k]
