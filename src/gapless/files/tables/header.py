"""Which line names a table's columns: the nearby one that fits them, even in a comment, or none."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from gapless.data import names as meanings
from gapless.data import numbers
from gapless.files.tables.shapes import COMMENT, Shapes
from gapless.files.tables.sheet import Sheet
from gapless.numerics.arrays import Ints

# The header lies within so many lines above the records. Prose splits at its spaces into any number
# of cells and may fit by chance, so in a comment or between spaces it must lie nearer.
_NEAR, _NEARER = 60, 4
_PROSE = {"the", "of", "and", "are", "is", "for", "from", "with", "this", "by", "to", "were", "="}


class Header(NamedTuple):
    row: int
    names: list[str]


def find(
    sheet: Sheet, shapes: Shapes, records: Ints, is_spaced: bool, asked: Collection[str]
) -> Header | None:
    """`records` are the sure ones, and `asked` are names that the user expects."""
    first = Header(int(records[0]), sheet.row(records[0]))
    if asked and set(asked) <= set(first.names) and not all(map(str.isdecimal, asked)):
        return first
    if fitting := _fitting_lines(sheet, shapes, first.row, is_spaced, asked):
        # Names come above their units, and are more distinct than those.
        best = max(
            fitting,
            key=lambda line: (
                _merit(line.names, shapes, asked),
                ~shapes.is_comment[line.row],
                -line.row,
            ),
        )
        return best if is_spaced else _with_line_above(sheet, best)
    below = [sheet.row(i) for i in records[1:31]]
    return first if _is_header_of_figures(first.names, below, shapes) else None


def _fitting_lines(
    sheet: Sheet, shapes: Shapes, first: int, is_spaced: bool, asked: Collection[str]
) -> list[Header]:
    """The nearest one above the first record, and those that adjoin it."""
    found: list[Header] = []
    distance, has_row_names = 0, _has_row_names(sheet, shapes, first)
    for i in range(first - 1, max(first - _NEAR, -1), -1):
        row = [cell.strip() for cell in sheet.row(i)]
        is_empty = not any(re.search(r"\w", cell) for cell in row)
        if not found and (is_empty or shapes.is_possible[i]):
            continue
        distance += 1
        is_comment = bool(shapes.is_comment[i])
        has_plain_names = any(all(line.names) and not shapes.is_comment[line.row] for line in found)
        if shapes.is_sure[i] or (is_comment and has_plain_names and not is_spaced):
            break
        names = (
            []
            if is_empty
            else _without_mark(row, is_spaced)
            if is_comment and row[0] not in asked
            else row
        )
        names = _regrouped(names, shapes.width) if is_spaced else names
        names = ["", *names] if has_row_names and len(names) == shapes.width - 1 else names
        is_near = distance <= _NEARER or not (is_spaced or is_comment)
        if is_near and _fits(names, shapes, is_spaced):
            found.append(Header(i, names))
        elif found and (is_comment or shapes.is_blank[i] or len(row) != shapes.width):
            break
    return found


def _has_row_names(sheet: Sheet, shapes: Shapes, first: int) -> bool:
    """R leaves its column of row names, which may be 1, 2, …, out of the header."""
    cells = sheet.column(0, np.arange(first, min(first + 2, len(sheet)))).to_pylist()
    return bool(shapes.used[-1] and (not shapes.has_figures[0] or cells == ["1", "2"]))


def _without_mark(row: list[str], is_spaced: bool) -> list[str]:
    bare = row[0] if re.match(r"%\w", row[0]) else re.sub(COMMENT, "", row[0]).strip()
    return row[1:] if is_spaced and not bare else [bare or row[0], *row[1:]]


def _regrouped(words: list[str], width: int) -> list[str]:
    """Between spaces, names may have commas between them, or units after them."""
    words = [word for word in words if word != "|"]
    if _PROSE & set(words):
        return []
    if len(words) != width:
        line = " ".join(words)
        words = line.split(",") if "," in line else re.split(r" (?![(\[])", line)
    return [word.strip().removesuffix(",") for word in words]


def _fits(names: list[str], shapes: Shapes, is_spaced: bool) -> bool:
    needed = int(np.flatnonzero(shapes.used).max()) + 1
    # A logger that gains channels may keep its old header.
    if not (len(names) == shapes.width if is_spaced else len(names) > 0.7 * needed):
        return False
    given = [name for name, used in zip(names, shapes.used, strict=False) if used and name]
    is_words = 2 * sum(not numbers.looks_numeric(name) for name in given) >= len(given)
    is_enough = 2 * len(given) > shapes.used.sum() or (len(names) == 2 and bool(names[1]))
    return is_words and is_enough and not names[0].startswith("sep=")


def _merit(names: list[str], shapes: Shapes, asked: Collection[str]) -> tuple[int, ...]:
    over = [name for name, used in zip(names, shapes.used, strict=False) if used]
    distinct = {name for name in over if re.search(r"[^\W\d]", name)}
    spills = sum(map(bool, names)) > 2 * len(over)  # As the names of a block of metadata do.
    says_time = any(meanings.means(kind, name) for name in over[:6] for kind in ("time", "year"))
    return set(asked) <= set(names), len(distinct), not spills, says_time


def _with_line_above(sheet: Sheet, header: Header) -> Header:
    """Names that repeat may be the lower halves of names that take two lines."""
    above = sheet.row(header.row - 1) if header.row else []
    if len(above) != len(header.names) or len(set(header.names)) == len(above):
        return header
    whole = [f"{top} {name}".strip() for top, name in zip(above, header.names, strict=True)]
    return Header(header.row, whole) if len(set(whole)) == len(whole) and not above[0] else header


def _is_header_of_figures(row: list[str], below: list[list[str]], shapes: Shapes) -> bool:
    """Whether the first row of figures names the columns: as years, wavelengths or codes do."""
    figures = [cell for cell, own in zip(row, shapes.has_figures, strict=True) if own]
    if any(cell[:1].isalpha() and not numbers.is_gap(cell) for cell in figures):
        return True
    if any(cell and numbers.is_gap(cell) for cell in figures) or "" in figures[1:-1] or not below:
        return False
    if _orderliness(row) > min(map(_orderliness, below[:3])):
        return True
    # Or else: a word that no record repeats, beside codes or dates where the records have numbers.
    labels = [j for j, cell in enumerate(row) if cell and not shapes.has_figures[j]]
    if any(other[j] == row[j] for other in below for j in labels):
        return False
    forms = {j: _form(row[j]) for j in np.flatnonzero(shapes.has_figures).tolist() if row[j]}
    is_unlike = all(
        _form(other[j]) != form for j, form in forms.items() for other in below if other[j]
    )
    is_coded = "fraction" not in forms.values() and len(set(figures)) == len(figures)
    return is_coded and is_unlike and (bool(labels) or not row[0] or len(below) > 5)


def _form(cell: str) -> str:
    if not numbers.looks_numeric(cell):
        return "date"
    if re.fullmatch(r"0\d+|\d{4,}", cell):
        return "code"
    return "whole" if cell.isdecimal() else "fraction"


def _orderliness(row: Sequence[str]) -> int:
    """2 if it counts in equal steps, 1 if it rises or falls for longer than chance allows, or 0."""
    values = [float(cell) for cell in row if re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell)]
    steps = [after - before for before, after in itertools.pairwise(values)]
    if not steps or min(steps) <= 0 <= max(steps):
        return 0
    is_count = steps == [1] and (values[0] == 0 or values[0] > 1000)
    return 2 if is_count or (len(steps) > 1 and len(set(steps)) == 1) else int(len(steps) > 6)
