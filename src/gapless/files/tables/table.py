"""A table's cells and their places in its file, whatever the format, and changes to them."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapless.data import numbers
from gapless.errors import InputError
from gapless.files.document import Reading
from gapless.files.tables import layout, spelling
from gapless.files.tables.sheet import Sheet
from gapless.files.tables.spelling import is_text
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.wording import free_name, listed

# New values are written to this many digits below the leading one of their column's range.
_DIGITS = 6


@dataclass(frozen=True, eq=False)
class Table:
    """Rows are numbered as in the output: the file's own, with any added ones in between."""

    cells: pa.Table  # the records, as text or in the file's own types
    rows: Ints  # of each record
    is_added: Bools  # for each record, whether the file lacks it
    notes: dict[int, list[str]]  # by row: the header, titles, units, comments and empty lines
    header: int | None  # its row
    place: Callable[[int], str]  # names a record in a message
    origin: Any = None  # the `Text`, `Workbook` or Parquet `Source` that an output starts from
    mark: numbers.Mark = "."
    fixed_decimals: int | None = None  # where another number of them could be misread
    locked: dict[int, Bools] | None = None  # by column: cells that look empty but are no gaps
    remarks: Sequence[str] = ()  # the notes of joined files that the first one lacks

    @property
    def names(self) -> list[str]:
        """Empty or repeated ones are told apart by their places."""
        known = self.cells.column_names
        twice = pd.Index(known).duplicated()
        return [
            f"{name or 'unnamed'} ({j + 1})" if twice[j] or not name else name
            for j, name in enumerate(known)
        ]

    @property
    def is_typed(self) -> bool:
        """Whether its text is text for certain, as in Parquet, and not perhaps numbers."""
        return hasattr(self.origin, "schema")

    def frame(self) -> pd.DataFrame:
        """As `read_csv` would give it: plain numbers as numbers, and other text as text."""

        def read(j: int) -> Any:
            column = self.cells[j]
            if self.locked and j in self.locked:
                column = pc.if_else(
                    self.locked[j], "=formula, or merged", spelling.as_text(column, self.mark)
                )
            if pa.types.is_nested(column.type):
                return np.zeros(len(column), bool)
            if is_text(column) and self.is_typed:
                return pd.Categorical(column.to_pandas())
            return (spelling.typed(column, self.mark) if is_text(column) else column).to_pandas()

        count = self.cells.num_columns
        columns = threads.spread_over(read, count, 5e-8 * count * len(self.cells))
        return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(self.names, axis=1)

    def note_lines(self) -> list[str]:
        """All but the header, for a format that has no place for them among its rows."""
        rows = (cells for row, cells in self.notes.items() if row != self.header and any(cells))
        return ["\t".join(cells).rstrip() for cells in rows]


class Edit(NamedTuple):
    """Numbers for a column. A column number beyond the last makes a new one, under `name`."""

    column: int
    values: Floats  # NaN empties a cell
    decimals: float
    role: Literal["fill", "estimate", "error", "flag"]
    where: Bools | None = None  # the records that they replace; for all but a fill, every one
    name: str = ""
    labels: pa.Array | None = None  # For a category: the cells that the values are the numbers of.

    def cells(self, which: Any) -> pa.Array:
        """A category's new cells among these records, in its column's own type."""
        assert self.labels is not None
        return self.labels.take(np.nan_to_num(self.values[which]).astype(np.int64))


def labels(table: Table, j: int, codes: Floats) -> pa.Array:
    """For each level of a category, the first cell that holds it, by the records' `codes`."""
    levels, first = np.unique(codes, return_index=True)
    return table.cells[j].take(first[~np.isnan(levels)]).combine_chunks()


def decimals(values: Floats) -> Floats:
    """How many decimals each column's new values get. A constant column is not rounded.

    An empty one can be filled only as a year of a panel, and takes its range from the others.
    """
    spread = np.fmax.reduce(values) - np.fmin.reduce(values)
    spread = np.where(np.isnan(spread), np.fmax.reduce(spread), spread)
    digits = np.log10(spread, out=np.full(len(spread), -np.inf), where=spread > 0)
    return _DIGITS - np.floor(digits)


def bare(cells: pa.Table, path: Path | str = "", origin: Any = None, first_row: int = 0) -> Table:
    """A header and records, and nothing else."""
    n, header = len(cells), {0: cells.column_names}
    rows, is_added = np.arange(1, n + 1), np.zeros(n, bool)
    return Table(
        cells, rows, is_added, header, 0, lambda i: f"{path}, row {first_row + i + 1}", origin
    )


