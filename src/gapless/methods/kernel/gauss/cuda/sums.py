"""The moments at some queries, from host arrays to host arrays.

There are two kernels. The exact one sums any terms in double precision. The rough one sums the
weights and the columns alone, in single precision on the tensor cores, some ten times as fast. Like
the lattice, it returns tallies that bound its error, so that unsure queries can be done again.
"""

import math
import weakref
from collections.abc import Iterator

import cupy
import numpy as np

from gapless.methods.kernel.gauss.cuda import tiles
from gapless.methods.kernel.gauss.cuda.tiles import TILE, Tiles
from gapless.methods.kernel.gauss.moments import Moments, Term
from gapless.numerics.arrays import Floats
from gapless.numerics.cuda import card
from gapless.numerics.cuda.card import OnCard

# So many sums fit in a thread's registers. Further terms take further passes.
_TERMS_AT_ONCE = 64
# With few queries the samples are shared out too, until there are this many blocks of threads.
_BLOCKS = 2048
# The sums of one batch of queries are at most this many doubles: 512 MiB.
_MOST_VALUES = 2**26

# The rough kernel's registers hold up to so many axes and columns.
_ROUGH_AXES, _ROUGH_COLUMNS = 32, 5
# Its relative error in a weight: so much for each unit of (|z|² + |x|²) / 2, in bandwidths from
# the middle of the query's tile and for every 8 axes; and so much for the exponential and the sum.
_EXPONENT_ERROR, _SUM_ERROR = 6e-7, 3e-6
# Past this relative error the bound, which is of first order, is not trusted.
_LARGEST_ERROR = 1e-2

# Samples stay on the card for as long as their owner lives: choosing a bandwidth sums them often.
_kept: weakref.WeakKeyDictionary[object, Tiles] = weakref.WeakKeyDictionary()


def has_rough_form(moments: Moments, tolerance: float) -> bool:
    """Whether the rough kernel can sum these terms, and most queries would meet the tolerance."""
    return (
        not any(any(exponents) for _, exponents in moments.terms)
        and len(moments.h) <= _ROUGH_AXES
        and len(moments.terms) <= _ROUGH_COLUMNS
        and tolerance > 2 * _SUM_ERROR
        and int(cupy.cuda.Device().compute_capability) >= 80
    )


