"""Ridge regression for every pattern from one eigendecomposition of C.

With μ = h², G = (C + μI)⁻¹, T = (G_mm)⁻¹ and U = T − μI:

    x_m = x_m − T (G x)_m        S = U − μ U′        peff = p_a − μ (log det(C_aa + μI))′

All three are sums of terms 1 / (d + μ) over eigenvalues d of C_aa, which lie between C's extreme
ones. So they are computed at a few shared nodes μ_k, a node in each vector lane, and interpolated
wherever the search asks. docs/regem-method.md has the derivation.

This file prepares what the patterns share. `resolvent_kernel` works through them on the CPU, or
`cuda` on a GPU, and both leave the statistics to `resolvent_search`.
"""

import functools
import threading

import numpy as np

from gapless.methods.regem import gcv, rational, resolvent_search
from gapless.methods.regem.estimates import Advance, Estimates, collect
from gapless.methods.regem.resolvent_kernel import Resolvent, Space, solve_patterns
from gapless.methods.regem.resolvent_search import Spectrum
from gapless.methods.regem.sample import Sample
from gapless.numerics import linalg, sweep, threads
from gapless.numerics.arrays import Floats, Ints, offsets
from gapless.numerics.simd import WIDTH, aligned, padded

# Past this condition number of C + μI, rounding would show beside the interpolation's error.
_WORST_CONDITION = 1e10
# A given h must reproduce the published form to 1e-8, and its slope is taken over a narrow window.
_WORST_CONDITION_GIVEN = 1e4
# Columns of G that one matrix product makes, for all nodes at once.
_PANEL = 16
# A GPU takes the patterns if they would cost one core this long, and lack so many variables on
# average. With fewer, the search on the host is most of the work.
_CARD_FROM_SECONDS, _CARD_FROM_WIDTH = 0.1, 24


class Eigenbasis:
    """C = V Λ Vᵀ, and the records in that basis. Rows are padded with zeros to registers."""

    def __init__(self, sample: Sample) -> None:
        d, V = linalg.eigenpairs(sample.C, sample.device)
        p, self._Z = len(d), sample.Z
        self.eigenvalues = np.maximum(d, 0)
        self.bottom = float(self.eigenvalues[-1])
        self.top = max(float(d[0]), 4 * self.bottom)
        self.V = aligned(p, padded(p, WIDTH))

        def orient(columns: slice) -> None:
            # Lanczos's start depends on the signs. These do not depend on the variables' order.
            part = V[:, columns]
            signs = np.copysign(1, np.einsum("ij,ij,ij->j", part, part, part))
            np.multiply(part, signs, out=self.V[:, columns])

        threads.each(orient, threads.split(p, V.size * 2e-9))

    @functools.cached_property
    def scores(self) -> Floats:
        return linalg.product(self._Z, self.V[:, : len(self.V)])

    def window(
        self, low: float, high: float, rules: gcv.Rules, multiple: int = rational.NODE_MULTIPLE
    ) -> rational.Window | None:
        """A multiple of so many nodes for μ between these; None if C + μI is too near singular."""
        if rules.given and low == high:
            if not 0 < low + self.top < _WORST_CONDITION_GIVEN * (low + self.bottom):
                return None
            return rational.at_point(self.bottom, self.top, low) if low < self.top else None
        least = least_ridge(rules.dof)
        if not least < self.top < _WORST_CONDITION * (least + self.bottom):
            return None
        low, high = max(low, least), max(high, least)
        return rational.covering(self.bottom, self.top, low, high, least, multiple)


def least_ridge(dof: int) -> float:
    """The search comes no nearer to a bound than a third of its tolerance."""
    return (gcv.resolution(dof) / 3) ** 2


def eigenbasis_seconds(sample: Sample) -> float:
    p = len(sample.C)
    return 1e-4 + float(linalg.eigh_seconds(p)) + 2 * sample.Z.size * p * linalg.SECONDS_PER_FLOP


def table_seconds(sample: Sample, nodes: int) -> float:
    return 2e-4 + nodes * len(sample.C) ** 3 * linalg.SECONDS_PER_FLOP


def seconds(sample: Sample, nodes: int, rules: gcv.Rules) -> Floats:
    """What each pattern costs: the sweep, its records, the searches and the bounds."""
    m, p = sample.patterns.widths, len(sample.C)
    lanes = 1.1e-10 * m**3 + 3e-9 * m**2 + 2e-10 * (m + 2) * (p + m) * sample.patterns.repeats
    bounds = 5e-10 * p**3 if rules.least_variance > 0 and not rules.given else 0
    return nodes / 8 * lanes + 8e-7 * (m if rules.individual else 1) + bounds


