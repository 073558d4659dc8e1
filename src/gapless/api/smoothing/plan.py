"""One variable of a dataset, laid out as `smooth` takes plain arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr
from numpy.typing import NDArray

from gapless.api.smoothing import arrays
from gapless.api.smoothing.arrays import Options, SmoothResult
from gapless.numerics.arrays import Ints


@dataclass(frozen=True, eq=False)
class Plan:
    """How one variable is smoothed."""

    axes: dict[Hashable, xr.Variable]  # the coordinates, each along some of `along`
    along: dict[Hashable, int]
    across: dict[Hashable, int]  # the dimensions whose slices are smoothed apart
    options: Options
    onto: dict[Hashable, xr.Variable] | None  # the coordinates of other points than the samples

    @property
    def on_grid(self) -> bool:
        return [axis.dims for axis in self.axes.values()] == [(dim,) for dim in self.along]

    @property
    def sizes(self) -> dict[Hashable, int]:
        """Of the result."""
        if self.onto is None:
            return self.along | self.across
        return {axis.dims[0]: axis.size for axis in self.onto.values()} | self.across

    def spread(self, variable: xr.Variable) -> NDArray[Any]:
        return variable.set_dims(self.along).transpose(*self.along).values

    def run(self, variable: xr.Variable) -> SmoothResult:
        y = variable.transpose(*self.along, *self.across).values
        options = self.options
        own = self.on_grid and not self.across and options.grid is None
        if (weights := options.weights) is not None:
            weights = self.spread(weights) if own else self.spread(weights).ravel()
        if own:
            axes = [axis.values for axis in self.axes.values()]
            return arrays.run(y, None, options._replace(grid=axes, weights=weights))
        x = tuple(self.spread(axis).ravel() for axis in self.axes.values())
        options = options._replace(weights=weights)
        return arrays.run(y.reshape(len(x[0]), -1), x, options, warns=False)

    def part(self, index: Mapping[Hashable, Ints]) -> Plan:
        """For these cells along some of the dimensions. Numbers are taken modulo."""
        index = {dim: which % self.sizes[dim] for dim, which in index.items()}
        axes = {name: axis.isel(index, missing_dims="ignore") for name, axis in self.axes.items()}
        along, across = (
            {dim: len(index[dim]) if dim in index else size for dim, size in sizes.items()}
            for sizes in (self.along, self.across)
        )
        weights = self.options.weights
        weights = None if weights is None else weights.isel(index, missing_dims="ignore")
        return Plan(axes, along, across, self.options._replace(weights=weights), None)

    def shaped(self, values: NDArray[Any], like: xr.Variable) -> xr.Variable:
        variable = xr.Variable(list(self.sizes), values.reshape(*self.sizes.values()))
        return variable.transpose(*(dim for dim in like.dims if dim in self.sizes), ...)
