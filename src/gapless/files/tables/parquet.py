"""Parquet, whose columns bring their own types. Those that are not changed keep their arrays."""

import dataclasses
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # Or else its periods would read as bare numbers.
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq

from gapless.data import checks, numbers
from gapless.errors import InputError
from gapless.files import formats
from gapless.files.tables import spelling
from gapless.files.tables import table as tables
from gapless.files.tables.table import Edit, Table
from gapless.wording import listed

_UNNAMED_INDEX = "__index_level_0__"


class Source(NamedTuple):
    schema: pa.Schema  # as stored
    index_column: (
        str | None
    )  # the column that was made of a range of pandas', which is stored as a note
    options: dict[str, Any]  # how it was written


def source_of(paths: Sequence[Path]) -> list[Source]:
    """Files of one series have a column for their index if any of them needs one."""
    schemas, options = list[pa.Schema](), {}
    for path in reversed(paths):
        with formats.reading(path, "Parquet"):
            schemas.insert(0, dataset(path).schema)
            if path.is_file() and (stored := pq.read_metadata(path)).num_row_groups:
                codec = stored.row_group(0).column(0).compression
                options = {
                    "compression": {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}.get(codec, codec)
                }
    ranges = list(map(_range, schemas))
    is_needed = any(
        own is not None and (own.name or (own.start, own.step) != (0, 1)) for own in ranges
    )
    is_needed |= any(_UNNAMED_INDEX in schema.names for schema in schemas)
    names = [
        str(own.name or _UNNAMED_INDEX) if own is not None and is_needed else None for own in ranges
    ]
    return [
        Source(schema, None if name in schema.names else name, options)
        for schema, name in zip(schemas, names, strict=True)
    ]


def _range(schema: pa.Schema) -> pd.RangeIndex | None:
    noted = (schema.pandas_metadata or {}).get("index_columns") or [None]
    if not isinstance(own := noted[0], dict):
        return None
    return pd.RangeIndex(own["start"], own["stop"], own["step"], name=own["name"])


def dataset(path: Path) -> Any:
    """The names of a folder's partitions are numbers only if no zero is lost by that."""
    if path.is_file():
        return pyarrow.dataset.dataset(path, format="parquet")
    keys: dict[str, set[str]] = {}
    for folder in sorted(path.rglob("*=*")):
        name, _, value = folder.name.partition("=")
        keys.setdefault(name, set()).update({value} - {"__HIVE_DEFAULT_PARTITION__"})
    whole = {
        name
        for name, values in keys.items()
        if numbers.matches(pa.array(values, pa.string()), r"^(0|-?[1-9]\d{0,17})$").all()
    }
    fields = [(name, pa.int64() if name in whole else pa.string()) for name in keys]
    return pyarrow.dataset.dataset(
        path,
        format="parquet",
        partitioning=pyarrow.dataset.partitioning(pa.schema(fields), flavor="hive"),
    )


def read(path: Path, source: Source) -> Table:
    with formats.reading(path, "Parquet"):
        stored = dataset(path)
        checks.fits_in_memory(f"Reading {path}", 24 * stored.count_rows() * len(stored.schema))
        cells = stored.to_table()
    if not len(cells):
        raise InputError(f"{path} is empty.")
    if path.is_dir():  # The note is that of one part, and the rows now come in another order.
        source = source._replace(index_column=None)
    return tables.bare(with_index(cells, source, 0), path, source)


def with_index(cells: pa.Table, source: Source, first_row: int) -> pa.Table:
    if source.index_column is None or (own := _range(source.schema)) is None:
        return cells
    values = own.start + own.step * (first_row + np.arange(len(cells)))
    return cells.append_column(source.index_column, pa.array(values))


def widened(table: Table, edits: Sequence[Edit]) -> list[int]:
    """The columns of integers that become floats for their fills, as they lose nothing by it."""
    return [
        edit.column
        for edit in edits
        if edit.role == "fill" and pa.types.is_integer(table.cells[edit.column].type)
        if is_exact_as_float(table.cells[edit.column])
    ]


def is_exact_as_float(integers: pa.ChunkedArray) -> bool:
    return all(abs(end or 0) <= 2**53 for end in pc.min_max(integers).as_py().values())


def widening_note(names: Sequence[str]) -> list[str]:
    return [f"Widened to floats, to hold their filled values: {listed(names)}."] * bool(names)


