"""Kriging of what the linear model leaves over, among a record's nearest.

There are two notions of near. The smooth one is the rms difference. The sharp one is the mean of
log(1 + (difference / 0.03)²), under which agreeing exactly on some variables counts for much, as
it does among the mixtures of a laboratory. Both run over the variables that the record has, and a
neighbour's filled value counts as further off by its variance.
"""

import math
from typing import NamedTuple

import numpy as np

from gapless.numerics import threads
from gapless.numerics.arrays import Floats, Ints
from gapless.numerics.inverses import Inverses
from gapless.numerics.jit import inline, inner, kernel
from gapless.numerics.patterns import Patterns, slots_of
from gapless.numerics.simd import WIDTH, aligned, load, padded, splat, store
from gapless.numerics.sweep import panel_space, row_start, sweep, triangle_size

DISTANCES = "smooth", "sharp"
KINDS = len(DISTANCES)
# By each kind of distance the residuals are kriged, and then the values themselves.
CORRECTIONS = 2 * KINDS
_SHARPNESS = 1 / 0.03**2
_NUGGETS = 0.2, 0.1


class Donors(NamedTuple):
    """Completed records, one in each column."""

    values: Floats
    variances: Floats  # 0 where observed
    pulls: Floats  # (records, p): P x, which T turns into a record's residuals under any pattern
    numbers: Ints  # among the records being filled, so that none is its own neighbour; else −1


class _Space(NamedTuple):
    distances: Floats
    nearest: Ints
    local: Floats  # the neighbours' values and variances, at the available variables
    kernel: Floats  # among the neighbours, and in the last row to the record
    system: Floats
    panels: Floats
    residuals: Floats
    spare: Floats
    point: Floats


def corrections(Z: Floats, given: Inverses, donors: Donors, neighbours: int) -> Floats:
    """(kind, n, p), to be added to the conditional mean."""
    patterns = given.patterns
    p = Z.shape[1]
    count = len(donors.numbers)
    out = np.zeros((CORRECTIONS, *Z.shape))
    size = min(neighbours, count - 1)
    if size < 4:
        return out

    def task(part: slice) -> None:
        space = _Space(
            aligned(2, count),
            np.empty(size, np.int64),
            aligned(2, p, size),
            aligned(size + 1, size),
            aligned(triangle_size(size), WIDTH),
            panel_space(size),
            aligned(3, padded(size, 4), WIDTH),
            aligned(2, WIDTH),
            aligned(2, p),
        )
        _correct(
            Z, patterns, (part.start, part.stop), (given.blocks, given.starts), donors, space, out
        )

    seconds = patterns.repeats * (6e-5 + 1e-9 * p * (count + size**2) + 6e-6 * patterns.widths)
    threads.each(task, threads.split_unevenly(seconds))
    return out


@kernel
def _correct(
    Z: Floats,
    patterns: Patterns,
    part: tuple[int, int],
    inverses: tuple[Floats, Ints],
    donors: Donors,
    space: _Space,
    out: Floats,
) -> None:
    for k in range(part[0], part[1]):
        missing = patterns.variables[slots_of(patterns, k)]
        if len(missing) == Z.shape[1]:
            continue
        for record in patterns.order[patterns.first_record[k] : patterns.first_record[k + 1]]:
            for kind in range(KINDS):
                _find_neighbours(Z[record], record, kind, donors, space)
                for first in range(0, len(missing), WIDTH):
                    _krige(missing, first, inverses[0][inverses[1][k] :], kind, donors, space)
                    for lane in range(min(WIDTH, len(missing) - first)):
                        out[kind, record, missing[first + lane]] = space.spare[0, lane]
                        out[KINDS + kind, record, missing[first + lane]] = space.spare[1, lane]


