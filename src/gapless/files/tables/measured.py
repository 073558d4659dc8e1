"""Which columns of a table are measurements, and whether their values can be trusted."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gapless.data.names import is_label
from gapless.errors import InputError
from gapless.files.tables import numbers
from gapless.files.tables.table import Reading
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.wording import listed

# Names a cell, by its row and its column, for a message.
Place = Callable[[int, int], str]


def choose(
    path: Path,
    names: list[str],
    values: Floats,
    numeric: Bools,
    is_marked: Callable[[int], bool],
    reading: Reading,
) -> Ints:
    """`is_marked` says whether the file itself marks a column as a label."""
    for name in (*reading.columns, *reading.coordinates, *reading.labels):
        if names.count(name) != 1:
            how = "more than one" if name in names else "no"
            raise InputError(
                f"{path} has {how} column {name!r}. Its columns are {listed(names, 20)}."
            )
        if name in reading.columns and not numeric[names.index(name)]:
            raise InputError(f"{path}: column {name!r} holds text, not numbers.")
    if named := [names.index(name) for name in (*reading.columns, *reading.coordinates)]:
        return np.intersect1d(named, np.flatnonzero(numeric))
    chosen = [
        j
        for j in np.flatnonzero(numeric).tolist()
        if not (
            names[j] in reading.labels or is_label(names[j], values[:, j], j == 0) or is_marked(j)
        )
    ]
    if all(np.isnan(values[:, j]).all() for j in chosen):
        raise InputError(
            f"{path} has no column of measurements, only text and labels. "
            "To take a label for a measurement, name it with --var."
        )
    return np.array(chosen)


def is_code(values: Any, reading: Reading) -> Any:
    """Where the user's codes for a gap are. They may have been stored in single precision."""
    typed = [code.replace(",", ".") for code in reading.missing if numbers.looks_numeric(code)]
    with np.errstate(over="ignore"):
        codes = numbers.parse_all(typed, ".")
        return np.isin(values, np.append(codes, codes.astype(np.float32)))


def without_codes(values: Floats, reading: Reading) -> None:
    if reading.missing:
        values[is_code(values, reading)] = np.nan


def check(values: Floats, columns: Ints, reading: Reading, place: Place) -> None:
    def check_column(k: int) -> None:
        column, j = values[:, columns[k]], int(columns[k])
        if (infinite := np.isinf(column)).any():
            raise InputError(
                f"{place(int(infinite.argmax()), j)} is infinite. "
                "If that marks a gap, say so with --missing."
            )
        if not reading.trust_values and (code := numbers.suspect_code(column)) is not None:
            raise numbers.suspicion(place(int((column == code).argmax()), j), code)

    threads.spread_over(check_column, len(columns), 2e-9 * len(values) * len(columns))
