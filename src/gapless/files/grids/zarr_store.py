"""A Zarr store that is open for writing, with the conventions by which xarray reads one."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from xarray.backends.zarr import FillValueCoder
from zarr.core.sync import sync

from gapless.errors import InputError
from gapless.files import formats
from gapless.files.grids.tree import ROOT, Tree


def can_be_copied(tree: Tree, added_bytes: int) -> bool:
    return True


@contextlib.contextmanager
def copy_of(tree: Tree, path: Path, added: Mapping[Hashable, xr.Variable]) -> Iterator[Store]:
    assert tree.path is not None
    for folder, _, names in os.walk(tree.path, followlinks=True):  # Without its permissions.
        (target := path / Path(folder).relative_to(tree.path)).mkdir()
        for name in names:
            shutil.copyfile(Path(folder, name), target / name)
    is_consolidated = zarr.open_group(path, mode="r").metadata.consolidated_metadata is not None
    with _finishing():
        yield Store(zarr.open_group(path, mode="r+", use_consolidated=False))
        if is_consolidated:
            zarr.consolidate_metadata(path)


@contextlib.contextmanager
def like(tree: Tree, path: Path, added: Mapping[Hashable, xr.Variable]) -> Iterator[Store]:
    """A new store with the tree's groups, attributes and variables, but no values."""
    is_old = tree.path and formats.of(tree.path) == "Zarr" and (tree.path / ".zgroup").exists()
    with _finishing():
        store = Store(root := zarr.open_group(path, mode="w-", zarr_format=2 if is_old else 3))
        for name, dataset in tree.groups.items():
            group = root if name == ROOT else root.require_group(name)
            group.update_attributes(_json(dataset.attrs))
            for key, variable in dataset.variables.items():
                store.add(name, key, variable)
        yield store
        zarr.consolidate_metadata(path)


@contextlib.contextmanager
def _finishing() -> Iterator[None]:
    """When one write fails, Zarr goes on with the others, which would remake a removed draft."""

    async def others() -> None:
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.gather(*tasks, return_exceptions=True)

    try:
        yield
    finally:
        sync(others())


class Store:
    def __init__(self, root: Any) -> None:
        self._root = root

    def add(self, path: str, name: Hashable, variable: xr.Variable) -> None:
        stored, attrs, dtype = variable.encoding, dict(variable.attrs), variable.dtype
        is_text = dtype.kind in "OT"
        if dtype.kind == "V" or (
            is_text and not all(isinstance(v, str) for v in variable.values.flat)
        ):
            raise InputError(f"Zarr would lose {name!r}, which is of a type of its own. Write .nc.")
        if "least_significant_digit" in stored:  # xarray has moved it there.
            attrs["least_significant_digit"] = stored["least_significant_digit"]
        gap, dims = attrs.pop("_FillValue", None), list(map(str, variable.dims))
        if self._root.metadata.zarr_format == 2:
            attrs["_ARRAY_DIMENSIONS"], dims = dims, None  # type: ignore[assignment]
        elif gap is not None:
            attrs["_FillValue"] = gap if is_text else FillValueCoder.encode(gap, dtype)
        self._root.create_array(
            f"{path}/{name}".lstrip("/"),
            shape=variable.shape,
            dtype=str if is_text else dtype,
            chunks=stored.get("chunks") or stored.get("chunksizes") or "auto",
            shards=stored.get("shards"),
            compressors=stored.get("compressors", "auto"),
            fill_value=gap,
            attributes=_json(attrs),
            dimension_names=dims,
        )

    def annotate(self, name: Hashable | None, attrs: Mapping[str, Any]) -> None:
        """Set attributes of a variable of the root, or for None of the root itself."""
        (self._root if name is None else self._array(ROOT, name)).attrs.update(_json(attrs))

    def layout(self, path: str, name: Hashable) -> tuple[None, Any]:
        """Its dimensions are always in the order given. With the shape of what one file holds."""
        array = self._array(path, name)
        return None, array.shards or array.chunks

    def put(self, path: str, name: Hashable, index: tuple[slice, ...], raw: NDArray[Any]) -> None:
        # Without a `fill_value`, other libraries read anything from a chunk that is left out.
        self._array(path, name).with_config({"write_empty_chunks": True})[index] = raw

    def _array(self, path: str, name: Hashable) -> Any:
        return self._root[f"{path}/{name}".lstrip("/")]


def _json(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        return value.decode("latin-1") if isinstance(value, bytes) else value

    return {str(key): plain(value) for key, value in attrs.items()}
