"""A delimited file as a matrix of measurements, and the same file with some cells replaced."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapless.errors import InputError
from gapless.files import delimited, layout, numbers
from gapless.files.delimited import Grid
from gapless.numerics.arrays import Bools, Floats, Ints, offsets

# Names a cell, by its row of the body and its column, for a message.
Place = Callable[[int, int], str]

_SAMPLE_ROWS = 400
# New values are written to this many digits below the leading one of their column's range.
_DIGITS = 6


@dataclass(frozen=True)
class Reading:
    """What the user may say about a file. None leaves it to be detected."""

    delimiter: str | None = None
    decimal: numbers.Mark | None = None
    header: bool | None = None
    missing: Sequence[str] = ()
    trust_values: bool = False
    columns: Sequence[str] = ()  # the measured ones
    time: str | None = None  # a column that is never taken for a measured one
    coordinates: Sequence[str] = ()  # further ones, which count as measured if they hold numbers


@dataclass(frozen=True)
class Table:
    """Arrays are records by measured columns."""

    values: Floats  # NaN for gaps, and for entries that are kept as typed
    as_typed: Bools  # entries such as "<0.5": neither a number nor a gap
    names: list[str]
    all_names: list[str]
    other_rows: int  # titles, units, notes and empty rows, which pass through
    header: int | None  # its row of the grid
    decimal: numbers.Mark
    grid: Grid
    rows: Ints  # each record's row of the grid
    columns: Ints

    @property
    def gaps(self) -> Bools:
        return np.isnan(self.values) & ~self.as_typed

    @property
    def other_names(self) -> list[str]:
        """The columns that pass through."""
        return [self.all_names[j] for j in np.setdiff1d(range(len(self.all_names)), self.columns)]

    def column(self, name: str) -> Floats:
        return self.values[:, self.names.index(name)]

    def text(self, name: str) -> list[str]:
        cells = self.grid.cells.take(self.grid.starts[self.rows] + self.all_names.index(name))
        return pc.utf8_trim_whitespace(cells).to_pylist()

    def write_with(self, file: BinaryIO, names: list[str], values: Floats, places: Floats) -> None:
        """Write the file again, with further columns that are rounded to these decimal places."""
        if taken := set(names) & set(self.all_names):
            raise InputError(f"The table already has a column {taken.pop()!r}.")
        cells, rows = [self.grid.cells], self.rows
        if self.header is not None:
            cells, rows = [*cells, pa.array(names, pa.large_string())], np.append(self.header, rows)
        cells.append(self._spell(values.ravel(), np.tile(places, len(values))))
        old, at = (
            len(self.grid.cells),
            np.repeat(self.grid.starts[rows] + len(self.all_names), len(names)),
        )
        order, widths = (
            np.insert(np.arange(old), at, old + np.arange(len(at))),
            np.diff(self.grid.starts),
        )
        widths[rows] += len(names)
        delimited.write(
            dataclasses.replace(
                self.grid, cells=pa.concat_arrays(cells).take(order), starts=offsets(widths)
            ),
            file,
        )

    def write_grid(
        self, file: BinaryIO, axes: dict[str, Any], names: list[str], values: Floats, places: Floats
    ) -> None:
        """Write a new table in this one's spelling, with a row for each point of a grid."""
        along = np.indices([len(axis) for axis in axes.values()]).reshape(len(axes), -1)
        columns = [
            (
                pa.array(np.datetime_as_string(axis, "auto"), pa.large_string())
                if axis.dtype.kind == "M"
                else self._spell(axis, decimals(axis[:, None]) + 3)
            ).take(index)
            for axis, index in zip(axes.values(), along, strict=True)
        ]
        columns += [
            self._spell(column, np.array(place))
            for column, place in zip(values.T, places, strict=True)
        ]
        by_row = pa.concat_arrays(columns).take(
            np.arange(len(columns) * len(values)).reshape(len(columns), -1).T.ravel()
        )
        cells = pa.concat_arrays([pa.array([*axes, *names], pa.large_string()), by_row])
        delimited.write(
            dataclasses.replace(
                self.grid, cells=cells, starts=np.arange(0, len(cells) + 1, len(columns))
            ),
            file,
        )

    def _spell(self, values: Floats, places: Floats) -> pa.Array:
        text = numbers.spell(values, places, self.decimal)
        return pc.if_else(pc.equal(text, ""), "NaN", text) if self.grid.delimiter == " " else text

    def write(self, file: BinaryIO, values: Floats, where: Bools) -> None:
        """Write the file again, with these values in the cells where `where` is true."""
        records, columns = where.nonzero()
        replaced = np.zeros(len(self.grid.cells), bool)
        replaced[self.grid.starts[self.rows[records]] + self.columns[columns]] = True
        text = self._spell(values[where], decimals(self.values)[columns])
        cells = pc.replace_with_mask(self.grid.cells, pa.array(replaced), text)
        delimited.write(dataclasses.replace(self.grid, cells=cells), file)