class Writer:
    def __init__(self, table: Table, measured: Collection[int]) -> None:
        """From text, the measured columns become numbers where nothing is lost by that."""
        self._table = table
        if not table.is_typed:
            columns = [
                _as_numbers(column, table.mark)
                if j in measured and spelling.is_text(column)
                else column
                for j, column in enumerate(table.cells.columns)
            ]
            columns = [c.cast(pa.string()) if spelling.is_text(c) else c for c in columns]
            self._table = dataclasses.replace(table, cells=pa.table(columns, table.names))

    def write(self, path: Path, edits: Sequence[Edit], about: Sequence[str]) -> list[str]:
        """Returns notes for the summary."""
        table = self._table
        wide, is_whole = widened(table, edits), not table.is_added.any()
        cells = edited(table, edits, wide, [*about, *table.note_lines()], is_whole)
        pq.write_table(cells, path, **(table.origin.options if table.is_typed else {}))
        return widening_note([table.names[j] for j in wide])


def _as_numbers(column: pa.ChunkedArray, mark: numbers.Mark) -> Any:
    found = numbers.read(spelling.with_points(column, mark))
    is_whole = found is not None and not (found.as_typed.any() or found.looks_coded)
    return pa.array(found.values, from_pandas=True) if found and is_whole else column


def edited(
    table: Table,
    edits: Sequence[Edit],
    wide: Collection[int],
    about: Sequence[str],
    is_one_file: bool,
) -> pa.Table:
    """`wide` are the columns to widen. Only one whole file can keep its index as a mere range."""
    columns, fields = table.cells.columns, list(table.cells.schema)
    for edit in edits:
        new = pa.array(edit.values, from_pandas=True)
        if edit.name:
            columns.append(new)
            fields.append(pa.field(edit.name, new.type))
            continue
        old = columns[edit.column]
        if edit.role == "fill":
            old = old.cast(pa.float64()) if edit.column in wide else old
            columns[edit.column] = _patched(old, edit, table.mark)
        else:
            kind = old.type if pa.types.is_floating(old.type) else pa.float64()
            columns[edit.column] = new.cast(pa.int8() if edit.role == "flag" else kind)
        fields[edit.column] = fields[edit.column].with_nullable(
            fields[edit.column].nullable or edit.role == "error"
        )
    fields = [field.with_type(column.type) for field, column in zip(fields, columns, strict=True)]
    source = table.origin if table.is_typed else Source(pa.schema([]), None, {})
    if source.index_column and is_one_file:
        del columns[len(source.schema)], fields[len(source.schema)]
    metadata = {**(source.schema.metadata or {}), b"gapless": "\n".join(about).encode()}
    if noted := source.schema.pandas_metadata:
        # pandas would turn a column back into the type noted here, so changed ones lose the note.
        changed = {
            was.name
            for was, now in zip(source.schema, fields, strict=False)
            if was.type != now.type
        }
        noted["columns"] = [c for c in noted["columns"] if c.get("field_name") not in changed]
        if source.index_column and not is_one_file:
            name = None if source.index_column == _UNNAMED_INDEX else source.index_column
            types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            noted["columns"].append({"name": name, "field_name": source.index_column} | types)
            noted["index_columns"] = [source.index_column]
        if noted != source.schema.pandas_metadata:
            metadata[b"pandas"] = json.dumps(noted).encode()
    return pa.table(columns, schema=pa.schema(fields, metadata))


def _patched(old: pa.ChunkedArray, edit: Edit, mark: numbers.Mark) -> Any:
    """In the column's own type, and so rounded if that is of integers or decimals."""
    assert edit.where is not None
    values, kind = np.where(edit.where, edit.values, 0), old.type
    if edit.labels is not None:
        plain = kind.value_type if pa.types.is_dictionary(kind) else kind
        new = pc.if_else(edit.where, edit.cells(slice(None)).cast(plain), old.cast(plain))
        if plain == kind:
            return new
        levels = old.combine_chunks().dictionary  # These keep their order, used or not.
        codes = pc.index_in(new.combine_chunks(), levels).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)
    if spelling.is_text(old):
        new = spelling.spell(values, edit.decimals, mark, "")
    elif pa.types.is_integer(kind):
        limits = np.iinfo(kind.to_pandas_dtype())
        new = pa.array(np.rint(values).clip(limits.min, np.nextafter(float(limits.max), 0)))
    elif pa.types.is_decimal(kind):
        new = spelling.spell(values, kind.scale, ".", "", f".{max(kind.scale, 0)}f")
        if abs(values).max() >= 10.0 ** (kind.precision - kind.scale) - 1:
            old = old.cast(kind := pa.decimal256(76, kind.scale))
    elif pa.types.is_null(kind):
        new, old = pa.array(values), old.cast(kind := pa.float64())
    else:
        new = pa.array(values)
    return pc.if_else(edit.where, new.cast(kind, safe=False), old)
