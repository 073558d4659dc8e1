"""What every kind of variable provides, and the plain kind.

The model knows only continuous variables. So a kind encodes its variable as one or more of those,
its parts, and afterwards reads the model's estimates of the parts as a distribution of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gapless.methods.fill.calibration import Calibration
from gapless.numerics.arrays import Floats, Ints

# A draw may pass the records by this share of their range, or its estimate by so many errors.
_BEYOND, _NEAR = 0.1, 3.0


class Parts(NamedTuple):
    """The model's estimates for the gaps of one variable, which may have several columns."""

    means: Floats  # (part, gap)
    errors: Floats
    columns: Ints  # of each gap, among the variable's own
    calibration: Calibration


class Tested(NamedTuple):
    """A part's values that validation hid, and their estimates."""

    truth: Floats
    means: Floats
    columns: Ints


class Distribution(NamedTuple):
    """Of each gap."""

    values: Floats
    errors: Floats
    quantile: Callable[[float], Floats]
    draw: Callable[[Floats], Floats]  # from standard normal scores (part, gap)
    is_on_a_line: bool = True

    def end(self, level: float) -> Floats:
        """Of an interval. That holds the estimate, even if this is a mean far out in a tail."""
        ends = self.quantile(level)
        if not self.is_on_a_line:
            return ends
        return np.minimum(ends, self.values) if level < 0.5 else np.maximum(ends, self.values)


class Kind(Protocol):
    def encode(self, X: Floats) -> list[Floats]:
        """The parts, each of X's shape, with NaN where X has it."""

    def read(self, parts: Parts, tested: Sequence[Tested], /) -> Distribution:
        """`tested` has the hidden values of each part."""


def within_reach(draws: Floats, means: Floats, errors: Floats, low: Any, high: Any) -> Floats:
    """Draws from heavy tails go only a little beyond the records, which span `low` to `high`.

    A trend may rightly lead further, so a draw near its own estimate is not held back. But what was
    never negative becomes so only if its estimate does.
    """
    margin, near = _BEYOND * (high - low), _NEAR * errors
    least = np.fmin(low - margin, means - near)
    least = np.where((low >= 0) & (means >= 0), least.clip(0), least)
    return draws.clip(least, np.fmax(high + margin, means + near))


@dataclass(frozen=True)
class Continuous:
    low: float = -np.inf  # of the known values
    high: float = np.inf
    is_whole: bool = False  # as a count is. Its estimates are means, but its draws are whole.

    def encode(self, X: Floats) -> list[Floats]:
        return [X]

    def read(self, parts: Parts, tested: Sequence[Tested]) -> Distribution:
        (means,), (errors,), _, calibration = parts

        def draw(scores: Floats) -> Floats:
            values = means + errors * calibration.from_normal(scores[0])
            values = within_reach(values, means, errors, self.low, self.high)
            return np.rint(values) if self.is_whole else values

        return Distribution(means, errors, lambda u: means + errors * calibration.quantile(u), draw)
