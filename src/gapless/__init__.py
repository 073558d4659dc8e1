"""Fill the gaps in scientific data, smooth its noise, and know how far to trust each value."""

import importlib
from typing import TYPE_CHECKING, Any

from gapless.errors import (
    ConvergenceWarning,
    DivergenceError,
    EmptyColumnWarning,
    InputError,
    SuspectValueWarning,
)

if TYPE_CHECKING:
    from gapless.api.fill import fill
    from gapless.api.fill_result import FillResult
    from gapless.api.ksrmv import KsrmvResult, ksrmv
    from gapless.api.regem import RegemResult, regem
    from gapless.api.smooth import SmoothResult, smooth

__version__ = "0.2.0"
__all__ = [
    "ConvergenceWarning",
    "DivergenceError",
    "EmptyColumnWarning",
    "FillResult",
    "InputError",
    "KsrmvResult",
    "RegemResult",
    "SmoothResult",
    "SuspectValueWarning",
    "fill",
    "ksrmv",
    "regem",
    "smooth",
]

# Numba takes longer to import than NumPy, so a name's module loads when the name is first used.
_MODULES = {
    "FillResult": "fill_result",
    "fill": "fill",
    "RegemResult": "regem",
    "regem": "regem",
    "KsrmvResult": "ksrmv",
    "ksrmv": "ksrmv",
    "SmoothResult": "smooth",
    "smooth": "smooth",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gapless' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gapless.api.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
