"""Whatever the caller passes, as a matrix of records by variables; and the way back."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gapless.data import checks, codes
from gapless.errors import InputError
from gapless.numerics.arrays import Bools, Floats, Ints


class Hints(NamedTuple):
    """What the caller says about the data, as `fill` documents it."""

    lonlat: Any = None
    time: Any = None
    dim: Any = None
    mask: Any = None
    variables: Sequence[Any] | None = None
    reject: Mapping[Any, Any] | None = None
    by: Sequence[Any] | None = None
    missing: Any = None
    trust_values: bool = False
    kinds: Any = None
    # The levels of a table's categories, by name. Further ones are looked for if it is empty. With
    # None, text passes through.
    levels: Mapping[Any, Any] | None = None
    # Only a file brings these: the form of its dates, and how a message names one of its rows.
    date_format: str | None = None
    place: Callable[[int], str] | None = None


class Quantity(NamedTuple):
    """What is reported on as one: a column of a table, or a variable of a dataset."""

    name: Any
    units: str
    columns: slice
    shape: tuple[int, ...]  # of one record
    standard_name: str | None = None
    label: str | None = None  # its kind, where its type tells that


class Form(Protocol):
    """Gives matrices the type, shape and labels of the caller's data."""

    def values(self, X: Floats) -> Any: ...
    def errors(self, X: Floats) -> Any: ...
    def flags(self, X: NDArray[Any]) -> Any: ...
    def stacked(self, copies: list[Any]) -> Any: ...
    def record(self, row: Floats) -> Any: ...
    def column_name(self, j: int) -> str: ...
    def record_name(self, i: int) -> str: ...
    def cell_name(self, i: int, j: int) -> str: ...

    def for_each_column(self, given: Any, default: float) -> Floats:
        """(p,), from what the caller gives for each variable."""

    def for_each_cell(self, given: Any, default: float) -> Floats | None:
        """(n, p), if the caller gives something of the data's own shape."""

    def read(self, data: Any, time: Any) -> Matrix:
        """New records of the same variables."""


@dataclass(frozen=True, eq=False)
class Matrix:
    X: Floats
    form: Form
    quantities: list[Quantity]
    time: Any = None  # (n,) numbers, dates or durations
    lonlat: Floats | None = None  # (p, 2)
    layers: Ints | None = None  # (p,): columns of one layer share a unit, and differ in place
    in_degrees: bool = True  # or else lonlat stands in for a plane
    dates: Any = None  # (n,), for display, where the time is a duration since the start
    mask: Bools | None = None  # (n, p): the cells to leave empty
    absent: Bools | None = None  # (n, p): the cells for which a long table has no row
    skipped: int = 0  # the steps of the time for which a table has no row
    series: Ints | None = None  # (n,): where several series lie end to end, each record's
    withheld: Bools | None = None  # (n, p): cells that are NaN in X, and yet no gaps
    censoring: tuple[Floats, Floats] | None = None  # (n, p): the limits that some of those state
    wild: tuple[Ints, Floats] | None = None  # the flat places and the values of some others
    is_trusted: bool = True  # or else X may still hold wild values
    limits: tuple[Floats, Floats] | None = None  # the valid range of each column
    passed_through: list[Any] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was found, in words

    @property
    def given(self) -> Floats:
        """X with its wild values back in place."""
        if self.wild is None:
            return self.X
        X = self.X.copy()
        X.put(*self.wild)
        return X

    @property
    def gaps(self) -> Bools:
        return np.isnan(self.X) if self.withheld is None else np.isnan(self.X) & ~self.withheld

    def without_wild_values(self) -> Matrix:
        """With typos and the like withheld from the fit, and named in the notes."""
        X, p = self.X, self.X.shape[1]
        found = [np.empty(0, np.int64)]
        for columns in () if self.is_trusted else (q.columns for q in self.units() if not q.label):
            rows, own = np.divmod(codes.wild(X[:, columns]), columns.stop - columns.start)
            found.append(rows * p + columns.start + own)
        if not len(places := np.concatenate(found)):
            return self
        named = [f"{X.flat[k]:g} at {self.form.cell_name(*divmod(k, p))}" for k in places[:5]]
        more = f" and {len(places) - 5:,} more" * (len(places) > 5)
        note = f"Kept, but left out of the fit as too far from all else: {'; '.join(named)}{more}."
        codes.warn(f"{note} If that is wrong, pass trust_values=True.")
        withheld = np.zeros(X.shape, bool) if self.withheld is None else self.withheld.copy()
        withheld.put(places, True)
        wild, notes = (places, X.take(places)), [*self.notes, note]
        cleared = X.copy()
        cleared.put(places, np.nan)
        return replace(self, X=cleared, withheld=withheld, wild=wild, notes=notes)

    def units(self) -> list[Quantity]:
        """The columns that share a unit. In a bare matrix without places, each is on its own."""
        (first, *others), p = self.quantities, self.X.shape[1]
        is_bare = not others and len(first.shape) == 1 and self.lonlat is None
        if is_bare and self.absent is None and p > 1:
            return [Quantity(j, first.units, slice(j, j + 1), (1,)) for j in range(p)]
        return self.quantities

    def in_layer(self, reduction: np.ufunc, by_column: Floats) -> Floats:
        """For each column, the reduction over its layer. Without places, each is its own."""
        if self.lonlat is None:
            return by_column
        if self.layers is None:
            return np.full(len(by_column), reduction.reduce(by_column))
        order = np.argsort(self.layers, kind="stable")
        starts = np.flatnonzero(np.diff(self.layers[order], prepend=-1))
        return reduction.reduceat(by_column[order], starts)[self.layers]


