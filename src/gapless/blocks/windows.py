"""Windows along the records, each blended into its neighbours, and the sample that is fitted."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapless.data.clock import Clock
from gapless.methods.fill import timeline
from gapless.methods.fill.division import Division
from gapless.numerics.arrays import Bools, Floats, Ints

# A window reads at least this many records beyond its own, or this share of its length.
_CONTEXT, _CONTEXT_SHARE = 24, 1 / 16
# On either side of the cut between two windows, this many records get a mean of both fills.
SHARED = 8
# A window of tiles also reads this many runs, of this many records, spread over the whole series.
_ANCHORS, _ANCHOR = 8, 8
# The sample for a single model has at most this many records, in up to this many stretches.
_MOST_SAMPLED, _STRETCHES = 40_000, 16

# Calls a function with these arguments: now, or as a task of Dask's.
Runner = Callable[..., Any]


def now(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class Span(NamedTuple):
    """A block's own range along one dimension, within the range that it reads."""

    low: int
    start: int
    stop: int
    high: int

    @property
    def read(self) -> Ints:
        """Around a circle, these may lie beyond either end."""
        return np.arange(self.low, self.high)

    @property
    def own(self) -> slice:
        """Among those that are read."""
        return slice(self.start - self.low, self.stop - self.low)

    @property
    def size(self) -> int:
        return self.stop - self.start


def spans(length: int, size: int, margin: int, wraps: bool = False) -> list[Span]:
    """All but the last have this size, as Zarr's chunks must."""
    cores = [(start, min(start + size, length)) for start in range(0, length, size)]
    if wraps:
        return [Span(start - margin, start, stop, stop + margin) for start, stop in cores]
    return [Span(max(a - margin, 0), a, b, min(b + margin, length)) for a, b in cores]


class Part(NamedTuple):
    """A fill of some records, which lie along the first axis."""

    values: NDArray[Any]
    stderr: NDArray[Any]
    filled: NDArray[Any]

    def cut(self, records: slice) -> Part:
        return Part(*(array[records].copy() for array in self))

    def without(self, unwanted: Bools) -> Part:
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


def cut(division: Division, clock: Clock) -> list[Span]:
    """A short last one reads further back, so that it rests on as many records as the others."""
    n, size = division.records, max(division.window, 2 * SHARED)
    # It must also see far enough to tell that a gap is too long.
    context = max(_CONTEXT, int(size * _CONTEXT_SHARE), SHARED + int(clock.longest or 0) + 1)
    *first, last = spans(n, size, context * (clock.time is not None or clock.longest is not None))
    return [*first, last._replace(low=max(min(last.low, n - size), 0))]


def stitched(parts: Iterable[Any], windows: list[Span], run: Runner = now) -> Iterator[Any]:
    """From each window's `Part` for all that it reads, to the one for its own records."""

    def version(part: Any, k: int, start: int, stop: int) -> Any:
        if part is None or not windows[k].low <= start < stop <= windows[k].high:
            return None
        return run(Part.cut, part, slice(start - windows[k].low, stop - windows[k].low))

    parts = iter(parts)
    before, own = None, next(parts)
    for k, (_, start, stop, _) in enumerate(windows):
        after = next(parts, None)
        yield (
            own
            if len(windows) == 1
            else run(
                blended,
                version(own, k, start, stop),
                version(before, k - 1, start, min(start + SHARED, stop)),
                version(after, k + 1, stop - SHARED, stop),
            )
        )
        before, own = own, after


class Stretch(NamedTuple):
    """A window's records, among a few from the rest of the series.

    Those tell how a variable goes with its neighbours when this window lacks it throughout.
    """

    records: Ints
    own: slice  # the window's place among them
    time: Floats | None  # of them all
    clock: Clock  # of the window


def stretch(window: Span, n: int, clock: Clock) -> Stretch:
    starts = np.linspace(0, max(n - _ANCHOR, 0), _ANCHORS).astype(np.int64)
    records = np.union1d(window.read, np.add.outer(starts, np.arange(min(_ANCHOR, n))))
    first = int(records.searchsorted(window.low))
    time = _squeezed(clock.of_records(records).time, records)
    own = slice(first, first + len(window.read))
    return Stretch(records, own, time, clock.of_records(window.read))


def _squeezed(time: Floats | None, records: Ints) -> Floats | None:
    """The times of some records, with each break between their runs as short as an anchor."""
    if time is None or (np.diff(records) == 1).all():
        return time
    apart, most = np.diff(time), _ANCHOR * timeline.usual_step(time)
    apart = np.where(np.diff(records) > 1, apart.clip(-most, most), apart)
    return time[0] + np.append(0, np.cumsum(apart))


def glance(division: Division, timed: bool) -> Ints:
    """The records that tell the kinds of large data. Those of a grid lie in its middle window."""
    if not division.is_tiled:
        return sample(division, timed)
    length = min(division.window, division.records)
    count = min(max(division.sample // division.variables, 4), length)
    places = (np.arange(count) + 0.5) * length / count
    return (division.records - length) // 2 + places.astype(np.int64)


def sample(division: Division, timed: bool) -> Ints:
    """The records that a single model is fitted to: stretches that are spread evenly."""
    n, count = division.records, min(division.window, _MOST_SAMPLED)
    stretches = max(min(_STRETCHES, count // 200), 1) if timed else min(4 * _STRETCHES, count)
    length = count // stretches
    starts = ((np.arange(stretches) + 0.5) * n / stretches - length / 2).astype(np.int64)
    return (starts[:, None] + np.arange(length)).ravel()
