"""Along time: the gaps from all records at once, with a spectrum for each mode of the covariance.

`spectra.py` has the model and its solver.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.ndimage import uniform_filter1d

from gapless.methods.fill.predictions import Candidate, Feature, Prediction
from gapless.methods.fill.stages import spectra
from gapless.methods.fill.stages.across import Across
from gapless.methods.fill.stages.features import disagreement, log_rms
from gapless.methods.fill.stages.protocol import Query, Shared, Stage, Training, find
from gapless.methods.fill.stages.spectra import Series, Spectra
from gapless.numerics.arrays import Bools, Floats


@dataclass(frozen=True, eq=False)
class AlongTime:
    name: ClassVar[str] = "along time"
    needs_time: ClassVar[bool] = True

    across: Across
    spectra: list[Spectra]  # one for each transform

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> AlongTime:
        across, gaps = find(Across, earlier), np.isnan(data.Z)
        noise = np.random.default_rng(data.seed).normal(size=gaps.shape)
        fitted = []
        for number, fit in enumerate(across.fits):
            power = start["power", number] if start else None
            values = fit.completion.values
            fitted.append(spectra.fit(values, gaps, fit.model, fit.rows, noise, power))
        return cls(across, fitted)

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> AlongTime:
        """The spectra stay. They are smoothed over so many values that they recall none."""
        return replace(self, across=find(Across, earlier))

    def series(self, transform: int, gaps: Bools, new: bool = False) -> Series:
        fit, own = self.across.fits[transform], self.spectra[transform]
        series = Series(gaps, fit.folds(len(gaps) if new else None), own.modes)
        series.use((own.at_length(len(gaps)) if new else own).power)
        return series

    def predict(self, query: Query) -> Prediction:
        asked, gaps, means = query.asked, np.isnan(query.Z), {}
        for number, fit in enumerate(self.across.fits):
            done, series = query.once(fit.completed), self.series(number, gaps, query.new)
            mean, squared_residuals = spectra.conditional_mean(series, done.values)
            least = np.minimum(series.variances(), done.variances)
            key = Candidate(self.name, "conditional mean", transform=number)
            means[key] = fit.transform.back(mean, least)[0][asked]
        # The rest comes from the last transform, under which the data are nearest to Gaussian.
        # The gain is how much the spread would narrow if all other records were complete.
        gain, depth = np.log(least[asked] / done.variances[asked]) / 2, _depth(gaps, asked)
        # As for a random walk, the variance grows with the depth, until time is of no more use.
        narrowing = np.log(-np.expm1(depth * np.log1p(-0.999 * np.exp(2 * gain)))) / 2
        before = query.earlier[Across.name]
        assert before.log_spread is not None
        own, first = (next(iter(part.values())) for part in (means, before.means))
        features = _features(gaps, asked, gain, depth, squared_residuals) | {
            "narrowing": narrowing,
            "disagreement": disagreement(own, first, before.log_spread),
        }
        named = {Feature(self.name, name): values for name, values in features.items()}
        return Prediction(means, narrowing, named)

    def shared(self) -> Shared:
        return {("power", number): own.by_rank() for number, own in enumerate(self.spectra)}

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        return "that model's conditional mean with power spectra along time"


def _depth(gaps: Bools, asked: Bools) -> Floats:
    """The harmonic mean of each cell's steps to its variable's last and next value."""
    steps, n = np.arange(len(gaps))[:, None], len(gaps)
    since = (steps - np.maximum.accumulate(np.where(gaps, -2 * n, steps)))[asked]
    until = (np.minimum.accumulate(np.where(gaps, 3 * n, steps)[::-1])[::-1] - steps)[asked]
    return np.asarray(2 / (1 / since + 1 / until))


def _features(
    gaps: Bools, asked: Bools, gain: Floats, depth: Floats, squared_residuals: Floats
) -> dict[str, Floats]:
    rows, seen = asked.nonzero()[0], (~gaps).astype(np.float64)
    squares = squared_residuals * seen

    def nearby(width: int, squares: Floats, counts: Floats) -> Floats:
        """The size of the residuals in a window of so many steps."""
        means = (uniform_filter1d(a, width, axis=0, mode="constant") for a in (squares, counts))
        return log_rms(*(width * mean for mean in means))

    # Near 1 only in records that have hardly any value, where time is all there is to go by.
    lost = (1 - seen.mean(axis=1))[rows] ** 4
    return {
        "gain": gain,
        "gain near data": gain / np.sqrt(depth),
        "gain in lost records": gain * lost,
        "depth": np.log(depth),
        "depth in lost records": np.log(depth) * lost,
        "residuals of nearby records": nearby(7, squares.sum(axis=1), seen.sum(axis=1))[rows],
        "nearby residuals of the variable": nearby(25, squares, seen)[asked],
    }
