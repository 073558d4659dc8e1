"""`smooth` on a DataArray or a Dataset."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gapless.api.smoothing import by_name, frames
from gapless.api.smoothing.arrays import Options, SmoothResult
from gapless.api.smoothing.plan import Plan
from gapless.data import checks, coordinates
from gapless.data.matrix import Hints
from gapless.data.pandas.series import end_to_end, numbered
from gapless.data.xarray import cf, cubes, masks, samples, storage
from gapless.errors import InputError
from gapless.wording import listed


def run(
    y: xr.DataArray | xr.Dataset,
    x: Any,
    dim: Any,
    options: Options,
    hints: Hints,
    stored: xr.Dataset | None = None,
) -> SmoothResult:
    """`stored` holds lazy variables in a file, decoded, from which blocks read directly."""
    dataset = cubes.as_dataset(y) if isinstance(y, xr.DataArray) else y
    names = by_name.as_names(x)
    weights = by_name.as_names(options.weights) or []
    if x is not None and not names:
        dataset, names = _with_coordinates(dataset, x)
    dims = None if dim is None else [dim] if isinstance(dim, str) else list(dim)
    if isinstance(options.bandwidth, Mapping) and not (dims or names):
        names = list(options.bandwidth)
    for name in (*(names or ()), *(dims or ()), *weights):
        if name not in dataset.variables and name not in dataset.dims:
            known = listed(list(dict.fromkeys([*dataset.dims, *dataset.variables])), 20)
            raise InputError(f"There is no coordinate {name!r}. There are {known}.")
    needed = set(dims or (d for name in names or () for d in dataset[name].dims))
    data = [
        name
        for name in cf.data_variables(
            dataset, list(dataset) if isinstance(y, xr.DataArray) else hints.variables
        )
        if needed <= set(dataset[name].dims) and name not in (*(names or ()), *weights)
    ]
    if not data:
        raise InputError(f"No variable of measurements lies along {listed(list(needed))}.")
    if weights:
        options = options._replace(weights=dataset[weights[0]])
    dataset, notes, _ = cubes.decoded(dataset, data, hints, may_read=False)
    series = None if dims else samples.find(dataset)
    own = [name for name in data if series and series.holds(name, dataset.variables[name])]
    if series and own and names in (None, [series.axis]):
        return _series_apart(y, dataset, own, series, options, notes)
    plans = {name: _plan(dataset, name, names, dims, options) for name in data}
    results = {
        name: _run(plan, dataset.variables[name], stored, name) for name, plan in plans.items()
    }
    widths = {
        name: dict(zip(plans[name].axes, result.bandwidth, strict=True))
        for name, result in results.items()
    }
    labelled = functools.partial(_labelled, y, dataset, plans, results)
    bandwidth = widths[data[0]] if isinstance(y, xr.DataArray) else widths
    return SmoothResult(labelled(False), bandwidth, functools.partial(labelled, True), notes)


def _series_apart(
    y: Any,
    dataset: xr.Dataset,
    names: list[Hashable],
    series: samples.Samples,
    options: Options,
    notes: list[str],
) -> SmoothResult:
    """Ragged or padded series. The bandwidth that comes back is the median of theirs."""
    if options.at is not None or options.grid is not None:
        raise InputError("Ragged or padded series are smoothed at their own samples.")
    options = by_name.by_position(options, [series.axis])
    if options.weights is not None:
        options = options._replace(weights=series.flat(options.weights.variable)[series.cells])
    how = end_to_end(pd.Index(series.cells), *numbered([pd.Index(series.series)]))
    array = (y.name,) if isinstance(y, xr.DataArray) else None
    blocks = [cubes.Block(name, {}, slice(k, k + 1), []) for k, name in enumerate(names)]
    form = samples.SampleForm(cubes.CubeForm(dataset, blocks, None, array, Hints()), series, how)
    values = form.wide([series.flat(dataset.variables[name]) for name in names], np.nan)
    results = [
        frames.apart(column, [series.along], how.rows_of_each(), options)
        for column in values.astype(float).T
    ]
    widths = {
        name: {series.axis: np.median([h[0] for h in result.bandwidth.values()])}
        for name, result in zip(names, results, strict=True)
    }
    return SmoothResult(
        form.values(np.column_stack([result.values for result in results])),
        widths[names[0]] if array else widths,
        lambda: form.errors(np.column_stack([result.stderr for result in results])),
        [series.note(), *notes],
    )


def _run(plan: Plan, variable: xr.Variable, stored: Any, name: Hashable) -> SmoothResult:
    if variable.chunks is None:
        return plan.run(variable)
    from gapless.api.smoothing import chunked

    return chunked.run(plan, variable if stored is None else stored.variables[name])


def _with_coordinates(dataset: xr.Dataset, x: Any) -> tuple[xr.Dataset, list[Any]]:
    """Coordinates that come as arrays lie along the data's first dimension."""
    dim = next(iter(next(iter(dataset.values())).dims))
    given = coordinates.columns("x", x)
    if len(given[0]) != dataset.sizes[dim]:
        raise InputError(f"x has {len(given[0])} samples, but {dim!r} has {dataset.sizes[dim]}.")
    axes = {f"x{k}": (dim, np.asarray(axis)) for k, axis in enumerate(given)}
    return dataset.assign_coords(axes), list(axes)


