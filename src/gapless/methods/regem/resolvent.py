"""Ridge regression for every pattern from one eigendecomposition of C.

With μ = h², G = (C + μI)⁻¹, T = (G_mm)⁻¹ and U = T − μI:

    x_m = x_m − T (G x)_m        S = U − μ U′        peff = p_a − μ (log det(C_aa + μI))′

All three are sums of terms 1 / (d + μ) over eigenvalues d of C_aa, which lie between C's extreme
ones. So they are computed at a few shared nodes μ_k, a node in each vector lane, and interpolated
wherever the search asks. docs/regem-method.md has the derivation.

This file prepares what the patterns share. `resolvent_kernel` works through them.
"""

import threading

import numpy as np

from gapless.methods.regem import gcv, lanczos, rational
from gapless.methods.regem.estimates import Advance, Estimates, collect
from gapless.methods.regem.resolvent_kernel import Resolvent, Space, solve_patterns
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
# Lanczos's method beats the spectral path up to p / 3 steps, and up to this many whatever p is.
_LEAST_STEPS = 200


class Eigenbasis:
    """C = V Λ Vᵀ, and the records in that basis. Rows are padded with zeros to registers."""

    def __init__(self, sample: Sample) -> None:
        d, V = linalg.eigenpairs(sample.C)
        p = len(d)
        # Lanczos's start depends on the signs. These do not depend on the variables' order.
        V *= np.copysign(1, np.einsum("ij,ij,ij->j", V, V, V))
        self.eigenvalues = np.maximum(d, 0)
        self.bottom = float(self.eigenvalues[-1])
        self.top = max(float(d[0]), 4 * self.bottom)
        self.V = aligned(p, padded(p, WIDTH))
        self.V[:, :p] = V
        self.scores = linalg.product(sample.Z, V)

    def window(self, low: float, high: float, rules: gcv.Rules) -> rational.Window | None:
        """Nodes for μ between these, or None where C + μI is too near singular."""
        if rules.given and low == high:
            if not 0 < low + self.top < _WORST_CONDITION_GIVEN * (low + self.bottom):
                return None
            return rational.at_point(self.bottom, self.top, low) if low < self.top else None
        least = least_ridge(rules.dof)
        if not least < self.top < _WORST_CONDITION * (least + self.bottom):
            return None
        return rational.covering(self.bottom, self.top, max(low, least), max(high, least), least)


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


def solve(
    sample: Sample,
    basis: Eigenbasis,
    window: rational.Window,
    which: Ints,
    rules: gcv.Rules,
    out: Estimates,
    advance: Advance,
) -> Ints:
    """Returns the patterns that are left: with their h where it fell outside the window."""
    patterns, nodes = sample.patterns, len(window.nodes)
    shared = _tabulate(sample, basis, window, rules)
    widest = int(patterns.widths[which].max())
    local = threading.local()

    def task(part: Ints, blocks: Floats) -> Ints:
        if not hasattr(local, "space"):
            local.space = _work_space(len(sample.C), widest, nodes)
        solved = np.empty(len(part), np.int64)
        return solved[: solve_patterns(shared, patterns, part, local.space, out, blocks, solved)]

    return collect(task, which, seconds(sample, nodes, rules)[which], sample, out, advance)


def _tabulate(
    sample: Sample, basis: Eigenbasis, window: rational.Window, rules: gcv.Rules
) -> Resolvent:
    p, nodes = len(sample.C), len(window.nodes)
    # G is scaled by μ + λ_min, which brings its eigenvalues to at most 1, as `sweep` needs.
    filters = aligned(p, nodes)
    filters[:] = (window.nodes + basis.bottom) / (basis.eigenvalues[:, None] + window.nodes)
    roots = aligned(basis.V.shape[1])
    roots[:p] = np.sqrt(basis.eigenvalues)
    reaches_zero = window.low <= least_ridge(rules.dof)
    return Resolvent(
        *_table(basis.V[:, :p], filters),
        window,
        filters,
        -np.log(filters).sum(axis=0),
        basis.bottom,
        0.0 if reaches_zero else window.low / max(basis.bottom, 1e-300),
        roots,
        basis.V,
        sample.C.diagonal().copy(),
        sample.Z,
        basis.scores,
        rules,
    )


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
    steps = min(p + 1, max(_LEAST_STEPS, p // 3))
    return Space(
        inverses=aligned(nodes // WIDTH, sweep.triangle_size(m), WIDTH),
        panels=sweep.panel_space(m),
        curves=aligned(m + 2, nodes),
        factors=aligned(m, 2, nodes),
        filtered=aligned(p, WIDTH),
        pulls=aligned(2, padded(m, 4), WIDTH),
        power=aligned(padded(steps, WIDTH)),
        krylov=lanczos.krylov_space(p, m, steps),
    )
