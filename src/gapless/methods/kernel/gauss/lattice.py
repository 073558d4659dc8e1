"""The lattice path: spread the samples onto nodes, blur those, and read them back at the queries.

Beside each sum comes a bound on its error: a number for the term, which `window` measured, times
the sum of the samples' magnitudes under a wider Gaussian. That sum is only tallied, in coarse
cells, with each pair of cells taken at its least distance.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapless.methods.kernel.gauss import bands, grid, line
from gapless.methods.kernel.gauss.lattice_kernels import (
    Frame,
    batch,
    read_points,
    spread_points,
)
from gapless.methods.kernel.gauss.moments import (
    Box,
    Grid,
    Moments,
    Term,
    contractions,
    highest_order,
)
from gapless.methods.kernel.gauss.window import ENVELOPE, NODES, Window, design
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints, offsets
from gapless.numerics.simd import aligned

MOST_DIMENSIONS = 4
# The side of the tally's cells, in bandwidths, at most.
_CELL = 0.85
# Below this step the blur is quicker by way of a coarser lattice, as in `grid`.
_TWO_STAGES_BELOW = 0.28


class Layout(NamedTuple):
    """The terms with fixed centres turned into channels, which leaves moments about the query."""

    channels: tuple[Term, ...]
    terms: tuple[Term, ...]


@functools.cache
def _layout(terms: tuple[Term, ...], anchored: tuple[bool, ...]) -> Layout:
    def part(exponents: tuple[int, ...], fixed: bool) -> tuple[int, ...]:
        return tuple(
            power * (flag == fixed) for power, flag in zip(exponents, anchored, strict=True)
        )

    wanted = [(column, part(exponents, True)) for column, exponents in terms]
    channels = tuple(dict.fromkeys(wanted))
    free = (part(exponents, False) for _, exponents in terms)
    return Layout(channels, tuple(zip(map(channels.index, wanted), free, strict=True)))


def layout(moments: Moments) -> Layout:
    return _layout(moments.terms, tuple((moments.centre == moments.centre).tolist()))


def window_for(moments: Moments, step: float) -> Window:
    return design(step, highest_order(layout(moments).terms))


def point_seconds(moments: Moments) -> tuple[float, float]:
    """What it costs to spread one sample, and to read one query."""
    plan, rows = layout(moments), NODES ** (len(moments.h) - 1)
    reads = len(contractions(plan.terms)[0]) * rows * 4e-10 + len(plan.terms) * 1.5e-9
    return 3e-9 * len(moments.h) + len(plan.channels) * rows * 9e-10, 3e-9 * len(moments.h) + reads


def node_values(moments: Moments, extent: Floats, step: float) -> float:
    """How many doubles a lattice takes over this extent, in bandwidths."""
    counts = (np.maximum(extent, 0) / step + NODES).tolist()
    return len(layout(moments).channels) * math.prod(counts[:-1]) * (counts[-1] + 16)


def node_seconds(moments: Moments, extent: Floats, step: float) -> float:
    """What the blur costs."""
    taps = 2 * moments.reach / max(step, _TWO_STAGES_BELOW) + 20
    bands_seconds = 1e-8 * (np.maximum(extent, 0).sum() / step) * (2 * moments.reach / step + 32)
    per_value = len(extent) * taps * bands.SECONDS_PER_TAP + 4e-9
    return 4e-4 + node_values(moments, extent, step) * per_value + float(bands_seconds)


@dataclass(frozen=True, eq=False)
class Spread:
    """Samples on a lattice."""

    moments: Moments  # about the query, of the channels
    window: Window
    frame: Frame
    values: Floats
    tally: Floats  # Σ |column 0|, and Σ |the other columns|
    magnitudes: Floats  # of each channel's monomial, at most

    def errors(self, on_grid: bool) -> Floats:
        """For each term, the bound on its error as a share of the blurred tally."""
        missed = self.window.spread_errors if on_grid else self.window.read_errors
        exponents = np.array([exponents for _, exponents in self.moments.terms])
        sizes = self.window.sizes[exponents]
        units = (self.moments.h / self.moments.scale) ** exponents
        shares = sizes.prod(axis=1) * (missed[exponents] / sizes).sum(axis=1)
        return shares * units.prod(axis=1) * self.magnitudes[[c for c, _ in self.moments.terms]]


def spread(points: Floats, columns: Floats, box: Box, moments: Moments, step: float) -> Spread:
    """Spread the samples that lie in the box."""
    plan = layout(moments)
    window = window_for(moments, step)
    n = points.shape[1]
    frame = _frame(box, box.low, moments.h, step)
    channels, plain = _channels(points, columns, moments, plan)
    seconds = n * point_seconds(moments)[0]
    size = len(channels) * int(frame.shape.prod())

    def blank() -> tuple[Floats, Floats]:
        tally = bands.empty(2, _cell_counts(frame), zeroed=True)
        return bands.empty(len(channels), frame.shape.tolist(), zeroed=True), tally

    def task(
        samples: slice, slab: tuple[int, int], into: tuple[Floats, Floats]
    ) -> tuple[Floats, Floats]:
        which = (samples.start, samples.stop)
        flat = (_flat(into[0]), _flat(into[1]))
        work = batch(len(points), 1, 0)
        spread_points(points, channels, plain, which, frame, slab, window.spread, work, flat)
        return into

    cells = int(frame.shape[0]) - NODES
    if line.suits(frame, n):
        values, tally = line.spread(points[0], channels, plain, frame, window.spread)
    elif size * threads.count() * 1e-9 < seconds / 4:  # Each thread fills a lattice of its own.
        parts = threads.split(n, min(seconds, threads.SHORTEST_TASK * threads.count()))
        results = threads.imap(lambda part: task(part, (0, cells), blank()), parts)
        values, tally = next(results)
        for more, more_tally in results:
            values += more
            tally += more_tally
    else:  # Neighbouring slabs share nodes, so the even ones go first and then the odd ones.
        values, tally = blank()
        slabs = _slabs(points, frame, cells, seconds)
        for turn in slabs[::2], slabs[1::2]:
            threads.each(lambda slab: task(slice(0, n), slab, (values, tally)), turn)
    furthest = np.maximum(box.high - moments.centre, moments.centre - box.low) / moments.scale
    magnitudes = np.prod(furthest ** np.array([powers for _, powers in plan.channels]), axis=1)
    return Spread(moments._replace(terms=plan.terms), window, frame, values, tally, magnitudes)


def _channels(
    points: Floats, columns: Floats, moments: Moments, plan: Layout
) -> tuple[Floats, Ints]:
    """The channels, and which of them are the plain columns."""
    plain = np.array([i for i, (_, exponents) in enumerate(plan.channels) if not any(exponents)])
    if len(plain) == len(plan.channels):
        return columns[: len(plain)], plain
    channels = np.empty((len(plan.channels), points.shape[1]))
    for channel, (column, exponents) in zip(channels, plan.channels, strict=True):
        channel[:] = columns[column]
        for k in np.repeat(np.arange(len(points)), exponents):
            channel *= (points[k] - moments.centre[k]) / moments.scale[k]
    return channels, plain


def _slabs(points: Floats, frame: Frame, cells: int, seconds: float) -> list[tuple[int, int]]:
    """Ranges of the first axis's cells with equal shares of the samples, at least NODES thick."""
    tasks = 2 * len(threads.split(threads.count(), seconds / 2))
    edges = [0]
    some = points[0, :: max(points.shape[1] // 1000, 1)]
    places = np.sort(
        ((some - frame.origin[0]) * frame.inverse_step[0] - frame.first[0]).clip(0, cells)
    )
    for place in places[len(places) * np.arange(1, tasks) // tasks] if tasks > 2 else []:
        if edges[-1] + max(NODES, 2**frame.shift) <= place < cells:
            edges.append(int(place))
    return list(itertools.pairwise([*edges, cells]))


def _frame(box: Box, origin: Floats, h: Floats, step: float) -> Frame:
    shift = max(int(math.log2(_CELL / step)), 0)
    inverse = 1 / (h * step)
    first = np.floor((box.low - origin) * inverse / 2**shift - 1e-6) * 2**shift
    shape = (
        (np.maximum((box.high - origin) * inverse - first, 0) + 1e-6).astype(np.int64) + NODES + 1
    )
    strides = np.array([_strides(shape.tolist()), _strides(((shape >> shift) + 1).tolist())])
    rows = np.zeros(1, np.int64)
    for stride in strides[0, 1:-1]:
        rows = np.add.outer(rows, stride * np.arange(NODES)).ravel()
    return Frame(origin, inverse, first, shape, shift, strides, rows)


def _strides(shape: list[int]) -> list[int]:
    lengths = [*shape[:-1], bands.row_length(shape[-1])]
    return [math.prod(lengths[k + 1 :]) for k in range(len(shape))]


def _flat(array: Floats) -> Floats:
    return array.reshape(len(array), -1)


def _cell_counts(frame: Frame) -> list[int]:
    return [(count >> frame.shift) + 1 for count in frame.shape.tolist()]


def _nodes(frame: Frame, step: float) -> list[Floats]:
    """In bandwidths from the origin."""
    lowest = (first - (NODES // 2 - 1) for first in frame.first)
    return [(low + np.arange(count)) * step for low, count in zip(lowest, frame.shape, strict=True)]


def _cells(frame: Frame, step: float) -> list[Floats]:
    """The centres of the tally's cells, in bandwidths from the origin."""
    pairs = zip(frame.first, _cell_counts(frame), strict=True)
    return [(first + (np.arange(count) + 0.5) * 2**frame.shift) * step for first, count in pairs]


def _blurred_tally(source: Spread, frame: Frame) -> Floats:
    step, last = source.window.step, len(frame.shape) - 1
    side = step * 2**frame.shift

    def entries(x: Floats, z: Floats) -> Floats:
        return np.exp(np.maximum(abs(x - z) - side, 0) ** 2 * (-0.5 / ENVELOPE))[None]

    pairs = enumerate(zip(_cells(source.frame, step), _cells(frame, step), strict=True))
    radius = source.moments.reach + side
    return bands.apply(
        source.tally, [bands.band(x, z, radius, entries, k == last) for k, (x, z) in pairs]
    )


class Blurred:
    """A lattice that is ready to be read at points in a box.

    Further out the sums are 0: truly if the box is `complete`, else with an infinite bound.
    """

    def __init__(self, source: Spread, box: Box, complete: bool) -> None:
        self._beyond = 0.0 if complete else math.inf
        moments, window = source.moments, source.window
        self._frame = _frame(box, source.frame.origin, moments.h, window.step)
        x, z = _nodes(source.frame, window.step), _nodes(self._frame, window.step)
        values, variance = source.values, 1 - 2 * window.variance
        if window.step < _TWO_STAGES_BELOW:
            variance /= 2
            matrices, x = grid.descent(x, z, variance, variance, moments.reach)
            values = bands.apply(values, matrices)
        self._values = bands.apply(values, grid.blur(x, z, variance, moments.reach))
        self._tally = _blurred_tally(source, self._frame)
        levels = contractions(moments.terms)
        starts = offsets(np.array([len(level) for level in levels]))
        # A later axis's sources are numbered among all the steps.
        later = (
            level + np.array([start, 0]) for level, start in zip(levels[1:], starts, strict=False)
        )
        self._program = np.vstack([levels[0], *later]), starts
        units = (moments.h / moments.scale)[:, None] ** np.arange(len(window.read))
        self._weights = aligned(*units.shape, *window.read.shape[1:])
        self._weights[:] = window.read * units[..., None, None]
        self.errors = source.errors(on_grid=False)

    def read(self, z: Floats, queries: slice, out: Floats) -> None:
        """Write the terms at these of the queries z, (d, q), then the two tallies, into rows."""
        space = batch(len(z), self._weights.shape[1], self._program[1][-2])
        lattice = (_flat(self._values), _flat(self._tally))
        which = (queries.start, queries.stop)
        read_points(
            z, which, lattice, self._frame, self._weights, self._program, space, self._beyond, out
        )


class Raised:
    """A lattice that is ready to be taken onto a grid."""

    def __init__(self, source: Spread, targets: Grid, box: Box) -> None:
        moments, window, origin = source.moments, source.window, source.frame.origin
        x = _nodes(source.frame, window.step)
        z = grid.in_bandwidths(targets, origin, moments.h)
        matrices, nodes = grid.descent(x, z, 0.5 - window.variance, 0.5, moments.reach)
        self.sums = grid.ascend(bands.apply(source.values, matrices), nodes, z, moments)
        frame = _frame(box, origin, moments.h, window.step)
        self._tally = _blurred_tally(source, frame)
        self._cells = [
            ((axis / window.step - first) / 2**frame.shift).clip(0, count - 1).astype(np.int64)
            for axis, first, count in zip(z, frame.first, _cell_counts(frame), strict=True)
        ]
        self._cells[-1] = np.pad(
            self._cells[-1], (0, bands.row_length(len(z[-1])) - len(z[-1])), "edge"
        )
        self.errors = source.errors(on_grid=True)

    def tallies(self, rows: slice) -> Floats:
        """The two tallies on a strip of the grid, laid out as its sums are."""
        strip = self._tally.take(self._cells[0][rows], axis=1)
        for k in range(len(self._cells) - 1, 0, -1):
            strip = strip.take(self._cells[k], axis=k + 1, mode="clip")
        return strip
