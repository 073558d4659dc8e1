"""Columns of labels that are variables, such as a species or a yes and no."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapless.data import names
from gapless.data.pandas.columns import Columns, Label
from gapless.numerics.arrays import Bools, Floats

# A category has at most so many levels, with at least so many rows each on average.
_MOST_LEVELS, _ROWS_EACH = 12, 5
# Fewer words stand for a gap here than among numbers: "M" may be a sex, and "None" an answer.
_GAP = r"(?i)n\.?/?a\.?|#n/a|nan|null|[.?]*|--+"
# Columns with such names describe the rows, and measure nothing.
_LABELS = "flag", "remark", "subject", "identifier", "time", "month", "day"


def cleaned(values: pd.Index, missing: Sequence[str] = ()) -> pd.Index:
    """Without the spaces around text, and with NaN for each gap. `missing` are the user's codes."""
    codes, labels = pd.factorize(values)
    if not len(labels):
        return values
    text = pd.Series(labels, dtype=object).astype(str).str.strip()
    # A minus is a test's result where there is also a plus.
    is_gap = text.str.fullmatch(_GAP) | text.isin([*missing, *["-"] * ("+" not in set(text))])
    if not isinstance(values.dtype, pd.CategoricalDtype):
        labels = pd.Index([own.strip() if isinstance(own, str) else own for own in labels], object)
    return labels.take(np.where(np.append(is_gap, True)[codes], -1, codes), fill_value=np.nan)


def levels_of(label: Label, kind: Any, is_chosen: bool, missing: Sequence[str]) -> pd.Index | None:
    """None if the column is no category. `kind` is what the caller says that it is, if anything."""
    values = label.values
    if not (kind or is_chosen) and any(names.means(word, label.name) for word in _LABELS):
        return None
    if kind == "continuous" or values.dtype.kind not in "bOTU":
        return None
    if kind is None and len(pd.unique(values[:1000])) > 4 * _MOST_LEVELS:
        return None
    levels = _levels(known := cleaned(values, missing).dropna())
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
    return {j: _levels(cleaned(values).dropna()) for j, values in each.items()}


def are_ordered(values: pd.Index) -> bool:
    return bool(getattr(values.dtype, "ordered", False))


def coded(values: pd.Index, levels: pd.Index, missing: Sequence[str] = ()) -> tuple[Floats, Bools]:
    """Each cell's level as a number, or NaN; and the cells that hold some other label."""
    labels = cleaned(values, missing)
    codes = levels.astype(object).get_indexer(labels.astype(object))
    return np.where(codes < 0, np.nan, codes), (codes < 0) & labels.notna()


def with_labels(column: pd.Series, levels: pd.Index, codes: Floats, gaps: Bools) -> Any:
    """The column's values, with the label of its code in each of these gaps."""
    values = column.array.copy()
    if not gaps.any():
        return values
    labels = levels[codes[gaps].astype(np.int64)].to_numpy(object)
    if isinstance(values, pd.Categorical):  # New records may lack a level that the model knows.
        values = values.add_categories(pd.Index(labels).unique().difference(values.categories))
    elif column.dtype.kind == "f":  # A column of nothing but gaps.
        values = values.astype(object)
    values[gaps] = labels
    return values
