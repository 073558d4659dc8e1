"""What the stages say about some cells. Calibration turns that into values and standard errors."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from gapless.numerics.arrays import Bools, Floats


class Role(enum.Enum):
    """How a mean enters the weighted sum that becomes the filled value."""

    ESTIMATE = enum.auto()  # Of the value itself. The weights of all estimates add up to 1.
    CORRECTION = enum.auto()  # To be added to those.
    # The step from the very first estimate to another. Its weight is at most that estimate's, so
    # that it cannot take away more than is there.
    REPLACEMENT = enum.auto()


class Candidate(NamedTuple):
    """One of the means that a stage offers. Validation gives each its weight."""

    stage: str
    name: str
    role: Role = Role.ESTIMATE
    transform: int = 0  # the scale that it was modelled on, as a place in `Marginals.transforms`
    usual: bool = True  # whether it is what its stage would go by, with no hidden value to tell


class Feature(NamedTuple):
    """A quantity that may tell large errors from small ones.

    The logarithm of the standard error gains the feature times a factor. Calibration fits that
    factor, and stays near the `usual` one where the hidden values are few.
    """

    stage: str
    name: str
    usual: float = 0.0


class Input(NamedTuple):
    """A quantity from which boosted trees may correct the filled value. It may be NaN."""

    stage: str
    name: str
    is_level: bool = False  # Then the trees see its distance from that value, not itself.


@dataclass(frozen=True, eq=False)
class Prediction:
    """One stage's. Each array has an entry for each cell, in standard deviations of its variable.

    The stages' `log_spread` add up to the logarithm of the model's own standard error: the first
    stage gives one, and each later stage that has a spread says by how much it narrows it.
    `margin` is a variance to add after calibration, for a risk that no hidden value can show.

    A mean that comes from a model of its own is a rival of the Gaussian model's. `rivals` has the
    logarithm of its standard error, by which stacking tells where it can be trusted.
    """

    means: Mapping[Candidate, Floats]
    log_spread: Floats | None = None
    features: Mapping[Feature, Floats] = field(default_factory=dict)
    margin: Floats | None = None
    inputs: Mapping[Input, Floats] = field(default_factory=dict)
    rivals: Mapping[Candidate, Floats] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Predictions:
    """Every stage's, for the same cells, by its name and in the plan's order."""

    stages: Mapping[str, Prediction]

    @property
    def means(self) -> dict[Candidate, Floats]:
        return {key: mean for own in self.stages.values() for key, mean in own.means.items()}

    @property
    def usual(self) -> list[Candidate]:
        """The usual estimates of the last stage that has any, which builds on the others."""
        found = [key for key in self.means if key.usual and key.role is Role.ESTIMATE]
        return [key for key in found if key.stage == found[-1].stage]

    @property
    def usual_mean(self) -> Floats:
        means = self.means
        return np.mean([means[key] for key in self.usual], axis=0)

    @property
    def features(self) -> dict[Feature, Floats]:
        return {key: part for own in self.stages.values() for key, part in own.features.items()}

    @property
    def inputs(self) -> dict[Input, Floats]:
        return {key: part for own in self.stages.values() for key, part in own.inputs.items()}

    @property
    def rivals(self) -> dict[Candidate, Floats]:
        return {key: part for own in self.stages.values() for key, part in own.rivals.items()}

    @property
    def gaussian(self) -> Predictions:
        """Those of the stages before the first that has a rival."""
        return Predictions(dict(takewhile(lambda item: not item[1].rivals, self.stages.items())))

    @property
    def log_spreads(self) -> list[Floats]:
        return [own.log_spread for own in self.stages.values() if own.log_spread is not None]

    @property
    def log_spread(self) -> Floats:
        """The logarithm of the model's own standard error."""
        first, *later = self.log_spreads
        return sum(later, first)

    def widened(self, errors: Floats) -> Floats:
        """Calibrated standard errors, with the margins.

        Where calibration has raised an error above the model's own, the hidden values have shown
        some of the risk after all. So only half of that rise, as a logarithm, is added to them.
        """
        margin = sum(own.margin for own in self.stages.values() if own.margin is not None)
        plain = np.sqrt(errors * np.minimum(errors, np.exp(self.log_spread)))
        return np.maximum(errors, np.hypot(plain, np.sqrt(margin)))

    def without(self, *names: str) -> Predictions:
        return Predictions({name: own for name, own in self.stages.items() if name not in names})

    def without_inputs(self) -> Predictions:
        return Predictions({name: replace(own, inputs={}) for name, own in self.stages.items()})

    def part(self, which: Bools) -> Predictions:
        """For some of the cells."""
        return _combined([self], lambda arrays: arrays[0][which])


def concatenated(parts: Sequence[Predictions]) -> Predictions:
    """For the cells of all parts, which come from the same stages."""
    return _combined(parts, np.concatenate)


def _combined(
    parts: Sequence[Predictions], combine: Callable[[list[Floats]], Floats]
) -> Predictions:
    """Predictions of the parts' form, in which each array is made from the parts' matching ones."""

    def optional(arrays: list[Floats | None]) -> Floats | None:
        given = [array for array in arrays if array is not None]
        return combine(given) if given else None

    def of_stage(same: list[Prediction]) -> Prediction:
        return Prediction(
            {key: combine([own.means[key] for own in same]) for key in same[0].means},
            optional([own.log_spread for own in same]),
            {key: combine([own.features[key] for own in same]) for key in same[0].features},
            optional([own.margin for own in same]),
            {key: combine([own.inputs[key] for own in same]) for key in same[0].inputs},
            {key: combine([own.rivals[key] for own in same]) for key in same[0].rivals},
        )

    return Predictions(
        {name: of_stage([part.stages[name] for part in parts]) for name in parts[0].stages}
    )
