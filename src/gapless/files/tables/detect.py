"""From a sheet of text to a table: its header, its records and its measured columns."""

import dataclasses
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gapless.errors import InputError
from gapless.files.tables import cells, layout, measured, numbers, sheet
from gapless.files.tables.cells import Kind
from gapless.files.tables.sheet import Sheet, Style
from gapless.files.tables.table import Reading, Table
from gapless.numerics.arrays import Bools, Ints

_SAMPLE_ROWS, _SAMPLE_CELLS = 400, 200_000


def table(source: Sheet, style: Style, path: Path, reading: Reading, quickly: bool = True) -> Table:
    reading = dataclasses.replace(reading, decimal=reading.decimal or style.decimal)
    header, names, start = _head(source, path, reading)
    body = _rectangle(source, start, len(names), path)
    if not len(body):
        raise InputError(f"{path} has no row below its header.")
    found = cells.classify(body, style.delimiter, reading, quickly)
    number, word = found.kinds == Kind.NUMBER, found.kinds == Kind.WORD
    numeric = (number | (found.kinds == Kind.LIMIT)).sum(axis=0) >= word.sum(axis=0)
    if not (number.any(axis=0) & numeric).any() and (reading.columns or not reading.coordinates):
        raise InputError(f"{path} has no column of numbers.")
    records = _records(source, start, found.kinds, numeric, names if header else None)
    if not records.any():
        raise InputError(f"{path} has no row of measurements.")

    def place(row: int, column: int) -> str:
        line = "row" if style.worksheet else "line"
        return f"{path}, {line} {source.lines[start + row]}, column {names[column]!r}"

    if not (mark := cells.parse(found, records, numeric, style.delimiter, reading, place)):
        return table(source, style, path, reading, quickly=False)
    kept = np.flatnonzero(records)
    body = body if records.all() else body.filter(records)
    values, kinds = found.values, found.kinds
    if not records.all():
        values = values.T.take(kept, axis=1).T
        kinds = kinds.T.take(kept, axis=1).T
    measured.without_codes(values, reading)

    def has_leading_zeros(j: int) -> bool:
        top = values[:_SAMPLE_ROWS, j]
        return not (top % 1 > 0).any() and bool(
            numbers.matches(pc.unique(body[j]), r"^\s*0[0-9]+\s*$").any()
        )

    with np.errstate(invalid="ignore"):
        columns = measured.choose(path, names, values, numeric, has_leading_zeros, reading)
    measured.check(values, columns, reading, lambda row, j: place(kept[row], j))
    others = np.concatenate([np.arange(start), start + np.flatnonzero(~records)])
    return Table(
        body.rename_columns(names),
        columns,
        values.T[columns].T,
        (kinds.T[columns] >= Kind.LIMIT).T,
        start + kept,
        dict(zip(others.tolist(), source.rows(others), strict=True)),
        start - 1 if header else None,
        style._replace(decimal=mark),
    )


def _stripped(source: Sheet, which: Ints) -> list[list[str]]:
    return [[cell.strip() for cell in row] for row in source.rows(which)]


def _head(source: Sheet, path: Path, reading: Reading) -> tuple[bool, list[str], int]:
    """Whether there is a header, the columns' names, and the first row below them."""
    most = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // source.cells.num_columns, 30))
    top = _stripped(source, np.arange(min(len(source.lines), most)))
    named = {*reading.columns, *reading.coordinates}
    for i, row in enumerate(top):  # A row that has all the names asked for is the header.
        if named and named <= set(row) and not named <= {str(j + 1) for j in range(len(row))}:
            return True, row, i + 1
    if not layout.width(top):
        raise InputError(f"{path} has no column of numbers.")
    first, header = layout.first_row(top), reading.header
    if header is None:
        header = layout.is_header(top[first], top[first + 1 :])
    names = top[first] if header else [str(j + 1) for j in range(layout.width(top))]
    return header, names, first + header


def _rectangle(source: Sheet, start: int, width: int, path: Path) -> pa.Table:
    """The rows from `start` on, `width` cells to each."""
    body = source.cells.slice(start)
    extra = np.zeros(len(source.lines) - start, bool)
    for column in body.columns[width:]:
        extra |= ~numbers.empty(column)
    long = np.union1d(start + np.flatnonzero(extra), [i for i in source.beyond if i >= start])
    for i, row in zip(long.astype(int), _stripped(source, long), strict=True):
        if any(row[width:]) and any(map(numbers.looks_numeric, row)) and row[0][:1] != "#":
            raise InputError(
                f"{path}, line {source.lines[i]} has {len(row)} cells, "
                f"but the table has {width} columns."
            )
    return sheet.padded(body.columns[:width], len(body), width)


def _records(
    source: Sheet, start: int, kinds: NDArray[np.int8], numeric: Bools, names: list[str] | None
) -> Bools:
    """Which rows from `start` on are records."""
    short = source.widths[start:] < len(numeric)
    first = source.cells[0][start:]
    if len(numeric) == 1:  # An empty line is a gap there, except at the end of the file.
        return ~np.minimum.accumulate(short[::-1])[::-1]
    labels, measurements = kinds.T[~numeric], kinds.T[numeric]
    unlabelled = np.isin(labels, [Kind.EMPTY, Kind.GAP]).all(axis=0) & bool(len(labels))
    unlike_record = (measurements == Kind.WORD).any(axis=0) | unlabelled | short
    has_number = (measurements == Kind.NUMBER).any(axis=0)
    blank = (kinds == Kind.EMPTY).all(axis=1)
    note = layout.notes(first, has_number, unlike_record, blank)
    if names and names[0]:  # Files that were joined repeat the header.
        again = np.flatnonzero(pc.equal(first, names[0]).to_numpy())
        note[again] |= np.array([row == names for row in _stripped(source, start + again)], bool)
    return ~note
