"""From each variable's values to the scales on which they are modelled, and back.

Every variable is standardized. The stages model those values as they are, and skewed ones by their
logarithm too, and validation weighs the two.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapless.methods.fill import layers, space
from gapless.numerics.arrays import Bools, Floats, Ints

# A non-negative variable gets a logarithm if it is this skewed and comes this near to 0, in
# standard deviations. Others, such as temperatures in kelvin, fill alike at any offset.
_LEAST_SKEW, _NEAR_ZERO = 0.3, 5.0
# The logarithm starts at least this far below the smallest value.
_MARGIN = 0.1
# For variables at places it starts further down, which is about as mild as a square root.
_FIELD_MARGIN = 1.0


@dataclass(frozen=True, eq=False)
class Transform:
    """From standardized data z to (log(z − origin) − mean) / spread, for the `logged` variables."""

    logged: Bools
    origin: Floats
    mean: Floats
    spread: Floats
    highest: Floats

    def of(self, columns: Ints) -> Transform:
        return Transform(*(part[columns] for part in vars(self).values()))

    def forward(self, Z: Floats) -> Floats:
        if not self.logged.any():
            return Z
        logs = np.log(np.maximum(Z - self.origin, _MARGIN / 4))
        return np.where(self.logged, (logs - self.mean) / self.spread, Z)

    def back(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The mean of a log-normal value, and the slope of the way back there."""
        if not self.logged.any():
            return mean, np.ones(mean.shape)
        logs = self.mean + self.spread * (mean + self.spread * variance / 2)
        above = np.exp(np.minimum(logs, self.highest))
        return np.where(self.logged, above + self.origin, mean), np.where(
            self.logged, above * self.spread, 1
        )


def identity(p: int) -> Transform:
    return Transform(np.zeros(p, bool), *np.zeros((4, p)))


class Choices(NamedTuple):
    """What a sample of tiles decides for all tiles. Each array has an entry for each layer."""

    pooled: Floats | None  # the centre and the scale that a layer shares; NaN if it was not seen
    logged: Bools


