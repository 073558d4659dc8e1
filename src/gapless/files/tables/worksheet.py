"""One worksheet's XML, with the place of every row and cell among its bytes (ECMA-376, 18.3).

Parsing it into a tree and writing that again would take ten times as long, and change its form.
In XML a "<" always begins a tag, so the tags can be found by their first bytes.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.data import numbers
from gapless.files.tables import splice
from gapless.files.tables.splice import TEXT, joined
from gapless.numerics.arrays import Bools, Ints

MOST_ROWS, MOST_COLUMNS = 2**20, 2**14


def letters(column: int) -> str:
    """A for 0, AA for 26."""
    return (letters(column // 26 - 1) if column >= 26 else "") + chr(65 + column % 26)


def _column(text: str) -> int:
    return functools.reduce(lambda number, letter: 26 * number + ord(letter) - 64, text, 0) - 1


def area(reference: str) -> tuple[slice, slice]:
    """The rows and the columns of one such as B2:C10."""
    corners = re.findall(r"([A-Z]+)\$?(\d+)", reference)
    (left, top), (right, bottom) = corners[0], corners[-1]
    return slice(int(top) - 1, int(bottom)), slice(_column(left), _column(right) + 1)


class Worksheet:
    """Rows and columns count from 0. A cell's key is row · `MOST_COLUMNS` + column."""

    def __init__(self, xml: bytes) -> None:
        if not (found := re.search(rb"<((?:[\w.-]+:)?)sheetData\b", xml)):
            raise ValueError("a worksheet has no cells.")
        self.prefix = found[1].decode()
        for tag in "sheetData", "row":  # Either may close itself, and then has no room for more.
            name = (self.prefix + tag).encode()
            xml = re.sub(rb"<%s\b([^>]*)/>" % re.escape(name), rb"<%s\1></%s>" % (name, name), xml)
        self._index(xml)
        if self.keys is None:
            self._index(self._renumbered(lambda row: row))

    def _index(self, xml: bytes) -> None:
        self.xml = xml
        self._bytes = np.frombuffer(xml + b" " * 64, np.uint8)
        self._tags = np.flatnonzero(self._bytes == ord("<"))
        self._row_starts, self._row_ends = self._find("row"), self._find("row", "/")
        self._starts, self._end = self._find("c"), int(self._find("sheetData", "/")[0])
        following = np.sort(np.append(self._starts, self._row_ends))
        self._ends = following[following.searchsorted(self._starts, "right")]
        heads = splice.spans(
            xml, self._row_starts, self._tags[self._tags.searchsorted(self._row_starts, "right")]
        )
        rows = pc.struct_field(pc.extract_regex(heads, r"""\sr=["'](?P<row>\d+)"""), "row")
        self._heads = splice.spans(
            xml, self._starts, self._tags[self._tags.searchsorted(self._starts, "right")]
        )
        columns = pc.struct_field(
            pc.extract_regex(self._heads, r"""\sr=["'](?P<column>[A-Z]+)"""), "column"
        )
        self.keys: Any = None
        if not rows.null_count and not columns.null_count:  # Addresses are optional.
            self.rows = rows.cast(pa.int64()).to_numpy() - 1
            coded = columns.dictionary_encode()
            numbers_ = np.array(list(map(_column, coded.dictionary.to_pylist())), np.int64)
            own = self.rows[self._row_starts.searchsorted(self._starts) - 1]
            self.keys = own * MOST_COLUMNS + numbers_[coded.indices.to_numpy()]

    def _find(self, tag: str, slash: str = "") -> Ints:
        found, name = self._tags, (slash + self.prefix + tag).encode()
        for k, byte in enumerate(name, 1):
            found = found[self._bytes[found + k] == byte]
        return found[np.isin(self._bytes[found + len(name) + 1], list(b" \t\r\n/>"))]

    def _renumbered(self, moved: Callable[[int], int]) -> bytes:
        """With an address on every row and cell, and the rows moved."""
        row = column = -1

        def addressed(tag: re.Match[bytes]) -> bytes:
            nonlocal row, column
            old = re.search(rb"""\sr=["']([A-Z]*)(\d+)["']""", tag[2])
            if tag[1].endswith(b"row"):
                row, column = int(old[2]) - 1 if old else row + 1, -1
            else:
                column = _column(old[1].decode()) if old else column + 1
            address = f"{letters(column) if column >= 0 else ''}{moved(row) + 1}".encode()
            return b'<%s r="%s"%s' % (
                tag[1],
                address,
                tag[2].replace(old[0], b"") if old else tag[2],
            )

        return re.sub(
            rb"<(%s(?:row|c))(?=[\s/>])([^>]*>)" % re.escape(self.prefix.encode()),
            addressed,
            self.xml,
        )

    def has(self, *tags: str) -> bool:
        return any(len(self._find(tag)) for tag in tags)

    def is_computed(self, shape: tuple[int, int]) -> Bools:
        """The cells of a formula, and errors other than a typed #N/A, which marks a gap."""
        found, formulas = np.zeros(shape, bool), self._find("f")
        formulas = formulas[formulas < self._end]
        errors = np.flatnonzero(numbers.matches(self._heads, r"""\st=["']e["']"""))
        errors = errors[
            ~numbers.matches(
                splice.spans(self.xml, self._starts[errors], self._ends[errors]), "#N/A"
            )
        ]
        rows, columns = np.divmod(
            self.keys[np.append(self._starts.searchsorted(formulas) - 1, errors)], MOST_COLUMNS
        )
        inside = (rows < shape[0]) & (columns < shape[1])
        found[rows[inside], columns[inside]] = True
        for tag in (
            re.findall(rb"""[<:]f\s[^>]*t=["'](?:array|dataTable)[^>]*""", self.xml)
            if len(formulas)
            else ()
        ):
            if reference := re.search(rb"""ref=["']([^"']+)""", tag):
                found[area(reference[1].decode())] = True
        return found

    def styles(self, keys: Ints) -> Ints:
        """The number of each cell's format; −1 where there is no such cell."""
        at, exists = self._locate(keys)
        heads = self._heads.take(pa.array(at, mask=~exists))
        found = pc.struct_field(pc.extract_regex(heads, r"""\ss=["'](?P<style>\d+)"""), "style")
        return np.where(exists, found.cast(pa.int64()).fill_null(0).to_numpy(), -1)

    def _locate(self, keys: Ints) -> tuple[Ints, Bools]:
        at = self.keys.searchsorted(keys)
        return at, np.append(self.keys, -1)[at] == keys

    def with_rows(self, rows: Ints, inserted: Ints | None = None) -> Worksheet:
        """With an element for each of these rows. The `inserted` ones first push others down."""
        sheet = self
        if inserted is not None and len(self.rows) and inserted[0] <= self.rows[-1]:
            before = inserted - np.arange(len(inserted))
            sheet = Worksheet(
                self._renumbered(
                    functools.cache(lambda row: row + before.searchsorted(row, "right"))
                )
            )
        if not len(new := np.setdiff1d(rows, sheet.rows)):
            return sheet
        at = np.append(sheet._row_starts, sheet._end)[sheet.rows.searchsorted(new)]
        tags = joined(f'<{self.prefix}row r="', pa.array(new + 1), f'"></{self.prefix}row>')
        return Worksheet(splice.spliced(sheet.xml, at, at, tags).to_pybytes())

    def with_cells(self, keys: Ints, contents: pa.Array) -> bytes:
        """The XML with these cells replaced or added, in rows that it has. A content is all that
        follows the address in a cell's element, up to its closing tag."""
        order = np.argsort(keys)
        keys, (rows, columns) = keys[order], np.divmod(keys[order], MOST_COLUMNS)
        at, exists = self._locate(keys)
        starts = np.minimum(
            np.append(self._starts, self._end)[at], self._row_ends[self.rows.searchsorted(rows)]
        )
        ends = np.where(exists, np.append(self._ends, 0)[at], starts)
        names = pa.array(list(map(letters, range(columns.max(initial=0) + 1))), TEXT).take(columns)
        cells = joined(
            f'<{self.prefix}c r="',
            names,
            pa.array(rows + 1),
            '"',
            contents.take(order),
            f"</{self.prefix}c>",
        )
        xml = splice.spliced(self.xml, starts, ends, cells).to_pybytes()
        if exists.all():
            return xml
        # Readers may trust what the sheet and its rows say of their extent.
        rows, columns = np.divmod(np.append(self.keys, keys), MOST_COLUMNS)
        extent = (
            f"{letters(columns.min())}{rows.min() + 1}:{letters(columns.max())}{rows.max() + 1}"
        )
        xml = re.sub(
            rb"""([<:]dimension\s+ref=["'])[^"']*""", rb"\g<1>" + extent.encode(), xml, count=1
        )
        return re.sub(rb' spans="[\d: ]*"', b"", xml)

    def bare(self, xml: bytes) -> bytes:
        """A version of this sheet without formulas, and without links to drawings or tables."""
        p = re.escape(self.prefix.encode())
        root = re.search(rb"<%sworksheet\b[^>]*>" % p, xml)
        assert root is not None
        parts = [root[0]]
        for tag in b"cols", b"sheetData", b"mergeCells":
            start, stop = (
                xml.find(b"<%s%s%s" % (slash, self.prefix.encode(), tag)) for slash in (b"", b"/")
            )
            parts += [xml[start : xml.index(b">", stop) + 1]] if stop > 0 else []
        xml = b"".join([*parts, b"</%sworksheet>" % self.prefix.encode()])
        if self.has("f"):
            xml = re.sub(
                rb"""<%sf\b[^>]*/>|<%sf\b[^>]*>[^<]*</%sf>| cm=["']\d+["'](?=[^<]*>)""" % (p, p, p),
                b"",
                xml,
            )
        return xml