def decimals(values: Floats) -> Floats:
    """How many decimals each column's new values get. A constant column is not rounded."""
    spread = np.fmax.reduce(values) - np.fmin.reduce(values)
    digits = np.log10(spread, out=np.full(len(spread), -np.inf), where=spread > 0)
    return _DIGITS - np.floor(digits)


class _Kinds(NamedTuple):
    """What each cell of the body holds, rows by columns."""

    gap: Bools
    number: Bools
    limit: Bools  # an entry beyond a detection limit: no number, but a measurement
    word: Bools


def read(path: Path, reading: Reading) -> Table:
    grid = delimited.read(path, reading.delimiter)
    header, names, body = _head(grid, path, reading)
    cells = _rectangle(grid, body, len(names), path)
    kinds = _classify(cells, len(names), reading)
    measured = (kinds.number | kinds.limit).sum(axis=0) >= kinds.word.sum(axis=0)
    if not kinds.number[:, measured].any() and (reading.columns or not reading.coordinates):
        raise InputError(f"{path} has no column of numbers.")
    records = _records(grid, body, cells, kinds, measured, names if header else None)
    number = kinds.number & measured & records[:, None]

    def place(row: int, column: int) -> str:
        return f"{path}, line {grid.lines[body[row]]}, column {names[column]!r}"

    values, mark = _values(cells, number, grid.delimiter, reading, place)
    zeros = numbers.matches(cells, r"^0[0-9]+$").reshape(number.shape) & number
    columns = _choose_columns(path, names, values[records], measured, zeros, reading)
    _check_values(values, columns, reading, place)
    return Table(
        values=values[records].take(columns, axis=1),
        as_typed=(kinds.word | kinds.limit)[records].take(columns, axis=1),
        names=[names[j] for j in columns],
        all_names=names,
        other_rows=len(grid.lines) - header - int(records.sum()),
        header=int(body[0]) - 1 if header else None,
        decimal=mark,
        grid=_padded(grid, body[records], len(names)),
        rows=body[records],
        columns=columns,
    )


def _head(grid: Grid, path: Path, reading: Reading) -> tuple[bool, list[str], Ints]:
    """Whether there is a header, the columns' names, and the rows below them."""
    top = _rows(grid, range(min(len(grid.lines), _SAMPLE_ROWS)))
    named = {*reading.columns, *reading.coordinates}
    for i, row in enumerate(top):  # A row that has all the names asked for is the header.
        if (
            named
            and named <= set(row)
            and not named <= {str(j + 1) for j in range(len(row))}
            and i + 1 < len(grid.lines)
        ):
            return True, row, np.arange(i + 1, len(grid.lines))
    if not layout.width(top):
        raise InputError(f"{path} has no column of numbers.")
    first, header = layout.first_row(top), reading.header
    if header is None:
        header = layout.is_header(top[first], top[first + 1 :])
    names = top[first] if header else [str(j + 1) for j in range(layout.width(top))]
    return header, names, np.arange(first + header, len(grid.lines))


def _classify(cells: pa.Array, width: int, reading: Reading) -> _Kinds:
    gap = numbers.gaps(cells, reading.missing)
    number = numbers.numeric(cells) & ~gap
    text = ~gap & ~number
    limit = text.copy()
    limit[text] = numbers.matches(cells.filter(text), r"^[<>≤≥]")
    return _Kinds(*(flags.reshape(-1, width) for flags in (gap, number, limit, text & ~limit)))


def _records(
    grid: Grid, body: Ints, cells: pa.Array, kinds: _Kinds, measured: Bools, names: list[str] | None
) -> Bools:
    """Which rows of the body are records."""
    width = len(measured)
    short, first_cells = np.diff(grid.starts)[body] < width, cells[::width].to_pylist()
    if width == 1:  # An empty line is a gap there, except at the end of the file.
        return ~np.minimum.accumulate(short[::-1])[::-1]
    blank = np.all(numbers.matches(cells, "^$").reshape(-1, width), axis=1)
    unlabelled = kinds.gap[:, ~measured].all(axis=1) & (not measured.all())
    unlike_record = kinds.word[:, measured].any(axis=1) | unlabelled | short
    has_number = np.any(kinds.number[:, measured], axis=1)
    note = layout.notes(first_cells, has_number, unlike_record, blank)
    if names and names[0]:  # Files that were joined repeat the header.
        again = np.flatnonzero(np.array(first_cells, object) == names[0])
        note[again] |= np.array([row == names for row in _rows(grid, body[again])], bool)
    return ~note


