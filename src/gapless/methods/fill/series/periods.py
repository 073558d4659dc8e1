"""Finds the periods of a table's cycles, in its periodogram and among those of the calendar."""

import math
from typing import NamedTuple

import numpy as np
import scipy.fft

from gapless.numerics.arrays import Floats, Ints

# Dates come as seconds: a day, a week and a year.
_CALENDAR = 86_400 * np.array([1, 7, 365.2425])
_FEWEST_CYCLES, _SHORTEST_PERIOD = 1.9, 2.0
# A peak of the periodogram may be up to this harmonic of the period, as the day is of the week.
_MULTIPLES = np.array([1, 2, 3, 4, 7])
_MOST_PEAKS, _MOST_PERIODS, _HARMONICS = 4, 3, 28
# The periodogram has this many frequencies for each one that is independent.
_PADDING = 4
# It is taken over at most this many steps, and about this many values.
_MOST_STEPS, _MOST_VALUES = 2**17, 2**19
# The logarithm of the odds that a period needs.
_EVIDENCE = 2.0


class Cycle(NamedTuple):
    """In usual steps."""

    period: float
    # The part of the period that nearly repeats, such as the day of a week. Often it is the period.
    beat: float


def find(Y: Floats, time: Floats, step: float) -> list[Cycle]:
    """`time` is sorted and in usual steps, which have this length in the caller's unit."""
    span = min(round(time[-1] - time[0]) + 1, _MOST_STEPS, 32 * len(time))
    if span < 12:
        return []
    heights, ratios = _peaks(Y, time, span)
    size = 2 * (len(ratios) - 1)
    # Noise makes a ratio exponential. A harmonic is taken to stand out with even odds.
    # One clear peak is enough for a period, but beyond that its height counts for little. So the
    # period that explains the most peaks wins.
    enough = 10 + math.log(span) + np.log1p(ratios.clip(0))
    odds = np.logaddexp(math.log(0.7), np.minimum(0.9 * ratios, enough) - 3.5)
    calendar, found = _CALENDAR / step, list[Cycle]()
    explained = np.zeros(len(ratios), bool)

    def harmonics(period: float) -> Ints:
        count = min(int(period / 2 + 1e-6), _HARMONICS)
        return np.rint(np.arange(1, count + 1) * size / period).astype(np.int64).clip(max=size // 2)

    def evidence(period: float) -> float:
        bins = harmonics(period)
        gains = odds[bins] * ~explained[bins]
        # A period that the periodogram suggested was the best of many.
        return float(np.cumsum(gains).max()) - math.log(span) * (period not in calendar)

    while len(found) < _MOST_PERIODS:
        suggested = np.outer(_strongest(np.where(explained, 0, ratios), span), _MULTIPLES).ravel()
        # The calendar comes first. A daily shape that changes with the season has peaks beside it.
        options = list(calendar), [_rounded(period, calendar, span) for period in suggested]
        possible = (
            [p for p in own if _SHORTEST_PERIOD <= p <= span / _FEWEST_CYCLES] for own in options
        )
        bests = (max(own, key=evidence) for own in possible if own)
        if (best := next((float(p) for p in bests if evidence(p) >= _EVIDENCE), None)) is None:
            break
        found.append(Cycle(best, _beat(best, heights[harmonics(best)])))
        for offset in range(-2 * _PADDING, 2 * _PADDING + 1):
            centres = np.rint(np.arange(1, best / 2 + 1) * size / best).astype(np.int64)
            explained[(centres + offset).clip(0, size // 2)] = True
    return sorted(found)


def _peaks(Y: Floats, time: Floats, span: int) -> tuple[Floats, Floats]:
    """The periodogram over its own background, for the variable in which that is highest.

    The second version of it has the exponential distribution where there is only noise.
    """
    grid, size = time[0] + np.arange(span), 2 * scipy.fft.next_fast_len(_PADDING * span // 2, True)
    known = ~np.isnan(Y)
    columns = np.flatnonzero(known.sum(axis=0) >= 12)
    columns = columns[:: len(columns) * span // _MOST_VALUES + 1]
    if not len(columns):
        return np.zeros(size // 2 + 1), np.zeros(size // 2 + 1)
    # Differences keep a trend's power from leaking over all frequencies.
    changes = np.diff([np.interp(grid, time[known[:, j]], Y[known[:, j], j]) for j in columns])
    changes -= changes.mean(axis=1, keepdims=True)
    power = abs(scipy.fft.rfft(changes, size)) ** 2 + 1e-200
    edges = [1]
    while (edge := max(int(1.4 * edges[-1]), edges[-1] + 12 * _PADDING)) < size / 2.4:
        edges.append(edge)
    bands = np.split(power[:, 1:], np.array(edges[1:], np.int64) - 1, axis=1)
    medians = np.log([np.median(band[:, ::2], axis=1) / math.log(2) for band in bands])
    middles = np.log(np.array(edges) + [band.shape[1] / 2 for band in bands])
    # Where the power still rises towards the longest periods, it is taken to go on doing so.
    if len(bands) > 1:
        slope = ((medians[0] - medians[1]) / (middles[1] - middles[0])).clip(0)
        medians, middles = (
            np.vstack([medians[0] + slope * middles[0], medians]),
            np.append(0, middles),
        )
    where = np.log(np.arange(power.shape[1]).clip(1))
    background = np.exp([np.interp(where, middles, own) for own in medians.T])
    # A median of few values may be low by chance.
    sure = np.interp(
        where, middles[-len(bands) :], [band.shape[1] / (2 * _PADDING) for band in bands]
    )
    heights = (power / background).max(axis=0)
    return heights, sure * np.log1p(heights / sure) - math.log(len(columns))


def _strongest(ratios: Floats, span: int) -> Floats:
    """The periods of the highest peaks, each at the top of a parabola through its three bins."""
    size, logs = 2 * (len(ratios) - 1), np.log(np.append(ratios, ratios[-2]).clip(1e-3))
    tops = 1 + np.flatnonzero((logs[1:-1] > logs[:-2]) & (logs[1:-1] >= logs[2:]))
    tops = tops[(tops > _FEWEST_CYCLES * size / span) & (ratios[tops] > math.log(span))]
    tops = tops[np.argsort(-ratios[tops])[:_MOST_PEAKS]]
    below, above = logs[tops] - logs[tops - 1], logs[tops] - logs[tops + 1]
    return np.asarray(size / (tops + (below - above) / (2 * (below + above))))


def _rounded(period: float, calendar: Floats, span: int) -> float:
    """A period of the calendar or a whole number of steps, if the data cannot tell it from one."""
    for plain, tolerance in (*((each, 0.3) for each in calendar), (max(round(period), 1), 0.05)):
        if abs(span / period - span / plain) < tolerance:
            return float(plain)
    return period


def _beat(period: float, heights: Floats) -> float:
    """The shortest whole part of the period whose own harmonics hold most of the peaks' height."""
    return period / int(
        max(k for k in _MULTIPLES if heights[k - 1 :: k].sum() >= heights.sum() / 2)
    )
