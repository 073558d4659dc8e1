"""Tables of any format as DataFrames, and results written back into them."""

import dataclasses
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gapless.api.filling.in_memory import InMemory
from gapless.data import names
from gapless.data.matrix import Hints
from gapless.data.pandas import absent, meaning
from gapless.data.pandas.frames import FrameForm
from gapless.errors import InputError
from gapless.files import formats
from gapless.files.document import Reading, Target, fill_parts, named
from gapless.files.tables import spelling, text, text_writing, workbook
from gapless.files.tables import table as tables
from gapless.files.tables.table import Edit, Table
from gapless.files.tables.text import Text
from gapless.files.tables.workbook import Workbook
from gapless.numerics.arrays import Bools, Floats
from gapless.wording import counted, listed


def read(paths: Sequence[Path], reading: Reading, asked: Collection[str] = ()) -> Table:
    """One file, or several of one series. `asked` are names that the user expects in the header."""
    if (kind := formats.of(paths[0])) not in formats.TABLES:
        raise InputError(f"{paths[0]} must be a table: CSV, TSV, Excel or Parquet.")
    if kind == "Parquet":
        from gapless.files.tables import parquet

        return tables.joined(
            list(map(parquet.read, paths, parquet.source_of(paths), strict=False)), paths
        )
    parts = [
        (workbook.read if kind == "Excel" else _read_text)(path, reading, asked) for path in paths
    ]
    for part in parts[1:] if kind == "Excel" and not reading.sheet else ():
        book, first = part.origin, parts[0].origin
        if lost := [
            name for name in book.other_sheets if book.values[name] != first.values.get(name)
        ]:
            raise InputError(
                f"A join would lose the sheets {listed(lost)} of {book.path}. "
                f"To join only {book.title!r}, name it with --sheet."
            )
    return tables.joined(parts, paths)


def _read_text(path: Path, reading: Reading, asked: Collection[str]) -> Table:
    found = text.read(path, reading.delimiter)
    delimiter = found.dialect.delimiter
    table = tables.from_sheet(
        found.sheet, path, reading, asked, lambda row: f"{path}, line {found.line(row)}", delimiter
    )
    notes = table.notes
    if delimiter == " " or table.header is not None:
        # For another format: a line of prose is one cell, and the header has no comment's mark.
        notes = {row: [found.row(row)] for row in notes} if delimiter == " " else dict(notes)
        notes |= {} if table.header is None else {table.header: table.cells.column_names}
    return dataclasses.replace(table, origin=found, notes=notes)


def stations(path: Path) -> pd.DataFrame:
    """With its names as they were typed."""
    table = read([path], Reading(header=True))
    found = table.frame()
    for j, name in enumerate(table.names):
        if not (names.means("longitude", name) or names.means("latitude", name)):
            found.isetitem(j, spelling.as_text(table.cells[j], ".").to_pandas().str.strip())
    return found


class Output:
    """Making one refuses, before any computing, what could not be written."""

    def __init__(
        self, target: Target, table: Table, reading: Reading, source: Path, added_columns: int = 0
    ) -> None:
        self._target, self._table, self._kind = target, table, formats.of(target.output)
        origin, suffix = table.origin, target.output.suffix.lower()
        self._writer: Any = None
        if self._kind == "Excel":
            from gapless.files.tables import workbook_writing

            self._writer = workbook_writing.Writer(table, target.output, added_columns)
        elif isinstance(origin, Workbook) and origin.other_sheets and not reading.sheet:
            raise InputError(
                f"{target.output} would lose the sheets {listed(origin.other_sheets)}. "
                f"Write .xlsx, or convert only {origin.title!r} by naming it with --sheet."
            )
        elif self._kind == "text":
            delimiter = origin.dialect.delimiter if isinstance(origin, Text) else None
            if suffix == ".tsv":
                delimiter = "\t"
            elif delimiter is None or (suffix, source.suffix.lower()) == (".csv", ".tsv"):
                delimiter = ";" if table.mark == "," else ","
            self._writer = text_writing.Writer(table, delimiter)

    def write(self, parts: Mapping[str, Sequence[Edit]], measured: Collection[int]) -> list[str]:
        """The part named "" is the output itself. Returns notes for the summary."""
        output, drafts, command = self._target
        about, notes = [command, *self._table.remarks], []
        if self._kind == "Excel":
            return self._writer.write(drafts[output], parts, about)
        if self._kind == "Parquet":
            from gapless.files.tables import parquet

            writer = parquet.Writer(self._table, measured)
        else:
            drafts[formats.beside(output, "about", ".txt")].write_text(
                "\n".join([*about, ""]), "utf_8"
            )
        for name, edits in parts.items():
            draft = drafts[formats.beside(output, name) if name else output]
            if self._kind == "Parquet":
                notes += writer.write(draft, edits, about)
            else:
                self._writer.write(draft, edits)
        return list(dict.fromkeys(notes))


def describe(paths: Sequence[Path], table: Table) -> list[str]:
    """What was read, and what was detected."""
    origin, found = table.origin, []
    if isinstance(origin, Text):
        delimiter, _, encoding, _ = origin.dialect
        found += [text.DELIMITERS[delimiter]] * (table.cells.num_columns > 1)
        found += [encoding] * (encoding != "utf_8")
    found += [f"sheet {origin.title!r}"] if isinstance(origin, Workbook) else []
    found += ["decimal commas"] * (table.mark == ",")
    found += ["three decimals, not thousands"] * (table.fixed_decimals is not None)
    if table.is_typed:
        found.append("Parquet")
    else:
        found.append(
            "no header" if table.header is None else f"the header in row {table.header + 1}"
        )
    size = f"{counted(len(table.rows), 'record')} of {counted(table.cells.num_columns, 'column')}"
    lines = [f"Read {named(paths)}: {size} ({', '.join(found)})."]
    if others := len(table.note_lines()):
        lines.append(f"Not data: {counted(others, 'row')} of titles, units or notes.")
    if table.remarks:
        lines.append("The notes of the later files are kept with the record of this command.")
    return lines


