"""From variables of any kind to the continuous columns that the model fills, and back."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gapless.data.kinds import Variable
from gapless.data.matrix import Matrix, Quantity
from gapless.methods.fill.calibration import Calibration, Hidden
from gapless.methods.fill.kinds.reading import Distribution, Parts, Tested
from gapless.numerics.arrays import Bools, Floats, Ints


class Piece(NamedTuple):
    """One variable's gaps."""

    rows: Ints
    columns: Ints  # (part, gap)
    distribution: Distribution


class Encoding:
    """Each variable's first part keeps its columns. All second parts follow, and so on."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables, self.width = variables, variables[-1].columns.stop
        own = [np.arange(v.columns.start, v.columns.stop) for v in variables]
        counts = [len(variable.kind.encode(np.empty((0, 0)))) for variable in variables]
        # The number of each part's variable, and its rank among that variable's parts.
        self.order = [(k, r) for r in range(max(counts)) for k, n in enumerate(counts) if r < n]
        self.source = np.concatenate([own[k] for k, _ in self.order])
        self.ranks = np.concatenate([np.full(len(own[k]), rank) for k, rank in self.order])
        start, parts = 0, [list[Ints]() for _ in variables]
        for k, _ in self.order:
            parts[k].append(start + np.arange(len(own[k])))
            start += len(own[k])
        self.parts = list(map(np.array, parts))  # for each variable: (part, column)

    def values(self, X: Floats) -> Floats:
        encoded = X.take(self.source, axis=1)
        for variable, parts in zip(self.variables, self.parts, strict=True):
            if variable.is_coded:
                encoded[:, parts.ravel()] = np.hstack(variable.kind.encode(X[:, variable.columns]))
        return encoded

    def matrix(self, matrix: Matrix, X: Floats) -> Matrix:
        """`X` holds its encoded values."""
        source, layers = self.source, matrix.layers
        if matrix.lonlat is not None and len(source) > self.width:
            # Each further part is a layer of its own, at its variable's places.
            own = 0 if layers is None else layers[source]
            layers = np.unique(self.ranks * self.width + own, return_inverse=True)[1]
        further = [self.parts[k][rank] for k, rank in self.order if rank]
        quantities = matrix.quantities + [
            Quantity("part", "", slice(own[0], own[-1] + 1), (len(own),)) for own in further
        ]
        cells = {"mask": matrix.mask, "absent": matrix.absent, "withheld": matrix.withheld}
        wider: dict[str, Any] = {k: v[:, source] for k, v in cells.items() if v is not None}
        lonlat = None if matrix.lonlat is None else matrix.lonlat[source]
        return dataclasses.replace(
            matrix,
            X=X,
            quantities=quantities,
            lonlat=lonlat,
            layers=layers,
            limits=None,
            wild=None,
            notes=[],
            **wider,
        )

    def pieces(
        self,
        means: Floats,
        errors: Floats,
        gaps: Bools,
        calibration: Calibration,
        hidden: Hidden | None,
    ) -> list[Piece]:
        """From the fill of the encoded columns."""
        found = []
        for variable, parts in zip(self.variables, self.parts, strict=True):
            rows, own = gaps[:, variable.columns].nonzero()
            if len(rows):
                at = rows, parts[:, own]
                estimates = Parts(means[at], errors[at], own, calibration)
                found.append(Piece(*at, variable.kind.read(estimates, tested(hidden, parts))))
        return found

    def bounds(self, given: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        """Directions and categories have no order, and so no bounds."""
        own = self.on_a_line
        return np.where(own, given[0], -np.inf), np.where(own, given[1], np.inf)

    @property
    def on_a_line(self) -> Bools:
        """The original columns whose errors are differences between numbers."""
        widths = [parts.shape[1] for parts in self.parts]
        return np.repeat([not variable.is_coded for variable in self.variables], widths)

    def hidden_numbers(self, hidden: Hidden | None) -> Hidden | None:
        """Those among the hidden values that are in such columns."""
        if hidden is None or not (own := self.on_a_line[self.source[hidden.columns]]).any():
            return None
        return Hidden(*(part[own] for part in hidden))


def gathered(pieces: list[Piece], X: Floats, part: Callable[[Distribution], Floats]) -> Floats:
    """A copy of X, with that part of each gap's distribution."""
    X = X.copy()
    for rows, columns, distribution in pieces:
        X[rows, columns[0]] = part(distribution)
    return X


def tested(hidden: Hidden | None, parts: Ints) -> list[Tested]:
    """The hidden values of each part of a variable, which lie in these (part, column)."""
    if hidden is None:
        return [Tested(np.empty(0), np.empty(0), np.empty(0, np.int64))] * len(parts)
    found = []
    for columns in parts:
        own = (hidden.columns >= columns[0]) & (hidden.columns <= columns[-1])
        truth = hidden.truth[own]
        found.append(Tested(truth, truth - hidden.errors[own], hidden.columns[own] - columns[0]))
    return found
