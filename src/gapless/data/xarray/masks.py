"""Variables that say which cells of others are land, or of bad quality."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from gapless.data import names
from gapless.data.xarray import cf
from gapless.errors import InputError
from gapless.wording import listed

# A class of a mask is land if it is observed at most this share as often as the best one.
_LAND = 0.05
_MOST_CLASSES, _IMAGES = 64, 16


def _variable(dataset: xr.Dataset, name: Any) -> xr.Variable:
    if name not in dataset.variables:
        known = listed(list(dataset.variables), 20)
        raise InputError(f"There is no variable {name!r}. There are {known}.")
    return dataset.variables[name].to_base_variable()


def land(
    dataset: xr.Dataset, data: Sequence[Hashable], dim: Any, name: Any
) -> tuple[Hashable, xr.Variable] | None:
    """The named mask, or else a land mask that is fixed in time: True to leave empty.

    Publishers disagree on whether 1 is land or sea, so land is the class without observations.
    """
    if name is not None:
        if (found := _unobserved(_variable(dataset, name), dataset, data)) is None:
            raise InputError(
                f"It is not clear which values of {name!r} mark the cells to leave empty: each "
                "has observations, or its dimensions are not the data's. Give a boolean mask."
            )
        return name, found
    for name, mask in dataset.variables.items():
        if mask.dims and names.means("mask", mask.attrs.get("standard_name", name)):
            first = mask.isel({dim: 0}, missing_dims="ignore")
            fixed = dim not in mask.dims or mask.isel({dim: -1}).equals(first)
            if fixed and (found := _unobserved(first * 1, dataset, data)) is not None:
                return name, found
    return None


def _unobserved(
    mask: xr.Variable, dataset: xr.Dataset, data: Sequence[Hashable]
) -> xr.Variable | None:
    covered = [dataset.variables[n] for n in data if set(mask.dims) <= set(dataset[n].dims)]
    if not covered or mask.dtype.kind not in "biuf":
        return None
    if mask.dtype == bool:
        return mask
    few = _sample(covered[0])
    some = mask.isel(few, missing_dims="ignore").compute()
    kinds, classes = np.unique(some.values, return_inverse=True)
    empty = np.zeros(len(kinds), bool)
    for variable in covered if len(kinds) <= _MOST_CLASSES else []:
        seen = variable.isel(few, missing_dims="ignore").notnull()
        seen = seen.mean([dim for dim in seen.dims if dim not in mask.dims])
        totals = np.bincount(classes.ravel(), seen.transpose(*mask.dims).values.ravel())
        rates = totals / np.bincount(classes.ravel())
        empty |= rates < _LAND * rates.max()
    if not empty.any():
        return None
    found = xr.DataArray(mask).isin(kinds[empty]).variable
    return found | mask.isnull() if np.isnan(kinds[empty]).any() else found


def _sample(variable: xr.Variable) -> dict[Hashable, slice]:
    """Of a lazy cube, only a few images from the middle are read."""
    if variable.chunks is None or variable.ndim < 3:
        return {}
    start = max(variable.shape[0] // 2 - _IMAGES // 2, 0)
    return {variable.dims[0]: slice(start, start + _IMAGES)}


def rejected(
    dataset: xr.Dataset, data: Sequence[Hashable], flag: Any, values: Any
) -> dict[Hashable, xr.Variable]:
    """For each variable that the flag is about, where it has one of these values or meanings."""
    marks = _variable(dataset, flag)
    if marks.dtype.kind in "iuf" and "_FillValue" in marks.attrs:  # No flag is not every flag.
        marks = marks.copy(data=marks.where(marks != marks.attrs["_FillValue"]).data)
    elif marks.dtype.kind in "SO":  # Argo's flags are characters.
        marks = marks.copy(data=np.char.strip(marks.fillna("").values.astype("S")).astype("U"))
    meanings = str(marks.attrs.get("flag_meanings", "")).split()
    codes, bits = marks.attrs.get("flag_values"), marks.attrs.get("flag_masks")
    bad = xr.zeros_like(marks, bool)
    for value in np.atleast_1d(np.asarray(values, object)):
        if value in meanings and bits is not None:
            k = meanings.index(value)
            some = marks.fillna(0).astype(np.int64) & int(np.ravel(bits)[k])
            bad |= some != 0 if codes is None else some == np.ravel(codes)[k]
        elif value in meanings and codes is not None:
            each = (
                str(codes).replace(",", " ").split() if isinstance(codes, str) else np.ravel(codes)
            )
            bad |= marks == marks.dtype.type(each[meanings.index(value)])
        else:
            try:
                bad |= marks == (float(value) if marks.dtype.kind in "biuf" else str(value))
            except ValueError:
                known = listed(meanings, 20) or "numbers alone"
                raise InputError(f"{flag!r} has no meaning {value!r}. It has {known}.") from None
    fitting = [name for name in data if set(marks.dims) <= set(dataset[name].dims)]
    linked = [
        name
        for name in fitting
        if flag in str(cf.attribute(dataset[name], "ancillary_variables", "")).split()
    ]
    if not fitting:
        raise InputError(f"{flag!r} has dimensions {marks.dims}, which the data lack.")
    return dict.fromkeys(linked or fitting, bad)
