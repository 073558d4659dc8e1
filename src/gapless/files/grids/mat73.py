"""MATLAB files of version 7.3: HDF5, with each array transposed and its class as an attribute."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

_CLASSES = {"float64": "double", "float32": "single", "bool": "logical"}
# MATLAB's mark for integers that stand for something else.
_DECODE = {"logical": 1, "char": 2}


def load(path: Path) -> dict[str, Any]:
    """Plain arrays as such. Others come in a form that serves only to compare them, and objects
    such as tables, which only MATLAB can read, are None."""
    with h5py.File(path) as file:
        return {name: _value(part) for name, part in file.items() if not name.startswith("#")}


def _value(part: Any) -> Any:
    if "MATLAB_object_decode" in part.attrs:
        return None
    if isinstance(part, h5py.Group):
        return {name: _value(member) for name, member in part.items()}
    kind, array = np.bytes_(part.attrs.get("MATLAB_class", "")).decode(), np.asarray(part[()]).T
    if h5py.check_ref_dtype(part.dtype):
        return [array.shape, *(_value(part.file[reference]) for reference in array.flat)]
    if "MATLAB_empty" in part.attrs or kind == "char":
        return [kind, array]
    if array.dtype.names == ("real", "imag"):
        return array["real"] + 1j * array["imag"]
    return array.astype(bool) if kind == "logical" else array


def write(source: Path, path: Path, new: Mapping[str, Any]) -> None:
    """A copy in which these arrays or texts are replaced or added."""
    shutil.copyfile(source, path)
    # Through Python's own file, a failed write is an OSError and not a crash when HDF5 closes it.
    with path.open("r+b") as stream, h5py.File(stream, "r+") as file:
        for name, value in new.items():
            if isinstance(value, str):
                kind, value = "char", np.frombuffer(value.encode("utf-16-le"), "<u2")[None]
            else:
                kind = _CLASSES.get(value.dtype.name, value.dtype.name)
            stored = np.ascontiguousarray(value.T, np.uint8 if kind == "logical" else None)
            if name in file and (file[name].shape, file[name].dtype) == (
                stored.shape,
                stored.dtype,
            ):
                file[name][...] = stored
                continue
            attrs = dict(file.pop(name).attrs) if name in file else {}
            attrs["MATLAB_class"] = np.bytes_(kind)
            if kind in _DECODE:
                attrs["MATLAB_int_decode"] = np.int32(_DECODE[kind])
            file.create_dataset(name, data=stored).attrs.update(attrs)
