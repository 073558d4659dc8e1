"""The large products and eigenproblems of `linalg`, from host arrays to host arrays."""

import cupy

from gapless.numerics.arrays import Floats
from gapless.numerics.cuda import card

# LAPACK's method needs room for about this many copies of its matrix.
_EIGH_COPIES = 8


def holds_square(p: int) -> bool:
    """Whether the card has room for the work of this module on p columns."""
    return _EIGH_COPIES * 8 * p * p < card.free_bytes()


def gram(X: Floats) -> Floats:
    """XᵀX, from as many rows at a time as fit."""
    n, p = X.shape
    total = cupy.zeros((p, p))
    step = max(card.free_bytes() // 4 // (8 * p), 1)
    for start in range(0, n, step):
        rows = card.upload(X[start : start + step])
        total += rows.T @ rows
    return card.download(total)


def eigenpairs(C: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of a symmetric matrix, falling, and its eigenvectors as columns."""
    d, V = cupy.linalg.eigh(card.upload(C))
    return card.download(d[::-1]), card.download(V[:, ::-1])
