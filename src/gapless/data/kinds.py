"""What kind of variable each is: by its values, by its name, or as the caller says."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapless.data import checks, names
from gapless.data.matrix import Matrix, Quantity
from gapless.errors import InputError
from gapless.methods.fill.kinds.circular import Circular
from gapless.methods.fill.kinds.levels import Category, Ordinal
from gapless.methods.fill.kinds.piled import Limit, Piled
from gapless.methods.fill.kinds.reading import Continuous, Kind
from gapless.numerics.arrays import Floats, Ints
from gapless.wording import listed

NAMES = (
    *("continuous", "floor", "ceiling", "floor and ceiling"),
    *("ordinal", "category", "circular", "cumulative"),
)
# With fewer known values than this, only a name or the caller can tell a kind.
_FEWEST = 20
# Whole numbers are levels if there are at most so many, with at least so many values each.
_MOST_LEVELS, _VALUES_EACH = 10, 10
# No variable may have more levels than this, even if the caller says so.
MOST_GIVEN_LEVELS = 100
# Values pile up at their least or greatest if it occurs this often, in this share of them, and this
# many times as often as the values next to it.
_FEWEST_PILED, _LEAST_PILED, _STANDING_OUT = 5, 0.01, 2.0
# A total may be reset at this share of its steps, to less than this share of what it had reached.
_MOST_RESETS, _AFTER_A_RESET = 0.02, 0.2
# The kind is judged by about this many values.
_SAMPLE = 200_000
# The ranges that directions come in, as their start and their period.
_COMPASSES = (0, 2 * np.pi), (-np.pi, 2 * np.pi), (0, 360), (-180, 360)


class Variable(NamedTuple):
    """A column, or the columns of one quantity at several places."""

    name: Any
    columns: slice
    label: str  # one of NAMES
    kind: Kind

    @property
    def is_plain(self) -> bool:
        return self.label == "continuous" and not getattr(self.kind, "is_whole", False)

    @property
    def is_coded(self) -> bool:
        """Whether the model sees other numbers than its values."""
        return isinstance(self.kind, Category | Circular)


def quantities(matrix: Matrix, given: Mapping[str, Any]) -> list[Quantity]:
    """Those that each have one kind. A bare matrix has one in each column, unless something is
    said about all of it."""
    first = matrix.quantities[0]
    is_one = first.units or first.label or _is_named("direction", first) or str(first.name) in given
    return matrix.quantities if is_one else matrix.units()


def find(matrix: Matrix, given: Any, is_sample: bool = False) -> list[Variable]:
    """`given` is None, one kind for all variables, or a dict of kinds by name.

    Scattered records cannot show that a variable never falls, so no sample is cumulative.
    """
    said = {str(name): kind for name, kind in given.items()} if isinstance(given, Mapping) else {}
    each = quantities(matrix, said)
    known = [quantity.name for quantity in each]
    # Text that is to be no category has passed through.
    kept = {str(name) for name in matrix.passed_through if said.get(str(name)) == "continuous"}
    if unknown := sorted(set(said) - set(map(str, known)) - kept):
        raise InputError(
            f"kinds names {listed(unknown)}, but the variables are {listed(known, 20)}."
        )
    in_time = None if matrix.time is None else np.argsort(np.asarray(matrix.time), kind="stable")
    is_series = in_time is not None and matrix.series is None and not is_sample
    found = []
    for quantity in each:
        X = matrix.X[:, quantity.columns]
        label = said.get(str(quantity.name)) if isinstance(given, Mapping) else given
        values = X[~np.isnan(X)]
        if label is None:
            label = _judged(quantity, values, X, in_time if is_series else None)
        label = checks.choice(f"The kind of {quantity.name!r}", label, NAMES)
        if label == "cumulative" and not is_series:
            raise InputError(
                f"{quantity.name!r} can be cumulative only along one time for all its records, "
                "and in data that are not filled in pieces."
            )
        if not len(values) or values.min() == values.max():
            label = "continuous"  # A constant is the same whatever its kind.
        kind = _kind(label, quantity, X, values)
        found.append(Variable(quantity.name, quantity.columns, label, kind))
    return found


def _is_named(meaning: str, quantity: Quantity) -> bool:
    return any(names.means(meaning, name) for name in (quantity.name, quantity.standard_name))


def _judged(quantity: Quantity, values: Floats, X: Floats, in_time: Ints | None) -> str:
    if quantity.label:
        return quantity.label
    if any(is_direction(name, values) for name in (quantity.name, quantity.standard_name)):
        return "circular"
    if len(values) < _FEWEST:
        return "continuous"
    if in_time is not None and all(_never_falls(own[in_time]) for own in X.T):
        return "cumulative"
    levels, counts = np.unique(values[:: len(values) // _SAMPLE + 1], return_counts=True)
    if len(levels) <= min(_MOST_LEVELS, counts.sum() / _VALUES_EACH) and _are_whole(levels):
        return "ordinal"
    ends = {"floor": counts, "ceiling": counts[::-1]}
    return " and ".join(end for end, own in ends.items() if _pile_up(own)) or "continuous"


def _kind(label: str, quantity: Quantity, X: Floats, values: Floats) -> Kind:
    if label == "circular":
        if (compass := _compass(values, False)) is None:
            raise InputError(
                f"{quantity.name!r} cannot be a direction: it goes from {values.min():g} to "
                f"{values.max():g}, and not from 0 to 360, from -180 to 180, or in radians."
            )
        return Circular(*compass)
    if label in ("ordinal", "category"):
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) > MOST_GIVEN_LEVELS:
            raise InputError(
                f"{quantity.name!r} has {len(levels):,} different values, which is too many for "
                f"the kind {label!r}. The most is {MOST_GIVEN_LEVELS}."
            )
        if label == "ordinal":
            return Ordinal(levels, counts / counts.sum())
        order = np.argsort(-counts, kind="stable")
        return Category(levels[order], counts[order] / counts.sum())
    if ends := [end for end in ("floor", "ceiling") if end in label]:
        return Piled([Limit.of(X, end == "floor") for end in ends])
    if not len(values):
        return Continuous()
    is_whole = len(values) >= _FEWEST and _are_whole(values)
    return Continuous(float(values.min()), float(values.max()), is_whole)


def _are_whole(values: Floats) -> bool:
    return all((part == part.round()).all() for part in (values[:10], values)) and bool(
        abs(values).max() < 2**52
    )


def _pile_up(counts: NDArray[Any]) -> bool:
    """At the first of some distinct values, which occur so often."""
    least = max(_FEWEST_PILED, _LEAST_PILED * counts.sum())
    return len(counts) > 3 and counts[0] >= max(least, _STANDING_OUT * counts[1:4].mean())


def _never_falls(series: Floats) -> bool:
    known = series[~np.isnan(series)]
    if len(known) < 2:
        return True
    steps = np.diff(known)
    if len(falls := np.flatnonzero(steps < 0)) > _MOST_RESETS * len(steps):
        return False
    are_resets = (known[falls + 1] >= 0) & (known[falls + 1] < _AFTER_A_RESET * known[falls])
    return bool(are_resets.all() and np.count_nonzero(steps > 0) > 2 * len(falls) + 2)


def _compass(values: Floats, is_guess: bool) -> tuple[float, float] | None:
    """The narrowest range that holds the values. A guess takes no codes of a few points for one."""
    if not len(values) or (is_guess and _are_whole(values) and abs(values).max() <= 36):
        return None
    low, high = values.min(), values.max()
    fits = (own for own in _COMPASSES if own[0] - 1e-3 <= low and high <= sum(own) + 1e-3)
    return next(fits, None)


def is_direction(name: Any, values: Floats) -> bool:
    """Whether the name says so, and the values bear that out."""
    return names.means("direction", name) and bool(_compass(values[~np.isnan(values)], True))


def is_percentage(quantity: Quantity, X: Floats) -> bool:
    """Whether its name says that it lies from 0 to 100, and its values bear that out."""
    if not _is_named("percentage", quantity):
        return False
    values = X[:, quantity.columns]
    return bool(np.fmin.reduce(values, None) >= 0 and 1.1 < np.fmax.reduce(values, None) <= 100)


def described(variables: Sequence[Variable]) -> list[str]:
    """A note for the summary, on those that are not continuous."""
    words = {"floor": "with a floor", "ceiling": "with a ceiling", "category": "a category"}
    words["floor and ceiling"] = "with a floor and a ceiling"
    groups = {label: [own.name for own in variables if own.label == label] for label in NAMES[1:]}
    parts = [f"{listed(own)} {words.get(label, label)}" for label, own in groups.items() if own]
    return [f"Kinds: {'; '.join(parts)}."] * bool(parts)
