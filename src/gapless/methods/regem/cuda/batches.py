"""Works through the patterns in batches of like size, on the card and on the host in turn.

The card inverts G_mm at every node, and sends back the curves. The host searches them for h, with
the same code as without a card, and sends the factors that interpolate at that h. The card then
makes the fills and the residual covariance. It inverts the next batch while the host searches.
"""

import itertools
import threading
from collections.abc import Iterator

import cupy
import cupyx
import numpy as np

from gapless.methods.regem import resolvent_search
from gapless.methods.regem.cuda.algebra import Algebra, Batch
from gapless.methods.regem.estimates import Advance, Estimates
from gapless.methods.regem.resolvent_search import Spectrum
from gapless.methods.regem.sample import Sample
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.numerics.cuda import card
from gapless.numerics.patterns import Patterns
from gapless.numerics.simd import padded

# Matrices are filled up to a multiple of so many rows, which the tensor cores like.
_ROWS = 16
# A stack of this many values, 2 GiB, keeps the card busy while Python queues the next.
_MOST_VALUES = 2**28
# So many patterns at most make a batch, which bounds the pinned memory of their curves.
_MOST_PATTERNS = 2048
# Two batches have two stacks each, and the fills of one take up to as much again.
_STACKS = 8


def room(sample: Sample, widest: int, nodes: int) -> int:
    """How many values each stack of a batch may hold; 0 if the card is too small for the job."""
    p = len(sample.C)
    shared = (nodes + 4) * p * p + int(sample.patterns.first_cell[-1])
    values = min((card.free_bytes() // 8 - shared) // (_STACKS + 2), _MOST_VALUES)
    return values if values >= nodes * max(padded(widest, _ROWS) ** 2, p) else 0


def solve(
    sample: Sample,
    spectrum: Spectrum,
    filters: Floats,
    which: Ints,
    room: int,
    out: Estimates,
    advance: Advance,
) -> Ints:
    """As `resolvent.solve`. `filters` holds the eigenvalues of G at each node, (p, nodes)."""
    patterns, nodes = sample.patterns, filters.shape[1]
    algebra = Algebra(sample, spectrum, filters, room, out)
    search = _Search(spectrum, patterns, int(patterns.widths[which].max()), out)
    planned = list(_batches(patterns, which, nodes, len(sample.C), room))
    largest = max(len(part) * nodes * size**2 for part, size in planned)
    stacks = itertools.cycle([cupy.empty((2, largest)) for _ in planned[:2]])
    left = []

    def finish(batch: Batch) -> None:
        factors, solved = search.run(batch)
        algebra.add(batch, factors, solved)
        left.append(batch.which[~solved])
        advance(int(solved.sum()))

    waiting = None
    for part, size in planned:
        started = algebra.invert(part, size, next(stacks))
        if waiting:
            finish(waiting)
        waiting = started
    assert waiting
    finish(waiting)
    algebra.write()
    return np.sort(np.concatenate(left))


def _batches(
    patterns: Patterns, which: Ints, nodes: int, p: int, room: int
) -> Iterator[tuple[Ints, int]]:
    """Patterns with about as many gaps and records each, and the size of their matrices."""
    sizes = -(-patterns.widths[which] // _ROWS) * _ROWS
    kinds = 64 * sizes + np.log2(patterns.repeats[which]).astype(int)
    for kind in np.unique(kinds).tolist():
        alike, size = which[kinds == kind], kind // 64
        most = min(room // (nodes * max(size**2, p)), _MOST_PATTERNS)
        for part in np.array_split(alike, -(-len(alike) // most)):
            yield part, size


class _Search:
    """`resolvent_search` on all of the host's threads."""

    def __init__(self, spectrum: Spectrum, patterns: Patterns, widest: int, out: Estimates) -> None:
        self.spectrum, self.patterns, self.widest, self.out = spectrum, patterns, widest, out
        self.local = threading.local()

    def run(self, batch: Batch) -> tuple[Floats, Bools]:
        """The factors of each pattern, and whether it is solved."""
        spectrum, which, local = self.spectrum, batch.which, self.local
        p, nodes = len(spectrum.variances), len(spectrum.window.nodes)
        factors = cupyx.empty_pinned((len(which), batch.size, 2, nodes))
        solved = np.empty(len(which), bool)

        def task(part: slice) -> None:
            if not hasattr(local, "space"):
                local.space = resolvent_search.work_space(p, self.widest, nodes)
            resolvent_search.settle_each(
                *(spectrum, self.patterns, which[part], batch.curves[part], local.space),
                *(self.out, factors[part], solved[part]),
            )

        batch.arrived.synchronize()
        seconds = len(which) * batch.size * (8e-7 if spectrum.rules.individual else 4e-8)
        threads.each(task, threads.split(len(which), seconds))
        return factors, solved