def names_of(given: Any) -> list[Any] | None:
    """One name or several, as a list."""
    return None if given is None else list(given) if isinstance(given, list | tuple) else [given]


def library_of(data: Any) -> str | None:
    """Which library's labelled object this is. Neither is imported to find out."""
    for name, kinds in ("pandas", ("Series", "DataFrame")), ("xarray", ("DataArray", "Dataset")):
        if isinstance(data, tuple(getattr(sys.modules.get(name), kind, ()) for kind in kinds)):
            return name
    return None


def is_chunked(data: Any) -> bool:
    if library_of(data) != "xarray":
        return False
    arrays = data.data_vars.values() if hasattr(data, "data_vars") else [data]
    return any(array.chunks is not None for array in arrays)


def boolean_mask(mask: Any, shape: tuple[int, ...]) -> Bools:
    given = np.asarray(mask)
    if given.dtype != bool:
        raise InputError(
            f"mask must be boolean, True for the cells to leave empty, not {given.dtype}."
        )
    try:
        return np.broadcast_to(given, shape)
    except ValueError:
        raise InputError(
            f"mask must have the data's shape {shape} or a record's, not {given.shape}."
        ) from None


def places(lonlat: Any, record_shape: tuple[int, ...]) -> Floats:
    given = checks.floats("lonlat", lonlat)
    p = int(np.prod(record_shape))
    if given.shape not in ((p, 2), (*record_shape, 2)):
        raise InputError(
            f"lonlat must have shape ({p}, 2), a longitude and a latitude "
            f"for each variable, not {given.shape}."
        )
    return given.reshape(p, 2).copy()


@dataclass(frozen=True, eq=False)
class ArrayForm:
    shape: tuple[int, ...]
    record_shape: tuple[int, ...]
    like: NDArray[Any] | None  # an empty array of the input's kind
    screening: Hints  # for further records

    def values(self, X: Floats) -> NDArray[Any]:
        array = checks.like(self.like, X.reshape(self.shape))
        masked = np.ma.isMaskedArray(self.like)
        return np.ma.masked_array(array, np.isnan(array)) if masked else array

    errors = values

    def flags(self, X: NDArray[Any]) -> NDArray[Any]:
        return X.reshape(self.shape)

    def stacked(self, copies: list[Any]) -> Any:
        return (np.ma.stack if np.ma.isMaskedArray(self.like) else np.stack)(copies)

    def record(self, row: Floats) -> Floats:
        return row.reshape(self.record_shape)

    def column_name(self, j: int) -> str:
        return f"column {j}" if self.record_shape else "series"

    def record_name(self, i: int) -> str:
        return str(i)

    def cell_name(self, i: int, j: int) -> str:
        index = np.unravel_index(i * math.prod(self.record_shape) + j, self.shape)
        return str(list(map(int, index)))

    def for_each_column(self, given: Any, default: float) -> Floats:
        return np.broadcast_to(np.asarray(given, float), self.record_shape).flatten()

    def for_each_cell(self, given: Any, default: float) -> Floats | None:
        if np.shape(given) != self.shape or self.shape == self.record_shape:
            return None
        return np.asarray(given, float).reshape(self.shape[0], -1)

    def read(self, data: Any, time: Any) -> Matrix:
        values = checks.converted("data", data)
        one_record = values.shape == self.record_shape != ()
        if not one_record and values.shape[1:] != self.record_shape:
            raise InputError(
                f"The model's records have shape {self.record_shape}, "
                f"but these have {values.shape[1:]}."
            )
        return _from_values(data, values, one_record, self.screening._replace(time=time))


def from_array(data: Any, hints: Hints) -> Matrix:
    for name in "dim", "variables", "reject", "by":
        if getattr(hints, name) is not None:
            raise InputError(f"{name} names labels, so it needs data from pandas or xarray.")
    values = checks.converted("data", data)
    where = () if hints.lonlat is None else checks.floats("lonlat", hints.lonlat).shape
    return _from_values(data, values, len(where) > 1 and values.shape == where[:-1], hints)


def _from_values(data: Any, values: Floats, one_record: bool, hints: Hints) -> Matrix:
    if values.ndim == 0 or values.size == 0:
        raise InputError(f"There is no data: its shape is {values.shape}.")
    shape = values.shape if one_record else values.shape[1:]
    screen = codes.Screen(hints.missing, hints.trust_values)
    is_table = values.ndim == 2 and hints.lonlat is None
    values = checks.floats("data", screen.cleared_array(values, is_table))
    screening = Hints(missing=screen.learnt(), trust_values=hints.trust_values)
    X = values.reshape(1 if one_record else len(values), -1).copy()
    time = hints.time
    like = data.ravel()[:0].copy() if isinstance(data, np.ndarray) else None
    if time is None and not shape:  # A vector is a series even without times.
        time = np.arange(len(X))
    return Matrix(
        X,
        ArrayForm(values.shape, shape, like, screening),
        [Quantity("data", "", slice(0, X.shape[1]), shape)],
        None if time is False else time,
        None if hints.lonlat is None else places(hints.lonlat, shape),
        mask=None
        if hints.mask is None
        else boolean_mask(hints.mask, values.shape).reshape(X.shape),
        is_trusted=hints.trust_values,
        notes=screen.report(),
    )
