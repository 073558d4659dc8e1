"""One block of a grid in memory, with its margin and its part of the coarse level."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapless.api.batches import Part
from gapless.api.chunked.blocks import Span
from gapless.api.chunked.windows import Stretch
from gapless.errors import InputError
from gapless.methods.fill import mosaic, seams
from gapless.methods.fill.mosaic import Axis
from gapless.methods.fill.recipe import Recipe
from gapless.methods.fill.seams import Piece
from gapless.methods.fill.space import Tile
from gapless.methods.kernel import sphere
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.numerics.lazy import cached


class Window(NamedTuple):
    """Some rows and columns of the grid."""

    numbers: Ints  # of the pixels in the whole grid
    points: Floats
    series: NDArray[Any]  # (pixel, record)

    @staticmethod
    def of(
        name: Hashable, numbers: Ints, lon: Floats, lat: Floats, pixels: NDArray[Any]
    ) -> "Window":
        series = np.array(
            pixels.reshape(-1, numbers.size).T,
            None if pixels.dtype.kind == "f" else float,
            order="C",
        )
        if np.isinf(series).any():
            raise InputError(f"{name!r} has an infinite value. Mark a gap with NaN.")
        return Window(numbers.ravel(), sphere.directions(lon.ravel(), lat.ravel()).T, series)


@dataclass(frozen=True, eq=False)
class Patch:
    axes: tuple[Axis, Axis]
    rows: Span
    columns: Span
    fine: Window
    coarse: Window

    @cached
    def _pixels(self) -> tuple[Ints, Ints, Floats, Bools]:
        """The numbers in order, and their places in both windows; and what lies at each place."""
        windows = self.fine, self.coarse
        numbers, places = np.unique(np.concatenate([w.numbers for w in windows]), return_index=True)
        seen = np.concatenate([~np.isnan(w.series).all(axis=1) for w in windows])
        return numbers, places, np.vstack([w.points for w in windows]), seen

    def _data(self, places: Ints) -> Floats:
        X = np.empty((len(places), self.fine.series.shape[1]))
        near = places < len(self.fine.numbers)
        X[near] = self.fine.series[places[near]]
        X[~near] = self.coarse.series[places[~near] - len(self.fine.numbers)]
        return np.ascontiguousarray(X.T)

    def _tiles(self, wanted: Bools | None, spare: int) -> Iterator[Tile]:
        """Their columns are places. A pixel without values takes part only if it is wanted."""
        numbers, places, points, seen = self._pixels
        rows, columns = (slice(span.start, span.stop) for span in (self.rows, self.columns))
        for pixels, core, rim in mosaic.outlines(self.axes, rows, columns, spare):
            found = places[numbers.searchsorted(pixels)]
            kept = seen[found]
            if wanted is not None:
                kept[: core + rim] |= wanted[found[: core + rim]]
            kept &= ~np.isnan(points[found, 0])
            if kept[:core].any() and seen[found].any():
                yield Tile(found[kept], int(kept[:core].sum()), int(kept[core : core + rim].sum()))

    @staticmethod
    def sample(patches: Sequence["Patch"]) -> tuple[Floats, Floats, list[Tile]] | None:
        """The patches' own tiles as one matrix, with each pixel once; None if there are none."""
        found = [(patch, tile) for patch in patches for tile in patch._tiles(None, 0)]
        if not found:
            return None
        named = [np.append(p.fine.numbers, p.coarse.numbers)[tile.columns] for p, tile in found]
        numbers = np.unique(np.concatenate(named))
        X = np.empty((patches[0].fine.series.shape[1], len(numbers)))
        points = np.empty((len(numbers), 3))
        tiles = []
        for (patch, tile), own in zip(found, named, strict=True):
            columns = numbers.searchsorted(own)
            X[:, columns] = patch._data(tile.columns)
            points[columns] = patch._pixels[2][tile.columns]
            tiles.append(Tile(columns, tile.core))
        return X, points, tiles

    def fill(
        self, how: Recipe, seen: Bools | None, mask: Bools | None, stretch: Stretch, bounds: Floats
    ) -> Part:
        """`seen` marks the pixels with a value in any window, and `mask` the cells to leave."""
        shape = (len(self.rows.read), len(self.columns.read))
        series = self.fine.series
        own = stretch.own
        wanted = None if seen is None else seen.ravel()
        if mask is not None:
            mask = np.broadcast_to(mask, (own.stop - own.start, *shape))
            wanted = ~mask.all(axis=0).ravel()
        elif series.shape[1] == 1:
            wanted = np.ones(len(series), bool)
        gappy, pieces = np.isnan(series[:, own]).any(axis=1), []
        for columns, core, rim in self._tiles(wanted, 1):
            answered, points = columns[: core + rim], self._pixels[2][columns]
            if gappy[answered].any():
                found = how.fill(self._data(columns), points, stretch.time, len(answered))
                values, errors = (part[own].T.astype(series.dtype, order="C") for part in found)
                pieces.append(
                    Piece(
                        self.fine.numbers[answered], core, points[: len(answered)], values, errors
                    )
                )
        return self._part(pieces, mask, stretch, bounds)

    def _part(
        self, pieces: list[Piece], mask: Bools | None, stretch: Stretch, bounds: Floats
    ) -> Part:
        shape = (len(self.rows.read), len(self.columns.read))
        clock = stretch.clock
        own = np.arange(len(self.fine.numbers)).reshape(shape)[self.rows.own, self.columns.own]
        numbers = self.fine.numbers[own.ravel()]
        values = self.fine.series[own.ravel(), stretch.own]
        gaps = np.isnan(values)
        errors = np.where(gaps, values, 0)
        for columns, estimates, spreads in seams.joined(pieces) if pieces else ():
            if np.isin(columns[0], numbers):
                at = numbers.searchsorted(columns)
                values[at] = np.where(gaps[at], estimates.clip(*bounds), values[at])
                errors[at] = np.where(gaps[at], spreads, 0)
        values, errors, gaps = (
            np.ascontiguousarray(a.T).reshape(-1, *own.shape) for a in (values, errors, gaps)
        )
        part = Part(values, errors, gaps & ~np.isnan(values))
        if mask is None and clock.longest is None:
            return part
        unwanted = clock.unwanted(gaps)
        return part.without(
            unwanted if mask is None else unwanted | mask[:, self.rows.own, self.columns.own]
        )
