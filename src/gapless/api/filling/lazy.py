"""The outcome of a fill whose data stay in Dask arrays."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn

import dask
import dask.array
import numpy as np
import xarray as xr

from gapless.api.filling import job as jobs
from gapless.api.filling.in_memory import FillModel, InMemory
from gapless.api.filling.options import Options
from gapless.api.filling.summary import Row, Summary, Validation
from gapless.data import checks
from gapless.data.matrix import Hints
from gapless.data.xarray import cubes
from gapless.data.xarray.cubes import Block, CubeForm
from gapless.errors import InputError
from gapless.methods.fill.calibration import Calibration, Estimate, Hidden
from gapless.methods.fill.plan import Plan
from gapless.numerics.arrays import Floats, Ints

# The report shows the middle of the data, up to this many cells and this many pixels a side.
_EXCERPT, _EXCERPT_SIDE = 2_000_000, 256


class Fit(NamedTuple):
    """What was learnt from the sample."""

    plan: Plan | None
    calibration: Calibration
    hidden: Hidden | None
    validation: Validation
    bounds: Floats  # (2, column)
    sample: InMemory | None  # if one model serves all the variables
    # Where the values are not plain numbers: the arrays at a level, as `Estimate.quantile` has it.
    quantile: Callable[[float, bool], dict[Hashable, Any]] | None = None

    def hidden_in(self, block: Block) -> Hidden | None:
        if self.hidden is None:
            return None
        own = (self.hidden.columns >= block.columns.start) & (
            self.hidden.columns < block.columns.stop
        )
        return Hidden(*(part[own] for part in self.hidden)) if own.any() else None


@dataclasses.dataclass(frozen=True, eq=False)
class Lazy:
    """`FillResult` documents what it offers."""

    form: CubeForm
    arrays: list[dict[Hashable, Any]]  # each variable's values, its standard errors, and its flags
    fit: Fit
    options: Options
    notes: list[str]
    kinds: dict[Any, str]

    @functools.cached_property
    def values(self) -> Any:
        return self.form.with_values(self.arrays[0])

    @functools.cached_property
    def stderr(self) -> Any:
        return self.form.with_errors(self.arrays[1])

    @functools.cached_property
    def filled(self) -> Any:
        return self.form.with_flags(self.arrays[2])

    @property
    def plan(self) -> Plan | None:
        return self.fit.plan

    @property
    def validation(self) -> Validation:
        return self.fit.validation

    @property
    def model(self) -> FillModel:
        if self.fit.sample is None:
            raise InputError("A large grid has a model for each tile, and none is kept.")
        return self.fit.sample.model

    def _at(self, distance: float) -> Any:
        """The data, with each gap so many standard errors from its estimate."""

        def moved(block: Block) -> Any:
            values, stderr, filled = self._variables(block.name)
            lower, upper = (
                xr.Variable(list(block.sizes), own[block.columns].reshape([*block.sizes.values()]))
                for own in self.fit.bounds
            )
            inside: Any = np.minimum(np.maximum(values + distance * stderr, lower), upper)
            return inside.where(filled, values).astype(values.dtype).transpose(*values.dims).data

        return self.form.with_values({block.name: moved(block) for block in self.form.blocks})

    def interval(self, level: float) -> tuple[Any, Any]:
        level = checks.share("level", level)
        if own := self.fit.quantile:
            lower, upper = (
                self.form.with_values(own((1 + side) / 2, True)) for side in (-level, level)
            )
        else:
            lower, upper = map(self._at, self.fit.calibration.ends(level))
        return lower, upper

    def quantile(self, level: float) -> Any:
        level = checks.share("level", level)
        if own := self.fit.quantile:
            return self.form.with_values(own(level, False))
        return self._at(float(self.fit.calibration.quantile(level)))

    def draws(self, count: int, seed: int | None) -> NoReturn:
        raise InputError("Draws need the data in memory. Select a part, and .load() it first.")

    def _variables(self, name: Hashable) -> list[xr.Variable]:
        return [xr.Variable(self.form.dataset[name].dims, own[name]) for own in self.arrays]

    def _never_observed(self, block: Block) -> Any:
        """Lazily, for each of its columns, whether it has stayed empty."""
        empty = self._variables(block.name)[0].isnull()
        never = empty if self.form.dim is None else empty.all(self.form.dim)
        return never.transpose(*block.sizes).data

    @functools.cached_property
    def empty_columns(self) -> Ints:
        never = dask.compute(*map(self._never_observed, self.form.blocks))
        return np.flatnonzero(np.concatenate(never, axis=None))

    @functools.cached_property
    def summary(self) -> Summary:
        totals, rows = [], []
        for block in self.form.blocks:
            values, stderr, filled = (own[block.name] for own in self.arrays)
            squares, never = (
                dask.array.nansum(stderr.astype(float) ** 2),
                self._never_observed(block),
            )
            totals.append((filled.sum(), np.isnan(values).sum(), squares, never.sum()))
        totals = dask.compute(*totals)
        for block, (filled, empty, squares, _) in zip(self.form.blocks, totals, strict=True):
            array, hidden = self.form.dataset[block.name], self.fit.hidden_in(block)
            rows.append(
                Row(
                    str(block.name),
                    str(array.attrs.get("units", "")),
                    int(array.size - filled - empty),
                    int(filled),
                    int(empty),
                    math.sqrt(squares / filled) if filled else np.nan,
                    hidden.coverage(0.9) if hidden else np.nan,
                )
            )
        others = [name for name in self.form.dataset.data_vars if name not in self.arrays[0]]
        never = sum(int(total[3]) for total in totals)
        return Summary(rows, self.validation, self.notes, others, never, 0, True)

    def excerpt(self) -> InMemory:
        """The middle of the first variable's fill, in memory."""
        name, sizes, _, places = self.form.blocks[0]
        dim, placed = self.form.dim, {dim for place in places for dim in place.dims}
        wanted = {
            d: min(size, _EXCERPT_SIDE if d in placed or not placed else 1)
            for d, size in sizes.items()
        }
        wanted |= {dim: max(_EXCERPT // math.prod(wanted.values()), 8)} if dim else {}
        whole = self.form.dataset.sizes
        middle = {
            d: slice(start := max((whole[d] - size) // 2, 0), start + size)
            for d, size in wanted.items()
        }
        values, stderr, filled = dask.compute(
            *(part.isel(middle) for part in self._variables(name))
        )
        before = values.copy(data=np.where(filled.data, np.nan, values.data))
        part = self.form.dataset.isel(middle).assign({name: before})
        hints = Hints(
            time=self.form.hints.time if np.ndim(self.form.hints.time) == 0 else None,
            dim=dim,
            mask=False,
            variables=[name],
            trust_values=True,
        )
        form = cubes.form_of(part, hints)
        matrix = cubes.as_matrix(form, (None, values.isnull()))
        job = jobs.job_of(matrix, (None, None), None)
        gaps = np.isnan(matrix.X) & job.modelled
        known = [form.flat(form.blocks[0], array)[gaps] for array in (values, stderr)]
        estimate = Estimate(known[0], known[1], self.fit.calibration)
        hidden = self.fit.hidden_in(self.form.blocks[0])
        hidden = hidden and hidden._replace(columns=0 * hidden.columns)
        result = InMemory(matrix, job, self.options, _Known(estimate, hidden, self.plan), None)  # type: ignore[arg-type]
        result.validation = self.validation
        return result


@dataclasses.dataclass(frozen=True)
class _Known:
    """Stands in for the method of an excerpt."""

    estimate: Estimate
    hidden: Hidden | None
    plan: Plan | None
