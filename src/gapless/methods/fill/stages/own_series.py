"""Each variable's own series: its seasons, plus a trend that is smoothed in continuous time.

The modes of the stage along time mix the variables, which harms a smooth one that stands beside
noisy ones. Here no variable sees another. The same is then done to what the other variables of a
record leave unexplained, which carries a station's passing offset from its neighbours into a gap.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from gapless.methods.fill.predictions import Candidate, Feature, Prediction, Predictions
from gapless.methods.fill.series import periods, seasons, trend
from gapless.methods.fill.series.periods import Cycle
from gapless.methods.fill.stages.across import Across
from gapless.methods.fill.stages.features import disagreement
from gapless.methods.fill.stages.protocol import Query, Shared, Stage, Training, find
from gapless.numerics import threads
from gapless.numerics.arrays import Floats


SERIES, WITHOUT_SEASONS = "series", "series without seasons"


class Variant(NamedTuple):
    base: Floats  # in every cell
    departures: Floats  # from that, with NaN in the gaps


@dataclass(frozen=True, eq=False)
class OwnSeries:
    name: ClassVar[str] = "own series"
    needs_time: ClassVar[bool] = True

    across: Across
    cycles: list[Cycle]
    dynamics: list[Floats]  # for each of `_variants`

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> "OwnSeries":
        across, (_, time, step) = find(Across, earlier), data.axis
        draft = cls(across, periods.find(across.fits[-1].Z, time, step), [])
        variants = draft.variants(Query(data.Z, time, np.isnan(data.Z), new=False))
        dynamics = threads.imap(lambda own: trend.fit(own.departures, time), list(variants.values()))
        return replace(draft, dynamics=list(dynamics))

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> "OwnSeries":
        """The seasons are taken from each query. The periods and dynamics recall no value."""
        return replace(self, across=find(Across, earlier))

    def variants(self, query: Query) -> dict[Candidate, Variant]:
        """The ways to split the data into a part that is known in the gaps and a series."""
        fits, lengths, found = self.across.fits, [cycle.period for cycle in self.cycles], {}

        def add(name: str, number: int, base: Floats | float, seasonal: bool = True) -> None:
            Y = fits[number].transform.forward(query.Z) - base
            season = seasons.means(Y, query.time, lengths if seasonal else [])
            found[Candidate(self.name, name, transform=number)] = Variant(base + season, Y - season)

        for number in range(len(fits)):
            add(SERIES, number, 0.0)
        if self.cycles:  # Not every variable of the table need have them.
            add(WITHOUT_SEASONS, 0, 0.0, seasonal=False)
        if query.Z.shape[1] > 1:
            done = query.once(fits[-1].completed)
            add("residuals", len(fits) - 1, done.values - done.residuals)
        return found

    def predict(self, query: Query) -> Prediction:
        asked, means, log_spreads = query.asked, {}, {}
        for (key, own), dynamics in zip(query.once(self.variants).items(), self.dynamics, strict=True):
            mean, variance = trend.interpolate(own.departures, query.time, dynamics)
            transform = self.across.fits[key.transform].transform.of(asked.nonzero()[1])
            variance = variance[asked]
            means[key], slope = transform.back((own.base + mean)[asked], variance.clip(max=1))
            log_spreads[key] = np.log(variance * slope**2) / 2
        before = Predictions(query.earlier).log_spread
        alone = np.mean([part for key, part in log_spreads.items() if key.name == SERIES], axis=0)
        if self.cycles:
            alone = np.minimum(alone, log_spreads[Candidate(self.name, WITHOUT_SEASONS)])
        # A soft minimum of its own spread and the earlier stages'.
        narrowing = -np.logaddexp(0, 4 * (before - alone)) / 4
        features = {
            Feature(self.name, "narrowing"): narrowing,
            Feature(self.name, "spread"): alone - before - narrowing,
            Feature(self.name, "last spread"): list(log_spreads.values())[-1] - before - narrowing,
        }
        return Prediction(means, narrowing, features)

    def shared(self) -> Shared:
        return {}

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        return "each variable's own seasons and trend, by Kalman smoothing"


