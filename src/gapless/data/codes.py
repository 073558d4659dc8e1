"""Numbers that stand for a gap, such as −9999, and lone values that cannot be meant.

Both are told by how far they lie from their own variable's other values. Distance alone would also
catch a flood, so a code must be repeated or be spelt as people spell codes, and a wild value must
stand alone in data that have no long tail.
"""

import functools
import itertools
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapless.errors import InputError, SuspectValueWarning
from gapless.numerics.arrays import Floats, Ints
from gapless.wording import counted, listed

# At most so many distinct values are set apart at each end of a variable's range.
_MOST = 3
# A look at this many values, and at the two extremes, clears nearly every variable.
_SAMPLE = 512
# With fewer distinct values, a variable may be a design's doses, of which the largest is far out.
_CONTINUOUS = 10
# Distances are in ranges of the other values. One value with a code's digits must lie this far
# out, as must a wild one; a repeated value of any other digits somewhat less far.
_FAR, _FAR_IF_REPEATED = 5.0, 3.0
# In data with a long tail, one storm can bring tens of times the rain of any other day.
_FAR_IN_A_TAIL = 200.0
# Runs of nines such as 99.9, 7999 or 9998, and other runs such as 888.
_RUN = re.compile(r"\d?99+8?|(\d)\1\1+")
_ADVICE = "It lies far outside the other values. If it was measured, pass trust_values=True."


class Screen:
    """Turns codes into gaps, variable by variable, and keeps a record for the summary."""

    def __init__(self, missing: Any = None, trust_values: bool = False) -> None:
        """`missing` is a code or several, or a dict of those by name, where None names all."""
        given = missing if isinstance(missing, Mapping) else {None: missing}
        self._given = {
            name: [] if codes is None else list(np.ravel(np.asarray(codes, object)))
            for name, codes in given.items()
        }
        self._declared = {code for name in self._given for code in self.given(name)}
        self._searches = not trust_values
        self.found: dict[Any, dict[float, int | None]] = {}
        """For each variable, its codes and how often each occurs, if that is known."""

    def check_names(self, known: Collection[Any]) -> None:
        if unknown := [name for name in self._given if name is not None and name not in known]:
            raise InputError(
                f"Codes for gaps are given for {unknown[0]!r}, but the variables are "
                f"{listed(list(known), 20)}."
            )

    def words(self, name: Any) -> list[str]:
        """The user's codes for this variable, as text."""
        own = self._given.get(name, []) if name is not None else []
        return [str(code).strip() for code in (*self._given.get(None, []), *own)]

    def given(self, name: Any) -> list[float]:
        """Those of them that are numbers."""
        spelt = (word.replace(",", ".") for word in self.words(name))
        number = r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)"
        return [float(word) for word in spelt if re.fullmatch(number, word)]

    def learnt(self) -> dict[Any, list[Any]]:
        """As `missing` for further records: the user's codes, and those that were found."""
        return self._given | {
            name: [*self._given.get(name, []), *codes] for name, codes in self.found.items()
        }

    def cleared(self, variables: Sequence[tuple[Any, NDArray[Any]]]) -> list[NDArray[Any]]:
        """Each variable's values with NaN for its codes, in a new array only if it has any."""
        arrays = [self._without(name, values, self.given(name)) for name, values in variables]
        if not self._searches:
            return arrays
        codes = list(map(find, arrays))
        # A logger has one code for all its channels, so one clear case speaks for the others.
        if known := set(itertools.chain(*codes, *self.found.values())) - self._declared:
            codes = [find(values, known) for values in arrays]
        return [
            self._without(name, values, own)
            for (name, _), values, own in zip(variables, arrays, codes, strict=True)
        ]

    def cleared_array(self, values: Floats, is_table: bool) -> Floats:
        """A table's columns are variables, named by their numbers. Any other array is one."""
        views = list(enumerate(values.T)) if is_table else [("data", values)]
        self.check_names([name for name, _ in views])
        cleared = self.cleared(views)
        return values if not self.found else np.stack(cleared, 1) if is_table else cleared[0]

    def cleared_lazily(self, name: Any, values: Any, sample: NDArray[Any]) -> Any:
        """For a Dask array. Its codes are the user's and those of a sample of it. A chunk may show
        a further one when it is computed, which then only a warning can name."""
        self.cleared([(name, sample)])
        if name in self.found:
            self.found[name] = dict.fromkeys(self.found[name])
        codes = [*self.given(name), *self.found.get(name, ())]
        if not (codes or self._searches):
            return values
        dtype = np.result_type(values.dtype, np.float32)
        clear = functools.partial(_cleared_chunk, name, codes, self._searches, dtype)
        return values.map_blocks(clear, meta=np.empty((0,) * values.ndim, dtype))

    def _without(self, name: Any, values: NDArray[Any], codes: list[float]) -> NDArray[Any]:
        for code in codes:
            if (where := _holds(values, [code])).any():
                counts = self.found.setdefault(name, {})
                counts[code] = (counts.get(code) or 0) + int(where.sum())
                values = np.where(where, np.nan, values)
        return values

    def report(self) -> list[str]:
        """A sentence for each code. It also warns of those that nobody declared."""
        notes = []
        for code in dict.fromkeys(itertools.chain(*self.found.values())):
            having = {name: own[code] for name, own in self.found.items() if code in own}
            cells = None if None in having.values() else sum(filter(None, having.values()))
            count = f" ({counted(cells, 'cell')})" if cells else ""
            notes.append(f"Taken for a gap: {code:.15g} in {listed(list(having))}{count}.")
            if any(code not in self.given(name) for name in having):
                warn(f"{notes[-1]} {_ADVICE}")
        return notes


