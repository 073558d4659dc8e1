"""A frame's columns and the levels of its index, each as numbers where it holds them."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapless.data import numbers
from gapless.data.codes import Screen
from gapless.errors import InputError
from gapless.numerics.arrays import Bools, Floats
from gapless.wording import listed

_NUMBERS = "floating", "integer", "mixed-integer-float", "decimal", "empty"


@dataclass(frozen=True, eq=False)
class Label:
    """A column or a level of the index, seen as something that could say what a row is."""

    name: Any
    place: int  # the column's number. Levels count up to −1.
    source: pd.DataFrame
    numbers: Floats | None

    @functools.cached_property
    def values(self) -> pd.Index:
        if self.place < 0:
            return self.source.index.get_level_values(self.place)
        return pd.Index(self.source.iloc[:, self.place])

    @functools.cached_property
    def known(self) -> Floats:
        """Its numbers, without the gaps."""
        return np.empty(0) if self.numbers is None else self.numbers[np.isfinite(self.numbers)]

    @functools.cached_property
    def is_whole(self) -> bool:
        return bool(len(self.known) and (self.known == self.known.round()).all())

    @property
    def is_complete(self) -> bool:
        return len(self.known) == len(self.source)

    @functools.cached_property
    def text(self) -> pa.Array:
        """Whole numbers come without a fraction, even from a column of floats."""
        numbers = self.numbers if self.values.dtype.kind in "iuf" else None
        if numbers is not None and self.is_whole and abs(self.known).max() < 2**53:
            return pa.array(numbers, mask=~np.isfinite(numbers)).cast(pa.int64()).cast(pa.string())
        return pc.utf8_trim_whitespace(as_text(self.values))


class Columns:
    """`values` has a column for each of the frame's, which is all NaN for one of text or dates."""

    def __init__(self, frame: pd.DataFrame, screen: Screen | None = None) -> None:
        self.frame, self.names = frame, list(frame.columns)
        kinds = list(frame.dtypes)
        self.is_numeric = np.array([_is_numeric(kind) for kind in kinds], bool)
        self.looks_coded = np.zeros(len(kinds), bool)
        self.as_typed: dict[int, Bools] = {}
        """For each column of text that holds numbers, its other cells that are no gaps."""
        if self.is_numeric.all():
            self.values = floats(frame)
        else:
            self.values = np.full(frame.shape, np.nan, order="F")
            self.values[:, self.is_numeric] = floats(frame.iloc[:, self.is_numeric])
        for j in np.flatnonzero(~self.is_numeric).tolist():
            missing = screen.words(self.names[j]) if screen else []
            if found := _read(frame.iloc[:, j], missing):
                self.values[:, j], self.as_typed[j], self.looks_coded[j] = found
                self.is_numeric[j] = True

    @functools.cached_property
    def labels(self) -> list[Label]:
        """The levels, and then the columns."""
        frame, found = self.frame, []
        for k, name in enumerate(frame.index.names):
            level = frame.index.get_level_values(k)
            own = floats(level) if _is_numeric(level.dtype) else (_read(level, []) or [None])[0]
            found.append(Label(name, k - frame.index.nlevels, frame, own))
        return found + [
            Label(name, j, frame, self.values[:, j] if self.is_numeric[j] else None)
            for j, name in enumerate(self.names)
        ]

    def at(self, j: int) -> Label:
        return self.labels[self.frame.index.nlevels + j]

    def named(self, name: Any) -> Label:
        levels = [label for label in self.labels if label.place < 0 and label.name == name]
        return levels[0] if levels else self.at(position(self.frame, name))


def _is_numeric(kind: Any) -> bool:
    return kind.kind in "iuf" or str(kind).startswith("decimal")


def _read(column: pd.Series | pd.Index, missing: list[str]) -> numbers.Numbers | None:
    """Numbers that come as objects or as text, as `read_csv` leaves them beside a mark like MM."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in _NUMBERS:
        return numbers.Numbers(floats(column), np.zeros(len(column), bool), False)
    if kind not in ("string", "mixed", "mixed-integer"):
        return None
    text = as_text(column)
    sample = text.take(np.linspace(0, len(text) - 1, min(len(text), 200)).astype(np.int64))
    if len(text) > 200 and (found := numbers.read(sample, missing)) is None:
        return None  # Spares a long column of dates or names the full reading.
    found = numbers.read(text, missing)
    # Nothing but marks is a column of flags, unless every cell is empty.
    has_numbers = found and (~np.isnan(found.values)).any()
    return found if has_numbers or (found and not pc.max(pc.utf8_length(text)).as_py()) else None


def as_text(column: pd.Series | pd.Index) -> pa.Array:
    if not isinstance(column.dtype, pd.StringDtype):
        column = pd.Series(column.astype(object), dtype=object).astype("string")
    cells = pa.array(column, from_pandas=True)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def position(frame: pd.DataFrame, name: Any) -> int:
    found = [j for j, column in enumerate(frame.columns) if column == name]
    if len(found) != 1:
        how = "more than one" if found else "no"
        raise InputError(
            f"There is {how} column {name!r}. The columns are {listed(list(frame.columns), 20)}."
        )
    return found[0]


def floats(data: pd.DataFrame | pd.Series | pd.Index) -> Floats:
    """In a new array."""
    if np.dtype(object) in (list(data.dtypes) if data.ndim == 2 else [data.dtype]):
        data = data.astype("Float64")
    return np.array(data.to_numpy(np.float64, na_value=np.nan))
