"""How this package compiles: serial kernels that release the GIL and are cached on disk.

Kernels allocate nothing. Their callers pass the work space, so Numba's reference counting can be
left out; it would cost atomic operations in the innermost loops and much of the compile time.
"""

import functools
import logging
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered so that they vectorize. NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}, "_nrt": False}


def kernel(function: F) -> F:
    """Compile a function that Python calls."""
    # Numba checks a cached kernel against its own file only, not against the files of the
    # functions that it calls. It names the cache after __qualname__, so put their digest there.
    folders = Path(__file__).parent, Path(function.__code__.co_filename).parent
    function.__qualname__ += "_" + "".join(map(_digest, folders))
    try:
        compiled = numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # No cache folder is writable.
        compiled = numba.njit(function, nogil=True, **_OPTIONS)
    return cast(F, compiled)


def inner(function: F) -> F:
    """Compile a function that kernels call. From Python it runs uncompiled."""
    return cast(F, register_jitable(**_OPTIONS)(function))


def inline(function: F) -> F:
    """Like `inner`, for a few lines that belong in the body of their caller's loop."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


@functools.cache
def _digest(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return f"{zlib.crc32(sources):08x}"


class _FirstRunNotice(event.Listener):  # type: ignore[misc]
    """Says once why a first call is slow."""

    said = False

    def on_start(self, happening: Any) -> None:
        module = happening.data["dispatcher"].py_func.__module__ or ""
        if not self.said and module.startswith("gapless."):
            self.said = True
            logging.getLogger("gapless").warning(
                "gapless is compiling for this machine. Later runs skip this step."
            )

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _FirstRunNotice())
