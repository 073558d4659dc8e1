"""Tiles of a regular grid. Their columns follow from the grid's shape alone, so any block of the
grid finds the same tiles as any other, and no result depends on how the grid was cut."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gapless.numerics.arrays import Ints

CORE = 8
# Around its core a tile takes every pixel, then ever sparser ones: (stride, reach) in pixels.
# That is about 170 pixels. With 225 the error fell by about 1 %, and the time rose by two thirds.
_RINGS = [(1, 1), (2, 3), (4, 6), (8, 13), (16, 29), (32, 64)]
# Strides from this one up are the coarse level, which all blocks share.
COARSE = 16


def margin() -> int:
    return CORE + max(reach for stride, reach in _RINGS if stride < COARSE)


def reach() -> int:
    return CORE + _RINGS[-1][1]


class Axis(NamedTuple):
    length: int
    wraps: bool

    def cores(self, start: int, stop: int, spare: int) -> list[tuple[int, int]]:
        """Of the tiles that cover a range, and of `spare` more on either side."""
        count = -(-self.length // CORE)
        numbers = range(start // CORE - spare, -(-stop // CORE) + spare)
        found = dict.fromkeys(k % count for k in numbers if self.wraps or 0 <= k < count)
        return [(k * CORE, min((k + 1) * CORE, self.length)) for k in found]

    def near(self, start: int, stop: int, stride: int, reach: int) -> Ints:
        """The multiples of the stride within reach of a range."""
        around = np.arange(start - reach, stop + reach)
        around = (
            np.unique(around % self.length)
            if self.wraps
            else around[(around >= 0) & (around < self.length)]
        )
        return around[around % stride == 0]


class Outline(NamedTuple):
    """A tile's pixels, numbered row by row: its core, then the rim around that, then the rest."""

    pixels: Ints
    core: int
    rim: int


def outlines(axes: tuple[Axis, Axis], rows: slice, columns: slice, spare: int) -> Iterator[Outline]:
    down, across = axes
    cores = (
        axis.cores(part.start, part.stop, spare)
        for axis, part in zip(axes, (rows, columns), strict=True)
    )
    for y, x in itertools.product(*cores):
        rings = [
            np.add.outer(down.near(*y, *ring) * across.length, across.near(*x, *ring)).ravel()
            for ring in [(1, 0), *_RINGS]
        ]
        pixels = np.concatenate(rings)
        first = np.sort(np.unique(pixels, return_index=True)[1])
        yield Outline(pixels[first], len(rings[0]), len(rings[1]) - len(rings[0]))
