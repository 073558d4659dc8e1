"""Fits the stages tile by tile, validates them, and fills."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from gapless.methods.fill import calibration, draws, predictions, seams, timeline, validation
from gapless.methods.fill.calibration import Calibration, Estimate, Hidden, Trial
from gapless.methods.fill.predictions import Predictions
from gapless.methods.fill.problem import Problem
from gapless.methods.fill.seams import Piece
from gapless.methods.fill.space import Tile
from gapless.methods.fill.stages import protocol
from gapless.methods.fill.stages.across import Across
from gapless.methods.fill.stages.protocol import Shared, Stage
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats, Ints

# So many tiles learn everything from scratch. The others start from their mean.
_PILOT_TILES = 4
# The hidden values of a series are grouped into so many stretches, within which errors are alike.
_STRETCHES = 16

T = TypeVar("T")
Advance = Callable[[float], None]
Starts = dict[str, Shared]  # for each stage, by its name


@dataclass(frozen=True, eq=False)
class Model:
    problem: Problem
    estimate: Estimate
    hidden: Hidden | None
    calibrations: dict[bool, Calibration]  # for records with times, and without
    # A single tile's stages are kept. Those of many would take more memory than the data, and are
    # fitted again from the pilots' `starts` when they are needed.
    kept: list[Stage] | None
    starts: Starts

    def each_tile(self, function: Callable[[Tile, list[Stage]], T]) -> Iterator[T]:
        def task(number: int) -> T:
            tile = self.problem.tiles[number]
            start = None if number in _pilots(self.problem) else self.starts
            return function(tile, self.kept or self.problem.fit_tile(tile, start))

        return threads.imap(task, range(len(self.problem.tiles)))

    def fill(self, X: Floats, time: Floats | None) -> Estimate:
        """New records. Without times, each is filled on its own."""
        problem = self.problem
        timed = problem.plan.timed and time is not None
        rows, Z = timeline.on_axis(problem.marginals.standardized(X), time if timed else None)
        asked, how = _gaps_of(Z, rows), self.calibrations[timed]

        def ask(tile: Tile, stages: list[Stage]) -> _Answer:
            return _ask(tile, _used(stages, how), Z.take(tile.columns, axis=1), asked, new=True)

        with threads.serial_blas():
            answers = list(self.each_tile(ask))
        return _estimate(problem, how, answers, asked, rows)

    def covariance(self) -> Floats | None:
        """In the data's units. Tiles have none in common."""
        if not self.kept:
            return None
        scale, back = self.problem.marginals.scale, np.argsort(self.problem.order)
        standardized = protocol.find(Across, self.kept).fits[0].model.overall.covariance
        return standardized[np.ix_(back, back)] * np.outer(scale, scale)

    def scores(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, gap): standard normal numbers that vary together as the gaps' errors do."""
        problem, transform = self.problem, self.estimate.calibration.leading_transform()
        asked = _gaps_of(problem.Z, problem.rows)
        noise = rng.normal(size=(max(count, draws.FEWEST * problem.plan.timed), *problem.Z.shape))
        seed = int(rng.integers(2**32))

        def draw(tile: Tile, stages: list[Stage]) -> tuple[Ints, Ints, Floats]:
            here, own = _answered(tile._replace(rim=0), asked), noise.take(tile.columns, axis=2)
            scores = draws.scores(stages, transform, here, own, seed if self.kept else None)
            rows, columns = here.nonzero()
            return rows, tile.columns[columns], scores[:count].T

        with threads.serial_blas():
            rows, columns, scores = map(np.concatenate, zip(*self.each_tile(draw), strict=True))
        return np.asarray(scores[_row_by_row(rows, columns, problem.rows)].T)

    def describe(self) -> list[str]:
        """A phrase for each stage that the filled values depend on."""
        plan, used = self.problem.plan, self.estimate.calibration.stages
        return [
            kind.describe(plan.variables, plan.placed) for kind in plan.stages if kind.name in used
        ]


class _Answer(NamedTuple):
    """The predictions for some cells, and where in the whole data those lie."""

    rows: Ints
    columns: Ints
    predictions: Predictions
    tile: Tile | None = None


