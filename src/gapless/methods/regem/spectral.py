"""Ridge regression from each pattern's own eigenpairs of C_aa.

This is the published form. It serves few patterns, and whatever the resolvent form declines.
Where variables outnumber records, the pairs come from a small projection of C_aa instead.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gapless.methods.regem import gcv
from gapless.methods.regem.estimates import Advance, Estimates, collect
from gapless.methods.regem.sample import Sample
from gapless.numerics import lapack, linalg
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inline, kernel
from gapless.numerics.patterns import submatrix

# The dozen NumPy calls for a pattern hold the GIL for about this long.
_OVERHEAD = 8e-5
# Of a direction in the subspace, at least this squared length must lie on available variables.
_LEAST_OVERLAP = 1e-6
# Cutting C's eigenvectors to the available rows spoils them by more than this residual does.
_RESIDUAL = 1e-3


class Components(NamedTuple):
    """The principal components of a pattern's available variables."""

    d: Floats  # (r,) their variances
    F: Floats  # (r, p_m) their covariance with the missing variables, at unit variance
    S0: Floats | None  # (p_m, p_m) the covariance that they leave; none if r = dof
    scores: Floats  # (records, r)


class Subspace(NamedTuple):
    """Orthonormal columns V that hold C's leading eigenvectors, and what every pattern needs."""

    V: Floats
    CV: Floats
    VCV: Floats
    ZV: Floats


def exact_components(C: Floats, records: Floats, a: Ints, m: Ints, dof: int) -> Components:
    """`records` holds the available variables only."""
    rows = np.vstack([submatrix(C, m, a), records])
    return _components(lambda: submatrix(C, a, a), rows, submatrix(C, m, m), dof)


def _projected_components(sample: Sample, basis: Subspace, k: int) -> Components | None:
    """Rayleigh-Ritz on V cut to the available rows, without ever touching those rows."""
    patterns, dof = sample.patterns, sample.dof
    m = patterns.variables[patterns.slots(k)]
    rows = patterns.records(k)
    Vm = basis.V[m]
    CVm = basis.CV[m]
    Cmm = submatrix(sample.C, m, m)
    cross = CVm - Cmm @ Vm  # C_ma V_a
    half = Vm.T @ (CVm + cross)
    projected = basis.VCV - (half + half.T) / 2  # V_aᵀ C_aa V_a
    stacked = np.concatenate([cross, basis.ZV[rows] - sample.Z[rows, m] @ Vm])
    if not lapack.orthonormalize(np.eye(len(half)) - Vm.T @ Vm, projected, stacked, _LEAST_OVERLAP):
        return None
    return _components(projected.copy, stacked, Cmm, dof)


def _components(make_Caa: Callable[[], Floats], rows: Floats, Cmm: Floats, dof: int) -> Components:
    """`rows` holds C_ma and then the records, in any orthonormal basis that C_aa shares."""
    d, turned = linalg.principal_components(make_Caa, rows, dof)
    F = (turned[: len(Cmm)] / np.sqrt(d)).T
    return Components(d, F, Cmm - F.T @ F if dof > len(d) else None, turned[len(Cmm) :])


def regress(components: Components, h: Floats) -> tuple[Floats, Floats, Floats]:
    """The predictions, S and peff, given h for each missing variable."""
    d, F, S0, scores = components
    inverse = 1 / (d[:, None] + h**2)
    damped = F * inverse
    predictions = (scores * np.sqrt(d)) @ damped
    damped *= h**2
    S = damped.T @ damped
    return predictions, S if S0 is None else S + S0, d @ inverse


