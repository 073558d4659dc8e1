"""Writes a NetCDF file or a Zarr store: a copy of the input, patched and added to.

A copy will not do after a join, for another format, or where a variable needs a wider type. The
file is then built again from the values as they are stored, and patched on the way.
"""

import datetime
import functools
import itertools
import math
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from gapless.data.xarray import storage
from gapless.files import formats
from gapless.files.document import Target
from gapless.files.grids.tree import ROOT, Tree
from gapless.wording import listed

# Variables are written in slabs of about this many cells, so that lazy ones need little memory.
_SLAB = 2**22

Index = tuple[slice, ...]


class Patch(NamedTuple):
    """New values for some cells of a variable, in its own order of dimensions. They may be lazy."""

    values: xr.Variable  # unpacked
    filled: xr.Variable
    attrs: dict[str, Any]

    def at(self, index: Index) -> tuple[NDArray[Any], NDArray[Any]]:
        """The flat places within a slab that were filled, and their values."""
        places = np.flatnonzero(_read(self.filled, index))
        return places, _read(self.values, index).take(places)


def write(
    target: Target,
    tree: Tree,
    patches: Mapping[Hashable, Patch],
    added: Mapping[Hashable, xr.Variable],
) -> list[str]:
    """Patch variables of the root, and add others to it. Returns notes for the summary."""
    kind, draft = formats.of(target.output), target.drafts[target.output]
    backend: Any
    if kind == "Zarr":
        from gapless.files.grids import zarr_store as backend
    else:
        from gapless.files.grids import netcdf as backend

    tree, notes = _able_to_hold(tree, patches)
    is_copy = tree.is_file and tree.path is not None and formats.of(tree.path) == kind
    is_copy = is_copy and backend.can_be_copied(tree, sum(v.nbytes for v in added.values()))
    variables = {
        (path, name): variable
        for path, group in tree.groups.items()
        for name, variable in group.variables.items()
        if not is_copy or (path == ROOT and name in patches)
    }
    with (
        warnings.catch_warnings(action="ignore"),  # Zarr warns of all that its standard lacks.
        (backend.copy_of if is_copy else backend.like)(tree, draft, added) as store,
    ):
        store.annotate(None, {"history": _history(tree.root, target.about)})
        for name, patch in patches.items():
            store.annotate(name, patch.attrs)
        for name, variable in added.items():
            store.add(ROOT, name, variable)
            variables[ROOT, name] = variable
        for (path, name), variable in variables.items():
            _put(store, path, name, variable, patches.get(name) if path == ROOT else None)
    return notes


def _put(store: Any, path: str, name: Hashable, variable: xr.Variable, patch: Patch | None) -> None:
    dims, chunks = store.layout(path, name)
    if dims is not None and dims != variable.dims:
        variable = variable.transpose(*dims)
    for index in slabs(variable.shape, chunks):
        raw = _read(variable, index)
        if patch:
            places, values = patch.at(index)
            raw = raw.copy()
            raw.put(places, storage.packed(variable, values))
        store.put(path, name, index, raw)


def _read(variable: xr.Variable, index: Index) -> NDArray[Any]:
    part = variable.to_base_variable()[index]
    # In this thread: the NetCDF library allows no other to read while this one writes.
    return part.compute(scheduler="synchronous").values if part.chunks else part.values


def slabs(
    shape: Sequence[int], chunks: Sequence[int] | None, cells: int = _SLAB
) -> Iterator[Index]:
    """Cover an array with slabs of whole chunks, which are then compressed only once."""
    sides = list(chunks or [1] * len(shape))
    for k in reversed(range(len(shape))):
        sides[k] *= max(min(-(-shape[k] // sides[k]), cells // math.prod(sides)), 1)
    cuts = (
        [slice(start, min(start + side, size)) for start in range(0, size, side)]
        for size, side in zip(shape, sides, strict=True)
    )
    return itertools.product(*cuts)


def _able_to_hold(tree: Tree, patches: Mapping[Hashable, Patch]) -> tuple[Tree, list[str]]:
    """With each variable unpacked whose type cannot hold its filled values."""
    changed, wide = {}, []
    for name, patch in patches.items():
        variable = tree.root.variables[name]
        holds = functools.partial(storage.can_hold, variable)
        if variable.dtype.kind != "f" and not all(
            holds(patch.at(index)[1]) for index in slabs(variable.shape, None)
        ):
            variable = changed[name] = storage.widened(name, variable)
            wide.append(name)
        # Such an attribute makes the library round all that is written, observed values too.
        if rounding := [key for key in variable.attrs if key.startswith("_Quantize")]:
            changed[name] = variable.copy(deep=False)
            changed[name].attrs = {k: v for k, v in variable.attrs.items() if k not in rounding}
    notes = [f"Widened to floats, as a filled value did not fit: {listed(wide)}."] * bool(wide)
    return tree.with_root(tree.root.assign(changed)) if changed else tree, notes


def _history(root: xr.Dataset, about: str) -> str | list[str]:
    line = f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%SZ} {about}"
    if isinstance(before := root.attrs.get("history", ""), list):
        return [*before, line]
    return "\n".join(filter(None, [str(before).rstrip("\n"), line]))
