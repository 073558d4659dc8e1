"""Records that are too many for memory: a sample to fit to, and windows that the model fills."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapless.api import fill_input, fitting
from gapless.api.fill_result import Filled, FillResult
from gapless.errors import InputError
from gapless.methods.fill import timeline
from gapless.numerics.arrays import Bools, Floats, Ints

# A window reads so many records beyond its own, and shares the nearest few with its neighbour.
CONTEXT, SHARED = 24, 8
_FEWEST, _MOST, _STRETCHES = 64, 40_000, 16


class Part(NamedTuple):
    """A fill of some records, which lie along the first axis."""

    values: NDArray[Any]
    stderr: NDArray[Any]
    filled: NDArray[Any]

    def cut(self, records: slice) -> "Part":
        return Part(*(array[records].copy() for array in self))

    def without(self, unwanted: Bools) -> "Part":
        lost = self.filled & unwanted
        values, stderr = (np.where(lost, np.nan, part) for part in self[:2])
        return Part(values, stderr, self.filled & ~lost)


def blended(own: Part, before: Part | None, after: Part | None) -> Part:
    """With the neighbours' versions of its first and last records. At a seam both count alike."""
    for other, first in (before, True), (after, False):
        if other is None or not (count := len(other.values)):
            continue
        here = slice(count) if first else slice(len(own.values) - count, None)
        ramp = 0.5 - (np.arange(count) + 0.5) / (2 * SHARED)
        weights = np.expand_dims(ramp if first else ramp[::-1], tuple(range(1, own.values.ndim)))
        both = own.filled[here] & other.filled
        for mine, theirs in zip(own[:2], other[:2], strict=True):
            with np.errstate(invalid="ignore"):
                np.copyto(mine[here], mine[here] + weights * (theirs - mine[here]), "unsafe", both)
    return own


@dataclass(frozen=True, eq=False)
class Clock:
    """The records' times, and the longest gap that may be filled."""

    time: Floats | None
    longest: float | None  # in steps

    @staticmethod
    def of(time: Any, n: int, max_gap: Any) -> "Clock":
        when, axes = fill_input.times(time, n)
        if when is not None and not ((steps := np.diff(when)) > 0).all() and not (steps < 0).all():
            raise InputError("Data that are filled in pieces must be sorted by their time.")
        return Clock(when, None if max_gap is None else fill_input.longest(when, axes, max_gap))

    @property
    def context(self) -> int:
        """Enough to see that a gap is too long."""
        return max(CONTEXT, SHARED + int(self.longest or 0) + 1)

    def of_records(self, records: Ints | slice) -> "Clock":
        return Clock(None if self.time is None else self.time[records], self.longest)

    def unwanted(self, gaps: Bools) -> Bools:
        if self.longest is None:
            return np.zeros(gaps.shape, bool)
        return fill_input.too_long(gaps.reshape(len(gaps), -1), self.time, self.longest).reshape(
            gaps.shape
        )

    def squeezed(self, records: Ints, steps: int = 2 * CONTEXT) -> Floats | None:
        """Its times, which are those of these records, with each break cut to so many steps."""
        if self.time is None or len(self.time) < 2:
            return self.time
        apart = np.diff(self.time)
        most = steps * timeline.usual_step(self.time)
        return np.append(
            0, np.cumsum(np.where(np.diff(records) > 1, apart.clip(-most, most), apart))
        )


def sample(n: int, p: int, cells: int, timed: bool) -> Ints:
    """Stretches of records that are spread evenly; or all, if they are few."""
    count = int(np.clip(cells // p, _FEWEST, _MOST))
    if n <= count:
        return np.arange(n)
    stretches = max(min(_STRETCHES, count // 200), 1) if timed else min(4 * _STRETCHES, count)
    length = count // stretches
    starts = ((np.arange(stretches) + 0.5) * n / stretches - length / 2).astype(np.int64)
    return (starts[:, None] + np.arange(length)).ravel()


def part_of(result: Filled, clock: Clock) -> Part:
    cells = result._cells
    whole = Part(cells.at(0.0), cells.errors(), cells.filled)
    return whole.without(clock.unwanted(np.isnan(cells.matrix.X)))


def filled(fitted: FillResult, window: Any, clock: Clock) -> Filled:
    """By the sample's model, unless it took for empty or constant what varies in this window."""
    time = False if clock.time is None else clock.time
    result = fitted.model.fill(window, time=time)
    job = fitted._cells.job
    cells = result._cells
    others, constants = cells.matrix.X[:, ~job.modelled], job.constants[~job.modelled]
    if not ((others != constants) & ~np.isnan(others)).any():
        return result
    places = fitted._cells.matrix
    matrix = dataclasses.replace(cells.matrix, lonlat=places.lonlat, layers=places.layers)
    return fitting.on_matrix(matrix, fitted._options)
