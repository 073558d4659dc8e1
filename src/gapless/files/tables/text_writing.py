"""Writes delimited text: the input's own bytes, with each new value spliced in at its cell."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.data import numbers
from gapless.errors import InputError
from gapless.files.tables import spelling, splice
from gapless.files.tables import text as texts
from gapless.files.tables.splice import TEXT, either, joined
from gapless.files.tables.table import Edit, Table
from gapless.files.tables.text import Dialect, Text
from gapless.numerics import threads
from gapless.numerics.arrays import Ints

_BATCH_CELLS, _SAMPLE = 2**18, 300


class _Style(NamedTuple):
    """How a column's cells are written."""

    quoted: bool = False
    lead: str = ""  # the padding before each
    width: int | None = None  # of them all, if they are aligned
    is_left: bool = False
    decimals: int | None = None  # of its numbers
    exponent: str = ""


class Writer:
    """For a table's output and those beside it, which all start from the same text."""

    def __init__(self, table: Table, delimiter: str) -> None:
        self._table, origin = table, table.origin
        is_own = isinstance(origin, Text) and origin.dialect.delimiter == delimiter
        self._dialect = (origin.dialect if isinstance(origin, Text) else Dialect())._replace(
            delimiter=delimiter
        )
        is_new = table.is_added if is_own else np.ones(len(table.rows), bool)
        # A record's row in the text that lacks the new ones.
        rows = table.rows - (np.cumsum(is_new) - is_new)
        self._text = origin if is_own else self._notes_alone()
        self._styles = [
            _style(self._text, rows[~is_new], j) if is_own else _Style()
            for j in range(table.cells.num_columns)
        ]
        if is_new.any():
            self._text = self._with_lines(rows[is_new], self._lines(table.cells.filter(is_new)))

    def _notes_alone(self) -> Text:
        table, dialect = self._table, self._dialect
        rows = (pa.array(table.notes[row], TEXT) for row in sorted(table.notes))
        lines = (dialect.delimiter.join(self._quoted(cells, False).to_pylist()) for cells in rows)
        return texts.split("".join(line + dialect.newline for line in lines).encode(), dialect)

    def _lines(self, records: pa.Table) -> pa.Array:
        cells = []
        for j, (column, style) in enumerate(zip(records.columns, self._styles, strict=True)):
            text = spelling.as_text(column, self._table.mark)
            is_empty = pc.equal(pc.binary_length(text), 0)
            if self._dialect.delimiter == " ":
                text = either(is_empty, "NaN", text)
            elif len(self._styles) == 1:  # An empty last line would be no record.
                text = either(is_empty, "NA", text)
            cells += [self._dialect.delimiter.strip(" ") * (j > 0), self._dressed(text, style, j)]
        return joined(*cells, self._dialect.newline)

    def _with_lines(self, before: Ints, lines: pa.Array) -> Text:
        text = self._text
        data, starts = text.data, text.starts.copy()
        if data and data[-1] not in b"\r\n":
            data += self._dialect.newline.encode()
            starts[-1] = len(data)
        return texts.split(
            splice.spliced(data, starts[before], starts[before], lines).to_pybytes(), self._dialect
        )

    def _quoted(self, cells: pa.Array, always: bool) -> pa.Array:
        quoted = joined('"', pc.replace_substring(cells, '"', '""'), '"')
        needs = rf'["\r\n{self._dialect.delimiter}]|^\s|\s$'
        return quoted if always else either(pc.match_substring_regex(cells, needs), quoted, cells)

    def _dressed(self, cells: pa.Array, style: _Style, j: int, is_plain: bool = False) -> pa.Array:
        """As a whole span. Plain cells are known to need no quotes."""
        if style.quoted or not is_plain:
            cells = self._quoted(cells, style.quoted)
        lead = style.lead or " " * (self._dialect.delimiter == " " and j > 0)
        cells = joined(lead, cells) if lead else cells
        if style.width is None:
            return cells
        return (pc.utf8_rpad if style.is_left else pc.utf8_lpad)(cells, style.width)

    def write(self, path: Path, edits: Sequence[Edit]) -> None:
        table, text, dialect = self._table, self._text, self._dialect
        edits = sorted(edits, key=lambda edit: edit.column)
        forms = list(map(self._form, edits))
        step = max(_BATCH_CELLS // max(len(edits), 1), 64)
        cuts = [*range(0, len(table.rows), step), len(table.rows)]
        edges = [*text.starts[table.rows[cuts[:-1]]].tolist(), len(text.data)]

        def batch(k: int) -> pa.Buffer:
            found = self._changes(edits, forms, slice(cuts[k], cuts[k + 1]))
            return splice.spliced(text.data, *found, edges[k], edges[k + 1])

        head = self._head([edit.name for edit in edits if edit.name], edges[0])
        parts = itertools.chain(
            [dialect.mark.encode(), head], threads.imap(batch, range(len(cuts) - 1))
        )
        with path.open("wb") as file:
            for part in parts:
                try:
                    file.write(
                        part
                        if dialect.encoding == "utf_8"
                        else str(part, "utf_8").encode(dialect.encoding)
                    )
                except UnicodeEncodeError as error:
                    raise InputError(
                        f"{error.object[error.start]!r} would be lost in {dialect.encoding}, the "
                        "encoding of the first file. Save that file as UTF-8."
                    ) from None

    def _head(self, names: list[str], stop: int) -> bytes:
        """All that lies above the records, with the names of new columns."""
        text, header = self._text, self._table.header
        if header is None or not names:
            return text.data[:stop]
        is_spaced, width = self._dialect.delimiter == " ", len(self._styles)
        # Between spaces, a comment's mark or a unit may be a cell of its own.
        last = text.sheet.widths[header] - 1 if is_spaced else width - 1
        at = text.spans(np.array([header]), last)[1][0]
        cells = [""] * max(last + 1 - text.sheet.widths[header], 0)
        cells += self._quoted(pa.array(names, TEXT), text.row(header).endswith('"')).to_pylist()
        return (
            text.data[:at]
            + "".join(self._dialect.delimiter + cell for cell in cells).encode()
            + text.data[at:stop]
        )

    def _form(self, edit: Edit) -> tuple[_Style, float, str | None]:
        """The style, the decimals and the format of its numbers.

        In an aligned column they get that column's decimals, so that programs which read by place
        still can. An error keeps two digits all the same, as 0 would mean "observed".
        """
        style = _Style() if edit.name else self._styles[edit.column]
        decimals = style.decimals if style.width is not None else self._table.fixed_decimals
        if decimals is None or edit.role == "flag":
            return style, edit.decimals, None
        if style.exponent:
            return style, np.inf, f".{decimals}{style.exponent}"
        if edit.role == "error" and (edit.values > 0).any():
            needed = 1 - np.floor(np.log10(edit.values[edit.values > 0].min()))
            decimals = int(max(decimals, min(needed, edit.decimals)))
        return style, decimals, f".{decimals}f"

    def _changes(
        self, edits: Sequence[Edit], forms: list[tuple[_Style, float, str | None]], batch: slice
    ) -> tuple[Ints, Ints, pa.Array]:
        """The spans to replace among these records, in the file's order, and their new text."""
        text, delimiter, width = self._text, self._dialect.delimiter, len(self._styles)
        rows = self._table.rows[batch]
        where = np.ones((len(edits), len(rows)), bool)
        cells = [pa.array([], TEXT)]
        for own, edit, (style, decimals, form) in zip(where, edits, forms, strict=True):
            own[:] = True if edit.where is None else edit.where[batch]
            if edit.labels is not None:
                words = spelling.as_text(edit.cells(batch).filter(own), self._table.mark)
                cells.append(self._dressed(words, style, edit.column))
                continue
            gap = "NaN" * (delimiter == " ")
            new = spelling.spell(edit.values[batch][own], decimals, self._table.mark, gap, form)
            cells.append(self._dressed(new, style, edit.column, self._table.mark != delimiter))
        records, which = where.T.nonzero()
        new = pa.concat_arrays(cells).take(
            (np.cumsum(where).reshape(where.shape) - 1)[which, records]
        )
        rows, columns = rows[records], np.array([edit.column for edit in edits], np.int64)[which]
        starts, ends = text.spans(rows, np.minimum(columns, width - 1))
        widths = np.minimum(text.sheet.widths[rows], width)
        if (is_absent := columns >= widths).any():
            # A cell that its row lacks brings the delimiters, or the gaps, that lead up to it.
            previous = np.where(np.diff(rows, prepend=-1) == 0, np.roll(columns, 1), 0)
            count = (columns - np.maximum(previous, widths - 1)) * is_absent
            filler, count = (
                (" NaN", (count - 1).clip(0)) if delimiter == " " else (delimiter, count)
            )
            new, starts = (
                joined(pc.binary_repeat(filler, count), new),
                np.where(is_absent, ends, starts),
            )
        return starts, ends, new


def _style(text: Text, rows: Ints, j: int) -> _Style:
    rows = rows[:: len(rows) // _SAMPLE + 1]
    rows = rows[text.sheet.widths[rows] > j]
    spans = splice.spans(text.data, *text.spans(rows, j)).to_pylist()
    filled = [span for span in spans if not numbers.is_gap(span.strip(' \t"'))]
    if not filled:
        return _Style()
    leads = {span[: len(span) - len(span.lstrip())] for span in filled}
    is_padded = text.dialect.delimiter == " " or any(span != span.strip() for span in spans)
    # A mark for a gap or a footnote may stick out of its column.
    width, count = Counter(map(len, filled)).most_common(1)[0]
    is_aligned = is_padded and count >= 0.7 * len(filled) and "\t" not in "".join(leads)
    # Where one space stands before every number, it may be chance that they are equally long.
    if leads <= {"", " "} and not any(span.endswith(" ") for span in filled):
        is_aligned = is_aligned and all(len(span) == width for span in spans)
        is_aligned &= text.dialect.delimiter == " " or any(s.startswith("  ") for s in spans)
    figures = [
        m
        for span in filled
        if (m := re.fullmatch(r'[ "+-]*\d*(?:[.,](\d*))?(?:([eE])[-+]?\d+)?[ "]*', span))
    ]
    is_comma = text.dialect.delimiter == ","  # Then a number may be quoted only for its own commas.
    is_left = any(span.endswith(" ") for span in filled) and len(leads) == 1
    return _Style(
        2 * sum(span.lstrip().startswith('"') and not (is_comma and "," in span) for span in filled)
        > len(filled),
        "" if is_aligned and not is_left else min(leads, key=len),
        width if is_aligned else None,
        is_left,
        max((len(figure[1] or "") for figure in figures), default=None),
        figures[0][2] if figures and all(figure[2] for figure in figures) else "",
    )
