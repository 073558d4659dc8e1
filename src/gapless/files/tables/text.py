"""Delimited text as a sheet, with the place of every cell among the file's bytes."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.data import checks, numbers
from gapless.errors import InputError
from gapless.files.tables.sheet import BYTES_PER_CELL, Bytes, Kind, Sheet
from gapless.files.tables.splice import TEXT
from gapless.numerics.arrays import Bools, Ints
from gapless.numerics.jit import inline, kernel

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}

# The delimiter is chosen on so many bytes from the middle, past any notes at the top.
_SAMPLE = 2**16
_TAB, _LF, _CR, _SPACE, _QUOTE = 9, 10, 13, 32, 34


class Dialect(NamedTuple):
    delimiter: str = ","  # a space stands for any run of spaces and tabs
    newline: str = "\n"
    encoding: str = "utf_8"
    mark: str = ""  # the byte-order mark, if there is one


@dataclass(frozen=True, eq=False)
class Text:
    """A cell's span holds its quotes and its padding; between spaces, all those before it."""

    data: bytes  # in UTF-8
    dialect: Dialect
    sheet: Sheet
    starts: Ints  # of each row, and the end of the last
    ends: Ints  # of each cell's span

    def spans(self, rows: Ints, columns: Ints | int) -> tuple[Ints, Ints]:
        """A cell that its row lacks has an empty span where that row ends."""
        first, widths = self.sheet.first[rows], self.sheet.widths[rows]
        last = first + np.minimum(columns, widths - 1)
        ends = np.where(widths > 0, self.ends.take(last, mode="clip"), self.starts[rows])
        after = self.ends.take(last - 1, mode="clip") + (self.dialect.delimiter != " ")
        return np.where(
            columns >= widths, ends, np.where(last > first, after, self.starts[rows])
        ), ends

    def line(self, row: int) -> int:
        """Its number in the file. A quoted cell may hold line ends."""
        before = self.starts[row]
        return 1 + sum(
            n * self.data.count(end, 0, before)
            for n, end in ((1, b"\n"), (1, b"\r"), (-1, b"\r\n"))
        )

    def row(self, i: int) -> str:
        return self.data[self.starts[i] : self.starts[i + 1]].decode().rstrip("\r\n")


def read(path: Path, delimiter: str | None = None) -> Text:
    checks.fits_in_memory(f"Reading {path}", 8 * path.stat().st_size)
    decoded = charset_normalizer.from_bytes(raw := path.read_bytes()).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(f"{path} is not a text file, and its name is of no other known format.")
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    data, ending = text.removeprefix("\ufeff").encode(), re.search(r"\r\n|\r|\n", text)
    # Python writes UTF-16 and UTF-32 in the machine's order of bytes, unless it is told the file's.
    order = "_le" if raw.startswith(codecs.BOM_LE) else "_be"
    names = {"ascii": "utf_8", "utf_16": f"utf_16{order}", "utf_32": f"utf_32{order}"}
    dialect = Dialect(
        delimiter or _delimiter(data),
        ending[0] if ending else "\n",
        names.get(decoded.encoding, decoded.encoding),
        "\ufeff" * decoded.bom,
    )
    return split(data, dialect)


def split(data: bytes, dialect: Dialect) -> Text:
    text = _scanned(data, dialect, np.empty(0, np.int64), np.empty(0, bool))
    return _realigned(text) if dialect.delimiter == " " else text


def _scanned(data: bytes, dialect: Dialect, stops: Ints, is_aligned: Bools) -> Text:
    raw = np.frombuffer(data, np.uint8)
    lines = data.count(b"\n") + data.count(b"\r") + 1
    marks = {dialect.delimiter, *"\t" * (dialect.delimiter == " ")}
    most = lines + sum(data.count(mark.encode()) for mark in marks)
    checks.fits_in_memory(f"A table of {lines:,} lines", BYTES_PER_CELL * most / len(marks) ** 2)
    out = _Out(
        np.empty(len(raw), np.uint8),
        *(np.empty(n + 1, np.int64) for n in (most, most, lines, lines)),
    )
    rows = _scan(raw, ord(dialect.delimiter), stops, is_aligned, out)
    count = int(out.first[rows])
    cells = pa.Array.from_buffers(
        TEXT, count, [None, pa.py_buffer(out.offsets), pa.py_buffer(out.text)]
    )
    return Text(
        data,
        dialect,
        Sheet(cells, out.first[: rows + 1]),
        out.starts[: rows + 1],
        out.ends[: count + 1],
    )


