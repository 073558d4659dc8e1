"""LAPACK routines that NumPy lacks, and that SciPy's wrappers would run holding the GIL.

Arrays are C-contiguous, so Fortran sees their transposes, and its lower triangle is our upper one.
"""

import ctypes
import functools
from collections.abc import Callable

import numpy as np
from numba.extending import get_cython_function_address

from gapless.numerics.arrays import Floats

# LAPACK's blocked code wants this many doubles of work space for each row or column.
_BLOCK = 64


def _call(name: str, *arguments: bytes | int | Floats) -> int:
    """Returns `info`: 0, or where a factorization broke down."""
    pointers = [
        argument.ctypes.data
        if isinstance(argument, np.ndarray)
        else (argument if isinstance(argument, bytes) else ctypes.byref(ctypes.c_int(argument)))
        for argument in arguments
    ]
    info = ctypes.c_int()
    _routine(name, len(pointers) + 1)(*pointers, ctypes.byref(info))
    assert info.value >= 0, f"{name} refused argument {-info.value}"
    return info.value


@functools.cache
def _routine(name: str, arguments: int) -> Callable[..., None]:
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)
    return prototype(get_cython_function_address("scipy.linalg.cython_lapack", name))


def orthonormalize(gram: Floats, A: Floats, rows: Floats, least_pivot: float) -> bool:
    """With gram = L Lᵀ, replace A by L⁻¹ A L⁻ᵀ and `rows` by `rows @ L⁻ᵀ`, destroying gram.

    Only A's upper triangle is read and written. False if a pivot is too small.
    """
    n = len(gram)
    if _call("dpotrf", b"L", n, gram, n) or gram.diagonal().min() ** 2 < least_pivot:
        return False
    _call("dsygst", 1, b"L", n, A, n, gram, n)
    _call("dtrtrs", b"L", b"N", b"N", n, len(rows), gram, n, rows, n)
    return True


def whiten(gram: Floats, rows: Floats) -> None:
    """With gram = L Lᵀ, replace `rows` by `rows @ L⁻ᵀ`, destroying gram."""
    n = len(gram)
    if _call("dpotrf", b"L", n, gram, n):
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    _call("dtrtrs", b"L", b"N", b"N", n, len(rows), gram, n, rows, n)


def tridiagonalize(A: Floats, rows: Floats) -> Floats:
    """Find A = Q T Qᵀ, destroying A, and replace `rows` by `rows @ Q`.

    Only A's upper triangle is read. Returns T as two rows: the diagonal, and the entries below it.
    """
    n, count = len(A), len(rows)
    T, reflectors = np.zeros((2, n)), np.empty(n)
    work = np.empty(_BLOCK * (max(n, count) + _BLOCK + 1))
    _call("dsytrd", b"L", n, A, n, T[0], T[1], reflectors, work, len(work))
    _call("dormtr", b"L", b"L", b"T", n, count, A, n, reflectors, rows, n, work, len(work))
    return T


def invert(A: Floats) -> None:
    """Replace the lower triangle of a positive definite matrix by that of its inverse."""
    if _call("dpotrf", b"U", len(A), A, len(A)) or _call("dpotri", b"U", len(A), A, len(A)):
        raise np.linalg.LinAlgError("the matrix is not positive definite")