def _cleared_chunk(name: Any, codes: list[float], searches: bool, dtype: Any, values: Any) -> Any:
    values = values.astype(dtype, copy=False)
    values = np.where(_holds(values, codes), np.nan, values) if codes else values
    # A chunk is too small a view to judge by repeats alone.
    if searches and (more := list(filter(_has_a_codes_digits, find(values)))):
        warn(f"Taken for a gap: {more[0]:.15g} in {name!r}. {_ADVICE}")
        return np.where(_holds(values, more), np.nan, values)
    return values


def warn(message: str) -> None:
    warnings.warn(message, SuspectValueWarning, stacklevel=2)


def _holds(values: Any, codes: Sequence[float]) -> Any:
    """A code may have been stored in single precision, and widened since."""
    with np.errstate(over="ignore"):
        single = np.array(codes, np.float32)
    return np.isin(values, [*codes, *single[np.isfinite(single)].tolist()])


def _as_typed(value: float) -> float:
    """−999.9, where single precision has made −999.90002441 of it."""
    is_single = abs(value) < 3e38 and float(np.float32(value)) == value
    is_exact = value % 1 == 0 and abs(value) < 2**33
    return float(str(np.float32(value))) if is_single and not is_exact else value


class _Ends(NamedTuple):
    """A variable's distinct values, split into the bulk and the few that lie apart from it."""

    bulk: Floats
    apart: Floats

    @property
    def span(self) -> float:
        return float(self.bulk[-1]) - float(self.bulk[0])

    def distance(self, value: float) -> float:
        return max(float(self.bulk[0]) - value, value - float(self.bulk[-1]))