def _realigned(text: Text) -> Text:
    """In columns of fixed width a gap may be mere spaces, and only its place says whose it is."""
    sheet = text.sheet
    is_figures = 2 * sheet.count(Kind.FIGURE) > sheet.widths
    counts = np.bincount(sheet.widths[is_figures], minlength=1)
    width = int(np.flatnonzero(counts >= 0.05 * counts.sum()).max())
    short, full = (
        is_figures & (sheet.widths < width),
        np.flatnonzero(is_figures & (sheet.widths == width)),
    )
    if not short.any():
        return text
    cells = sheet.first[full[:: len(full) // 1000 + 1], None] + np.arange(width)
    ends = text.ends[cells] - text.starts[full[:: len(full) // 1000 + 1], None]
    starts = ends - pc.binary_length(sheet.cells.take(cells.ravel())).to_numpy().reshape(ends.shape)
    if (starts.min(axis=0)[1:] < ends.max(axis=0)[:-1]).any():
        return text
    return _scanned(text.data, text.dialect, ends.max(axis=0), short)


# Such as "1 Jan 2020 12:00". Cut at its spaces, it would seem to hold more figures than whole.
_SPELT_DATE = r"^(\d\d? \pL{3,9}\.?|\pL{3,9}\.? \d\d?,?) \d{2,4}( [\d:.]+( ?[AP]M)?)?$"


def _delimiter(data: bytes) -> str:
    """The one under which rows of one width hold the most digits in figures.

    General sniffers go by the count of fields, which decimal commas and notes mislead.
    """
    whole = len(data) <= 2 * _SAMPLE
    sample = (
        data
        if whole
        else b"\n".join(data[len(data) // 2 : len(data) // 2 + _SAMPLE].splitlines()[1:-1]) or data
    )

    def digits(delimiter: str) -> float:
        sheet = _scanned(sample, Dialect(delimiter), np.empty(0, np.int64), np.empty(0, bool)).sheet
        # "1, 2" or "1 2,3" is a sign that the cells were cut in the wrong places.
        is_miscut = numbers.matches(
            sheet.cells, r",$|\d,\d+[-/]|\d\.\d+[, ]+\d+\.|[\d,] +[-\d]+[.,]\d+ "
        )
        is_date = numbers.matches(sheet.cells, _SPELT_DATE)
        is_figure = ((sheet.kinds == Kind.FIGURE) & ~is_miscut) | is_date
        each = pc.count_substring_regex(sheet.cells, "[0-9]").to_numpy() * is_figure
        by_width = np.bincount(np.repeat(sheet.widths, sheet.widths), each, 3)
        # Notes and dates hold spaces too, so those must explain clearly more.
        return float(by_width[2:].max()) / (1.5 if delimiter == " " else 1)

    name, *rest = data[:_SAMPLE].decode(errors="ignore").strip().splitlines()[:300]
    if not re.search(r"[,;\t|]", name) and not numbers.looks_numeric(name):
        filled = [line.strip() for line in rest if line.strip()]
        is_one_column = 2 * sum(map(numbers.looks_numeric, filled)) > len(filled)
        if is_one_column and not re.search(r"[,;\t|].*[,;\t|]|[a-z][,;\t|]", filled[0]):
            return ";"  # One named column, in which any comma is a decimal mark.
    # A comma may be a decimal mark, so of two that explain as much, it is the less likely.
    scores = {mark: digits(mark) for mark in ";\t|, " if mark.encode() in sample}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


class _Out(NamedTuple):
    text: Bytes  # the cells' contents, end to end
    offsets: Ints  # where each begins in that
    ends: Ints
    first: Ints
    starts: Ints


@inline
def _is_padding(byte: int, delimiter: int) -> bool:
    return byte == _SPACE or (byte == _TAB and delimiter != _TAB)


@inline
def _ends_a_cell(data: Bytes, i: int, delimiter: int) -> bool:
    if i == len(data):
        return True
    byte = data[i]
    is_delimiter = byte == delimiter or (delimiter == _SPACE and byte == _TAB)
    return is_delimiter | (byte == _LF) | (byte == _CR)


@inline
def _closing_quote(data: Bytes, start: int, delimiter: int) -> int:
    """−1 unless a cell ends there. A quote in a note or an inch is then a character like any."""
    i = start + 1
    while i < len(data) and not (delimiter == _SPACE and (data[i] == _LF or data[i] == _CR)):
        if data[i] == _QUOTE:
            i += 1
            if i == len(data) or data[i] != _QUOTE:
                after = i
                while not _ends_a_cell(data, after, delimiter) and _is_padding(
                    data[after], delimiter
                ):
                    after += 1
                return i - 1 if _ends_a_cell(data, after, delimiter) else -1
        i += 1
    return -1


@kernel
def _scan(data: Bytes, delimiter: int, stops: Ints, is_aligned: Bools, out: _Out) -> int:
    """Split the text into rows and cells, and return the number of rows.

    In a row that `is_aligned`, a column whose stop lies before the next word gets an empty cell.
    """
    n, i, row, cell, size = len(data), 0, 0, 0, 0
    out.offsets[0] = 0
    while i < n:
        out.starts[row], out.first[row] = i, cell
        has_more = data[i] != _LF and data[i] != _CR
        while has_more:
            while i < n and _is_padding(data[i], delimiter):
                i += 1
            if delimiter == _SPACE and _ends_a_cell(data, i, delimiter):
                break
            while row < len(is_aligned) and is_aligned[row] and cell - out.first[row] < len(stops):
                stop = out.starts[row] + stops[cell - out.first[row]]
                if stop >= i:
                    break
                out.ends[cell], out.offsets[cell + 1] = stop, size
                cell += 1
            closing = _closing_quote(data, i, delimiter) if i < n and data[i] == _QUOTE else -1
            while i + 1 < closing:
                i += 2 if data[i + 1] == _QUOTE else 1  # Within quotes, a quote is doubled.
                out.text[size] = data[i]
                size += 1
            i = max(i, closing + 1)
            kept = size
            while not _ends_a_cell(data, i, delimiter):
                out.text[size] = data[i]
                size += 1
                kept = kept if _is_padding(data[i], delimiter) else size
                i += 1
            size = kept
            out.ends[cell], out.offsets[cell + 1] = i, size
            cell += 1
            has_more = i < n and data[i] != _LF and data[i] != _CR
            i += has_more
        i += 2 if i + 1 < n and data[i] == _CR and data[i + 1] == _LF else 1
        row += 1
    out.starts[row], out.first[row] = n, cell
    return row
