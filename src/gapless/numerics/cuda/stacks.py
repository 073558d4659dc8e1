"""Products and inverses of stacks of matrices, (count, rows, columns), on the card.

cuSOLVER's routines for stacks reach a small part of the card's speed at a few hundred rows, and its
tensor cores serve only matrix products. So the inverse is built from products, by halving each
matrix down to blocks that one warp can factor in its registers.
"""

import cupy
import numpy as np
from cupy.cuda import cublas

from gapless.numerics.cuda import card
from gapless.numerics.cuda.card import OnCard

# The rows of a block that is not halved again: one for each thread of a warp.
_LEAF = 32
# The rows of the inverse that one product makes. Fewer waste less above the diagonal.
_PANEL = 64


def multiply(A: OnCard, B: OnCard, out: OnCard, factor: float = 1.0, keep: float = 0.0) -> None:
    """out = factor · A B + keep · out, for each matrix of the stacks.

    Unlike `cupy.matmul` it copies nothing. The stacks may be blocks of larger ones, and A and B may
    be transposed.
    """
    (count, rows, columns), scalars = out.shape, np.array([factor, keep])
    # cuBLAS reads by columns, so it sees every matrix transposed, and is asked for Bᵀ Aᵀ.
    (turn_a, *a), (turn_b, *b), (_, *c) = map(_layout, (A, B, out))
    cublas.dgemmStridedBatched(
        *(cupy.cuda.get_cublas_handle(), turn_b, turn_a, columns, rows, A.shape[2]),
        *(scalars.ctypes.data, *b, *a, scalars[1:].ctypes.data, *c, count),
    )


def _layout(stack: OnCard) -> tuple[int, int, int, int]:
    """Whether it is transposed, its address, and the steps between its lines and its matrices."""
    matrix, row, column = (step // stack.itemsize for step in stack.strides)
    if column == 1 and row >= stack.shape[2]:
        return cublas.CUBLAS_OP_N, stack.data.ptr, row, matrix
    return cublas.CUBLAS_OP_T, stack.data.ptr, column, matrix


def transposed(stack: OnCard) -> OnCard:
    return stack.transpose(0, 2, 1)


def invert(A: OnCard, inverse: OnCard) -> None:
    """Invert positive definite matrices A = L Lᵀ, of which the lower triangles are read.

    A is overwritten by X = L⁻¹, and `inverse` receives the lower triangle of A⁻¹ = Xᵀ X.
    """
    _invert_factor(A, inverse)
    for start in range(0, A.shape[1], _PANEL):
        stop = start + _PANEL
        below = A[:, start:]  # Above these rows, the panel's columns of X are zero.
        panel = transposed(below[:, :, start:stop])
        multiply(panel, below[:, :, :stop], inverse[:, start:stop, :stop])


def _invert_factor(A: OnCard, work: OnCard) -> None:
    count, size, _ = A.shape
    if size <= _LEAF:
        _, _, row_step, matrix_step = _layout(A)
        invert_factor = card.compiled(__package__, "invert_factor", LEAF=_LEAF)
        invert_factor((-(-count // 4),), (_LEAF, 4), (A, count, size, row_step, matrix_step))
        return
    half = -(-size // _LEAF) // 2 * _LEAF
    one, two = slice(half), slice(half, None)
    X11, A21, A22 = A[:, one, one], A[:, two, one], A[:, two, two]
    L21, pulled = work[:, two, one], work[:, one, two]
    _invert_factor(X11, work[:, one, one])
    multiply(A21, transposed(X11), L21)
    multiply(L21, transposed(L21), A22, -1.0, 1.0)
    _invert_factor(A22, work[:, two, two])
    # X21 = −X22 L21 X11.
    multiply(transposed(X11), transposed(L21), pulled)
    multiply(A22, transposed(pulled), A21, -1.0)
    A[:, one, two] = 0
