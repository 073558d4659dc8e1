"""A tiled fill of data that lie in memory, with the same steps as Dask takes for lazy data."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gapless.blocks import tiles, windows
from gapless.blocks.mosaic import Mosaic
from gapless.blocks.tiles import Batch, Join
from gapless.blocks.windows import Part, Span, Stretch
from gapless.methods.fill import draws, timeline
from gapless.methods.fill.calibration import Calibration, Estimate, Hidden
from gapless.methods.fill.model import Advance
from gapless.methods.fill.plan import Plan
from gapless.methods.fill.tiling import Tile
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats


def gathered(parts: Iterable[Part], spans: list[Span], X: Floats, how: Calibration) -> Estimate:
    """For all the gaps of X, from each window's part. It is NaN for those that stay empty."""
    found = [
        (part.values[gaps], part.stderr[gaps])
        for span, part in zip(spans, windows.stitched(parts, spans), strict=True)
        for gaps in [np.isnan(X[span.start : span.stop])]
    ]
    values, errors = map(np.concatenate, zip(*found, strict=True))
    return Estimate(values, errors, how)


@dataclass(frozen=True, eq=False)
class Tiled:
    """The tiles' models would take more memory than the data, so each use fits them again."""

    mosaic: Mosaic
    X: Floats
    wanted: Bools  # the columns to fill
    bounds: Floats  # (2, column)
    estimate: Estimate

    @property
    def plan(self) -> Plan:
        return self.mosaic.recipe.plan

    @property
    def hidden(self) -> Hidden | None:
        return self.mosaic.hidden

    def covariance(self) -> None:
        """Tiles have none in common."""

    def fill(self, X: Floats, time: Floats | None) -> Estimate:
        """New records, by the tiles' models of the window that was validated."""
        (batch, join), how = _everything(self.mosaic, self.bounds), self.mosaic.recipe
        stretch = self.mosaic.sampled[0]
        old, wanted = self.X[np.ix_(stretch.records, batch.columns)], self.wanted[batch.columns]

        def fill_tile(tile: Tile) -> Floats:
            data = batch.usable(tile, old, wanted)
            new = data._replace(X=X.take(batch.columns[tile.columns], axis=1))
            model = functools.partial(batch.model, how, tile, data, stretch.time)
            return tiles.piece(tile, new, lambda: model().fill(new.X[:, new.kept], time))

        part = join.part(X, np.concatenate(list(threads.imap(fill_tile, batch.tiles))))
        calibration = how.calibrations[how.plan.timed and time is not None]
        return Estimate(part.values[np.isnan(X)], part.stderr[np.isnan(X)], calibration)

    def scores(self, count: int, rng: np.random.Generator) -> Floats:
        """Neighbouring tiles draw from the same white noise, and so vary together."""
        pairs = zip(self.mosaic.windows, self.mosaic.stretches, strict=True)
        return np.hstack([self._scores(span, stretch, count, rng) for span, stretch in pairs])

    def _scores(self, span: Span, stretch: Stretch, count: int, rng: np.random.Generator) -> Floats:
        batch, timed = _everything(self.mosaic, self.bounds)[0], self.plan.timed
        X, wanted = self.X[np.ix_(stretch.records, batch.columns)], self.wanted[batch.columns]
        steps = len(timeline.on_axis(X[:, :1], stretch.time if timed else None)[1])
        noise = draws.white_noise(count, (steps, X.shape[1]), timed, rng)
        found = np.zeros((count, len(X), self.X.shape[1]))

        def draw(tile: Tile) -> None:
            data = batch.usable(tile := tile._replace(rim=0), X, wanted)
            rows, columns = (np.isnan(data.X) & data.kept)[:, : tile.core].nonzero()
            if len(rows):
                model = batch.model(self.mosaic.recipe, tile, data, stretch.time)
                scores = model.scores_from(noise.take(tile.columns[data.kept], axis=2), None)
                found[:, rows, batch.columns[tile.columns[columns]]] = scores[:count]

        threads.each(draw, batch.tiles)
        return found[:, stretch.own][:, span.own][:, np.isnan(self.X[span.start : span.stop])]


def _everything(mosaic: Mosaic, bounds: Floats) -> tuple[Batch, Join]:
    tiling = mosaic.tiling
    return tiling.batch(range(len(tiling.tiles))), tiling.join(np.arange(bounds.shape[1]), bounds)


def fill(mosaic: Mosaic, X: Floats, asked: Bools, bounds: Floats, advance: Advance) -> Tiled:
    """`asked` marks the columns that are to be filled even if they were never observed."""
    (batch, join), wanted = _everything(mosaic, bounds), asked | ~np.isnan(X).all(axis=0)

    def part(span: Span, stretch: Stretch) -> Part:
        pieces = batch.fill(
            mosaic.recipe,
            stretch,
            X[np.ix_(stretch.records, batch.columns)],
            wanted[batch.columns],
            lambda share: advance(share / len(mosaic.windows)),
        )
        return join.part(X[span.low : span.high], pieces)

    with threads.serial_blas():
        parts = map(part, mosaic.windows, mosaic.stretches, strict=False)
        estimate = gathered(parts, mosaic.windows, X, mosaic.recipe.calibration)
    return Tiled(mosaic, X, wanted, bounds, estimate)
