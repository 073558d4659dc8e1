"""Delimited text as a sheet, and back in the same encoding, separator and line ends."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gapless.data import checks
from gapless.errors import InputError
from gapless.files.tables import numbers, sheet
from gapless.files.tables import table as tables
from gapless.files.tables.sheet import Sheet, Style
from gapless.files.tables.table import Edit, Table
from gapless.numerics import threads

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 300, 2**18
# Text is split in blocks. Those at the ends hold the titles and footnotes, and are small.
_BLOCK, _END_BLOCK = 2**22, 2**13
_BATCH_CELLS = 2**19


def read(path: Path, delimiter: str | None = None) -> tuple[Sheet, Style]:
    checks.fits_in_memory(f"Reading {path}", 6 * path.stat().st_size)
    decoded = charset_normalizer.from_bytes(path.read_bytes()).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(f"{path} is not a text file, and its name is of no other known format.")
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    sample = text[:_SAMPLE_CHARACTERS]
    delimiter = delimiter or _choose_delimiter(sample)
    ending = re.search(r"\r\n|\r|\n", text)
    encoding = "utf_8_sig" if decoded.bom and decoded.encoding == "utf_8" else decoded.encoding
    # The width need only be an upper bound. Quoted cells and runs of spaces make it a loose one.
    head = text[: max(text.find("\n", _SAMPLE_CHARACTERS), 0) or None]
    width = 1 + max(line.count(delimiter) for line in head.splitlines())
    data = text.encode()

    def split(block: slice) -> Sheet:
        part = data[block]
        try:
            return _split_evenly(part, delimiter, width) or _split(part, delimiter, width)
        except _StrayQuoteError as error:
            line = len(data[: block.start].splitlines()) + error.args[0]
            raise InputError(
                f"{path}, line {line}: a quote is out of place ({error.args[1]})."
            ) from None

    parts = list(threads.imap(split, list(_blocks(data))))
    return sheet.joined(parts), Style(
        delimiter, ending[0] if ending else "\n", encoding, suffix=path.suffix.lower()
    )


class _StrayQuoteError(Exception):
    """With the line in its block, and the cause."""


def _blocks(data: bytes) -> Iterator[slice]:
    """Whole lines, with no quote left open."""
    start = 0
    while start < len(data):
        left = len(data) - start - _END_BLOCK
        stop = start + (min(_BLOCK, left) if start and left > 0 else _END_BLOCK)
        quotes = None
        counted = start
        while stop < len(data) and (quotes is None or quotes % 2):
            stop = data.find(b"\n", stop) + 1 or len(data)
            if data.find(b'"', counted, stop) >= 0:
                quotes = (quotes or 0) + data.count(b'"', counted, stop)
            quotes, counted = quotes or 0, stop
        yield slice(start, stop)
        start = stop


def _split(block: bytes, delimiter: str, width: int) -> Sheet:
    reader = csv.reader(io.StringIO(block.decode(), newline=""), _dialect(delimiter), strict=True)
    rows, lines = [], [0]
    try:
        for row in reader:
            rows.append(row)
            lines.append(reader.line_num)
    except csv.Error as error:
        raise _StrayQuoteError(lines[-1] + 1, error) from None
    return sheet.from_rows(rows, lines[1:], width)


def _split_evenly(block: bytes, delimiter: str, width: int) -> Sheet | None:
    """`_split`, many times faster, for a block whose lines all have the same number of cells."""
    if len(block) < 2 * _END_BLOCK or delimiter == " ":
        return None
    first = block[: block.find(b"\n")].decode()
    count = len(next(csv.reader([first.rstrip("\r").replace("\r", " ")], _dialect(delimiter)), []))
    names = list(map(str, range(count)))
    if not 0 < count <= width:
        return None
    try:
        cells = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block)),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    # Empty lines, and line ends within quotes, make the rows fewer than the lines.
    if (n := len(cells)) != np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")):
        return None
    return Sheet(sheet.padded(cells.columns, n, width), np.full(n, count), {}, np.arange(1, n + 1))


def write(path: Path, table: Table, edits: Sequence[Edit], style: Style) -> None:
    others = tables.other_rows_with(table, tables.added_names(table, edits))
    starts = range(0, len(table.rows), max(_BATCH_CELLS // table.cells.num_columns, 64))
    batches = list(itertools.starmap(slice, itertools.pairwise([*starts, len(table.rows)])))
    # How many records come before each of the other rows.
    before = list(
        zip(table.rows.searchsorted(sorted(others)).tolist(), sorted(others), strict=True)
    )[::-1]
    encode = codecs.getincrementalencoder(style.encoding)().encode
    with path.open("wb") as file:

        def put(data: bytes | memoryview) -> None:
            file.write(data if style.encoding in ("ascii", "utf_8") else encode(str(data, "utf_8")))

        results = threads.imap(lambda batch: _lines(table, edits, batch, style), batches)
        for batch, lines in zip(batches, results, strict=True):
            ends = np.frombuffer(lines.buffers()[1], np.int64)
            text, done = memoryview(lines.buffers()[2]).cast("B"), 0
            while before and before[-1][0] <= batch.stop:
                count, row = before.pop()
                put(text[ends[done] : ends[count - batch.start]])
                cells = _quoted(pa.array(others[row], pa.string()), style.delimiter).to_pylist()
                put((style.delimiter.join(cells) + style.newline).encode())
                done = count - batch.start
            put(text[ends[done] : ends[len(lines)]])


def _lines(table: Table, edits: Sequence[Edit], batch: slice, style: Style) -> pa.Array:
    """These records, each with its line end."""
    columns, mark = table.cells[batch].columns, style.decimal or "."
    gap = "NaN" if style.delimiter == " " else ""
    for column, values, where, decimals in edits:
        if where is None:
            text = numbers.spell(values[batch], decimals, mark, gap)
        else:  # Indices pick from the old cells and the new ones, laid end to end.
            new = numbers.spell(values[batch][where[batch]], decimals, mark, gap)
            here = where[batch]
            index = np.arange(len(here), dtype=np.int32)
            index[here] = len(here) + np.arange(len(new))
            text = pa.concat_arrays([_as_text(columns[column], mark), new]).take(index)
        if isinstance(column, str):
            columns.append(text)
        else:
            columns[column] = text
    cells = [_quoted(_as_text(column, mark), style.delimiter) for column in columns]
    lines = pc.binary_join_element_wise(*cells, style.delimiter).cast(pa.large_string())
    empty, ending = (pa.scalar(text, pa.large_string()) for text in ("", style.newline))
    return pc.binary_join_element_wise(lines, empty, ending)


def _as_text(column: pa.ChunkedArray | pa.Array, mark: numbers.Mark) -> pa.Array:
    try:
        text = column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise InputError(f"Cells of type {column.type} cannot be written as text.") from None
    if mark != "." and pa.types.is_floating(column.type):
        text = pc.replace_substring(text, ".", mark)
    return (text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text).fill_null("")


def _quoted(cells: pa.Array, delimiter: str) -> pa.Array:
    start, stop = np.frombuffer(cells.buffers()[1], np.int32)[
        [cells.offset, cells.offset + len(cells)]
    ]
    text = cells.buffers()[2][start:stop].to_pybytes() if stop > start else b""
    if not any(mark.encode() in text for mark in f'"\r\n{delimiter}'):
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, f'["\r\n{delimiter}]'), quoted, cells)


def _dialect(delimiter: str) -> type[csv.Dialect]:
    return type(
        "Dialect", (csv.excel,), {"delimiter": delimiter, "skipinitialspace": delimiter == " "}
    )


def _choose_delimiter(sample: str) -> str:
    """The one under which most of the text reads as numbers.

    General sniffers go by the count of fields, which decimal commas and title rows mislead.
    """

    def digits(delimiter: str) -> int:
        reader = csv.reader(io.StringIO(sample, newline=""), _dialect(delimiter))
        try:
            rows = list(itertools.islice(reader, _SAMPLE_ROWS))
        except csv.Error:
            return 0
        cells = [cell.strip() for row in rows if len(row) > 1 for cell in row]
        return sum(map(len, filter(numbers.looks_numeric, cells)))

    name, *rest = sample.strip().splitlines()[:_SAMPLE_ROWS]
    if not re.search(r"[,;\t|]", name) and not numbers.looks_numeric(name):
        filled = [line.strip() for line in rest if line.strip()]
        if 2 * sum(map(numbers.looks_numeric, filled)) > len(filled) and not re.search(
            r"[,;\t|].*[,;\t|]|[a-z][,;\t|]", filled[0]
        ):
            return ";"  # One named column, in which any comma is a decimal mark.
    return max(DELIMITERS, key=digits)
