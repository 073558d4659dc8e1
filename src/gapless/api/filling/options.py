"""How a fill is to be done, for the library and the command alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gapless.api.regem import Watcher, unwatched
from gapless.methods.fill.division import Sizes


class Options(NamedTuple):
    method: str = "auto"
    bounds: Any = None
    max_gap: Any = None
    seed: int = 0
    fill_censored: bool = False
    regem: Mapping[str, Any] | None = None  # under MATLAB's names
    watcher: Watcher = unwatched
    sizes: Sizes = Sizes()
    validates: bool = True  # whether the summary does, which for regem takes three more fits