def fill_edits(cells: Table, form: FrameForm, values: Floats, filled: Bools) -> list[Edit]:
    """From the matrix of a fill."""
    table = form.table
    each = zip(
        table.measured,
        _columns(form, values, np.nan),
        tables.decimals(table.values),
        _columns(form, filled, False),
        strict=True,
    )
    labels = {j: tables.labels(cells, j, table.columns.values[:, j]) for j in table.levels}
    return [
        Edit(j, own, decimals, "fill", where, labels=labels.get(j))
        for j, own, decimals, where in each
        if where.any()
    ]


def companion_edits(form: FrameForm, errors: Floats, filled: Bools) -> list[list[Edit]]:
    """The standard errors, and the flags."""
    table = form.table
    stderr = _columns(form, errors, table.zeros)
    flags = np.int8(2) * (np.isnan(stderr) & ~table.as_typed.T) + _columns(form, filled, False)
    return [
        [
            Edit(j, own, decimals, "error")
            for j, own, decimals in zip(
                table.measured, stderr, tables.decimals(table.values), strict=True
            )
            if j not in table.informing
        ],
        [
            Edit(j, own, 0, "flag")
            for j, own in zip(table.measured, flags, strict=True)
            if j not in table.informing
        ],
    ]


def _columns(form: FrameForm, X: Any, aside: Any) -> Any:
    return np.ascontiguousarray(form.by_row(X, aside).T)


class TableFile:
    def __init__(
        self, paths: Sequence[Path], reading: Reading, given: Hints, asked: Collection[str] = ()
    ) -> None:
        self._paths, self._reading = paths, reading
        time = [given.time] if isinstance(given.time, str) else given.time or ()
        asked = {*asked, *time, *(given.variables or ()), *(given.by or ()), *(given.reject or ())}
        self.table = read(paths, reading, asked)
        self.data = self.table.frame()
        self.notes = describe(paths, self.table)

    def hints(self, given: Hints) -> Hints:
        if given.mask not in (None, False) or given.dim is not None:
            raise InputError("--mask and --dim are for NetCDF, Zarr and MATLAB files, not tables.")
        return given._replace(mask=None, place=self.table.place)

    def prepare(self, target: Target, given: Hints, add_rows: bool) -> None:
        if len(self.table.rows) < 2 and given.lonlat is None:
            raise InputError(f"{self._paths[0]} has only one record, and at least two are needed.")
        if add_rows:
            self._add_rows(given)
        self._output = Output(target, self.table, self._reading, self._paths[0])

    def _add_rows(self, given: Hints) -> None:
        table, new = self.table, absent.rows(meaning.read(self.data, self.hints(given)))
        if not (count := len(new.before)):
            return
        columns = []
        for j, old in enumerate(table.cells.columns):
            if j in new.spelt:
                columns.append(_like(old, new.spelt[j], table))
            else:
                cells = old.take(new.copied[j] if j in new.copied else pa.nulls(count, pa.int64()))
                columns.append(
                    cells.fill_null("") if spelling.is_text(old) and not table.is_typed else cells
                )
        more = pa.table(columns, table.cells.column_names)
        self.table = tables.with_records(table, more, new.before, lambda i: "an added row")
        self.data = self.table.frame()
        self.notes.append(f"Added {counted(count, 'row')}, each in its place.")

    def write_fill(self, target: Target, result: InMemory, draws: int) -> None:
        cells, form = result.cells, result.form
        assert isinstance(form, FrameForm)
        beside = companion_edits(form, cells.errors(), cells.filled)
        if draws:
            beside += [
                fill_edits(self.table, form, draw, result.drawn_cells)
                for draw in result.drawn(draws, result.options.seed)
            ]
        parts = {"": fill_edits(self.table, form, cells.at(0.0), cells.filled)}
        parts |= dict(zip(fill_parts(draws), beside, strict=True))
        self.notes += self._output.write(parts, {*form.table.measured} - {*form.table.levels})
        source, output = self._paths[0], target.output
        is_alike = source.is_file() and source.suffix.lower() == output.suffix.lower()
        if is_alike and not (parts[""] or self.table.is_added.any()):
            shutil.copyfile(source, target.drafts[output])


def _like(old: pa.ChunkedArray, values: Any, table: Table) -> pa.Array:
    """New cells of a time's column, in its type. Numbers get the leading zeros that it has."""
    new = pa.array(values)
    if not spelling.is_text(old):
        return new.cast(old.type, safe=False)
    if spelling.is_text(new) or pa.types.is_temporal(new.type):
        return spelling.as_text(new, table.mark).cast(old.type)
    sample = [cell for cell in old[:1000].to_pylist() if cell]
    decimals = max(len(cell.partition(table.mark)[2]) for cell in sample)
    width = min(map(len, sample)) * any(cell[0] == "0" and cell[1:2].isdecimal() for cell in sample)
    is_fixed = decimals == min(len(cell.partition(table.mark)[2]) for cell in sample)
    numbers = np.asarray(values, float)
    form = (
        f"0{width}.{decimals}f"
        if is_fixed and np.allclose(numbers.round(decimals), numbers, 0, 10.0 ** -(decimals or 9))
        else None
    )
    return spelling.spell(numbers, decimals if form else 9, table.mark, "", form).cast(old.type)
