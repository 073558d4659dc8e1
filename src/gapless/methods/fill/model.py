"""Fits the stages tile by tile, validates them, and fills."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from gapless.methods.fill import calibration, draws, hiding, seams, stages
from gapless.methods.fill.calibration import Calibration, Estimate, Hidden
from gapless.methods.fill.problem import Problem, on_axis
from gapless.methods.fill.seams import Piece
from gapless.methods.fill.space import Tile
from gapless.methods.fill.stages import Opinions, Stages, Start
from gapless.numerics import threads
from gapless.numerics.arrays import Bools, Floats, Ints

# So many tiles learn the covariance's weights from scratch. The others take their mean.
_PILOT_TILES = 4
# The most rounds of validation that each fit the covariance again, unless that is quick.
_MOST_REFITS, _FEW_VARIABLES = 3, 160
# With fewer records than this for each variable, and no kernels to lean on, hidden values come back
# through the other folds' fills. At 2 records each, that cost a 90 % interval 4 points.
_FEW_RECORDS_EACH = 50
# Hiding some of fewer values than this would test a much harder fill than the real one.
_FEWEST_TO_SPARE = 40
# Similar records are validated on at most this many records.
_MOST_VALIDATED = 4000

T = TypeVar("T")
Advance = Callable[[float], None]


@dataclass(frozen=True, eq=False)
class Model:
    problem: Problem
    estimate: Estimate
    hidden: Hidden | None
    calibrations: dict[bool, Calibration]  # with the time stage, and without
    # A single tile's stages are kept. Those of many would take more memory than the data, and are
    # fitted again from the pilots' weights when they are needed.
    kept: list[Stages] | None
    starts: list[Start]

    def each_tile(self, function: Callable[[Tile, list[Stages]], T]) -> Iterator[T]:
        def task(number: int) -> T:
            tile = self.problem.tiles[number]
            start = None if number in _pilots(self.problem) else self.starts
            return function(tile, self.kept or self.problem.fit_tile(tile, start))

        return threads.imap(task, range(len(self.problem.tiles)))

    def fill(self, X: Floats, time: Floats | None) -> Estimate:
        """New records. Without times, each is filled on its own."""
        problem = self.problem
        timed = problem.timed and time is not None
        rows, Z = on_axis((X - problem.centre) / problem.scale, time if timed else None)
        asked, how = _asked(Z, rows), self.calibrations[timed]
        with threads.serial_blas():
            parts = list(
                self.each_tile(
                    lambda tile, fitted: _ask(
                        tile,
                        fitted,
                        Z.take(tile.columns, axis=1),
                        asked,
                        True,
                        timed,
                        _uses_similar(how),
                    )
                )
            )
        return _estimate(problem, how, parts, asked, rows)

    def covariance(self) -> Floats | None:
        """In the data's units. Tiles have none in common."""
        scale = self.problem.scale
        if not self.kept:
            return None
        back = np.argsort(self.problem.order)
        return self.kept[0].model.overall.covariance[np.ix_(back, back)] * np.outer(scale, scale)

    def scores(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, gap): standard normal numbers that vary together as the gaps' errors do."""
        problem, weights = self.problem, self.estimate.calibration.weights
        asked = _asked(problem.Z, problem.rows)
        total = max(count, draws.FEWEST * problem.timed)
        noise = rng.normal(size=(total, *problem.Z.shape))
        seed = int(rng.integers(2**32))
        view = max(
            range(len(problem.views)),
            key=lambda v: sum(
                weights[name][0] for name in (f"variables {v}", f"time {v}") if name in weights
            ),
        )

        def draw(tile: Tile, fitted: list[Stages]) -> _Answer:
            here = _in_core(tile._replace(rim=0), asked)
            scores = draws.scores(
                fitted[view], here, noise.take(tile.columns, axis=2), seed if self.kept else None
            )
            rows, columns = here.nonzero()
            return _Answer(rows, tile.columns[columns], Opinions({"scores": scores[:count].T}, {}))

        with threads.serial_blas():
            answer, order = _in_order(list(self.each_tile(draw)), problem.rows)
        return answer.opinions.estimates["scores"][order].T


class _Answer(NamedTuple):
    rows: Ints
    columns: Ints
    opinions: Opinions
    tile: Tile | None = None


class _Fitted(NamedTuple):
    """What is left of one tile's work. Of many tiles, the stages themselves are not."""

    stages: list[Stages] | None
    starts: list[Start]
    trials: list[_Answer]
    real: _Answer | None


