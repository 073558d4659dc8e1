"""The compiled part of the resolvent form: everything that happens to one pattern."""

import math
from typing import NamedTuple

from gapless.methods.regem import gcv, lanczos, rational
from gapless.methods.regem.estimates import Estimates
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inline, inner, kernel
from gapless.numerics.patterns import Patterns, slots_of
from gapless.numerics.simd import WIDTH, load, splat, store, total
from gapless.numerics.sweep import row_start, sweep

# S = U − μU′ is a difference. Below this share of U, the interpolation's error would show in it.
_LEAST_SHARE = 300 * rational.ERROR
# Brent's search needs d_max only roughly, for its first bracket. It is taken from so many pairs.
_LEADING = 8
# The interpolant is still a fair guide at this multiple of the window's highest μ.
_REACH = 2.0


class Resolvent(NamedTuple):
    """What all patterns share. Here G is scaled by s = μ + λ_min."""

    table: Floats
    column_start: Ints
    row_step: int
    window: rational.Window
    filters: Floats  # (p, nodes) the eigenvalues of G
    log_det: Floats  # (nodes,) −log det G
    bottom: float  # λ_min
    slack: float  # bounds (S − S₀) / (U − S) at the window's low end
    roots: Floats
    V: Floats
    variances: Floats
    Z: Floats
    scores: Floats
    rules: gcv.Rules


class Space(NamedTuple):
    """One thread's work space."""

    inverses: Floats  # −T / s, a triangle for each register of nodes
    panels: Floats
    curves: Floats  # at the nodes: log det((C_aa + μI) / s), then tr U, then each U_jj
    factors: Floats  # `rational.basis` at each missing variable's μ
    filtered: Floats
    pulls: Floats
    power: Floats
    krylov: lanczos.Krylov


