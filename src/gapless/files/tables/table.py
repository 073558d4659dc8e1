"""A table's records and measurements, whatever its format, and the changes to write into it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.errors import InputError
from gapless.files.tables import numbers
from gapless.files.tables.sheet import Style
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.wording import listed

# New values are written to this many digits below the leading one of their column's range.
_DIGITS = 6
# In place of a number of decimals, this marks values as flags. It rounds nothing.
FLAGS = -np.inf


@dataclass(frozen=True)
class Reading:
    """What the user may say about a file. None leaves it to be detected."""

    delimiter: str | None = None
    decimal: numbers.Mark | None = None
    header: bool | None = None
    sheet: str | None = None
    date_format: str | None = None
    missing: Sequence[str] = ()
    trust_values: bool = False
    columns: Sequence[str] = ()  # the measured ones
    labels: Sequence[str] = ()  # columns that are never taken for measured ones
    coordinates: Sequence[str] = ()  # further ones, which count as measured if they hold numbers


@dataclass(frozen=True)
class Table:
    """Arrays are records by measured columns."""

    cells: pa.Table  # the records as they are stored: as text, or in Parquet's types
    columns: Ints  # the measured ones
    values: Floats  # NaN for gaps, and for entries that are kept as typed
    as_typed: Bools  # entries such as "<0.5": neither a number nor a gap
    rows: Ints  # each record's row of the file
    other_rows: dict[int, list[str]]  # the header, titles, units, notes and empty rows
    header: int | None  # its row
    style: Style

    @property
    def all_names(self) -> list[str]:
        return self.cells.column_names

    @property
    def names(self) -> list[str]:
        names = self.all_names
        return [names[j] for j in self.columns]

    def column(self, name: str) -> Floats:
        return self.values[:, self.names.index(name)]


class Edit(NamedTuple):
    """Numbers for a column. Under a name, they make a new one."""

    column: int | str
    values: Floats  # NaN empties a cell
    where: Bools | None  # the records that they replace, if not all
    decimals: float


def bare(cells: pa.Table, style: Style) -> Table:
    """A table with a header and no measured column."""
    n, header = len(cells), {0: cells.column_names}
    nothing = np.empty(0, np.int64), np.empty((n, 0)), np.empty((n, 0), bool)
    return Table(cells, *nothing, np.arange(1, n + 1), header, 0, style._replace(worksheet=None))


def decimals(values: Floats) -> Floats:
    """How many decimals each column's new values get. A constant column is not rounded."""
    spread = np.fmax.reduce(values) - np.fmin.reduce(values)
    digits = np.log10(spread, out=np.full(len(spread), -np.inf), where=spread > 0)
    return _DIGITS - np.floor(digits)


def is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def joined(tables: Sequence[Table], paths: Sequence[Path]) -> Table:
    """Several files of one series, under the first one's header and titles."""
    first, parts = tables[0], [tables[0]]
    for table, path in zip(tables[1:], paths[1:], strict=True):
        if odd := sorted(set(table.all_names) ^ set(first.all_names)):
            raise InputError(f"Only one of {paths[0]} and {path} has {listed(odd)}.")
        if table.style.decimal != first.style.decimal:
            raise InputError(f"{paths[0]} and {path} differ in their decimal mark.")
        if table.all_names != first.all_names:
            order = [table.names.index(name) for name in first.names]
            table = dataclasses.replace(
                table,
                cells=table.cells.select(first.all_names),
                values=table.values[:, order],
                as_typed=table.as_typed[:, order],
            )
        parts.append(table)
    return _extended(first, parts[1:]) if len(parts) > 1 else first


def with_rows(table: Table, sources: Sequence[Ints | None]) -> Table:
    """With further records. Each column's cells are those of these records, or else empty."""
    count = next(len(source) for source in sources if source is not None)
    cells = [
        column.take(pa.nulls(count, pa.int64()) if source is None else source)
        for column, source in zip(table.cells.columns, sources, strict=True)
    ]
    cells = [pc.fill_null(column, "") if is_text(column) else column for column in cells]
    values = np.full((count, len(table.columns)), np.nan)
    for k, j in enumerate(table.columns):
        if (source := sources[j]) is not None:
            values[:, k] = table.values[source, k]
    more = dataclasses.replace(
        table,
        cells=pa.table(cells, table.all_names),
        values=values,
        as_typed=np.zeros(values.shape, bool),
    )
    return _extended(table, [more])


def _extended(first: Table, others: Sequence[Table]) -> Table:
    parts, end = [first, *others], int(first.rows[-1])
    added = sum(len(part.values) for part in others)
    try:
        alike = all(part.cells.schema.equals(first.cells.schema) for part in others)
        promotion = "none" if alike else "permissive"
        cells = pa.concat_tables([part.cells for part in parts], promote_options=promotion)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"The files' columns differ in their types: {error}") from None
    return dataclasses.replace(
        first,
        cells=cells,
        values=np.vstack([part.values for part in parts]),
        as_typed=np.vstack([part.as_typed for part in parts]),
        rows=np.append(first.rows, end + 1 + np.arange(added)),
        other_rows={row + added * (row > end): text for row, text in first.other_rows.items()},
        style=first.style._replace(worksheet=None),
    )


def added_names(table: Table, edits: Sequence[Edit]) -> list[str]:
    names = [edit.column for edit in edits if isinstance(edit.column, str)]
    if taken := set(names) & set(table.all_names):
        raise InputError(f"The table already has a column {taken.pop()!r}.")
    return names


def other_rows_with(table: Table, names: list[str]) -> dict[int, list[str]]:
    """The rows that are no records, with further names in the header."""
    if table.header is None or not names:
        return table.other_rows
    header = table.other_rows[table.header]
    width = len(table.all_names)
    return table.other_rows | {table.header: [*header[:width], *names, *header[width:]]}