class _Fitted(NamedTuple):
    """What is left of one tile's work. Of many tiles, the stages themselves are not."""

    stages: list[Stage] | None
    starts: Starts
    trials: list[_Answer]
    real: _Answer | None


def fit(problem: Problem, advance: Advance) -> Model:
    """`advance` is told of each further share of the work that is done."""
    tiles, pilots, masks = problem.tiles, _pilots(problem), _masks(problem)
    real = _gaps_of(problem.Z, problem.rows)
    # Tiles take turns at the rounds. Together they still try every kind of gap, at half the cost.
    turns = min(len(tiles), len(masks), 2)
    rounds = [masks[number % turns :: turns] for number in range(len(tiles))]
    share = 1 / sum(len(own) + 3 for own in rounds)

    def ask_real(tile: Tile, stages: list[Stage]) -> _Answer:
        return _ask(tile, stages, problem.Z.take(tile.columns, axis=1), real)

    def work(number: int, starts: Starts | None = None) -> _Fitted:
        tile, trials = tiles[number], []
        stages = problem.fit_tile(tile, starts)
        advance(2 * share)
        for mask in rounds[number]:
            trials.append(_validate(problem, tile, stages, mask))
            advance(share)
        if len(tiles) == 1:  # Its real gaps can wait until it is known which stages they need.
            return _Fitted(stages, {}, trials, None)
        answer = ask_real(tile, stages)
        advance(share)
        return _Fitted(None, starts or shared_by(stages), trials, answer)

    with threads.serial_blas():
        results = list(threads.imap(work, pilots))
        starts = _mean([result.starts for result in results])
        others = [number for number in range(len(tiles)) if number not in pilots]
        results += threads.imap(lambda number: work(number, starts), others)
        calibrations, hidden = _calibrate(problem, _joined([a for r in results for a in r.trials]))
        how, kept = calibrations[problem.plan.timed], results[0].stages
        answers = [result.real for result in results if result.real]
        if kept:
            answers = [ask_real(tiles[0], _used(kept, how))]
    estimate = _estimate(problem, how, answers, real, problem.rows)
    return Model(problem, estimate, hidden, calibrations, kept, starts)


def shared_by(stages: Sequence[Stage]) -> Starts:
    return {stage.name: stage.shared() for stage in stages}


def _mean(starts: list[Starts]) -> Starts:
    return {
        name: {key: np.mean([start[name][key] for start in starts], axis=0) for key in shared}
        for name, shared in starts[0].items()
    }


