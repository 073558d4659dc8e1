"""The Gaussian distribution of each record's gaps, given its other values.

With precision P = Σ⁻¹ and a centred record x that holds 0 in its gaps, they have the mean
−T (P x)_m and the covariance T = (P_mm)⁻¹. Under a cloud most of a record is missing, and then the
smaller matrix to invert is that of its values: T = Σ − Σ G Σ with G = (Σ_aa)⁻¹. That T is never
formed, so the products with Σ serve all such records at once.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapless.numerics import linalg
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.numerics.inverses import Inverses, inverse, inverses
from gapless.numerics.patterns import Patterns, group

# A record that lacks most variables is cheaper to condition on the few that it has, by inverting
# their block G of Σ. It counts as scant from this share and this number of gaps.
_SCANT, _FEWEST_GAPS = 0.52, 40
# That form, Σ − Σ G Σ, is a difference. It loses too many digits if a variable's variance is more
# than this many times what is left of it when all the others are known.
_WORST_RATIO = 1e5


class Gaps:
    """A mask whose records are grouped once, for any number of Gaussians."""

    def __init__(self, mask: Bools) -> None:
        counts, p = np.count_nonzero(mask, axis=1), mask.shape[1]
        self.mask = mask
        self.scant = np.flatnonzero(counts >= max(_SCANT * p, _FEWEST_GAPS))
        self.worth_splitting = np.sum((counts[self.scant] / p) ** 3) > 1.5

    @functools.cached_property
    def counts(self) -> Ints:
        """Of each variable's gaps."""
        return np.count_nonzero(self.mask, axis=0)

    @functools.cached_property
    def whole(self) -> Patterns:
        return group(self.mask)

    @functools.cached_property
    def split(self) -> tuple[Patterns, Patterns]:
        """The gaps of all records but the scant ones, and the values of those."""
        others = self.mask.copy()
        others[self.scant] = False
        return group(others), group(~self.mask[self.scant])


class _Scant(NamedTuple):
    rows: Ints
    gaps: Bools
    covariance: Floats
    G: Inverses


@dataclass(frozen=True, eq=False)
class Conditional:
    """Matrices of records are (n, p), in the caller's order."""

    T: Inverses
    scant: _Scant | None = None

    def times(self, records: Floats) -> Floats:
        """T times each record's entries in its gaps, and 0 elsewhere."""
        out = self.T.times(records)
        if self.scant is not None:
            rows, gaps, covariance, G = self.scant
            free = linalg.product(records[rows] * gaps, covariance)
            out[rows] = (free - linalg.product(G.times(free), covariance)) * gaps
        return out

    def variances(self, p: int) -> Floats:
        """Of each cell: 0 where it was observed."""
        out = self.T.diagonals(p)
        if self.scant is not None:
            rows, gaps, covariance, G = self.scant
            out[rows] = (covariance.diagonal() - G.diagonals_between(covariance)) * gaps
        return out

    def summed(self, p: int) -> Floats:
        """The sum of the records' covariances, as a p × p matrix."""
        total = self.T.summed(p)
        if self.scant is not None:
            rows, _, covariance, G = self.scant
            explained = linalg.product(linalg.product(covariance, G.summed(p)), covariance)
            total += len(rows) * covariance - linalg.mirror(explained)
        return total


def condition(P: Floats, gaps: Gaps, covariance: Floats | None = None) -> Conditional:
    """`covariance` is P⁻¹, if that is at hand."""
    if gaps.worth_splitting:
        covariance = inverse(P.copy()) if covariance is None else covariance
        if P.diagonal().max() * covariance.diagonal().max() < _WORST_RATIO:
            missing, available = gaps.split
            G = inverses(covariance, available)
            scant = _Scant(gaps.scant, gaps.mask[gaps.scant], covariance, G)
            return Conditional(inverses(P, missing), scant)
    return Conditional(inverses(P, gaps.whole))
