"""What `fill` returns for Dask-backed data."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

import dask
import dask.array
import numpy as np
import xarray as xr

from gapless.api import fill_input
from gapless.api.chunked.layer import Layer
from gapless.api.fill_options import Options
from gapless.api.fill_result import FillModel, FillResult
from gapless.api.summary import Row, Summary, Validation
from gapless.data import checks
from gapless.data.matrix import Hints
from gapless.data.xarray import cubes
from gapless.data.xarray.cubes import CubeForm
from gapless.errors import InputError
from gapless.methods.fill.calibration import Estimate, Hidden

# The report shows the middle of the data, up to this many cells and this many pixels a side.
_EXCERPT, _EXCERPT_SIDE = 2_000_000, 256


class LazyFillResult:
    """Its arrays are lazy and share their work: compute those that you need together."""

    def __init__(
        self,
        form: CubeForm,
        layers: dict[Hashable, list[Layer]],
        options: Options,
        notes: list[str],
    ) -> None:
        self._form, self._layers, self._options, self._notes = form, layers, options, notes
        self.method, self.seed = options.method, options.seed
        self.values: Any = form.with_values(self._joined(lambda layer: layer.values))
        self.stderr: Any = form.with_errors(self._joined(lambda layer: layer.stderr))
        self.filled: Any = form.with_flags(self._joined(lambda layer: layer.filled))

    def _joined(self, pick: Callable[[Layer], xr.Variable]) -> dict[Hashable, Any]:
        """Each variable's levels together, with its own order of dimensions."""
        arrays = {}
        for name, sizes, _, _ in self._form.blocks:
            parts = list(map(pick, self._layers[name]))
            levels = [dim for dim in sizes if dim not in parts[0].dims]
            stacked = dask.array.stack([part.data for part in parts])
            stacked = stacked.reshape(*(sizes[dim] for dim in levels), *parts[0].shape)
            whole = xr.Variable([*levels, *parts[0].dims], stacked)
            whole = whole.isel({"_record": 0}, missing_dims="ignore")
            arrays[name] = whole.transpose(*self._form.dataset[name].dims).data
        return arrays

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """The lower and upper ends of intervals that hold this share of the true values."""
        level = checks.share("level", level)

        def end(side: int, layer: Layer) -> xr.Variable:
            shifted = layer.values + layer.calibration.ends(level)[side] * layer.stderr
            inside = np.minimum(np.maximum(shifted, layer.bounds[0]), layer.bounds[1])
            found: Any = inside.where(layer.filled, layer.values)
            return found.astype(layer.values.dtype).transpose(*layer.values.dims)

        lower, upper = (self._joined(functools.partial(end, side)) for side in (0, 1))
        return self._form.with_values(lower), self._form.with_values(upper)

    @functools.cached_property
    def validation(self) -> Validation:
        """On the fit's sample."""
        every = {
            id(layer.validation): layer.validation for own in self._layers.values() for layer in own
        }
        checked = [validation for validation in every.values() if validation.validated]
        if len(checked) < 2:
            return (checked or list(every.values()))[0]
        counts, *errors, held = np.array([dataclasses.astuple(each) for each in checked]).T
        error, rmse, hidden_error, hidden_rmse = np.sqrt(
            np.average(np.square(errors), 1, counts)
        ).tolist()
        if len(self._layers) > 1:
            rmse = hidden_rmse = np.nan
        coverage = float(np.average(held, weights=counts))
        return Validation(int(counts.sum()), error, rmse, hidden_error, hidden_rmse, coverage)

    @property
    def model(self) -> FillModel:
        fits = {id(layer.sample): layer.sample for own in self._layers.values() for layer in own}
        if len(fits) > 1 or (sample := next(iter(fits.values()))) is None:
            raise InputError("A large grid has a model for each tile, and none is kept.")
        return sample.model

    def draws(self, count: int, seed: int | None = 0) -> NoReturn:
        raise InputError("Draws need the data in memory. Select a part, and .load() it first.")

    def with_arrays(self, values: Any, stderr: Any, filled: Any) -> "LazyFillResult":
        """The same result, read from where its arrays were stored."""
        stored = LazyFillResult.__new__(LazyFillResult)
        vars(stored).update(vars(self), values=values, stderr=stderr, filled=filled)
        return stored

    def _variables(self, name: Hashable) -> list[xr.Variable]:
        arrays = self.values, self.stderr, self.filled
        return [(array if self._form.array else array[name]).variable for array in arrays]

    @functools.cached_property
    def summary(self) -> Summary:
        """Reading it computes the whole fill."""
        names, totals = [block.name for block in self._form.blocks], []
        for values, stderr, filled in map(self._variables, names):
            empty = np.isnan(values.data)
            never = empty.all(axis=values.dims.index(self._form.dim)) if self._form.dim else empty
            squares = dask.array.nansum(stderr.data.astype(float) ** 2)
            totals.append((filled.data.sum(), empty.sum(), squares, never.sum()))
        rows, totals = [], dask.compute(*totals)
        for name, (filled, empty, squares, _) in zip(names, totals, strict=True):
            array, hidden = self._form.dataset[name], self._layers[name][0].hidden
            rows.append(
                Row(
                    str(name),
                    str(array.attrs.get("units", "")),
                    int(array.size - filled - empty),
                    int(filled),
                    int(empty),
                    math.sqrt(squares / filled) if filled else np.nan,
                    hidden.coverage(0.9) if hidden else np.nan,
                )
            )
        others = [name for name in self._form.dataset.data_vars if name not in names]
        never = sum(int(total[3]) for total in totals)
        return Summary(rows, self.validation, self._notes, others, never, 0, True)

    def excerpt(self) -> FillResult:
        """The middle of the first variable's fill, in memory."""
        name, sizes, _, places = self._form.blocks[0]
        dim, placed = self._form.dim, {dim for place in places for dim in place.dims}
        wanted = {
            d: min(size, _EXCERPT_SIDE if d in placed or not placed else 1)
            for d, size in sizes.items()
        }
        wanted |= {dim: max(_EXCERPT // math.prod(wanted.values()), 8)} if dim else {}
        whole = self._form.dataset.sizes
        middle = {
            d: slice(start := max((whole[d] - size) // 2, 0), start + size)
            for d, size in wanted.items()
        }
        values, stderr, filled = dask.compute(
            *(part.isel(middle) for part in self._variables(name))
        )
        before = values.copy(data=np.where(filled.data, np.nan, values.data))
        part = self._form.dataset.isel(middle).assign({name: before})
        hints = Hints(
            time=self._form.hints.time if np.ndim(self._form.hints.time) == 0 else None,
            dim=dim,
            mask=False,
            variables=[name],
            trust_values=True,
        )
        form = cubes.form_of(part, hints)
        matrix = cubes.as_matrix(form, (None, values.isnull()))
        job = fill_input.job(matrix, (None, None), None, True)
        layer = self._layers[name][0]
        gaps = np.isnan(matrix.X) & job.modelled
        known = [form.flat(form.blocks[0], array)[gaps] for array in (values, stderr)]
        estimate = Estimate(known[0], known[1], layer.calibration)
        hidden = layer.hidden and layer.hidden._replace(columns=0 * layer.hidden.columns)
        result = FillResult(matrix, job, self._options, _Known(estimate, hidden), None)  # type: ignore[arg-type]
        result.validation = self.validation
        return result

    def report(self, path: str | os.PathLike[str], title: str | None = None) -> None:
        """Write an HTML page about the middle of the data. Only that part is computed."""
        self.excerpt().report(path, f"{title or 'Filled data'}: an excerpt")

    def __repr__(self) -> str:
        return "\n".join([*self._notes, "The fill is lazy.", str(self.validation)])


@dataclasses.dataclass(frozen=True)
class _Known:
    """Stands in for the method of an excerpt."""

    estimate: Estimate
    hidden: Hidden | None
