"""A series folded into a table, with one day to a record and the times of day as its variables.

A stationary model takes every hour to vary alike. The covariance of this table knows that a hot
afternoon says more about the evening than about the night. It is filled by the stages across
variables and along time. Any other cycle takes the place of the day where that is the strongest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from gapless.methods.fill import marginals, timeline
from gapless.methods.fill.covariance.em import Schedule
from gapless.methods.fill.covariance.terms import Prior
from gapless.methods.fill.predictions import Candidate, Feature, Prediction
from gapless.methods.fill.stages import protocol
from gapless.methods.fill.stages.across import Across
from gapless.methods.fill.stages.along_time import AlongTime
from gapless.methods.fill.stages.features import advantage
from gapless.methods.fill.stages.own_series import SERIES, OwnSeries
from gapless.methods.fill.stages.protocol import Forgetting, Query, Shared, Stage, Training, find
from gapless.numerics.arrays import Floats, Ints

# A day must have from the first to the second number of steps, and there must be so many days.
_NARROWEST, _WIDEST, _FEWEST_DAYS = 6, 150, 20
# A record also holds this share of the days before and after, so that midnight is no edge.
_OVERLAP = 1 / 6
_FOLDS, _SCHEDULE = 5, Schedule(learning=12, settling=1, hold_out=False)


class _Folding(NamedTuple):
    cells: Ints  # (day, column): each cell's step of the series, or −1 if there is none
    days: Ints  # and for each step, the cell that fills it
    columns: Ints

    @staticmethod
    def of(time: Floats, width: int) -> _Folding:
        days, phases = np.divmod(np.rint(time).astype(np.int64), width)
        # A run of days without any step becomes a single empty day.
        days = np.cumsum(np.diff(days, prepend=days[0]).clip(max=2))
        margin = int(_OVERLAP * width)
        steps = np.full((days[-1] + 1) * width + 2 * margin, -1)
        steps[days * width + phases + margin] = np.arange(len(time))
        cells = np.lib.stride_tricks.sliding_window_view(steps, width + 2 * margin)[::width]
        return _Folding(cells, days, phases + margin)

    def table(self, series: Floats) -> Floats:
        return np.append(series, np.nan)[self.cells]


@dataclass(frozen=True, eq=False)
class Folded:
    name: ClassVar[str] = "folded days"
    needs_time: ClassVar[bool] = True

    own: OwnSeries
    width: int  # of a day, in steps
    scales: list[float]  # of each variable's departures from its seasons
    tables: list[list[Stage]]  # for each variable; none if the data have no such cycle

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> Folded:
        own, time = find(OwnSeries, earlier), data.axis.time
        beats = [cycle.beat for cycle in own.cycles if _NARROWEST <= cycle.beat <= _WIDEST]
        widths = [
            round(b) for b in beats if abs(b - round(b)) < 0.01 and len(time) >= _FEWEST_DAYS * b
        ]
        if not widths:
            return cls(own, 0, [], [])
        query = Query(data.Z, time, np.isnan(data.Z), new=False)
        departures = cls(own, 0, [], [])._parts(query)[1]
        scales = np.sqrt(np.nanmean(departures**2, axis=0)) + 1e-12
        folding, tables = _Folding.of(time, min(widths)), []
        for series in (departures / scales).T:
            Z = folding.table(series)
            p, axis = Z.shape[1], timeline.on_axis(Z, None)[0]
            prior, plain = Prior(None, np.ones(p), False), [marginals.identity(p)]
            how = True, True, _FOLDS, _SCHEDULE, Forgetting.ITERATE, False, data.seed
            tables.append(
                protocol.fit([Across, AlongTime], Training(Z, plain, prior, axis, *how), None)
            )
        return cls(own, min(widths), scales.tolist(), tables)

    def _parts(self, query: Query) -> tuple[Floats, Floats]:
        """The seasons and the departures from them, under the last transform."""
        values, _, seasons = query.once(self.own.smoothed)[self.own.key(SERIES)]
        return seasons, np.where(np.isnan(query.Z), np.nan, values - seasons)

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> Folded:
        return replace(self, own=find(OwnSeries, earlier))

    def predict(self, query: Query) -> Prediction:
        if not self.tables:
            return Prediction({})
        folding, found = _Folding.of(query.time, self.width), np.zeros((2, *query.Z.shape))
        seasons, departures = self._parts(query)
        for j in np.flatnonzero(query.asked.any(axis=0)):
            Z, stages = folding.table(departures[:, j] / self.scales[j]), self.tables[j]
            gaps, cells = np.isnan(Z), np.zeros((2, *Z.shape))
            if not query.new and not np.array_equal(gaps, np.isnan(find(Across, stages).fits[0].Z)):
                stages = protocol.forget(stages, Z)
            made = protocol.predict(stages, Z, np.arange(len(Z), dtype=float), gaps, query.new)
            cells[:, gaps] = list(made.means.values())[-1], np.exp(made.log_spread)
            found[:, :, j] = self.scales[j] * cells[:, folding.days, folding.columns]
        number = len(self.own.across.fits) - 1
        mean = found[0] + seasons
        values, slope = self.own.across.fits[-1].transform.back(mean, found[1] ** 2)
        spread = np.log((found[1] * slope)[query.asked] + 1e-9)
        features = {Feature(self.name, "spread"): advantage(spread, query)}
        key = Candidate(self.name, "conditional mean", transform=number, usual=False)
        return Prediction({key: values[query.asked]}, None, features, rivals={key: spread})

    def shared(self) -> Shared:
        return {}

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        return "the same Gaussian model for each series folded into one record a day"
