"""Reads a worksheet. calamine gives its values, and its XML says which cells are no gaps."""

import dataclasses
import datetime
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gapless.data import numbers
from gapless.errors import InputError
from gapless.files import formats
from gapless.files.document import Reading
from gapless.files.tables import sheet, spelling
from gapless.files.tables import table as tables
from gapless.files.tables.table import Table
from gapless.files.tables.worksheet import Worksheet
from gapless.files.tables.xlsx import Package
from gapless.numerics.arrays import Bools
from gapless.wording import listed

Rows = list[list[Any]]


class Workbook(NamedTuple):
    path: Path
    title: str  # of the sheet that was read
    values: dict[str, Rows]  # of every sheet
    xml: Worksheet | None  # of that sheet, in an .xlsx or .xlsm file

    @property
    def other_sheets(self) -> list[str]:
        """Those that hold anything."""
        return [title for title, rows in self.values.items() if rows and title != self.title]


def read(path: Path, reading: Reading, asked: Collection[str]) -> Table:
    """The named worksheet, or else the one with the most numbers."""
    from python_calamine import CalamineWorkbook

    with formats.reading(path, "Excel"):
        suffix = path.suffix.lower()
        package = Package(path) if suffix in (".xlsx", ".xlsm") else None
        with CalamineWorkbook.from_path(path) as book:
            pages = {
                title: book.get_sheet_by_name(title, load_merged_cells=suffix != ".ods")
                for title in book.sheet_names
            }
        if reading.sheet not in (None, *pages):
            raise InputError(f"{path} has no sheet {reading.sheet!r}, but {listed(list(pages))}.")
        values = {title: page.to_python(False) for title, page in pages.items()}
        title = reading.sheet or max(values, key=lambda t: _count_numbers(values[t]), default="")
        if not (rows := values.get(title)):
            raise InputError(f"{path} is empty.")
        xml = Worksheet(package.parts[package.sheet(title)]) if package else None
        spans = () if suffix == ".ods" else pages[title].merged_cell_ranges or ()
    shape = len(rows), len(rows[0])
    is_taken = xml.is_computed(shape) if xml else np.zeros(shape, bool)
    for (top, left), (bottom, right) in spans:
        # A value that is merged down holds for each of those rows, as a station's name does.
        is_taken[top : bottom + 1, left : right + 1] = True
        for row in rows[top + 1 : bottom + 1] if left < shape[1] else ():
            row[left] = rows[top][left]

    def place(row: int) -> str:
        return f"{path}, row {row + 1}"

    # True numbers are spelt with the decimal mark of any that were typed as text.
    typed = {c.strip() for row in rows for c in row if isinstance(c, str) and "," in c}
    cells = pa.table({"": pa.array(sorted(filter(numbers.looks_numeric, typed)), pa.string())})
    mark = (
        reading.decimal
        or spelling.decimal_mark(cells, ",", lambda i, j: f"{path}, sheet {title!r}")[0]
    )
    text = sheet.of_rows([[_spelt(cell, mark) for cell in row] for row in rows])
    found = tables.from_sheet(text, path, dataclasses.replace(reading, decimal=mark), asked, place)
    return dataclasses.replace(
        found,
        cells=_with_types(found, rows),
        origin=Workbook(path, title, values, xml),
        locked=_locked(found, is_taken[found.rows]),
    )


def _count_numbers(rows: Rows) -> int:
    cells = [cell for row in rows[:1000] for cell in row]
    count = sum(
        isinstance(c, float | int) or (isinstance(c, str) and numbers.looks_numeric(c))
        for c in cells
    )
    return count * max(len(rows), 1000)


def _spelt(cell: Any, mark: numbers.Mark) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", mark)
    return str(cell)


def _with_types(table: Table, rows: Rows) -> pa.Table:
    """A column of nothing but dates, or of booleans, keeps that type."""
    cells, records = table.cells, table.rows.tolist()
    for j, name in enumerate(cells.column_names):
        if isinstance(rows[records[0]][j], datetime.date | bool):
            own = [None if rows[i][j] == "" else rows[i][j] for i in records]
            kinds = set(map(type, own)) - {type(None)}
            if kinds == {datetime.date, datetime.datetime}:
                cells = cells.set_column(j, name, pa.array(np.array(own, "M8[us]")))
            elif len(kinds) == 1:
                cells = cells.set_column(j, name, pa.array(own))
    return cells


def _locked(table: Table, is_taken: Bools) -> dict[int, Bools]:
    found = {}
    for j in np.flatnonzero(is_taken.any(axis=0)).tolist():
        cells = spelling.as_text(table.cells[j], table.mark)
        if (where := is_taken[:, j] & numbers.gaps(cells)).any():
            found[j] = where
    return found
