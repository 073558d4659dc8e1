"""Parquet, whose columns bring their own types."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gapless.data import checks
from gapless.errors import InputError
from gapless.files import formats
from gapless.files.tables import measured
from gapless.files.tables import table as tables
from gapless.files.tables.sheet import Style
from gapless.files.tables.table import FLAGS, Edit, Reading, Table


def read(path: Path, reading: Reading) -> Table:
    with formats.reading(path, "Parquet"):
        if path.is_file():
            size = pq.read_metadata(path)
            checks.fits_in_memory(f"Reading {path}", 24 * size.num_rows * size.num_columns)
        return from_cells(pq.read_table(path), path, reading)


def from_cells(cells: pa.Table, path: Path, reading: Reading, first_row: int = 0) -> Table:
    if not len(cells):
        raise InputError(f"{path} is empty.")
    names = cells.column_names
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    numeric = np.array([any(test(kind) for test in kinds) for kind in cells.schema.types])
    values = np.empty((len(cells), len(names)), order="F")
    for j in range(len(names)):
        values[:, j] = cells[j].cast(pa.float64(), safe=False).to_numpy() if numeric[j] else np.nan
    measured.without_codes(values, reading)
    index = (cells.schema.pandas_metadata or {}).get("index_columns", [])
    columns = measured.choose(path, names, values, numeric, lambda j: names[j] in index, reading)
    measured.check(
        values,
        columns,
        reading,
        lambda i, j: f"{path}, row {first_row + i + 1}, column {names[j]!r}",
    )
    values, bare = values.T[columns].T, tables.bare(cells, Style())
    return Table(
        cells,
        columns,
        values,
        np.zeros(values.shape, bool),
        bare.rows,
        bare.other_rows,
        0,
        bare.style,
    )


def write(path: Path, table: Table, edits: Sequence[Edit], about: str) -> None:
    pq.write_table(edited(table, edits, about), path)


def edited(table: Table, edits: Sequence[Edit], about: str) -> pa.Table:
    columns, fields = table.cells.columns, list(table.cells.schema)
    for k, j in enumerate(table.columns):
        if tables.is_text(columns[j]) and not table.as_typed[:, k].any():
            columns[j] = pa.array(table.values[:, k], from_pandas=True)
    fields += [pa.field(name, pa.float64()) for name in tables.added_names(table, edits)]
    for column, values, where, decimals in edits:
        if isinstance(column, str):
            columns.append(pa.array(values, from_pandas=True))
            continue
        old, new = columns[column], pa.array(values, from_pandas=True)
        kind = old.type if pa.types.is_floating(old.type) or tables.is_text(old) else pa.float64()
        if where is None:
            columns[column] = new.cast(
                pa.int8() if decimals == FLAGS else pa.float64() if tables.is_text(old) else kind
            )
        else:
            columns[column] = pc.if_else(where, new.cast(kind), old.cast(kind, safe=False))
    fields = [
        field.with_type(column.type).with_nullable(field.nullable or column.null_count > 0)
        for field, column in zip(fields, columns, strict=True)
    ]
    return pa.table(columns, schema=pa.schema(fields, _metadata(table.cells.schema, fields, about)))


def _metadata(old: pa.Schema, fields: list[pa.Field], about: str) -> dict[bytes, bytes]:
    """pandas would turn a column back into the type noted here, so changed ones lose the note."""
    metadata = {**(old.metadata or {}), b"gapless": about.encode()}
    if noted := old.pandas_metadata:
        changed = {was.name for was, now in zip(old, fields, strict=False) if was.type != now.type}
        noted["columns"] = [c for c in noted["columns"] if c.get("field_name") not in changed]
        metadata[b"pandas"] = json.dumps(noted).encode()
    return metadata
