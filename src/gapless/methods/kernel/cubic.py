"""Smooth functions of one variable, read between even nodes wherever that is safe.

Each cell has the cubic through its four nearest nodes. Its error is 3/128 of a fourth difference
for a function that the nodes resolve, and 3/8 of one even across a kink.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import kernel
from gapless.numerics.simd import item

# From the values at −1, 0, 1 and 2 to the coefficients, highest power first.
_COEFFICIENTS = np.linalg.inv(np.vander([-1.0, 0, 1, 2])).T
_ERROR_PER_DIFFERENCE = 3 / 8
_SECONDS_PER_VALUE = 1e-9
_BATCH = 128


class Nodes(NamedTuple):
    start: float
    step: float
    size: int

    @staticmethod
    def over(low: float, high: float, longest_step: float) -> Nodes:
        """The step is a power of two, so that no node is rounded, however far from 0 they lie."""
        step = 2.0 ** math.floor(math.log2(longest_step))
        return Nodes(low - low % step, step, int((high - low) / step) + 6)

    @property
    def places(self) -> Floats:
        return self.start + self.step * np.arange(self.size)


def interpolate(nodes: Nodes, values: Floats, allowed: Floats, z: Floats, out: Floats) -> Ints:
    """Write each row of values, at z, into a row of `out`. Returns the places in z that were left:
    those off the nodes, near a NaN, or where the error could be more than is `allowed` there."""
    cubics = np.full((len(values), nodes.size, 4), np.nan)
    fours = sliding_window_view(values, 4, axis=1)
    cubics[:, 1:-2] = (fours - fours[..., 1:2]) @ _COEFFICIENTS
    cubics[:, 1:-2, 3] = fours[..., 1]
    errors = _ERROR_PER_DIFFERENCE * abs(np.diff(values, 4))
    quiet = np.pad((errors <= allowed[:, 2:-2]).all(axis=0), (2, 3))
    cubics[:, ~(quiet[:-1] & quiet[1:])] = np.nan

    def task(part: slice) -> Ints:
        left = np.empty(part.stop - part.start, np.int64)
        which, work = (part.start, part.stop), (np.empty(_BATCH, np.int64), np.empty(_BATCH))
        count = _read(z, which, nodes.start, 1 / nodes.step, cubics, work, out, left)
        return left[:count].copy()

    return np.concatenate(threads.one_pass(task, len(z), out.size * _SECONDS_PER_VALUE))


@kernel
def _read(
    z: Floats,
    which: tuple[int, int],
    start: float,
    inverse_step: float,
    cubics: Floats,
    work: tuple[Ints, Floats],
    out: Floats,
    left: Ints,
) -> int:
    """The first and the last cell are NaN, and stand for all beyond."""
    cells, places = work
    last, count = cubics.shape[1] - 1.0, 0
    for first in range(which[0], which[1], _BATCH):
        batch = z[first : min(first + _BATCH, which[1])]
        for i in range(len(batch)):
            t = (batch[i] - start) * inverse_step
            t = t if (t > 0) & (t < last) else 0.0
            cells[i], places[i] = 4 * np.int64(t), t - np.floor(t)
        for row in range(len(out)):
            table, values = cubics[row], out[row, first:]
            for i in range(len(batch)):
                at, t = cells[i], places[i]
                value = (item(table, (0, at)) * t + item(table, (0, at + 1))) * t
                values[i] = (value + item(table, (0, at + 2))) * t + item(table, (0, at + 3))
        values, gaps = out[0, first:], 0
        for i in range(len(batch)):
            gaps += values[i] != values[i]
        for i in range(len(batch) if gaps else 0):
            left[count] = first + i
            count += values[i] != values[i]
    return count
