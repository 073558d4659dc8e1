"""What a sample of tiles teaches, and how any further tile is filled with it."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from gapless.methods.fill import model, problem
from gapless.methods.fill.calibration import Calibration, Estimate, Hidden
from gapless.methods.fill.marginals import Choices
from gapless.methods.fill.space import Tile
from gapless.methods.fill.stages import protocol
from gapless.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Recipe:
    choices: Choices
    starts: model.Starts
    calibration: Calibration  # for one variable, which stands for all
    seed: int

    def fill(
        self, X: Floats, points: Floats, time: Floats | None, answered: int
    ) -> tuple[Floats, Floats]:
        """The values and standard errors of the first `answered` columns."""
        tile = Tile(np.arange(X.shape[1]), answered)
        posed = problem.pose(X, points, time, self.seed, tiles=[tile], choices=self.choices)
        asked = np.zeros(posed.Z.shape, bool)
        asked[posed.rows, :answered] = np.isnan(X[:, :answered])
        predictions = protocol.predict(posed.fit_tile(tile, self.starts), posed.Z, asked)
        columns = asked.nonzero()[1]
        values, errors = np.zeros((2, len(asked), answered))
        here = asked[:, :answered]
        values[here], errors[here] = posed.marginals.restored(
            *self.calibration.apply(predictions, 0 * columns), columns
        )
        return np.where(here[posed.rows], values[posed.rows], X[:, :answered]), errors[posed.rows]


def learn(
    X: Floats, points: Floats, time: Floats | None, tiles: list[Tile], seed: int
) -> tuple[Recipe, Estimate, Hidden | None]:
    """Also returns the fill of the tiles' cores, and the values that were hidden in them."""
    posed = problem.pose(X, points, time, seed, tiles=tiles)
    fitted = model.fit(posed, lambda share: None)
    how = fitted.estimate.calibration
    cores = np.concatenate([tile.columns[: tile.core] for tile in tiles])
    shared = dataclasses.replace(
        how,
        weights={name: weights[:1] for name, weights in how.weights.items()},
        offsets=np.log(np.mean(np.exp(2 * how.offsets[cores]), keepdims=True)) / 2,
    )
    starts = fitted.starts or model.shared_by(fitted.kept or ())
    choices = posed.marginals.choices(posed.plan.pooled)
    return Recipe(choices, starts, shared, seed), fitted.estimate, fitted.hidden