def fit(problem: Problem, advance: Advance) -> Model:
    """`advance` is told of each further share of the work that is done."""
    tiles = problem.tiles
    real = _asked(problem.Z, problem.rows)
    pilots = _pilots(problem)
    masks, afresh = _trials(problem)
    # Tiles take turns at the rounds. Together they still try every kind of gap, at half the cost.
    turns = min(len(tiles), len(masks), 2)
    rounds = [masks[number % turns :: turns] for number in range(len(tiles))]
    share = 1 / sum(len(own) + 3 for own in rounds)

    def work(number: int, starts: list[Start] | None = None) -> _Fitted:
        tile, trials = tiles[number], []
        fitted = problem.fit_tile(tile, starts)
        advance(2 * share)
        for mask in rounds[number]:
            trials.append(_try(problem, tile, fitted, mask, afresh))
            advance(share)
        if len(tiles) == 1:
            return _Fitted(fitted, [], trials, None)
        answer = _ask_real(problem, tile, fitted, real, False)
        advance(share)
        return _Fitted(None, starts or [part.start for part in fitted], trials, answer)

    with threads.serial_blas():
        results = list(threads.imap(work, pilots))
        starts = [Start.mean(list(view)) for view in zip(*(r.starts for r in results), strict=True)]
        others = [number for number in range(len(tiles)) if number not in pilots]
        results += threads.imap(lambda number: work(number, starts), others)
        calibrations, hidden = _calibrate(problem, _joined([a for r in results for a in r.trials]))
        how, kept = calibrations[problem.timed], results[0].stages
        answers = [result.real for result in results if result.real]
        if kept:  # Now it is known whether similar records are worth looking for.
            answers = [_ask_real(problem, tiles[0], kept, real, _uses_similar(how))]
    estimate = _estimate(problem, how, answers, real, problem.rows)
    return Model(problem, estimate, hidden, calibrations, kept, starts)


def _try(problem: Problem, tile: Tile, fitted: list[Stages], mask: Bools, afresh: bool) -> _Answer:
    """Hide these values, and fill them."""
    Z, columns = problem.Z, tile.columns
    data = np.where(mask.take(columns, axis=1), np.nan, Z.take(columns, axis=1))
    short = Z.shape[1] > 1 and len(Z) < _FEW_RECORDS_EACH * Z.shape[1]
    if afresh or (short and problem.points is None):
        fitted = [stages.refit(part, data, afresh) for part in fitted]
    core = tile._replace(rim=0)
    answer = _ask(core, fitted, data, mask, False, problem.timed, problem.by_likeness)
    answer.opinions.clues.pop("time drift", None)  # It stands for what these values cannot show.
    return answer


def _ask_real(
    problem: Problem, tile: Tile, fitted: list[Stages], real: Bools, by_likeness: bool
) -> _Answer:
    data = problem.Z.take(tile.columns, axis=1)
    return _ask(tile, fitted, data, real, False, problem.timed, by_likeness)


