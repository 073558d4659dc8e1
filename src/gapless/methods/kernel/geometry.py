"""From the caller's axes, which may wrap around or lie on a sphere, to the engine's flat ones."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from gapless.methods.kernel import sphere
from gapless.methods.kernel.gauss import bands
from gapless.methods.kernel.gauss.moments import Box, Grid
from gapless.methods.kernel.local import Extent
from gapless.methods.kernel.samples import Gridded, Scattered
from gapless.numerics.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Geometry:
    axes: tuple[int, ...]  # the caller's axis behind each of the engine's
    periods: dict[int, float]  # by the engine's axis
    lonlat: tuple[int, int] | None = None
    rotation: Floats | None = None

    @property
    def is_flat(self) -> bool:
        return self.lonlat is None and not self.periods

    def embed(self, x: Floats) -> Floats:
        """From (d, n) in the caller's axes. It may return x itself."""
        if self.is_flat:
            return x
        points = x[list(self.axes)]
        if self.lonlat is not None and self.rotation is not None:
            points[:3] = sphere.embed(sphere.directions(*x[list(self.lonlat)]), self.rotation)
        for k, period in self.periods.items():
            points[k] %= period
        return points

    def widths(self, h: Floats) -> Floats:
        """From the caller's axes. Around a circle, a kernel as wide as the period is flat."""
        return h if self.is_flat else self.capped(h[list(self.axes)])

    def capped(self, h: Floats) -> Floats:
        return np.minimum(h, [self.periods.get(k, math.inf) for k in range(len(h))])

    def extent(self, samples: Scattered | Gridded) -> Extent:
        low, high = samples.box
        span = high - low
        middle = low + span / 2
        for k in self.periods:
            span[k] = math.inf
        if self.lonlat is not None and isinstance(samples, Scattered):
            middle[:3] = 0
            span[:3] = 2 * np.linalg.norm(samples.points[:3], axis=0).max() * span[:3].any()
        return Extent(middle, span, self.lonlat is not None)

    def with_images(self, samples: Scattered | Gridded, margin: Floats) -> Scattered | Gridded:
        """Repeat the samples along each periodic axis, this far beyond both ends of a period."""
        for k, period in self.periods.items():
            x = samples.grid.axes[k] if isinstance(samples, Gridded) else samples.points[k]
            turns = math.ceil(margin[k] / period) + 1
            shifts = [turn * period for turn in range(-turns, turns + 1)]
            kept = [
                np.flatnonzero(abs(x + (shift - period / 2)) <= period / 2 + margin[k])
                for shift in shifts
            ]
            origins = np.concatenate(kept)
            images = x[origins] + np.repeat(shifts, list(map(len, kept)))
            if isinstance(samples, Gridded):
                samples = _repeated(samples, k, images, origins)
            else:
                points = samples.points.take(origins, axis=1)
                points[k] = images
                samples = samples.moved(points, origins)
        return samples


def geometry(x: Floats, periods: dict[int, float], lonlat: tuple[int, int] | None) -> Geometry:
    """For samples x, (d, n), with these periods and this longitude and latitude among the axes."""
    axes, rotation = tuple(range(len(x))), None
    if lonlat is not None:
        axes = (lonlat[0],) * 3 + tuple(k for k in axes if k not in lonlat)
        rotation = sphere.orientation(sphere.directions(*x[list(lonlat)]))
    return Geometry(
        axes, {axes.index(k): period for k, period in periods.items()}, lonlat, rotation
    )


def _repeated(samples: Gridded, k: int, images: Floats, origins: Ints) -> Gridded:
    grid = Grid((*samples.grid.axes[:k], images, *samples.grid.axes[k + 1 :]))
    packed = bands.empty(len(samples.packed), grid.shape, zeroed=True)
    packed[..., : grid.shape[-1]] = samples.packed[..., : samples.grid.shape[-1]].take(
        origins, axis=k + 1
    )
    low, high = samples.box.low.copy(), samples.box.high.copy()
    low[k], high[k] = images[0], images[-1]
    return dataclasses.replace(samples, grid=grid, packed=packed, box=Box(low, high))