def _pilots(problem: Problem) -> range:
    return range(0, len(problem.tiles), -(-len(problem.tiles) // _PILOT_TILES))


def _used(stages: list[Stage], how: Calibration) -> list[Stage]:
    return [stage for stage in stages if stage.name in how.stages]


def _masks(problem: Problem) -> list[Bools]:
    """The values to hide in each round of validation."""
    plan, order, gaps = problem.plan, problem.order, np.isnan(problem.Z)
    steps, rng = np.arange(plan.steps), np.random.default_rng(plan.seed)
    points = None if problem.points is None else problem.points[order]
    masks = validation.rounds(gaps[:, order], np.isin(steps, problem.rows), plan.timed, points, rng)
    masks = [mask.take(np.argsort(order), axis=1) for mask in masks]
    masks = masks if plan.placed else validation.sparing_the_scarce(masks, gaps)
    return [mask & (steps % plan.stride == 0)[:, None] for mask in masks[: plan.rounds]]


def _validate(problem: Problem, tile: Tile, stages: list[Stage], mask: Bools) -> _Answer:
    """Hide these values, have the stages forget them, and predict them."""
    Z = np.where(mask.take(tile.columns, axis=1), np.nan, problem.Z.take(tile.columns, axis=1))
    answer = _ask(tile._replace(rim=0), protocol.forget(stages, Z), Z, mask)
    return answer._replace(predictions=answer.predictions.without_margins())


def _gaps_of(Z: Floats, rows: Ints) -> Bools:
    """The gaps of the real records. Steps that only make the time axis even need no fill."""
    asked = np.zeros(Z.shape, bool)
    asked[rows] = np.isnan(Z[rows])
    return asked


def _answered(tile: Tile, asked: Bools) -> Bools:
    """Those of the asked cells that are this tile's to fill, in its own columns."""
    here = asked.take(tile.columns, axis=1)
    here[:, tile.core + tile.rim :] = False
    return here


def _ask(tile: Tile, stages: list[Stage], Z: Floats, asked: Bools, new: bool = False) -> _Answer:
    """Z has the tile's columns, and `asked` has all."""
    here = _answered(tile, asked)
    rows, columns = here.nonzero()
    return _Answer(rows, tile.columns[columns], protocol.predict(stages, Z, here, new), tile)


def _joined(answers: list[_Answer]) -> _Answer:
    rows, columns, parts, _ = zip(*answers, strict=True)
    return _Answer(np.concatenate(rows), np.concatenate(columns), predictions.concatenated(parts))


def _row_by_row(rows: Ints, columns: Ints, records: Ints) -> Ints:
    """The order that sorts cells as they lie in the caller's records."""
    record_of = np.zeros(records.max() + 1, np.int64)
    record_of[records] = np.arange(len(records))
    return np.argsort(record_of[rows] * (columns.max(initial=0) + 1) + columns, kind="stable")


def _estimate(
    problem: Problem, how: Calibration, answers: list[_Answer], asked: Bools, records: Ints
) -> Estimate:
    def restored(answer: _Answer) -> tuple[Floats, Floats]:
        calibrated = how.apply(answer.predictions, answer.columns)
        return problem.marginals.restored(*calibrated, answer.columns)

    if not any(tile.rim for tile in problem.tiles):
        answer = _joined(answers)
        values, errors = restored(answer)
        order = _row_by_row(answer.rows, answer.columns, records)
        return Estimate(values[order], errors[order], how)
    assert problem.points is not None
    layer = np.zeros(asked.shape[1], int) if problem.layers is None else problem.layers.numbers
    pieces = defaultdict(list)
    whole = np.zeros((2, *asked.shape[::-1]))
    for answer in answers:
        tile = answer.tile
        assert tile is not None
        answered = tile.columns[: tile.core + tile.rim]
        whole[:, answer.columns, answer.rows] = restored(answer)
        for number in np.unique(layer[answered]):
            own = answered[layer[answered] == number]
            core = np.sum(layer[answered[: tile.core]] == number)
            pieces[number].append(Piece(own, int(core), problem.points[own], *whole[:, own]))
    for columns, values, errors in (part for own in pieces.values() for part in seams.joined(own)):
        whole[:, columns] = values, errors
    return Estimate(whole[0].T[records][asked[records]], whole[1].T[records][asked[records]], how)


def _calibrate(problem: Problem, tried: _Answer) -> tuple[dict[bool, Calibration], Hidden | None]:
    plan, (rows, columns, made, _) = problem.plan, tried
    truth, p = problem.Z[rows, columns], plan.variables
    known = int(np.count_nonzero(~np.isnan(problem.Z)))
    timeless = made.without(*(kind.name for kind in plan.stages if kind.needs_time))
    variants = {False: timeless, plan.timed: made}
    if min(len(truth), known) < validation.FEWEST:
        return {k: calibration.unvalidated(own, known, p) for k, own in variants.items()}, None
    stretches = rows * _STRETCHES // plan.steps if plan.timed else rows
    if len(problem.rows) == 1:  # In a single image, it is neighbours in space that err alike.
        stretches = np.argsort(problem.order)[columns] * _STRETCHES // p
    trials = {timed: Trial(own, truth, columns, stretches) for timed, own in variants.items()}
    for kind in plan.optional:
        trials = {k: calibration.unless_idle(kind.name, trial, p) for k, trial in trials.items()}
    errors, levels = calibration.cross_checked(trials[plan.timed], p)
    centre, scale = problem.marginals.centre[columns], problem.marginals.scale[columns]
    hidden = Hidden(columns, centre + scale * truth, scale * errors, levels)
    return {timed: calibration.calibrate(trial, p) for timed, trial in trials.items()}, hidden
