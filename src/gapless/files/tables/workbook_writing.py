"""Writes a workbook: the input's own archive, with the new cells changed inside it."""

import datetime
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.data import numbers
from gapless.errors import InputError
from gapless.files.tables import spelling, xlsx
from gapless.files.tables.splice import TEXT, either, joined
from gapless.files.tables.table import Edit, Table
from gapless.files.tables.workbook import Workbook
from gapless.files.tables.worksheet import MOST_COLUMNS, MOST_ROWS, Worksheet
from gapless.files.tables.xlsx import Package
from gapless.numerics.arrays import Ints

_LONGEST_TEXT = 32_767
# These tags of a sheet hold addresses, which would be wrong after rows are put in above them.
_ADDRESSING = (
    *("mergeCell", "conditionalFormatting", "dataValidation", "hyperlink", "drawing"),
    *("legacyDrawing", "tablePart", "autoFilter"),
)
# Excel takes 1900 for a leap year, so its days count from here, but only from that March on.
_EPOCH, _EARLIEST = np.datetime64("1899-12-30"), np.datetime64("1900-03-01")
_EPOCH_1904 = np.datetime64("1904-01-01")


class Writer:
    """Making one refuses what could not be written."""

    def __init__(self, table: Table, output: Path, added_columns: int = 0) -> None:
        self._table, book = table, table.origin if isinstance(table.origin, Workbook) else None
        rows, columns = len(table.rows) + len(table.notes), table.cells.num_columns + added_columns
        if rows > MOST_ROWS or columns > MOST_COLUMNS:
            raise InputError(
                f"{output}: a worksheet holds {MOST_ROWS:,} × {MOST_COLUMNS:,} cells, "
                f"but this table has {rows:,} × {columns:,}. Write .csv or .parquet."
            )
        self._package = package = Package(book.path if book and book.xml else _blank(table, book))
        self._part = package.sheet(book.title if book else "data")
        if package.has_macros and output.suffix.lower() != ".xlsm":
            raise InputError(f"{output} would lose the input's macros. Give it the ending .xlsm.")
        package.set_kind(output.suffix.lower())
        if not (book and book.xml):
            sheet = Worksheet(package.parts[self._part]).with_rows(table.rows)
            self._sheet = self._with_records(sheet, np.arange(len(table.rows)))
            return
        added = table.rows[table.is_added]
        if (
            len(added)
            and added[0] <= book.xml.rows[-1]
            and (book.xml.has(*_ADDRESSING) or package.refers_to_cells)
        ):
            raise InputError(
                f"Rows cannot be put into {book.path} without breaking its formulas, merged cells, "
                f"charts or the like. Write .csv or .parquet, with --sheet {book.title!r}."
            )
        self._sheet = book.xml.with_rows(table.rows, added if len(added) else None)
        if len(added):
            self._sheet = self._with_records(self._sheet, np.flatnonzero(table.is_added))

    def _with_records(self, sheet: Worksheet, which: Ints) -> Worksheet:
        table, keys, contents = self._table, [], []
        model = table.rows[table.is_added.argmin()] * MOST_COLUMNS + np.arange(
            table.cells.num_columns
        )
        for j, style in enumerate(sheet.styles(model).tolist()):
            cells = self._contents(table.cells[j].take(which).combine_chunks(), style, sheet.prefix)
            kept = numbers.bools(cells.is_valid())
            keys.append(table.rows[which[kept]] * MOST_COLUMNS + j)
            contents.append(cells.filter(kept))
        return Worksheet(sheet.with_cells(np.concatenate(keys), pa.concat_arrays(contents)))

    def _contents(self, cells: pa.Array, style: int, prefix: str) -> pa.Array:
        """Null for an empty cell. What a double or a date of Excel's would round becomes text."""
        text, kind, values = spelling.as_text(cells, "."), cells.type, None
        attributes = f' s="{style}"' * (style > 0)
        if spelling.is_text(cells) and not self._table.is_typed:
            plain = spelling.with_points(text, self._table.mark)
            if (found := numbers.read(plain)) and not found.looks_coded:
                values = np.where(numbers.matches(plain, r"^-?\d{16,}$"), np.nan, found.values)
        elif pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            if not pa.types.is_floating(kind):
                values = np.where(
                    numbers.matches(text, r"[1-9](\.?\d){14,}\.?[1-9]|\d{16}"), np.nan, values
                )
            text = either(pc.equal(text, "nan"), "", text)
        elif pa.types.is_boolean(kind):
            attributes, values = (
                f'{attributes} t="b"',
                cells.cast(pa.float64()).to_numpy(zero_copy_only=False),
            )
        elif pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and kind.tz is None):
            moments = cells.to_numpy(zero_copy_only=False)
            epoch = _EPOCH_1904 if self._package.counts_from_1904 else _EPOCH
            is_exact = np.isnat(moments) | (
                (moments >= max(epoch, _EARLIEST)) & (moments == moments.astype("M8[ms]"))
            )
            if is_exact.all():
                values = (moments - epoch) / np.timedelta64(1, "D")
                form = xlsx.MOMENT_FORMAT if np.nansum(values % 1) else xlsx.DATE_FORMAT
                attributes = attributes or f' s="{self._package.style(0, False, form)}"'
        contents = _texts(text, prefix)
        if values is not None:
            spelt = joined(f"{attributes}><{prefix}v>", pa.array(values), f"</{prefix}v>")
            contents = either(np.isfinite(values), spelt, contents)
        return pc.if_else(pc.equal(text, ""), pa.scalar(None, TEXT), contents)

    def write(
        self, path: Path, parts: Mapping[str, Sequence[Edit]], about: Sequence[str]
    ) -> list[str]:
        """The part named "" goes into the table's own sheet, and each other into a copy of that.
        Returns notes for the summary."""
        package, sheet, notes = self._package, self._sheet, []
        for name, edits in parts.items():
            xml = sheet.with_cells(*self._changes(edits))
            if not name:
                package.parts[self._part] = xml
            elif (title := package.add_sheet(name, sheet.bare(xml))) != name:
                notes.append(
                    f"The workbook has a sheet {name!r} of its own, so the new one is {title!r}."
                )
        if package.refers_to_cells:
            package.recalculate_on_opening()
        package.describe(list(about))
        package.save(path)
        return notes

    def _changes(self, edits: Sequence[Edit]) -> tuple[Ints, pa.Array]:
        table, sheet = self._table, self._sheet
        keys, contents = [np.empty(0, np.int64)], [pa.array([], TEXT)]
        for edit in edits:
            where = slice(None) if edit.where is None else edit.where
            keys.append(own := table.rows[where] * MOST_COLUMNS + edit.column)
            values = edit.values[where]
            text = spelling.spell(values, edit.decimals, ".", "")
            cells = either(
                np.isfinite(values), joined(f"><{sheet.prefix}v>", text, f"</{sheet.prefix}v>"), ">"
            )
            if edit.labels is not None:
                cells = self._contents(edit.cells(where), 0, sheet.prefix)
            elif np.isinf(values).any():
                cells = either(np.isinf(values), _texts(text, sheet.prefix), cells)
            if edit.role == "fill":
                # A cell that the sheet lacks looks like the first that its column has.
                column = sheet.styles(table.rows[:100] * MOST_COLUMNS + edit.column)
                styles = sheet.styles(own)
                like, codes = np.unique(
                    np.where(styles < 0, column[(column >= 0).argmax()].clip(0), styles),
                    return_inverse=True,
                )
                new = pa.array(
                    [self._package.style(int(style), True) for style in like], pa.int64()
                )
                cells = joined(' s="', new.take(codes), '"', cells)
            contents.append(cells)
            if edit.name and table.header is not None:
                keys.append(np.array([table.header * MOST_COLUMNS + edit.column]))
                contents.append(_texts(pa.array([edit.name], TEXT), sheet.prefix))
        return np.concatenate(keys), pa.concat_arrays(contents)


