"""One layer of a grid or of a network, as a map."""

from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.ticker import MaxNLocator

from gapless.data.matrix import Matrix, Quantity
from gapless.numerics.arrays import Bools, Floats, Ints
from gapless.report.drawing import Picture, drawn

# Fewer places than this are shown as series, and a larger grid is thinned to about this side.
_FEWEST, _MOST_SIDE = 100, 700
_GREY = "#e4e7eb"


@dataclass(frozen=True, eq=False)
class Map:
    columns: Ints  # in the grid's shape, or a vector of stations
    x: Floats
    y: Floats
    in_degrees: bool

    def draw(
        self, into: list[Picture], caption: str, row: Floats, colours: str, limits: Any
    ) -> None:
        stretch = 1 / max(np.cos(np.radians(np.mean(self.y))), 0.2) if self.in_degrees else 1.0
        shape = float(np.clip(stretch * np.ptp(self.y) / (np.ptp(self.x) or 1), 0.35, 1.1))
        look = {"cmap": mpl.colormaps[colours], "vmin": limits[0], "vmax": limits[1]}
        with drawn(into, caption, 3.6, 0.95 + 3.1 * shape) as axes:
            values = row[self.columns]
            if values.ndim == 2:
                shown = axes.pcolormesh(self.x, self.y, values, shading="nearest", **look)
            else:
                shown = axes.scatter(
                    self.x, self.y, min(9000 / len(values), 40), values, lw=0, **look
                )
            axes.set_facecolor(_GREY)
            if not self.in_degrees:
                axes.set(xticks=[], yticks=[])
            axes.figure.colorbar(
                shown, location="bottom", aspect=35, pad=0.02, ticks=MaxNLocator(5)
            ).outline.set_visible(False)


def of(matrix: Matrix, quantity: Quantity, filled: Bools) -> Map | None:
    """The layer with the most filled cells, if it has enough places."""
    columns = np.arange(quantity.columns.start, quantity.columns.stop)
    if matrix.lonlat is None or (len(columns) < _FEWEST and len(matrix.X) > 1):
        return None
    if matrix.layers is not None:
        layers = matrix.layers[columns]
        columns = columns[layers == np.bincount(layers, filled[:, columns].sum(axis=0)).argmax()]
    x, y = matrix.lonlat[columns].T
    shape = quantity.shape[-2:]
    if (
        len(shape) == 2
        and np.prod(shape) == len(columns)
        and min(shape) > 1
        and np.isfinite(x + y).all()
    ):
        some = tuple(slice(None, None, side // _MOST_SIDE + 1) for side in shape)
        columns, x, y = (part.reshape(shape)[some] for part in (columns, x, y))
        x = np.unwrap(np.unwrap(x, period=360, axis=0), period=360, axis=1)
    else:
        known = np.isfinite(x + y)
        columns, x, y = columns[known], x[known], y[known]
        x = min(x % 360, (x + 180) % 360 - 180, key=np.ptp)
    return Map(columns, x, y, matrix.in_degrees) if columns.size > 1 else None
