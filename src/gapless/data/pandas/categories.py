"""Columns of labels that are variables, such as a species or a yes and no."""

from typing import Any

import numpy as np
import pandas as pd

from gapless.data import names
from gapless.data.pandas.columns import Columns, Label
from gapless.numerics.arrays import Bools, Floats

# A category has at most so many levels, with at least so many rows each on average.
_MOST_LEVELS, _ROWS_EACH = 12, 5
# Fewer words stand for a gap here than among numbers: "M" may be a sex, and "None" an answer.
_GAP = r"(?i)\s*(|n\.?/?a\.?|#n/a|nan|null|\?)\s*"
# Columns with such names describe the rows, and measure nothing.
_LABELS = "flag", "remark", "subject", "identifier", "time", "month", "day"


def are_gaps(values: pd.Index) -> Bools:
    codes, levels = pd.factorize(values)
    is_gap = pd.Series(levels, dtype=object).astype(str).str.fullmatch(_GAP).to_numpy(bool)
    return np.append(is_gap, True)[codes]


def levels_of(label: Label, kind: Any, is_chosen: bool) -> pd.Index | None:
    """None if the column is no category. `kind` is what the caller says that it is, if anything."""
    values = label.values
    if not (kind or is_chosen) and any(names.means(word, label.name) for word in _LABELS):
        return None
    if kind == "continuous" or values.dtype.kind not in "bOTU":
        return None
    if kind is None and len(pd.unique(values[:1000])) > 2 * _MOST_LEVELS:
        return None
    known = values[~are_gaps(values)]
    levels = _levels(known)
    is_usual = len(levels) <= min(_MOST_LEVELS, len(known) / _ROWS_EACH)
    is_usual &= is_chosen or 2 * len(known) > len(values)
    return levels if len(levels) > 1 and (is_usual or kind is not None) else None


def _levels(known: pd.Index) -> pd.Index:
    return known.unique().sort_values() if are_ordered(known) else known.unique()


def of_all_labels(frame: pd.DataFrame) -> dict[int, pd.Index]:
    """The levels of every column that holds no numbers, by its place."""
    columns = Columns(frame)
    places = np.flatnonzero(~columns.is_numeric).tolist()
    each = {j: columns.at(j).values for j in places if frame.dtypes.iloc[j].kind in "bOTU"}
    return {j: _levels(values[~are_gaps(values)]) for j, values in each.items()}


def are_ordered(values: pd.Index) -> bool:
    return bool(getattr(values.dtype, "ordered", False))


def coded(values: pd.Index, levels: pd.Index) -> tuple[Floats, Bools]:
    """Each cell's level as a number, or NaN; and the cells that hold some other label."""
    codes = levels.astype(object).get_indexer(values.astype(object))
    return np.where(codes < 0, np.nan, codes), (codes < 0) & ~are_gaps(values)


def with_labels(column: pd.Series, levels: pd.Index, codes: Floats) -> Any:
    """The column's values, with the label of its code in each gap that has one."""
    values, gaps = column.array.copy(), are_gaps(pd.Index(column)) & ~np.isnan(codes)
    if not gaps.any():
        return values
    labels = levels[codes[gaps].astype(np.int64)].to_numpy(object)
    if isinstance(values, pd.Categorical):  # New records may lack a level that the model knows.
        values = values.add_categories(pd.Index(labels).unique().difference(values.categories))
    elif column.dtype.kind == "f":  # A column of nothing but gaps.
        values = values.astype(object)
    values[gaps] = labels
    return values
