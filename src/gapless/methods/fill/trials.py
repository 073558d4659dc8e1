"""Tries the stages on known values that are hidden from them, and calibrates on the outcome."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gapless.methods.fill import calibration, predictions, roughness, validation
from gapless.methods.fill.calibration import Calibration, Hidden, Trial
from gapless.methods.fill.predictions import Predictions
from gapless.methods.fill.problem import Problem
from gapless.methods.fill.stages import protocol
from gapless.methods.fill.stages.protocol import Stage
from gapless.methods.fill.tiling import Tile
from gapless.numerics.arrays import Bools, Ints

# The hidden values of a series are grouped into so many stretches, within which errors are alike.
_STRETCHES = 16

Calibrations = dict[bool, Calibration]  # for records with times, and without


class Tried(NamedTuple):
    """The predictions for some hidden values, and where in the problem's data those lie."""

    rows: Ints
    columns: Ints
    predictions: Predictions


def masks(problem: Problem) -> list[Bools]:
    """The values to hide in each round of validation."""
    plan, order, gaps = problem.plan, problem.order, np.isnan(problem.Z)
    steps, rng = np.arange(plan.steps), np.random.default_rng(plan.seed)
    points = None if problem.points is None else problem.points[order]
    masks = validation.rounds(
        gaps[:, order], np.isin(steps, problem.axis.rows), plan.ordered, points, rng
    )
    masks = [mask.take(np.argsort(order), axis=1) for mask in masks]
    # In a series the stride goes over whole stretches, so that the gaps keep their lengths.
    length = max(plan.steps // (_STRETCHES * plan.stride), 1) if plan.ordered else 1
    return [mask & (steps // length % plan.stride == 0)[:, None] for mask in masks[: plan.rounds]]


def run(problem: Problem, tile: Tile, stages: list[Stage], mask: Bools) -> Tried:
    """Hide these values, have the tile's stages forget them, and predict those of its core."""
    asked = mask.take(tile.columns, axis=1)
    Z = np.where(asked, np.nan, problem.Z.take(tile.columns, axis=1))
    asked[:, tile.core :] = False
    made = protocol.predict(protocol.forget(stages, Z), Z, problem.axis.time, asked)
    rows, columns = asked.nonzero()
    return Tried(rows, tile.columns[columns], made)


def calibrate(
    problem: Problem, rounds: Sequence[Tried], groups: Ints, count: int
) -> tuple[Calibrations, Hidden | None]:
    """Each of `count` groups of variables gets factors of its own. `groups` has their numbers."""
    plan, (each_rows, each_columns, parts) = problem.plan, zip(*rounds, strict=True)
    rows, columns = np.concatenate(each_rows), np.concatenate(each_columns)
    made, truth = predictions.concatenated(parts), problem.Z[rows, columns]
    known = int(np.count_nonzero(~np.isnan(problem.Z)))
    tried_rows, ranks = np.unique(rows, return_inverse=True)
    stretches = ranks * _STRETCHES // max(len(tried_rows), 1) if plan.ordered else rows
    if len(problem.axis.rows) == 1:  # In a single image, it is neighbours in space that err alike.
        stretches = np.argsort(problem.order)[columns] * _STRETCHES // plan.variables
    if plan.is_panel:  # Its few stretches differ in kind. So its series make the two halves.
        stretches = 2 * stretches + np.argsort(problem.order)[columns] % 2
    trial = Trial(made, truth, groups[columns], stretches, np.zeros(len(truth)))
    for kind in plan.optional:
        trial = calibration.unless_idle(kind.name, trial, count)
    timeless = trial.predictions.without(*(kind.name for kind in plan.stages if kind.needs_time))
    timeless_trial = trial._replace(predictions=timeless.without_inputs())
    if min(len(truth), known) < validation.FEWEST:
        both = {False: timeless_trial, plan.timed: trial}
        return {k: calibration.unvalidated(own, known, count) for k, own in both.items()}, None
    trial, booster = calibration.boosted(trial, count, plan.seed)
    found = {plan.timed: calibration.calibrate(trial, count, booster)}
    if plan.timed:
        found[False] = calibration.calibrate(timeless_trial, count)
    errors, levels = calibration.cross_checked(trial, count)
    if plan.timed:
        steps = np.concatenate([own + k * (plan.steps + 1) for k, own in enumerate(each_rows)])
        rough = roughness.of_errors(found[True].quantile(levels), steps, columns, groups, count)
        found[True] = replace(found[True], roughness=rough)
    centre, scale = problem.marginals.centre[columns], problem.marginals.scale[columns]
    hidden = Hidden(columns, centre + scale * truth, scale * errors, levels)
    return found, hidden
