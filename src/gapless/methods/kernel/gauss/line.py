"""The lattice's spreading along one axis, where each cell holds many points.

A node's weight is a polynomial in the point's place t in its cell. So a cell need only sum its
samples' powers of t, which is one register, and the eight nodes follow from those sums.
"""

import numpy as np

from gapless.methods.kernel.gauss import bands
from gapless.methods.kernel.gauss.lattice_kernels import Frame
from gapless.methods.kernel.gauss.window import NODES
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inline, inner, kernel
from gapless.numerics.simd import Lanes, aligned, load_eight, padded, store

# With fewer points than this in a cell, the work on cells outweighs what the points save.
_CROWDED = 16
_BATCH = 128
# Row b is 1 where the power, from 7 down to 0, has bit b.
_BITS = (np.arange(NODES)[::-1] >> np.arange(3)[:, None] & 1).astype(float)


def suits(frame: Frame, points: int) -> bool:
    return len(frame.shape) == 1 and points > _CROWDED * frame.shape[0]


def spread(
    x: Floats, channels: Floats, plain: Ints, frame: Frame, polynomials: Floats
) -> tuple[Floats, Floats]:
    """The nodes and the tally, as `lattice_kernels.spread_points` makes them."""
    cells = int(frame.shape[0]) - NODES
    tallied = np.zeros(padded(len(channels), 2))
    tallied[plain[1:]] = 1

    def task(part: slice) -> tuple[Floats, Floats]:
        sums = aligned(len(tallied), cells + 1, NODES)
        sizes = np.zeros(cells + 1)
        which = part.start, part.stop
        _sum_powers(x, which, channels, tallied, frame, _work(), (sums, sizes))
        return sums, sizes

    parts = zip(*threads.one_pass(task, len(x), len(x) * len(channels) * 1e-9), strict=True)
    sums, sizes = (np.sum(part, axis=0) for part in parts)
    values = bands.empty(len(channels), [cells + NODES], zeroed=True)
    shares = sums @ polynomials
    for node in range(NODES):
        values[:, node : node + cells] += shares[: len(channels), :cells, node]
    tally = bands.empty(2, [((cells + NODES) >> frame.shift) + 1])
    for row, column in zip(tally, (sums[plain[0], :, -1], sizes), strict=True):
        row[:] = np.bincount(np.arange(cells) >> frame.shift, column[:cells], len(row))
    return values, tally


_Work = tuple[Ints, Floats, Floats]  # a batch's cells and places, and _BITS


def _work() -> _Work:
    return np.empty(_BATCH, np.int64), np.empty(_BATCH), _BITS


@inner
def _locate(x: Floats, frame: Frame, cells: Ints, places: Floats) -> None:
    origin, inverse, first = frame.origin[0], frame.inverse_step[0], frame.first[0]
    outside = float(frame.shape[0] - NODES)
    for i in range(len(x)):
        t = (x[i] - origin) * inverse - first
        t = t if (t >= 0) & (t < outside) else outside
        cells[i] = np.int64(t)
        places[i] = t - np.floor(t) - 0.5


@inline
def _loaded(bits: Floats) -> tuple[Lanes, Lanes, Lanes]:
    return load_eight(bits, (0,)), load_eight(bits, (1,)), load_eight(bits, (2,))


@inline
def _powers(t: float, bits: tuple[Lanes, Lanes, Lanes]) -> Lanes:
    (one, two, four), square = bits, t * t
    low = (one * t + (1.0 - one)) * (two * square + (1.0 - two))
    return low * (four * (square * square) + (1.0 - four))


@kernel
def _sum_powers(
    x: Floats,
    samples: tuple[int, int],
    channels: Floats,
    tallied: Floats,
    frame: Frame,
    work: _Work,
    out: tuple[Floats, Floats],
) -> None:
    """Two channels share a loop, which halves its time. An odd one is paired with a spare row."""
    cells = work[0]
    places = work[1]
    bits = _loaded(work[2])
    sums, sizes = out
    for start in range(samples[0], samples[1], _BATCH):
        count = min(_BATCH, samples[1] - start)
        _locate(x[start : start + count], frame, cells, places)
        for c in range(0, len(channels), 2):
            a = channels[c, start:]
            b = channels[min(c + 1, len(channels) - 1), start:]
            of_a, of_b, tally_a, tally_b = sums[c], sums[c + 1], tallied[c], tallied[c + 1]
            for i in range(count):
                at, powers = (cells[i],), _powers(places[i], bits)
                store(of_a, at, load_eight(of_a, at) + powers * a[i])
                store(of_b, at, load_eight(of_b, at) + powers * b[i])
                sizes[np.uint64(cells[i])] += tally_a * abs(a[i]) + tally_b * abs(b[i])