def _texts(cells: pa.Array, prefix: str) -> pa.Array:
    """Inline strings, which are never formulas."""
    if (pc.max(pc.utf8_length(cells)).as_py() or 0) > _LONGEST_TEXT:
        raise InputError(
            f"A cell of a workbook would cut text at {_LONGEST_TEXT:,} characters. Write .csv."
        )
    if numbers.matches(cells, r"[\x00-\x08\x0b\x0c\x0e-\x1f]|_x[0-9A-Fa-f]{4}_").any():
        cells = pa.array(list(map(_escaped, cells.to_pylist())), TEXT)
    for old, new in ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\r", "&#13;"):
        cells = pc.replace_substring(cells, old, new)
    return joined(
        f' t="inlineStr"><{prefix}is><{prefix}t xml:space="preserve">',
        cells,
        f"</{prefix}t></{prefix}is>",
    )


def _escaped(text: str) -> str:
    """XML cannot hold control characters, so a workbook has escapes of its own."""
    return re.sub(
        r"[\x00-\x08\x0b\x0c\x0e-\x1f]|_(?=x[0-9A-Fa-f]{4}_)", lambda m: f"_x{ord(m[0]):04X}_", text
    )


def _blank(table: Table, book: Workbook | None) -> io.BytesIO:
    """A new workbook with all but the table's records: its notes, and the other sheets' values."""
    import openpyxl

    blank, buffer = openpyxl.Workbook(), io.BytesIO()
    blank.remove(blank.active)
    own = book.title if book else "data"
    sheets: dict[str, Any] = {
        title: enumerate(rows) for title, rows in (book.values if book else {}).items()
    }
    for title, rows in (sheets | {own: table.notes.items()}).items():
        page = blank.create_sheet(title)
        for i, row in rows:
            for j, value in enumerate(row):
                if isinstance(value, str) and value:
                    page.cell(
                        i + 1, j + 1, _escaped(value)
                    ).data_type = "s"  # "=1+1" is no formula.
                elif isinstance(
                    value, float | int | datetime.date | datetime.time | datetime.timedelta
                ):
                    page.cell(i + 1, j + 1, value)
    blank.save(buffer)
    return buffer