def _rows(grid: Grid, which: Sequence[int] | Ints) -> list[list[str]]:
    rows = (grid.cells[grid.starts[i] : grid.starts[i + 1]].to_pylist() for i in which)
    return [[cell.strip() for cell in row] for row in rows]


def _resized(grid: Grid, rows: Ints, widths: Ints) -> pa.Array:
    """The cells of these rows, each cut or padded to its width."""
    starts = offsets(widths)
    source = np.arange(starts[-1]) + np.repeat(grid.starts[rows] - starts[:-1], widths)
    beyond = source >= np.repeat(grid.starts[rows + 1], widths)
    return grid.cells.take(pa.array(source, mask=beyond)).fill_null("")


def _rectangle(grid: Grid, body: Ints, width: int, path: Path) -> pa.Array:
    """The body's cells without their outer spaces, `width` to a row."""
    widths = np.diff(grid.starts)[body]
    if len(body) and (widths == width).all():
        return pc.utf8_trim_whitespace(grid.cells[grid.starts[body[0]] :])
    long = body[widths > width]
    for i, row in zip(long, _rows(grid, long), strict=True):
        if any(row[width:]) and any(map(numbers.looks_numeric, row)) and row[0][:1] != "#":
            raise InputError(
                f"{path}, line {grid.lines[i]} has {len(row)} cells, "
                f"but the table has {width} columns."
            )
    return pc.utf8_trim_whitespace(_resized(grid, body, np.full(len(body), width)))


def _padded(grid: Grid, records: Ints, width: int) -> Grid:
    """The grid with a cell for every gap, also in rows whose last separators were left out."""
    widths = np.diff(grid.starts)
    if (widths[records] >= width).all():
        return grid
    widths[records] = np.maximum(widths[records], width)
    cells = _resized(grid, np.arange(len(widths)), widths)
    return dataclasses.replace(grid, cells=cells, starts=offsets(widths))


def _values(
    cells: pa.Array, number: Bools, delimiter: str, reading: Reading, place: Place
) -> tuple[Floats, numbers.Mark]:
    typed = cells.filter(number.ravel())

    def where(index: int) -> str:
        return place(*np.argwhere(number)[index])

    mark = reading.decimal or numbers.decimal_mark(typed, delimiter, where)
    parsed = numbers.parse(typed, mark)
    if (unread := np.isnan(parsed)).any():
        index = int(unread.argmax())
        raise InputError(
            f"{where(index)} has {typed[index].as_py()!r}, which --decimal {mark} rules out."
        )
    codes = [code.replace(",", ".") for code in reading.missing if numbers.looks_numeric(code)]
    parsed[np.isin(parsed, numbers.parse_all(codes, "."))] = np.nan
    values = np.full(number.shape, np.nan)
    values[number] = parsed
    return values, mark


def _choose_columns(
    path: Path, names: list[str], values: Floats, measured: Bools, zeros: Bools, reading: Reading
) -> Ints:
    for name in (*reading.columns, *reading.coordinates):
        if names.count(name) != 1:
            listed = ", ".join(map(repr, names[:20])) + ", …" * (len(names) > 20)
            how = "more than one" if name in names else "no"
            raise InputError(f"{path} has {how} column {name!r}. Its columns are {listed}.")
        if name in reading.columns and not measured[names.index(name)]:
            raise InputError(f"{path}: column {name!r} holds text, not numbers.")
    if named := [names.index(name) for name in (*reading.columns, *reading.coordinates)]:
        return np.intersect1d(named, np.flatnonzero(measured))
    chosen = [
        j
        for j in np.flatnonzero(measured).tolist()
        if names[j] != reading.time
        and not layout.is_label(names[j], values[:, j], bool(zeros[:, j].any()), first=j == 0)
    ]
    if np.isnan(values[:, chosen]).all():
        raise InputError(
            f"{path} has no column of measurements, only text and labels. "
            "To take a label for a measurement, name it with --var."
        )
    return np.unique(chosen)


def _check_values(values: Floats, columns: Ints, reading: Reading, place: Place) -> None:
    for j in columns:
        column = np.ascontiguousarray(values[:, j])
        if (infinite := np.isinf(column)).any():
            raise InputError(
                f"{place(int(infinite.argmax()), j)} is infinite. "
                "If that marks a gap, say so with --missing."
            )
        if not reading.trust_values and (code := numbers.suspect_code(column)) is not None:
            raise InputError(
                f"{place(int((column == code).argmax()), j)} has {code:.12g}, far outside the "
                f"column's other values. If that marks a gap, add --missing={code!r}. "
                "If it is a measurement, add --trust-values."
            )
