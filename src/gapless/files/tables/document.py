"""Tables of any format as DataFrames, and results written back into them."""

import dataclasses
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapless.api.fill_result import FillResult
from gapless.data import names
from gapless.data.matrix import Hints
from gapless.data.pandas import frames
from gapless.errors import InputError
from gapless.files import document, formats
from gapless.files.document import Target
from gapless.files.tables import dates, detect, numbers, workbook
from gapless.files.tables import table as tables
from gapless.files.tables import text as delimited
from gapless.files.tables.table import FLAGS, Edit, Reading, Table
from gapless.numerics.arrays import Floats
from gapless.wording import counted


def read(path: Path, reading: Reading) -> Table:
    if (kind := formats.of(path)) == "Parquet":
        from gapless.files.tables import parquet

        return parquet.read(path, reading)
    if kind not in formats.TABLES:
        raise InputError(f"{path} must be a table: CSV, TSV, Excel or Parquet.")
    found = (
        workbook.read(path, reading) if kind == "Excel" else delimited.read(path, reading.delimiter)
    )
    return detect.table(*found, path, reading)


def read_series(paths: Sequence[Path], reading: Reading) -> Table:
    first = read(paths[0], reading)
    if not reading.columns and len(set(first.all_names)) == len(first.all_names):
        reading = dataclasses.replace(reading, columns=first.names)
    return tables.joined([first, *(read(path, reading) for path in paths[1:])], paths)


def write(target: Target, table: Table, parts: Mapping[str, Sequence[Edit]]) -> None:
    """The part named "" is the output itself."""
    output, drafts, about = target
    if (kind := formats.of(output)) == "Excel":
        workbook.check_size(table, output, len(tables.added_names(table, parts[""])))
        return workbook.write(drafts[output], table, parts, about)
    style = table.style
    if output.suffix.lower() == ".tsv":
        style = style._replace(delimiter="\t")
    elif output.suffix.lower() == ".csv" and style.suffix == ".tsv":
        style = style._replace(delimiter=";" if style.decimal == "," else ",")
    for name, edits in parts.items():
        draft = drafts[formats.beside(output, name) if name else output]
        if kind == "text":
            delimited.write(draft, table, edits, style)
        else:
            from gapless.files.tables import parquet

            parquet.write(draft, table, edits, about)
    if kind == "text":
        drafts[formats.beside(output, "about", ".txt")].write_text(about + "\n", "utf_8")
    return None


def label(table: Table, j: int, where: str, form: str | None, dated: bool) -> Any:
    """A column that is not measured: as numbers, as dates if they are wanted, or as it is."""
    column, name = table.cells[j], table.all_names[j]
    if not tables.is_text(column):
        return (
            np.zeros(len(column), bool) if pa.types.is_nested(column.type) else column.to_pandas()
        )
    coded = pc.utf8_trim_whitespace(column).fill_null("").combine_chunks().dictionary_encode()
    words, codes = coded.dictionary, coded.indices.to_numpy()
    first = next(
        (word for word in words[:30].to_pylist() if word.lower() not in numbers.GAP_WORDS), ""
    )
    may_be_date = dated and (form or names.means("time", name) or not first.isdecimal())
    if may_be_date and dates.looks_like_one(first, form):
        try:
            return dates.parse(words.to_pandas(), f"{where}, column {name!r}", form)[codes]
        except InputError:
            if form or not first.isdecimal():  # A count of seconds may begin like a date.
                raise
    plain = numbers.looks_numeric(first) and not numbers.matches(words, r"^0[0-9]|^[0-9]{16}").any()
    if plain and (numbers.numeric(words) | numbers.gaps(words, ())).all():
        values = numbers.parse(words, table.style.decimal or ".")[codes]
        return (
            values.astype(np.int64)
            if np.isfinite(values).all() and not (values % 1).any()
            else values
        )
    return words.take(codes).to_pandas()


def frame(table: Table, where: str, form: str | None, time: Any) -> pd.DataFrame:
    """Empty or repeated names are told apart by their places. Only the time is read as dates."""
    known, columns = table.all_names, {}
    twice = pd.Index(known).duplicated()
    unique = [
        f"{name or 'unnamed'} ({j + 1})" if twice[j] or not name else name
        for j, name in enumerate(known)
    ]
    for j in np.setdiff1d(np.arange(len(known)), table.columns).tolist():
        columns[j] = label(table, j, where, form, time is None or time == known[j])
        if time is None and columns[j].dtype.kind == "M":
            time = False
    parts = pd.DataFrame(table.values, columns=table.columns, copy=False), pd.DataFrame(columns)
    return pd.concat(parts[: 1 + bool(columns)], axis=1).sort_index(axis=1).set_axis(unique, axis=1)


def stations(path: Path) -> pd.DataFrame:
    """With its names as they were typed."""
    table = read(path, Reading(header=True, trust_values=True))
    found = frame(table, str(path), None, False)
    for j, name in enumerate(table.all_names):
        if not (names.means("longitude", name) or names.means("latitude", name)):
            found.isetitem(j, pc.utf8_trim_whitespace(table.cells[j].cast(pa.string())).to_pandas())
    return found


