"""One local fit at one bandwidth: which moments it needs, and what it makes of them."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gapless.methods.kernel import sphere
from gapless.methods.kernel.gauss.moments import Moments
from gapless.methods.kernel.polynomial import (
    NO_SUMS,
    STEADY,
    Limits,
    Polynomial,
    Sums,
    polynomial,
    solve,
)
from gapless.methods.kernel.samples import Gridded, Scattered
from gapless.numerics.arrays import Floats

# The kernel weights' sum, for a mean sample weight of 1, below which a query lies in a hole, and
# above which it does not: a lone sample 3.7 and 3.0 bandwidths away.
COVERAGE = 1e-3, 1e-2
# An axis whose samples span at most this many bandwidths has its coordinate fixed to them.
SHORT = 4.0

# How much more a left-out sample can move a fit of each degree than it moves a mean.
_LEVERAGE = 1.0, 1e4, 1e7


class Extent(NamedTuple):
    """Where the samples lie along each of the engine's axes. A periodic one spans infinity."""

    middle: Floats
    span: Floats
    on_sphere: bool = False


class Extra(enum.IntEnum):
    """How many of `polynomial.solve`'s further rows are wanted."""

    NONE = 0
    LEVERAGE = 1
    VARIANCE = 2


class Request(NamedTuple):
    h: Floats
    degree: int
    tolerance: float  # in standard deviations of y
    extra: Extra = Extra.NONE
    coverage: tuple[float, float] = COVERAGE


def reach(weight: float, least_coverage: float, spread: float, request: Request) -> float:
    """The distance, in bandwidths, beyond which samples of this total weight cannot matter."""
    allowed = request.tolerance * spread * least_coverage / (8 * _LEVERAGE[request.degree])
    return math.sqrt(2 * max(math.log(weight / allowed), 12))


@dataclass(frozen=True, eq=False)
class Local:
    request: Request
    moments: tuple[Moments, ...]  # under the kernel, and under its square if the variance is wanted
    polynomial: Polynomial
    on_sphere: bool
    anchored: bool  # whether any coordinate has a fixed centre
    limits: Limits
    units: tuple[Floats, Floats]

    @property
    def rows(self) -> int:
        """Of the results, less the status."""
        return len(self.units[0]) + self.request.extra

    @property
    def needs_places(self) -> bool:
        return self.anchored or self.on_sphere

    def at_nodes(self) -> Local:
        """The fit to interpolate between. It takes half the tolerance, and keeps well clear of
        holes and ridges, so that none can lie between two nodes."""
        low, high, tolerance, _ = self.limits
        return replace(self, limits=Limits(low, 2 * high, tolerance / 2, 0.5 / STEADY))

    def between_nodes(self, rows: Floats) -> Floats:
        """The error that interpolation may add to these rows of `at_nodes`."""
        allowed, radius = self.request.tolerance * abs(rows), self.units[1]
        allowed[: len(radius)] = self.limits.tolerance / 4 * radius[:, None]
        return allowed

    def solve(
        self, sums: Sequence[Sums], z: Floats, space: tuple[Floats, Floats], out: Floats
    ) -> bool:
        """As `polynomial.solve`. The queries z are read only if it `needs_places`."""
        at, first = NO_SUMS[0], self.moments[0]
        if self.anchored:
            offsets = np.nan_to_num((z - first.centre[:, None]) / first.scale[:, None])
        if self.on_sphere:
            frames = sphere.tangents(z)
            sums = [self._in_tangent_plane(part, k, frames) for k, part in enumerate(sums)]
            if self.anchored:
                offsets = np.vstack([np.einsum("tkq,kq->tq", frames, offsets[:3]), offsets[3:]])
        if self.anchored:
            at = np.outer(self.polynomial.basis.norms, np.ones(z.shape[1]))
            for j, k in np.argwhere(self.polynomial.exponents):
                at[j] *= offsets[k] ** int(self.polynomial.exponents[j, k])
        squared = sums[1] if len(sums) > 1 else NO_SUMS
        return (
            solve(sums[0], squared, at, self.polynomial.basis, self.limits, self.units, space, out)
            != 0
        )

    def _in_tangent_plane(self, sums: Sums, k: int, frames: Floats) -> Sums:
        (terms, tallies, errors), spatial = sums, self.moments[k].terms
        wanted = self.polynomial.weight_terms if k else self.polynomial.terms
        errors = sphere.tangent_errors(errors, spatial, wanted) if len(errors) else errors
        return sphere.to_tangent(terms, spatial, wanted, frames), tallies, errors


def local(samples: Scattered | Gridded, extent: Extent, request: Request, distance: float) -> Local:
    """`distance` is the reach."""
    h, degree, units = request.h, request.degree, samples.units
    span, columns = extent.span.tolist(), len(units.centre)
    active = tuple(degree > 0 and length > 0 for length in span)
    short = [
        varies and length <= SHORT * width
        for varies, length, width in zip(active, span, h.tolist(), strict=True)
    ]
    centre, scale = np.full(len(h), np.nan), h
    if any(short):
        centre = np.where(short, extent.middle, np.nan)
        scale = np.where(short, extent.span / SHORT, h)
    spatial = polynomial(active, degree, columns)
    moments = [Moments(spatial.terms, h, centre, scale, distance)]
    if request.extra == Extra.VARIANCE:
        moments.append(
            Moments(spatial.weight_terms, h / math.sqrt(2), centre, scale, distance * 1.1)
        )
    on_sphere = extent.on_sphere and active[0]
    fitted = polynomial(active[1:], degree, columns) if on_sphere else spatial
    # The reach takes the rest of the tolerance.
    limits = Limits(*request.coverage, 0.75 * request.tolerance * units.spread, math.inf)
    return Local(request, tuple(moments), fitted, on_sphere, any(short), limits, units[:2])