def from_sheet(
    sheet: Sheet,
    path: Path,
    reading: Reading,
    asked: Collection[str],
    place: Callable[[int], str],
    delimiter: str = ",",
) -> Table:
    """`place` names a row of the sheet, and `asked` are names that the user expects."""
    if not (found := layout.find(sheet, delimiter == " ", reading.header, asked, place)):
        raise InputError(f"{path} has no column of numbers.")
    header, names, records = found
    if not len(records):
        raise InputError(f"{path} has no row below its header.")
    columns = threads.spread_over(
        lambda j: sheet.column(j, records), len(names), 3e-8 * len(sheet.cells)
    )
    cells = pa.table(columns, names)
    mark, fixed = reading.decimal, None
    if mark is None:
        mark, fixed = spelling.decimal_mark(
            cells, delimiter, lambda i, j: f"{place(records[i])}, column {names[j]!r}"
        )
    others = np.setdiff1d(np.arange(len(sheet)), records, True).tolist()
    notes = {i: sheet.row(i) for i in others}
    is_added = np.zeros(len(records), bool)
    return Table(
        cells, records, is_added, notes, header, lambda i: place(records[i]), None, mark, fixed
    )


def with_records(table: Table, more: pa.Table, before: Ints, place: Callable[[int], str]) -> Table:
    """With further records, each before the one of that number. `place` names one of them."""
    try:
        promotion = "none" if more.schema.equals(table.cells.schema) else "permissive"
        cells = pa.concat_tables([table.cells, more], promote_options=promotion)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"The files' columns differ in their types: {error}") from None
    n = len(table.rows)
    at = np.append(table.rows[0], table.rows + 1)[before]  # Directly below the record above.
    order = np.argsort(np.append(np.arange(n) + 0.5, before), kind="stable")

    def moved(rows: Any) -> Any:
        return rows + at.searchsorted(rows, "right")

    return dataclasses.replace(
        table,
        cells=cells if before[0] == n else cells.take(order),
        rows=np.append(moved(table.rows), at + np.arange(len(at)))[order],
        is_added=np.append(table.is_added, np.ones(len(at), bool))[order],
        notes={int(moved(row)): text for row, text in table.notes.items()},
        header=None if table.header is None else int(moved(table.header)),
        place=lambda i: table.place(order[i]) if order[i] < n else place(order[i] - n),
        locked=table.locked
        and {j: np.append(own, np.zeros(len(at), bool))[order] for j, own in table.locked.items()},
    )


def joined(tables: Sequence[Table], paths: Sequence[Path]) -> Table:
    """Several files of one series, under the first one's header and notes."""
    first, parts, remarks = tables[0], [], []
    for table, path in zip(tables[1:], paths[1:], strict=True):
        both = f"{paths[0]} and {path}"
        if odd := sorted(set(table.names) ^ set(first.names)):
            raise InputError(f"Only one of {both} has {listed(odd)}.")
        order = list(map(table.names.index, first.names))
        for name, own, other in zip(
            first.names, _units(first), np.take(_units(table), order), strict=True
        ):
            if own and other and own != other:
                raise InputError(
                    f"{both} give {name!r} in different units: {own!r} and {str(other)!r}."
                )
        if table.locked:
            raise InputError(f"A join would lose the formulas or merged cells of {path}.")
        columns = [
            spelling.converted(table.cells[j], table.mark, like.type, first.mark)
            for j, like in zip(order, first.cells.columns, strict=True)
        ]
        parts.append(pa.table(columns, first.cells.column_names))
        known = set(first.note_lines())
        remarks += [f"{path.name}: {line}" for line in table.note_lines() if line not in known]
    if not parts:
        return first
    starts = np.cumsum([0, *map(len, parts)])

    def place(i: int) -> str:
        k = int(starts.searchsorted(i, "right"))
        return tables[k].place(i - starts[k - 1])

    try:
        alike = all(part.schema.equals(parts[0].schema) for part in parts)
        more = pa.concat_tables(parts, promote_options="none" if alike else "permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"The files' columns differ in their types: {error}") from None
    whole = with_records(first, more, np.full(len(more), len(first.rows)), place)
    return dataclasses.replace(whole, remarks=remarks)


def _units(table: Table) -> list[str]:
    """For each column, what stands between its name and its first record."""
    width, top = table.cells.num_columns, table.rows[0] if table.header is None else table.header
    rows = [cells for row, cells in table.notes.items() if top < row < table.rows[0]]
    rows = [cells for cells in rows if len(cells) == width]
    return [" ".join(cells[j] for cells in rows).strip() for j in range(width)]


def new_columns(table: Table, wanted: Sequence[str]) -> list[tuple[int, str]]:
    """Their numbers, and names that the table lacks."""
    names = table.names
    for name in wanted:
        names.append(free_name(names, name))
    return list(enumerate(names))[table.cells.num_columns :]
