"""What `gapless smooth` is asked for, whatever the format of its input."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gapless.api.smoothing.arrays import Options
from gapless.numerics.arrays import Floats

# For each thing that was smoothed, its bandwidth along each coordinate.
Bandwidths = dict[Any, dict[Any, Any]]


class Request(NamedTuple):
    """The flags of `gapless smooth`."""

    x: Sequence[str]
    weights: str | None
    pool: bool
    period: Mapping[int, Any]
    sphere: bool
    bandwidth: Sequence[Any]
    degree: int
    at: Path | None
    grid: Sequence[int]
    tol: float

    def options(self) -> Options:
        return Options(
            bandwidth=list(self.bandwidth) or None,
            degree=self.degree,
            tol=self.tol,
            weights=self.weights,
            periodic=self.period or None,
            sphere=self.sphere or None,
        )

    def axes(self, coordinates: Sequence[Any]) -> list[Any]:
        """Of the grid over these coordinates."""
        ends = [(np.fmin.reduce(axis, None), np.fmax.reduce(axis, None)) for axis in coordinates]
        if self.sphere:
            ends[0] = _arc(coordinates[0])
        steps = (np.linspace(0, 1, count) for count in list(self.grid) * len(coordinates))
        return [low + (high - low) * step for (low, high), step in zip(ends, steps, strict=False)]


def _arc(lon: Floats) -> tuple[float, float]:
    """The ends of these longitudes. A region that their numbering cuts in two is joined."""
    known = np.unique(lon[~np.isnan(lon)])
    steps = np.diff(known, prepend=known[-1] - 360)
    if steps[k := steps.argmax()] < steps[0] + 90:
        return known[0], known[-1]
    return (known[k] - 360, known[k - 1]) if known[k] > 180 else (known[k], known[k - 1] + 360)
