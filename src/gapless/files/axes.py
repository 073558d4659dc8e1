"""When a table's records were taken, and where its variables lie."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless.errors import InputError
from gapless.files import dates, numbers
from gapless.files import table as tables
from gapless.files.table import Table
from gapless.numerics.arrays import Floats

_TIME_NAME = re.compile(r"(?i)(.*[\W_])?(year|yr|day|doy|hour|minute|date|time|timestamp)")
_PLACE_NAMES = {
    "longitude": r"(?i)\s*(lon|lng|long|longitude)(?![a-z])",
    "latitude": r"(?i)\s*(lat|latitude)(?![a-z])",
}


def find_time(
    path: Path, table: Table, name: str | None, form: str | None
) -> tuple[str, NDArray[Any]] | None:
    """The named column, or else the first label that gives each record a time of its own."""
    if name is not None:
        if name not in table.other_names:
            raise InputError(
                f"{path} has no column {name!r} of times. Its labels are {table.other_names}."
            )
        return name, _times(path, table, name, form)
    for label in table.other_names:
        cells = table.text(label)
        counts = _TIME_NAME.fullmatch(label) and all(map(numbers.looks_numeric, cells))
        if len(set(cells)) == len(cells) and (counts or dates.looks_like_one(cells[0], form)):
            return label, _times(path, table, label, form)
    return None


def _times(path: Path, table: Table, name: str, form: str | None) -> NDArray[Any]:
    cells = table.text(name)
    # Eight digits in a row are a date, 20210301.
    if (
        form is None
        and all(map(numbers.looks_numeric, cells))
        and not all(re.fullmatch(r"[12]\d{3}[01]\d[0-3]\d", cell) for cell in cells)
    ):
        return numbers.parse_all(cells, table.decimal)
    return dates.parse(cells, f"{path}, column {name!r}", form)


def find_places(path: Path, variables: Sequence[str]) -> Floats:
    """(p, 2), from a table with each station's name, longitude and latitude in a row."""
    stations = tables.read(path, tables.Reading(header=True, trust_values=True))
    columns = []
    for what, pattern in _PLACE_NAMES.items():
        if len(found := [name for name in stations.names if re.match(pattern, name)]) != 1:
            raise InputError(
                f"{path} must have one column named {what}. It has {stations.all_names}."
            )
        columns.append(stations.column(found[0]))
    names = max(
        map(stations.text, stations.all_names), key=lambda cells: len(set(cells) & set(variables))
    )
    row = {name: i for i, name in enumerate(names)}
    places = np.column_stack(columns)
    for name in variables:
        if name not in row or np.isnan(places[row[name]]).any():
            raise InputError(
                f"{path} has no place for {name!r}. --var names the columns that are stations."
            )
    if len(row) < len(names) and (twice := [name for name in variables if names.count(name) > 1]):
        raise InputError(f"{path} lists {twice[0]!r} more than once.")
    return places[[row[name] for name in variables]]
