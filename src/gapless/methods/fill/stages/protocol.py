"""What a stage is. Validation, calibration and the report know the stages only through this.

To add one, write a class with these methods in a file of this folder, and list it in `plan.py`.
"""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self, cast

from gapless.methods.fill.covariance.em import Schedule
from gapless.methods.fill.covariance.terms import Prior
from gapless.methods.fill.marginals import Transform
from gapless.methods.fill.predictions import Prediction, Predictions
from gapless.methods.fill.timeline import Axis
from gapless.numerics.arrays import Bools, Floats

# Named arrays that have the same shape on every tile, so that their mean over some tiles can
# start the others.
Shared = Mapping[tuple[str, int], Floats]


class Forgetting(enum.Enum):
    """How thoroughly the covariance must unlearn the values that validation hides."""

    # Each record is filled with a covariance from other folds, which hardly depends on its values.
    FOLDS = "cross-fitting"
    ITERATE = "further iterations"
    REFIT = "fitting again"


class Training(NamedTuple):
    """One tile's standardized data, and what the plan says about fitting it."""

    Z: Floats
    transforms: list[Transform]
    prior: Prior
    axis: Axis
    timed: bool
    ordered: bool
    folds: int
    schedule: Schedule
    forgetting: Forgetting
    has_many_tiles: bool
    seed: int


@dataclass(frozen=True, eq=False)
class Query:
    """Standardized records of a tile's variables, and the gaps in them that are to be predicted."""

    Z: Floats
    time: Floats  # of each record, in usual steps
    asked: Bools
    new: bool  # whether they are other records than the stages were fitted to
    earlier: dict[str, Prediction] = field(default_factory=dict)  # of the stages asked so far
    _results: dict[Any, Any] = field(default_factory=dict)

    def once[T](self, compute: Callable[[Query], T]) -> T:
        """For work that several stages need: the first to ask does it, and the rest reuse it."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return cast(T, self._results[compute])


class Stage(Protocol):
    """A way to predict gaps, fitted to one tile. It may build on the `earlier` stages."""

    name: ClassVar[str]
    needs_time: ClassVar[bool]  # Then it is left out for new records that come without times.

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> Self:
        """`start` is the mean of `shared` over some other tiles, if there are any."""

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> Self:
        """The stage as if it had not seen the values that are NaN in Z, its training data.

        Validation calls this before it asks about values that it has hidden. Without it, a stage
        would win weight by recalling them. The `earlier` stages have forgotten them already.
        """

    def predict(self, query: Query) -> Prediction:
        """For the asked cells, row by row."""

    def shared(self) -> Shared:
        """What other tiles can take over, so as not to learn it again."""

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        """A phrase for a methods section, which names what the stage's means are, if it has any."""


def find[S: Stage](kind: type[S], stages: Sequence[Stage]) -> S:
    return next(stage for stage in stages if isinstance(stage, kind))


def fit(
    kinds: Sequence[type[Stage]], data: Training, starts: Mapping[str, Shared] | None
) -> list[Stage]:
    fitted: list[Stage] = []
    for kind in kinds:
        fitted.append(kind.fit(data, fitted, starts[kind.name] if starts else None))
    return fitted


def forget(stages: Sequence[Stage], Z: Floats) -> list[Stage]:
    forgetful: list[Stage] = []
    for stage in stages:
        forgetful.append(stage.forget(Z, forgetful))
    return forgetful


def predict(
    stages: Sequence[Stage], Z: Floats, time: Floats, asked: Bools, new: bool = False
) -> Predictions:
    query = Query(Z, time, asked, new)
    for stage in stages:
        query.earlier[stage.name] = stage.predict(query)
    return Predictions(query.earlier)
