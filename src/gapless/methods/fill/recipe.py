"""What a sample of tiles teaches, and how any further tile is fitted with it.

Learning the covariance's weights, the spectra and the calibration costs several times more than a
fit that knows them. So only a sample of tiles is validated, and only a few of those learn.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapless.methods.fill import problem, trials
from gapless.methods.fill.calibration import Calibration, Hidden
from gapless.methods.fill.layers import Layers
from gapless.methods.fill.marginals import Choices
from gapless.methods.fill.model import Advance, Model
from gapless.methods.fill.plan import Plan
from gapless.methods.fill.problem import Problem
from gapless.methods.fill.stages.protocol import Shared
from gapless.methods.fill.tiling import Tile
from gapless.methods.fill.trials import Calibrations, Tried
from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints

# So many tiles learn everything from scratch. The others start from their mean.
_PILOTS = 4

Starts = dict[str, Shared]  # for each stage, by its name


class Places(NamedTuple):
    """Where some variables lie, if that is known, and in which layers."""

    points: Floats | None
    layers: Layers

    def of(self, columns: Ints) -> Places:
        return Places(
            None if self.points is None else self.points[columns], self.layers.of(columns)
        )


@dataclass(frozen=True, eq=False)
class Recipe:
    plan: Plan  # of the sample
    choices: Choices
    starts: Starts
    calibrations: Calibrations  # with factors for each layer

    @property
    def calibration(self) -> Calibration:
        return self.calibrations[self.plan.timed]

    def fit(self, X: Floats, places: Places, time: Floats | None, answered: int) -> Model:
        """A tile's model, which fills the first `answered` columns."""
        posed = problem.pose(X, places.points, time, self.plan.seed, places.layers, self.choices)
        tile = Tile(np.arange(X.shape[1]), answered)
        stages = posed.fit(tile.columns, self.starts)
        return Model(posed, tile, stages, self.calibrations, places.layers.numbers)


def learn(posed: Problem, tiles: list[Tile], advance: Advance) -> tuple[Recipe, Hidden | None]:
    """From a problem that holds the sample's tiles. Also returns the values that were hidden."""
    masks = trials.masks(posed)
    # Tiles take turns at the rounds. Together they still try every kind of gap, at half the cost.
    turns = min(len(tiles), len(masks), 2)

    def validate(number: int, starts: Starts | None = None) -> tuple[Starts, list[Tried]]:
        stages = posed.fit(tiles[number].columns, starts)
        own = masks[number % turns :: turns]
        tried = [trials.run(posed, tiles[number], stages, mask) for mask in own]
        advance(1 / len(tiles))
        return starts or {stage.name: stage.shared() for stage in stages}, tried

    pilots = range(0, len(tiles), -(-len(tiles) // _PILOTS))
    others = [number for number in range(len(tiles)) if number not in pilots]
    numbers, count = posed.layers.numbers, len(posed.layers.signs)
    with threads.serial_blas():
        results = list(threads.imap(validate, pilots))
        starts = _mean([learnt for learnt, _ in results])
        results += threads.imap(lambda number: validate(number, starts), others)
        rounds = [each for _, tried in results for each in tried]
        calibrations, hidden = trials.calibrate(posed, rounds, numbers, count)
    choices = posed.marginals.choices(posed.plan.pooled, numbers, count)
    return Recipe(posed.plan, choices, starts, calibrations), hidden


def _mean(starts: list[Starts]) -> Starts:
    return {
        name: {key: np.mean([start[name][key] for start in starts], axis=0) for key in shared}
        for name, shared in starts[0].items()
    }
