"""Fits the first q eigenvectors of C to a record's available values, for one q after another.

Let e be a completed record's missing values less their fit. With v the next eigenvector's entries
at the missing variables and z the record's score on it, one more vector changes e to

    e ← e + k (vᵀe − z),   k = T v / (1 − vᵀ T v)

where T = (I − V_m V_mᵀ)⁻¹ over the vectors so far. So a single pass serves every truncation.
"""

from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.jit import inline, inner
from gapless.numerics.simd import load_block, splat_block, store

# A vector whose available part is this near the span of the earlier ones adds nothing to the fit.
_DEPENDENT = 1e-11


@inner
def find_gains(vectors: Floats, missing: Ints, q: int, gains: Floats, pivots: Floats) -> None:
    """Write v to `gains[0, c]` and k to `gains[1, c]`, for the first q rows of `vectors`."""
    m = len(missing)
    for c in range(q):
        v, k = gains[0, c], gains[1, c]
        for i in range(m):
            v[i] = k[i] = vectors[c, missing[i]]
        for earlier in range(c):  # T = I + Σ pivot · k kᵀ
            other, overlap = gains[1, earlier], 0.0
            for i in range(m):
                overlap += other[i] * v[i]
            overlap *= pivots[earlier]
            for i in range(m):
                k[i] += overlap * other[i]
        pivot = 1.0
        for i in range(m):
            pivot -= v[i] * k[i]
        pivots[c] = pivot
        inverse = 1 / pivot if pivot > _DEPENDENT else 0.0
        for i in range(m):
            k[i] *= inverse


@inline
def refine(errors: Floats, m: int, gains: Floats, c: int, scores: Floats, at: int) -> None:
    """Take vector c into the fit of SPAN records, whose scores start at `scores[c, at]`."""
    innovation = splat_block(0.0) - load_block(scores, (c, at))
    for i in range(m):
        innovation += gains[0, c, i] * load_block(errors, (i,))
    for i in range(m):
        store(errors, (i,), load_block(errors, (i,)) + gains[1, c, i] * innovation)
