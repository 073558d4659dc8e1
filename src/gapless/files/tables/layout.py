"""Finds the header and the records in a grid of cells.

The rules look at a sample of the top rows for the header, and at all rows for the rest.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gapless.files.tables import numbers
from gapless.numerics.arrays import Bools

_NOTE = r"(?i)^\s*(# |((grand |sub)?(totals?|sum|mean|average|median)):?\s*$)"


def width(rows: Sequence[Sequence[str]]) -> int:
    """The number of cells that the rows with numbers in them usually have."""
    counts = Counter(len(row) for row in rows if any(map(numbers.looks_numeric, row)))
    return max(counts, key=lambda size: (counts[size], size), default=0)


def first_row(rows: Sequence[Sequence[str]]) -> int:
    """The header, or else the first record: what comes before is a title or a comment."""
    columns = width(rows)
    numeric = [any(map(numbers.looks_numeric, row)) for row in rows]
    used = len({j for row in rows[len(rows) // 2 :] for j, cell in enumerate(row) if cell})

    def filled(row: Sequence[str]) -> int:
        return sum(map(bool, row))

    for i, row in enumerate(rows):
        if not filled(row) or len(row) < columns or row[0].startswith("sep="):
            continue
        following = next((later for later in rows[i + 1 :] if filled(later)), ())
        names_follow = filled(following) > filled(row) and _all_names(following)
        if (2 * filled(row) > used or numeric[i]) and not names_follow:
            return i
    return numeric.index(True)


def _all_names(row: Sequence[str]) -> bool:
    return not any(numbers.looks_numeric(cell) or _is_gap(cell) for cell in row if cell)


def _is_gap(cell: str) -> bool:
    return cell.lower() in numbers.GAP_WORDS


def is_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Names may be numbers themselves: years, wavelengths or station codes.

    In doubt it is a header, since a record without gaps loses little by being left out.
    """
    words = [cell for cell in row if not (numbers.looks_numeric(cell) or _is_gap(cell))]
    if _all_names(row) and any(not word[0].isdigit() for word in words):
        return True
    if any(_is_gap(cell) for cell in _trimmed(row)[1:]) or (words and words[0][0].isdigit()):
        return False
    if any(word[0].isalpha() for word in words) or any(re.match(r"0\d", cell) for cell in row[1:]):
        return True
    return _in_order(row) and not all(map(_in_order, below[:3]))


def _trimmed(row: Sequence[str]) -> Sequence[str]:
    return row[: max((j + 1 for j, cell in enumerate(row) if cell), default=0)]


def _in_order(row: Sequence[str]) -> bool:
    """Whether it counts up or down: in equal steps, or through more cells than chance allows."""
    values = [float(cell) for cell in row if re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell)]
    steps = [after - before for before, after in itertools.pairwise(values)]
    monotone = bool(steps) and (min(steps) > 0 or max(steps) < 0)
    return monotone and (
        len(steps) > 6 or values[:2] == [0, 1] or (len(steps) > 1 and len(set(steps)) == 1)
    )


def notes(
    first_cells: pa.ChunkedArray, has_number: Bools, unlike_record: Bools, blank: Bools
) -> Bools:
    """Which rows under the header are no records: units, comments, totals and footnotes."""
    note = ~has_number & unlike_record
    note |= numbers.matches(first_cells, _NOTE)
    last = int(np.flatnonzero(has_number).max(initial=0))
    note[last:] |= np.maximum.accumulate(blank[last:])  # What follows a blank row is a footnote.
    return note | blank
