"""The work of a tiled fill, in steps that each need only some columns of the data.

`Batch.fill` gives each tile's own fill, and `Join.part` makes those seamless. In memory one of each
covers everything; with Dask there are many. Neither's result depends on how they were chosen.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from gapless.blocks.windows import Part, Stretch
from gapless.data import codes
from gapless.methods.fill import seams
from gapless.methods.fill.model import Advance, Model
from gapless.methods.fill.recipe import Places, Recipe
from gapless.methods.fill.seams import Piece
from gapless.methods.fill.tiling import Tile
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats, Ints

# So many equal values, and no other, make a variable a constant.
_FEWEST_OF_A_CONSTANT = 12


class Usable(NamedTuple):
    """What a tile's model is fitted to."""

    X: Floats  # all the tile's columns
    kept: Bools  # those that the model sees
    constants: Floats  # the value of each other column, or NaN


@dataclass(frozen=True, eq=False)
class Batch:
    """Some tiles. Their columns are numbered among the batch's own `columns`."""

    columns: Ints
    tiles: list[Tile]
    places: Places
    is_trusted: bool  # or else each tile looks for wild values, to leave them out of its fit

    def usable(self, tile: Tile, X: NDArray[Any], wanted: Bools) -> Usable:
        """X has the batch's columns. One without values takes part only if it is `wanted`."""
        own, (points, stack) = X.take(tile.columns, axis=1).astype(float), self.places
        numbers = stack.numbers[tile.columns]
        if not self.is_trusted:
            own = codes.without_wild(own, None if points is None else numbers)
        counts, lowest = np.count_nonzero(~np.isnan(own), axis=0), np.fmin.reduce(own)
        constant = (lowest == np.fmax.reduce(own)) & (counts >= _FEWEST_OF_A_CONSTANT)
        kept = (counts > 0) & ~constant
        if points is not None:  # Its neighbours in the same layer then tell about it.
            empty = (counts == 0) & wanted[tile.columns] & np.isin(numbers, numbers[kept])
            kept[: len(tile.answered)] |= empty[: len(tile.answered)]
        return Usable(own, kept, np.where(constant, lowest, np.nan))

    def model(self, how: Recipe, tile: Tile, data: Usable, time: Floats | None) -> Model:
        count, places = data.kept[: len(tile.answered)].sum(), tile.columns[data.kept]
        return how.fit(data.X.compress(data.kept, axis=1), self.places.of(places), time, int(count))

    def fill(
        self,
        how: Recipe,
        stretch: Stretch,
        X: NDArray[Any],
        wanted: Bools,
        advance: Advance = lambda share: None,
    ) -> NDArray[Any]:
        """The `piece` of each tile for the window's records, one after another."""

        def fill_tile(tile: Tile) -> NDArray[Any]:
            data = self.usable(tile, X, wanted)
            found = piece(tile, data, lambda: self.model(how, tile, data, stretch.time).estimate)
            advance(1 / len(self.tiles))
            return found[..., stretch.own].astype(X.dtype)

        return np.concatenate(list(threads.imap(fill_tile, self.tiles)))


def piece(tile: Tile, data: Usable, estimate: Callable[[], Any]) -> Floats:
    """(answered column, 2, record): values and standard errors, which are 0 where observed.

    `estimate` is called only if the model has a gap to fill.
    """
    X, kept, constants = (part[..., : len(tile.answered)] for part in data)
    values = np.where(np.isnan(X), constants, X)
    errors, gaps = 0 * values, np.isnan(X) & kept
    if gaps.any():
        values[gaps], errors[gaps], *_ = estimate()
    return np.stack([values.T, errors.T], axis=1)


@dataclass(frozen=True, eq=False)
class Join:
    """The tiles whose cores hold some `columns`, and their neighbours, whose cores are set to 0."""

    columns: Ints
    numbers: Ints  # of the tiles
    tiles: list[Tile]  # with only their answered columns
    places: list[Places]  # of those
    bounds: Floats  # (2, column)

    def part(self, X: NDArray[Any], *batches: NDArray[Any]) -> Part:
        """X has the window's records of the columns, and the batches have the tiles' pieces."""
        values, gaps = X.T.copy(), np.isnan(X.T)
        errors = np.where(gaps, values, 0)
        pieces = self._pieces(batches) if batches else []
        order = np.argsort(self.columns)
        for columns, estimates, spreads in seams.joined(pieces) if pieces else ():
            at = order[self.columns.searchsorted(columns, sorter=order).clip(max=len(order) - 1)]
            own = self.columns[at] == columns
            at, estimates = at[own], estimates[own].clip(*self.bounds[:, at[own], None])
            values[at] = np.where(gaps[at], estimates, values[at])
            errors[at] = np.where(gaps[at], spreads[own], 0)
        return Part(values.T, errors.T, (gaps & ~np.isnan(values)).T)

    def _pieces(self, batches: Sequence[NDArray[Any]]) -> list[Piece]:
        """Without the columns that a tile has left empty."""
        pieces, rows = [], batches[0] if len(batches) == 1 else np.concatenate(batches)
        parts = np.split(rows, np.cumsum([len(tile.columns) for tile in self.tiles])[:-1])
        for tile, (points, stack), part in zip(self.tiles, self.places, parts, strict=True):
            has = ~np.isnan(part[:, 0]).any(axis=1)
            where = np.zeros((len(has), 1)) if points is None else points
            if has.any():
                found = (part if has.all() else part[has]).swapaxes(0, 1)
                core = int(has[: tile.core].sum())
                pieces.append(
                    Piece(tile.columns[has], core, where[has], stack.numbers[has], *found)
                )
        return pieces


@dataclass(frozen=True, eq=False)
class Tiling:
    """All the tiles of a dataset, from which batches and joins are made."""

    tiles: list[Tile]
    places: Places
    is_trusted: bool

    def batch(self, numbers: Sequence[int]) -> Batch:
        tiles = [self.tiles[k] for k in numbers]
        columns = np.unique(np.concatenate([tile.columns for tile in tiles]))
        tiles = [tile._replace(columns=columns.searchsorted(tile.columns)) for tile in tiles]
        return Batch(columns, tiles, self.places.of(columns), self.is_trusted)

    @functools.cached_property
    def _answering(self) -> Any:
        """A sparse matrix (column, tile), with 2 for the tile's core and 1 for its rim."""
        columns = np.concatenate([tile.answered for tile in self.tiles])
        marks = np.concatenate([np.repeat([2, 1], tile[1:]) for tile in self.tiles])
        numbers = np.repeat(np.arange(len(self.tiles)), [sum(tile[1:]) for tile in self.tiles])
        shape = len(self.places.layers.numbers), len(self.tiles)
        return scipy.sparse.csr_array((marks.astype(np.int8), (columns, numbers)), shape)

    def join(self, columns: Ints, bounds: Floats) -> Join:
        """`bounds` are (2, column), for all columns of the data."""
        found = self._answering[columns]
        own = set(found.indices[found.data == 2].tolist())
        reached = np.concatenate([columns[:0], *(self.tiles[k].answered for k in own)])
        numbers = np.unique(self._answering[reached].indices)
        tiles = [Tile(self.tiles[k].answered, self.tiles[k].core * (k in own)) for k in numbers]
        places = [self.places.of(tile.columns) for tile in tiles]
        return Join(columns, numbers, tiles, places, bounds[:, columns])
