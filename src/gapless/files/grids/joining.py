"""Several files of one series, joined along their time. What a join would lose is refused."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from gapless.data.xarray import cf, storage
from gapless.errors import InputError
from gapless.files.grids.tree import ROOT, Tree
from gapless.wording import listed

# Stored numbers mean the same in two files only if these agree.
_MEANING = "units", "flag_values", "flag_masks", "flag_meanings"
_STORAGE = (
    *("scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value"),
    *("valid_range", "valid_min", "valid_max"),
)
# The last file's holds for the whole.
_ENDS = "time_coverage_end", "stop_time"
# CF 4.4 gives some calendars two names. Dates in those of the real world can be converted.
_ALIASES = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_REAL = {"standard", "proleptic_gregorian", "julian"}


def joined(trees: Sequence[Tree]) -> tuple[Tree, list[str]]:
    """In the order of their times, with notes for the summary."""
    dim, time = _time(trees[0])
    trees = [_in_units_of(_along_time(tree), trees[0], time) for tree in trees]
    trees.sort(key=lambda tree: tree.root[time].values.min())
    steps = np.sort(np.concatenate([tree.root[time].values for tree in trees]))
    if len(same := steps[1:][steps[1:] == steps[:-1]]):
        having = [str(tree.path) for tree in trees if same[0] in tree.root[time].values]
        raise InputError(f"The time {same[0]} is repeated, in {listed(having)}.")
    first = trees[0]
    for tree in trees[1:]:
        if odd := sorted(_contents(first) ^ _contents(tree)):
            raise InputError(f"Only one of {first.path} and {tree.path} has {listed(odd)}.")
    groups, differing = {}, set[str]()
    for path, group in first.groups.items():
        variables = {name: _variable(trees, path, name, dim) for name in group.variables}
        parts = [tree.groups[path] for tree in trees]
        ends = {key: value for key, value in parts[-1].attrs.items() if key in _ENDS}
        groups[path] = xr.Dataset(variables, attrs=_merged([part.attrs for part in parts]) | ends)
        differing |= _differing([part.attrs for part in parts]) - set(_ENDS)
        for name in variables:
            own = _differing([part.variables[name].attrs for part in parts])
            differing |= {f"{name}:{key}" for key in own - {*_STORAGE, "actual_range"}}
    note = (
        f"Attributes that differ between the files are the earliest's: {listed(sorted(differing))}."
    )
    return Tree(groups, first.path, False, first.opened), [note] * bool(differing)


def _contents(tree: Tree) -> set[str]:
    return {
        f"{path}/{name}".strip("/")
        for path, group in tree.groups.items()
        for name in ("", *group.variables)
    }


def _merged(attrs: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    merged: dict[Any, Any] = {}
    for own in attrs:
        merged |= {key: value for key, value in own.items() if key not in merged}
    return merged


def _differing(attrs: Sequence[Mapping[Any, Any]]) -> set[str]:
    return {key for key in _merged(attrs) if len({str(own.get(key)) for own in attrs}) > 1}


def _variable(trees: Sequence[Tree], path: str, name: Hashable, dim: Hashable) -> xr.Variable:
    parts = [tree.groups[path].variables[name].to_base_variable() for tree in trees]
    first, differing = parts[0], _differing([part.attrs for part in parts])

    def refusal(k: int, cause: str) -> InputError:
        return InputError(f"{trees[0].path} and {trees[k].path} differ in {name!r}{cause}.")

    for k, part in enumerate(parts):
        if odd := sorted(_differing([first.attrs, part.attrs]) & set(_MEANING)):
            raise refusal(k, f": its {odd[0]} are not the same")
        if part.dims != first.dims or dict(part.sizes) | {dim: 0} != dict(first.sizes) | {dim: 0}:
            raise refusal(k, ": its dimensions are not the same")
    if first.dtype.kind in "iuf" and (
        differing & set(_STORAGE) or len({p.dtype for p in parts}) > 1
    ):
        if any(part.dtype.kind != "f" and abs(part).max() > 2**53 for part in parts):
            raise refusal(-1, ": it is stored in two ways, and floats would round it")
        parts = _stored_alike(name, parts)
    if dim not in first.dims:
        if not (k := next((k for k, p in enumerate(parts) if not _equal(p, parts[0])), 0)):
            return parts[0]
        root = trees[0].root
        if name in (*first.dims, *(cf.lonlat(root, list(root.dims)) or ())):
            raise refusal(k, ", so they are not of one grid")
        if any(tree.root.sizes[dim] > 1 for tree in trees):
            raise refusal(k, f", which does not lie along {dim!r}. A join would keep only one")
        parts = [part.set_dims((dim, *part.dims)) for part in parts]  # It is each moment's own.
    whole = xr.Variable.concat(parts, dim)  # type: ignore[no-untyped-call]
    whole.attrs = _merged([part.attrs for part in parts])
    if len(whole.encoding.get("chunksizes") or whole.encoding.get("chunks") or ()) != whole.ndim:
        whole.encoding |= dict.fromkeys(("chunksizes", "chunks", "shards"))
    if ranges := [part.attrs["actual_range"] for part in parts if "actual_range" in part.attrs]:
        ends = np.sort(np.ravel(ranges))
        whole.attrs["actual_range"] = ends[[0, -1]] if ends.dtype.kind in "iuf" else ranges[0]
    return whole


def _equal(one: xr.Variable, other: xr.Variable) -> bool:
    if one.values.dtype.kind == "O":  # Its items may be arrays themselves.
        return all(map(np.array_equal, one.values.flat, other.values.flat, strict=False))
    return bool(one.equals(other))


def _stored_alike(name: Hashable, parts: list[xr.Variable]) -> list[xr.Variable]:
    """Unpacked, under a valid range that covers every file's own."""
    parts = [storage.widened(name, part) for part in parts]
    dtype = np.result_type(*(part.dtype for part in parts))
    lows, highs = zip(*map(storage.valid_range, parts), strict=True)
    ends = {"valid_min": min(lows), "valid_max": max(highs)}
    for part in parts:
        part.attrs = {key: value for key, value in part.attrs.items() if key not in _STORAGE}
        part.attrs |= {key: dtype.type(end) for key, end in ends.items() if np.isfinite(end)}
        part.attrs["_FillValue"] = dtype.type(np.nan)
    return parts


