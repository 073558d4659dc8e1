"""Finds the table in a sheet: the longest run of rows of one shape, and the line that names them.

Whatever lies around that run, or in it without its shape, is a note, and is never changed.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from gapless.data import numbers
from gapless.errors import InputError
from gapless.files.tables import header as headers
from gapless.files.tables import shapes as row_shapes
from gapless.files.tables.header import Header
from gapless.files.tables.shapes import COMMENT, Shapes
from gapless.files.tables.sheet import Kind, Sheet
from gapless.numerics.arrays import Ints

# Up to so many rows of figures directly above a line of names are metadata.
_MOST_METADATA = 30


class Layout(NamedTuple):
    header: int | None  # its row
    names: list[str]
    records: Ints


def find(
    sheet: Sheet,
    is_spaced: bool,
    has_header: bool | None,
    asked: Collection[str],
    place: Callable[[int], str],
) -> Layout | None:
    """None without a column of figures. `asked` are names that the user expects in the header, and
    `place` names a row for a message."""
    if (shapes := row_shapes.of(sheet)) is None:
        return None
    sure = _largest_table(sheet, shapes)
    header = None if has_header is False else headers.find(sheet, shapes, sure, is_spaced, asked)
    if header is None and has_header:
        header = Header(int(sure[0]), sheet.row(sure[0]))
    names = header.names if header else [str(j + 1) for j in range(shapes.width)]
    names = names + [""] * (shapes.width - len(names))
    records = (
        _column(sheet, shapes, header) if len(names) == 1 else _run(sheet, shapes, sure, header)
    )
    for i in records[sheet.widths[records] > len(names)]:
        # A remark may follow a record. A further number means that its cells have shifted.
        beyond = (cells := sheet.row(i))[len(names) :]
        if any(map(numbers.looks_numeric, beyond)) and not re.match(COMMENT, beyond[0]):
            raise InputError(
                f"{place(i)} has {len(cells)} cells, but the table has {len(names)} columns."
            )
    return Layout(header.row if header else None, names, records)


def _largest_table(sheet: Sheet, shapes: Shapes) -> Ints:
    """Its sure records. Another table begins where a blank line is followed by other names."""
    sure = np.flatnonzero(shapes.is_sure)
    is_names = (shapes.figures == 0) & (2 * shapes.words > shapes.has_figures.sum())
    is_names &= 2 * sheet.count(Kind.WORD) > max(int(shapes.used.sum()), 2)
    lines = np.flatnonzero(is_names & ~shapes.is_comment & (sheet.widths >= shapes.width))
    heading = lines.searchsorted(sure) - 1  # the last line of names above each record
    blanks = np.cumsum(shapes.is_blank)[sure]

    def names(k: int) -> tuple[str, ...]:
        return tuple(sheet.row(lines[heading[k]])) if heading[k] >= 0 else ()

    def follows_metadata(k: int) -> bool:
        words = list(filter(None, names(k)))
        is_header = len(set(words)) == len(words) and (shapes.has_figures[0] or len(words) > 2)
        return is_header and k <= min(_MOST_METADATA, len(sure) / 5)

    headed = (np.flatnonzero(np.diff(heading) > 0) + 1).tolist()
    starts = [k for k in headed if blanks[k] > blanks[k - 1] or follows_metadata(k)]
    tables = defaultdict(list)
    for start, rows in zip([0, *starts], np.split(sure, starts), strict=True):
        tables[names(start)].append(rows)
    return max(map(np.concatenate, tables.values()), key=len)


def _column(sheet: Sheet, shapes: Shapes, header: Header | None) -> Ints:
    """The records of a single column, in which an empty line is a gap."""
    written = np.flatnonzero((sheet.widths > 0) & (shapes.words == 0) & ~shapes.is_comment)
    rows = np.arange(header.row + 1 if header else written[0], written[-1] + 1)
    return rows[~shapes.is_comment[rows]]


def _run(sheet: Sheet, shapes: Shapes, sure: Ints, header: Header | None) -> Ints:
    """The sure records, and the possible ones that lie among them or adjoin them."""
    rows = np.arange(len(sheet))
    may_be = (shapes.is_possible & ~shapes.is_sure) | (
        shapes.is_mixed & ~shapes.is_sure & (rows > sure[0])
    )
    may_be[sure] = True
    # Without a header to mark the start, a row of another width up there is a station's position.
    may_be &= rows > header.row if header else (rows >= sure[0]) | (sheet.widths == shapes.width)
    start = np.flatnonzero(~may_be[: sure[0]]).max(initial=-1) + 1
    stop = sure[-1] + 1 + np.append(~may_be[sure[-1] + 1 :], True).argmax()
    found = start + np.flatnonzero(may_be[start:stop])
    if header and (names := sheet.row(header.row))[0]:  # Files that were joined repeat the header.
        again = np.flatnonzero(numbers.bools(pc.equal(sheet.column(0, found), names[0])))
        found = np.delete(found, [k for k in again if sheet.row(found[k]) == names])
    return found
