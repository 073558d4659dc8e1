"""The options of regularized EM, already checked. docs/matlab.md describes each."""

from dataclasses import dataclass
from typing import Literal

from gapless.numerics.arrays import Floats

Regress = Literal["mridge", "iridge", "ttls"]
Truncation = Literal["kcv", "mdl", "aic", "aicc", "ne08"]


@dataclass(frozen=True)
class Settings:
    regress: Regress = "mridge"
    tolerance: float = 5e-3
    most_iterations: int = 30
    inflation: float = 1.0

    ridge: float | None = None
    least_residual: float = 0.05
    least_variance: float = 0.0

    truncations: tuple[int, ...] | None = None
    eigenpairs: int | None = None
    criterion: Truncation = "kcv"
    folds: int = 5
    norm: float = 2.0
    held_out: int | None = None
    seed: int = 0

    first_fill: Floats | None = None
    first_covariance: Floats | None = None
    scale: Floats | None = None
    truth: Floats | None = None
