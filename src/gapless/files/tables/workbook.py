"""Worksheets. calamine reads them; openpyxl writes into a copy, which keeps its look."""

import copy
import datetime
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gapless.errors import InputError
from gapless.files import formats
from gapless.files.tables import numbers, sheet
from gapless.files.tables import table as tables
from gapless.files.tables.sheet import Sheet, Style
from gapless.files.tables.table import Edit, Reading, Table
from gapless.wording import listed

_MOST_ROWS, _MOST_COLUMNS = 2**20, 2**14
_FILLED_COLOUR = "FF0B63B6"


def read(path: Path, reading: Reading) -> tuple[Sheet, Style]:
    """The named worksheet, or else the one with the most numbers."""
    from python_calamine import CalamineWorkbook

    with formats.reading(path, "Excel"), CalamineWorkbook.from_path(path) as book:
        if reading.sheet not in (None, *book.sheet_names):
            raise InputError(
                f"{path} has no sheet {reading.sheet!r}, but {listed(book.sheet_names)}."
            )
        names = [reading.sheet] if reading.sheet else book.sheet_names
        found = {name: book.get_sheet_by_name(name).to_python(False) for name in names}
    name = max(found, key=lambda name: _count_numbers(found[name]), default="")
    if not (rows := found.get(name)):
        raise InputError(f"{path} is empty.")
    # True numbers are spelt with the decimal mark of any that were typed as text.
    typed = {c.strip() for row in rows for c in row if isinstance(c, str) and "," in c}
    cells = pa.array(sorted(filter(numbers.looks_numeric, typed)), pa.string())
    mark = reading.decimal or numbers.decimal_mark(cells, ",", lambda i: f"{path}, sheet {name!r}")
    text = [[_spelt(cell, mark) for cell in row] for row in rows]
    style = Style(";" if mark == "," else ",", decimal=mark, worksheet=(path, name))
    return sheet.from_rows(text, range(1, len(text) + 1), len(text[0])), style


def _count_numbers(rows: list[list[Any]]) -> int:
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


def check_size(table: Table, path: Path, added: int = 0) -> None:
    rows = len(table.rows) + len(table.other_rows)
    columns = table.cells.num_columns + added
    if rows > _MOST_ROWS or columns > _MOST_COLUMNS:
        raise InputError(
            f"{path}: a worksheet holds {_MOST_ROWS:,} × {_MOST_COLUMNS:,} cells, "
            f"but this table has {rows:,} × {columns:,}. Write .csv or .parquet."
        )


def write(path: Path, table: Table, parts: Mapping[str, Sequence[Edit]], about: str) -> None:
    """The part named "" goes into the table's own worksheet, and each other into a copy of it."""
    import openpyxl

    origin = table.style.worksheet
    if origin and origin[0].suffix.lower() in (".xlsx", ".xlsm"):
        book = _opened(origin[0])
        own = book[origin[1]]
    else:
        own = (book := openpyxl.Workbook()).active
        own.title = origin[1] if origin else "data"
        _copy_into(own, table)
    for name, edits in parts.items():
        if name:
            _apply(page := book.copy_worksheet(own), table, edits)
            page.title = name
    _apply(own, table, parts[""])
    book.properties.description = "\n".join(filter(None, [book.properties.description, about]))
    book.save(path)


def _opened(path: Path) -> Any:
    """With each formula replaced by its last result, which saving would otherwise drop."""
    import openpyxl

    with formats.reading(path, "Excel"):
        book = openpyxl.load_workbook(path)
        formulas = [
            c for page in book.worksheets for row in page for c in row if c.data_type == "f"
        ]
        results = openpyxl.load_workbook(path, data_only=True) if formulas else book
    for cell in formulas:
        if (result := results[cell.parent.title][cell.coordinate]).value is not None:
            cell.value, cell.data_type = result.value, result.data_type
    return book


def _put(page: Any, row: int, column: int, value: Any) -> Any:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, MergedCell

    if isinstance(cell := page.cell(row + 1, column + 1), MergedCell):
        page.unmerge_cells(str(next(span for span in page.merged_cells if cell.coordinate in span)))
        cell = page.cell(row + 1, column + 1)
    if isinstance(value, datetime.datetime | datetime.time) and value.tzinfo:
        value = value.isoformat()
    if isinstance(value, str | bytes | list | dict):
        cell.value = ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)) or None
        cell.data_type = "s" if value else "n"  # So that "=1+1" is no formula.
    else:
        cell.value = None if value != value else value
    return cell


def _copy_into(page: Any, table: Table) -> None:
    for row, texts in table.other_rows.items():
        for j, text in enumerate(texts):
            _put(page, row, j, text)
    measured = dict(zip(table.columns.tolist(), table.values.T, strict=True))
    for j, column in enumerate(table.cells.columns):
        cells: list[Any] = column.to_pylist()
        if tables.is_text(column) and j in measured:
            cells = [
                old if new != new else new
                for old, new in zip(cells, measured[j].tolist(), strict=True)
            ]
        elif tables.is_text(column) and all(
            re.fullmatch(r"0|-?[1-9]\d{0,14}", c or "") for c in cells
        ):
            cells = list(map(int, cells))
        for row, cell in zip(table.rows.tolist(), cells, strict=True):
            _put(page, row, j, cell)


def _apply(page: Any, table: Table, edits: Sequence[Edit]) -> None:
    added, fonts = tables.added_names(table, edits), {}
    for column, values, where, decimals in edits:
        j = table.cells.num_columns + added.index(column) if isinstance(column, str) else column
        if isinstance(column, str) and table.header is not None:
            _put(page, table.header, j, column)
        which = np.arange(len(values)) if where is None else np.flatnonzero(where)
        new = numbers.rounded(values[which], decimals).tolist()
        for row, value in zip(table.rows[which].tolist(), new, strict=True):
            cell = _put(page, row, j, "inf" if value == np.inf else value)
            if where is None or cell.number_format == "@":
                cell.number_format = "General"
            if where is not None:
                if (font := copy.copy(cell.font)) not in fonts:
                    fonts[font] = copy.copy(font)
                    fonts[font].italic, fonts[font].color = True, _FILLED_COLOUR
                cell.font = fonts[font]
