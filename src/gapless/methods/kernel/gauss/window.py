"""The weights with which a point meets its eight nearest lattice nodes along one axis.

Distances are in bandwidths. With g_v(r) = exp(−r² / 2v), a step δ and s² = 0.72 δ²:

    g_1(z − x) ≈ Σ_b spread_b(x) g_{1−s²}(z − b)
    (x − z)^α g_1(z − x) ≈ Σ_a read_a^α(z) Σ_b g_{1−2s²}(a − b) spread_b(x)

Both kinds of weight are least-squares fits, stored as polynomials in the point's place in its
cell. Their errors are then measured, as shares of the wider Gaussian ENVELOPE, which is what lets
the lattice bound its error at each query.
"""

import functools
from typing import NamedTuple

import numpy as np

from gapless.methods.kernel.gauss.moments import gaussian_moments
from gapless.numerics.arrays import Floats

NODES = 8
ENVELOPE = 1.5**2  # its variance
# Steps fall from 0.7 bandwidths, at an error of 2e-4, to 0.03, at rounding.
STEPS = tuple(0.7 * 2 ** (-rung / 5) for rung in range(24))

_DEGREE = 7
_OFFSETS = np.arange(NODES) - (NODES - 1) / 2
_FITTED = np.cos(np.pi * (np.arange(_DEGREE + 1) + 0.5) / (_DEGREE + 1)) / 2
_CHECKED = np.linspace(-0.5, 0.5, 9)
# Errors are measured at a finite set of places, and their peaks may lie between.
_MARGIN = 1.25


class Window(NamedTuple):
    step: float
    variance: float  # s²
    spread: Floats  # (power, node), highest power first
    read: Floats  # (α, power, node)
    sizes: Floats  # for each α, the exact kernel's largest share of the envelope
    read_errors: Floats  # for each α, after spreading and reading
    spread_errors: Floats  # for each α, after spreading and an exact way to the query


def _gauss(r: Floats, variance: float = 1.0) -> Floats:
    return np.exp(r * r * (-0.5 / variance))


def _fit(basis: Floats, targets: Floats, r: Floats) -> Floats:
    """Polynomials for the weights of `basis` that best give `targets`, a column for each place."""
    weights = 1 / _gauss(r, ENVELOPE)[:, None]
    powers = np.linalg.solve(np.vander(_FITTED), targets.T).T
    return np.ascontiguousarray(np.linalg.lstsq(basis * weights, powers * weights, 1e-15)[0].T)


def _at(polynomials: Floats, places: Floats) -> Floats:
    return np.vander(places, _DEGREE + 1) @ polynomials


@functools.cache
def design(step: float, order: int) -> Window:
    """The window for moments up to this order."""
    variance, r = 0.72 * step**2, np.linspace(-9, 9, 233)
    from_nodes = r[:, None] - _OFFSETS * step
    spread = _fit(_gauss(from_nodes, 1 - variance), _gauss(r[:, None] - _FITTED * step), r)

    def exact(places: Floats, sign: int = 1) -> Floats:
        apart = sign * (r[:, None] - places * step)
        return gaussian_moments(apart, 0, order) * _gauss(apart)

    # What each of a query's nodes holds, after the blur, from a sample at r.
    cells = np.rint(r / step)
    apart = (cells[:, None, None] + _OFFSETS[:, None] - _OFFSETS) * step
    held = np.einsum("xb,xba->xa", _at(spread, r / step - cells), _gauss(apart, 1 - 2 * variance))
    read = np.array([_fit(held, target, r) for target in exact(_FITTED)])

    # What `grid.ascend` makes of a node, for a query at r.
    rest = 1 - variance
    raised = gaussian_moments(-from_nodes / rest, -variance / rest, order) * _gauss(
        from_nodes, rest
    )

    def largest(values: Floats) -> Floats:
        shares = abs(values) / _gauss(r[:, None] - _CHECKED * step, ENVELOPE)
        return shares.max(axis=(1, 2))

    read_errors = largest(held @ _at(read, _CHECKED).swapaxes(1, 2) - exact(_CHECKED))
    spread_errors = largest(raised @ _at(spread, _CHECKED).T - exact(_CHECKED, -1))
    # Differences of order α magnify the nodes' rounding.
    rounding = 1e-15 * abs(_at(read, _CHECKED)).sum(axis=2).max(axis=1)
    return Window(
        step,
        variance,
        spread,
        read,
        largest(exact(_CHECKED)),
        _MARGIN * read_errors + rounding,
        _MARGIN * spread_errors + 1e-14,
    )
