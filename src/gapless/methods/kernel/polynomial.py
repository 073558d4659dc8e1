"""The local polynomial fit, from the moments at SPAN queries at a time.

With b the monomials of the local coordinates and w the kernel weights, M = Σ w b bᵀ / Σ w and
t = Σ w b y / Σ w. The estimate is gᵀt with g = M⁻¹ b(z). M is factored one degree after another.
Where a degree's part Σ is nearly singular, so that 1 / tr Σ⁻¹ falls short of STEADY, a ridge makes
up the difference: those terms fade out, and elsewhere the fit is exactly the unregularized one.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from gapless.methods.kernel.gauss.moments import Term
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inline, inner, kernel
from gapless.numerics.simd import (
    SPAN,
    Lanes,
    absolute,
    aligned,
    if_less,
    load_block,
    splat_block,
    store,
    total,
)

# A spread of 0.03 bandwidths. Narrower samples would magnify noise thirtyfold a bandwidth away.
STEADY = 1e-3
# The status of a query whose error bound is too large. Otherwise it is the fit's share, 0 to 1.
UNSURE = -1.0

# Where a ridge is at work it moves with the moments' errors, and multiplies their effect.
_RIDGE_SENSITIVITY = 8.0
# The variance factor is wanted to this relative error.
_VARIANCE_TOLERANCE = 0.02


class Basis(NamedTuple):
    """The monomials b, lowest degree first."""

    pairs: Ints  # the term of column 0 that holds each product b_j b_k
    norms: Floats  # √2 for a product of two axes, which makes the ridge the same in any rotation
    ends: Ints  # of each degree


class Limits(NamedTuple):
    low: float  # the coverage at which a fit's share is 0
    high: float  # and at which it is 1
    tolerance: float  # in scaled y
    amplification: float  # the norm of M⁻¹ from which an approximate fit is unsure


class Polynomial(NamedTuple):
    exponents: Ints
    basis: Basis
    weight_terms: tuple[Term, ...]  # column 0's, up to twice the degree
    terms: tuple[Term, ...]  # those, and then each y column's up to the degree


@functools.cache
def polynomial(active: tuple[bool, ...], degree: int, columns: int) -> Polynomial:
    """A polynomial in the axes along which the samples vary."""
    axes = [k for k, varies in enumerate(active) if varies]

    def monomials(most: int) -> list[tuple[int, ...]]:
        picks = (itertools.combinations_with_replacement(axes, order) for order in range(most + 1))
        return [tuple(map(pick.count, range(len(active)))) for pick in itertools.chain(*picks)]

    number = {exponents: i for i, exponents in enumerate(monomials(2 * degree))}
    exponents = np.array(monomials(degree))
    pairs = [[number[tuple(row)] for row in (exponents + first).tolist()] for first in exponents]
    norms = np.where(np.count_nonzero(exponents, axis=1) == 2, math.sqrt(2), 1.0)
    ends = np.cumsum(np.bincount(exponents.sum(axis=1)))
    weight_terms = tuple((0, powers) for powers in number)
    y_terms = tuple((1 + c, powers) for c in range(columns) for powers in monomials(degree))
    return Polynomial(
        exponents, Basis(np.array(pairs), norms, ends), weight_terms, weight_terms + y_terms
    )


# Sums at some queries, a row for each term; and for approximate ones, the lattice's two tallies
# and the share of them that bounds each term's error. Exact ones have no rows there.
Sums = tuple[Floats, Floats, Floats]
EXACT = np.empty((0, 0)), np.empty(0)
NO_SUMS = (np.empty((0, 0)), *EXACT)


def work_space(p: int) -> tuple[Floats, Floats]:
    space = aligned(p + 4, p, SPAN, zeroed=False)
    return space[:p], space[p:]


@kernel
def solve(
    sums: Sums,
    squared: Sums,
    at: Floats,
    basis: Basis,
    limits: Limits,
    units: tuple[Floats, Floats],
    space: tuple[Floats, Floats],
    out: Floats,
) -> float:
    """Write a row for each y and a last one for the status. Returns 0 if every status is 1.

    Where `out` has room, two more rows come before the status, both for samples of unit weight:
    the weight in the estimate of a sample at the query; and the estimate's variance, for which
    `squared` holds the weights' moments under the squared kernel.

    `at` holds b(z) where that is not (1, 0, …, 0).
    """
    (terms, tallies, errors), (low, high, tolerance, most), vectors = sums, limits, space[1]
    p = len(basis.norms)
    columns = len(units[0])
    g = vectors[_G]
    flagged = splat_block(0.0)
    largest_error = 0.0
    for moment_error in errors[: len(terms) - columns * p]:
        largest_error = max(largest_error, moment_error)
    for q in range(0, terms.shape[1], SPAN):
        coverage = load_block(terms, (0, q))
        inverse = if_less(1e-250, coverage, 1.0 / coverage, 0.0)
        amplification = splat_block(1.0)
        ridged = splat_block(1.0)
        own = inverse
        store(g, (0,), inverse)
        if p > 1:
            amplification, ridged = _factor(terms, q, inverse, basis, space)
            for j in range(p):
                store(g, (j,), load_block(at, (j, q)) if len(at) else splat_block(1.0 * (j == 0)))
            own = _substitute(g, space) * inverse
            for j in range(p):
                store(g, (j,), load_block(g, (j,)) * basis.norms[j] * inverse)

        error, size = splat_block(0.0), splat_block(0.0)
        for c in range(columns):
            first, value = len(terms) - (columns - c) * p, splat_block(0.0)
            for j in range(p):
                value += load_block(g, (j,)) * load_block(terms, (first + j, q))
            store(out, (c, q), value * units[1][c] + units[0][c])
            if len(errors):
                bound = errors[first] * load_block(tallies, (1, q)) * inverse
                bound += errors[0] * load_block(tallies, (0, q)) * inverse * absolute(value)
                if p > 1:
                    bound = _error_bound(sums, q, first, inverse, basis, space) * ridged
                error, size = _larger(error, bound), _larger(size, absolute(value))
        if len(out) > columns + 1:
            store(out, (columns, q), own)
        if len(out) > columns + 2:
            variance, bound = _variance(squared, q, g, basis)
            store(out, (columns + 1, q), variance)
            error = if_less(_VARIANCE_TOLERANCE * variance, bound, np.inf, error)

        share = (coverage - low) * (1 / (high - low))
        status = if_less(share, 1.0, _larger(share, splat_block(0.0)), 1.0)
        if len(errors):
            # In the blend, the share's error counts too, and the wider fit gets half the tolerance.
            tally = load_block(tallies, (0, q))
            doubt = tally * (errors[0] / (high - low))
            error = if_less(share - doubt, 1.0, 2.0 * (error + doubt * (size + 2.0)), error)
            error = if_less(amplification, most, error, np.inf)
            # The bound is of first order, so the moments' errors must be small beside the pivots.
            worst = tally * inverse * largest_error
            sure = if_less(
                worst * amplification, 0.2, if_less(error, tolerance, status, UNSURE), UNSURE
            )
            status = if_less(share + doubt, 0.0, 0.0, if_less(0.0, coverage, sure, UNSURE))
        store(out, (len(out) - 1, q), status)
        flagged += 1.0 - status
    return total(flagged)


_PIVOTS, _G, _BETA = 0, 1, 2


@inline
def _larger(a: Lanes, b: Lanes) -> Lanes:
    """b where either is NaN."""
    return if_less(b, a, a, b)


@inner
def _factor(
    terms: Floats, q: int, inverse: Lanes, basis: Basis, space: tuple[Floats, Floats]
) -> tuple[Lanes, Lanes]:
    """M = L D Lᵀ: L goes below the diagonal, L D above it, and 1 / D among the vectors.

    Returns about the norm of M⁻¹, and the factor by which a ridge makes errors count more.
    """
    F, pivots = space[0], space[1][_PIVOTS]
    amplification, ridged = splat_block(1.0), splat_block(1.0)
    store(pivots, (0,), splat_block(1.0))
    for degree in range(1, len(basis.ends)):
        start = basis.ends[degree - 1]
        stop = basis.ends[degree]
        ridge = splat_block(0.0)
        for attempt in range(2):
            for j in range(start, stop):
                for k in range(j + 1):
                    entry = (
                        load_block(terms, (basis.pairs[j, k], q))
                        * (basis.norms[j] * basis.norms[k])
                        * inverse
                    )
                    for i in range(k):
                        entry -= load_block(F, (i, j)) * load_block(F, (k, i))
                    if k < j:
                        store(F, (k, j), entry)
                        store(F, (j, k), entry * load_block(pivots, (k,)))
                    else:
                        store(pivots, (j,), 1.0 / _larger(entry + ridge, splat_block(1e-14)))
            if attempt:
                break
            trace = _inverse_trace(start, stop, space)
            amplification = _larger(amplification, if_less(trace, 1 / STEADY, trace, 1 / STEADY))
            if total(if_less(trace, 1 / STEADY, 0.0, 1.0)) == 0:
                break
            ridge = if_less(
                trace, 1 / STEADY, 0.0, if_less(trace, 1e13, STEADY - 1.0 / trace, STEADY)
            )
            ridged = if_less(0.0, ridge, _RIDGE_SENSITIVITY, ridged)
    return amplification, ridged


@inline
def _inverse_trace(start: int, stop: int, space: tuple[Floats, Floats]) -> Lanes:
    F, pivots, column = space[0], space[1][_PIVOTS], space[1][_BETA]
    trace = splat_block(0.0)
    for c in range(start, stop):
        for j in range(c, stop):
            entry = splat_block(1.0 * (j == c))
            for k in range(c, j):
                entry -= load_block(F, (j, k)) * load_block(column, (k,))
            store(column, (j,), entry)
            trace += entry * entry * load_block(pivots, (j,))
    return trace


@inline
def _substitute(x: Floats, space: tuple[Floats, Floats]) -> Lanes:
    """Replace x by M⁻¹x, and return xᵀM⁻¹x."""
    F, pivots, p = space[0], space[1][_PIVOTS], len(x)
    form = load_block(x, (0,)) * load_block(x, (0,))
    for j in range(1, p):
        entry = load_block(x, (j,))
        for k in range(j):
            entry -= load_block(F, (j, k)) * load_block(x, (k,))
        store(x, (j,), entry)
        form += entry * entry * load_block(pivots, (j,))
    for j in range(p - 1, -1, -1):
        entry = load_block(x, (j,)) * load_block(pivots, (j,)) if j else load_block(x, (0,))
        for k in range(j + 1, p):
            entry -= load_block(F, (k, j)) * load_block(x, (k,))
        store(x, (j,), entry)
    return form


@inline
def _error_bound(
    sums: Sums, q: int, first: int, inverse: Lanes, basis: Basis, space: tuple[Floats, Floats]
) -> Lanes:
    """|gᵀ(δt − δM β)| at most, for the y column whose terms start at `first`."""
    (terms, tallies, errors), g, beta = sums, space[1][_G], space[1][_BETA]
    for j in range(len(g)):
        store(beta, (j,), load_block(terms, (first + j, q)) * basis.norms[j] * inverse)
    _substitute(beta, space)
    bound = splat_block(0.0)
    for j in range(len(g)):
        through = splat_block(0.0)
        for k in range(len(g)):
            through += absolute(load_block(beta, (k,))) * (
                basis.norms[k] * errors[basis.pairs[j, k]]
            )
        missed = through * load_block(tallies, (0, q)) + errors[first + j] * load_block(
            tallies, (1, q)
        )
        bound += absolute(load_block(g, (j,))) * missed
    return bound


@inner
def _variance(squared: Sums, q: int, g: Floats, basis: Basis) -> tuple[Lanes, Lanes]:
    """The equivalent kernel's sum of squares, and a bound on its error."""
    terms, tallies, errors = squared
    variance, bound = splat_block(0.0), splat_block(0.0)
    for j in range(len(g)):
        for k in range(len(g)):
            pair = load_block(g, (j,)) * load_block(g, (k,))
            variance += pair * load_block(terms, (basis.pairs[j, k], q))
            if len(errors):
                bound += absolute(pair) * errors[basis.pairs[j, k]] * load_block(tallies, (0, q))
    return _larger(variance, splat_block(0.0)), bound
