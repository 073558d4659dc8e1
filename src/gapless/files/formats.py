"""Which format a path names. It imports nothing heavy, so that a wrong name is refused at once."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from gapless.errors import InputError

Format = Literal["text", "Excel", "Parquet", "NetCDF", "Zarr", "MATLAB"]

TABLES: tuple[Format, ...] = "text", "Excel", "Parquet"
GRIDS: tuple[Format, ...] = "NetCDF", "Zarr"

_SUFFIXES: dict[Format, tuple[str, ...]] = {
    "Excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "Parquet": (".parquet", ".parq", ".pq"),
    "NetCDF": (".nc", ".nc3", ".nc4", ".cdf", ".netcdf"),
    "Zarr": (".zarr",),
    "MATLAB": (".mat",),
}
_REFUSED = {
    **dict.fromkeys(
        (".gz", ".bz2", ".xz", ".zst", ".zip", ".7z"), "Archives must be unpacked first."
    ),
    **dict.fromkeys((".pkl", ".pickle"), "Pickles can run code, and are never loaded."),
    **dict.fromkeys(
        (
            ".npy",
            ".npz",
            ".h5",
            ".hdf",
            ".hdf5",
            ".grib",
            ".grb",
            ".grib2",
            ".tif",
            ".tiff",
            ".json",
        ),
        "The formats are CSV, TSV, Excel, Parquet, NetCDF, Zarr and MATLAB.",
    ),
}
_WRITTEN = {TABLES: ".csv, .tsv, .xlsx or .parquet", GRIDS: ".nc or .zarr", ("MATLAB",): ".mat"}


def of(path: Path) -> Format:
    if (suffix := path.suffix.lower()) in _REFUSED:
        raise InputError(f"{path}: gapless does not take {suffix}. {_REFUSED[suffix]}")
    found = (name for name, suffixes in _SUFFIXES.items() if suffix in suffixes)
    return next(found, "Zarr" if is_store(path) else "text")


def is_store(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup"))


def of_all(sources: Sequence[Path]) -> Format:
    kind = of(sources[0])
    if other := [path for path in sources if of(path) != kind]:
        raise InputError(f"{other[0]} and {sources[0]} must be of one format.")
    return kind


def check(sources: Sequence[Path], output: Path, also: Sequence[Format] = ()) -> None:
    """The inputs must be alike, and the output of their family or of `also`."""
    kind = of_all(sources)
    family, suffixes = next(item for item in _WRITTEN.items() if kind in item[0])
    also = also if kind in TABLES else ()
    unwritable = of(output) == "Excel" and output.suffix.lower() not in (".xlsx", ".xlsm")
    if unwritable or of(output) not in (*family, *also):
        raise InputError(f"{output}: the output for {sources[0].name} must end in {suffixes}.")


def beside(output: Path, part: str, suffix: str | None = None) -> Path:
    return output.parent / f"{output.stem}_{part}{output.suffix if suffix is None else suffix}"


@contextlib.contextmanager
def reading(path: Path, kind: Format) -> Iterator[None]:
    """Each library has errors of its own for a damaged file. They all become one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError, MemoryError, PermissionError:
        raise
    except Exception as error:
        cause = str(getattr(error, "strerror", None) or error).partition("\n")[0][:200]
        raise InputError(f"{path} is damaged, or is no {kind} file: {cause}") from None
