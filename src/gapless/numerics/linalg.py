"""Dense products and eigenpairs, shared out over the thread pool."""

from collections.abc import Callable

import numpy as np

from gapless.numerics import lapack, threads, tridiagonal
from gapless.numerics.arrays import EPS, Floats, Ints
from gapless.numerics.jit import kernel
from gapless.numerics.simd import SPAN, aligned, load_block, padded, store

# Costs are one core's seconds on the machine of docs/benchmarks.md. Only their ratios matter.
SECONDS_PER_FLOP = 1e-11
# A second BLAS thread gains nothing in `eigh` at 500 rows and a fifth at 1000.
_THREADED_EIGH_FROM = 800
# Below this many columns, XᵀX is split by rows of X: every task then reads its part once.
_NARROW = 256
# Below this size the extra calls of `principal_components` cost more than they save.
_TRIDIAGONAL_FROM = 48
# Inverse iteration mixes two eigenvectors by ε / their eigenvalues' distance, as a share of ‖C‖.
_LEAST_GAP = 1e-9
# Subspace iteration gives way to LAPACK after so many steps.
_MOST_STEPS = 12


def eigh_seconds[Size: (int, Ints)](size: Size) -> Floats:
    """Fitted to LAPACK's `dsyevd` from 20 to 1000 rows."""
    rows = np.asarray(size, float)
    return 1e-5 + 3.3e-8 * rows**2 + 4.8e-11 * rows**3


def product(A: Floats, B: Floats) -> Floats:
    """A B."""
    out = np.empty((len(A), B.shape[1]))
    parts = threads.split(len(A), 2 * len(A) * B.size * SECONDS_PER_FLOP + A.size * 3e-10)
    threads.each(lambda rows: np.matmul(A[rows], B, out=out[rows]), parts)
    return out


def lower_gram(X: Floats) -> Floats:
    """A matrix whose lower triangle is that of XᵀX."""
    n, p = X.shape
    seconds = n * p * (p * SECONDS_PER_FLOP + 3e-10)
    if p < _NARROW:
        grams = threads.imap(lambda rows: X[rows].T @ X[rows], threads.split(n, seconds))
        return sum(grams, np.zeros((p, p)))
    gram = np.empty((p, p))

    def multiply(band: slice) -> None:
        np.matmul(X[:, band].T, X[:, : band.start], out=gram[band, : band.start])
        gram[band, band] = X[:, band].T @ X[:, band]

    threads.each(multiply, threads.split_unevenly(np.linspace(0, 2 * seconds / p, p)))
    return gram


def mirror(matrix: Floats) -> Floats:
    """Copy the lower triangle onto the upper one, in place."""
    p = len(matrix)
    parts = threads.split_unevenly(np.arange(p) * 1e-9)
    threads.each(lambda rows: _mirror(matrix, rows.start, rows.stop), parts)
    return matrix


@kernel
def _mirror(matrix: Floats, start: int, stop: int) -> None:
    for first in range(start, stop, 16):
        last = min(first + 16, stop)
        for j in range(last):
            for i in range(max(first, j + 1), last):
                matrix[j, i] = matrix[i, j]


def eigenpairs(C: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of a symmetric matrix, falling, and its eigenvectors as columns."""
    if len(C) < _THREADED_EIGH_FROM:
        d, V = np.linalg.eigh(C)
    else:
        d, V = threads.long_blas_call(lambda: np.linalg.eigh(C))
    return d[::-1].copy(), V[:, ::-1].copy()


def rank(d: Floats, size: int) -> int:
    """How many of the falling eigenvalues of a matrix of this size rise above rounding."""
    return int(np.count_nonzero(d > d[0] * size * EPS)) if len(d) else 0


def principal_components(
    make: Callable[[], Floats], rows: Floats, most: int
) -> tuple[Floats, Floats]:
    """At most `most` eigenvalues above rounding of the covariance `make()`, and `rows @ V`.

    V itself is never formed, and this takes half the time of `eigenpairs`. The matrix, of which
    the upper triangle is read, is destroyed, and made again if two eigenvalues lie too close.
    """
    n = rows.shape[1]
    if n >= _TRIDIAGONAL_FROM:
        turned, count = rows.copy(), min(n, most + 1)
        T = lapack.tridiagonalize(make(), turned)
        d, U = aligned(padded(count, SPAN)), aligned(n, padded(count, SPAN))
        _tridiagonal_eigenpairs(T, d, U, aligned(2, n, SPAN))
        r = min(rank(d[:count], n), most)
        if np.isfinite(d[:count]).all() and (-np.diff(d[:count])[:r] > _LEAST_GAP * d[0]).all():
            return d[:r], turned @ U[:, :r]
    d, V = eigenpairs(make().T)
    r = min(rank(d, n), most)
    return d[:r], rows @ V[:, :r]


@kernel
def _tridiagonal_eigenpairs(T: Floats, d: Floats, U: Floats, work: Floats) -> None:
    for first in range(0, len(d), SPAN):
        tridiagonal.eigenpairs(T, len(U), first, 11, d, work)
        for i in range(len(U)):
            store(U, (i, first), load_block(work, (0, i)))


def leading_seconds(p: int, count: int) -> float:
    """What `leading_eigenpairs` costs."""
    return min(_iterating_seconds(p, count), float(eigh_seconds(p)))


def _iterating_seconds(p: int, count: int) -> float:
    step = (2 * p + 30 * count) * p * count * SECONDS_PER_FLOP + float(eigh_seconds(count)) + 1e-4
    return step * _MOST_STEPS / 2


def leading_eigenpairs(
    C: Floats, guess: Floats, count: int, spare: int, tolerance: float
) -> tuple[Floats, Floats, Floats]:
    """The `count` largest eigenpairs, then `spare` rough ones, by subspace iteration; and C V.

    The columns of `guess` nearly span them. `tolerance` bounds each residual, relative to its
    eigenvalue. Where iterating would be slow, LAPACK finds them all.
    """
    p, size = len(C), min(count + spare, len(C))
    if _iterating_seconds(p, size) < eigh_seconds(p):
        # Further columns of C, those of the variables that the guess covers least, fill the block.
        neglected = np.argsort((guess**2).sum(axis=1) - C.diagonal())
        image = np.hstack([guess[:, :size], C[:, neglected[: max(size - guess.shape[1], 0)]]])
        for _ in range(_MOST_STEPS):
            V = np.linalg.qr(image)[0]
            image = product(C, V)
            d, turn = eigenpairs(V.T @ image)
            V, image = V @ turn, image @ turn
            residual = np.linalg.norm(image - V * d, axis=0)
            if (residual <= tolerance * d + p * EPS * d[0])[:count].all():
                return d, V, image
    d, V = eigenpairs(C)
    return d[:size], V[:, :size].copy(), V[:, :size] * d[:size]
