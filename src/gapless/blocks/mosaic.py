"""Prepares a tiled fill: looks at a few records, cuts the tiles, and learns from some of them."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gapless.blocks import windows
from gapless.blocks.tiles import Tiling
from gapless.blocks.windows import Span, Stretch
from gapless.data.clock import Clock
from gapless.data.matrix import Matrix
from gapless.errors import InputError
from gapless.methods.fill import layers, marginals, problem, recipe, tiling
from gapless.methods.fill.calibration import Hidden
from gapless.methods.fill.division import Division
from gapless.methods.fill.model import Advance
from gapless.methods.fill.recipe import Places, Recipe
from gapless.methods.fill.tiling import Tile
from gapless.methods.kernel import sphere
from gapless.numerics.arrays import Bools, Floats, Ints

# The first look is at whole records: about this many cells, within these numbers of records.
_SURVEY_CELLS, _FEWEST_SURVEYED, _MOST_SURVEYED = 4_000_000, 2, 300
_FEWEST_SAMPLED, _MOST_SAMPLED = 16, 100
# The sample of a single image is taken where about this share of the pixels have a value.
_BEST_SHARE = 0.7


class Source(NamedTuple):
    """The data, wherever they lie."""

    division: Division
    clock: Clock
    # Some whole records.
    records: Callable[[Ints], Matrix]
    # Some records of each of several sets of columns.
    columns: Callable[[Ints, list[Ints]], list[NDArray[Any]]]
    asked: Bools  # the columns that are to be filled even if they were never observed
    is_trusted: bool


@dataclass(frozen=True, eq=False)
class Mosaic:
    windows: list[Span]
    stretches: list[Stretch]
    tiling: Tiling
    survey: Matrix  # a few whole records
    sampled: tuple[Stretch, Ints]  # the records, and the numbers of the tiles, that were validated
    recipe: Recipe
    hidden: Hidden | None


def prepare(source: Source, seed: int, advance: Advance) -> Mosaic:
    division = source.division
    spans = windows.cut(division, source.clock)
    stretches = [windows.stretch(span, division.records, source.clock) for span in spans]
    stretch, survey = _survey(source, stretches)
    found = _tiling(survey, source)
    numbers = _sample(found.tiles, survey.X, len(stretch.records), division.sample)
    batch = found.batch(numbers.tolist())
    X = np.full((len(stretch.records), len(batch.columns)), np.nan)
    wanted = [batch.columns[tile.columns] for tile in batch.tiles]
    for tile, values in zip(batch.tiles, source.columns(stretch.records, wanted), strict=True):
        X[:, tile.columns] = values
    # The sample is one matrix, so that validation hides a value from every tile that holds it.
    kept, tiles = np.zeros(X.shape[1], bool), []
    for tile in batch.tiles:
        X[:, tile.columns], own, _ = batch.usable(tile, X, source.asked[batch.columns])
        if not own[: tile.core].any():  # Constants, which a model can take in for lack of others.
            own = ~np.isnan(X[:, tile.columns]).all(axis=0)
        kept[tile.columns[own]] = True
        tiles.append(Tile(tile.columns[own], int(own[: tile.core].sum())))
    tiles = [Tile((np.cumsum(kept) - 1)[tile.columns], tile.core) for tile in tiles]
    places = batch.places.of(np.flatnonzero(kept))
    posed = problem.pose(X[:, kept], places.points, stretch.time, seed, places.layers)
    posed = dataclasses.replace(posed, plan=dataclasses.replace(posed.plan, division=division))
    how, hidden = recipe.learn(posed, tiles, advance)
    hidden = hidden and hidden._replace(columns=batch.columns[kept][hidden.columns])
    return Mosaic(spans, stretches, found, survey, (stretch, numbers), how, hidden)


def _survey(source: Source, stretches: list[Stretch]) -> tuple[Stretch, Matrix]:
    """A few whole records, from the window nearest the middle in which they have values."""
    count = np.clip(_SURVEY_CELLS // source.division.variables, _FEWEST_SURVEYED, _MOST_SURVEYED)
    for k in np.argsort(abs(np.arange(len(stretches)) - (len(stretches) - 1) / 2), kind="stable"):
        own = stretches[k].records[stretches[k].own]
        step = -(-len(own) // count)
        for first in np.roll(np.arange(step), step // 2):
            if not np.isnan((survey := source.records(own[first::step])).X).all():
                return stretches[k], survey
    raise InputError("There is no data: every value is missing.")


def _tiling(survey: Matrix, source: Source) -> Tiling:
    X, lonlat = survey.X, survey.lonlat
    points = None if lonlat is None else sphere.directions(*lonlat.T).T
    numbers = layers.numbered(survey.layers, points, X)
    Z = marginals.roughly_standardized(X, numbers) if points is None or numbers.any() else X
    stack = layers.find(Z, points, numbers)
    where = tiling.likeness(Z) if points is None else stack.placed(points)
    tiles = tiling.cut(where, placed=points is not None, local=source.division.is_large)
    return Tiling(tiles, Places(points, stack), source.is_trusted)


def _sample(tiles: list[Tile], surveyed: Floats, n: int, cells: int) -> Ints:
    """The numbers of the tiles to validate, spread evenly over those that have values."""
    seen = np.mean(~np.isnan(surveyed), axis=0)
    shares = np.array([seen[tile.columns[: tile.core]].mean() for tile in tiles])
    having = np.flatnonzero(shares)
    count = np.clip(cells // (n * len(tiles[0].columns)), _FEWEST_SAMPLED, _MOST_SAMPLED)
    if len(having) <= count:
        return having
    if n > 1:
        return having[((np.arange(count) + 0.5) * len(having) / count).astype(np.int64)]
    # A single image's gaps are moved in space for validation, so its tiles must adjoin.
    misfit = abs(np.convolve(shares[having], np.ones(count) / count, "valid") - _BEST_SHARE)
    return having[misfit.argmin() :][:count]
