"""What each cell of a sheet holds: a gap, a number, an entry such as "<0.5", or a word."""

import enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gapless.errors import InputError
from gapless.files.tables import numbers
from gapless.files.tables.measured import Place
from gapless.files.tables.table import Reading
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats, Ints

# Units and totals lie within this many rows of a table's ends.
_EDGE = 100


class Kind(enum.IntEnum):
    NUMBER = 0
    EMPTY = 1
    GAP = 2
    LIMIT = 3  # beyond a detection limit: no number, but a measurement
    WORD = 4


class Cells(NamedTuple):
    """Rows by columns. Numbers in a plain spelling are known; the others still need a mark."""

    kinds: NDArray[np.int8]
    values: Floats
    assumed: numbers.Mark | None  # the decimal mark of the plain ones
    odd: Ints  # the other numbers' places, counted column by column
    spellings: pa.DictionaryArray


def classify(body: pa.Table, delimiter: str, reading: Reading, quickly: bool = True) -> Cells:
    """A column's middle is usually plain numbers, and is then converted in one step."""
    n, columns = len(body), body.columns
    kinds = np.zeros((n, len(columns)), np.int8, "F")
    values = np.empty((n, len(columns)), order="F")
    middle = slice(_EDGE, n - _EDGE)
    plain = np.zeros(len(columns), bool)
    mark = _likely_mark(body, delimiter, reading) if quickly and n > 4 * _EDGE else None

    def convert(j: int) -> None:
        assert mark is not None
        if (found := numbers.parse_plain(columns[j][middle], mark)) is not None:
            values[middle, j], plain[j] = found, True
            kinds[middle, j] = np.isnan(found) * np.int8(Kind.GAP)
            kinds[middle, j] -= numbers.empty(columns[j][middle])

    threads.spread_over(convert, len(columns) if mark else 0, 3e-8 * values.size)
    ends = np.s_[: middle.start], np.s_[middle.stop :]
    parts = [(j, part) for j in range(len(columns)) for part in (ends if plain[j] else [slice(n)])]
    places = np.concatenate([j * n + np.arange(*part.indices(n)) for j, part in parts])
    chunks = [chunk for j, part in parts for chunk in columns[j][part].chunks]
    text = (
        pa.chunked_array(chunks, pa.string())
        .cast(pa.large_string())
        .combine_chunks()
        .dictionary_encode()
    )
    words = pc.utf8_trim_whitespace(text.dictionary)
    found = _kinds(words, reading)[text.indices.to_numpy()]
    kinds.T.reshape(-1)[places], values.T.reshape(-1)[places] = found, np.nan
    number = found == Kind.NUMBER
    spellings = pa.DictionaryArray.from_arrays(text.indices.filter(number), words)
    return Cells(kinds, values, mark if plain.any() else None, places[number], spellings)


def _kinds(words: pa.Array, reading: Reading) -> NDArray[np.int8]:
    tests = {
        Kind.EMPTY: numbers.empty(words),
        Kind.GAP: numbers.gaps(words, reading.missing),
        Kind.NUMBER: numbers.numeric(words),
        Kind.LIMIT: numbers.matches(words, r"^[<>≤≥]"),
    }
    return np.select(list(tests.values()), list(tests), Kind.WORD).astype(np.int8)


def _likely_mark(body: pa.Table, delimiter: str, reading: Reading) -> numbers.Mark | None:
    chunks = [chunk for column in body[:_EDGE].columns for chunk in column.chunks]
    top = pc.utf8_trim_whitespace(pa.concat_arrays(chunks))
    try:
        return reading.decimal or numbers.decimal_mark(
            top.filter(numbers.numeric(top)), delimiter, str
        )
    except InputError:
        return None


def parse(
    cells: Cells, rows: Bools, columns: Bools, delimiter: str, reading: Reading, place: Place
) -> numbers.Mark | None:
    """Complete the values of these rows and columns, and return their decimal mark.

    None means that the plain numbers were read under another mark than the odd ones need.
    """
    n = len(rows)
    kept = rows[cells.odd % n] & columns[cells.odd // n]
    odd = cells.odd[kept]
    codes = cells.spellings.indices.to_numpy()[kept]
    used = np.flatnonzero(np.bincount(codes, minlength=1))
    typed = cells.spellings.dictionary.take(used)

    def where(index: int) -> str:
        column, row = divmod(int(odd[(codes == used[index]).argmax()]), n)
        return place(row, column)

    try:
        mark = reading.decimal or numbers.decimal_mark(typed, delimiter, where)
    except InputError:
        if cells.assumed:
            return None
        raise
    if cells.assumed not in (None, mark):
        return None
    parsed = np.empty(len(cells.spellings.dictionary))
    parsed[used] = numbers.parse(typed, mark)
    if (unread := np.isnan(parsed[used])).any():
        index = int(unread.argmax())
        raise InputError(
            f"{where(index)} has {typed[index].as_py()!r}, which --decimal {mark} rules out."
        )
    cells.values.T.reshape(-1)[odd] = parsed[codes]
    return mark
