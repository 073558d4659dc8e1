"""The GPU's memory, the copies to and from it, and the compiling of its kernels."""

import functools
from collections.abc import Callable
from importlib import resources
from typing import Any

import cupy
import cupyx
import numpy as np

from gapless.numerics import threads
from gapless.numerics.arrays import Floats

# A CuPy array. Its methods queue work on the card, and return before that work is done.
type OnCard = Any

# Large arrays cross in pieces of this many values: 8 MiB.
_PIECE = 2**20


def free_bytes() -> int:
    """What can still be allocated: CuPy keeps freed blocks in a pool, which may have a limit."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
    return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


def upload(values: Floats) -> OnCard:
    """A copy on the card."""
    source, target = np.ascontiguousarray(values).reshape(-1), cupy.empty(values.shape)

    def move(piece: Floats, staging: Floats, address: Any) -> None:
        staging[:] = piece
        address.copy_from_host(staging.ctypes.data, staging.nbytes)

    _in_pieces(move, source, target)
    return target


def download(values: OnCard, out: Floats | None = None) -> Floats:
    """A copy on the host, in `out` if that is given and contiguous."""
    out = np.empty(values.shape) if out is None else out

    def move(piece: Floats, staging: Floats, address: Any) -> None:
        address.copy_to_host(staging.ctypes.data, staging.nbytes)
        piece[:] = staging

    _in_pieces(move, out.reshape(-1), cupy.ascontiguousarray(values))
    return out


def _in_pieces(move: Callable[[Floats, Floats, Any], None], host: Floats, array: OnCard) -> None:
    """The card reads and writes only pinned memory. The host's copy through such a staging area is
    the slow part of a transfer, so all threads share it."""
    cupy.cuda.get_current_stream().synchronize()

    def task(start: int) -> None:
        piece = host[start : start + _PIECE]
        with array.device:
            move(piece, cupyx.empty_pinned(piece.shape), array.data + start * host.itemsize)

    threads.each(task, range(0, len(host), _PIECE))


@functools.cache
def compiled(package: str, name: str, **constants: object) -> Any:
    """The kernel `name` of the package's file `name.cu`, with these macros defined.

    It is called with the grid's shape, the block's shape and its arguments, of which Python's
    integers arrive as `long long`. CuPy keeps the compiled code on disk.
    """
    macros = "".join(f"#define {macro} {value}\n" for macro, value in constants.items())
    source = resources.files(package).joinpath(f"{name}.cu").read_text("utf-8")
    return cupy.RawKernel(macros + source, name)
