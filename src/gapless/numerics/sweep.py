"""Inverts WIDTH symmetric matrices at once, one in each lane of the vector registers.

LAPACK reaches a small share of the machine's peak on matrices of a few to a few hundred rows.
With a matrix in each lane, every instruction is a full-width one whatever the size.

The method is the sweep operator, Gauss-Jordan elimination that keeps the symmetry. Sweeping
pivot k, with d = A_kk and c = A[:, k] − e_k, is the rank-one update

    A ← A − c cᵀ / d − 2 e_k e_kᵀ

and sweeping them all leaves −A⁻¹. The pivots are those of the Cholesky factorization. The
eigenvalues must not exceed 1, or d − 1 would lose digits.
"""

import math

from gapless.numerics.arrays import Floats
from gapless.numerics.jit import inline, inner
from gapless.numerics.simd import BLOCK, WIDTH, aligned, load, load_block, padded, splat, store

# Updates are applied a panel at a time. A wide one saves passes over A but costs more to form: it
# measured 14 % slower at 100 rows and 16 % faster at 250, where A no longer fits the L2 cache.
PANEL, WIDE_PANEL, WIDE_FROM = 8, 16, 160


@inline
def row_start(i: int) -> int:
    """Where row i of a lower triangle starts. Rows are padded to whole tiles of 4 × 4."""
    tile = i >> 2
    return 4 * (tile + 1) * (2 * tile + (i & 3))


def triangle_size(m: int) -> int:
    return row_start(padded(m, BLOCK))


def panel_space(m: int) -> Floats:
    # One spare entry keeps a panel's columns from falling into the same cache sets.
    return aligned(2, WIDE_PANEL, padded(m, BLOCK) + 1, WIDTH)


@inner
def sweep(A: Floats, m: int, panels: Floats, log_det: Floats) -> None:
    """Replace the m × m triangle A by −A⁻¹, and write log det A for each lane."""
    columns, scaled = panels[0], panels[1]
    for lane in range(WIDTH):
        log_det[lane] = 0.0
    step = PANEL if m < WIDE_FROM else WIDE_PANEL
    for first in range(0, m, step):
        count = min(step, m - first)
        product = splat(1.0)
        for c in range(count):
            k = first + c
            _current_column(A, m, k, c, columns, scaled)
            pivot = load(columns, (c, k))
            store(columns, (c, k), pivot - 1.0)
            product *= pivot
            inverse = 1.0 / pivot
            for i in range(0, m, BLOCK):
                store(scaled, (c, i), load_block(columns, (c, i)) * inverse)
        _subtract_panel(A, m, count, columns, scaled)
        for k in range(first, first + count):
            store(A, (row_start(k) + k,), load(A, (row_start(k) + k,)) - 2.0)
        store(columns, (0, 0), product)
        for lane in range(WIDTH):
            log_det[lane] += math.log(columns[0, 0, lane])


@inline
def _current_column(A: Floats, m: int, k: int, c: int, columns: Floats, scaled: Floats) -> None:
    """Column k of A, as the panel's c earlier updates will leave it."""
    for i in range(k):
        store(columns, (c, i), load(A, (row_start(k) + i,)))
    for i in range(k, m):
        store(columns, (c, i), load(A, (row_start(i) + k,)))
    for i in range(m, (m + 3) & -4):
        store(columns, (c, i), splat(0.0))
    for i in range(0, m, BLOCK):
        entries = load_block(columns, (c, i))
        for earlier in range(c):
            entries -= load_block(columns, (earlier, i)) * load(scaled, (earlier, k))
        store(columns, (c, i), entries)


@inline
def _subtract_panel(A: Floats, m: int, count: int, columns: Floats, scaled: Floats) -> None:
    """A −= Σ column · scaledᵀ, in tiles that stay in registers."""
    for i in range(0, m, BLOCK):
        r0, r1, r2, r3 = row_start(i), row_start(i + 1), row_start(i + 2), row_start(i + 3)
        for j in range(0, i + 1, BLOCK):
            a0, a1 = load_block(A, (r0 + j,)), load_block(A, (r1 + j,))
            a2, a3 = load_block(A, (r2 + j,)), load_block(A, (r3 + j,))
            for c in range(count):
                across = load_block(scaled, (c, j))
                a0 -= load(columns, (c, i)) * across
                a1 -= load(columns, (c, i + 1)) * across
                a2 -= load(columns, (c, i + 2)) * across
                a3 -= load(columns, (c, i + 3)) * across
            store(A, (r0 + j,), a0)
            store(A, (r1 + j,), a1)
            store(A, (r2 + j,), a2)
            store(A, (r3 + j,), a3)
