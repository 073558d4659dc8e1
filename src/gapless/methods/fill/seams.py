"""Joins the fills of neighbouring tiles, so that no seam shows.

Deep in a gap two tiles disagree, since each sees other far values. Each therefore also fills a rim
of its neighbours' variables. Where a variable has several fills it gets their weighted mean, and
each tile spreads its own distance from that mean smoothly over its core, within each layer.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from gapless.numerics.arrays import Floats, Ints


class Piece(NamedTuple):
    """A tile's fill of its core and its rim, as (variable, record)."""

    columns: Ints
    core: int
    points: Floats
    layers: Ints
    values: NDArray[Any]
    errors: NDArray[Any]  # 0 where observed


def joined(pieces: Sequence[Piece]) -> Iterator[tuple[Ints, Floats, Floats]]:
    """The columns, values and errors of each piece's core."""
    columns, counts = np.unique(
        np.concatenate([piece.columns for piece in pieces]), return_counts=True
    )
    shared = columns[counts > 1]
    edges = [np.flatnonzero(np.isin(piece.columns, shared)) for piece in pieces]
    slots = [
        shared.searchsorted(piece.columns[edge]) for piece, edge in zip(pieces, edges, strict=True)
    ]
    size = max(float(piece.errors.max()) for piece in pieces) or 1.0
    totals = np.zeros((3, len(shared), pieces[0].values.shape[1]))
    for piece, edge, slot in zip(pieces, edges, slots, strict=True):
        errors = piece.errors[edge].astype(float)
        weights = 1 / ((errors / size) ** 2 + 1e-60) ** 2
        totals[:, slot] += weights, weights * piece.values[edge], weights * errors
    totals[1:] /= totals[0]
    for piece, edge, slot in zip(pieces, edges, slots, strict=True):
        if not piece.core:
            continue
        values, errors = (part[: piece.core].astype(float) for part in (piece.values, piece.errors))
        if len(edge):
            apart = cdist(piece.points[: piece.core], piece.points[edge], "sqeuclidean")
            spread = 1 / (apart / (apart.max() or 1) + 1e-12) ** 1.5
            spread *= piece.layers[: piece.core, None] == piece.layers[edge]
            spread /= spread.sum(axis=1, keepdims=True) + 1e-300
            # A cell that is better known than the edges around it moves that much less.
            freedom = np.minimum(errors / (spread @ piece.errors[edge] + 1e-300 * size), 1) ** 2
            values += freedom * (spread @ (totals[1, slot] - piece.values[edge]))
            errors += np.maximum(
                freedom * (spread @ (totals[2, slot] - piece.errors[edge])), -errors / 2
            )
        yield piece.columns[: piece.core], values, errors
