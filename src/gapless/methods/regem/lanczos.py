"""The leading eigenvalues of a covariance C with some variables taken out, from those of C.

With C = V Λ Vᵀ and Z = V_m Λ^½, the matrix Λ − ZᵀZ has the eigenvalues d of C_aa, and for each
unit eigenvector u, Z u is the covariance of the missing variables with that principal component
of the available ones. Lanczos's method finds the leading pairs in a few products with Z.
"""

import math
from typing import NamedTuple

import numpy as np

from gapless.numerics import tridiagonal
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inline, inner
from gapless.numerics.simd import (
    SPAN,
    WIDTH,
    aligned,
    load,
    load_block,
    padded,
    splat,
    splat_block,
    store,
    total,
)

# A pair counts as found when its residual is this share of its eigenvalue, whose error is then
# about the square of it.
_RESIDUAL = 1e-4
_DIGITS = 6
_EXHAUSTED = 1e-11


class Krylov(NamedTuple):
    """Work space for up to `len(images)` steps. Rows of length p are padded to whole registers."""

    basis: Floats
    images: Floats  # Z q for each basis vector q
    T: Floats
    numbers: Ints  # 0, 1, 2, …
    overlaps: Floats
    work: Floats
    values: Floats  # the result: d, falling
    loadings: Floats  # the result: a column Z u for each d


def krylov_space(p: int, m: int, steps: int) -> Krylov:
    return Krylov(
        aligned(steps + 1, padded(p, WIDTH)),
        aligned(steps, m),
        aligned(2, steps),
        np.arange(steps),
        aligned(steps),
        aligned(2, steps, SPAN),
        aligned(padded(steps, SPAN)),
        aligned(m, padded(steps, SPAN)),
    )


@inner
def extend(space: Krylov, roots: Floats, V: Floats, missing: Ints, done: int, steps: int) -> int:
    """Go on from `done` steps to `steps`, or until no direction is left. `roots` is diag Λ^½."""
    Q, T, p = space.basis, space.T, len(roots)
    for step in range(done, steps):
        if step > 0 and T[1, step - 1] <= _EXHAUSTED * roots[0] ** 2:
            return step
        q, following = Q[step], Q[step + 1]
        source, length = (q, T[1, step - 1]) if step > 0 else (roots, _norm(roots))
        for c in range(0, p, WIDTH):
            store(q, (c,), load(source, (c,)) * (1 / length))
            store(following, (c,), load(q, (c,)) * load(roots, (c,)))
        _project_out(following, V, missing, space.images[step])
        for c in range(0, p, WIDTH):
            store(following, (c,), load(following, (c,)) * load(roots, (c,)))
        # The two large projections go first, then what rounding has left of all of them.
        _project_out(following, Q, space.numbers[max(step - 1, 0) : step + 1], space.overlaps)
        T[0, step] = space.overlaps[min(step, 1)]
        _project_out(following, Q, space.numbers[: step + 1], space.overlaps)
        T[1, step] = _norm(following)
    return steps


@inline
def _norm(vector: Floats) -> float:
    squares = splat(0.0)
    for c in range(0, len(vector), WIDTH):
        squares += load(vector, (c,)) * load(vector, (c,))
    return math.sqrt(total(squares))


@inner
def _project_out(vector: Floats, rows: Floats, which: Ints, overlaps: Floats) -> None:
    """Subtract the vector's parts along these orthonormal rows, four at a time, and list them."""
    last = len(which) - 1
    for i in range(0, len(which), 4):
        r0, r1 = which[i], which[min(i + 1, last)]
        r2, r3 = which[min(i + 2, last)], which[min(i + 3, last)]
        s0 = s1 = s2 = s3 = splat(0.0)
        for c in range(0, len(vector), WIDTH):
            x = load(vector, (c,))
            s0 = s0 + x * load(rows, (r0, c))
            s1 = s1 + x * load(rows, (r1, c))
            s2 = s2 + x * load(rows, (r2, c))
            s3 = s3 + x * load(rows, (r3, c))
        parts = (
            total(s0),
            total(s1) * (i < last),
            total(s2) * (i + 1 < last),
            total(s3) * (i + 2 < last),
        )
        for c in range(0, len(vector), WIDTH):
            x = load(vector, (c,)) - parts[0] * load(rows, (r0, c)) - parts[1] * load(rows, (r1, c))
            store(vector, (c,), x - parts[2] * load(rows, (r2, c)) - parts[3] * load(rows, (r3, c)))
        for j in range(min(4, len(which) - i)):
            overlaps[i + j] = parts[j]


@inner
def leading_pairs(space: Krylov, m: int, steps: int) -> int:
    """Write `values` and `loadings` as far as they have converged, and return how far that is."""
    d, vectors = space.values, space.work[0]
    for first in range(0, steps, SPAN):
        tridiagonal.eigenpairs(space.T, steps, first, _DIGITS, d, space.work)
        for i in range(m):
            loading = splat_block(0.0)
            for step in range(steps):
                loading += space.images[step, i] * load_block(vectors, (step,))
            store(space.loadings, (i, first), loading)
        for k in range(first, min(first + SPAN, steps)):
            residual = abs(space.T[1, steps - 1] * vectors[steps - 1, k - first])
            if not (residual <= _RESIDUAL * d[k] and d[k] > _EXHAUSTED * d[0]):
                return k
    return steps