_LOG_DET, _TRACE, _DIAGONAL = 0, 1, 2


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
        if not shared.rules.given:
            _choose(shared, missing, space, h)
        if not _evaluate(shared, missing, space, h, out.variance[slots], out.peff[slots]):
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
    m, curves = len(missing), space.curves
    for node in range(0, len(shared.window.nodes), WIDTH):
        A = space.inverses[node // WIDTH]
        for i in range(m):
            source = missing[i] * shared.row_step + node
            target = row_start(i)
            for j in range(i + 1):
                entry = load(shared.table, (shared.column_start[missing[j]] + source,))
                store(A, (target + j,), entry)
        sweep(A, m, space.panels, curves[_LOG_DET, node:])
        log_det = load(curves, (_LOG_DET, node)) + load(shared.log_det, (node,))
        store(curves, (_LOG_DET, node), log_det)
        mu, trace = load(shared.window.nodes, (node,)), splat(0.0)
        for i in range(m):
            U = load(A, (row_start(i) + i,)) * (-shared.bottom - mu) - mu
            store(curves, (_DIAGONAL + i, node), U)
            trace += U
        store(curves, (_TRACE, node), trace)


class _Target(NamedTuple):
    """What GCV is minimized for: one missing variable, or the pattern."""

    window: rational.Window
    curves: Floats
    row: int
    factors: Floats
    bottom: float
    available: int
    dof: int


@inline
def _target(shared: Resolvent, missing: Ints, space: Space, j: int, row: int) -> _Target:
    available = len(shared.variances) - len(missing)
    return _Target(
        shared.window,
        space.curves,
        row,
        space.factors[j],
        shared.bottom,
        available,
        shared.rules.dof,
    )


@inline
def _fit(mu: float, target: _Target) -> tuple[float, float, float]:
    """U, S and peff at μ."""
    rational.basis(target.window, mu, target.factors)
    U, slope = rational.interpolate(target.factors, target.curves, target.row)
    log_slope = rational.interpolate(target.factors, target.curves, _LOG_DET)[1]
    return U, U - slope, target.available * target.bottom / (mu + target.bottom) - log_slope


@inline
def _gcv(h: float, target: _Target) -> float:
    # Far above the window the interpolant may slope the wrong way. There a curve that rises as
    # gently as GCV does leads the search back down.
    limit = _REACH * target.window.high
    _, S, peff = _fit(min(h * h, limit), target)
    return S / (target.dof - peff) ** 2 * (2 - limit / (h * h) if h * h > limit else 1.0)


@inner
def _choose(shared: Resolvent, missing: Ints, space: Space, h: Floats) -> None:
    """Write each missing variable's h, or NaN where its bounds are out of reach."""
    rules, m = shared.rules, len(missing)
    width = 1 if rules.individual else m
    high = _largest_eigenvalue(shared, missing) / gcv.resolution(rules.dof) ** 2
    progress = (0, 0)
    for j in range(0, m, width):
        row = _DIAGONAL + j if rules.individual else _TRACE
        target = _target(shared, missing, space, j, row)
        variables = missing[j : j + width]
        variance = 0.0
        for variable in variables:
            variance += shared.variances[variable]
        floor = rules.least_residual * variance
        U, S, _ = _fit(shared.window.low, target)
        may_bind = floor > 0 and S - shared.slack * (U - S) <= floor

        chosen, bounded = 0.0, rules.least_variance > 0
        if not bounded:
            chosen = gcv.search(_gcv, target, 0.0, high, rules.dof)
            bounded = may_bind and not _clears_floor(shared, variables, chosen**2, variance - floor)
        if bounded:
            depth = max(chosen**2, shared.window.low) if may_bind else math.inf
            low, top, progress = _bounds(shared, missing, space, (j, width), depth, progress)
            chosen = gcv.search(_gcv, target, low, top, rules.dof) if top > 0 else math.nan
        if variance == 0:  # Any h fills a constant. One mid-window will not widen the next window.
            chosen = math.sqrt((shared.window.nodes[3] + shared.window.nodes[4]) / 2)
        for i in range(j, j + width):
            h[i] = chosen


@inline
def _largest_eigenvalue(shared: Resolvent, missing: Ints) -> float:
    largest = 0.0
    for c in range(min(_LEADING, len(shared.variances))):
        share = 1.0
        for variable in missing:
            share -= shared.V[variable, c] ** 2
        largest = max(largest, share * shared.roots[c] ** 2)
    return largest


@inline
def _clears_floor(shared: Resolvent, variables: Ints, mu: float, explainable: float) -> bool:
    """Whether the lower bound is below μ, judging by C's own eigenpairs.

    The first k components of C_aa explain no more of the missing variables than the first k of C
    do, and have no larger eigenvalues. For one variable of several that is only nearly so, and the
    test keeps a margin.
    """
    depth = mu / 2 if shared.rules.individual else mu
    rank = 1
    while rank < len(shared.variances) and shared.roots[rank - 1] ** 2 > depth:
        rank += 1
    explained = 0.0
    for variable in variables:
        for c in range(rank):
            explained += (shared.V[variable, c] * shared.roots[c]) ** 2
    return explained < explainable


@inner
def _bounds(
    shared: Resolvent,
    missing: Ints,
    space: Space,
    columns: tuple[int, int],
    depth: float,
    progress: tuple[int, int],
) -> tuple[float, float, tuple[int, int]]:
    """Both bounds on μ, from as many eigenpairs of C_aa as they take. The upper is 0 on failure.

    `columns` is the first missing variable and their number. A lower bound below `depth` cannot
    bind, and is given as 0. `progress` counts the Lanczos steps and the pairs found so far.
    """
    krylov, (first, width), (steps, found) = space.krylov, columns, progress
    trace, variance = shared.variances.sum(), 0.0
    for i in range(len(missing)):
        trace -= shared.variances[missing[i]]
        variance += shared.variances[missing[i]] if first <= i < first + width else 0.0
    floor = shared.rules.least_residual * variance
    while True:
        if found > 0:
            d = krylov.values[:found]
            for c in range(0, found, WIDTH):
                power = splat(0.0)
                for i in range(first, first + width):
                    power += load(krylov.loadings, (i, c)) * load(krylov.loadings, (i, c))
                store(space.power, (c,), power)
            low = gcv.lower_bound(d, space.power, variance, floor) if depth < math.inf else 0.0
            high = gcv.upper_bound(d, trace, shared.rules)
            if high > 0 and (low > 0 or d[-1] < depth or d.sum() > trace * (1 - 1e-9)):
                return low if low >= depth else 0.0, high, (steps, found)
        wanted = min(2 * steps if steps else _first_steps(shared), len(krylov.images))
        reached = lanczos.extend(krylov, shared.roots, shared.V, missing, steps, wanted)
        if reached == steps:
            return 0.0, 0.0, (steps, found)
        steps = reached
        found = lanczos.leading_pairs(krylov, len(missing), reached)


@inline
def _first_steps(shared: Resolvent) -> int:
    """A guess from how many components of C explain all but the floor of its variance."""
    rank, rules = 0, shared.rules
    wanted = max(1 - rules.least_residual, rules.least_variance) * shared.variances.sum()
    while rank < len(shared.variances) and wanted > 0:
        rank, wanted = rank + 1, wanted - shared.roots[rank] ** 2
    return min(rank + rank // 2 + 8, 40)


@inner
def _evaluate(
    shared: Resolvent, missing: Ints, space: Space, h: Floats, variance: Floats, peff: Floats
) -> bool:
    """Set the factors, S_jj and peff at each variable's h. False if they cannot be trusted."""
    window = shared.window
    for j in range(len(missing)):
        if not window.low * (1 - 1e-9) <= h[j] ** 2 <= window.high * (1 + 1e-9):
            return False
        target = _target(shared, missing, space, j, _DIAGONAL + j)
        U, variance[j], peff[j] = _fit(h[j] ** 2, target)
        if shared.variances[missing[j]] == 0:
            variance[j] = 0.0
        elif not variance[j] > _LEAST_SHARE * U:
            if not shared.rules.given:
                h[j] = math.nan
            return False
    return True


@inner
def _residual_block(
    shared: Resolvent, missing: Ints, space: Space, h: Floats, block: Floats
) -> None:
    """The lower triangle of S: (μ_j U_ij(μ_i) − μ_i U_ij(μ_j)) / (μ_j − μ_i), or its limit."""
    m, factors = len(missing), space.factors
    for i in range(m):
        start, mu_i = row_start(i), h[i] ** 2
        for j in range(i):
            mu_j, sums = h[j] ** 2, splat(0.0)
            apart = abs(mu_j - mu_i) > 1e-7 * mu_i
            for node in range(0, len(shared.window.nodes), WIDTH):
                if apart:
                    weights = mu_j * load(factors, (i, 0, node)) - mu_i * load(
                        factors, (j, 0, node)
                    )
                else:
                    weights = load(factors, (i, 0, node)) - load(factors, (i, 1, node))
                scale = -shared.bottom - load(shared.window.nodes, (node,))
                sums += weights * scale * load(space.inverses, (node // WIDTH, start + j))
            varies = shared.variances[missing[i]] * shared.variances[missing[j]] > 0
            entry = total(sums) / (mu_j - mu_i) if apart else total(sums)
            block[i * m + j] = entry if varies else 0.0
        U, slope = rational.interpolate(factors[i], space.curves, _DIAGONAL + i)
        block[i * m + i] = U - slope if shared.variances[missing[i]] > 0 else 0.0


@inner
def _predict(shared: Resolvent, missing: Ints, space: Space, record: int, fills: Floats) -> None:
    """x_m − T (G x)_m at every node, read off at each variable's own μ."""
    m = len(missing)
    p = len(shared.variances)
    V = shared.V
    pulls = space.pulls
    for i in range(m):
        fills[i] = shared.Z[record, missing[i]]
    for node in range(0, len(shared.window.nodes), WIDTH):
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
            fills[i] += total(load(pulls, (1, i)) * load(space.factors, (i, 0, node)))