def suits_card(sample: Sample, which: Ints, rules: gcv.Rules) -> bool:
    """Whether these patterns should go to the GPU. There the nodes may come in any number."""
    return bool(
        sample.device == "cuda"
        and sample.patterns.widths[which].mean() >= _CARD_FROM_WIDTH
        and seconds(sample, rational.NODE_MULTIPLE, rules)[which].sum() > _CARD_FROM_SECONDS
    )


def solve(
    sample: Sample,
    basis: Eigenbasis,
    window: rational.Window,
    which: Ints,
    rules: gcv.Rules,
    out: Estimates,
    advance: Advance,
    on_card: bool = False,
) -> Ints:
    """Returns the patterns that are left: with their h where it fell outside the window."""
    patterns, spectrum = sample.patterns, _spectrum(sample, basis, window, rules)
    widest, nodes = int(patterns.widths[which].max()), len(spectrum.window.nodes)
    # G is scaled by μ + λ_min, which brings its eigenvalues to at most 1, as `sweep` needs.
    mu, filters = spectrum.window.nodes, aligned(len(sample.C), nodes)
    filters[:] = (mu + basis.bottom) / (basis.eigenvalues[:, None] + mu)
    if on_card:
        from gapless.methods.regem.cuda import batches

        own = filters[:, : len(window.nodes)]
        if room := batches.room(sample, widest, len(window.nodes)):
            return batches.solve(sample, spectrum, own, which, room, out, advance)
    table, log_det = _table(basis.V[:, : len(basis.V)], filters), -np.log(filters).sum(axis=0)
    shared = Resolvent(*table, filters, log_det, sample.Z, basis.scores, spectrum)
    local = threading.local()

    def task(part: Ints, blocks: Floats) -> Ints:
        if not hasattr(local, "space"):
            local.space = _work_space(len(sample.C), widest, nodes)
        solved = np.empty(len(part), np.int64)
        return solved[: solve_patterns(shared, patterns, part, local.space, out, blocks, solved)]

    return collect(task, which, seconds(sample, nodes, rules)[which], sample, out, advance)


def _spectrum(
    sample: Sample, basis: Eigenbasis, window: rational.Window, rules: gcv.Rules
) -> Spectrum:
    roots = aligned(basis.V.shape[1])
    roots[: len(basis.V)] = np.sqrt(basis.eigenvalues)
    reaches_zero = window.low <= least_ridge(rules.dof)
    slack = 0.0 if reaches_zero else window.low / max(basis.bottom, 1e-300)
    variances = sample.C.diagonal().copy()
    return Spectrum(window.in_registers(), basis.bottom, slack, roots, basis.V, variances, rules)


def _table(V: Floats, filters: Floats) -> tuple[Floats, Ints, int]:
    """The lower triangle of V diag(filter) Vᵀ for each filter, with the filters side by side.

    Entry (i, j) starts at `column_start[j] + i * row_step`. It is built in panels of columns, each
    by one matrix product that leaves it in that layout.
    """
    p, nodes = filters.shape
    firsts = np.arange(0, p, _PANEL)
    row_step = _PANEL * nodes
    panel_start = offsets((p - firsts) * row_step)
    table = aligned(panel_start[-1])
    across = np.ascontiguousarray(filters.T)

    def build(part: slice) -> None:
        for panel, first in zip(range(part.start, part.stop), firsts[part], strict=True):
            weighted = (V[first : first + _PANEL, None] * across).reshape(-1, p)
            rows = table[panel_start[panel] : panel_start[panel + 1]].reshape(-1, row_step)
            np.matmul(V[first:], weighted.T, out=rows[:, : len(weighted)])

    flops = 2.0 * (p - firsts) * p * row_step
    threads.each(build, threads.split_unevenly(flops * linalg.SECONDS_PER_FLOP))
    panel, within = np.divmod(np.arange(p), _PANEL)
    return table, panel_start[panel] - firsts[panel] * row_step + within * nodes, row_step


def _work_space(p: int, m: int, nodes: int) -> Space:
    return Space(
        inverses=aligned(nodes // WIDTH, sweep.triangle_size(m), WIDTH),
        panels=sweep.panel_space(m),
        filtered=aligned(p, WIDTH),
        pulls=aligned(2, padded(m, 4), WIDTH),
        search=resolvent_search.work_space(p, m, nodes),
    )
