"""What `resolvent_kernel` does to one pattern, done on the card to a batch of them.

As there, G is scaled by s = μ + λ_min, so that the inverse of its block G_mm is T / s.
"""

from typing import Any, NamedTuple

import cupy
import cupyx
import numpy as np

from gapless.methods.regem.estimates import Estimates
from gapless.methods.regem.resolvent_search import DIAGONAL, LOG_DET, TRACE, Spectrum
from gapless.methods.regem.sample import Sample
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.numerics.cuda import card, stacks
from gapless.numerics.cuda.card import OnCard

_THREADS = 128


class Batch(NamedTuple):
    """Patterns whose matrices are filled up to one size, by rows and columns of the identity."""

    which: Ints
    size: int
    slots: Ints  # (patterns, size). The filling repeats a pattern's last slot.
    missing: OnCard  # the variable of each of those slots, or −1 for the filling
    roots: OnCard  # (patterns · nodes, size, size): X, with Xᵀ X = T / s
    inverses: OnCard  # the lower triangle of T / s
    curves: Floats  # as `resolvent_search` reads them, once the event `arrived` has passed
    arrived: Any


class Algebra:
    """Holds G at every node, and the fills and the residual covariance as they grow."""

    def __init__(
        self, sample: Sample, spectrum: Spectrum, filters: Floats, room: int, out: Estimates
    ) -> None:
        self.sample, self.room, self.out = sample, room, out
        self.widths, self.repeats = sample.patterns.widths, sample.patterns.repeats
        self.p, self.nodes = filters.shape
        self.lanes = len(spectrum.window.nodes)  # On the host the nodes fill whole registers.
        self.mu = cupy.asarray(spectrum.window.nodes[: self.nodes])
        self.scale = self.mu + spectrum.bottom
        self.log_det = cupy.asarray(-np.log(filters).sum(axis=0))
        V, self.table = card.upload(spectrum.V)[:, : self.p], cupy.empty((self.p, *filters.shape))
        for node, eigenvalues in enumerate(cupy.asarray(filters.T)):
            self.table[:, :, node] = (V * eigenvalues) @ V.T
        self.residual = card.upload(out.residual)
        # One more cell takes whatever belongs in none.
        self.fills = cupy.append(card.upload(out.fills), cupy.zeros(1))

    def invert(self, which: Ints, size: int, space: OnCard) -> Batch:
        """Queue the inversions and the curves' way back, without waiting for them."""
        patterns, count, widths = self.sample.patterns, len(which), self.widths[which, None]
        slots = patterns.first_slot[which, None] + np.minimum(np.arange(size), widths - 1)
        missing = cupy.asarray(np.where(np.arange(size) < widths, patterns.variables[slots], -1))
        roots, inverses = (
            part[: count * self.nodes * size**2].reshape(-1, size, size) for part in space
        )
        gather = card.compiled(__package__, "gather_blocks")
        gather((size, count), (_THREADS,), (self.table, self.p, self.nodes, missing, roots))
        stacks.invert(roots, inverses)

        def diagonals(stack: OnCard) -> OnCard:
            return stacks.transposed(stack.diagonal(0, 1, 2).reshape(count, self.nodes, size))

        U = (diagonals(inverses) * self.scale - self.mu) * (missing >= 0)[:, :, None]
        curves = cupy.zeros((count, DIAGONAL + size, self.lanes))
        curves[:, LOG_DET, : self.nodes] = self.log_det - 2 * cupy.log(diagonals(roots)).sum(axis=1)
        curves[:, TRACE, : self.nodes] = U.sum(axis=1)
        curves[:, DIAGONAL:, : self.nodes] = U
        on_host = curves.get(out=cupyx.empty_pinned(curves.shape), blocking=False)
        arrived = cupy.cuda.get_current_stream().record()
        return Batch(which, size, slots, missing, roots, inverses, on_host, arrived)

    def add(self, batch: Batch, factors: Floats, solved: Bools) -> None:
        """Queue the fills and the residual covariance of the solved patterns."""
        repeats, weights = self.repeats[batch.which] * solved, cupy.asarray(factors)
        self._add_residuals(batch, weights, repeats)
        step = max(self.room // (2 * len(repeats) * self.nodes * max(self.p, batch.size)), 1)
        for first in range(0, most := int(repeats.max()), step):
            self._predict(batch, weights, repeats, np.arange(first, min(first + step, most)))

    def write(self) -> None:
        """Wait for the card, and bring the results into the estimates."""
        card.download(self.fills[:-1], self.out.fills)
        card.download(self.residual, self.out.residual)

    def _add_residuals(self, batch: Batch, factors: OnCard, repeats: Ints) -> None:
        count, out = len(repeats), self.out
        # Each variable's row in each pattern's block, or −1. The filling lands in a spare line.
        rows = cupy.full((self.p + 1, count), -1, np.int32)
        rows[batch.missing, cupy.arange(count)[:, None]] = cupy.arange(batch.size, dtype=np.int32)
        mu, variance = cupy.asarray([out.parameter[batch.slots] ** 2, out.variance[batch.slots]])
        add_residuals = card.compiled(__package__, "add_residuals")
        add_residuals(
            (self.p,),
            (_THREADS,),
            (
                *(batch.inverses, self.scale, factors, mu, variance, batch.missing, rows),
                *(cupy.asarray(repeats), count, batch.size, self.nodes, self.lanes, self.residual),
            ),
        )

    def _predict(self, batch: Batch, factors: OnCard, repeats: Ints, ranks: Ints) -> None:
        """x_m − T (G x)_m at every node, read off at each variable's own μ.

        `ranks` numbers records within their pattern. A pattern that has fewer repeats its last.
        """
        patterns, which = self.sample.patterns, batch.which[:, None]
        shape = len(which), len(ranks)
        records = patterns.first_record[which] + np.minimum(ranks, self.repeats[which] - 1)
        Z = cupy.asarray(self.sample.Z[records.ravel()])
        record, gaps = cupy.arange(len(Z)).reshape(*shape, 1), batch.missing[:, None]
        pulls = (Z @ self.table.reshape(self.p, -1)).reshape(len(Z), self.p, -1)[record, gaps]
        pulls = cupy.ascontiguousarray(pulls.transpose(0, 3, 1, 2))
        lines = pulls.reshape(-1, len(ranks), batch.size)
        halfway = cupy.empty_like(lines)
        stacks.multiply(lines, stacks.transposed(batch.roots), halfway)
        stacks.multiply(halfway, batch.roots, lines)
        pulls *= stacks.transposed(factors[:, :, 0, : self.nodes])[:, :, None]

        first_cell = patterns.first_cell[which] + ranks * self.widths[which]
        starts = cupy.asarray(np.where(ranks < repeats[:, None], first_cell, -1))[:, :, None]
        cells = cupy.where((starts >= 0) & (gaps >= 0), starts + cupy.arange(batch.size), -1)
        self.fills[cells] = Z[record, gaps] - pulls.sum(axis=1)
