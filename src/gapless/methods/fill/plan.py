"""Which model a dataset gets. The plan follows from the data's shape and the layout of its gaps,
never from the machine, so the same data always get the same plan."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapless.methods.fill import validation
from gapless.methods.fill.covariance.em import Schedule
from gapless.methods.fill.division import Division
from gapless.methods.fill.stages.across import Across
from gapless.methods.fill.stages.along_time import AlongTime
from gapless.methods.fill.stages.drivers import Drivers
from gapless.methods.fill.stages.extrapolation import Extrapolation
from gapless.methods.fill.stages.folded import Folded
from gapless.methods.fill.stages.own_series import OwnSeries
from gapless.methods.fill.stages.protocol import Forgetting, Stage
from gapless.methods.fill.stages.similar import Similar
from gapless.methods.fill.stages.surroundings import Surroundings
from gapless.numerics.arrays import Bools, Floats, Ints

# Records in no order are independent tests. With this many, half the rounds do as well.
_AMPLE_RECORDS = 500
# With places, and typically fewer values than this for each, variables share a mean and a scale.
_POOLED_BELOW = 12
# Fewer records than this say too little about their spectrum.
_SHORTEST_SPECTRUM = 5
# In fewer steps than this, a place's own series adds nothing to what its neighbours say.
_SHORTEST_AT_A_PLACE = 40
# Similar records are looked for among up to so many variables. With places or times, they gained
# 2 % on 12 stations and nothing on 36 or more.
_WIDEST_TABLE, _WIDEST_NETWORK = 200, 20
# In a longer table or series than these, similar records take most of the time. They are then
# validated on only so many records, and used only if they help.
_LONG_TABLE, _LONG_SERIES = 4000, 20_000
# Where every round of validation fits the covariance again, and its variables are many, three do.
_MOST_REFITS, _MANY_VARIABLES = 3, 160
# With fewer records than this for each variable, and no kernels to lean on, hidden values come back
# through the other folds' fills. At 2 records each, that cost a 90 % interval 4 points.
_FEW_RECORDS_EACH = 50
# A panel has at least so many series, and at most so many time steps for each of them.
_FEWEST_IN_A_PANEL, _STEPS_FOR_EACH_SERIES = 20, 3
# Boosted trees gained nothing on fewer records than this, nor on more variables.
_FEWEST_FOR_TREES, _WIDEST_FOR_TREES = 700, 30
# Drivers and folded days fit a model for each variable, so they are for tables of up to so many.
# A regression on drivers also needs this many steps.
_WIDEST_LOGGER, _FEWEST_FOR_DRIVERS = 24, 100
# From this many variables, tiles take their covariance from a single fill under the kernels, not
# from EM. That takes a quarter off their time, and adds up to a tenth to a smooth field's error.
_MANY_TILES_FROM = 1200


class _Shape(NamedTuple):
    steps: int
    variables: int
    placed: bool
    timed: bool
    tiled: bool


def _has_few_variables(data: _Shape) -> bool:
    widest = _WIDEST_NETWORK if data.timed or data.placed else _WIDEST_TABLE
    return 1 < data.variables <= widest and not data.tiled


def _has_own_series(data: _Shape) -> bool:
    return data.timed and not (data.placed and (data.tiled or data.steps < _SHORTEST_AT_A_PLACE))


def _is_logger(data: _Shape) -> bool:
    return _has_own_series(data) and data.variables <= _WIDEST_LOGGER and not data.tiled


# Every stage, and the data that it is used on. A stage may build on those above it.
STAGES: dict[type[Stage], Callable[[_Shape], bool]] = {
    Across: lambda data: True,
    Similar: _has_few_variables,
    AlongTime: lambda data: data.timed and data.steps >= _SHORTEST_SPECTRUM,
    OwnSeries: _has_own_series,
    Drivers: lambda data: (
        _is_logger(data) and data.variables > 1 and data.steps >= _FEWEST_FOR_DRIVERS
    ),
    Folded: _is_logger,
    Surroundings: lambda data: (
        data.steps >= _FEWEST_FOR_TREES and data.variables <= _WIDEST_FOR_TREES and not data.tiled
    ),
    Extrapolation: lambda data: data.timed or not data.placed,
}


@dataclass(frozen=True)
class Plan:
    steps: int  # the records, and for a series the steps between them that have none
    variables: int
    placed: bool
    timed: bool
    ordered: bool  # with times; or without, if the gaps show that neighbouring records are alike
    pooled: bool  # whether the variables share one mean and one scale
    stages: tuple[type[Stage], ...]
    optional: tuple[type[Stage], ...]  # slow ones, which are dropped unless validation shows a gain
    forgetting: Forgetting
    rounds: int  # of validation, at most
    stride: int  # Validation hides values in one record of so many.
    seed: int
    division: Division | None = None  # of the data, if the rest describes a sample of them

    @property
    def has_many_tiles(self) -> bool:
        return self.division is not None and self.division.variables > _MANY_TILES_FROM

    @property
    def is_panel(self) -> bool:
        """Whether the variables are many short series without places, such as countries' years."""
        is_wide = self.variables >= max(_FEWEST_IN_A_PANEL, self.steps / _STEPS_FOR_EACH_SERIES)
        return self.timed and not self.placed and is_wide

    def cross_fitting(self, p: int) -> tuple[int, Schedule]:
        """The number of folds and EM's iterations, for a tile of p variables."""
        n = self.steps
        if self.placed or 2 * p > n:
            # With few records for each variable, a record's values reach its own covariance through
            # the other folds' fills. The weights would learn to lean on that, so some folds are
            # held out while they move. More folds leave each covariance more records.
            return 10 if n < 100 and not self.pooled else 5, Schedule(10, 5, hold_out=True)
        cheap = p**2 * (n + 5 * p) < 2e7
        # A fold's covariance lacks that fold's records, which adds about p / (n · folds) to its
        # squared error. Where folds are cheap, there are enough to keep that near 0.5 %.
        folds = min(max(200 * p // n, 5), 20) if cheap else 5
        return folds, Schedule(20 if cheap else 12, 1, hold_out=False)

    def phrases(self, used: Collection[str]) -> list[str]:
        """For a methods section: what each of the stages with these names does."""
        kinds = (kind for kind in self.stages if kind.name in used)
        return [text for kind in kinds if (text := kind.describe(self.variables, self.placed))]

    def __str__(self) -> str:
        names = (kind.name + " (if it helps)" * (kind in self.optional) for kind in self.stages)
        sampled = " in the sample" * bool(self.division)
        lines: dict[str, object] = {"data": self.division} if self.division else {}
        lines |= {
            ("time steps" if self.timed else "records") + sampled: f"{self.steps:,}",
            "variables" + sampled: f"{self.variables:,}" + ", at places" * self.placed,
            "mean and scale": "shared by the variables" if self.pooled else "each variable's own",
            "stages": ", ".join(names),
            "rounds of validation": f"at most {self.rounds}"
            + f", on one record in {self.stride}" * (self.stride > 1),
            "hidden values forgotten by": self.forgetting.value,
            "seed": self.seed,
        }
        return "\n".join(f"{name}: {value}" for name, value in lines.items())


def is_series(time: Floats | None) -> bool:
    return time is not None and len(time) > 2


def choose(
    gaps: Bools,
    rows: Ints,
    *,
    placed: bool,
    timed: bool,
    seed: int,
    tiled: bool = False,
    pooled: bool | None = None,
) -> Plan:
    """`gaps` is on the even time axis, if `timed`, and `rows` are the real records' places there.

    A tile is told what the sample of tiles decided about pooling.
    """
    n, p = gaps.shape
    if pooled is None:
        pooled = placed and bool(np.median(np.count_nonzero(~gaps, axis=0)) < _POOLED_BELOW)
    shape = _Shape(n, p, placed, timed, tiled)
    stages = tuple(kind for kind, suits in STAGES.items() if suits(shape))
    longest = _LONG_SERIES if timed else _LONG_TABLE
    is_long = Similar in stages and n > longest
    # The folds keep a hidden value out of its own fill. But the rest of a long gap lies in other
    # folds, and with few records a value finds its way back through their fills.
    ordered = timed or (not tiled and validation.come_in_runs(gaps))
    lasting = ordered and p > 1 and validation.persist(gaps[np.sort(rows)])
    if (lasting or (placed and p > n)) and (ordered or not pooled):
        forgetting = Forgetting.REFIT
    elif not placed and p > 1 and n < _FEW_RECORDS_EACH * p:
        forgetting = Forgetting.ITERATE
    else:
        forgetting = Forgetting.FOLDS
    rounds = validation.MOST_ROUNDS // (2 if n >= _AMPLE_RECORDS and not ordered else 1)
    slow_rounds = forgetting is Forgetting.REFIT and p > _MANY_VARIABLES
    return Plan(
        steps=n,
        variables=p,
        placed=placed,
        timed=timed,
        ordered=ordered,
        pooled=pooled,
        stages=stages,
        optional=(Similar,) if is_long else (),
        forgetting=forgetting,
        rounds=_MOST_REFITS if slow_rounds else rounds,
        stride=n // longest if is_long else 1,
        seed=seed,
    )
