"""Notices when the iteration swings back and forth, and says how to end it.

On smooth data the lower bound on h applies in one iteration and not in the next, and the fill
alternates for ever between a good and a badly shrunk one. Dropping the bound ends that, but on
wide data, which never swing so, it costs accuracy. Smaller swings come from a rank or a
truncation that flips between two neighbours. Either will do, so the parameters are held.
"""

from dataclasses import dataclass, field
from typing import Literal

from gapless.methods.regem.settings import Settings
from gapless.numerics.arrays import Floats

Remedy = Literal["lower bound dropped", "parameters held"]

# On real data the bound's cycles moved the fill by 0.1 to 0.9 of its size at each iteration.
_LARGE_CHANGE = 0.05
# A change that has not fallen below this share in two iterations has stalled.
_STALLED = 0.9


@dataclass
class Watch:
    settings: Settings
    remedy: Remedy | None = None
    _changes: list[float] = field(default_factory=list)
    _turned: list[bool] = field(default_factory=list)
    _step: Floats | None = None

    def observe(self, step: Floats, relative_change: float) -> None:
        """Take in how each filled value moved in the iteration that has just ended."""
        if self.settings.tolerance == 0 or self.remedy == "parameters held":
            return
        self._turned.append(self._step is not None and bool(step @ self._step < 0))
        self._changes.append(relative_change)
        self._step = step
        stalled = len(self._changes) > 3 and relative_change >= _STALLED * self._changes[-3]
        if stalled and any(self._turned[-2:]):
            drop = self.remedy is None and self._bounded() and relative_change > _LARGE_CHANGE
            self.remedy = "lower bound dropped" if drop else "parameters held"
            self._changes.clear()

    def _bounded(self) -> bool:
        settings = self.settings
        return settings.regress != "ttls" and settings.ridge is None and settings.least_residual > 0