@inner
def _distances(
    z: Floats, variance: Floats, others: tuple[Floats, Floats], count: int, kind: int, work: Floats
) -> None:
    """From a record with NaN for its gaps to the first `count` columns of values and variances."""
    total, product, used = work[0], work[1], 0
    for i in range(count):
        total[i], product[i] = 0.0, 1.0
    for v in range(len(z)):
        if z[v] == z[v]:
            values = others[0][v]
            variances = others[1][v]
            centre = z[v]
            extra = variance[v]
            used = used + 1
            for i in range(count if kind == 0 else 0):
                total[i] += (values[i] - centre) ** 2 + variances[i] + extra
            for i in range(count if kind else 0):
                product[i] *= 1 + _SHARPNESS * ((values[i] - centre) ** 2 + variances[i] + extra)
        if kind and (v == len(z) - 1 or v % 32 == 31):  # One logarithm serves many factors.
            for i in range(count):
                total[i], product[i] = total[i] + math.log(product[i]), 1.0
    for i in range(count):
        total[i] /= used


@inline
def _covariance(distance: float, kind: int) -> float:
    r = math.sqrt(1.3 * distance)
    return math.exp(-distance / 4) if kind else (1 + r) * math.exp(-r)


@inner
def _find_neighbours(z: Floats, record: int, kind: int, donors: Donors, space: _Space) -> None:
    """Choose the nearest donors, and write the kernel among them and to the record."""
    distances = space.distances[0]
    nearest = space.nearest
    size = len(space.nearest)
    point, variance = space.point[0], space.point[1]
    for v in range(len(z)):
        variance[v] = 0.0
    _distances(
        z, variance, (donors.values, donors.variances), len(distances), kind, space.distances
    )
    found = 0
    for i in range(len(distances)):
        if donors.numbers[i] != record and (found < size or distances[i] < distances[nearest[-1]]):
            place, found = min(found, size - 1), min(found + 1, size)
            while place > 0 and distances[nearest[place - 1]] > distances[i]:
                nearest[place], place = nearest[place - 1], place - 1
            nearest[place] = i
    for i in range(size):
        space.kernel[size, i] = _covariance(distances[nearest[i]], kind)
        for v in range(len(z)):
            space.local[0, v, i] = donors.values[v, nearest[i]]
            space.local[1, v, i] = donors.variances[v, nearest[i]]
    for i in range(size):
        for v in range(len(z)):
            point[v], variance[v] = space.local[0, v, i] + 0 * z[v], space.local[1, v, i]
        _distances(point, variance, (space.local[0], space.local[1]), i, kind, space.distances)
        for j in range(i):
            space.kernel[i, j] = _covariance(distances[j], kind)


@inner
def _krige(missing: Ints, first: int, T: Floats, kind: int, donors: Donors, space: _Space) -> None:
    """For WIDTH missing variables at once, each among the neighbours that observed it."""
    size, m, A = len(space.nearest), len(missing), space.system
    residuals, seen, scale = space.residuals[0], space.residuals[1], 1 / (1 + _NUGGETS[kind])
    for i in range(size):
        pulls = donors.pulls[space.nearest[i]]
        for lane in range(WIDTH):
            row, residual = min(first + lane, m - 1), 0.0
            for j in range(m):
                residual += T[row * m + j] * pulls[missing[j]]
            seen[i, lane] = space.local[1, missing[row], i] == 0
            residuals[i, lane] = residual * seen[i, lane]
            space.residuals[2, i, lane] = space.local[0, missing[row], i] * seen[i, lane]
        for j in range(i):
            store(
                A,
                (row_start(i) + j,),
                scale * space.kernel[i, j] * load(seen, (i,)) * load(seen, (j,)),
            )
        store(A, (row_start(i) + i,), splat(1.0))
    sweep(A, size, space.panels, space.spare[0])
    towards = space.kernel[size]
    for target in range(2):
        value, y = splat(0.0), space.residuals[2 * target]
        for i in range(size):
            value += load(A, (row_start(i) + i,)) * load(y, (i,)) * towards[i]
            for j in range(i):
                pair = load(y, (i,)) * towards[j] + load(y, (j,)) * towards[i]
                value += load(A, (row_start(i) + j,)) * pair
        store(space.spare, (target,), value * -scale)
