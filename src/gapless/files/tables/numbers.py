"""Numbers as people type them: decimal commas, grouped digits, and the many words for a gap."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.errors import InputError
from gapless.numerics.arrays import Bools, Floats

Mark = Literal[".", ","]

GAP_WORDS = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "missing"),
    *("-", "--", "---", "–", "—", ".", "..", "?"),
)
_SPACES = " \u00a0\u202f'’"


def _pattern(mark: Mark) -> str:
    separator = f"[{_SPACES}{',' if mark == '.' else '.'}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+)"
    return rf"^[-+−]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eEdD][-+−]?[0-9]+)?$"


_PLAIN = r"^-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?$"
_EITHER = re.compile(f"{_pattern('.')}|{_pattern(',')}")
_INFINITE = r"(?i)^[-+−]?(?:inf|infinity|∞)$"


def looks_numeric(cell: str) -> bool:
    """Whether it is a number under either decimal mark."""
    return _EITHER.match(cell) is not None


def matches(cells: pa.Array, pattern: str) -> Bools:
    return _bools(pc.match_substring_regex(cells, pattern))


def gaps(cells: pa.Array, codes: Sequence[str]) -> Bools:
    words = pa.array([*GAP_WORDS, *(code.lower() for code in codes)], cells.type)
    return _bools(pc.is_in(pc.ascii_lower(cells), words))


def empty(cells: pa.Array) -> Bools:
    return _bools(pc.equal(pc.binary_length(cells), 0))


def _bools(array: pa.Array) -> Bools:
    flags: Bools = array.to_numpy(zero_copy_only=False)
    return flags


def numeric(cells: pa.Array) -> Bools:
    """`looks_numeric` for many cells. Infinity counts, so that it can be refused by name."""
    return matches(cells, f"{_EITHER.pattern}|{_INFINITE}")


def decimal_mark(cells: pa.Array, delimiter: str, place: Callable[[int], str]) -> Mark:
    """The mark that these numeric cells use. `place` names a cell for a message."""
    if not _bools(pc.match_substring(cells, ",")).any() and delimiter != ";":
        return "."
    point, comma = (matches(cells, _pattern(mark)) for mark in (".", ","))
    only_point, only_comma = np.flatnonzero(point & ~comma), np.flatnonzero(comma & ~point)
    if len(only_point) and len(only_comma):
        rare, usual = sorted((only_point, only_comma), key=len)
        raise InputError(
            f"{place(rare[0])} has {cells[rare[0]].as_py()!r}, but {place(usual[0])} has "
            f"{cells[usual[0]].as_py()!r}. Use one decimal mark throughout."
        )
    if not len(only_point) and not len(only_comma) and (marked := matches(cells, "[.,]")).any():
        first = int(marked.argmax())
        raise InputError(
            f"{place(first)} has {cells[first].as_py()!r}, in which the mark could set off "
            "decimals or thousands. Name the decimal mark with --decimal."
        )
    return "," if len(only_comma) else "."


def parse(cells: pa.Array, mark: Mark) -> Floats:
    """The values of numeric cells; NaN for those that are no number under this mark."""
    if mark == "." and matches(cells, _PLAIN).all():
        return np.array(cells.cast(pa.float64()))
    plain = pc.replace_substring_regex(cells, f"[{_SPACES}{',' if mark == '.' else '.'}]", "")
    for old, new in ((",", "."), ("−", "-"), ("[dD]", "e")):
        plain = pc.replace_substring_regex(plain, old, new)
    values = np.array(pc.if_else(matches(cells, _pattern(mark)), plain, "nan").cast(pa.float64()))
    values[matches(cells, _INFINITE)] = np.inf
    return values


def parse_plain(cells: pa.ChunkedArray, mark: Mark) -> Floats | None:
    """The values if all cells are empty, NA, or numbers as programs write them; else None."""
    top = cells[:20].combine_chunks()
    if not (numeric(top) | gaps(top, ())).all():
        return None
    if mark == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        values = pa.chunked_array(map(_without_gaps, cells.chunks), cells.type).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return None if np.isinf(parsed := values.to_numpy()).any() else parsed


def _without_gaps(cells: pa.Array) -> pa.Array:
    """With nulls for the usual gaps. The text itself is not copied."""
    known = pc.not_equal(pc.binary_length(cells), 0)
    known = pc.and_(known, pc.not_equal(cells, "NA"))
    bits = np.packbits(np.pad(_bools(known), (cells.offset, 0)), bitorder="little")
    buffers = [pa.py_buffer(bits), *cells.buffers()[1:]]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)


def parse_all(cells: Sequence[str], mark: Mark) -> Floats:
    return parse(pa.array(cells, pa.string()), mark)


def rounded(values: Floats, decimals: float) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        unit = np.power(10.0, abs(decimals))
        near = np.rint(values / unit) * unit if decimals < 0 else np.rint(values * unit) / unit
    return np.where(np.isfinite(near), near, values) + 0.0  # The sum turns −0 into 0.


def spell(values: Floats, decimals: float, mark: Mark, gap: str) -> pa.Array:
    """Each value as text, rounded to so many decimals."""
    # Most standard errors are 0 and most flags are small, and those need no formatting.
    common = (values == 0) | (values == 1) | np.isnan(values)
    text = pa.array(rounded(values[~common], decimals)).cast(pa.string())
    text = pc.replace_substring(text, ".", mark) if mark != "." else text
    if not common.any():
        return text
    index = np.where(common, np.where(values == values, values, 2), 2 + np.cumsum(~common))
    return pa.concat_arrays([pa.array(["0", "1", gap]), text]).take(index.astype(np.int32))


def suspect_code(column: Floats) -> float | None:
    """A value such as −9999 that lies far outside the column's others, and so means a gap."""
    ends = {np.fmin.reduce(column), np.fmax.reduce(column)}
    if not (codes := [value for value in ends if _looks_like_code(value)]):
        return None
    values = column[~np.isnan(column)]
    others = values[~np.isin(values, codes)]
    for code in sorted(codes):
        if not len(others):
            return float(code) if code < 0 else None
        span = np.ptp(others)
        distance = max(others.min() - code, code - others.max())
        # A handful of values says little about their range, and 99.9 is a likely percentage.
        far = distance > (1 if code < 0 else 3) * span and (len(others) > 5 or not 0 < code < 100)
        if far or code < 0 <= others.min():
            return float(code)
    return None


def suspicion(place: str, code: float) -> InputError:
    return InputError(
        f"{place} has {_short(code)}, far outside the other values. If that marks a gap, "
        f"add --missing={_short(code)}. If it is a measurement, add --trust-values."
    )


def _short(value: float) -> str:
    """As it was typed, before it may have been stored in single precision."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return f"{float(str(single)) if float(single) == value else value:.15g}"


def _looks_like_code(value: float) -> bool:
    text = _short(abs(value))
    nines = re.fullmatch(r"99+(\.9+)?", text) and (value < 0 or text != "99")
    return (
        bool(nines) or float(text) in (32767, 32768, 65535, 1e20, 1e30) or 9e36 < abs(value) < 1e39
    )