def subspace_size(dof: int) -> int:
    """With 8 spare vectors the fill's error fell from 0.012 Xerr to 0.003 on the worst shapes."""
    return dof + max(8, dof // 10)


def seconds(sample: Sample, size: Ints | int) -> Floats:
    """What each pattern costs, with an eigenproblem of this size."""
    rows, m = np.asarray(size), sample.patterns.widths
    flops = 2.0 * (rows + m) * rows * (m + sample.patterns.repeats)
    return _OVERHEAD + linalg.eigh_seconds(rows) / 2 + flops * linalg.SECONDS_PER_FLOP


def solve_exactly(
    sample: Sample, which: Ints, rules: gcv.Rules, out: Estimates, advance: Advance
) -> None:
    patterns, p = sample.patterns, len(sample.C)

    def components(k: int) -> Components:
        a, m = patterns.split(k, p)
        records = sample.Z[patterns.records(k)].take(a, axis=1)
        return exact_components(sample.C, records, a, m, sample.dof)

    cost = seconds(sample, p - patterns.widths)
    which = which[np.argsort(-cost[which], kind="stable")]  # So that the threads end together.
    collect(_solver(components, sample, rules, out), which, cost[which], sample, out, advance)


def solve_projected(
    sample: Sample, which: Ints, rules: gcv.Rules, out: Estimates, advance: Advance
) -> Ints:
    """Returns the patterns that lack most of some leading eigenvector."""
    size, dof = subspace_size(sample.dof), sample.dof
    _, V, CV = linalg.leading_eigenpairs(sample.C, sample.Z[:dof].T, dof, size - dof, _RESIDUAL)
    basis = Subspace(V, CV, V.T @ CV, linalg.product(sample.Z, V))
    solve = _solver(lambda k: _projected_components(sample, basis, k), sample, rules, out)
    return collect(solve, which, seconds(sample, size)[which], sample, out, advance)


def _solver(
    find: Callable[[int], Components | None], sample: Sample, rules: gcv.Rules, out: Estimates
) -> Callable[[Ints, Floats], Ints]:
    patterns, variances = sample.patterns, sample.C.diagonal()

    def solve(which: Ints, blocks: Floats) -> Ints:
        solved, start = [], 0
        for k in which:
            if (components := find(k)) is None:
                continue
            slots = patterns.slots(k)
            if not rules.given:
                out.parameter[slots] = _choose(
                    components, variances[patterns.variables[slots]], rules
                )
            fills, S, out.peff[slots] = regress(components, out.parameter[slots])
            out.fills[patterns.cells(k)] = fills.ravel()
            out.variance[slots] = S.diagonal()
            blocks[start : start + S.size] = S.ravel()
            start += S.size
            solved.append(k)
        return np.array(solved, np.int64)

    return solve


def _choose(components: Components, variances: Floats, rules: gcv.Rules) -> Floats:
    """h for each missing variable, or one for them all."""
    if len(components.d) == 0:
        return np.full(1, np.nan)
    # A row for each target of the search: its variance, its part of S₀, and its power.
    rest = 0 * variances if components.S0 is None else components.S0.diagonal()
    targets = np.column_stack([variances, rest, components.F.T**2])
    targets = np.ascontiguousarray(targets) if rules.individual else targets.sum(axis=0)[None]
    h = np.empty(len(targets))
    _search(components.d, targets, rules, h)
    return h


@kernel
def _search(d: Floats, targets: Floats, rules: gcv.Rules, h: Floats) -> None:
    high = gcv.upper_bound(d, d.sum(), rules)
    for j in range(len(targets)):
        floor, rest, power = rules.least_residual * targets[j, 0], targets[j, 1], targets[j, 2:]
        low = 0.0
        if rest <= floor and (floor > 0 or len(d) == rules.dof):
            low = max(gcv.lower_bound(d, power, rest + power.sum(), floor), d[-1])
        h[j] = gcv.search(_gcv, (d, power, rest, rules.dof), low, high, rules.dof)


@inline
def _gcv(h: float, given: tuple[Floats, Floats, float, int]) -> float:
    d, power, residual, dof = given
    free = float(dof - len(d))
    for k in range(len(d)):
        f = h * h / (d[k] + h * h)
        residual += f * f * power[k]
        free += f
    return residual / free**2
