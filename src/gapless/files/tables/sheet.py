"""Every row of a text file or a worksheet, as text and column by column."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gapless.data import checks
from gapless.files.tables.numbers import Mark
from gapless.numerics.arrays import Ints

# What a cell takes at the least, from its text to its standard error.
_BYTES_PER_CELL = 40


class Style(NamedTuple):
    """How a table was written, so that it can be written likewise."""

    delimiter: str = ","
    newline: str = "\n"
    encoding: str = "utf_8"
    decimal: Mark | None = None
    suffix: str = ""
    worksheet: tuple[Path, str] | None = None


@dataclass(frozen=True)
class Sheet:
    cells: pa.Table  # short rows are padded with empty cells
    widths: Ints  # of the rows as they were written
    beyond: dict[int, list[str]]  # the cells of long rows that lie past the last column
    lines: Ints  # the line of the file on which each row ends

    def rows(self, which: Sequence[int] | Ints) -> list[list[str]]:
        which = np.asarray(which, np.int64)
        if not len(which):
            return []
        first = int(which.min())  # Taking from a slice spares joining the whole columns.
        some = self.cells.slice(first, int(which.max()) + 1 - first).take(which - first)
        rows = zip(*(column.to_pylist() for column in some.columns), strict=True)
        return [
            [*row[: self.widths[i]], *self.beyond.get(i, ())]
            for i, row in zip(which.tolist(), rows, strict=True)
        ]


def from_rows(rows: list[list[str]], lines: Sequence[int], width: int) -> Sheet:
    checks.fits_in_memory(
        f"A table of {len(rows):,} × {width:,} cells", _BYTES_PER_CELL * len(rows) * width
    )
    beyond = {i: row[width:] for i, row in enumerate(rows) if len(row) > width}
    columns = itertools.islice(itertools.zip_longest(*rows, fillvalue=""), width)
    cells = padded([pa.array(column, pa.string()) for column in columns], len(rows), width)
    return Sheet(cells, np.array(list(map(len, rows)), np.int64), beyond, np.array(lines, np.int64))


def padded(columns: list[pa.Array], length: int, width: int) -> pa.Table:
    empty = [pa.repeat("", length)] * (width - len(columns)) if len(columns) < width else []
    return pa.table(columns + empty, list(map(str, range(width))))


def joined(parts: list[Sheet]) -> Sheet:
    """One below the other. Each part counts its lines from 1."""
    beyond: dict[int, list[str]] = {}
    lines, rows, line = [], 0, 0
    for part in parts:
        beyond |= {rows + i: cells for i, cells in part.beyond.items()}
        lines.append(line + part.lines)
        rows, line = rows + len(part.lines), lines[-1].max(initial=line)
    cells = pa.concat_tables([part.cells for part in parts])
    size = f"A table of {rows:,} × {cells.num_columns:,} cells"
    checks.fits_in_memory(size, _BYTES_PER_CELL * rows * cells.num_columns)
    return Sheet(
        cells, np.concatenate([part.widths for part in parts]), beyond, np.concatenate(lines)
    )
