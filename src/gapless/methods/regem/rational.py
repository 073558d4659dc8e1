"""Interpolation in μ of every function Σ w / (d + μ) whose d lie in a known interval.

In y = (μ + bottom) / (μ + top), the poles μ = −d all fall on the negative axis. For a window of y
whose ends have the ratio γ, Zolotarev's n nodes and poles interpolate each term with a relative
error of about 4 exp(−π² n / log 16γ). So 8 nodes serve a ratio of 28, and 16 nodes one of 13,000.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ellipj, ellipkm1

from gapless.numerics.arrays import Floats
from gapless.numerics.jit import inline
from gapless.numerics.simd import WIDTH, load, splat, store, total

ERROR = 1e-5
# Nodes come in whole registers, and in the same number on every machine.
NODE_MULTIPLE = 8
_REACH_PER_NODE = math.pi**2 / math.log(4 / ERROR)
# Eight nodes in a window with this ratio give a value and a slope to rounding.
_POINT_RATIO = 1.2


class Window(NamedTuple):
    """Nodes and barycentric weights that hold ERROR for μ from `low` to `high`."""

    low: float
    high: float
    nodes: Floats
    weights: Floats


def node_count(bottom: float, top: float, low: float, high: float) -> int:
    """How many nodes cover μ from `low` to `high`, for d from `bottom` to `top`."""
    reach = math.log(16 * _y(high, bottom, top) / _y(low, bottom, top))
    return NODE_MULTIPLE * math.ceil(reach / _REACH_PER_NODE / NODE_MULTIPLE)


def covering(bottom: float, top: float, low: float, high: float, least: float) -> Window:
    """The fewest nodes that cover `low` to `high`, stretched as far as they go above `least`."""
    count = node_count(bottom, top, low, high)
    ratio = math.exp(count * _REACH_PER_NODE) / 16
    centred = math.sqrt(_y(low, bottom, top) * _y(high, bottom, top) / ratio)
    y_least = _y(least, bottom, top)
    y_low = max(min(centred, 1 / ratio), y_least)
    y_high = y_low * ratio
    return Window(
        least if y_low == y_least else _mu(y_low, bottom, top),
        _mu(y_high, bottom, top) if y_high < 1 - 1e-9 else math.inf,
        *_zolotarev(bottom, top, y_low, min(y_high, 1.0), count),
    )


def at_point(bottom: float, top: float, mu: float) -> Window:
    """Nodes so close to one μ that interpolation there is exact to rounding."""
    y_high = _y(mu + (_POINT_RATIO - 1) * (mu + bottom), bottom, top)
    return Window(mu, mu, *_zolotarev(bottom, top, _y(mu, bottom, top), y_high, NODE_MULTIPLE))


def _y(mu: float, bottom: float, top: float) -> float:
    return (mu + bottom) / (mu + top) if mu < math.inf else 1.0


def _mu(y: float, bottom: float, top: float) -> float:
    return (y * top - bottom) / (1 - y)


def _zolotarev(
    bottom: float, top: float, y_low: float, y_high: float, count: int
) -> tuple[Floats, Floats]:
    # A Möbius map takes the window to [1, α] and the negative axis to [−α, −1]. There the nodes
    # are α dn(·), the poles their mirror images, and w ↔ α / w pairs them off.
    ratio = y_high / y_low
    alpha = 2 * ratio - 1 + 2 * math.sqrt(ratio * (ratio - 1))
    places = np.arange(1, count, 2) * ellipkm1(alpha**-2) / (2 * count)
    dn = ellipj(places, 1 - alpha**-2)[2]
    w = np.concatenate([1 / dn, alpha * dn[::-1]])
    signed = np.concatenate([w, -w[1:]])  # One pole fewer leaves room for a constant term.
    y = y_low * (signed + 1) * (alpha + 1) / (2 * (alpha + signed))
    nodes, poles = np.split((y * top - bottom) / (1 - y), [count])
    apart = (nodes[:, None] - nodes)[~np.eye(count, dtype=bool)].reshape(count, -1)
    weights = np.prod((nodes[:, None] - poles) / apart, axis=1)
    return nodes, weights / abs(weights).max()


@inline
def basis(window: Window, mu: float, out: Floats) -> None:
    """Write the factors that take values at the nodes to f(μ), and to μ f′(μ), as two rows."""
    terms, slopes = splat(0.0), splat(0.0)
    for k in range(0, len(window.nodes), WIDTH):
        inverse = 1.0 / (mu - load(window.nodes, (k,)))
        term = load(window.weights, (k,)) * inverse
        store(out, (0, k), term)
        store(out, (1, k), inverse)
        terms += term
        slopes += term * inverse
    scale = 1.0 / total(terms)
    mean_inverse = total(slopes) * scale
    for k in range(0, len(window.nodes), WIDTH):
        value = load(out, (0, k)) * scale
        store(out, (0, k), value)
        store(out, (1, k), value * (mean_inverse - load(out, (1, k))) * mu)


@inline
def interpolate(factors: Floats, values: Floats, row: int) -> tuple[float, float]:
    """f(μ) and μ f′(μ), from `basis` and a row of values at the nodes."""
    value, slope = splat(0.0), splat(0.0)
    for k in range(0, values.shape[1], WIDTH):
        value += load(factors, (0, k)) * load(values, (row, k))
        slope += load(factors, (1, k)) * load(values, (row, k))
    return total(value), total(slope)