def _plan(dataset: xr.Dataset, name: Hashable, names: Any, dims: Any, options: Options) -> Plan:
    sizes = dict(dataset.variables[name].sizes)
    if names is None:
        pair = cf.lonlat(dataset, dims or list(sizes)) or ()
        placed = {dim for place in pair for dim in dataset[place].dims}
        others = [dim for dim in dims or sizes if dim not in placed]
        # A track's places change with its time, and the time alone orders it.
        tracks = [found[0] for dim in placed if (found := cf.times(dataset, dim))]
        names = [(cf.times(dataset, dim) or [dim])[0] for dim in others] + (tracks or list(pair))
        names = [
            n
            for n in names
            if dims or dataset[n].dtype.kind in "iufMm" or cf.is_time(n, dataset[n].variable)
        ]
        names.sort(key=lambda n: list(sizes).index(dataset[n].dims[-1]))
    if not names:
        raise InputError(f"{name!r} has no dimension of numbers or dates to smooth along.")
    axes = {n: _axis(dataset, n) for n in names}
    along = {dim: sizes[dim] for axis in axes.values() for dim in axis.dims}
    pair = cf.lonlat(dataset, list(along)) or ()
    if pair and set(pair) <= set(names) and options.sphere is not False:
        axes |= {place: cf.degrees(dataset, place) for place in pair}
        options = options._replace(sphere=tuple(map(names.index, pair)))
    options = by_name.by_position(options, names)
    if isinstance(options.weights, xr.DataArray):
        options = options._replace(weights=options.weights.variable)
    elif options.weights is not None:
        weights = checks.floats("weights", options.weights)
        options = options._replace(weights=xr.Variable([d for d in sizes if d in along], weights))
    across = {dim: size for dim, size in sizes.items() if dim not in along}
    onto = _onto(dataset, names, options)
    if onto is not None:  # The points must count their time as the samples do.
        points = tuple(_axis(dataset, n, onto[n].data).values for n in names)
        options = (
            options._replace(grid=points) if options.at is None else options._replace(at=points)
        )
    return Plan(axes, along, across, options, onto)


def _axis(dataset: xr.Dataset, name: Hashable, points: Any = None) -> xr.Variable:
    """A coordinate as `smooth` takes it, or other points along it."""
    variable = dataset[name].variable.to_base_variable()
    if variable.ndim == 1 and cf.is_time(name, variable):
        return xr.Variable(variable.dims, cf.steps(variable, points))
    return variable if points is None else xr.Variable("point", points)


def _onto(dataset: xr.Dataset, names: list[Any], options: Options) -> Any:
    if options.at is not None:
        axes = coordinates.columns("at", options.at, len(names))
        dims = ["point"] * len(names)
    elif options.grid is not None:
        axes, dims = by_name.grid_axes(options.grid, len(names)), names
    else:
        return None
    return {
        name: xr.Variable(
            dim,
            axis if isinstance(axis, pd.Index) else np.asarray(axis),
            _kept(dataset[name].attrs),
        )
        for name, dim, axis in zip(names, dims, axes, strict=False)
    }


def _kept(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Those attributes that still hold at other points."""
    stale = "bounds", "actual_range", "coordinates", "ancillary_variables", "cell_measures"
    return {key: value for key, value in attrs.items() if key not in stale}


def _land(dataset: xr.Dataset, name: Hashable) -> xr.Variable | None:
    """What a land mask covers, or else the cells that were observed at no time."""
    variable = dataset.variables[name]
    dim = next((dim for dim in variable.dims if cf.times(dataset, dim)), None)
    if variable.chunks is not None:
        from gapless.blocks import graph

        variable = graph.apart(variable)
    if found := masks.land(dataset, [name], dim, None):
        return found[1] & variable.isnull()
    return variable.isnull().all(dim) if variable.sizes.get(dim, 0) > 1 else None


def _labelled(
    y: xr.DataArray | xr.Dataset,
    dataset: xr.Dataset,
    plans: dict[Hashable, Plan],
    results: dict[Hashable, SmoothResult],
    errors: bool,
) -> Any:
    variables, onto = {}, next(iter(plans.values())).onto
    for name, plan in plans.items():
        old = dataset[name].copy(deep=False)
        new = plan.shaped(results[name].stderr if errors else results[name].values, old.variable)
        if onto is not None:
            old.attrs, old.encoding = _kept(old.attrs), {}
        elif (land := _land(dataset, name)) is not None and (land.chunks or land.any()):
            land = land.chunk({d: new.chunksizes[d] for d in land.dims}) if new.chunks else land
            new = new.where(~land).transpose(*new.dims)
        if errors:
            variables[name] = cubes.described(old, new.data, new.dims)
        else:
            variables[name] = storage.holding(old.variable, new.data, new.dims)
    if onto is not None:
        gone = {dim for plan in plans.values() for dim in plan.along}
        dataset = dataset.drop_dims(gone).assign_coords(onto)
    out = xr.Dataset(variables, dataset.coords) if errors else dataset.assign(variables)
    if isinstance(y, xr.Dataset):
        return out
    array = out[next(iter(plans))]
    array.name = y.name
    return array