def describe(paths: Sequence[Path], table: Table) -> list[str]:
    """What was read, and what was detected."""
    style, kind = table.style, formats.of(paths[0])
    found = [delimited.DELIMITERS[style.delimiter]] * (
        kind == "text" and table.cells.num_columns > 1
    )
    found += [f"sheet {style.worksheet[1]!r}"] if style.worksheet else []
    found += ["decimal commas"] * (style.decimal == ",")
    found += [style.encoding] * (style.encoding not in ("ascii", "utf_8", "utf_8_sig"))
    found.append(
        "Parquet" if kind == "Parquet" else "no header" if table.header is None else "a header"
    )
    size = f"{counted(len(table.values), 'record')} of {counted(len(table.columns), 'variable')}"
    lines = [f"Read {document.named(paths)}: {size} ({', '.join(found)})."]
    if others := len(table.other_rows) - (table.header is not None):
        lines.append(f"Not data: {counted(others, 'row')} (titles, units, notes or empty).")
    if kept := int(table.as_typed.sum()):
        i, k = np.unravel_index(table.as_typed.argmax(), table.as_typed.shape)
        example = f"such as {table.cells[int(table.columns[k])][int(i)].as_py()[:30]!r}"
        lines.append(f"Kept as typed and left out of the fit: {counted(kept, 'cell')}, {example}.")
    return lines


class Tabular:
    def __init__(self, paths: Sequence[Path], reading: Reading, time: Any) -> None:
        self._paths, self._reading, self._time = paths, reading, time
        self._use(read_series(paths, reading))
        self._as_read = len(paths) == 1
        self.notes = describe(paths, self.table)

    def _use(self, table: Table) -> None:
        self.table = table
        self.data = frame(table, str(self._paths[0]), self._reading.date_format, self._time)

    def hints(self, given: Hints) -> Hints:
        table, mask = self.table, given.mask
        if len(table.values) < 2 and given.lonlat is None:
            raise InputError(f"{self._paths[0]} has only one record, and at least two are needed.")
        if mask not in (None, False) or given.dim is not None:
            raise InputError("--mask and --dim are for NetCDF, Zarr and MATLAB files, not tables.")
        mask = table.as_typed | np.isnan(table.values).all(axis=0) if table.as_typed.any() else None
        if mask is not None:
            mask = pd.DataFrame(mask, columns=self.data.columns[table.columns])
        return given._replace(variables=list(self.data.columns[table.columns]), mask=mask)

    def prepare(self, target: Target, given: Hints, add_rows: bool) -> None:
        if add_rows:
            self._add_rows(given)
        if formats.of(target.output) == "Excel":
            workbook.check_size(self.table, target.output)

    def _add_rows(self, given: Hints) -> None:
        """Give a long table a row for each time and station. Fixed cells are copied into it."""
        form: Any = frames.read(self.data, self.hints(given)).form
        if (pivot := form.pivot) is None:
            raise InputError(
                "--add-rows is for a long table, with a row for each time and station."
            )
        lacking = pivot.widen(np.zeros((len(self.data), 1), bool), True).nonzero()
        choices = [
            (codes, np.unique(codes, return_index=True)[1], wanted)
            for codes, wanted in zip((pivot.records, pivot.stations), lacking, strict=True)
        ]

        def source(j: int) -> Any:
            cells = pd.factorize(self.data.iloc[:, j])[0]
            fixed = (
                first[wanted]
                for codes, first, wanted in choices
                if (cells[first[codes]] == cells).all()
            )
            return None if j in form.measured else next(fixed, None)

        if count := len(lacking[0]):
            self._use(tables.with_rows(self.table, list(map(source, range(self.data.shape[1])))))
            self.notes.append(f"Added {counted(count, 'row')} below the others.")
            self._as_read = False

    def write_fill(self, target: Target, result: FillResult, draws: int) -> None:
        used = self.data.columns.get_indexer([row.name for row in result.summary.rows])
        own = self.table.columns.searchsorted(used)
        decimals = tables.decimals(self.table.values)[own]

        def block(frame: pd.DataFrame) -> Any:
            return np.ascontiguousarray(frame.iloc[:, used].to_numpy().T)

        def edits(values: Floats, where: Any, decimals: Floats) -> list[Edit]:
            every = zip(used.tolist(), values, where, decimals, strict=True)
            return [Edit(*edit) for edit in every if edit[2] is None or edit[2].any()]

        values = block(result.values)
        filled = block(result.filled)
        everywhere = [None] * len(used)
        status = np.where(filled, 1.0, 2.0 * (np.isnan(values) & ~self.table.as_typed.T[own]))
        beside = [
            edits(block(result.stderr), everywhere, decimals),
            edits(status, everywhere, np.full(len(used), FLAGS)),
            *(
                edits(block(draw), filled, decimals)
                for draw in (result.draws(draws, result.seed) if draws else ())
            ),
        ]
        parts = dict(zip(document.fill_parts(draws), beside, strict=True))
        write(target, self.table, {"": edits(values, filled, decimals)} | parts)
        source, output = self._paths[0], target.output
        if (
            not filled.any()
            and self._as_read
            and source.suffix.lower() == output.suffix.lower()
            and source.is_file()
        ):
            shutil.copyfile(source, target.drafts[output])
