"""The algebra of the resolvent form on the CPU: one pattern at a time, a node in each lane."""

from typing import NamedTuple

from gapless.methods.regem import rational, resolvent_search
from gapless.methods.regem.estimates import Estimates
from gapless.methods.regem.resolvent_search import DIAGONAL, LOG_DET, TRACE, Spectrum, settle
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inner, kernel
from gapless.numerics.patterns import Patterns, slots_of
from gapless.numerics.simd import WIDTH, load, splat, store, total
from gapless.numerics.sweep import row_start, sweep


class Resolvent(NamedTuple):
    """What all patterns share. Here G is scaled by s = μ + λ_min."""

    table: Floats
    column_start: Ints
    row_step: int
    filters: Floats  # (p, nodes) the eigenvalues of G
    log_det: Floats  # (nodes,) −log det G
    Z: Floats
    scores: Floats
    spectrum: Spectrum


class Space(NamedTuple):
    """One thread's work space."""

    inverses: Floats  # −T / s, a triangle for each register of nodes
    panels: Floats
    filtered: Floats
    pulls: Floats
    search: resolvent_search.Space


@kernel
def solve_patterns(
    shared: Resolvent,
    patterns: Patterns,
    which: Ints,
    space: Space,
    out: Estimates,
    blocks: Floats,
    solved: Ints,
) -> int:
    """The `solve` of `estimates.collect`. Returns how many patterns it wrote into `solved`."""
    count = start = 0
    for k in which:
        slots = slots_of(patterns, k)
        missing, h = patterns.variables[slots], out.parameter[slots]
        m = len(missing)
        _invert(shared, missing, space)
        if not settle(shared.spectrum, patterns, k, space.search, out):
            continue
        _residual_block(shared, missing, space, h, blocks[start:])
        for i in range(patterns.first_record[k], patterns.first_record[k + 1]):
            cell = patterns.first_cell[k] + (i - patterns.first_record[k]) * m
            _predict(shared, missing, space, i, out.fills[cell:])
        solved[count] = k
        count, start = count + 1, start + m * m
    return count


@inner
def _invert(shared: Resolvent, missing: Ints, space: Space) -> None:
    """T at every node, and the curves that the search needs."""
    m, curves = len(missing), space.search.curves
    for node in range(0, len(shared.spectrum.window.nodes), WIDTH):
        A = space.inverses[node // WIDTH]
        for i in range(m):
            source = missing[i] * shared.row_step + node
            target = row_start(i)
            for j in range(i + 1):
                entry = load(shared.table, (shared.column_start[missing[j]] + source,))
                store(A, (target + j,), entry)
        sweep(A, m, space.panels, curves[LOG_DET, node:])
        log_det = load(curves, (LOG_DET, node)) + load(shared.log_det, (node,))
        store(curves, (LOG_DET, node), log_det)
        mu, trace = load(shared.spectrum.window.nodes, (node,)), splat(0.0)
        for i in range(m):
            U = load(A, (row_start(i) + i,)) * (-shared.spectrum.bottom - mu) - mu
            store(curves, (DIAGONAL + i, node), U)
            trace += U
        store(curves, (TRACE, node), trace)


@inner
def _residual_block(
    shared: Resolvent, missing: Ints, space: Space, h: Floats, block: Floats
) -> None:
    """The lower triangle of S: (μ_j U_ij(μ_i) − μ_i U_ij(μ_j)) / (μ_j − μ_i), or its limit."""
    m, factors = len(missing), space.search.factors
    for i in range(m):
        start, mu_i = row_start(i), h[i] ** 2
        for j in range(i):
            mu_j, sums = h[j] ** 2, splat(0.0)
            apart = abs(mu_j - mu_i) > 1e-7 * mu_i
            for node in range(0, len(shared.spectrum.window.nodes), WIDTH):
                if apart:
                    weights = mu_j * load(factors, (i, 0, node)) - mu_i * load(
                        factors, (j, 0, node)
                    )
                else:
                    weights = load(factors, (i, 0, node)) - load(factors, (i, 1, node))
                scale = -shared.spectrum.bottom - load(shared.spectrum.window.nodes, (node,))
                sums += weights * scale * load(space.inverses, (node // WIDTH, start + j))
            varies = (
                shared.spectrum.variances[missing[i]] * shared.spectrum.variances[missing[j]] > 0
            )
            entry = total(sums) / (mu_j - mu_i) if apart else total(sums)
            block[i * m + j] = entry if varies else 0.0
        U, slope = rational.interpolate(factors[i], space.search.curves, DIAGONAL + i)
        block[i * m + i] = U - slope if shared.spectrum.variances[missing[i]] > 0 else 0.0


@inner
def _predict(shared: Resolvent, missing: Ints, space: Space, record: int, fills: Floats) -> None:
    """x_m − T (G x)_m at every node, read off at each variable's own μ."""
    m = len(missing)
    p = len(shared.spectrum.variances)
    V = shared.spectrum.V
    pulls = space.pulls
    for i in range(m):
        fills[i] = shared.Z[record, missing[i]]
    for node in range(0, len(shared.spectrum.window.nodes), WIDTH):
        for c in range(p):
            store(space.filtered, (c,), load(shared.filters, (c, node)) * shared.scores[record, c])
        for i in range(0, m, 4):
            j0, j1 = missing[i], missing[min(i + 1, m - 1)]
            j2, j3 = missing[min(i + 2, m - 1)], missing[min(i + 3, m - 1)]
            y0 = y1 = y2 = y3 = splat(0.0)
            for c in range(p):
                z = load(space.filtered, (c,))
                y0, y1 = y0 + V[j0, c] * z, y1 + V[j1, c] * z
                y2, y3 = y2 + V[j2, c] * z, y3 + V[j3, c] * z
            store(pulls, (0, i), y0)
            store(pulls, (0, i + 1), y1)
            store(pulls, (0, i + 2), y2)
            store(pulls, (0, i + 3), y3)
        A = space.inverses[node // WIDTH]
        for i in range(m):
            start, y = row_start(i), load(pulls, (0, i))
            sums = load(A, (start + i,)) * y
            for j in range(i):
                entry = load(A, (start + j,))
                sums += entry * load(pulls, (0, j))
                store(pulls, (1, j), load(pulls, (1, j)) + entry * y)
            store(pulls, (1, i), sums)
        for i in range(m):
            fills[i] += total(load(pulls, (1, i)) * load(space.search.factors, (i, 0, node)))
