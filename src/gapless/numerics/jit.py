"""How this package compiles: serial kernels that release the GIL and are cached on disk.

Kernels allocate nothing. Their callers pass the work space, so Numba's reference counting can be
left out; it would cost atomic operations in the innermost loops and much of the compile time.
"""

import contextlib
import functools
import logging
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import caching, event
from numba.extending import register_jitable

# Sums may be reordered so that they vectorize. NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}, "_nrt": False}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls."""
    # Numba checks a cached kernel against its own file only, not against the files of the
    # functions that it calls. It names the cache after __qualname__, so put their digest there.
    folders = Path(__file__).parent, Path(function.__code__.co_filename).parent
    function.__qualname__ += "_" + "".join(map(_digest, folders))
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    if not numba.config.DISABLE_JIT:
        with contextlib.suppress(RuntimeError):  # No cache folder is writable.
            compiled._cache = _ForgivingCache(function)
    return cast(F, compiled)


class _ForgivingCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's `cache=True`, except that a full disk or a damaged file only costs a compilation."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a file that a crash cut short can raise nearly anything.
            with contextlib.suppress(OSError):
                self.flush()  # Start a new index, so that the next run finds a sound cache.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):  # Saving reads the index too, which may be damaged.
            super().save_overload(signature, compiled)


def inner[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that kernels call. From Python it runs uncompiled."""
    return cast(F, register_jitable(**_OPTIONS)(function))


def inline[F: Callable[..., Any]](function: F) -> F:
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
