"""MATLAB files of versions 4 to 7: a header, and then one run of bytes for each variable."""

import io
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from gapless.errors import InputError
from gapless.files import formats

# The format holds a variable of this many bytes.
_LARGEST = 2**31
# The header ends with where the data of objects lie, the version, and the order of bytes.
_HEADER, _OBJECTS_AT = 128, slice(116, 124)
_NATIVE = np.array([0x0100, 0x4D49], np.uint16).tobytes()
_COMPRESSED = 15
_REHEARSAL = "import sys, scipy.io\nfor path in sys.argv[1:]: print(); scipy.io.loadmat(path)"
_CLASSES = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def rehearse(paths: Sequence[Path]) -> None:
    """SciPy's reader crashes on some damaged files, so a process that we can lose tries first."""
    run = subprocess.run([sys.executable, "-uPc", _REHEARSAL, *paths], capture_output=True)
    if run.returncode not in (0, 1):  # An ordinary error comes again, with its cause, in `load`.
        with formats.reading(paths[len(run.stdout.splitlines()) - 1], "MATLAB"):
            raise ValueError("its variables are not laid out as their headers say.")


def load(path: Path) -> dict[str, Any]:
    """Arrays come in their classes, though MATLAB stores whole doubles as integers.

    Objects such as tables, which only MATLAB can read, are None.
    """
    if scipy.io.matlab.matfile_version(path)[0] == 0:
        return {
            name: np.asarray(value)
            for name, value in scipy.io.loadmat(path, spmatrix=False).items()
        }
    saved = dict[str, Any]()
    with path.open("rb") as file:
        for name, own in scipy.io.matlab.varmats_from_mat(file):
            if not name:  # The data of all objects.
                continue
            name, value = list(scipy.io.loadmat(own, spmatrix=False).items())[-1]
            if isinstance(value, scipy.io.matlab.MatlabOpaque):
                saved[value[0][0].decode() if name == "None" else name] = None
            elif isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
                saved[name] = value.astype(_CLASSES[scipy.io.whosmat(own)[0][2]], copy=False)
            else:
                saved[name] = value
    return saved


def write(source: Path, path: Path, new: Mapping[str, Any]) -> None:
    """A copy in which these variables are replaced or added. The others keep their bytes."""
    if large := [name for name in new if getattr(new[name], "nbytes", 0) >= _LARGEST]:
        raise InputError(f"{large[0]!r} exceeds 2 GiB. Save the input with -v7.3, which allows it.")
    with source.open("rb") as file:
        header = bytearray(file.read(_HEADER))
        if header[-4:] != _NATIVE:
            return _write_anew(source, path, new)
        stored = [
            (name, own.getvalue()[_HEADER:]) for name, own in scipy.io.matlab.varmats_from_mat(file)
        ]
    compress = any(int.from_bytes(data[:4], sys.byteorder) == _COMPRESSED for _, data in stored)
    added = [name for name in new if name not in dict(stored)]
    parts = [
        _encoded(name, new[name], compress) if name in new else data
        for name, data in (*stored, *((name, b"") for name in added))
        if name
    ]
    if objects := [data for name, data in stored if not name]:  # They come last.
        header[_OBJECTS_AT] = (_HEADER + sum(map(len, parts))).to_bytes(8, sys.byteorder)
    with path.open("wb") as file:
        return file.writelines([header, *parts, *objects])


def _encoded(name: str, value: Any, compress: bool) -> bytes:
    buffer = io.BytesIO()
    scipy.io.savemat(buffer, {name: value}, long_field_names=True, do_compression=compress)
    return buffer.getvalue()[_HEADER:]


def _write_anew(source: Path, path: Path, new: Mapping[str, Any]) -> None:
    """From version 4, or from a machine with the other order of bytes, which SciPy cannot write."""
    saved = load(source)
    if objects := [name for name, value in saved.items() if value is None]:
        raise InputError(
            f"{source} is of an old kind, and {objects[0]!r} would be lost. Save it again."
        )
    with path.open("wb") as file:
        scipy.io.savemat(file, saved | dict(new), long_field_names=True)
