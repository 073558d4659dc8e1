"""The stages, fitted to a few hundred variables at most, and the calibration that weighs them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gapless.methods.fill import draws, panel, roughness, timeline, trials
from gapless.methods.fill.calibration import Estimate, Hidden
from gapless.methods.fill.plan import Plan
from gapless.methods.fill.problem import Problem
from gapless.methods.fill.stages import protocol
from gapless.methods.fill.stages.across import Across
from gapless.methods.fill.stages.protocol import Stage
from gapless.methods.fill.tiling import Tile
from gapless.methods.fill.trials import Calibrations
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats, Ints

# Is told of each further share of the work that is done.
Advance = Callable[[float], None]


@dataclass(frozen=True, eq=False)
class Model:
    """Its results are for the gaps of the tile's answered variables, row by row."""

    problem: Problem
    tile: Tile  # the order in which the stages hold the problem's variables
    stages: list[Stage]
    calibrations: Calibrations
    groups: Ints  # for each variable, its place in the calibrations
    hidden: Hidden | None = None

    @property
    def plan(self) -> Plan:
        return self.problem.plan

    @functools.cached_property
    def estimate(self) -> Estimate:
        return self._fill(self.problem.Z, self.problem.axis, self.plan.timed, new=False)

    def fill(self, X: Floats, time: Floats | None) -> Estimate:
        """New records. Without times, each is filled on its own."""
        timed = self.plan.timed and time is not None
        Z = self.problem.marginals.standardized(X)
        axis, Z = timeline.on_axis(Z, time if timed else None, self.problem.axis)
        return self._fill(Z, axis, timed, new=True)

    def _fill(self, Z: Floats, axis: timeline.Axis, timed: bool, new: bool) -> Estimate:
        how, Z = self.calibrations[timed], Z.take(self.tile.columns, axis=1)
        asked = self._asked(Z, axis.rows)
        used = [stage for stage in self.stages if stage.name in how.stages]
        with threads.serial_blas():
            made = protocol.predict(used, Z, axis.time, asked, new)
        columns = self.tile.columns[asked.nonzero()[1]]
        means, errors = how.apply(made, self.groups[columns])
        errors = made.widened(errors)
        values, errors = self.problem.marginals.restored(means, errors, columns)
        if timed and self.plan.is_panel:
            centre, scale = self.problem.marginals.centre, self.problem.marginals.scale
            X = centre[self.tile.columns] + scale[self.tile.columns] * Z
            values, errors = panel.extended(X, axis.time, asked, values, errors)
        order = self._row_by_row(asked, axis.rows)
        return Estimate(values[order], errors[order], how)

    def _asked(self, Z: Floats, records: Ints) -> Bools:
        """The gaps of the real records. Steps that only make the time axis even need no fill."""
        asked, count = np.zeros(Z.shape, bool), len(self.tile.answered)
        asked[records, :count] = np.isnan(Z[records, :count])
        return asked

    def _row_by_row(self, asked: Bools, records: Ints) -> Ints:
        """The order that sorts the asked cells as they lie in the caller's records."""
        numbers = np.full(asked.shape, -1)
        numbers[asked] = np.arange(np.count_nonzero(asked))
        numbers = numbers[records].take(np.argsort(self.tile.columns), axis=1)
        return numbers[numbers >= 0]

    def covariance(self) -> Floats:
        """In the data's units."""
        scale, back = self.problem.marginals.scale, np.argsort(self.tile.columns)
        standardized = protocol.find(Across, self.stages).fits[0].model.overall.covariance
        return standardized[np.ix_(back, back)] * np.outer(scale, scale)

    def scores(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, gap): standard normal numbers that vary together as the gaps' errors do."""
        noise = draws.white_noise(count, self.problem.Z.shape, self.plan.timed, rng)
        return self.scores_from(noise, int(rng.integers(2**32)))[:count]

    def scores_from(self, noise: Floats, seed: int | None) -> Floats:
        """With a seed they include the uncertainty of the model's own parameters."""
        how, records = self.calibrations[self.plan.timed], self.problem.axis.rows
        asked = self._asked(self.problem.Z.take(self.tile.columns, axis=1), records)
        own = noise.take(self.tile.columns, axis=2)
        with threads.serial_blas():
            scores = draws.scores(self.stages, how.leading_transform(), asked, own, seed)
        if how.roughness is not None:
            targets = how.roughness[self.groups[self.tile.columns]]
            scores = roughness.matched(scores, asked, targets, how.from_normal)
        return scores[:, self._row_by_row(asked, records)]


def fit(problem: Problem, advance: Advance) -> Model:
    """Fits the stages to all variables, validates them, and fills."""
    p, masks, tried = problem.plan.variables, trials.masks(problem), []
    tile, share = Tile(problem.order, p), 1 / (3 + len(masks))
    with threads.serial_blas():
        stages = problem.fit(tile.columns)
        advance(2 * share)
        for mask in masks:
            tried.append(trials.run(problem, tile, stages, mask))
            advance(share)
        calibrations, hidden = trials.calibrate(problem, tried, np.arange(p), p)
    model = Model(problem, tile, stages, calibrations, np.arange(p), hidden)
    assert model.estimate is not None  # It is made now, while the progress is shown.
    advance(share)
    return model
