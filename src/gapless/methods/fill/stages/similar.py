"""Over similar records: corrections for what a linear model cannot follow.

`kriging.py` finds each record's nearest others, and kriges among them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gapless.methods.fill.covariance.completion import batches
from gapless.methods.fill.predictions import Candidate, Prediction, Role
from gapless.methods.fill.stages import kriging
from gapless.methods.fill.stages.across import Across, Fit
from gapless.methods.fill.stages.protocol import Query, Shared, Stage, Training, find
from gapless.numerics.arrays import Floats
from gapless.numerics.inverses import inverses
from gapless.numerics.patterns import group

# How many records may serve as donors, and among how many of them each record is kriged. With more
# records than the last number both are halved, since the stage would take most of the fill's time.
_DONORS, _NEIGHBOURS, _MANY_RECORDS = 3000, 48, 20_000


@dataclass(frozen=True, eq=False)
class Similar:
    name: ClassVar[str] = "similar records"
    needs_time: ClassVar[bool] = False

    linear: Fit  # of the untransformed data. Its completed records are the donors.
    timed: bool

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> Similar:
        return cls(find(Across, earlier).fits[0], data.timed)

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> Similar:
        """The donors need no more than that, since no record is its own donor."""
        return replace(self, linear=find(Across, earlier).fits[0])

    def predict(self, query: Query) -> Prediction:
        known, asked, means = ~np.isnan(query.Z), query.asked, {}
        residuals, values = np.split(self._kriged(query), 2)
        values -= query.once(self.linear.completed).values * known.any(axis=1, keepdims=True)
        if self.timed:  # Beyond its ends a series may leave the range of its values.
            values *= np.logical_or.accumulate(known) & np.logical_or.accumulate(known[::-1])[::-1]
        for what, role, changes in (
            ("residuals", Role.CORRECTION, residuals),
            ("values", Role.REPLACEMENT, values),
        ):
            for distance, change in zip(kriging.DISTANCES, changes, strict=True):
                means[Candidate(self.name, f"{what} by {distance} distance", role)] = change[asked]
        return Prediction(means)

    def _kriged(self, query: Query) -> Floats:
        Z, gaussian, source = query.Z, self.linear.model.overall, self.linear.completion
        thrift = 2 if (n := len(source.values)) > _MANY_RECORDS else 1
        chosen = np.arange(0, n, thrift * n // _DONORS + 1)
        values = source.values[chosen]
        pulls = (values - gaussian.mean) @ gaussian.precision
        out = np.zeros((kriging.CORRECTIONS, *Z.shape))
        for rows, _ in batches(Z, [(np.flatnonzero(query.asked.any(axis=1)), gaussian)]):
            place = np.full(max(len(Z), len(source.values)), -1)
            place[rows] = -1 if query.new else np.arange(len(rows))
            donors = kriging.Donors(
                values.T.copy(), source.variances[chosen].T.copy(), pulls, place[chosen]
            )
            given = inverses(gaussian.precision, group(np.isnan(Z[rows])))
            out[:, rows] = kriging.corrections(Z[rows], given, donors, _NEIGHBOURS // thrift)
        return out

    def shared(self) -> Shared:
        return {}

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        return "corrections by kriging over similar records"
