"""The shape of each row of a sheet, beside that of the rows which hold most of its figures."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from gapless.data import numbers
from gapless.files.tables.sheet import Bytes, Kind, Sheet
from gapless.numerics.arrays import Bools, Ints

COMMENT = r"^(?:#+|%+|!+|;+|//|/?\*+)"
_SAMPLE = 10_000


class Shapes(NamedTuple):
    """`used` and `has_figures` are about columns, and the others about rows."""

    width: int
    used: Bools  # whether records have anything in it
    has_figures: Bools  # whether they have figures in it
    is_comment: Bools
    is_blank: Bools
    figures: Ints  # how many it has in those columns
    words: Ints  # likewise
    is_sure: Bools  # a record beyond doubt: of the usual width, with more figures than words
    is_possible: Bools  # a record if it lies among the sure ones, or next to them
    is_mixed: Bools  # like a record but for words such as "error", and so also like a header


def of(sheet: Sheet) -> Shapes | None:
    """None if the sheet has no column of figures."""
    all_figures = sheet.count(Kind.FIGURE)
    is_comment = _comments(sheet, int(np.count_nonzero(all_figures)))
    if not (weights := all_figures * ~is_comment).any():
        return None
    # A row votes with its figures, so that prose counts little; but no long row outvotes the rest.
    votes = np.bincount(sheet.widths, np.sqrt(weights))
    width = len(votes) - 1 - int(votes[::-1].argmax())
    grid, fits = sheet.grid(width), (sheet.widths == width) & ~is_comment
    usual = np.flatnonzero(fits & (weights > 0))
    usual = usual[:: len(usual) // _SAMPLE + 1]
    figures_in, words_in = _counts(grid[usual], 0)
    if not (has_figures := (figures_in >= words_in) & (figures_in > 0)).any():
        return None
    own = grid if has_figures.all() else grid[:, has_figures]
    figures, words = _counts(own, 1)
    if not (is_sure := fits & (figures > words)).any():
        return None
    is_blank = sheet.count(Kind.FIGURE, Kind.GAP, Kind.WORD) == 0
    labels = grid[:, ~has_figures & (2 * words_in > len(usual))]
    is_all_gaps = (words == 0) & (sheet.widths >= width) & (labels == Kind.WORD).all(axis=1)
    is_all_gaps &= _begin_alike(sheet, usual, int(has_figures.argmax()))
    is_possible = ((figures > words) | is_all_gaps) & ~is_comment & ~is_blank
    is_mixed = fits & ((own[:, 0] == Kind.FIGURE) | (figures >= words.clip(1)))
    # In a long table, one row that spills over the others' columns is metadata.
    used = (grid[usual] != Kind.EMPTY).sum(axis=0) > (len(usual) > 50)
    return Shapes(
        width,
        used,
        has_figures,
        is_comment,
        is_blank,
        figures,
        words,
        is_sure,
        is_possible,
        is_mixed,
    )


def _counts(grid: Bytes, axis: int) -> tuple[Ints, Ints]:
    """Of the figures, and of the words."""
    figures, words = (np.sum(grid == kind.value, axis) for kind in (Kind.FIGURE, Kind.WORD))
    return figures, words


def _comments(sheet: Sheet, rows_with_figures: int) -> Bools:
    first = sheet.column(0, np.arange(len(sheet)))
    if not (found := numbers.matches(first, COMMENT)).any():
        return found
    found = found & ~numbers.matches(first, r"^(?i:#n/?[av]|\*\*+|//+)$")  # Those mark gaps.
    is_numbered = numbers.matches(first, r"^#\d")
    # Samples may be numbered #1, #2, …
    return found & ~is_numbered if 2 * is_numbered.sum() > rows_with_figures else found


def _begin_alike(sheet: Sheet, usual: Ints, first_of_figures: int) -> Bools:
    """A row of nothing but gaps is no footnote only if it begins as the records do.

    Where those have dates, it would have one too.
    """
    if numbers.matches(sheet.column(first_of_figures, usual[-3:]), r"\d[-/:]\d").all():
        return np.zeros(len(sheet), bool)
    first = sheet.column(0, np.arange(len(sheet)))
    lengths = pc.utf8_length(first).to_numpy()
    # A colon marks a note, unless it is that of a clock.
    return (lengths <= 2 * lengths[usual].max() + 3) & ~numbers.matches(first, r"\D:|:\D|:$")
