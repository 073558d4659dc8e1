"""Regularized EM with given settings, behind the interface of the default fill."""

import dataclasses
from dataclasses import dataclass

from gapless.methods.fill.classics import Regem
from gapless.methods.regem import em
from gapless.methods.regem.settings import Settings
from gapless.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Tuned(Regem):
    settings: Settings
    given: em.Fit

    @property
    def fit(self) -> em.Fit:
        return self.given

    def complete(self, X: Floats, time: Floats | None) -> tuple[Floats, Floats]:
        plain = dataclasses.replace(self.settings, first_fill=None, truth=None)
        fit = self.fit if X is self.X else em.fit(X, plain)
        return fit.values, fit.errors