def _ends(values: NDArray[Any]) -> _Ends | None:
    """None if nothing lies apart. The bulk of a large variable is thinned, except at its ends."""
    if not values.size:
        return None
    extremes = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    if not np.isfinite(extremes).all():
        return None
    sample = values.flat[:: values.size // _SAMPLE | 1]
    levels = np.unique(np.append(sample[sample == sample], extremes))
    # A sample's bulk is narrower than the whole's, so it never hides a value that lies apart.
    if len(levels) > 1 and _split(levels.astype(float)) is None:
        return None
    if len(levels) > 2 * _CONTINUOUS:
        values = values[(values < levels[_CONTINUOUS]) | (values > levels[-_CONTINUOUS])]
    levels = np.union1d(levels, values[values == values]).astype(float)
    return _split(levels) if len(levels) > 1 else _Ends(levels[:0], levels)


def _split(levels: Floats) -> _Ends | None:
    """Set apart as many as possible, each half a range out or alone in being negative."""
    n = len(levels)
    low, high = levels[: _MOST + 1].tolist(), levels[::-1][: _MOST + 1].tolist()
    for below, above in _CUTS:
        if 2 * (below + above) > n + 1 or below + above >= n:
            continue
        half = (high[above] - low[below]) / 2
        is_low = not below or low[below] - low[below - 1] > half or low[below - 1] < 0 <= low[below]
        if is_low and (not above or high[above - 1] - high[above] > half):
            return _Ends(levels[below : n - above], np.array(low[:below] + high[:above]))
    return None


_CUTS = sorted(itertools.product(range(_MOST + 1), repeat=2), key=sum, reverse=True)[:-1]


def find(values: NDArray[Any], known: Collection[float] = ()) -> list[float]:
    """The codes among one variable's values. `known` ones are codes in other variables."""
    if (ends := _ends(values)) is None:
        return []
    return [
        typed
        for value in ends.apart.tolist()
        if _is_code(typed := _as_typed(value), int(np.sum(values == value)), ends, known)
    ]


def _has_a_codes_digits(value: float) -> bool:
    """A run of one digit, the end of an integer type's range, or a size that nothing measures."""
    size = abs(value)
    digits = f"{size:.9f}".rstrip("0").replace(".", "")
    return (
        not 1e-20 < size < 1e20
        or (size > 9 and _RUN.fullmatch(digits) is not None)
        or any(
            0 <= 2**bits - size <= 1 + (bits > 8) and size % 1 == 0 for bits in (8, 15, 16, 31, 32)
        )
    )


def _is_code(value: float, count: int, ends: _Ends, known: Collection[float]) -> bool:
    spelt = value in known or _has_a_codes_digits(value)
    spelt &= value != 0
    if len(ends.bulk) < 2 and not (value < 0 or value >= 999 or value in known):
        return False  # As in a mask of 0 and 255.
    if not len(ends.bulk):  # A sensor that never worked. A constant 1024 or 1111 is no such sign.
        return value in known or (spelt and (value < 0 or "99" in str(value) or value >= 1e20))
    distance, span = ends.distance(value), ends.span
    if value == 0 or distance < abs(value) / 4:  # A pressure of 999 among ones of 1010 is real.
        return False
    if 0 < value < ends.bulk[0] and (count < 3 or not spelt):  # A wind of 99° among westerlies.
        return False
    continuous, only_negative = len(ends.bulk) >= _CONTINUOUS, value < 0 <= ends.bulk[0]
    if spelt and value < 0:
        return bool(only_negative or distance > span / min(count, 2))
    if spelt:
        repeats = 3 if value in known else count
        return distance > span * (_FAR / min(repeats, 3) ** 2 if continuous else _FAR)
    # Doses that double or grow tenfold leave a wide step below the largest too.
    edge = ends.bulk[:2] if value < ends.bulk[0] else ends.bulk[-2:]
    is_round = abs(value) >= 1 and float(f"{value:.4g}") == value
    if not (continuous and is_round and count >= 3 and distance > 20 * np.ptp(edge)):
        return False
    return bool(distance > span * (0.05 if only_negative and value % 1 == 0 else _FAR_IF_REPEATED))


def wild(values: Floats) -> Ints:
    """The flat places of up to a few values, such as typos, that would spoil the fit.

    `values` are one variable's records, by its stations or pixels.
    """
    if (ends := _ends(values)) is None or len(ends.bulk) < 2 * _CONTINUOUS:
        return np.empty(0, np.int64)
    low, high = ends.bulk[[0, -1]]
    found = []
    for value in ends.apart.tolist():
        if value == 0 or ends.distance(value) < _FAR * ends.span:
            continue
        bulk = values[(values >= low) & (values <= high)]
        middle = np.median(bulk)
        near, far = (middle - low, high - middle)[:: 1 if value > high else -1]
        has_tail = far > 2 * near or ends.span > 8 * np.ptp(np.quantile(bulk, [0.25, 0.75]))
        if has_tail and ends.distance(value) < _FAR_IN_A_TAIL * ends.span:
            continue
        if len(places := np.flatnonzero(values == value)) < 3:
            edge = np.quantile(bulk, 0.99 if value > high else 0.01)
            found += [k for k in places.tolist() if not _has_company(values, k, edge)]
    return np.sort(np.array(found, np.int64))


def without_wild(X: Floats, layers: Ints | None) -> Floats:
    """Records with NaN for their wild values. Without `layers`, no two columns share a unit."""
    units = np.arange(X.shape[1]) if layers is None else layers
    for unit in np.unique(units):
        columns = np.flatnonzero(units == unit)
        rows, own = np.divmod(wild(X[:, columns]), len(columns))
        if len(rows):
            X = X.copy()
            X[rows, columns[own]] = np.nan
    return X


def _has_company(values: Floats, place: int, edge: float) -> bool:
    """A real event builds up and dies down, so a record next to it lies beyond the edge too."""
    row, column = divmod(place, values.shape[1])
    around = values[max(row - 1, 0) : row + 2, column]
    return bool(np.sum(np.sign(values[row, column] - edge) * (around - edge) > 0) > 1)
