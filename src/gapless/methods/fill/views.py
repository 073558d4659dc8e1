"""The scales on which the data are modelled: as they are, and by their logarithm if skewed."""

from dataclasses import dataclass

import numpy as np

from gapless.numerics.arrays import Bools, Floats, Ints

# A non-negative variable gets a logarithm if it is this skewed and comes this near to 0, in
# standard deviations. Others, such as temperatures in kelvin, fill alike at any offset.
_LEAST_SKEW, _NEAR_ZERO = 0.3, 5.0
# The logarithm starts at least this far below the smallest value.
_MARGIN = 0.1
# For variables at places it starts further down, which is about as mild as a square root.
_FIELD_MARGIN = 1.0


@dataclass(frozen=True, eq=False)
class View:
    """From standardized data z to (log(z − origin) − mean) / spread, for the `logged` variables."""

    logged: Bools
    origin: Floats
    mean: Floats
    spread: Floats
    highest: Floats

    def of(self, columns: Ints) -> "View":
        return View(*(part[columns] for part in vars(self).values()))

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


def views(Z: Floats, zero: Floats, together: list[Ints], given: bool | None) -> list[View]:
    """`zero` is where each variable's 0 lies in Z. The variables of a layer are judged `together`.

    A sample may have `given` the verdict.
    """
    p = Z.shape[1]
    plain = View(np.zeros(p, bool), *np.zeros((4, p)))
    lowest = np.fmin.reduce(Z, initial=np.inf).clip(max=0)
    some = Z[:: len(Z) // 3000 + 1]
    scant = (np.count_nonzero(~np.isnan(some), axis=0) < 10).mean() > 0.5
    if given is False or (given is None and (scant or (lowest < zero - 1e-9).all())):
        return [plain]

    def judged(values: Floats) -> Floats:
        for layer in together:
            values[layer] = np.median(values[layer])
        return values

    logged = judged(((lowest >= zero - 1e-9) & (lowest - zero < _NEAR_ZERO)) * 1.0) > 0.5
    logged &= judged(_moments(some)[2]) > _LEAST_SKEW
    if not (logged := logged | bool(given)).any():
        return [plain]
    if logged.mean() > 0.5:  # Products become sums only if every factor gets its logarithm.
        logged |= lowest >= zero - 1e-9
    origin = np.minimum(zero, lowest - (_FIELD_MARGIN if together else _MARGIN))
    mean, spread, _ = _moments(np.log(some - origin))
    highest = np.log(2 * (np.fmax.reduce(Z, initial=1.0) - origin))
    return [
        plain,
        View(logged & (spread > 0), origin, mean, np.where(spread > 0, spread, 1), highest),
    ]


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