def _trials(problem: Problem) -> tuple[list[Bools], bool]:
    """The values to hide in each round, and whether the covariance must be fitted without them."""
    gaps, (n, p) = np.isnan(problem.Z), problem.Z.shape
    usable = np.isin(np.arange(n), problem.rows)
    order, rng = problem.order, np.random.default_rng(problem.seed)
    points = None if problem.points is None else problem.points[order]
    masks = hiding.rounds(gaps[:, order], usable, problem.timed, points, rng)
    masks = [mask.take(np.argsort(order), axis=1) for mask in masks]
    masks = _sparing(masks, gaps) if points is None else masks
    if problem.by_likeness and n > _MOST_VALIDATED and not problem.timed:
        masks = [mask & (np.arange(n) % (n // _MOST_VALIDATED) == 0)[:, None] for mask in masks]
    # The folds keep a hidden value out of its own fill. But the rest of a long gap lies in other
    # folds, and with few records a value finds its way back through their fills.
    lasting = problem.timed and p > 1 and hiding.persist(gaps[usable])
    wide = problem.points is not None and p > n
    afresh = (lasting or wide) and (problem.timed or not problem.pooled)
    return masks[: _MOST_REFITS if afresh and p > _FEW_VARIABLES else None], afresh


def _sparing(masks: list[Bools], gaps: Bools) -> list[Bools]:
    """Without the variables that have very few values, if the others give enough to validate."""
    counts = np.count_nonzero(~gaps, axis=0)
    spared = [mask & (counts >= min(_FEWEST_TO_SPARE, counts.max() / 4)) for mask in masks]
    return spared if np.count_nonzero(spared) >= 5 * calibration.FEWEST else masks


def _pilots(problem: Problem) -> range:
    return range(0, len(problem.tiles), -(-len(problem.tiles) // _PILOT_TILES))


def _uses_similar(how: Calibration) -> bool:
    return any(weight.any() for name, weight in how.weights.items() if name.startswith("similar"))


def _asked(Z: Floats, rows: Ints) -> Bools:
    asked = np.zeros(Z.shape, bool)
    asked[rows] = np.isnan(Z[rows])
    return asked


def _in_core(tile: Tile, asked: Bools) -> Bools:
    here = asked.take(tile.columns, axis=1)
    here[:, tile.core + tile.rim :] = False
    return here


def _ask(
    tile: Tile,
    fitted: list[Stages],
    data: Floats,
    asked: Bools,
    new: bool,
    timed: bool,
    by_likeness: bool,
) -> _Answer:
    """`data` has the tile's columns, and `asked` has all."""
    here = _in_core(tile, asked)
    rows, columns = here.nonzero()
    opinions = stages.opinions(fitted, data, here, new, timed, by_likeness)
    return _Answer(rows, tile.columns[columns], opinions, tile)


def _joined(answers: list[_Answer]) -> _Answer:
    rows, columns, opinions, _ = zip(*answers, strict=True)
    parts = (
        {name: np.concatenate([part[name] for part in kind]) for name in kind[0]}
        for kind in zip(*opinions, strict=True)
    )
    return _Answer(np.concatenate(rows), np.concatenate(columns), Opinions(*parts))


def _in_order(answers: list[_Answer], records: Ints) -> tuple[_Answer, Ints]:
    """All tiles' cells, and the order that puts them row by row in the caller's records."""
    answer = _joined(answers)
    record_of = np.zeros(records.max() + 1, np.int64)
    record_of[records] = np.arange(len(records))
    return answer, np.argsort(
        record_of[answer.rows] * (answer.columns.max(initial=0) + 1) + answer.columns, kind="stable"
    )


def _estimate(
    problem: Problem, how: Calibration, answers: list[_Answer], asked: Bools, records: Ints
) -> Estimate:
    if not any(tile.rim for tile in problem.tiles):
        (_, columns, opinions, _), order = _in_order(answers, records)
        values, errors = problem.restored(how, opinions, columns, columns)
        return Estimate(values[order], errors[order], how)
    assert problem.points is not None
    layer = np.zeros(asked.shape[1], int) if problem.layers is None else problem.layers.numbers
    pieces = defaultdict(list)
    whole = np.zeros((2, *asked.shape[::-1]))
    for rows, columns, opinions, tile in answers:
        assert tile is not None
        answered = tile.columns[: tile.core + tile.rim]
        whole[:, columns, rows] = problem.restored(how, opinions, columns, columns)
        for number in np.unique(layer[answered]):
            own = answered[layer[answered] == number]
            core = np.sum(layer[answered[: tile.core]] == number)
            pieces[number].append(Piece(own, int(core), problem.points[own], *whole[:, own]))
    for columns, values, errors in (part for own in pieces.values() for part in seams.joined(own)):
        whole[:, columns] = values, errors
    return Estimate(whole[0].T[records][asked[records]], whole[1].T[records][asked[records]], how)


def _calibrate(problem: Problem, tried: _Answer) -> tuple[dict[bool, Calibration], Hidden | None]:
    truth = problem.Z[tried.rows, tried.columns]
    p = len(problem.scale)
    known = int(np.count_nonzero(~np.isnan(problem.Z)))
    timeless = Opinions(
        *({k: v for k, v in part.items() if not k.startswith("time")} for part in tried.opinions)
    )
    variants = {False: timeless, problem.timed: tried.opinions}
    if min(len(truth), known) < calibration.FEWEST:
        return {
            k: calibration.unvalidated(list(v.estimates), known, p) for k, v in variants.items()
        }, None
    stretches = tried.rows * 16 // len(problem.Z) if problem.timed else tried.rows
    if len(problem.rows) == 1:
        stretches = np.argsort(problem.order)[tried.columns] * 16 // p
    trials = {k: calibration.Trial(v, truth, tried.columns, stretches) for k, v in variants.items()}
    if problem.by_likeness and not problem.timed and len(problem.Z) > _MOST_VALIDATED:
        trials = {False: calibration.without_idle_corrections(trials[False], p)}
    errors, levels = calibration.cross_checked(trials[problem.timed], p)
    centre, scale = problem.centre[tried.columns], problem.scale[tried.columns]
    hidden = Hidden(tried.columns, centre + scale * truth, scale * errors, levels)
    return {k: calibration.calibrate(trial, p) for k, trial in trials.items()}, hidden
