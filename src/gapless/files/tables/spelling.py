"""How a table spells its numbers: its decimal mark, and from its text to numbers and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.data import numbers
from gapless.data.numbers import Mark
from gapless.errors import InputError
from gapless.files.tables.splice import TEXT
from gapless.numerics.arrays import Floats

# So many numbers that all have three decimals are no thousands: some would lie below 1000.
_ENOUGH = 20
_SAMPLE = 200
_FEWEST_DIGITS = 4  # significant ones, of a new value


def is_text(column: pa.ChunkedArray | pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _whole(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _holds_numbers(cells: pa.Array) -> bool:
    some = pc.utf8_trim_whitespace(cells.take(np.arange(0, len(cells), len(cells) // _SAMPLE + 1)))
    is_entry = numbers.numeric(some) | numbers.matches(some, "^[<>≤≥=]")
    return bool(2 * is_entry.sum() >= np.count_nonzero(~numbers.gaps(some)))


def decimal_mark(
    cells: pa.Table, delimiter: str, place: Callable[[int, int], str]
) -> tuple[Mark, int | None]:
    """The mark, and 3 if new numbers need that many decimals to be read like the old ones.

    `place` names a cell, by its record and its column, for a message.
    """
    columns = {j: _whole(column) for j, column in enumerate(cells.columns) if is_text(column)}
    columns = {j: column for j, column in columns.items() if _holds_numbers(column)}
    texts = filter(None, (column.buffers()[2] for column in columns.values()))
    if delimiter != ";" and not any(b"," in text.to_pybytes() for text in texts):
        return ".", None
    # Of each kind of cell, how many there are and one of them: a point, a comma, or either.
    found: dict[str, list[tuple[int, int, str]]] = {".": [], ",": [], "": []}
    is_always_marked = True
    for j, column in columns.items():
        words = pc.unique(column)
        point, comma = (
            numbers.matches(pc.utf8_trim_whitespace(words), numbers.pattern(m)) for m in (".", ",")
        )
        marked = numbers.matches(words, "[.,]")
        for kind, which in (
            (".", point & ~comma),
            (",", comma & ~point),
            ("", point & comma & marked),
        ):
            if which.any():
                found[kind].append((int(which.sum()), j, words[int(which.argmax())].as_py()))
        is_always_marked &= not (marked.any() and (point & ~marked).any())

    def example(kind: str) -> str:
        _, j, cell = found[kind][0]
        return f"{place(pc.index(columns[j], cell).as_py(), j)} has {cell!r}"

    counts = {kind: sum(count for count, _, _ in each) for kind, each in found.items()}
    if found["."] and found[","]:
        rare, usual = sorted(".,", key=counts.__getitem__)
        raise InputError(f"{example(rare)}, but {example(usual)}. Use one decimal mark throughout.")
    if found["."] or found[","] or not found[""]:
        return "," if found[","] else ".", None
    marks = {"," if "," in cell else "." for _, _, cell in found[""]}
    if is_always_marked and counts[""] >= _ENOUGH and len(marks) == 1:
        return "," if "," in marks else ".", 3
    raise InputError(
        f"{example('')}, in which the mark could set off decimals or thousands. "
        "Name the decimal mark with --decimal."
    )


def with_points(column: pa.ChunkedArray | pa.Array, mark: Mark) -> pa.Array:
    """A column of numbers with a decimal point, whatever the file's mark."""
    cells = _whole(column)
    if mark == "." or not _holds_numbers(cells):
        return cells
    coded = pc.utf8_trim_whitespace(cells).dictionary_encode()
    # A point that this mark rules out must not pass for a decimal one.
    is_odd = numbers.numeric(coded.dictionary) & ~numbers.matches(
        coded.dictionary, numbers.pattern(mark)
    )
    if is_odd.any():
        odd = coded.dictionary[int(is_odd.argmax())].as_py()
        raise InputError(f"The table has {odd!r}, which --decimal {mark} rules out.")
    return numbers.respelt(coded.dictionary, mark).take(coded.indices)


def typed(column: pa.ChunkedArray | pa.Array, mark: Mark) -> pa.Array:
    """As numbers if all its cells are plain ones or empty, and else as text with decimal points."""
    cells = with_points(column, mark)
    return cells if (values := numbers.plain(cells)) is None else values


def as_text(column: pa.ChunkedArray | pa.Array, mark: Mark) -> pa.Array:
    cells = _whole(column)
    if isinstance(cells.type, pa.BaseExtensionType) and not pa.types.is_nested(
        cells.type.storage_type
    ):
        # Such as pandas' periods, whose stored numbers mean nothing by themselves.
        cells = pa.array(cells.to_pandas().astype("string"), from_pandas=True)
    elif pa.types.is_duration(cells.type):
        cells = pa.array(cells.to_pandas().astype("string"), from_pandas=True)
    elif pa.types.is_timestamp(cells.type):
        cells = _coarsest(cells)
    try:
        text = _whole(cells.cast(TEXT))
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:
        raise InputError(
            f"Cells of type {cells.type} would be lost as text. Write Parquet."
        ) from None
    if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        text = pc.replace_substring(text, ".", mark)
    return text.fill_null("")


def _coarsest(moments: pa.Array) -> pa.Array:
    """Without a fraction of a second where none has one."""
    try:
        return moments.cast(pa.timestamp("s", moments.type.tz))
    except pa.ArrowInvalid:
        return moments


def converted(column: pa.ChunkedArray, mark: Mark, like: pa.DataType, wanted: Mark) -> Any:
    """For a table that has another decimal mark, or has this column as text."""
    if not is_text(column):
        return as_text(column, wanted) if like == TEXT and not is_text(column) else column
    if mark == wanted:
        return column
    cells = with_points(column, mark) if mark == "," else numbers.respelt(_whole(column), ".")
    commas = pc.if_else(numbers.numeric(cells), pc.replace_substring(cells, ".", ","), cells)
    return commas if wanted == "," and _holds_numbers(cells) else cells if wanted == "." else column


def rounded(values: Floats, decimals: float | Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        unit = np.power(10.0, np.abs(decimals))
        near = np.where(decimals < 0, np.rint(values / unit) * unit, np.rint(values * unit) / unit)
    return np.where(np.isfinite(near), near, values) + 0.0  # The sum turns −0 into 0.


def spell(
    values: Floats, decimals: float, mark: Mark, gap: str, form: str | None = None
) -> pa.Array:
    """Each value as text: rounded to so many decimals and as short as may be, or else in a format
    such as ".2f"."""
    # Most standard errors are 0 and most flags are small, and those need no formatting.
    is_gap, is_one = np.isnan(values), values == 1
    others = np.flatnonzero(~(is_gap | is_one) & (values != 0))
    # A column may span many magnitudes, as populations do, and its small values need digits too.
    needed = _FEWEST_DIGITS - 1 - np.floor(np.log10(abs(values[others])))
    kept = np.maximum(decimals, needed) if form is None else decimals
    rest = np.append([0.0, 1.0], rounded(values[others], kept))
    if form is None:
        text = pa.array(rest).cast(TEXT)
    else:
        levels, codes = np.unique(rest, return_inverse=True)
        text = pa.array([format(level, form) for level in levels.tolist()], TEXT).take(codes)
    text = pc.replace_substring(text, ".", mark) if mark != "." else text
    index = is_one + is_gap * len(rest)
    index[others] = np.arange(2, len(rest))
    return pa.concat_arrays([text, pa.array([gap], TEXT)]).take(index)