@dataclass(frozen=True, eq=False)
class Marginals:
    centre: Floats
    scale: Floats
    doubt: Floats  # the variance of each centre, standardized, beyond what the model knows
    transforms: list[Transform]  # of the standardized values. The first changes nothing.

    def standardized(self, X: Floats) -> Floats:
        return (X - self.centre) / self.scale

    def restored(self, means: Floats, errors: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Some cells' standardized means and standard errors, in the data's units."""
        centre, scale = self.centre[columns], self.scale[columns]
        return centre + scale * means, scale * np.sqrt(errors**2 + self.doubt[columns])

    def choices(self, pooled: bool, layer: Ints, count: int) -> Choices:
        """`layer` has each variable's number, among `count` layers."""
        shared, logged = np.full((count, 2), np.nan), np.zeros(count, bool)
        shared[layer] = np.column_stack([self.centre, self.scale])
        logged[layer[self.transforms[-1].logged]] = True
        return Choices(shared if pooled else None, logged)


def fit(
    X: Floats,
    even: Floats,
    points: Floats | None,
    layer: Ints,
    pooled: bool,
    choices: Choices | None,
) -> tuple[Marginals, Floats]:
    """Also returns `even`, which holds X's records on an even time axis, standardized.

    If `pooled`, the variables of each layer share a centre and a scale.
    """
    groups = layers.groups(layer)
    centre, scale, doubt = np.zeros((3, X.shape[1]))
    for own in groups:
        part = X if len(groups) == 1 else X[:, own]
        given = choices.pooled[layer[own[0]]] if choices and choices.pooled is not None else None
        if not pooled:
            where = None if points is None else points[own]
            centre[own], scale[own], doubt[own] = _own_units(part, where)
        elif given is None or np.isnan(given[0]):
            centre[own], scale[own] = mean_and_spread(part.reshape(-1, 1))
        else:
            centre[own], scale[own] = given
    scale = np.where(scale > 0, scale, np.maximum(abs(centre), 1))
    Z, zero, p = (even - centre) / scale, -centre / scale, X.shape[1]
    if choices is None or points is None:
        logged = _are_skewed(Z, zero, [] if points is None else groups)
    else:
        logged = choices.logged[layer]
    transforms = [identity(p)]
    if (choices.logged if choices else logged).any():  # All tiles need the same transforms.
        transforms.append(_logarithm(Z, zero, logged, _MARGIN if points is None else _FIELD_MARGIN))
    return Marginals(centre, scale, doubt, transforms), Z


def mean_and_spread(X: Floats) -> tuple[Floats, Floats]:
    """Of each column; NaN if it is empty."""
    low = np.fmin.reduce(X)
    span = np.fmax.reduce(X) - low
    unit = (X - low) / np.where(span > 0, span, 1)  # So that no square overflows.
    counts = np.maximum(np.count_nonzero(~np.isnan(X), axis=0), 1)
    mean = np.nansum(unit, axis=0) / counts
    return low + span * mean, span * np.sqrt(
        np.nansum((unit - mean) ** 2, axis=0) / np.maximum(counts - 1, 1)
    )


def roughly_standardized(X: Floats, layer: Ints) -> Floats:
    """For a first look at a few records. Of fewer than three, each layer is taken as a whole."""
    centre, scale = mean_and_spread(X)
    for own in layers.groups(layer) if len(X) < 3 else ():
        centre[own], scale[own] = mean_and_spread(X[:, own].reshape(-1, 1))
    return (X - centre) / np.where(scale > 0, scale, 1)


def _own_units(X: Floats, points: Floats | None) -> tuple[Floats, Floats, Floats]:
    """Each variable's centre, scale and doubt. What it cannot tell comes from its neighbours."""
    counts = np.count_nonzero(~np.isnan(X), axis=0)
    centre, scale = mean_and_spread(X)
    # A handful of values says little about the next.
    doubt = np.where((counts > 0) & (counts < 10), 4 / np.maximum(counts, 1) ** 2, 0)
    lacking, having = np.flatnonzero(~(scale > 0)), np.flatnonzero(scale > 0)
    if points is not None and len(lacking) and len(having):
        near, weights = space.neighbours(points, lacking, having, 6)
        scale[lacking] = (scale[near] * weights).sum(axis=1)
        centre[lacking] = np.where(
            counts[lacking] > 0, centre[lacking], (centre[near] * weights).sum(axis=1)
        )
        doubt[lacking] += (centre[near] / scale[lacking, None]).var(axis=1)
    return np.where(np.isnan(centre), np.fmax.reduce(centre), centre), scale, doubt


def _some(Z: Floats) -> Floats:
    return Z[:: len(Z) // 3000 + 1]


def _lowest(Z: Floats) -> Floats:
    return np.fmin.reduce(Z, initial=np.inf).clip(max=0)


def _are_skewed(Z: Floats, zero: Floats, together: list[Ints]) -> Bools:
    """Which variables get a logarithm. `zero` is where each one's 0 lies in Z.

    The variables of a layer are judged `together`, by their median.
    """
    lowest = _lowest(Z)
    positive = lowest >= zero - 1e-9
    too_few = (np.count_nonzero(~np.isnan(_some(Z)), axis=0) < 10).mean() > 0.5
    if too_few or not positive.any():
        return np.zeros(len(zero), bool)

    def judged(values: Floats) -> Floats:
        for layer in together:
            values[layer] = np.median(values[layer])
        return values

    logged = judged(np.array(positive & (lowest - zero < _NEAR_ZERO), float)) > 0.5
    logged &= judged(_moments(_some(Z))[2]) > _LEAST_SKEW
    # Products become sums only if every factor gets its logarithm.
    return logged | (positive & (logged.mean() > 0.5))


def _logarithm(Z: Floats, zero: Floats, logged: Bools, margin: float) -> Transform:
    origin = np.minimum(zero, _lowest(Z) - margin)
    mean, spread, _ = _moments(np.log(_some(Z) - origin))
    highest = np.log(2 * (np.fmax.reduce(Z, initial=1.0) - origin))
    return Transform(logged & (spread > 0), origin, mean, np.where(spread > 0, spread, 1), highest)


def _moments(Z: Floats) -> tuple[Floats, Floats, Floats]:
    """Each column's mean, standard deviation and skewness. All 0 where it has no values."""
    count = np.maximum(np.count_nonzero(~np.isnan(Z), axis=0), 1)
    mean = np.nansum(Z, axis=0) / count
    centred = np.nan_to_num(Z - mean)
    variance = (centred**2).sum(axis=0) / count
    return (
        mean,
        np.sqrt(variance),
        (centred**2 * centred).sum(axis=0) / count / (variance**1.5 + 1e-300),
    )
