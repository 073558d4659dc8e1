"""Eigenpairs of a symmetric tridiagonal matrix, SPAN of them at a time, one in each lane.

Bisection and inverse iteration do more arithmetic than LAPACK's divide and conquer, but all of it
in vector registers, and they can stop after the leading pairs. Vectors come out orthogonal only
as far as their eigenvalues are apart, which the caller checks where it matters.

T is stored as two rows: the diagonal, and the entries below it.
"""

import math

from gapless.numerics.arrays import EPS, Floats
from gapless.numerics.jit import inline, inner
from gapless.numerics.simd import SPAN, Lanes, if_less, load_block, splat_block, sqrt, store


@inner
def eigenpairs(T: Floats, n: int, first: int, digits: int, d: Floats, work: Floats) -> None:
    """Write the eigenvalues from the `first` largest on into d, and their vectors into work[0].

    Bisection finds this many decimal digits, and the Rayleigh quotient as many again. Eigenvalues
    at or below rounding come out as rounding. `work` has shape (2, n or more, SPAN).
    """
    top = 0.0
    for i in range(n):
        top = max(top, T[0, i] + abs(T[1, i]) + (abs(T[1, i - 1]) if i > 0 else 0.0))
    for lane in range(SPAN):
        work[0, 0, lane] = first + lane
    rank, ratio = load_block(work, (0, 0)), 8 / EPS
    low = splat_block(1.001 * top / ratio)
    for _ in range(int(3.33 * digits) + 6):
        ratio = math.sqrt(ratio)
        trial = low * ratio
        low = if_less(rank, _count_above(T, n, trial), trial, low)
    store(d, (first,), low + _inverse_iteration(T, n, low, work))


@inline
def _count_above(T: Floats, n: int, shift: Lanes) -> Lanes:
    """By Sylvester's law of inertia, the number of positive pivots of T − shift."""
    count, carried = splat_block(0.0), splat_block(0.0)
    for i in range(n):
        pivot = T[0, i] - shift - carried
        count = if_less(0.0, pivot, count + 1.0, count)
        carried = (T[1, i] ** 2 + 1e-300) / pivot
    return count


@inline
def _inverse_iteration(T: Floats, n: int, shift: Lanes, work: Floats) -> Lanes:
    """Solve with T − shift twice. Returns the Rayleigh quotient's distance from the shift."""
    x, inverses = work[0], work[1]
    carried = splat_block(0.0)
    for i in range(n):
        inverse = 1.0 / (T[0, i] - shift - carried)
        store(inverses, (i,), inverse)
        store(x, (i,), splat_block(1.0 + (i * 0.618) % 1))
        carried = T[1, i] ** 2 * inverse
    for _ in range(2):
        carried, overlap, squares = splat_block(0.0), splat_block(0.0), splat_block(0.0)
        for i in range(n):
            rest = load_block(x, (i,)) - carried
            solved = rest * load_block(inverses, (i,))
            store(x, (i,), solved)
            overlap += rest * solved
            carried = T[1, i] * solved
        below = splat_block(0.0)
        for i in range(n - 1, -1, -1):
            below = load_block(x, (i,)) - T[1, i] * load_block(inverses, (i,)) * below
            store(x, (i,), below)
            squares += below * below
        scale = 1.0 / sqrt(squares)
        for i in range(n):
            store(x, (i,), load_block(x, (i,)) * scale)
    return overlap / squares
