"""Numbers as people type them: decimal commas, grouped digits, and the many marks for a gap."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.numerics.arrays import Bools, Floats

Mark = Literal[".", ","]

# A gap is nothing, mere punctuation such as *** or ////, an M for "missing", or a word that says
# so. A plus is a result, though, and so is "none", unless Python wrote it.
_GAP = (
    r"^(?:[-–—−.?*/\\_#]*|None|(?i:m{1,4}|x{2,}|n\.?/?a\.?|#n/?[av]|<na>|[-+]?nan|nat|null|"
    r"miss(?:ing)?|no ?data|-?1\.#(?:ind|qnan)0*))$"
)
# No number, but no gap either: a result beyond a limit, or a formula whose result is not stored.
_ENTRY = r"^[<>≤≥=]"
_SPACES = " \u00a0\u202f'’"


def pattern(mark: Mark) -> str:
    separator = f"[{_SPACES}{',' if mark == '.' else '.'}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+)"
    return rf"^[-+−]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eEdD][-+−]?[0-9]+)?$"


_EITHER = re.compile(f"{pattern('.')}|{pattern(',')}")
_INFINITE = r"(?i)^[-+−]?(?:inf|infinity|∞)$"
# As floats, these would lose a leading zero or their last digits.
_CODE = r"^(?:0[0-9]+|-?[0-9]{16,})$"


def looks_numeric(cell: str) -> bool:
    """Whether it is a number under either decimal mark."""
    return _EITHER.match(cell) is not None


def is_gap(cell: str) -> bool:
    return re.match(_GAP, cell) is not None


def bools(array: pa.Array) -> Bools:
    flags: Bools = array.fill_null(False).to_numpy(zero_copy_only=False)
    return flags


def matches(cells: pa.Array, regex: str) -> Bools:
    return bools(pc.match_substring_regex(cells, regex))


def gaps(cells: pa.Array) -> Bools:
    return matches(cells, _GAP)


def numeric(cells: pa.Array) -> Bools:
    """`looks_numeric` for many cells."""
    return matches(cells, _EITHER.pattern)


def respelt(cells: pa.Array, mark: Mark) -> pa.Array:
    """With each number as a program writes it. Other cells stay as they are."""
    plain = pc.replace_substring_regex(cells, f"[{_SPACES}{',' if mark == '.' else '.'}]", "")
    for old, new in (",", "."), ("−", "-"), ("d", "e"), ("D", "e"):
        plain = pc.replace_substring(plain, old, new)
    return pc.if_else(matches(cells, pattern(mark)), plain, cells)


class Numbers(NamedTuple):
    """A column of text, read as numbers."""

    values: Floats  # NaN for all but the numbers
    as_typed: Bools  # cells such as "<0.5", "error" or "12.5*", which are no gaps, and stay as text
    looks_coded: bool  # whether floats would not give the numbers back, as with 007


def read(cells: pa.Array, missing: Sequence[str] = ()) -> Numbers | None:
    """None if the column holds more words than numbers. `missing` are further marks for a gap."""
    coded = cells.fill_null("").dictionary_encode()
    words, codes = pc.utf8_trim_whitespace(coded.dictionary), coded.indices.to_numpy()
    own = pa.array([word.lower() for word in missing], words.type)
    gap = gaps(words) | bools(pc.is_in(pc.utf8_lower(words), own))
    infinite = matches(words, _INFINITE) & ~gap
    number = matches(words, pattern(".")) & ~gap
    as_typed = ~(gap | number | infinite)
    counts = np.bincount(codes, minlength=len(words))
    bare = pc.utf8_rtrim(words, "*#")  # A mark may point to a footnote, as on an estimate.
    known = matches(bare, pattern(".")) & ~gap
    entries = as_typed & (known | matches(words, _ENTRY))
    if counts[number | entries].sum() < counts[as_typed & ~entries].sum():
        return None
    values = np.where(infinite, np.inf, np.nan)
    values[known] = respelt(bare.filter(known), ".").cast(pa.float64())
    # A sign or a fraction shows that zeros only pad a measurement to its column's width.
    is_coded = matches(words, _CODE).any() and matches(words.filter(number), r"^[0-9]+$").all()
    return Numbers(values[codes], as_typed[codes], bool(is_coded))


def plain(cells: pa.Array) -> pa.Array | None:
    """Integers or floats, in one quick step, if each cell is a number as programs write it or the
    usual gap. `read` gives the same values, and reads everything else."""
    try:
        # Arrow takes long over each cell that fails, so a column of words is found out by its top.
        for part in cells[:100], cells:
            known = pc.invert(pc.is_in(part, pa.array(["", "NA"], cells.type)))
            values = pc.if_else(known, part, pa.scalar(None, cells.type)).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    found = values.to_numpy(zero_copy_only=False)
    with np.errstate(invalid="ignore"):
        if (found[:100] % 1 > 0).any() or (found % 1 > 0).any():
            return values
    if matches(pc.unique(cells), _CODE).any():
        return None
    is_whole = np.isfinite(found).all() and not matches(cells[:100], r"[.eE]").any()
    return values.cast(pa.int64(), safe=False) if is_whole and abs(found).max() < 2**53 else values


def limits(cells: pa.Array) -> Floats:
    """(2, cell): the lower and the upper limit that each states, as "<0.5" or "> 200" do."""
    parts = pc.extract_regex(
        cells, r"^\s*(?P<sign>[<>≤≥])=?\s*(?P<number>-?\d*[.,]?\d+(?:[eE][-+]?\d+)?)\s*$"
    )
    signs, text = (pc.struct_field(parts, name) for name in ("sign", "number"))
    # A comma before three digits could group thousands, so such a cell states no limit for sure.
    text = pc.if_else(matches(text, r"^-?[1-9]\d*,\d{3}$"), None, text)
    values = pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_upper, is_stated = matches(signs, "[<≤]"), ~np.isnan(values)
    lower = np.where(is_stated & ~is_upper, values, -np.inf)
    return np.array([lower, np.where(is_stated & is_upper, values, np.inf)])
