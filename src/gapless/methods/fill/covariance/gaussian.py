"""The distribution of a record, and its gaps' conditional mean."""

import functools
from dataclasses import dataclass

import numpy as np

from gapless.methods.fill.covariance.conditional import Conditional, Gaps, condition
from gapless.numerics import lapack
from gapless.numerics.arrays import Floats
from gapless.numerics.inverses import inverse

_LEAST_VARIANCE = 3e-14


@dataclass(frozen=True, eq=False)
class Gaussian:
    mean: Floats
    covariance: Floats

    @functools.cached_property
    def precision(self) -> Floats:
        return inverse(self.covariance.copy())

    @functools.cached_property
    def whitener(self) -> Floats:
        """Σ^(−½). Being symmetric, it is nearly the same in every fold and in overlapping tiles."""
        d, V = np.linalg.eigh(self.covariance)
        root = V * d.clip(_LEAST_VARIANCE) ** -0.25
        return root @ root.T

    def whitening(self, modes: Floats) -> Floats:
        """The modes, made uncorrelated and of unit variance under this Σ, one after another."""
        turn = modes.copy()
        lapack.whiten(modes.T @ self.covariance @ modes, turn)
        return turn

    def complete(self, Z: Floats, gaps: Gaps) -> tuple[Floats, Conditional]:
        """The records less the mean, with their gaps at the conditional mean."""
        given = condition(self.precision, gaps, self.covariance)
        x = np.where(gaps.mask, 0, Z - self.mean)
        return x - given.times(x @ self.precision), given
