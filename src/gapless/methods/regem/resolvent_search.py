"""The statistics of the resolvent form: a pattern's h, S_jj and peff, from its curves over μ.

The curves come from the inverses that `resolvent_kernel` makes on the CPU, or `cuda` on a GPU.
"""

import math
from typing import NamedTuple

from gapless.methods.regem import gcv, lanczos, rational
from gapless.methods.regem.estimates import Estimates
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.numerics.jit import inline, inner, kernel
from gapless.numerics.patterns import Patterns, slots_of
from gapless.numerics.simd import WIDTH, aligned, load, padded, splat, store

# S = U − μU′ is a difference. Below this share of U, the interpolation's error would show in it.
_LEAST_SHARE = 300 * rational.ERROR
# Brent's search needs d_max only roughly, for its first bracket. It is taken from so many pairs.
_LEADING = 8
# The interpolant is still a fair guide at this multiple of the window's highest μ.
_REACH = 2.0
# Lanczos's method beats the spectral path up to p / 3 steps, and up to this many whatever p is.
_LEAST_STEPS = 200

# The rows of a pattern's curves: log det((C_aa + μI) / s), tr U, and from there on each U_jj.
LOG_DET, TRACE, DIAGONAL = 0, 1, 2


class Spectrum(NamedTuple):
    """What the searches of all patterns share: the nodes, and C = V diag(roots²) Vᵀ."""

    window: rational.Window
    bottom: float  # λ_min
    slack: float  # bounds (S − S₀) / (U − S) at the window's low end
    roots: Floats
    V: Floats
    variances: Floats
    rules: gcv.Rules


class Space(NamedTuple):
    """One thread's work space."""

    curves: Floats  # (2 + m, nodes)
    factors: Floats  # (m, 2, nodes): `rational.basis` at each missing variable's μ
    power: Floats
    krylov: lanczos.Krylov


def work_space(p: int, m: int, nodes: int) -> Space:
    steps = min(p + 1, max(_LEAST_STEPS, p // 3))
    return Space(
        curves=aligned(DIAGONAL + m, nodes),
        factors=aligned(m, 2, nodes),
        power=aligned(padded(steps, WIDTH)),
        krylov=lanczos.krylov_space(p, m, steps),
    )


@inner
def settle(shared: Spectrum, patterns: Patterns, k: int, space: Space, out: Estimates) -> bool:
    """Write pattern k's slots, and set the factors. False if another path must solve it."""
    slots = slots_of(patterns, k)
    missing, h = patterns.variables[slots], out.parameter[slots]
    if not shared.rules.given:
        _choose(shared, missing, space, h)
    return _evaluate(shared, missing, space, h, out.variance[slots], out.peff[slots])


@kernel
def settle_each(
    shared: Spectrum,
    patterns: Patterns,
    which: Ints,
    curves: Floats,
    space: Space,
    out: Estimates,
    factors: Floats,
    solved: Bools,
) -> None:
    """`settle` for several patterns, whose curves and factors are stacked."""
    for i in range(len(which)):
        own = Space(curves[i], factors[i], space.power, space.krylov)
        solved[i] = settle(shared, patterns, which[i], own, out)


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
def _target(shared: Spectrum, missing: Ints, space: Space, j: int, row: int) -> _Target:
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
    log_slope = rational.interpolate(target.factors, target.curves, LOG_DET)[1]
    return U, U - slope, target.available * target.bottom / (mu + target.bottom) - log_slope


@inline
def _gcv(h: float, target: _Target) -> float:
    # Far above the window the interpolant may slope the wrong way. There a curve that rises as
    # gently as GCV does leads the search back down.
    limit = _REACH * target.window.high
    _, S, peff = _fit(min(h * h, limit), target)
    return S / (target.dof - peff) ** 2 * (2 - limit / (h * h) if h * h > limit else 1.0)


@inner
def _choose(shared: Spectrum, missing: Ints, space: Space, h: Floats) -> None:
    """Write each missing variable's h, or NaN where its bounds are out of reach."""
    rules, m = shared.rules, len(missing)
    width = 1 if rules.individual else m
    high = _largest_eigenvalue(shared, missing) / gcv.resolution(rules.dof) ** 2
    progress = (0, 0)
    for j in range(0, m, width):
        row = DIAGONAL + j if rules.individual else TRACE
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
def _largest_eigenvalue(shared: Spectrum, missing: Ints) -> float:
    largest = 0.0
    for c in range(min(_LEADING, len(shared.variances))):
        share = 1.0
        for variable in missing:
            share -= shared.V[variable, c] ** 2
        largest = max(largest, share * shared.roots[c] ** 2)
    return largest


@inline
def _clears_floor(shared: Spectrum, variables: Ints, mu: float, explainable: float) -> bool:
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
    shared: Spectrum,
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
def _first_steps(shared: Spectrum) -> int:
    """A guess from how many components of C explain all but the floor of its variance."""
    rank, rules = 0, shared.rules
    wanted = max(1 - rules.least_residual, rules.least_variance) * shared.variances.sum()
    while rank < len(shared.variances) and wanted > 0:
        rank, wanted = rank + 1, wanted - shared.roots[rank] ** 2
    return min(rank + rank // 2 + 8, 40)


@inner
def _evaluate(
    shared: Spectrum, missing: Ints, space: Space, h: Floats, variance: Floats, peff: Floats
) -> bool:
    """Set the factors, S_jj and peff at each variable's h. False if they cannot be trusted."""
    window = shared.window
    for j in range(len(missing)):
        if not window.low * (1 - 1e-9) <= h[j] ** 2 <= window.high * (1 + 1e-9):
            return False
        target = _target(shared, missing, space, j, DIAGONAL + j)
        U, variance[j], peff[j] = _fit(h[j] ** 2, target)
        if shared.variances[missing[j]] == 0:
            variance[j] = 0.0
        elif not variance[j] > _LEAST_SHARE * U:
            if not shared.rules.given:
                h[j] = math.nan
            return False
    return True
