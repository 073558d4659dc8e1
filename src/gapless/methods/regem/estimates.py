"""What the E step hands back, whichever path computed it, and the loop that collects it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gapless.methods.regem.sample import Sample
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.patterns import add_blocks

# Told how many more patterns are done.
Advance = Callable[[int], None]


class Estimates(NamedTuple):
    """In scaled units. `Patterns` numbers the cells and the slots."""

    fills: Floats  # for each cell
    variance: Floats  # for each slot: the diagonal of S
    peff: Floats  # for each slot
    parameter: Floats  # for each slot: the ridge parameter h, or the truncation q
    residual: Floats  # the lower triangle of Σ S over the records


def blank(sample: Sample, parameter: Floats | None = None) -> Estimates:
    cells = sample.patterns.first_cell[-1]
    slots = len(sample.patterns.variables)
    parameter = np.ones(slots) if parameter is None else parameter
    residual = np.zeros(sample.C.shape)
    return Estimates(np.empty(cells), np.empty(slots), np.empty(slots), parameter, residual)


def collect(
    solve: Callable[[Ints, Floats], Ints],
    which: Ints,
    seconds: Floats,
    sample: Sample,
    out: Estimates,
    advance: Advance,
) -> Ints:
    """Run `solve` over these patterns on all threads, and return the ones that it left.

    `solve(patterns, blocks)` writes cells and slots itself, lays the S of those that it solves end
    to end in `blocks`, and returns them. The blocks are added in order, so that the sum does not
    depend on the threads, and all those waiting at one time take about as much room as the data.
    """
    sizes = sample.patterns.widths[which] ** 2
    room = max((sample.Z.size + sample.C.size) // (4 * threads.count()), 2**15)

    def task(part: slice) -> tuple[Ints, Floats]:
        blocks = np.empty(sizes[part].sum())
        return solve(which[part], blocks), blocks

    left = np.zeros(sample.patterns.size, bool)
    left[which] = True
    for solved, blocks in threads.imap(
        task, threads.split_unevenly(seconds, int(sizes.sum()) // room)
    ):
        add_blocks(out.residual, sample.patterns, solved, blocks)
        left[solved] = False
        advance(len(solved))
    return left.nonzero()[0]