def _time(tree: Tree) -> tuple[Hashable, Hashable]:
    """The dimension and the variable. A file of one moment may have the variable alone."""
    root = tree.root
    found = [(dim, times[0]) for dim in root.dims if (times := cf.times(root, dim))]
    found += [
        (name, name) for name, v in root.variables.items() if not v.ndim and cf.is_time(name, v)
    ]
    if not found:
        raise InputError(f"{tree.path} has no time, so it cannot be joined to other files.")
    return max(found, key=lambda pair: pair[1] == "time")


def _along_time(tree: Tree) -> Tree:
    (dim, time), root = _time(tree), tree.root
    if dim in root.dims:
        return tree
    variables = dict(root.variables)
    for name in (time, *cf.data_variables(root, None)):
        variables[name] = variables[name].set_dims((dim, *variables[name].dims))
    return tree.with_root(xr.Dataset(variables, attrs=root.attrs))


def _in_units_of(tree: Tree, first: Tree, time: Hashable) -> Tree:
    """With every variable of dates counted as the first file counts it."""
    if time not in tree.root.variables:
        raise InputError(f"{tree.path} has no time named {time!r}, as {first.path} has.")
    variables = dict(tree.root.variables)
    for name, variable in tree.root.variables.items():
        if " since " not in str(variable.attrs.get("units")) or name not in first.root.variables:
            continue
        wanted = first.root.variables[name].attrs
        for part in {name, variable.attrs.get("bounds")} & set(variables):
            try:
                variables[part] = _recounted(
                    part, tree.root.variables[part], variable.attrs, wanted
                )
            except (ValueError, KeyError, OverflowError) as error:
                raise InputError(
                    f"{tree.path} counts {name!r} otherwise than {first.path}: {error}"
                ) from None
    return tree._replace(groups=tree.groups | {ROOT: xr.Dataset(variables, attrs=tree.root.attrs)})


def _recounted(
    name: Hashable, variable: xr.Variable, own: Mapping[Any, Any], wanted: Mapping[Any, Any]
) -> xr.Variable:
    import cftime

    old, new = (str(attrs.get("calendar", "standard")).lower() for attrs in (own, wanted))
    old, new = _ALIASES.get(old, old), _ALIASES.get(new, new)
    if old != new and not {old, new} <= _REAL:
        raise ValueError(f"its calendar is {old!r}, not {new!r}.")
    if (old, own["units"]) == (new, wanted["units"]):
        variable = variable.to_base_variable().copy(deep=False)
    else:
        variable = storage.widened(name, variable.to_base_variable())
        values = variable.values.astype(float)
        dates = cftime.num2date(values[known := ~np.isnan(values)], own["units"], old)
        dates = [date if old == new else date.change_calendar(new) for date in dates]
        values[known] = cftime.date2num(dates, wanted["units"], new)
        stale = "actual_range", *_STORAGE
        attrs = {key: value for key, value in variable.attrs.items() if key not in stale}
        variable = xr.Variable(variable.dims, values, attrs)
    if "units" in variable.attrs:
        variable.attrs.pop("calendar", None)
        variable.attrs |= {key: wanted[key] for key in ("units", "calendar") if key in wanted}
    return variable
