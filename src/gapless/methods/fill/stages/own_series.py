"""Each variable's own series: its seasons, plus a trend that is smoothed in continuous time.

The modes of the stage along time mix the variables, which harms a smooth one that stands beside
noisy ones. Here no variable sees another. The same is then done to what the other variables of a
record leave unexplained, which carries a station's passing offset from its neighbours into a gap.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import expit

from gapless.methods.fill.predictions import Candidate, Feature, Prediction, Predictions
from gapless.methods.fill.series import periods
from gapless.methods.fill.series.decomposition import Decomposition, Smoothed
from gapless.methods.fill.series.periods import Cycle
from gapless.methods.fill.stages.across import Across
from gapless.methods.fill.stages.protocol import Query, Shared, Stage, Training, find
from gapless.numerics import threads
from gapless.numerics.arrays import Floats

SERIES, _WITHOUT_SEASONS, _RESIDUALS = "series", "series without seasons", "residuals"
# Each variable on its own, untransformed; and its own series blended with the Gaussian model.
ALONE, _BLEND = Candidate("own series", SERIES, usual=False), Candidate("own series", "blend")
# The parameters of a series with fewer steps than this depend on each of its values.
_SHORT = 100


@dataclass(frozen=True, eq=False)
class OwnSeries:
    name: ClassVar[str] = "own series"
    needs_time: ClassVar[bool] = True

    across: Across
    time: Floats
    cycles: list[Cycle]
    models: dict[Candidate, Decomposition]

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> OwnSeries:
        across, time = find(Across, earlier), data.axis.time
        draft = cls(across, time, periods.find(across.fits[-1].Z, time, data.axis.step), {})
        keys = [draft.key(SERIES, number) for number in range(len(across.fits))]
        # Not every variable need have the table's cycles.
        keys += [draft.key(_WITHOUT_SEASONS, 0)] * bool(draft.cycles)
        keys += [draft.key(_RESIDUALS)] * (data.Z.shape[1] > 1)
        return draft._fitted(keys, data.Z)

    def _fitted(self, keys: list[Candidate], Z: Floats) -> OwnSeries:
        query = Query(Z, self.time, np.isnan(Z), new=False)

        def fit(key: Candidate) -> Decomposition:
            lengths = [cycle.period for cycle in self.cycles if key.name != _WITHOUT_SEASONS]
            return Decomposition.fit(self._parts(key, query)[1], self.time, lengths)

        return replace(self, models=dict(zip(keys, threads.imap(fit, keys), strict=True)))

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> OwnSeries:
        """The periods stay, and so do a long series' parameters: they are too few to recall it."""
        forgetful = replace(self, across=find(Across, earlier))
        is_short = len(Z) < _SHORT and self.across.fits[0].model.prior.kernels is None
        return forgetful._fitted(list(self.models), Z) if is_short else forgetful

    def key(self, name: str, transform: int = -1) -> Candidate:
        return Candidate(self.name, name, transform=transform % len(self.across.fits), usual=False)

    def _parts(self, key: Candidate, query: Query) -> tuple[Floats | float, Floats]:
        """What is known in the gaps already, and the series that is to be added to it."""
        fit = self.across.fits[key.transform]
        if key.name != _RESIDUALS:
            return 0.0, fit.transform.forward(query.Z)
        done = query.once(fit.completed)
        return done.values, np.where(np.isnan(query.Z), np.nan, done.residuals)

    def smoothed(self, query: Query) -> dict[Candidate, Smoothed]:
        """On the transforms' scales."""
        found = {}
        for key, model in self.models.items():
            base, Y = self._parts(key, query)
            own = model.smooth(Y, query.time, query.new)
            found[key] = own._replace(values=base + own.values)
        return found

    def predict(self, query: Query) -> Prediction:
        asked, columns, means, log_spreads = query.asked, query.asked.nonzero()[1], {}, {}
        for key, (values, variances, _) in query.once(self.smoothed).items():
            transform = self.across.fits[key.transform].transform.of(columns)
            means[key], slope = transform.back(values[asked], variances[asked].clip(max=1))
            log_spreads[key] = np.log(variances[asked] * slope**2) / 2
        # Each variable alone, by whichever of its own models is surest.
        rivals = {key: own for key, own in log_spreads.items() if key.name != _RESIDUALS}
        alone, mean = functools.reduce(_blend, ((own, means[key]) for key, own in rivals.items()))
        before = Predictions(query.earlier)
        spread, means[_BLEND] = _blend((alone, mean), (before.log_spread, before.usual_mean))
        features = {
            Feature(self.name, "narrowing"): spread - before.log_spread,
            Feature(self.name, "spread"): alone - spread,
            Feature(self.name, "last spread"): list(log_spreads.values())[-1] - spread,
        }
        rivals[_BLEND] = alone
        return Prediction(means, spread - before.log_spread, features, rivals=rivals)

    def shared(self) -> Shared:
        return {}

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        return "each variable's own seasons and trend, by Kalman smoothing"


def _blend(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    """Of two pairs of a log spread and a mean: a soft minimum of the spreads, and a mean with
    weights 1 / σ⁴. The two share much of what they know, so the better one should prevail."""
    share = expit(4 * (second[0] - first[0]))
    return -np.logaddexp(-4 * first[0], -4 * second[0]) / 4, second[1] + share * (
        first[1] - second[1]
    )