def batch_size(moments: Moments) -> int:
    """How many queries to ask for at a time."""
    values = min(card.free_bytes() // 8 // 16, _MOST_VALUES)
    return max(values // (len(moments.terms) + 2 * len(moments.h) + 8), TILE)


def sums(
    owner: object,
    points: Floats,
    columns: Floats,
    moments: Moments,
    z: Floats,
    shifts: Floats | None,
    rough: bool,
) -> Floats:
    """A row for each term, as `direct.sums`. Rough sums have two further rows, the tallies."""
    queries, total = None, 0.0
    for samples in _pieces(owner, points, columns, moments.h):
        if queries is None:
            is_all = z is points and len(samples.order) == z.shape[1]
            queries = samples if is_all else tiles.build(z, z[:0], moments.h)
        if rough:
            total += _rough(samples, moments, queries)
        else:
            total += _exact(samples, moments, queries, shifts)
    assert queries is not None
    if rough:
        total = _with_tallies(total, moments, queries, float(columns[0].sum()))
    places = cupy.empty_like(queries.order)
    places[queries.order] = cupy.arange(len(places))
    return card.download(cupy.take(total, places, axis=1))


def _pieces(owner: object, points: Floats, columns: Floats, h: Floats) -> Iterator[Tiles]:
    """All the samples at once, or as many at a time as the card can sort."""
    n = points.shape[1]
    most = max(card.free_bytes() // 8 // (8 * (len(points) + len(columns)) + 64), TILE)
    if owner not in _kept and n <= most:
        _kept[owner] = tiles.build(points, columns, h)
    if owner in _kept:
        yield _kept[owner]
        return
    for start in range(0, n, most):
        yield tiles.build(points[:, start : start + most], columns[:, start : start + most], h)


def _grid(samples: Tiles, queries: Tiles, terms: int) -> tuple[int, int]:
    """A block for each tile of queries and each share of the samples, if their sums have room."""
    room = card.free_bytes() // 16 // (8 * terms * queries.points.shape[1])
    return queries.size, max(min(_BLOCKS // queries.size, samples.size, room), 1)


def _exact(samples: Tiles, moments: Moments, queries: Tiles, shifts: Floats | None) -> OnCard:
    d, count = queries.points.shape
    shape = cupy.asarray(np.array([1 / moments.h, moments.centre, 1 / moments.scale]))
    shifted, out = cupy.zeros(count), cupy.empty((len(moments.terms), count))
    if shifts is not None:
        shifted[: len(shifts)] = cupy.asarray(shifts)[queries.order]
    for first in range(0, len(out), _TERMS_AT_ONCE):
        terms = moments.terms[first : first + _TERMS_AT_ONCE]
        lowest = min(column for column, _ in terms)
        products = ", ".join(_product(term, lowest) for term in terms)
        kernel = card.compiled(
            __package__, "exact_sums", TILE=TILE, AXES=d, TERMS=len(terms), PRODUCTS=products
        )
        grid = _grid(samples, queries, len(terms))
        parts = cupy.empty((grid[1], len(terms), count))
        inputs = samples.points, samples.columns[lowest:], samples.boxes, samples.size
        kernel(grid, (TILE,), (*inputs, queries.points, shifted, shape, moments.reach, parts))
        out[first : first + len(terms)] = parts.sum(axis=0)
    return out


def _product(term: Term, lowest: int) -> str:
    """A term in C. The compiler finds the leading factors that terms have in common."""
    column, exponents = term
    factors = [f"u[{axis}]" for axis, power in enumerate(exponents) for _ in range(power)]
    return " * ".join([f"WEIGHTED({column - lowest})", *factors])


def _middles(queries: Tiles) -> OnCard:
    """The mean of each tile, (axis, tile)."""
    return queries.points.reshape(len(queries.points), -1, TILE).mean(axis=2)


def _rough(samples: Tiles, moments: Moments, queries: Tiles) -> OnCard:
    """The sums of the terms, and last that of the largest |v · y| among the columns."""
    terms = samples.columns[: len(moments.terms)]
    largest = abs(terms[1:] if len(terms) > 1 else terms).max(axis=0)
    columns = cupy.vstack([terms, largest]).astype(np.float32)
    d, count = queries.points.shape
    kernel = card.compiled(__package__, "rough_sums", TILE=TILE, AXES=d, COLUMNS=len(columns))
    grid = _grid(samples, queries, len(columns))
    parts = cupy.empty((grid[1], len(columns), count))
    kernel(
        grid,
        (TILE // 2,),
        (
            *(samples.points, columns, samples.boxes, samples.size),
            *(queries.points, queries.boxes, _middles(queries)),
            *(cupy.asarray(1 / moments.h), moments.reach, parts),
        ),
    )
    return parts.sum(axis=0)


def _with_tallies(total: OnCard, moments: Moments, queries: Tiles, weight: float) -> OnCard:
    """Replace the last row by bounds on the error of the weights' sum and of the columns' sums.

    A sample r bandwidths from the query is at most |z| + r from the tile's middle. By Jensen's
    inequality, the mean of r² under weights that sum to W is at most 2 log(weight / W).
    """
    d = len(queries.points)
    offsets = queries.points.reshape(d, -1, TILE) - _middles(queries)[:, :, None]
    z = cupy.sqrt(((offsets.reshape(d, -1) / cupy.asarray(moments.h)[:, None]) ** 2).sum(axis=0))
    sums = cupy.stack([total[0], total[-1]])
    r = cupy.sqrt(2 * cupy.maximum(cupy.log(weight / cupy.maximum(sums, 1e-30)), 0))
    error = _SUM_ERROR + _EXPONENT_ERROR * math.ceil(d / 8) * (z**2 + (z + r) ** 2) / 2
    return cupy.vstack([total[:-1], cupy.where(error < _LARGEST_ERROR, error * sums, np.inf)])
