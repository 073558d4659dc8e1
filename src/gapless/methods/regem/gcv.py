"""The published rules for the ridge parameter h: its two bounds, and the search between them.

Bounds are given as μ = h². `d` holds eigenvalues of C_aa, falling, and `power` the variance of
the missing variables that each principal component explains.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from gapless.methods.regem.brent import minimize
from gapless.numerics.arrays import EPS, Floats
from gapless.numerics.jit import inline


class Rules(NamedTuple):
    dof: int
    individual: bool  # one h for each missing variable, or one for the pattern
    given: bool  # the estimates already hold h
    least_residual: float
    least_variance: float


@inline
def resolution(dof: int) -> float:
    """τ, the tolerance of the search in h."""
    return 0.2 / math.sqrt(dof)


@inline
def lower_bound(d: Floats, power: Floats, variance: float, floor: float) -> float:
    """d at the rank whose truncated residual is nearest the floor; 0 if it stays above it."""
    residual = variance
    for k in range(len(d)):
        before, residual = residual, residual - power[k]
        if residual <= floor:
            return d[k - 1] if k > 0 and before - floor <= floor - residual else d[k]
    return 0.0


@inline
def upper_bound(d: Floats, trace: float, rules: Rules) -> float:
    """d at the share `least_variance` of the trace, if past the first; 0 if `d` stops short."""
    short = rules.least_variance * trace - d[0]
    if short <= 0:
        return float(d[0]) / resolution(rules.dof) ** 2
    for k in range(1, len(d)):
        if short <= d[k] + 1e-9 * trace:
            return float(d[k - 1] + (d[k] - d[k - 1]) * min(short / d[k], 1.0))
        short -= d[k]
    return 0.0


@inline
def search[T](
    gcv: Callable[[float, T], float], given: T, low: float, high: float, dof: int
) -> float:
    """The h that minimizes `gcv(h, given)`. The lower bound wins where the bounds cross."""
    low, high = math.sqrt(max(low, EPS)), math.sqrt(high)
    return low if low >= high else minimize(gcv, given, low, high, resolution(dof))
